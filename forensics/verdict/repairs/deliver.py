"""`Deliver(key)`: the code that reads the key gets the value that was lost. No exception is never enough."""

from typing import Any

from forensics.analysis.presence import dropped_on_entry
from forensics.core.model import START, written
from forensics.core.values import Typed, is_among, is_empty, scalars
from forensics.core.wording import actor, names, near_miss
from forensics.replay.run import Run, brief, mark
from forensics.runner.child.protocol import Call, Read
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason
from forensics.verdict.forms import ABSENT, is_blank
from forensics.verdict.outcome import Outcome, gone, never_ran, present, unknown


def obeyed_in(c: Comparison, run: Run) -> Outcome:
    assert c.fault
    readers = _readers(c, run)
    if failed := next((call for call in readers if call.failed), None):
        lacks = failed.state_keys is not None and c.keys and c.keys.isdisjoint(failed.state_keys)
        only = f", with only {names(failed.state_keys or ['nothing'], 8)} in its state" if lacks else ""
        return present(f"`{failed.name}` raised {brief(failed.error)}{only}")
    if c.fault.failed and not readers and (error := next((t.error for t in run.turns if t.turn == c.turn), None)):
        return present(f"the turn raised {brief(error)}")
    if bare := next((call for call in readers if call.lacks_runtime), None):
        return present(f"`{bare.name}` ran without its runtime")
    if not c.keys:
        return _state_arrived(c, readers)
    outcome = _still_lost(c, run, readers) or _reached(c, run, readers)
    if outcome.state == "gone" and run is c.after:
        return _lacks_another(c, readers) or outcome
    return outcome


def _lacks_another(c: Comparison, readers: list[Call]) -> Outcome | None:
    """One step can wipe several keys, and the reader then fails on the first."""
    bad = c.first_bad
    if bad is None or bad.parent is None or _held_before(c) is ABSENT:
        return None
    wiped = {key for key, value in bad.values.items() if value is None and not is_empty(bad.parent.values.get(key))}
    for call in readers:
        if lacking := wiped & (call.missed - call.found):
            return unknown(f"`{call.name}` still lacks {names(sorted(lacking))}, which was wiped too", expectable=True)
    return None


def _readers(c: Comparison, run: Run) -> list[Call]:
    """The calls that needed the key: the one that failed, or else the last of each that looked for it."""
    assert c.fault
    if c.fault.reader and run.has(c.fault.reader):
        calls = run.calls_of(c.fault.reader, c.fault.failed.turn if c.fault.failed else None)
        return [call for call in calls if call.live]
    writes = [n for n, call in enumerate(run.calls) if call.is_part_of(c.fault.writer)]
    later = run.calls[writes[0] + 1 :] if writes else run.calls
    lookers = [call for call in later if call.asked & c.keys and not call.is_part_of(c.fault.writer)]
    lookers = [call for call in lookers if c.keys.isdisjoint(call.returned)]  # a writer may start from nothing
    return list({call.name: call for call in lookers}.values())


def _state_arrived(c: Comparison, readers: list[Call]) -> Outcome:
    tools = [call for call in readers if call.kind == "tool"]
    if not tools:
        return never_ran(c.fault.reader if c.fault else None)
    if missed := [read.key for call in tools for read in call.reads if not read.found]:
        return unknown(f"the runtime reached `{tools[0].name}`, which did not find {names(missed)}", expectable=True)
    if all(call.state_keys is not None or call.found for call in tools):
        return gone(f"the runtime reached `{tools[0].name}`")
    return unknown(f"`{tools[0].name}` no longer asks for the runtime", expectable=True)


