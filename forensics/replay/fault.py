"""Chooses the fault that a replay is to judge."""

from msgspec.structs import replace

from forensics import checks
from forensics.checks import node_error, stalled, unserializable
from forensics.checks.missing_key.causes import NAME as MISSING_KEY
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError
from forensics.core.wording import near_miss
from forensics.diagnosis.finding import Finding, Occurrence, root_first
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.symptoms import error_type
from forensics.replay.options import ReplayOptions
from forensics.replay.run import Run
from forensics.runner.facts import GraphFacts
from forensics.scan.findings import Observe, is_ignored

_VAGUE_CAUSES = ("unknown", "unset", "invocation")  # a write that was lost unseen looks like any of these


def choose_fault(
    thread_id: str,
    profiles: list[Profile],
    settings: Settings,
    contract: Contract | None,
    baseline: GraphFacts | None,
    candidate: GraphFacts | None,
    options: ReplayOptions,
) -> Occurrence | None:
    """The thread's root finding, or the one about `options.key`."""
    fault = root_finding(thread_id, checks.judge(profiles, settings, baseline, contract), options)
    if candidate and baseline is None and (fault is None or fault.severity == "note" or fault.check == node_error.NAME):
        # The candidate may already hide the fault, so its code counts only where the rows say little.
        second = root_finding(thread_id, checks.judge(profiles, settings, candidate, contract), options)
        fault = second if second and second.severity != "note" else fault or second
    if fault is None and options.key and candidate:
        summary = f"`{options.key}` should reach the code that reads it."
        return Occurrence(check=MISSING_KEY, severity="warning", key=options.key, cause="unknown", summary=summary)
    if fault and fault.severity == "note" and options.expect:
        # A stated value says more than a note does. The note still tells which code a fix may change.
        return replace(fault, place=None, failed=None, from_checkpoint=None, thread_id=None)
    return fault


def occurrence_of(finding: Finding | None, thread_id: str) -> Occurrence | None:
    found = next((o for o in finding.occurrences if o.thread_id in (thread_id, None)), None) if finding else None
    if finding and found is None:
        raise ConfigError(f"Finding {finding.id} does not occur in thread {thread_id}.")
    return found


def observed_in(
    run: Run, fault: Occurrence | None, settings: Settings, contract: Contract | None
) -> tuple[Occurrence, ...]:
    """What the checks find in a run's new checkpoints. Its code is read only for a fault that nothing else shows."""
    thread_id, profile = run.history.thread_id, Observe.under(settings, contract)(run.history)
    found = checks.judge([profile], settings, None, contract).found.get(thread_id, [])
    check = checks.in_use(settings)[fault.check] if fault else None
    # A check that reads the code for one cause may need it for some forms of its other causes too.
    if fault and check and "graph" in (*check.needs, *check.cause_needs.values()) and fault.check != MISSING_KEY:
        with_code = checks.judge([profile], settings, run.facts, contract).found
        found = [*found, *(one for t in (thread_id, None) for one in with_code.get(t, ()) if one.check == fault.check)]

    def is_news(one: Occurrence) -> bool:
        """At the start, only what its tasks did is new. The rest repeats the recording."""
        if one.place is None or one.place.checkpoint_id not in run.seeded:
            return True
        return one.place.checkpoint_id == run.start_id and bool(one.failed or one.stops_run or one.from_checkpoint)

    kept = (one for one in found if one.check == (fault and fault.check) or not is_ignored(one, settings, thread_id))
    return tuple(filter(is_news, kept))


def root_finding(thread_id: str, population: Population, options: ReplayOptions) -> Occurrence | None:
    ran = population.profiles[thread_id].ran
    in_code = [
        fault for fault in population.found.get(None, ()) if options.key or (fault.writer or fault.reader) in ran
    ]
    found = [*population.found.get(thread_id, ()), *in_code]
    found = [one for one in found if not is_ignored(one, population.settings, thread_id)]
    if options.key:
        found = [fault for fault in found if options.key == fault.key or options.key in fault.related]
    return min(
        found,
        key=lambda fault: (root_first(fault), list(checks.in_use(population.settings)).index(fault.check)),
        default=None,
    )


def refine_cause(fault: Occurrence | None, run: Run) -> Occurrence | None:
    """What the probes saw that neither the rows nor the code could show. None if they add nothing."""
    if fault is None or (fault.check == MISSING_KEY and not fault.writer and fault.cause in _VAGUE_CAUSES):
        return _lost_write(fault, run)
    if fault.check in (stalled.NAME, unserializable.NAME) and not fault.key:
        return _refused_key(fault, run)
    return _failing_tool(fault, run) if fault.check == node_error.NAME else None


def _refused_key(fault: Occurrence, run: Run) -> Occurrence | None:
    if not (stop := run.stop("save")):
        return None
    summary = f"`{fault.node}` wrote a value to `{stop.subject}` that cannot be saved: {stop.detail}."
    return replace(fault, check=unserializable.NAME, key=stop.subject, cause="save", summary=summary)


def _failing_tool(fault: Occurrence, run: Run) -> Occurrence | None:
    """A tool node that runs several calls stores one error, and does not say whose it is."""
    for call in run.calls_of(fault.reader, fault.failed.turn if fault.failed else None):
        is_recorded_error = call.failed and error_type(str(call.error)) == fault.cause
        if call.kind == "tool" and call.name != fault.reader and is_recorded_error:
            summary = f"Of the calls that `{call.node}` ran, `{call.name}` is the one that raises {fault.cause}."
            return replace(fault, reader=call.name, summary=summary)
    return None


def _lost_write(fault: Occurrence | None, run: Run) -> Occurrence | None:
    missed = {read.key for call in run.calls for read in call.reads if not read.found and read.scope == "state"}
    wanted = {fault.key} if fault and fault.key else missed
    base = fault or Occurrence(check=MISSING_KEY, severity="warning", summary="")
    for call in sorted(run.calls, key=lambda call: call.kind != "tool"):
        for key in wanted.intersection(call.lost):
            summary = f"`{call.name}` changes `{key}` in place and never returns it, so the change is not saved."
            return replace(base, key=key, cause="mutation", writer=call.name, summary=summary)
        for key in call.dropped:
            if meant := key if key in wanted else near_miss(key, wanted):
                why = "it is not declared" if key == meant else f"its key is `{meant}`"
                summary = f"`{call.name}` returns `{key}`, which the graph drops because {why}."
                cause = "schema" if key == meant else "typo"
                return replace(base, key=meant, cause=cause, writer=call.name, related=(key,), summary=summary)
    return None
