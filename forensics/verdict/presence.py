"""Whether the fault shows in one run: the check finds it, its repair is broken, or an expectation fails."""

import re

from forensics.core.model import START
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Deliver, Keep, Proceed, Shrink
from forensics.replay.run import Run
from forensics.verdict import repairs
from forensics.verdict.comparison import Comparison
from forensics.verdict.expectations import judge_expectations
from forensics.verdict.outcome import Outcome, gone, present, unknown
from forensics.verdict.repairs import deliver, loops, pairs, quiet
from forensics.verdict.trouble import is_ours, unless_stale


def assess(c: Comparison, run: Run, *, differs: bool) -> Outcome:
    """`differs` says whether this run differs in anything from the one that it is compared with."""
    fault, expected = c.fault, judge_expectations(c, run)
    # A stated value says more than a note does, which then only tells what a fix may change.
    is_hint = fault is not None and fault.severity == "note" and fault.place is None and expected is not None
    own = _own_outcome(c, fault, run, differs) if fault and not is_hint else None
    if own and (own.state == "present" or expected is None):
        return own
    assert expected
    if expected.state == "present":
        return unless_stale(c, run, expected)
    if own is None or expected.state == "unknown":
        return expected
    if own.state == "gone":
        return gone(f"{own.reason}, and {expected.reason}")
    return gone(f"{own.reason}; but {expected.reason}, as expected") if own.expectable else own


def _own_outcome(c: Comparison, fault: Occurrence, run: Run, differs: bool) -> Outcome:
    again = _found_again(c, fault, run)
    shown = again and present(re.sub(r"^(?:The|A) ", lambda word: word[0].lower(), again.summary).rstrip("."))
    if c.repair is None:
        reason = f"a replay sends what the caller sent, so it cannot show a fix for `{fault.check}`"
        return shown or unknown(reason, expectable=bool(c.options.expect) and differs)
    obeyed = repairs.obeyed_in(c, run)
    if isinstance(c.repair, Deliver):  # the probes saw what was read, whatever the model then said
        return obeyed if obeyed.state == "present" or not shown else shown
    if obeyed.state == "present" and (fault.failed or not shown):
        return unless_stale(c, run, obeyed)
    if shown:
        return unless_stale(c, run, shown)
    # Some faults show only beside other threads, so the check's silence on this one alone says nothing.
    is_as_recorded = run is c.after and c.before is None and not differs and not c.options.config
    if is_as_recorded and obeyed.state == "gone" and fault.thread_id:
        return unless_stale(c, run, present("the thread runs exactly as it was recorded, so nothing is fixed"))
    if obeyed.state == "gone" and run is c.after and quiet.applies(c):
        return quiet.work_left_undone(c, differs=differs) or obeyed
    return obeyed


def _found_again(c: Comparison, fault: Occurrence, run: Run) -> Occurrence | None:
    if isinstance(c.repair, Deliver) and deliver.comes_from_outside(c, run):
        return None
    if isinstance(c.repair, Keep) and run is c.after and pairs.sent_whole(c):
        return None
    if isinstance(c.repair, Proceed) and loops.working_counter(c, run):
        return None
    for again in run.observed:
        is_same = again.check == fault.check and (fault.key is None or again.key in (*c.keys, None))
        if fault.key is None and fault.failed:  # then any other error is a new one
            is_same &= (again.node, again.cause) == (fault.node, fault.cause)
        is_weaker = again.severity == "note" and (fault.severity != "note" or isinstance(c.repair, Deliver))
        if is_same and not (is_weaker or is_ours(run, again) or _is_callers_to_move(c, run, again)):
            return again
    return None


def _is_callers_to_move(c: Comparison, run: Run, found: Occurrence) -> bool:
    """We send what the old caller sent. With a context, the new caller has stopped, unless the graph still needs it."""
    if not (isinstance(c.repair, Shrink) and c.context is not None and run is c.after):
        return False
    is_read = any(read.key == found.key and read.scope != "context" for call in run.calls for read in call.reads)
    is_stored = any(found.key in one.values for one in run.new)
    return found.writer in (None, START) and not is_read and not is_stored
