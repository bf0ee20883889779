"""The path that a run took, as Graphviz source. Edges are not stored, so this shows what ran after what."""

from collections import Counter
from collections.abc import Container
from itertools import pairwise, product

from forensics.core.model import START, Checkpoint
from forensics.core.values import shorten
from forensics_ui.charts.colours import NEUTRAL
from forensics_ui.markup import printable

_MOST_NODES = 60
_FILLS = {"failed": "#c93a3a", "waiting": "#b26a12", "selected": "#3b5bdb", "due": NEUTRAL, "ran": "#566074"}
_STYLE = (
    'bgcolor="transparent"; nodesep=0.5; ranksep=0.4',
    'node [shape=box, style="rounded,filled", penwidth=0, fontcolor=white, fontname=Helvetica, fontsize=11, '
    'margin="0.2,0.08", height=0.4]',
    f'edge [color="{NEUTRAL}", fontcolor="{NEUTRAL}", fontname=Helvetica, fontsize=10, arrowsize=0.7]',
)


def path_diagram(line: list[Checkpoint], selected: Checkpoint) -> str:
    steps = [checkpoint.nodes if checkpoint.source == "loop" else () for checkpoint in line] + [line[-1].next]
    runs = Counter(node for step in steps for node in step)
    # Ids are ours, so a stored name appears only inside a quoted label.
    ids = {node: f"n{number}" for number, (node, _) in enumerate(runs.most_common(_MOST_NODES))}
    states = _states(line[-1], selected)
    parts = list(_STYLE)
    for node, name in ids.items():
        state = states.get(node, "ran")
        parts.append(f'{name} [label={_quoted(_label(node, runs[node], state))}, fillcolor="{_FILLS[state]}"]')
    parts += [
        f'{ids[first]} -> {ids[second]} [label=" {times:,}"]' for (first, second), times in _edges(steps, ids).items()
    ]
    return "digraph path {\n" + ";\n".join(parts) + "\n}"


def _edges(steps: list[tuple[str, ...]], drawn: Container[str]) -> Counter[tuple[str, str]]:
    """Count how often each node ran in the step after each other one."""
    unique = [[node for node in dict.fromkeys(step) if node in drawn] for step in steps]
    return Counter(edge for before, after in pairwise(unique) for edge in product(before, after) if edge[1] != START)


def _states(end: Checkpoint, selected: Checkpoint) -> dict[str, str]:
    """Return the state of each node that did not merely run. Of several, a node gets the most urgent."""
    states = dict.fromkeys(end.still_due, "due") | dict.fromkeys(selected.nodes, "selected")
    states |= {task.name: "waiting" for task in end.tasks if task.waiting}
    states |= {task.name: "failed" for task in end.tasks if task.failed}
    return states


def _label(node: str, runs: int, state: str) -> str:
    text = "input" if node == START else shorten(node, 44)
    if runs > 1:
        text += f" ×{runs:,}"
    if state in ("failed", "waiting", "due"):
        text += f" ({state})"
    return text


def _quoted(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
