"""Reasons to doubt a run, whichever check its fault belongs to. Each returns None if it has no objection."""

from forensics.checks.node_error import error_type
from forensics.core.values import messages_in
from forensics.core.wording import names, near_miss
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.trial import Outcome, Run, brief, present, unknown
from forensics.replay.terms import Terms


def missing_setup(terms: Terms, run: Run) -> Outcome | None:
    """An error that is the replay's own doing says nothing about the code."""
    return _needs_context(terms, run) or _needs_class(terms, run)


def _needs_class(terms: Terms, run: Run) -> Outcome | None:
    recorded = {task.error for checkpoint in terms.recorded.current for task in checkpoint.tasks}
    new = [call for call in run.calls if call.failed and call.error not in recorded]
    misused = next((call for call in new if error_type(str(call.error)) in ("AttributeError", "TypeError")), None)
    if not (misused and run.unbuilt):
        return None
    return unknown(
        f"`{misused.name}` raised {brief(misused.error)}, perhaps because it got {names(run.unbuilt)} as plain data. "
        "A replay builds only the models, dataclasses and enums that your code imports by name"
    )


def _needs_context(terms: Terms, run: Run) -> Outcome | None:
    if terms.options.context is not None:
        return None
    for call in run.calls:
        if "NoneType" not in (call.error or "") or call.context_type or call.lacks_runtime:
            continue
        code = [c for c in run.facts.code if c.name == call.name or (c.node == call.name and c.kind != "tool")]
        if wanted := [access.key for one in code for access in one.accesses if access.scope == "context"]:
            reason = f"`{call.name}` needs {names(wanted)} from `context`, which is never stored"
            return unknown(f"{reason}; pass it with --context")
    return None


def fails_otherwise(terms: Terms, baseline: Run) -> Outcome | None:
    """Old code that breaks for another reason, such as a missing setting, has reproduced nothing."""
    fault, recorded = terms.fault, terms.recorded
    if fault and not fault.failed:
        # What LangGraph raises between steps leaves no error row to compare with.
        if fault.check in ("parallel-write", "unserializable") or recorded.latest.status == "unfinished":
            return None
    known = {error_type(task.error) for c in recorded.current for task in c.tasks if task.error}
    raised = [turn.error for turn in baseline.turns if turn.error]
    if not raised or any(error_type(error) in known for error in raised):
        return None
    return unknown(f"the run raised {brief(raised[0])}, which is not what the recording shows")


def new_trouble(terms: Terms, baseline: Run | None, run: Run) -> Outcome | None:
    """A fault that replaces the old one is no fix."""
    return _new_error(terms, run) or _new_tool_error(terms, baseline, run) or _new_finding(terms, baseline, run)


def _new_error(terms: Terms, run: Run) -> Outcome | None:
    own_turn = terms.fault.failed.turn if terms.fault and terms.fault.failed else None
    old = {(c.turn, error_type(t.error)) for c in terms.recorded.current for t in c.tasks if t.failed and t.error}
    for turn in run.turns:
        if turn.error and (turn.turn == own_turn or (turn.turn, error_type(turn.error)) not in old):
            return present(f"turn {turn.turn} now raises {brief(turn.error)}")
    for stop in run.stops:
        if stop.kind == "save":
            return present(f"`{stop.subject}` cannot be saved: {stop.detail}")
        if stop.kind == "limit" and not terms.options.max_steps:
            return present(f"turn {stop.turn} ran past {stop.subject} without finishing")
    return None


def _new_tool_error(terms: Terms, baseline: Run | None, run: Run) -> Outcome | None:
    """One that middleware turned into a message, from a tool that worked in the recording."""
    worked = {
        (item.get("name"), checkpoint.turn): item.get("status") != "error"
        for checkpoint in terms.recorded.current
        for task in checkpoint.tasks
        for write in task.writes
        for item in messages_in(write.value)
        if item["type"] == "tool"
    }
    worked |= {(call.name, call.turn): False for call in (baseline.calls if baseline else ()) if call.error}
    last_calls = {(call.name, call.turn): call for call in run.calls if call.kind == "tool"}
    for place, call in last_calls.items():
        if call.failed and worked.get(place):
            return present(f"`{call.name}` now fails with {brief(call.error)}")
    return None


def _new_finding(terms: Terms, baseline: Run | None, run: Run) -> Outcome | None:
    old = (*terms.known, *(baseline.observed if baseline else ()))
    known = {(found.check, found.key) for found in old if found.severity != "note"}
    for found in run.observed:
        if found.severity != "note" and (found.check, found.key) not in known and not _is_excused(terms, run, found):
            return present(f"there is a new `{found.check}` finding: {found.summary.rstrip('.')}")
    return None


def _is_excused(terms: Terms, run: Run, found: Occurrence) -> bool:
    if found.check == "node-error" or (found.check == "orphan-tool-call" and run.stops):
        return True  # our own stops look like these, and real errors are judged above
    fault = terms.fault
    if fault and found.check == "missing-key" and found.key in (fault.key, *fault.related):
        return True  # a key that moved to `context` is still in the recorded input; its own check has judged that
    return terms.settings.ignores(found.check, found.key, found.node, found.thread_id)


def still_leaks(terms: Terms, baseline: Run | None, run: Run) -> Outcome | None:
    """A write that was lost on the way to the failure, and still is."""
    failed = terms.fault.failed if terms.fault else None
    if not (baseline and failed):
        return None
    old = {(c.name, key) for c in baseline.calls if c.turn <= failed.turn for key in (*c.lost, *c.dropped)}
    # A node that passes on a subgraph's whole result drops keys that nobody wants.
    wanted = {key for call in (*baseline.calls, *run.calls) for key in call.asked}
    wanted |= {access.key for code in run.facts.code for access in code.accesses}
    for call in run.calls:
        for key in (*call.lost, *call.dropped):
            if (call.name, key) in old and (key in wanted or near_miss(key, wanted)):
                how = f"changes `{key}` in place" if key in call.lost else f"returns `{key}`, which the graph drops"
                return present(f"`{call.name}` still {how}, on the way to the old failure")
    return None


def depends_on_store(terms: Terms, run: Run) -> Outcome | None:
    stop = run.stop("store")
    key = terms.fault.key if terms.fault and terms.fault.check == "missing-key" else None
    # A key that was read has arrived, whatever the store then held.
    if stop is None or (key and run.found(key)):
        return None
    reason = f"`{stop.subject}` looked in the store, which starts empty, so it may have taken another path"
    return unknown(reason, expectable=True)
