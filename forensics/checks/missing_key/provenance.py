"""The key has a value now. Is it the one that went missing, or one that the fix made up?"""

import re
from typing import Any

from forensics.core.model import graph_path, written
from forensics.core.values import Typed, is_among, leaves, message_text, messages_in, scalars
from forensics.diagnosis.trial import Call, Outcome, Trial, mark, present, unknown

_ADMITS_A_LACK = re.compile(r"\b(no|not|cannot|first|yet|again|before|missing|needs?|required?|error)\b|n't", re.I)


def may_do_without(trial: Trial, keys: set[str]) -> bool:
    """A default is a true fix only where there was no value to lose."""
    fault = trial.fault
    rule = trial.contract.keys.get(str(fault.key)) if trial.contract else None
    optional = not rule.required if rule else fault.cause == "unset"
    had_value = _written_beside(trial, keys) or _sent(trial, keys) or _lost_in_baseline(trial, keys)
    return optional and not had_value and fault.cause not in ("mutation", "typo", "wrapper")


def _written_beside(trial: Trial, keys: set[str]) -> bool:
    """A node that runs beside the writer is wired wrongly. Tool calls are ordered by the model, and must cope."""
    steps = (c for c, task in trial.run.tasks() if task.name == trial.fault.reader and c.turn == trial.turn)
    others = (task for step in steps for task in step.tasks if task.name != trial.fault.reader)
    return any(write.key in keys for task in others for write in task.writes)


def unsaid(trial: Trial, keys: set[str], call: Call) -> Outcome | None:
    """A tool that does without what the call beside it wrote must use the same value, or tell the model."""
    for checkpoint, task in trial.run.tasks():
        if task.id != call.task_id or call.kind != "tool":
            continue
        values = [value for key in keys for value in written(checkpoint.tasks, key)]
        results = (message for write in task.writes for message in messages_in(write.value))
        answer = next((message for message in results if message.get("name") in (call.name, None)), None)
        if not values or answer is None or answer.get("status") == "error":
            return None
        text = message_text(answer)
        if _ADMITS_A_LACK.search(text) or any(str(leaf) in text for _, leaf in leaves(values) if leaf):
            return None
        reason = f"`{call.name}` goes without the `{trial.fault.key}` that the call beside it wrote"
        return unknown(f"{reason}, and does not tell the model so", expectable=True)
    return None


def substituted(trial: Trial, keys: set[str], readers: list[Call]) -> Outcome | None:
    """None if nothing speaks against the value that the readers got."""
    run = trial.run
    states = [run.state_of(call) for call in readers] or [checkpoint.values for checkpoint in run.new]
    held = [state[key] for state in states for key in keys if state.get(key) is not None]
    writers = [call for call in run.calls if call.live and keys.intersection(call.returned)]
    if stranded := _still_inside(trial, keys, held, readers):
        return stranded
    if sent := _sent(trial, keys):
        return _not_the_callers(trial, keys, sent, held, writers)
    if lost := _lost_in_baseline(trial, keys):
        return _not_the_lost_one(trial, keys, *lost) or _overwritten(trial, str(trial.fault.key), keys)
    if may_do_without(trial, keys) or not writers:
        return None
    key, writer = trial.fault.key, trial.fault.writer
    # A writer that read nothing, and was given no arguments, can only have written a constant.
    constant = not any(call.kind == "tool" or call.found for call in writers)
    if trial.fault.cause == "invocation" and not any(k in c.values for c in trial.recorded.current for k in keys):
        if constant:
            return present(f"`{writers[0].name}` fills `{key}` with a fixed value; the caller still does not send it")
        return unknown(f"the caller still does not send `{key}`, and the graph now derives it", expectable=True)
    if constant and writer and run.has(writer) and not any(call.is_part_of(writer) for call in writers):
        return present(f"`{key}` gets a fixed value from `{writers[0].name}`, not the one from `{writer}`")
    return None


def _still_inside(trial: Trial, keys: set[str], held: list[Any], readers: list[Call]) -> Outcome | None:
    """The value that a subgraph sets must come out of it. Another under the same key is no substitute."""
    fault, paths = trial.fault, {call.path for call in readers}
    if not (fault.place and fault.place.namespace and fault.failed) or graph_path(fault.place.namespace) in paths:
        return None
    tasks = [task for c, task in trial.run.tasks() if task.name == fault.writer and c.namespace]
    values = [value for key in keys for value in written(tasks, key)]
    if (
        not values
        or is_among(values, held)
        or any(call.found & keys for call in trial.run.calls if call not in readers)
    ):
        return None
    return present(f"`{fault.key}` has a value, but not the one that `{fault.writer}` sets in the subgraph")


def _sent(trial: Trial, keys: set[str]) -> list[Any]:
    """The values that a caller, or an enclosing graph, gave the key up to the failure."""
    turn = trial.turn if trial.fault.failed else None
    inputs = [c.input for c in trial.recorded.current if isinstance(c.input, dict) and (turn is None or c.turn <= turn)]
    return [sent[key] for sent in (*inputs, trial.supplied) for key in keys if sent.get(key) is not None]


def _not_the_callers(
    trial: Trial, keys: set[str], sent: list[Any], held: list[Any], writers: list[Call]
) -> Outcome | None:
    coerced = not writers and any(isinstance(value, Typed) for value in held)  # by the schema, as text to a date
    derived = any(call.found & keys for call in writers)
    if is_among(sent, held) or coerced or derived:
        return None
    return present(f"`{trial.fault.key}` has a value, but not the one that the caller sent")


def _lost_in_baseline(trial: Trial, keys: set[str]) -> tuple[Call, str] | None:
    """The first one only: later values may build on it, and so rightly differ once it is kept."""
    calls = sorted(trial.baseline.calls if trial.baseline else (), key=lambda call: (call.turn, call.kind != "tool"))
    return next(((call, key) for call in calls for key in (*call.lost, *call.dropped) if key in keys), None)


def _overwritten(trial: Trial, key: str, keys: set[str]) -> Outcome | None:
    """The lost value is saved now. Does new code put another in its place, unseen, before it is read?"""
    run = trial.run
    old_writers = {call.name for call in trial.baseline.calls if keys & set(call.returned)} if trial.baseline else set()
    replacer = None
    for call in run.calls:
        if replacer and key in call.found:
            before, now = run.state_of(replacer).get(key), run.state_of(call).get(key)
            if before is not None and not is_among([before], [now]):
                return unknown(f"`{replacer.name}` replaces `{key}` before `{call.name}` reads it", expectable=True)
        if key in call.returned:
            is_new = not (call.name in old_writers or call.is_part_of(trial.fault.writer) or key in call.asked)
            replacer = call if is_new else None
    return None


def _not_the_lost_one(trial: Trial, keys: set[str], loser: Call, lost_key: str) -> Outcome | None:
    stored = [c.values.get(key) for c in trial.run.new for key in keys]
    stored += [value for key in keys for value in written((task for _, task in trial.run.tasks()), key)]
    distinct = list({id(value): value for value in stored}.values())
    if set(loser.marks.get(lost_key, ())) <= set(map(mark, scalars(distinct))):
        return None
    reason = f"`{trial.fault.key}` has a value, but not the one that `{loser.name}` lost in the baseline"
    return unknown(reason, expectable=True) if any(leaf for _, leaf in leaves(distinct)) else present(reason)
