"""What the probes add to the checks for a lost key. They see a read that falls back on a default, and no row does."""

from forensics.checks import key_lost, schema_drift
from forensics.checks.missing_key.causes import NAME as MISSING_KEY
from forensics.core.wording import names, near_miss
from forensics.diagnosis.finding import Occurrence
from forensics.replay.live import keys_of
from forensics.replay.run import Run
from forensics.runner.child.protocol import Call, Read


def applies_to(fault: Occurrence) -> bool:
    """A key that is `unset` was never sent or written, so a default may well be the right fix."""
    return fault.check in (MISSING_KEY, key_lost.NAME, schema_drift.NAME) and fault.cause not in ("unset", "node")


def still_missing(fault: Occurrence, run: Run, *, is_optional: bool) -> str | None:
    keys = keys_of(fault)
    for call in sorted(run.calls, key=lambda call: call.kind != "tool"):  # a tool node repeats what its tools did
        if reason := _lost_by(call, keys):
            return reason
    for call in _readers(fault, run):
        if call.lacks_runtime:
            return f"`{call.name}` runs without its runtime"
        if call.asked & keys and not _real_reads(call, keys, run) and not is_optional:
            return f"`{call.name}` looks for {names(sorted(call.asked & keys))}, and does not get it"
    return None


def comes_another_way(fault: Occurrence, run: Run) -> bool:
    """The key is now read from the context or the config, so what the caller sends as state no longer matters."""
    reads = (read for call in _readers(fault, run) for read in _real_reads(call, keys_of(fault), run))
    return any(read.scope != "state" for read in reads)


def _lost_by(call: Call, keys: frozenset[str]) -> str | None:
    for key in call.dropped:
        if key in keys or near_miss(key, keys):
            return f"`{call.name}` returns `{key}`, and the graph drops it"
    lost = keys.intersection(call.lost)
    return f"`{call.name}` changes {names(sorted(lost))} in place, and does not return it" if lost else None


def _readers(fault: Occurrence, run: Run) -> list[Call]:
    """The calls that need the key: those of the code that failed, or else the last of each that looks for it."""
    keys = keys_of(fault)
    if fault.reader and fault.failed and run.has(fault.reader):
        return run.calls_of(fault.reader, fault.failed.turn)
    writes = [number for number, call in enumerate(run.calls) if call.is_part_of(fault.writer)]
    later = run.calls[writes[0] + 1 :] if writes else run.calls
    # Code that writes the key may rightly start from nothing.
    lookers = [call for call in later if call.asked & keys and keys.isdisjoint(call.returned)]
    return list({call.name: call for call in lookers if not call.is_part_of(fault.writer)}.values())


def _real_reads(call: Call, keys: frozenset[str], run: Run) -> list[Read]:
    """The call's reads of `keys` that got a sent or written value, and not a default of the state's class."""
    unstored = {key for declared in run.manifest.keys.values() for key, spec in declared.items() if not spec.stored}
    state = run.state_of(call)
    found = [read for read in call.reads if read.key in keys and read.found]
    if not state:
        return found
    return [read for read in found if read.scope != "state" or read.key in unstored or state.get(read.key) is not None]
