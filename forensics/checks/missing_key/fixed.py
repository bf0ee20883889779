"""Whether a replay shows that the key now reaches the code that wanted it. No exception is never enough."""

from forensics.analysis.presence import dropped_on_entry
from forensics.checks.missing_key.provenance import may_do_without, substituted, unsaid
from forensics.core.values import is_empty
from forensics.core.wording import names, near_miss
from forensics.diagnosis.trial import Call, Outcome, Read, Trial, brief, gone, never_ran, present, unknown


def is_gone(trial: Trial) -> Outcome:
    fault, run = trial.fault, trial.run
    keys = {key for key in (fault.key, *fault.related) if key}
    readers = _readers(trial, keys)
    if failed := next((call for call in readers if call.failed), None):
        return present(f"`{failed.name}` raised {brief(failed.error)}{_arrived(failed, keys)}")
    if fault.failed and not readers and (error := next((t.error for t in run.turns if t.turn == trial.turn), None)):
        return present(f"the turn raised {brief(error)}")
    if bare := next((call for call in readers if call.lacks_runtime), None):
        return present(f"`{bare.name}` ran without its runtime")
    if not keys:
        return _runtime_arrived(trial, readers)
    return _still_lost(trial, keys) or _still_dropped(trial, keys, readers) or _judge_readers(trial, keys, readers)


def _readers(trial: Trial, keys: set[str]) -> list[Call]:
    """The calls that needed the key: the one that failed, or else the last of each that looked for it."""
    fault, run = trial.fault, trial.run
    if fault.reader and run.has(fault.reader):
        calls = [call for call in run.calls_of(fault.reader, fault.failed.turn if fault.failed else None) if call.live]
        tools = {call.name for call in calls if call.kind == "tool"}
        if fault.cause == "unset" and tools:  # told that it was too early, a model may call again
            return [call for call in calls if call.kind == "tool"][-1:]
        return calls
    writes = [n for n, call in enumerate(run.calls) if call.is_part_of(fault.writer)]
    after = run.calls[writes[0] + 1 :] if writes else run.calls
    lookers = [call for call in after if call.asked & keys and not call.is_part_of(fault.writer)]
    lookers = [call for call in lookers if keys.isdisjoint(call.returned)]  # a writer may start from nothing
    return list({call.name: call for call in lookers}.values())


def _arrived(call: Call, keys: set[str]) -> str:
    lacking = call.state_keys is not None and keys and keys.isdisjoint(call.state_keys)
    return f", with only {names(call.state_keys or ['nothing'], 8)} in its state" if lacking else ""


def _runtime_arrived(trial: Trial, readers: list[Call]) -> Outcome:
    tools = [call for call in readers if call.kind == "tool"]
    if not tools:
        return never_ran(trial.fault.reader)
    missed = [read.key for call in tools for read in call.reads if not read.found]
    if all(call.state_keys is not None or call.found for call in tools) and not missed:
        return gone(f"the runtime reached `{tools[0].name}`")
    if missed:
        return unknown(f"the runtime reached `{tools[0].name}`, which did not find {names(missed)}", expectable=True)
    return unknown(
        f"`{tools[0].name}` no longer asks for the runtime; name the key that it needs with --key", expectable=True
    )


def _still_lost(trial: Trial, keys: set[str]) -> Outcome | None:
    for call in sorted(trial.run.calls, key=lambda call: call.kind != "tool"):  # a tool node repeats its tools
        # The fault's own writer may have traded one wrong name for another.
        misses_key = call.is_part_of(trial.fault.writer) and keys.isdisjoint({*call.returned} - {*call.dropped})
        for key in call.dropped:
            if misses_key or key in keys or near_miss(key, keys):
                return present(f"`{call.name}` returned `{key}`, and the graph dropped it")
        if lost := keys.intersection(call.lost):
            return present(f"`{call.name}` changed {names(lost)} in place and did not return it")
    return None


def _still_dropped(trial: Trial, keys: set[str], readers: list[Call]) -> Outcome | None:
    reading = [call for call in readers if call.reads]
    if reading and all(any(read.scope != "state" for read in _found(trial, call, keys)) for call in reading):
        return None  # the key now comes from context or config, so the input no longer matters
    paths = {"", *(call.path for call in readers)}  # other subgraphs are meant to do without it
    for checkpoint in trial.run.new:
        dropped = keys.intersection(dropped_on_entry(checkpoint))
        if dropped and keys.isdisjoint(checkpoint.values) and checkpoint.graph_path in paths:
            without = f", so `{readers[-1].name}` ran without it" if readers else ""
            return present(f"{names(dropped)} is dropped on entry{without}")
    return None


