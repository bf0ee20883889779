"""Where a replay starts, and which checkpoints it follows from there."""

from forensics.core.errors import SourceError
from forensics.core.model import Checkpoint, History
from forensics.diagnosis.finding import Occurrence


def choose_start(history: History, fault: Occurrence | None, wanted: str | None) -> tuple[Checkpoint, str, list[str]]:
    """The start, why it is there, and any warnings. `wanted` is the checkpoint that the user chose."""
    ideal, why = ideal_start(history, fault)
    start, warnings = ideal, []
    if wanted:
        chosen = history.checkpoint(wanted)
        start = chosen.root
        why = "which you chose" if start is chosen else "where the subgraph of the checkpoint that you chose began"
        if fault and ideal is not start and ideal in start.lineage():
            warnings.append(
                f"Step {start.step} is probably too late to show a fix: the fault began earlier, at step {ideal.step}."
            )
    if start.problem or start.namespace:
        raise SourceError(
            f"A replay cannot start at checkpoint {start.id} ({start.problem or 'its graph is not stored'})."
        )
    return start, why, warnings


def ideal_start(history: History, fault: Occurrence | None) -> tuple[Checkpoint, str]:
    """The failing checkpoint is too late: the damage is already in its state."""
    if fault and fault.from_checkpoint:
        why = "the last checkpoint that still holds what the old release stored"
        return history.checkpoint(fault.from_checkpoint), why
    bad = history.checkpoint(fault.place.checkpoint_id).root if fault and fault.place else history.latest
    line = history.main_line if bad in history.main_line else bad.lineage()
    whole = fault is None or fault.place is None
    turn = 1 if whole or not fault else fault.from_turn or bad.turn
    readable = [checkpoint for checkpoint in line[: line.index(bad) + 1] if not checkpoint.problem] or [bad]
    inputs = [checkpoint for checkpoint in readable if checkpoint.source == "input"]
    if not inputs or inputs[-1].turn < bad.turn:
        return readable[-1], "since this thread stores no input to start from (it was saved on exit, or pruned)"
    start = next((c for c in reversed(inputs) if c.turn <= turn), inputs[0])
    if whole:
        return start, "the thread's first input"
    if fault and fault.cause == "schema" and not fault.writer:
        return start, f"the input of turn {start.turn}, the only place where the dropped value survives"
    why = "where the fault began" if start.turn == bad.turn else "since an earlier turn set up the fault"
    return start, f"the input of turn {start.turn}, {why}"


def line_from(history: History, start: Checkpoint) -> list[Checkpoint]:
    """The start and what followed it, along one branch."""
    if start in history.main_line:
        return history.main_line[history.main_line.index(start) :]
    line = [start]
    while children := history.children(line[-1]):
        line.append(children[0])
    return line


def with_needed_ancestors(start: Checkpoint) -> list[Checkpoint]:
    """A delta channel is rebuilt from its ancestors' writes, and would silently start empty without them."""
    needed, unstored = [start], set(start.inferred)
    while unstored and (parent := needed[-1].parent):
        needed.append(parent)
        unstored &= set(parent.inferred)
    return needed[::-1]
