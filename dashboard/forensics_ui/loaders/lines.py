"""Which checkpoints a panel draws."""

from forensics.core.model import Checkpoint, History


def line_through(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    """The branch, in the checkpoint's own graph, that leads to it and on from it."""
    if checkpoint in history.main_line:
        return history.main_line
    line = checkpoint.lineage()
    while children := history.children(line[-1]):
        line.append(children[0])
    return line


def line_in_same_graph(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    """This thread's latest run of the graph or subgraph that another thread's checkpoint is in. It may be empty."""
    if not checkpoint.namespace:
        return history.main_line
    alike = [one for one in history.current if one.graph_path == checkpoint.graph_path]
    return line_through(history, alike[-1]) if alike else []


def was_left_behind(history: History, checkpoint: Checkpoint) -> bool:
    """Whether the thread went on from here. If so, an interrupt here was never answered, though it looks pending."""
    return bool(history.children(checkpoint.root))