def _found(trial: Trial, call: Call, keys: set[str]) -> list[Read]:
    """The reads of the key that got a real value, and not a default that the schema or the context class filled in."""
    declared = (key for schema in trial.run.facts.schemas for key in schema.keys.values())
    untracked = {key.name for key in declared if key.channel in ("untracked", "managed")}
    state = trial.run.state_of(call)

    def is_real(read: Read) -> bool:
        if read.scope == "context":
            return isinstance(trial.context, dict) and read.key in trial.context
        return read.scope == "config" or not state or read.key in untracked or state.get(read.key) is not None

    return [read for read in call.reads if read.key in keys and read.found and is_real(read)]


def _judge_readers(trial: Trial, keys: set[str], readers: list[Call]) -> Outcome:
    key = trial.fault.key
    lookers = [call for call in readers if call.asked & keys]
    for call in lookers:
        if _found(trial, call, keys):
            continue
        if not may_do_without(trial, keys):
            return present(f"`{call.name}` did not get `{key}` and fell back to a default")
        if call.cut_short:
            return unknown(f"`{call.name}` was cut short before it showed how it copes without `{key}`")
        copes = gone(f"`{call.name}` now copes with `{key}` not being set, and no value was lost")
        return unsaid(trial, keys, call) or copes
    if not lookers:
        own = [call for call in readers if call.name == trial.fault.reader]
        lookers = [call for call in own if call.cut_short][:1] or own[:1] or readers[-1:]
        if doubt := _no_read_seen(trial, keys, lookers[0]) if lookers else _no_reader_ran(trial, keys):
            return doubt
    from_outside = any(read.scope != "state" for call in lookers for read in _found(trial, call, keys))
    reached = f"reached {names(call.name for call in lookers)}" if lookers else "is in the saved state"
    return (None if from_outside else substituted(trial, keys, lookers)) or gone(f"`{key}` {reached}")


def _no_read_seen(trial: Trial, keys: set[str], call: Call) -> Outcome | None:
    """None if it may have read the key where the probe is blind."""
    key = trial.fault.key
    if any(trial.run.state_of(call).get(name) is not None for name in keys):
        if call.copied and _reads_in_code(trial, call, keys):
            return None
        how = "was stopped before it read it" if call.cut_short else "did not read it"
        return unknown(f"`{key}` is in the state, but `{call.name}` {how}", expectable=not call.cut_short)
    if call.cut_short:
        return never_ran(call.name)
    reads_another = call.found - _old_reads(trial) - {"messages"}
    if reads_another or may_do_without(trial, keys):
        return unknown(f"`{call.name}` no longer reads `{key}`", expectable=True)
    return present(f"`{call.name}` ran without `{key}`")


def _no_reader_ran(trial: Trial, keys: set[str]) -> Outcome | None:
    """None if no reader was due, and the value was saved."""
    fault, run = trial.fault, trial.run
    if fault.reader and (fault.failed or run.has(fault.reader)):
        return unknown(never_ran(fault.reader).reason, expectable=may_do_without(trial, keys) and run.ran_to_the_end)
    if fault.writer and not run.calls_of(fault.writer):
        return never_ran(fault.writer)
    if all(is_empty(checkpoint.values.get(key)) for checkpoint in run.new for key in keys):
        return present(f"`{fault.key}` never got a value") if run.ran_to_the_end else never_ran(None)
    return None


def _old_reads(trial: Trial) -> set[str]:
    reader = trial.fault.reader
    code = [code for code in (trial.baseline or trial.run).facts.code if code.name == reader]
    seen = {key for call in trial.old_calls_of(reader) for key in call.asked}
    return seen | {access.key for one in code for access in one.accesses}


def _reads_in_code(trial: Trial, call: Call, keys: set[str]) -> bool:
    """After `dict(state)` the probe is blind, so the code must at least not rule the read out."""
    code = [code for code in trial.run.facts.code if code.name == call.name]
    return not code or any(one.unknown or any(access.key in keys for access in one.accesses) for one in code)
