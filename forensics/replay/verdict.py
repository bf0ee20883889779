"""From what two runs showed to one word and its reason. A false `confirmed` is the worst thing that we can say."""

from typing import Literal

from forensics.checks import CHECKS
from forensics.core.values import content_key
from forensics.core.wording import names
from forensics.diagnosis.trial import Outcome, Run, gone, unknown
from forensics.replay import objections
from forensics.replay.expectations import judge_expectations
from forensics.replay.stops import advice, how_it_ended
from forensics.replay.terms import Terms

Verdict = Literal["confirmed", "passes", "still-failing", "not-reproduced", "inconclusive"]
_NO_FAULT = "This thread has no finding, so there is no fault to judge; name one with --key or --expect."


def decide(terms: Terms, baseline: Run | None, candidate: Run) -> tuple[Verdict, str]:
    options = terms.options
    if terms.fault is None and not options.expect:
        verdict, reason = judge_regression(terms, baseline, candidate)
        return (verdict, reason) if verdict == "still-failing" else ("inconclusive", f"{_NO_FAULT} {reason}")
    new = _assess_candidate(terms, baseline, candidate)
    old = _assess_baseline(terms, baseline) if baseline else None
    if old and old.state == "gone":
        reason = f"The baseline does not show the fault: {old.reason}."
        return "not-reproduced", f"{reason} So this run proves nothing. Is it the code that failed?"
    if new.state == "present":
        return "still-failing", f"In the candidate, {new.reason}."
    if baseline and old and old.state == "unknown":
        return "inconclusive", f"In the baseline, {old.reason}.{advice(baseline, old)}"
    if new.state == "unknown":
        return "inconclusive", f"In the candidate, {new.reason}.{advice(candidate, new)}"
    population = f"In the candidate, {new.reason}.{how_it_ended(candidate)}"
    if old is None:
        return "passes", f"{population} No baseline was given, so old code was not shown to fail."
    if options.baseline == options.graph and not options.input:
        return "inconclusive", "The same code showed the fault in one run and not in the other, so it comes and goes."
    return "confirmed", f"In the baseline, {old.reason}. {population}"


def judge_regression(terms: Terms, baseline: Run | None, candidate: Run) -> tuple[Verdict, str]:
    """The verdict for a thread that was healthy: does the candidate break it?"""
    outcome = objections.missing_setup(terms, candidate) or objections.new_trouble(terms, baseline, candidate)
    if outcome and outcome.state == "present":
        return "still-failing", f"In the candidate, {outcome.reason}."
    if outcome or not candidate.ran_to_the_end:
        outcome = outcome or unknown("the run left the recording")
        return "inconclusive", f"In the candidate, {outcome.reason}.{advice(candidate, outcome)}"
    before, after = (baseline.history if baseline else terms.recorded).latest.values, candidate.history.latest.values
    differing = [key for key in before | after if content_key(before.get(key)) != content_key(after.get(key))]
    differing = [key for key in differing if key != "messages"]  # their ids are new on every run
    note = f"; its final state differs in {names(differing)}" if differing else ""
    return "passes", f"The candidate ran the recording with no new error or finding{note}."


def _assess_baseline(terms: Terms, run: Run) -> Outcome:
    """It reproduces the fault if it shows the finding, or fails an expectation."""
    fault = terms.fault
    own = CHECKS[fault.check].gone(terms.trial(fault, run, None, {})) if fault else None
    outcomes = [outcome for outcome in (own, judge_expectations(terms, run)) if outcome]
    shown = next((outcome for outcome in outcomes if outcome.state == "present"), None)
    if shown is None:
        return objections.missing_setup(terms, run) or outcomes[0]
    other = objections.fails_otherwise(terms, run)
    return (objections.missing_setup(terms, run) or other) if other else shown


def _assess_candidate(terms: Terms, baseline: Run | None, run: Run) -> Outcome:
    """It is fixed only if the finding is gone, nothing speaks against that, and every expectation holds."""
    if asking := objections.missing_setup(terms, run):
        return asking
    fault = terms.fault
    own = CHECKS[fault.check].gone(terms.trial(fault, run, baseline, terms.options.input)) if fault else None
    if own and own.state == "present":
        return own
    if trouble := objections.new_trouble(terms, baseline, run) or objections.still_leaks(terms, baseline, run):
        return trouble
    expected = judge_expectations(terms, run)
    if expected is None:
        assert own
        return (objections.depends_on_store(terms, run) or own) if own.state == "gone" else own
    if own is None or expected.state != "gone":
        return expected
    if own.state == "gone":
        return gone(f"{own.reason}, and {expected.reason}")
    return gone(f"{own.reason}; but {expected.reason}, as expected") if own.expectable else own
