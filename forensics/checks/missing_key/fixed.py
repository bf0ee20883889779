"""Whether a replay shows that the key now reaches the code that wanted it. No exception is never enough."""

from typing import Any

from forensics.checks.trial import Call, Outcome, Read, Trial, gone, never_ran, present, unknown
from forensics.checks.wording import names, near_miss
from forensics.presence import dropped_on_entry
from forensics.values import Typed, compact, is_empty, leaves


def is_gone(trial: Trial) -> Outcome:
    fault, run = trial.fault, trial.run
    keys = {key for key in (fault.key, *fault.related) if key}
    readers = _readers(trial, keys)
    if failed := next((call for call in readers if call.error and not call.cut_short), None):
        return present(f"`{failed.name}` raised {failed.error}{_arrived(failed, keys)}")
    if fault.failed and not readers and (error := next((t.error for t in run.turns if t.turn == trial.turn), None)):
        return present(f"the turn raised {error}")
    if bare := next((call for call in readers if call.lacks_runtime), None):
        return present(f"`{bare.name}` ran without its runtime", hidden=True)
    if not keys:
        return _runtime_arrived(trial, readers)
    return _still_lost(trial, keys, readers) or _judge_readers(trial, keys, readers)


def _readers(trial: Trial, keys: set[str]) -> list[Call]:
    """The calls that needed the key: the one that failed, or else the last of each that looked for it."""
    fault, run = trial.fault, trial.run
    if fault.reader and run.has(fault.reader):
        calls = [call for call in run.calls_of(fault.reader, fault.failed.turn if fault.failed else None) if call.live]
        tools = {call.name for call in calls if call.kind == "tool"}
        if fault.cause == "unset" and tools:  # told that it was too early, a model may call again
            return [call for call in calls if call.kind == "tool"][-1:]
        return calls
    writes = [n for n, call in enumerate(run.calls) if fault.writer in (call.name, call.node)]
    after = run.calls[writes[0] + 1 :] if writes else run.calls
    lookers = [c for c in after if any(read.key in keys for read in c.reads) and fault.writer not in (c.name, c.node)]
    return list({call.name: call for call in lookers}.values())


def _arrived(call: Call, keys: set[str]) -> str:
    lacking = call.state_keys is not None and keys and keys.isdisjoint(call.state_keys)
    return f", with only {names(call.state_keys or ['nothing'], 8)} in its state" if lacking else ""


def _runtime_arrived(trial: Trial, readers: list[Call]) -> Outcome:
    tools = [call for call in readers if call.kind == "tool"]
    if not tools:
        return never_ran(trial.fault.reader)
    missed = [read.key for call in tools for read in call.reads if not read.found]
    if all(call.state_keys is not None or any(read.found for read in call.reads) for call in tools) and not missed:
        return gone(f"the runtime reached `{tools[0].name}`")
    if missed:
        return unknown(f"the runtime reached `{tools[0].name}`, which did not find {names(missed)}", expectable=True)
    return unknown(
        f"`{tools[0].name}` no longer asks for the runtime; name the key that it needs with --key", expectable=True
    )


def _still_lost(trial: Trial, keys: set[str], readers: list[Call]) -> Outcome | None:
    fault, run = trial.fault, trial.run
    rescued = bool(readers) and all(
        any(read.scope != "state" for read in _found(trial, c, keys)) for c in readers if c.reads
    )
    rescued = rescued and any(call.reads for call in readers)
    for call in run.calls:
        by_writer = fault.writer in (call.name, call.node)
        for key in call.dropped:
            if (
                key in keys
                or near_miss(key, keys)
                or (by_writer and keys.isdisjoint(set(call.returned) - set(call.dropped)))
            ):
                return present(f"`{call.name}` returned `{key}`, and the graph dropped it", hidden=bool(fault.failed))
        if lost := keys.intersection(call.lost):
            return present(
                f"`{call.name}` changed {names(lost)} in place and did not return it", hidden=bool(fault.failed)
            )
    for checkpoint in run.new if not rescued else ():
        dropped = keys.intersection(dropped_on_entry(checkpoint))
        if (
            dropped
            and keys.isdisjoint(checkpoint.values)
            and (not checkpoint.namespace or any(call.path == checkpoint.graph_path for call in readers))
        ):
            without = f", so `{readers[-1].name}` ran without it" if readers else ""
            return present(f"{names(dropped)} is still dropped on entry{without}", hidden=bool(fault.failed))
    return None


def _state_of(trial: Trial, call: Call) -> dict[str, Any]:
    """What was really stored for a call to read. A schema's default is not."""
    for checkpoint, task in trial.run.tasks():
        if task.id == call.task_id:
            sent = task.payload if isinstance(task.payload, dict) and call.kind == "node" else {}
            own = {write.key: write.value for write in task.writes} if call.kind == "router" else {}
            return {**checkpoint.values, **sent, **own}
    return {}


def _found(trial: Trial, call: Call, keys: set[str]) -> list[Read]:
    untracked = {
        name for s in trial.run.facts.schemas for name, key in s.keys.items() if key.channel in ("untracked", "managed")
    }
    state = _state_of(trial, call)

    def is_real(read: Read) -> bool:
        if read.scope == "context":
            return isinstance(trial.context, dict) and read.key in trial.context
        return read.scope == "config" or not state or read.key in untracked or state.get(read.key) is not None

    return [read for read in call.read(keys, found=True) if is_real(read)]


