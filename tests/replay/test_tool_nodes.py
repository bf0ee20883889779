"""Tool nodes that run several calls, or are written by hand. An innocent tool must never run."""

import asyncio
from dataclasses import replace

import pytest
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forensics import Investigation, ReplayOptions
from forensics.verdict.sentences import sentence
from tests.databases import config
from tests.replay import agents
from tests.replay.pairs import ASK, approved, confirmed_log, pair

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]


def test_when_one_of_two_calls_failed_neither_is_run_unasked_and_hiding_the_error_is_no_fix(record):
    investigation = record("tool_pair_old", ASK)
    result = investigation.replay("t", pair("tool_pair"))
    assert (result.verdict, result.plan.live_tools) == ("inconclusive", {})
    assert "whichever of `divide` and `notify` you suspect" in result.reason
    assert "--live-tool notify" not in result.reason
    result = investigation.replay("t", pair("tool_pair", live_tools=("*",)))
    assert (result.ok, "is caught" in result.reason) == (False, True), result.reason


def test_the_baseline_shows_which_of_two_calls_failed_and_the_other_never_runs(record):
    investigation = record("tool_pair_old", ASK)
    result = approved(
        investigation.replay("t", replace(pair("tool_pair"), graph=f"{agents.__name__}:tool_pair_mended"))
    )
    assert result.verdict == "confirmed", result.reason
    assert "`divide` is the one that raises ZeroDivisionError" in result.cause
    assert any(" and gets " in sentence(item.difference) for item in result.review)
    runs = (result.baseline, result.candidate)
    assert [call.live for run in runs for call in run.calls_of("notify")] == [False, False]

    caught = replace(pair("tool_pair"), graph=f"{agents.__name__}:tool_pair_caught", approve=result.approval)
    assert not investigation.replay("t", caught).ok


def test_without_a_baseline_a_tool_that_works_may_not_be_the_one_that_failed(record):
    options = ReplayOptions(graph=f"{agents.__name__}:tool_pair_old", live_tools=("notify",))
    assert record("tool_pair_old", ASK).replay("t", options).verdict == "inconclusive"


def test_an_async_call_is_judged_only_once_it_has_ended(tmp_path):
    async def send():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "a.db")) as saver:
            with pytest.raises(ZeroDivisionError):
                await agents.slow_pair_old().copy({"checkpointer": saver}).ainvoke(ASK, config())

    asyncio.run(send())
    investigation = Investigation(tmp_path / "a.db")
    result = approved(investigation.replay("t", pair("slow_pair")))
    assert result.verdict == "confirmed", result.reason
    result = investigation.replay("t", replace(pair("slow_pair"), graph=f"{agents.__name__}:slow_pair_wrong"))
    assert result.verdict == "still-failing", result.reason


@pytest.mark.parametrize("name", ["by_hand", "printed"])
def test_a_node_that_builds_tool_messages_itself_is_given_the_recorded_values(record, name):
    result = record(f"{name}_old", ASK).replay("t", pair(name, live_nodes=["tools"]))
    assert result.verdict == "confirmed", result.reason
    assert [(call.name, call.live) for call in result.candidate.calls if call.kind == "tool"] == [
        ("stock", False),
        ("shelf", False),
    ]
    recorded, replayed = (
        [message["content"] for message in history.latest.values["messages"] if message["type"] == "tool"]
        for history in (result.recorded, result.candidate.history)
    )
    assert recorded == replayed


@pytest.mark.parametrize("name", ["reworded", "picked"])
def test_a_tool_value_that_cannot_be_recovered_from_its_message_is_not_made_up(record, name):
    investigation = record(f"{name}_old", ASK)
    assert confirmed_log(investigation, name) == ["north"]
    result = investigation.replay("t", pair(name, live_nodes=["tools"]))
    assert (result.verdict, result.reason.startswith("In the baseline")) == ("inconclusive", True), result.reason
    assert confirmed_log(investigation, name, live_nodes=["tools"], live_tools=("*",)) == ["north"]


def test_the_plan_does_not_promise_a_recorded_result_for_a_plain_function(record):
    plan = record("plain_function_old", ASK).plan("t", pair("plain_function"))
    assert "count" not in plan.recorded_tools
    assert any("`count`" in warning and "really runs" in warning for warning in plan.warnings)
