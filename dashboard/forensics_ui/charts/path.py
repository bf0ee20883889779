"""The path that a run took, as Graphviz source. Edges are not stored, so this shows what ran after what."""

from collections import Counter
from itertools import pairwise

from forensics.model import START, Checkpoint
from forensics.values import shorten
from forensics_ui.markup import printable

MOST_NODES = 60
_FILLS = {"failed": "#c93a3a", "waiting": "#b26a12", "selected": "#3b5bdb", "due": "#8a8f9c", "ran": "#566074"}


def path_diagram(line: list[Checkpoint], selected: Checkpoint) -> str:
    end = line[-1]
    steps = [c.nodes if c.source == "loop" else () for c in line] + [end.next]
    runs = Counter(node for step in steps for node in step)
    # Ids are ours, so a stored name appears only inside a quoted label.
    ids = {node: f"n{number}" for number, (node, _) in enumerate(runs.most_common(MOST_NODES))}
    edges = Counter(
        (first, second)
        for before, after in pairwise(steps)
        for first in dict.fromkeys(before)
        for second in dict.fromkeys(after)
        if first in ids and second in ids and second != START
    )
    states = dict.fromkeys(end.next, "due") | dict.fromkeys(selected.nodes, "selected")
    states |= {task.name: "waiting" for task in end.tasks if task.waiting}
    states |= {task.name: "failed" for task in end.tasks if task.failed}
    parts = [
        'bgcolor="transparent"; nodesep=0.5; ranksep=0.4',
        'node [shape=box, style="rounded,filled", penwidth=0, fontcolor=white, fontname=Helvetica, fontsize=11, '
        'margin="0.2,0.08", height=0.4]',
        'edge [color="#8a8f9c", fontcolor="#8a8f9c", fontname=Helvetica, fontsize=10, arrowsize=0.7]',
    ]
    for node, name in ids.items():
        state = states.get(node, "ran")
        text = ("input" if node == START else shorten(node, 44)) + (f" ×{runs[node]:,}" if runs[node] > 1 else "")
        text += f" ({state})" if state in ("failed", "waiting", "due") else ""
        parts.append(f'{name} [label={_quoted(text)}, fillcolor="{_FILLS[state]}"]')
    parts += [f'{ids[first]} -> {ids[second]} [label=" {times:,}"]' for (first, second), times in edges.items()]
    return "digraph path {\n" + ";\n".join(parts) + "\n}"


def _quoted(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
