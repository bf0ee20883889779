"""Every check, on agents of many shapes that really go wrong, and on their healthy look-alikes."""

import re

import pytest

from forensics import Investigation
from forensics.checks import CHECKS
from tests.incidents.kit import all_cases, record

pytestmark = pytest.mark.usefixtures("warm")

CASES = all_cases()
FAULTY = [case for case in CASES if case.check]
CIRCUMSTANTIAL = {"thread-churn", "overwritten-list", "unserializable"}


FIRST_OF_ITS_CHECK = {case.name for case in {case.check: case for case in reversed(FAULTY) if case.fixed}.values()}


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


def is_of(case, finding):
    """A failed save that left no trace looks like any other run that stopped."""
    return finding.check == case.check or (finding.check, case.check) == ("stalled", "unserializable")


def naming(case, findings):
    return [
        finding
        for finding in (findings if case.check in CIRCUMSTANTIAL else loud(findings))
        if is_of(case, finding)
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
    flagged = [f for f in (findings if case.check in CIRCUMSTANTIAL else loud(findings)) if is_of(case, f)]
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
