"""The three gates that a fix must pass before it is reviewed. None knows a kind of fault, or yields to an approval."""

from dataclasses import dataclass
from typing import Literal

from forensics.verdict.evidence import Sighting

Verdict = Literal["confirmed", "passes", "needs-review", "still-failing", "not-reproduced", "inconclusive"]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the runs of one thread showed. Each text is a clause."""

    has_baseline: bool = True
    has_fault: bool = False  # the recorded thread has one
    is_all_recorded: bool = True  # every turn is as the rows have it, and the values of its key are stored
    has_expectations: bool = False
    # The old code.
    departure: str | None = None  # from the recording
    old_is_hindered: bool = False  # the replay stopped it, or it raised what the recording does not show
    fault_before: Sighting | None = None
    # The new code.
    missing_setup: str | None = None
    trouble: Sighting | None = None  # the fault, a new error or finding, or an expectation that fails
    stand_in: str | None = None  # what may be the real cause of that trouble
    unreached: str | None = None
    # The two together.
    differs: bool = True
    is_same_code: bool = False  # and the same input


def closed_gate(evidence: Evidence) -> Decision | None:
    """The verdict of the first gate that the fix does not pass. None if it goes on to the review."""
    return _old_code_reproduces(evidence) or new_code_is_sound(evidence) or _the_change_shows(evidence)


def _old_code_reproduces(e: Evidence) -> Decision | None:
    if e.departure is None:
        return None
    if e.has_fault and not (e.fault_before or e.old_is_hindered):
        return Decision("not-reproduced", f"The baseline does not show the fault: {e.departure}.")
    return Decision("inconclusive", f"In the baseline, {e.departure}.")


def new_code_is_sound(e: Evidence) -> Decision | None:
    if e.missing_setup:
        return Decision("inconclusive", f"In the candidate, {e.missing_setup}.")
    if e.trouble is None:
        return None
    if e.stand_in and not e.trouble.is_certain:
        return Decision("inconclusive", f"In the candidate, {e.trouble.reason}, but {e.stand_in}.")
    return Decision("still-failing", f"In the candidate, {e.trouble.reason}.")


def _the_change_shows(e: Evidence) -> Decision | None:
    if e.unreached:
        return Decision("inconclusive", f"In the candidate, {e.unreached}.")
    if e.differs:
        same = "The baseline and the candidate are the same code, and yet the two runs differ."
        return Decision("inconclusive", same) if e.is_same_code else None
    if e.has_fault and e.is_all_recorded and not e.fault_before:
        return Decision("still-failing", "The thread runs exactly as it was recorded, so nothing is fixed.")
    if e.has_expectations and not e.has_fault:
        already = "The baseline already ends as expected, and nothing comes out otherwise."
        return Decision("not-reproduced", already) if e.has_baseline else None
    return Decision("inconclusive", "Nothing comes out otherwise on this thread, so it shows nothing about the change.")
