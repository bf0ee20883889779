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


def step_name(checkpoint: Checkpoint) -> str:
    inside = f"{checkpoint.graph_path} › " if checkpoint.namespace else ""
    return f"{inside}step {'?' if checkpoint.step is None else checkpoint.step}"


def was_left_behind(history: History, checkpoint: Checkpoint) -> bool:
    """Whether the thread went on from here. A question that new input passed over is stored as if it still waited."""
    return bool(history.children(checkpoint.root))