def _still_lost(c: Comparison, run: Run, readers: list[Call]) -> Outcome | None:
    assert c.fault
    for call in sorted(run.calls, key=lambda call: call.kind != "tool"):  # a tool node repeats its tools
        # The fault's own writer may have traded one wrong name for another.
        misses_key = call.is_part_of(c.fault.writer) and c.keys.isdisjoint({*call.returned} - {*call.dropped})
        for key in call.dropped:
            if misses_key or key in c.keys or near_miss(key, c.keys):
                return present(f"`{call.name}` returned `{key}`, and the graph dropped it")
        if lost := c.keys.intersection(call.lost):
            return present(f"`{call.name}` changed {names(lost)} in place and did not return it")
    if comes_from_outside(c, run):
        return None
    paths = {"", *(call.path for call in readers)}  # other subgraphs are meant to do without it
    for checkpoint in run.new:
        dropped = c.keys.intersection(dropped_on_entry(checkpoint))
        if dropped and c.keys.isdisjoint(checkpoint.values) and checkpoint.graph_path in paths:
            without = f", so `{readers[-1].name}` ran without it" if readers else ""
            return present(f"{names(dropped)} is dropped on entry{without}")
    return None


def comes_from_outside(c: Comparison, run: Run) -> bool:
    """The key is now read from the context or the config, so what the caller sends as state no longer matters."""
    reading = [call for call in _readers(c, run) if call.asked & c.keys]
    return bool(reading) and all(any(read.scope != "state" for read in _found(c, run, call)) for call in reading)


def _found(c: Comparison, run: Run, call: Call) -> list[Read]:
    """The reads of the key that got a real value, and not a default that the schema or the context class filled in."""
    unstored = {key for keys in run.manifest.keys.values() for key, spec in keys.items() if not spec.stored}
    state = run.state_of(call)

    def is_real(read: Read) -> bool:
        if read.scope == "context":
            return isinstance(c.context, dict) and read.key in c.context
        return read.scope == "config" or not state or read.key in unstored or state.get(read.key) is not None

    return [read for read in call.reads if read.key in c.keys and read.found and is_real(read)]


def _reached(c: Comparison, run: Run, readers: list[Call]) -> Outcome:
    assert c.fault
    key, lost = c.fault.key, _lost_values(c, run)
    lookers = [call for call in readers if call.asked & c.keys]
    # A key that is merely absent is no fault, so a finding from the code alone needs a value that was lost here.
    was_due = bool(lost or _lost_marks(c) or c.fault.thread_id) and not (c.is_optional and not lost)
    for call in (call for call in lookers if not _found(c, run, call)):
        if was_due:
            return present(f"`{call.name}` did not get `{key}` and fell back to a default")
        if c.is_optional and not call.cut_short:
            return gone(f"`{call.name}` copes without `{key}`, which is optional, and no value was lost")
        return unknown(f"nothing sent or wrote `{key}` in this thread, so no value was lost here")
    if not lookers:
        own = [call for call in readers if call.name == c.fault.reader]
        lookers = [call for call in own if call.cut_short][:1] or own[:1] or readers[-1:]
        if doubt := _no_read_seen(c, run, lookers[0]) if lookers else _no_reader_ran(c, run):
            return doubt
    reached = f"reached {names(call.name for call in lookers)}" if lookers else "is in the saved state"
    is_outside = comes_from_outside(c, run)
    return (None if is_outside else _substituted(c, run, lookers, lost)) or gone(f"`{key}` {reached}")


def _no_read_seen(c: Comparison, run: Run, call: Call) -> Outcome | None:
    """None if it may have read the key where the probe is blind."""
    key = c.fault.key if c.fault else None
    if any(run.state_of(call).get(name) is not None for name in c.keys):
        units = [unit for unit in run.manifest.units if unit.name == call.name]
        if call.copied and all(unit.reads is None or c.keys & set(unit.reads) for unit in units):
            return None
        how = "was stopped before it read it" if call.cut_short else "did not read it"
        return unknown(f"`{key}` is in the state, but `{call.name}` {how}", expectable=not call.cut_short)
    if call.cut_short:
        return never_ran(call.name)
    old_reads = {key for old in (c.before.calls_of(call.name) if c.before else ()) for key in old.asked}
    if c.before and call.found - old_reads - {"messages"}:
        return unknown(f"`{call.name}` no longer reads `{key}`", expectable=True)
    return present(f"`{call.name}` ran without `{key}`")


