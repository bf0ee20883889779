"""From three histories to one word and its reason. `confirmed` is earned: faithful, gone, exercised and explained."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import Literal

from forensics.core.model import START
from forensics.core.wording import count, names
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Deliver, Keep, Shrink
from forensics.diagnosis.symptoms import error_type
from forensics.replay.run import Run, brief
from forensics.verdict import evidence, repairs
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, Found
from forensics.verdict.expectations import judge_expectations
from forensics.verdict.explain import explained
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome, gone, present, unknown
from forensics.verdict.stops import advice, how_it_ended, reply_cure

Verdict = Literal["confirmed", "passes", "still-failing", "not-reproduced", "inconclusive"]
_NO_FAULT = "This thread has no finding, so there is no fault to judge."


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    differences: tuple[Difference, ...] = ()
    is_objection: bool = False  # for a healthy thread: it speaks against the fix, even if nothing is proven


def decide(c: Comparison) -> Decision:
    found = explained(c)
    if c.is_healthy:
        decision = _judge_healthy(c, found)
    elif c.fault is None and not c.options.expect:
        decision = _judge_no_fault(c, found)
    else:
        decision = _judge_fix(c, found)
    return replace(decision, differences=tuple(part for one in found for part in one.parts()))


def _doubt(side: str, run: Run, outcome: Outcome) -> Decision:
    stop = "" if outcome.reason.endswith("?") else "."
    return Decision("inconclusive", f"In the {side}, {outcome.reason}{stop}{advice(run, outcome)}", is_objection=True)


def _judge_fix(c: Comparison, found: list[Found]) -> Decision:
    old = _assess(c, c.before, []) if c.before else None
    if c.before and old:
        departure = evidence.unfaithful(c)
        if old.state == "gone" and not evidence.foreign_error(c, c.before):
            reason = f"The baseline does not show the fault: {old.reason}. Is it the code that failed?"
            return Decision("not-reproduced", reason)
        if departure or old.state == "unknown":
            return _doubt("baseline", c.before, departure or evidence.missing_setup(c, c.before) or old)
    new = evidence.missing_setup(c, c.after) or _assess(c, c.after, found)
    if new.state != "present" and not evidence.missing_setup(c, c.after):
        new = _new_trouble(c, found) or new
    if new.state == "present":
        return Decision("still-failing", f"In the candidate, {new.reason}.")
    if doubt := (new if new.state == "unknown" else None) or evidence.supplied_too_late(c) or evidence.unexercised(c):
        return _doubt("candidate", c.after, doubt)
    cured = f"In the candidate, {new.reason}."
    if unexplained := [one for one in found if one.reason is None]:
        return Decision("inconclusive", f"The fault is gone, but {_describe(c, unexplained)} {_accept(unexplained)}")
    unvouched = [one for one in found if one.reason == "unvouched"]
    if unvouched and c.options.strict:
        reason = f"The fault is gone, but no run can tell if this is right: {_describe(c, unvouched)}"
        return Decision("inconclusive", f"{reason} State it with --expect KEY=JSON. {_accept(unvouched)}")
    cured += how_it_ended(c.after)
    if unvouched:
        cured += f" No run can tell if the new {names(one.path for one in unvouched)} is right, so look at it."
    if old is None:
        return Decision("passes", f"{cured} No baseline was given, so old code was not shown to fail.")
    if c.changes.is_same_code and not c.supplied:
        return Decision("inconclusive", "The same code showed the fault in one run and not in the other.")
    return Decision("confirmed", f"In the baseline, {old.reason}. {cured}")


def _assess(c: Comparison, run: Run, found: list[Found]) -> Outcome:
    """The fault is gone only if the check does not find it, its repair is obeyed, and every expectation holds."""
    is_hint = c.fault is not None and c.fault.severity == "note" and c.fault.place is None and bool(c.options.expect)
    own = _own_outcome(c, run, found) if c.fault and not is_hint else None
    expected = judge_expectations(c, run)
    if expected and expected.state == "present" and not (own and own.state == "present"):
        return _unless_stale(c, run, expected)
    if own is None or expected is None or own.state == "present":
        outcome = own or expected
        assert outcome
        return outcome
    if expected.state == "unknown":
        return expected
    if own.state == "gone":
        return gone(f"{own.reason}, and {expected.reason}")
    return gone(f"{own.reason}; but {expected.reason}, as expected") if own.expectable else own


def _own_outcome(c: Comparison, run: Run, found: list[Found]) -> Outcome:
    assert c.fault
    again = _found_again(c, run)
    shown = again and present(re.sub(r"^(?:The|A) ", lambda word: word[0].lower(), again.summary).rstrip("."))
    if c.repair is None:
        reason = f"a replay sends what the caller sent, so it cannot show a fix for `{c.fault.check}`"
        return shown or unknown(reason, expectable=bool(c.options.expect) and run is c.after and bool(found))
    obeyed = repairs.obeyed_in(c, run)
    if obeyed.state == "present" and (not shown or c.fault.failed or isinstance(c.repair, Deliver)):
        return obeyed if isinstance(c.repair, Deliver) else _unless_stale(c, run, obeyed)
    if shown:
        return _unless_stale(c, run, shown)
    is_as_recorded = run is c.after and not (found or c.options.config) and not isinstance(c.repair, Deliver)
    if is_as_recorded and obeyed.state == "gone" and c.fault.thread_id and (c.before is None or c.changes.is_same_code):
        return _unless_stale(c, run, present("the thread runs exactly as it was recorded, so nothing is fixed"))
    if run is c.before and obeyed.state == "gone" and not isinstance(c.repair, Deliver) and _is_served_fault(c):
        return present("the thread runs as it was recorded")
    return obeyed


def _is_served_fault(c: Comparison) -> bool:
    """Some faults show only beside other threads. The old code has them if it does all that the recording did."""
    assert c.fault and c.before
    is_alone_enough = any(one.check == c.fault.check for one in c.known if one.thread_id) and c.fault.failed
    steps = c.steps(c.before)
    is_whole = all(label in steps or step.run.outer for label, step in c.recorded_steps.items() if step.task.finished)
    is_equal = all(
        c.writes(s) == c.writes(c.recorded_steps.get(label)) for label, s in steps.items() if s.task.finished
    )
    return (
        bool(c.fault.thread_id)
        and not is_alone_enough
        and is_whole
        and is_equal
        and not c.changes.is_same_code
        and not c.before.stops
    )


def _found_again(c: Comparison, run: Run) -> Occurrence | None:
    assert c.fault
    fault = c.fault
    if isinstance(c.repair, Deliver) and repairs.deliver.comes_from_outside(c, run):
        return None
    if isinstance(c.repair, Keep) and run is c.after and repairs.keep.sent_whole_pairs(c):
        return None
    for again in run.observed:
        is_same = again.check == fault.check and (fault.key is None or again.key in (*c.keys, None))
        is_weaker = again.severity == "note" and (fault.severity != "note" or isinstance(c.repair, Deliver))
        if not is_same or is_weaker or _is_ours(run, again) or _is_callers_to_move(c, run, again):
            continue
        if fault.key is not None or fault.failed is None or (again.node, again.cause) == (fault.node, fault.cause):
            return again
    return None


def _is_ours(run: Run, found: Occurrence) -> bool:
    """A turn that the replay cut short looks like one that died, and leaves its tool calls open."""
    stops = [stop.turn for stop in run.stops if stop.kind in ("end", "model", "tool", "blocked", "unanswered")]
    if not (stops and found.place):
        return False
    last = [one for one in run.history.checkpoints if one.turn in stops and not run.history.children(one)]
    is_at_the_cut = any(one.id == found.place.checkpoint_id for one in last)
    return (is_at_the_cut and found.key is None) or (found.place.turn > min(stops) and found.key == "messages")


def _is_callers_to_move(c: Comparison, run: Run, found: Occurrence) -> bool:
    """We send what the old caller sent. With a context, the new caller has stopped, unless the graph still needs it."""
    if not (isinstance(c.repair, Shrink) and c.context is not None and run is c.after):
        return False
    is_read = any(read.key == found.key and read.scope != "context" for call in run.calls for read in call.reads)
    is_stored = any(found.key in one.values for one in run.new)
    return found.writer in (None, START) and not is_read and not is_stored


def _unless_stale(c: Comparison, run: Run, outcome: Outcome) -> Outcome:
    """What came of an old reply to a new request, or of output that was only assumed, is no evidence."""
    steps = c.steps(run).values()
    if assumed := [step.run.node for step in steps if step.run.how == "assumed" and step.is_part_of(c.nodes)]:
        return unknown(f"{names(assumed)} reached outside and could not run. Give the old code with --baseline")
    stale = evidence.stale_steps(c) if run is c.after else []
    if not stale:
        return outcome
    node = stale[0].run.node
    if stale[0].run.how == "stale":
        return unknown(f"{outcome.reason}, but `{node}` needed {stale[0].run.outside} and kept its old output")
    return unknown(f"{outcome.reason}, but `{node}` got an old reply to a new request. {reply_cure(node)}".rstrip("."))


def _new_trouble(c: Comparison, found: list[Found]) -> Outcome | None:
    """A fault that takes the place of the old one is no fix."""
    run = c.after
    if error := evidence.foreign_error(c, run):
        turn = next(turn.turn for turn in run.turns if turn.error == error)
        if c.before and any(
            error_type(one.error or "") == error_type(error) for one in c.before.turns if one.turn == turn
        ):
            return unknown(f"both runs raise {brief(error)}, which the recording does not show")
        return _unless_stale(c, run, present(f"turn {turn} now raises {brief(error)}"))
    if c.fault and c.fault.failed and (again := next((t.error for t in run.turns if t.turn == c.turn), None)):
        return present(f"turn {c.turn} raises {brief(again)}")
    old_stops = {(stop.kind, stop.turn) for stop in (c.before.stops if c.before and c.is_healthy else ())}
    for stop in (stop for stop in run.stops if (stop.kind, stop.turn) not in old_stops):
        if stop.kind == "save":
            return present(f"`{stop.subject}` cannot be saved: {stop.detail}")
        if stop.kind == "limit" and not c.options.max_steps:
            return _unless_stale(c, run, present(f"turn {stop.turn} ran past {stop.subject} without finishing"))
    for one in found:
        worked = one.pair and one.pair.before and one.pair.before.task.finished
        was_error = one.pair and '"status":"error"' in str(c.writes(one.pair.before)).replace("'", '"').replace(" ", "")
        if one.kind == "error" and one.before is ABSENT and worked and not was_error and one.pair:
            return _unless_stale(c, run, present(f"`{one.pair.node}` now fails with {one.after}"))
    known = {
        (one.check, one.key) for one in (*c.known, *(c.before.observed if c.before else ())) if one.severity != "note"
    }
    for new in run.observed:
        is_judged = new.failed is not None or (c.fault is not None and new.check == c.fault.check and new.key in c.keys)
        if new.severity != "note" and (new.check, new.key) not in known and not is_judged and not _is_ours(run, new):
            return _unless_stale(c, run, present(f"there is a new `{new.check}` finding: {new.summary.rstrip('.')}"))
    return None


def _judge_healthy(c: Comparison, found: list[Found]) -> Decision:
    """A thread that was healthy must come out as it did."""
    departure = evidence.unfaithful(c)
    ran_changed = any(step.run.changed and step.run.node != START for step in c.steps(c.after).values())
    trouble = evidence.missing_setup(c, c.after) or _new_trouble(c, found)
    if trouble and trouble.state == "present" and not (c.before and evidence.foreign_error(c, c.before)):
        return Decision("still-failing", f"In the candidate, {trouble.reason}.", is_objection=True)
    _void_repairs_that_show(c, found)
    if unexplained := [one for one in found if one.reason is None]:
        # A request that differs may or may not get another answer.
        is_seen = any(one.kind != "request" for one in unexplained) and not departure
        reason = f"It comes out otherwise: {_describe(c, unexplained)} {_accept(unexplained)}"
        return Decision("still-failing" if is_seen else "inconclusive", reason, is_objection=True)
    if doubt := trouble or evidence.unexercised(c):
        return replace(_doubt("candidate", c.after, doubt), is_objection=ran_changed or bool(found))
    if c.before and departure:
        return replace(_doubt("baseline", c.before, departure), is_objection=False)
    if any(stop.kind != "store" for stop in c.after.stops):
        return replace(_doubt("candidate", c.after, unknown("the run left the recording")), is_objection=bool(found))
    differing = [one.path for one in found if one.reason != "noise" and one.kind in ("write", "state")]
    return Decision(
        "passes", f"It comes out the same, apart from {names(differing)}." if differing else "It comes out the same."
    )


def _void_repairs_that_show(c: Comparison, found: list[Found]) -> None:
    """There was nothing to repair here, so a repair may change the way, and not where it ends."""
    old, new = c.turn_ends(c.before), c.turn_ends(c.after)
    for one in found:
        if one.reason == "unvouched" or (one.reason == "repair" and one.kind in ("write", "state")):
            if one.kind in ("write", "state") and one.turn in old and one.turn in new:
                ends = [c.held(end[one.turn], one.key) for end in (old, new)]
                if ends[0] == ends[1] or not any(value is not ABSENT and value for value in ends):
                    continue
            one.reason = None


def _judge_no_fault(c: Comparison, found: list[Found]) -> Decision:
    decision = _judge_healthy(c, found)
    if decision.verdict == "still-failing" and not decision.reason.startswith("It comes out"):
        return decision
    return Decision("inconclusive", f"{_NO_FAULT} {decision.reason} To judge a value, use --expect KEY=JSON.")


def _describe(c: Comparison, found: list[Found]) -> str:
    first = found[0].parts()[0]
    more = (
        f" There {'is' if len(found) == 2 else 'are'} {count(len(found) - 1, 'more difference')}." if found[1:] else ""
    )
    return f"{first.masked(c.mask).sentence()}.{more}"


def _accept(found: list[Found]) -> str:
    paths = list(dict.fromkeys(part.path for one in found for part in one.parts()))
    flags = " ".join(f"--accept {shlex.quote(path)}" for path in paths[:4])
    return f"If that is meant, add {flags}{' and so on' if paths[4:] else ''}."
