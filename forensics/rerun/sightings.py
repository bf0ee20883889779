"""Runs the checks on a replay, to tell whether it shows the fault, or a finding that was not there before."""

import re
from collections.abc import Iterable

from forensics import checks
from forensics.checks.missing_key.causes import NAME as MISSING_KEY
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.symptoms import error_type
from forensics.replay.live import keys_of, nodes_of
from forensics.replay.run import Run
from forensics.rerun import lost_key
from forensics.scan.findings import Observe, is_ignored
from forensics.verdict.comparison import Comparison
from forensics.verdict.evidence import Sighting, endless_turn, error_text, raisers
from forensics.verdict.trace import Trace


def observed_in(
    run: Run, fault: Occurrence | None, settings: Settings, contract: Contract | None
) -> tuple[Occurrence, ...]:
    """What the checks find in a run's new checkpoints. Its code is read only for a fault that nothing else shows."""
    thread_id, profile = run.history.thread_id, Observe.under(settings, contract)(run.history)
    found = checks.judge([profile], settings, None, contract).found.get(thread_id, [])
    judged = fault.check if fault else None
    if judged not in (None, MISSING_KEY) and _reads_code(str(judged), settings):
        with_code = checks.judge([profile], settings, run.facts, contract).found
        found += [one for one in (*with_code.get(thread_id, ()), *with_code.get(None, ())) if one.check == judged]
    kept = (one for one in found if one.check == judged or not is_ignored(one, settings, thread_id))
    return tuple(one for one in kept if _is_news(one, run) and not _comes_of_a_stop(one, run))


def _reads_code(name: str, settings: Settings) -> bool:
    check = checks.in_use(settings)[name]
    return "graph" in (*check.needs, *check.cause_needs.values())


def _is_news(one: Occurrence, run: Run) -> bool:
    """At the start, only what its tasks did is new. The rest repeats the recording."""
    if one.place is None or one.place.checkpoint_id not in run.seeded:
        return True
    return one.place.checkpoint_id == run.start_id and bool(one.failed or one.stops_run or one.from_checkpoint)


def _comes_of_a_stop(found: Occurrence, run: Run) -> bool:
    """A turn that the replay cut short looks like one that died, and leaves its tool calls open."""
    turns = [stop.turn for stop in run.stops if stop.kind in ("end", "model", "tool", "blocked", "unanswered")]
    if not (turns and found.place):
        return False
    ends = {(one.namespace, one.turn): one.id for one in run.history.checkpoints if one.turn in turns}
    is_at_the_cut = found.place.checkpoint_id in ends.values() and found.key is None
    return is_at_the_cut or (found.place.turn > min(turns) and found.key == "messages")


def fault_in(
    c: Comparison, trace: Trace, run: Run, fault: Occurrence, settings: Settings, *, is_optional: bool
) -> Sighting | None:
    """`is_optional` says that a contract lets the fault's key be absent."""
    if raised := _raised_again(c, trace, fault):
        return raised
    if lost_key.applies_to(fault):
        if reason := lost_key.still_missing(fault, run, is_optional=is_optional):
            return Sighting(reason, is_certain=True)
        if lost_key.comes_another_way(fault, run):
            return None
    for one in run.observed:
        if harm := checks.in_use(settings)[fault.check].harm_left(fault, one):
            return Sighting(f"{_as_clause(one)}. If {harm} is intended, run again with --finding none")
    again = next((one for one in run.observed if _is_the_fault(one, fault)), None)
    if again is None:
        return None
    milder = f". It is now only a {again.severity}: if that is acceptable, use --finding none"
    return Sighting(_as_clause(again) + (milder if (fault.severity, again.severity) == ("error", "warning") else ""))


def _raised_again(c: Comparison, trace: Trace, fault: Occurrence) -> Sighting | None:
    place = fault.failed or (fault.place if fault.stops_run else None)
    if place is None:
        return endless_turn(trace, set(c.unfinished_turns)) if fault.cause == "save" else None
    failing = [step for step in c.recorded.steps.values() if step.checkpoint_id == place.checkpoint_id and step.error]
    error = trace.errors.get(place.turn)
    if error and (not failing or any(error_type(error) == error_type(str(step.error)) for step in failing)):
        culprit = next((f"`{step.actor}`" for step in trace.steps.values() if step.error == error), "the graph")
        is_certain = all(step.run.turn > place.turn for step in c.stale_steps)
        return Sighting(f"{culprit} raises {error_text(c, error)}", is_certain, raisers(trace, error))
    return endless_turn(trace, {place.turn})


def _is_the_fault(again: Occurrence, fault: Occurrence) -> bool:
    is_milder = again.severity == "note" and fault.severity != "note" and not again.is_tentative
    if again.check != fault.check or is_milder:
        return False
    if again.is_in_the_call or fault.is_in_the_call:
        return again.cause == fault.cause
    if fault.key:
        return again.key in (*keys_of(fault), None)
    return not fault.failed or (again.node, again.cause) == (fault.node, fault.cause)  # any other error is a new one


def new_finding(run: Run, known: Iterable[Occurrence], fault: Occurrence | None) -> Sighting | None:
    """A fault that takes the place of the old one is no fix. Errors, and the fault itself, are judged elsewhere.

    The recorded calls were made to the old code, so one that no longer fits, such as a spare resume, is for the review.
    """
    old = {(one.check, one.key) for one in known if one.severity != "note"}
    old |= {(fault.check, key) for key in keys_of(fault)} if fault else set()
    for one in run.observed:
        if one.severity != "note" and (one.check, one.key) not in old and not (one.failed or one.is_in_the_call):
            return Sighting(f"there is a new `{one.check}` finding: {one.summary.rstrip('.')}", nodes=nodes_of(one))
    return None


def _as_clause(found: Occurrence) -> str:
    return re.sub(r"^(?:The|A) ", lambda word: word[0].lower(), found.summary).rstrip(".")