def _no_reader_ran(c: Comparison, run: Run) -> Outcome | None:
    """None if no reader was due, and the value was saved."""
    assert c.fault
    if c.fault.reader and (c.fault.failed or run.has(c.fault.reader)):
        return never_ran(c.fault.reader)
    if c.fault.writer not in (None, START) and run.has(str(c.fault.writer)) and not run.saved_after(c.fault.writer):
        return never_ran(c.fault.writer)
    if all(is_empty(checkpoint.values.get(key)) for checkpoint in run.new for key in c.keys):
        return present(f"`{c.fault.key}` never got a value") if run.ran_to_the_end else never_ran(None)
    return None


def _lost_values(c: Comparison, run: Run) -> list[Any]:
    """The stored values that the key should have had: the one that it held, or else those sent or written for it."""
    assert c.fault
    bad, key = c.first_bad, c.fault.key or ""
    if (held := _held_before(c)) is not ABSENT:
        now = bad.values.get(key) if bad else None
        if isinstance(held, dict) and isinstance(now, dict) and now is not held:  # only some parts were wiped
            return [{name: part for name, part in held.items() if now.get(name) != part and name in _wiped(held, now)}]
        return [held]
    turn = c.turn if c.fault.failed else None
    earlier = [one for one in c.recorded.current if turn is None or one.turn <= turn]
    inputs = [*(one.input for one in earlier if isinstance(one.input, dict)), c.supplied]
    sent = [given[name] for given in inputs for name in c.keys if given.get(name) is not None]
    inner = [task for one, task in run.tasks() if one.namespace and task.name == c.fault.writer]
    return sent or [value for name in c.keys for value in written(inner, name)]


def _wiped(held: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        name
        for name, part in held.items()
        if now.get(name) is None or (isinstance(part, dict) and isinstance(now[name], dict) and _wiped(part, now[name]))
    ]


def _held_before(c: Comparison) -> Any:
    assert c.fault
    start = c.recorded.checkpoint(c.fault.from_checkpoint) if c.fault.from_checkpoint else None
    holder = start or (c.first_bad.parent if c.first_bad and c.fault.writer else None)
    value = holder.values.get(c.fault.key or "") if holder else None
    is_wiped = start is not None or (c.first_bad is not None and c.first_bad.values.get(c.fault.key or "") is not value)
    return value if is_wiped and not is_empty(value) else ABSENT


def _lost_marks(c: Comparison) -> tuple[Call, str] | None:
    """The first value that the old code made and lost. Later ones may build on it, and so rightly differ."""
    calls = sorted(c.before.calls if c.before else (), key=lambda call: (call.turn, call.kind != "tool"))
    return next(((call, key) for call in calls for key in (*call.lost, *call.dropped) if key in c.keys), None)


def _substituted(c: Comparison, run: Run, readers: list[Call], lost: list[Any]) -> Outcome | None:
    """The key has a value now. Is it the one that went missing, or one that the fix made up?"""
    assert c.fault
    key = c.fault.key
    states = [run.state_of(call) for call in readers]
    states = states or [one.values for one in run.saved_after(c.fault.writer, c.turn) or run.new]
    held = [state[name] for state in states for name in c.keys if state.get(name) is not None]
    writers = [call for call in run.calls if call.live and c.keys.intersection(call.returned)]
    if lost:
        is_coerced = not writers and any(isinstance(value, Typed) for value in held)  # by the schema, as text to a date
        is_derived = _held_before(c) is ABSENT and any(call.found & c.keys for call in writers)
        was_remade = run is c.after and any(s.run.volatile and s.run.how == "live" for s in c.steps(run).values())
        if is_among(lost, held) or is_coerced or is_derived or (was_remade and held and _is_as_full(lost, held)):
            return None
        if not held or all(map(is_empty, held)) or (_held_before(c) is not ABSENT and run is c.before):
            return present(f"`{key}` is wiped by {actor(c.fault.writer)}")
        return present(f"`{key}` has a value, but not the one that was lost")
    if loser := _lost_marks(c):
        stored = [one.values.get(name) for one in run.new for name in c.keys]
        stored += [value for name in c.keys for value in written((task for _, task in run.tasks()), name)]
        if set(loser[0].marks.get(loser[1], ())) <= set(map(mark, scalars(list({id(v): v for v in stored}.values())))):
            return None
        reason = f"`{key}` has a value, but not the one that `{loser[0].name}` lost in the baseline"
        return unknown(reason, expectable=True) if any(scalars(stored)) else present(reason)
    if not writers or any(name in one.values for one in c.recorded.current for name in c.keys):
        return None
    # A writer that read nothing, and was given no arguments, can only have written a constant.
    is_own = any(call.is_part_of(c.fault.writer) for call in writers)
    if not is_own and not any(call.kind == "tool" or call.found for call in writers):
        return present(f"`{writers[0].name}` fills `{key}` with a fixed value, and the real one still does not arrive")
    if c.fault.writer is None and c.fault.cause == "invocation":
        return unknown(f"the caller still does not send `{key}`, and the graph now derives it", expectable=True)
    return None


