"""From three histories to one word and its reason. `confirmed` is earned: faithful, gone, exercised and explained."""

import shlex
from dataclasses import dataclass, replace
from typing import Literal

from forensics.core.wording import count, names
from forensics.replay.run import Run
from forensics.verdict import evidence
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, Found, Reason, find_differences
from forensics.verdict.explain import explained
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome, unknown
from forensics.verdict.presence import assess
from forensics.verdict.stops import advice, how_it_ended
from forensics.verdict.trouble import new_error, new_finding

Verdict = Literal["confirmed", "passes", "still-failing", "not-reproduced", "inconclusive"]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    differences: tuple[Difference, ...] = ()
    is_objection: bool = False  # for a healthy thread: it speaks against the fix, even if nothing is proven


def decide(c: Comparison) -> Decision:
    found = explained(c)
    if c.is_healthy and _was_written_by_the_fix(c):
        return Decision("passes", "It comes out as recorded. The baseline does not, so newer code may have written it.")
    if c.is_healthy and (doubt := _is_not_this_thread(c)):
        return doubt
    if c.is_healthy:
        decision = _broken(c, found) or _judge_healthy(c, found)
    elif c.fault is None and not c.options.expect:
        reason = f"This thread has no finding, so there is no fault to judge. {_judge_healthy(c, found).reason}"
        decision = _broken(c, found) or Decision("inconclusive", f"{reason} To judge a value, use --expect KEY=JSON.")
    else:
        decision = _judge_fix(c, found)
    return replace(decision, differences=tuple(part for one in found if _is_shown(one) for part in one.parts()))


def _is_shown(found: Found) -> bool:
    """An error that the provider raised cannot come again at a model call that is not made."""
    new = found.pair.after if found.pair else None
    is_unasked = new is not None and new.is_cut_short and any(prompt.reply == "none" for prompt in new.prompts)
    return not (found.kind == "error" and found.after is ABSENT and is_unasked)


def _judge_fix(c: Comparison, found: list[Found]) -> Decision:
    # Faithful: the old code does what the recording shows, the fault included.
    old = assess(c, c.before, differs=False) if c.before else None
    if c.before and old:
        if old.state == "gone" and not evidence.foreign_error(c, c.before):
            if doubt := evidence.wrong_reply(c, c.before) or _shows_in_no_replay(c):
                return _doubt("baseline", c.before, doubt)
            is_only_named = c.options.key and c.fault and c.fault.cause == "unknown"
            hint = "If its value is wrong, use --expect KEY=JSON." if is_only_named else "Is it the code that failed?"
            return Decision("not-reproduced", f"The baseline does not show the fault: {old.reason}. {hint}")
        if (departure := evidence.unfaithful(c)) or old.state == "unknown":
            return _doubt("baseline", c.before, departure or evidence.missing_setup(c, c.before) or old)

    # Gone: the new code does not show it, and shows nothing new.
    if setup := evidence.missing_setup(c, c.after):
        return _doubt("candidate", c.after, setup)
    new = assess(c, c.after, differs=bool(found))
    if new.state != "present":
        new = new_error(c, found) or new_finding(c) or new
    if new.state == "present":
        return Decision("still-failing", f"In the candidate, {new.reason}.")

    # Exercised: the code in question really ran.
    if doubt := new if new.state == "unknown" else evidence.supplied_too_late(c) or evidence.unexercised(c):
        return _doubt("candidate", c.after, doubt)

    # Explained: every difference has a reason.
    if unexplained := [one for one in found if one.reason is None]:
        if c.before is None and (doubt := evidence.wrong_reply(c, c.after)):
            return _doubt("candidate", c.after, doubt)
        return Decision("inconclusive", f"The fault is gone, but {_describe(c, unexplained)} {_accept(unexplained)}")
    unvouched = [one for one in found if one.reason == "unvouched"]
    if unvouched and c.options.strict:
        reason = f"The fault is gone, but no run can tell if this is right: {_describe(c, unvouched)}"
        return Decision("inconclusive", f"{reason} State it with --expect KEY=JSON. {_accept(unvouched)}")

    cured = f"In the candidate, {new.reason}.{how_it_ended(c.after)}"
    if unvouched:
        cured += f" No run can judge this, so look at it: {_describe(c, unvouched)}"
    if any(prompt.reply == "given" for prompt in c.after.prompts):
        cured += " Some model replies were live or given, and not recorded."
    if old is None:
        return Decision("passes", f"{cured} No baseline was given, so old code was not shown to fail.")
    if c.changes.is_same_code and not c.supplied:
        return Decision("inconclusive", "The same code showed the fault in one run and not in the other.")
    return Decision("confirmed", f"In the baseline, {old.reason}. {cured}")


