"""Chooses the fault that a replay is to judge."""

from collections.abc import Callable

from msgspec.structs import replace

from forensics.checks import CHECKS, node_error, unserializable
from forensics.checks.missing_key.causes import NAME as MISSING_KEY
from forensics.core.wording import near_miss
from forensics.diagnosis.finding import Occurrence, root_first
from forensics.diagnosis.population import Population
from forensics.diagnosis.trial import Run
from forensics.replay.options import ReplayOptions
from forensics.runner.facts import GraphFacts

_VAGUE_CAUSES = ("unknown", "unset", "invocation")  # a write that was lost unseen looks like any of these


def choose_fault(
    thread_id: str,
    judged_with: Callable[[GraphFacts | None], Population],
    baseline: GraphFacts | None,
    candidate: GraphFacts,
    options: ReplayOptions,
) -> Occurrence | None:
    """The thread's root finding, or the one about `options.key`."""
    fault = root_finding(thread_id, judged_with(baseline), options)
    if baseline is None and (fault is None or fault.severity == "note" or fault.check == node_error.NAME):
        # The candidate may already hide the fault, so its code counts only where the rows say little.
        second = root_finding(thread_id, judged_with(candidate), options)
        fault = second if second and second.severity != "note" else fault or second
    if fault is None and options.key:
        summary = f"`{options.key}` should reach the code that reads it."
        return Occurrence(check=MISSING_KEY, severity="warning", key=options.key, cause="unknown", summary=summary)
    return fault


def root_finding(thread_id: str, population: Population, options: ReplayOptions) -> Occurrence | None:
    ran = population.profiles[thread_id].ran
    in_code = [
        fault for fault in population.found.get(None, ()) if options.key or (fault.writer or fault.reader) in ran
    ]
    found = [*population.found.get(thread_id, ()), *in_code]
    found = [o for o in found if not population.settings.ignores(o.check, o.key, o.node, thread_id)]
    if options.key:
        found = [fault for fault in found if options.key == fault.key or options.key in fault.related]
    if options.expect:  # a stated expectation says more than a note does
        found = [fault for fault in found if fault.severity != "note"]
    return min(found, key=lambda fault: (root_first(fault), list(CHECKS).index(fault.check)), default=None)


def refine_cause(fault: Occurrence | None, run: Run) -> Occurrence | None:
    """What the probes saw that neither the rows nor the code could show. None if they add nothing."""
    if fault is None or (fault.check == MISSING_KEY and not fault.writer and fault.cause in _VAGUE_CAUSES):
        return _lost_write(fault, run)
    if fault.check == unserializable.NAME and not fault.key:
        return _refused_key(fault, run)
    return _failing_tool(fault, run) if fault.check == node_error.NAME else None


def _refused_key(fault: Occurrence, run: Run) -> Occurrence | None:
    if not (stop := run.stop("save")):
        return None
    summary = f"`{fault.node}` wrote a value to `{stop.subject}` that cannot be saved: {stop.detail}."
    return replace(fault, key=stop.subject, cause="save", summary=summary)


def _failing_tool(fault: Occurrence, run: Run) -> Occurrence | None:
    """A tool node that runs several calls stores one error, and does not say whose it is."""
    for call in run.calls_of(fault.reader, fault.failed.turn if fault.failed else None):
        is_recorded_error = call.failed and node_error.error_type(str(call.error)) == fault.cause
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