def _is_as_full(lost: list[Any], held: list[Any]) -> bool:
    return len(scalars(held[-1])) >= len(scalars(lost[0])) and all(scalars(held[-1]))


def explains(c: Comparison, found: Found, witness: Step | None) -> Reason | None:
    assert c.fault
    pair, new = found.pair, found.pair.after if found.pair else None
    if found.kind == "state":
        are_dicts = type(found.before) is dict and type(found.after) is dict
        loses_a_write = are_dicts and _merged(found.after, found.before) != found.after
        return "repair" if found.key in c.keys and not loses_a_write else None
    if found.kind == "send" and isinstance(found.before, dict) and isinstance(found.after, dict):
        added = found.after.keys() - found.before.keys()
        is_rest_equal = all(found.after.get(key, ABSENT) == value for key, value in found.before.items())
        return _sent_value(c, found, min(added & c.keys)) if is_rest_equal and added & c.keys else None
    if pair is None or new is None:
        return None
    if found.kind == "write" and (reason := _write(c, found, new, witness)):
        return reason
    # It ran on a default before, so what it makes of the real value was never seen.
    had_none = witness is not None and any(c.keys & (call.missed - call.found) for call in witness.calls)
    had_none |= witness is not None and any(call.lacks_runtime for call in witness.calls)
    has_it = any(c.keys & call.found or (not c.keys and call.found) for call in new.calls)
    return "unvouched" if had_none and has_it else None


def _sent_value(c: Comparison, found: Found, key: str) -> Reason | None:
    """A Send now carries the key: with a value from the state, one that is worked out, or a constant."""
    assert found.pair and found.pair.after
    new, value = found.pair.after, found.after[key]
    if c.held(new.checkpoint, key) == value:
        return "repair"
    senders = {step.run.unit for step in c.steps(c.after).values() if new.run.node in step.task.goto}
    return None if any(c.changes.is_new_fixed_entry(unit, key, value) for unit in senders) else "unvouched"


def _write(c: Comparison, found: Found, new: Step, witness: Step | None) -> Reason | None:
    held = c.held(new.checkpoint, found.key)
    is_at_fault = new.is_part_of(c.nodes) or new.run.node == (c.fault.writer if c.fault else None)
    if found.after is ABSENT and (is_at_fault or found.key in c.keys) and is_blank(found.before):
        return "repair"  # it no longer wipes the key
    if found.key not in c.keys and not (is_at_fault and is_blank(found.before) and found.after == held):
        return None
    was_written = c.writes(witness).get(found.key, found.before)
    if isinstance(found.after, dict) and isinstance(was_written, dict) and isinstance(held, dict):
        return "repair" if found.after in (_merged(held, was_written), _without_none(was_written)) else None
    if found.after == held or (found.after is ABSENT and new.run.node == START):
        return "repair"
    inner = c.inside(c.after, new)
    if any(c.writes(step).get(found.key) == found.after for step in inner):
        return "repair"  # its subgraph's value now comes out
    if any(c.held(new.checkpoint, key) == found.after for key in c.keys):
        return "repair"  # carried over from an old name
    is_unseen = c.before is None and found.before is ABSENT  # only old code could show what was lost
    return "unvouched" if is_unseen or (c.fault is not None and c.fault.cause == "invocation") else None


def _merged(held: Any, update: Any) -> Any:
    if not (isinstance(held, dict) and isinstance(update, dict)):
        return held if update is None else update
    return {**held, **{key: _merged(held.get(key), value) for key, value in update.items()}}


def _without_none(value: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if item is not None}
