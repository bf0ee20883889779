"""A team's own checks: written as one function, and used wherever ours are."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from typing_extensions import TypedDict

from forensics import ForensicsError, Investigation, ReplayOptions, Settings
from forensics.checks import own
from forensics.cli import commands
from tests.checks.silent.kit import record, wire

PAGE = Path(__file__).parents[2] / "docs/own-checks.md"
REFUNDS = re.search(r"```py\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]  # the manual's example
KEY = "sk-proj-" + "not-a-real-key-0123456789" * 2
BROKEN = """
@check()
def needs_a_coupon(history):
    raise ValueError(f"no coupon beside {history.latest.values.get('api_key')}")
"""


class Order(TypedDict, total=False):
    total: int
    asked: int
    refund: int
    api_key: str


def refunds():
    def pay_back(order):
        return {"refund": order["asked"]}

    def traffic(app):
        app.send("fair", {"total": 30, "asked": 10})
        app.send("greedy", {"total": 30, "asked": 45})

    return wire(Order, "start>pay_back pay_back>thank", pay_back).compile(), traffic


@pytest.fixture
def team(tmp_path, monkeypatch):
    """Writes the team's checks, and returns a function that runs ours and theirs."""
    record(refunds, tmp_path / "runs.db")
    (tmp_path / "forensics.toml").write_text('version = 1\nchecks = ["team_checks.py"]\n')

    def check(code=REFUNDS, database="runs.db"):
        file = tmp_path / "team_checks.py"
        written = file.stat().st_mtime_ns if file.exists() else 0
        file.write_text(code)
        os.utime(file, ns=(written + 10**9, written + 10**9))
        return Investigation(tmp_path / database, settings=tmp_path / "forensics.toml").check()

    return check


def test_the_manuals_check_finds_the_fault_once_and_blames_its_writer(team):
    result = team()
    (finding,) = result.findings
    assert (finding.check, finding.severity, finding.key) == ("refund-within-total", "error", "refund")
    assert (finding.node, finding.threads, finding.occurrences[0].place.step) == ("pay_back", ("greedy",), 1)
    assert finding.summary == "The refund of 45 is more than the total of 30."


def test_an_edit_is_not_hidden_by_the_index(team):
    assert team().findings
    assert not team(REFUNDS.replace("refund > total", "refund > 2 * total")).findings


def test_a_check_that_raises_costs_that_check_alone_and_is_never_clean(team):
    result = team(REFUNDS + BROKEN)
    found, failed = result.findings
    assert (found.check, failed.title, failed.severity) == (
        "refund-within-total",
        "needs-a-coupon/check-failed",
        "warning",
    )
    assert re.search(r"raised ValueError: no coupon beside None at team_checks.py:\d+", failed.summary)
    assert "raised" in result.skipped_checks["needs-a-coupon"]


def test_a_check_never_sees_a_recognised_secret(team, tmp_path):
    graph, _ = refunds()
    record(lambda: (graph, lambda app: app.send("t", {"total": 1, "asked": 1, "api_key": KEY})), tmp_path / "keys.db")
    failed = next(f for f in team(REFUNDS + BROKEN, "keys.db").findings if f.check == "needs-a-coupon")
    assert "no coupon beside [" in failed.summary
    assert "not-a-real" not in failed.summary


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import not_installed", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("import sys; sys.exit(3)", "sys.exit"),
        ("def unmarked(history): ...", "@forensics.check()"),
        ("from forensics import check\n@check\ndef bare(history): ...", "@check()"),
        ("from forensics import check\n@check(severity='eror')\ndef typo(history): ...", "Did you mean error?"),
        ("from forensics import check\n@check()\ndef text(history):\n    yield 'wrong'", "must yield Fault"),
    ],
)
def test_a_mistake_in_the_file_is_reported(team, code, words):
    result = team(code)
    (failed,) = result.findings
    assert failed.cause == "check-failed"
    assert words in failed.summary
    assert not result.clean