def _shows_in_no_replay(c: Comparison) -> Outcome | None:
    """Some faults are found only beside other turns or threads. Code that does all as recorded has not mended one."""
    assert c.before
    if not (c.fault and c.fault.place) or c.options.expect or c.options.key or c.before.stops:
        return None
    if any(one.kind in ("write", "route", "task", "error") for one in find_differences(_alone(c, c.before))):
        return None
    return unknown("the thread runs as it was recorded, but a replay alone does not show this fault", expectable=True)


def _alone(c: Comparison, run: Run) -> Comparison:
    """One run against the recording."""
    return replace(c, before=None, after=run, crossed=None)


def _doubt(side: str, run: Run, outcome: Outcome, *, is_objection: bool = False) -> Decision:
    stop = "" if outcome.reason.endswith("?") else "."
    reason = f"In the {side}, {outcome.reason}{stop}{advice(run, outcome)}"
    return Decision("inconclusive", reason, is_objection=is_objection)


def _broken(c: Comparison, found: list[Found]) -> Decision | None:
    """A thread that had no fault now has one."""
    trouble = evidence.missing_setup(c, c.after) or new_error(c, found) or new_finding(c)
    if trouble and trouble.state == "present":
        return Decision("still-failing", f"In the candidate, {trouble.reason}.", is_objection=True)
    return None


def _is_not_this_thread(c: Comparison) -> Decision | None:
    """A healthy thread says nothing about a fix once a reply has led it elsewhere."""
    side, run = ("baseline", c.before) if c.before else ("candidate", c.after)
    if c.before and (doubt := evidence.wrong_reply(c, run, "given")):
        return _doubt(side, run, doubt)
    if doubt := evidence.wrong_reply(c, run):
        return _doubt(side, run, doubt, is_objection=bool(find_differences(c)))
    return None


def _was_written_by_the_fix(c: Comparison) -> bool:
    if not (evidence.unfaithful(c) and not c.after.stops and not any(turn.error for turn in c.after.turns)):
        return False
    return not find_differences(_alone(c, c.after)) and not evidence.stale_steps(c)


def _judge_healthy(c: Comparison, found: list[Found]) -> Decision:
    """A thread that was healthy must come out as it did."""
    if setup := evidence.missing_setup(c, c.after):
        return _doubt("candidate", c.after, setup, is_objection=c.ran_changed_code)
    departure = evidence.unfaithful(c)
    _void_repairs_that_show(c, found)
    if unexplained := [one for one in found if one.reason is None]:
        # A request that differs may or may not get another answer.
        is_seen = any(one.kind != "request" for one in unexplained) and not departure
        reason = f"It comes out otherwise: {_describe(c, unexplained)} {_accept(unexplained)}"
        return Decision("still-failing" if is_seen else "inconclusive", reason, is_objection=True)
    if doubt := new_error(c, found) or new_finding(c) or evidence.unexercised(c):
        return _doubt("candidate", c.after, doubt, is_objection=c.ran_changed_code or bool(found))
    if c.before and departure:
        return _doubt("baseline", c.before, departure)
    if any(stop.kind != "store" for stop in c.after.stops):
        return _doubt("candidate", c.after, unknown("the run left the recording"), is_objection=bool(found))
    differing = [one.path for one in found if one.reason != "noise" and one.kind in ("write", "state")]
    return Decision("passes", f"It comes out the same{f', apart from {names(differing)}' * bool(differing)}.")


def _void_repairs_that_show(c: Comparison, found: list[Found]) -> None:
    """There was nothing to repair here, so a repair may change the way, and not where it ends."""
    old, new = c.turn_ends(c.before), c.turn_ends(c.after)
    roots: set[Reason | None] = set()
    for one in found:
        is_value = one.kind in ("write", "state")
        is_repairs_doing = one.reason == "follows" and is_value and roots and roots <= {"unvouched", "repair"}
        if one.reason in ("unvouched", "repair") or is_repairs_doing:
            ends = [c.held(end.get(one.turn), one.key) for end in (old, new)] if is_value else []
            is_same_end = ends[:1] == ends[1:] or all(value is ABSENT or value in ([], {}, None) for value in ends)
            if not is_same_end or (one.reason == "unvouched" and not is_value):
                one.reason = None
        if one.reason != "follows":
            roots.add(one.reason)


def _describe(c: Comparison, found: list[Found]) -> str:
    others = len(found) - 1
    more = f" There {'is' if others == 1 else 'are'} {count(others, 'more difference')}." if others else ""
    return f"{found[0].parts()[0].masked(c.mask).sentence()}.{more}"


def _accept(found: list[Found]) -> str:
    paths = list(dict.fromkeys(part.path for one in found for part in one.parts()))
    flags = " ".join(f"--accept {shlex.quote(path)}" for path in paths[:4])
    return f"If that is meant, add {flags}{' and so on' if paths[4:] else ''}."
