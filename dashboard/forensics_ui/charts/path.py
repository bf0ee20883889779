"""The path that a run took, as Graphviz source. Edges are not stored, so this shows what ran after what."""

from collections import Counter
from itertools import pairwise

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
    edges = Counter(
        (first, second)
        for before, after in pairwise(steps)
        for first in dict.fromkeys(before)
        for second in dict.fromkeys(after)
        if first in ids and second in ids and second != START
    )
    states = _states(line[-1], selected)
    parts = list(_STYLE)
    for node, name in ids.items():
        state = states.get(node, "ran")
        parts.append(f'{name} [label={_quoted(_label(node, runs[node], state))}, fillcolor="{_FILLS[state]}"]')
    parts += [f'{ids[first]} -> {ids[second]} [label=" {times:,}"]' for (first, second), times in edges.items()]
    return "digraph path {\n" + ";\n".join(parts) + "\n}"


def _states(end: Checkpoint, selected: Checkpoint) -> dict[str, str]:
    """Where a node is in several states, the more urgent wins."""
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
