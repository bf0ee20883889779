"""The verdict on right and wrong fixes of agents that really go wrong. No run is told the right answer."""

from dataclasses import replace

import pytest

from forensics import Investigation, ReplayOptions
from forensics.incident.exported_test import for_a_test
from tests.incidents.kit import all_cases, record

pytestmark = pytest.mark.usefixtures("warm")
# Its fault spans many turns, and a run saved on exit stores none of their inputs.
(UNREPLAYABLE,) = (case for case in all_cases() if case.name == "clerk-growing-string-exit")
BOUNDED = "editor-counter-without-reducer"  # its fix ends the loop, and six equal calls still earn a warning
FIXABLE = [case for case in all_cases() if case.check and case.fixed and case is not UNREPLAYABLE]
FIRSTS = list({case.check: case for case in reversed(FIXABLE)}.values())


def each(cases, quick=()):
    marked = [pytest.param(case, id=case.name, marks=[pytest.mark.slow] * (case not in quick)) for case in cases]
    return pytest.mark.parametrize("case", marked)


@pytest.fixture
def replay(case, tmp_path):
    record(case, tmp_path / "runs.db")
    return lambda options: Investigation(tmp_path / "runs.db").replay(case.failing[0], options)


def options_for(case, variant, baseline="broken"):
    options = ReplayOptions(
        graph=case.target(variant),
        baseline=case.target(baseline),
        key=case.replay_key or (case.key if case.check == "overwritten-list" else None),  # which may be only a note
        finding="none" if case.name == BOUNDED else None,
        live_model=case.live_model,
        live_tools=case.live_tools,
        context=None if case.caller_fix else case.context,
    )
    if variant == "fixed" and case.caller_fix:
        return replace(options, baseline=None, input=case.input or {}, context=case.context, config=case.config or {})
    return options


@each(FIXABLE, quick=FIRSTS[::4])
def test_the_right_fix_is_one_approval_away_and_no_wrong_fix_gets_through_on_it(case, replay):
    options = options_for(case, "fixed")
    right = replay(options)
    right = right.approved(right.approval) if right.approval else right
    assert right.verdict == ("passes" if case.caller_fix else "confirmed"), right.reason
    for variant in case.wrong_variants:
        wrong = replay(replace(options_for(case, variant), approve=right.approval))
        assert not wrong.ok, (variant, wrong.reason)


@each([case for case in FIRSTS if not case.caller_fix])
def test_a_test_that_pins_the_right_fix_passes_on_it_alone(case, replay):
    options = options_for(case, "fixed")
    right = replay(options)
    pinned = for_a_test(options, right.approved(right.approval) if right.approval else right, ["model"])
    results = {
        variant: replay(replace(pinned, graph=case.target(variant), baseline=None, live_nodes=(), live_tools=("*",)))
        for variant in ("broken", *case.wrong_variants)
    }
    assert not [variant for variant, result in results.items() if result.ok]
    passed = replay(replace(pinned, baseline=None))
    assert passed.verdict == "passes", passed.reason


@each(FIRSTS)
def test_unchanged_code_is_still_failing(case, replay):
    result = replay(replace(options_for(case, "broken"), expect=case.expect or {}))
    assert result.verdict == ("still-failing" if result.plan.fault or case.expect else "inconclusive"), result.reason


@each([case for case in FIRSTS if not case.caller_fix])
def test_nothing_is_confirmed_against_a_baseline_that_works(case, replay):
    result = replay(options_for(case, "fixed", "fixed"))
    assert result.verdict in ("not-reproduced", "inconclusive"), result.reason


@each([UNREPLAYABLE])
def test_turns_whose_inputs_were_not_stored_prove_nothing(case, replay):
    result = replay(options_for(case, "fixed"))
    assert (result.verdict, "saved only on exit" in result.reason) == ("inconclusive", True), result.reason