def _judge_readers(trial: Trial, keys: set[str], readers: list[Call]) -> Outcome:
    fault, run = trial.fault, trial.run
    lookers = [call for call in readers if any(read.key in keys for read in call.reads)]
    may_fall_back = _may_fall_back(trial, keys)
    for call in lookers:
        if not _found(trial, call, keys):
            if call.cut_short and may_fall_back:
                return unknown(f"`{call.name}` was cut short before it showed how it copes without `{fault.key}`")
            if may_fall_back:
                return gone(f"`{call.name}` now copes with `{fault.key}` not being set, and no value was lost")
            return present(
                f"`{call.name}` did not get `{fault.key}` and fell back to a default", hidden=bool(fault.failed)
            )
    if not lookers and readers:
        call = next((call for call in readers if call.name == fault.reader), readers[-1])
        if not any(_state_of(trial, call).get(key) is not None for key in keys):
            if call.cut_short:
                return never_ran(call.name)
            if may_fall_back or any(
                read.found and read.key != "messages" and read.key not in _old_reads(trial) for read in call.reads
            ):
                return unknown(f"`{call.name}` no longer reads `{fault.key}`", expectable=True)
            return present(f"`{call.name}` ran without `{fault.key}`, which it no longer even reads", hidden=True)
        if not (call.copied and _reads_in_code(trial, call, keys)):
            return unknown(
                f"`{fault.key}` is in the state, but `{call.name}` did not read it", expectable=not call.cut_short
            )
        lookers = [call]
    if not lookers:
        if fault.reader and (fault.failed or run.has(fault.reader)):
            outcome = never_ran(fault.reader)
            return unknown(outcome.reason, expectable=may_fall_back and run.ran_to_the_end)
        if fault.writer and not run.calls_of(fault.writer):
            return never_ran(fault.writer)
        if not any(not is_empty(c.values.get(key)) for c in run.new for key in keys):
            return present(f"`{fault.key}` never got a value") if run.ran_to_the_end else never_ran(None)
    reached = f"reached {names(call.name for call in lookers)}" if lookers else "is in the saved state"
    return _substituted(trial, keys, lookers, may_fall_back) or gone(f"`{fault.key}` {reached}")


def _old_reads(trial: Trial) -> set[str]:
    calls = trial.baseline.calls_of(trial.fault.reader) if trial.baseline else []
    code = [c for c in (trial.baseline or trial.run).facts.code if c.name == trial.fault.reader]
    return {read.key for call in calls for read in call.reads} | {access.key for c in code for access in c.accesses}


def _reads_in_code(trial: Trial, call: Call, keys: set[str]) -> bool:
    """After `dict(state)` the probe is blind, so the code must at least not rule the read out."""
    code = [code for code in trial.run.facts.code if code.name == call.name]
    return not code or any(one.unknown or any(access.key in keys for access in one.accesses) for one in code)


def _sent(trial: Trial, keys: set[str]) -> list[Any]:
    """The values that a caller or node gave the key, up to the failure."""
    turn = trial.turn if trial.fault.failed else None
    inputs = [c.input for c in trial.recorded.current if isinstance(c.input, dict) and (turn is None or c.turn <= turn)]
    return [sent[key] for sent in (*inputs, trial.supplied) for key in keys if sent.get(key) is not None]


def _may_fall_back(trial: Trial, keys: set[str]) -> bool:
    """A default is a true fix only where there was no value to lose."""
    rule = trial.contract.keys.get(str(trial.fault.key)) if trial.contract else None
    optional = not rule.required if rule else trial.fault.cause == "unset"
    calls = trial.baseline.calls if trial.baseline else ()
    lost = any(keys.intersection((*call.lost, *call.dropped)) for call in calls)
    return optional and not lost and not _sent(trial, keys) and trial.fault.cause not in ("mutation", "typo", "wrapper")


def _substituted(trial: Trial, keys: set[str], lookers: list[Call], may_fall_back: bool) -> Outcome | None:
    """The key is there now. Is it the caller's value, or one that the fix made up?"""
    fault, run = trial.fault, trial.run
    if any(read.scope != "state" for call in lookers for read in _found(trial, call, keys)):
        return None
    states = [_state_of(trial, call) for call in lookers] or [checkpoint.values for checkpoint in run.new]
    held = [state[key] for state in states for key in keys if state.get(key) is not None]
    writers = [call for call in run.calls if call.live and keys.intersection(call.returned)]
    informed = [call for call in writers if any(read.found for read in call.reads) or call.kind == "tool"]
    if sent := _sent(trial, keys):
        kept = {compact(leaf) for _, leaf in leaves(held)}
        intact = any(
            {compact(leaf) for path, leaf in leaves(value) if "__type__" not in path} <= kept for value in sent
        )
        coerced = any(isinstance(value, Typed) for value in held) and not writers
        if not (intact or coerced or any(call.read(keys, found=True) for call in writers)):
            return present(f"`{fault.key}` has a value, but not the one that the caller sent", hidden=True)
    elif fault.cause == "invocation" and not may_fall_back:
        stored = any(key in c.values for c in trial.recorded.current for key in keys)
        if writers and not informed:
            return present(
                f"`{writers[0].name}` fills `{fault.key}` with a fixed value; the caller still does not send it",
                hidden=True,
            )
        if not stored:
            return unknown(
                f"the caller still does not send `{fault.key}`, and the graph now derives it", expectable=True
            )
    elif (
        fault.writer
        and run.has(fault.writer)
        and writers
        and not any(fault.writer in (c.name, c.node) for c in writers)
    ):
        if not informed:
            return present(
                f"`{fault.key}` gets a fixed value from `{writers[0].name}`, not the one from `{fault.writer}`",
                hidden=True,
            )
    return None