def test_a_missing_file_or_a_taken_name_is_refused(team, tmp_path):
    with pytest.raises(ForensicsError, match="Two checks are named loop"):
        team(REFUNDS.replace("refund_within_total", "loop"))
    with pytest.raises(ForensicsError, match=r"gone\.py, which cannot be read"):
        Investigation(tmp_path / "runs.db", settings=Settings(checks=("gone.py",))).check()


def test_a_settings_file_that_was_only_found_imports_nothing(team, tmp_path, monkeypatch):
    (tmp_path / "team_checks.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{REFUNDS}")
    monkeypatch.chdir(tmp_path)
    for arguments in (["check", "runs.db"], ["explain"]):
        done = CliRunner().invoke(commands, arguments)
        assert done.exit_code == 0
        assert "refund-within-total" not in done.stdout
    assert "--settings forensics.toml" in Investigation("runs.db").check().notices[0]
    assert not (tmp_path / "ran").exists()

    named = CliRunner().invoke(commands, ["check", "runs.db", "--settings", "forensics.toml", "--format", "json"])
    assert [finding["check"] for finding in json.loads(named.stdout)["findings"]] == ["refund-within-total"]
    explained = CliRunner().invoke(commands, ["explain", "refund-within-total", "--settings", "forensics.toml"])
    assert "A refund never exceeds the order's total." in explained.stdout


def test_an_installed_package_adds_its_checks(team, tmp_path, monkeypatch):
    (tmp_path / "shop_rules.py").write_text(REFUNDS)
    (info := tmp_path / "shop_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shop-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[forensics.checks]\nshop = shop_rules\n")
    monkeypatch.syspath_prepend(tmp_path)
    own._installed.cache_clear()
    try:
        assert [finding.check for finding in Investigation(tmp_path / "runs.db").check().findings] == [
            "refund-within-total"
        ]
    finally:
        own._installed.cache_clear()
        sys.modules.pop("shop_rules", None)


@pytest.mark.slow
def test_worker_processes_run_it_too(team, tmp_path):
    team()
    settings = Settings(checks=(str(tmp_path / "team_checks.py"),), loop_repeats=5)  # nothing is indexed for these
    (finding,) = Investigation(tmp_path / "runs.db", settings=settings, workers=2).check().findings
    assert finding.threads == ("greedy",)


AGENT = """
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

class Order(TypedDict, total=False):
    total: int
    asked: int
    refund: int

def pay_back(order):
    return {"refund": REFUND}

builder = StateGraph(Order).add_node(pay_back).add_node("thank", lambda order: {})
graph = builder.add_edge(START, "pay_back").add_edge("pay_back", "thank").compile()
"""
CAPPED = 'min(order["asked"], order["total"])'


@pytest.mark.slow
@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize(
    ("refund", "rule", "verdicts"),
    [
        (CAPPED, REFUNDS, {"needs-review"}),
        ('order["asked"] - (order["asked"] > 40)', REFUNDS, {"still-failing"}),
        (
            CAPPED,
            REFUNDS.replace("        if refund and", "        assert refund != 30\n        if refund and"),
            {"still-failing", "inconclusive"},
        ),
    ],
    ids=["right fix", "wrong fix", "the check raises on the new run"],
)
def test_a_replay_is_judged_by_the_teams_check(refund, rule, verdicts, team, tmp_path):
    (finding,) = team(rule).findings
    for name, code in (("old", 'order["asked"]'), ("new", refund)):
        (tmp_path / f"{name}.py").write_text(AGENT.replace("REFUND", code))
    options = ReplayOptions(graph=f"{tmp_path}/new.py:graph", baseline=f"{tmp_path}/old.py:graph")
    result, *_ = Investigation(tmp_path / "runs.db", settings=tmp_path / "forensics.toml").verify(finding, options)
    assert (result.thread_id, result.verdict in verdicts) == ("greedy", True), result.reason
