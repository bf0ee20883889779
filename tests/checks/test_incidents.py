"""Every check and every verdict, on agents of many shapes that really go wrong, and on their healthy look-alikes."""

import re
from dataclasses import replace

import pytest

from forensics import Investigation, ReplayOptions
from forensics.checks import CHECKS
from tests.incidents.kit import all_cases, record

pytestmark = pytest.mark.usefixtures("warm")

CASES = all_cases()
FAULTY = [case for case in CASES if case.check]
# Its fault spans many turns, and a run saved on exit stores none of their inputs.
UNREPLAYABLE = [case for case in FAULTY if case.name == "clerk-growing-string-exit"]
FIXABLE = [case for case in FAULTY if case.fixed and case not in UNREPLAYABLE]
CIRCUMSTANTIAL = {"thread-churn", "overwritten-list", "unserializable"}


FIRST_OF_ITS_CHECK = {case.name for case in {case.check: case for case in reversed(FIXABLE)}.values()}


def each(cases, *, quick=FIRST_OF_ITS_CHECK):
    """One case for each check is enough for the quick tests."""
    marked = [pytest.param(case, id=case.name, marks=[pytest.mark.slow] * (case.name not in quick)) for case in cases]
    return pytest.mark.parametrize("case", marked)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incidents")

    def investigation(case):
        path = folder / f"{case.name}.sqlite"
        if not path.exists():
            record(case, path)
        return Investigation(path)

    return investigation


def loud(findings):
    return [finding for finding in findings if finding.severity != "note"]


def naming(case, findings):
    return [
        finding
        for finding in (findings if case.check in CIRCUMSTANTIAL else loud(findings))
        if finding.check == case.check
        and (case.cause is None or finding.cause == case.cause)
        and (case.key is None or case.key in (finding.key, *re.findall(r"`(\w+)", finding.summary)))
    ]


def test_every_check_has_an_incident_and_a_near_miss():
    checks = {case.check for case in FAULTY}  # test_silent_faults.py holds every check to this, with its own cases
    assert checks <= CHECKS.keys()
    assert {case.resembles for case in CASES} >= checks


@each(FAULTY, quick=())
def test_the_fault_is_named_given_the_graph(case, recorded):
    findings = recorded(case).check(graph=case.target()).findings
    named = naming(case, findings)
    assert named, [(f.check, f.cause, f.key, f.summary) for f in findings]
    if case.visible_in_db:
        assert {thread for finding in named for thread in finding.threads} >= set(case.failing)
    assert not [f.summary for f in findings if f.severity == "error" and set(f.threads) & set(case.healthy)]


@each([case for case in FAULTY if case.visible_in_db])
def test_the_rows_alone_flag_the_failing_threads_and_no_other(case, recorded):
    findings = recorded(case).check().findings
    flagged = [f for f in (findings if case.check in CIRCUMSTANTIAL else loud(findings)) if f.check == case.check]
    assert {thread for f in flagged for thread in f.threads} == set(case.failing), [f.summary for f in findings]


@each([case for case in CASES if not case.check])
def test_a_healthy_look_alike_raises_no_alarm(case, recorded):
    for graph in (None, case.target()):
        assert not [finding.summary for finding in loud(recorded(case).check(graph=graph).findings)]


@pytest.mark.parametrize("with_graph", [False, True], ids=["rows", "graph"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("deploy-approval-as-input", "`gate` asked"),  # not the node that runs its subgraph
        ("pool-tools-run-by-hand", "Run `book_lane` in a `ToolNode`"),
        ("letting-subagent-not-told", "`ask_caretaker` did not pass it"),
        ("post-office-in-neither-schema", "input schema"),  # and not that it is private
    ],
)
def test_a_finding_names_the_code_to_change(name, words, with_graph, recorded):
    case = next(case for case in CASES if case.name == name)
    (finding,) = loud(recorded(case).check(graph=case.target() if with_graph else None).findings)
    assert words in f"{finding.summary} {finding.fix}"


def options_for(case, variant, baseline=None):
    options = ReplayOptions(
        graph=case.target(variant),
        baseline=baseline and case.target(baseline),
        key=case.replay_key,
        expect=case.expect or {},
        live_model=case.live_model,
        live_tools=case.live_tools,
        context=None if case.caller_fix else case.context,
    )
    if variant == "fixed" and case.caller_fix:
        return replace(options, baseline=None, input=case.input or {}, context=case.context, config=case.config or {})
    return options


@each(FIXABLE)
def test_the_right_fix_is_accepted(case, recorded):
    result = recorded(case).replay(case.failing[0], options_for(case, "fixed", "broken"))
    assert result.verdict == ("passes" if case.caller_fix else "confirmed"), result.reason


@each(UNREPLAYABLE)
def test_turns_whose_inputs_were_not_stored_prove_nothing(case, recorded):
    result = recorded(case).replay(case.failing[0], options_for(case, "fixed", "broken"))
    assert result.verdict == "inconclusive"
    assert any("saved on exit" in sentence for sentence in result.plan.sentences())


@each(FIXABLE, quick=())
def test_unchanged_code_is_still_failing(case, recorded):
    result = recorded(case).replay(case.failing[0], options_for(case, "broken", "broken"))
    asks_for_context = case.caller_fix and case.context and "--context" in result.reason
    assert result.verdict == ("inconclusive" if asks_for_context else "still-failing"), result.reason


@each([case for case in FIXABLE if not case.caller_fix and case.name in FIRST_OF_ITS_CHECK], quick=())
def test_nothing_is_confirmed_against_a_baseline_that_works(case, recorded):
    result = recorded(case).replay(case.failing[0], options_for(case, "fixed", "fixed"))
    # The working code may depart from the recording, or be the only sign that there was a fault.
    is_doubted = result.verdict == "inconclusive" and result.reason.startswith(
        ("In the baseline, ", "This thread has no finding")
    )
    assert result.verdict == "not-reproduced" or is_doubted, result.reason


# An `inconclusive` must come of what the fix did, and not of a replay that failed to run.
DOUBTS_ABOUT_A_FIX = (
    "The fault is gone, but",
    "State the right final value",
    "no value was lost here",
    "when the recording ended",
    "got an old reply to a new request",
)
# These write the key with a wrong value. The right one was never stored, so only the old code can show it.
NEEDS_BASELINE = {
    "till-returns-an-empty-basket",
    "invoice-declared-but-flat",
    "valet-declared-then-reset",
    "ward-handoff-misspelt",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "variant", "baseline"),
    [
        pytest.param(case, variant, baseline, id=f"{case.name}-{variant}-{'compared' if baseline else 'alone'}")
        for case in FAULTY
        for variant in case.wrong_variants
        for baseline in (["broken"] if case.name in NEEDS_BASELINE else ["broken", None])
    ],
)
def test_a_wrong_fix_is_never_accepted(case, variant, baseline, recorded):
    result = recorded(case).replay(case.failing[0], options_for(case, variant, baseline))
    is_doubted = result.verdict == "inconclusive" and any(words in result.reason for words in DOUBTS_ABOUT_A_FIX)
    assert result.verdict == "still-failing" or is_doubted, result.reason
