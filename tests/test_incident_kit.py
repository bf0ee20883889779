"""The labels on the test incidents agree with what their agents really do."""

import pkgutil

import pytest

from tests.incidents.kit import all_cases, record

pytestmark = pytest.mark.slow  # they check the incidents, and not the product

CASES = all_cases()


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def wrong_threads(case, outcomes):
    return {thread for thread, outcome in outcomes.items() if case.is_wrong(outcome)}


@each(CASES)
def test_exactly_the_failing_threads_go_wrong(case, tmp_path):
    outcomes = record(case, tmp_path / "runs.db")
    assert wrong_threads(case, outcomes) == set(case.failing), {t: (o.errors, o.reply) for t, o in outcomes.items()}


@each([case for case in CASES if case.check])
def test_the_fix_leaves_no_thread_wrong(case, tmp_path):
    outcomes = record(case, tmp_path / "runs.db", "fixed")
    assert not wrong_threads(case, outcomes), {t: (o.errors, o.reply) for t, o in outcomes.items()}
    for key, value in (case.expect or {}).items():
        outcome = outcomes[case.failing[0]]
        # The replay of a crashed run ends on the tool's result, which the model's reply then quotes.
        assert value in outcome.reply if key == "messages[-1].content" else outcome.values[key] == value


@pytest.mark.parametrize(
    ("case", "variant"), [pytest.param(c, v, id=f"{c.name}-{v}") for c in CASES for v in c.wrong_variants]
)
def test_a_wrong_fix_does_not_crash_and_is_still_wrong(case, variant, tmp_path):
    outcomes = record(case, tmp_path / "runs.db", variant)
    assert not [error for outcome in outcomes.values() for error in outcome.errors]
    assert wrong_threads(case, outcomes) >= set(case.failing)


@each(CASES)
def test_every_variant_loads_by_name_without_a_checkpointer(case):
    for variant in ("broken", "fixed", *case.wrong_variants):
        if target := case.target(variant):
            assert pkgutil.resolve_name(target)().checkpointer is None


def test_names_are_unique_and_every_check_has_faults_and_a_near_miss():
    assert len({case.name for case in CASES}) == len(CASES)
    assert all(bool(case.check) == bool(case.failing) != bool(case.resembles) for case in CASES)
    assert {case.check for case in CASES} == {case.resembles for case in CASES}
