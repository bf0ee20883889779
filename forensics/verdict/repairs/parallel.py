"""The part of `Keep` for values that several tasks wrote at once. Each must be kept, where it is read."""

from typing import Any

from forensics.core.model import Checkpoint, written
from forensics.core.paths import leaves
from forensics.core.values import TYPE, compact, is_conversation
from forensics.core.wording import names
from forensics.replay.run import Run
from forensics.verdict.comparison import Comparison
from forensics.verdict.outcome import Outcome, present, unknown


def judge_parallel_writes(c: Comparison, run: Run, key: str) -> Outcome | None:
    """None if all are kept, or if the fault is no clash of writes."""
    bad = c.first_bad
    rivals = [task for task in bad.tasks if task.wrote(key)] if bad and c.fault and not c.fault.writer else []
    if bad is None or len(rivals) < 2:
        return None
    nodes, recorded = {task.name for task in rivals}, written(rivals, key)
    steps = [step for step in c.steps(run).values() if step.run.turn == bad.turn and step.saved]
    if raised := next((turn.error for turn in run.turns if turn.turn == bad.turn and turn.error), None):
        return present(f"parallel writes to `{key}` are refused") if "InvalidUpdate" in raised else None
    if idle := [node for node in sorted(nodes) if run.has(node) and all(step.run.node != node for step in steps)]:
        return unknown(f"{names(idle)} no longer runs, so its work is not done", expectable=run.ran_to_the_end)
    own = [step for step in steps if step.run.node in nodes]
    if all(value == bad.values.get(key) for value in recorded):  # nobody meant to change it
        if any(c.held(step.saved, key) != c.held(bad, key) for step in own):
            return present(f"the step is saved now, but it changes `{key}`, which the branches only hand back")
        return None
    states = [step.saved for step in steps if step.saved]
    readers = [call for call in run.calls if call.name not in nodes]
    is_read = any(key in call.asked for call in readers) and not any(call.copied for call in readers)
    # A fix may move a value to a key of its own. Where code reads the old key, it must read the new one too.
    unread = {name for state in states for name in state.values if not run.found(name)} - {key} if is_read else set()
    # Values that differ from run to run, such as times, can only be compared within the run.
    for values in (recorded, written((step.task for step in own), key)):
        if len(values) >= len(recorded) and any(_all_survive(values, state, key, bad, unread) for state in states):
            return None
    return present(f"the step is saved now, but one of the parallel values of `{key}` is lost")


def _all_survive(values: list[Any], state: Checkpoint, key: str, before: Checkpoint, unread: set[str]) -> bool:
    merged = state.values.get(key)
    if all(type(value) in (int, float) for value in values) and isinstance(merged, int | float):
        old = before.values.get(key)
        base = old if isinstance(old, int | float) else 0
        totals = (sum(values), base + sum(values), base + sum(value - base for value in values))
        if any(abs(merged - total) < 1e-9 for total in totals):
            return True
    usable = {name: value for name, value in state.values.items() if name not in unread}
    changed = [value for name, value in usable.items() if name == key or before.values.get(name) != value]
    kept = [leaf for _, leaf in leaves([v for v in changed if v is merged or not is_conversation(v)])]
    known = {compact(leaf) for leaf in kept}
    text = "\n".join(leaf for leaf in kept if isinstance(leaf, str))
    wanted = (leaf for path, leaf in leaves(values) if leaf is not None and path[-1] not in ("id", TYPE))
    return all(compact(leaf) in known or (isinstance(leaf, str) and leaf in text) for leaf in wanted)
