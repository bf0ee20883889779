"""The planner and the recording: interrupts, breakpoints, updates, forks, Sends, handoffs and limits."""

import asyncio
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from forensics import ForensicsError, Investigation, ReplayOptions
from forensics.bundled import SAMPLE_DATABASE, SAMPLES
from forensics.errors import CancelledError
from tests.databases import AES_KEY, BROKEN, FIXED, config, saver_at
from tests.incidents.kit import say
from tests.replay import agents

pytestmark = pytest.mark.usefixtures("warm")
ASK = say("price, please", zone="north")


@pytest.fixture
def record(tmp_path):
    def send(name, *steps, serde=None, store=None, **options):
        """Each step is an input, or a function of the graph. The error is the incident."""
        made = getattr(agents, name)()
        with saver_at(tmp_path / "a.db", serde=serde) as saver:
            graph = (made.compile() if isinstance(made, StateGraph) else made).copy(
                {"checkpointer": saver, "store": store}
            )
            for step in steps:
                with suppress(KeyError, ZeroDivisionError):
                    step(graph) if callable(step) else graph.invoke(step, config(), **options)
        return Investigation(tmp_path / "a.db")

    return send


def pair(name, **more):
    return ReplayOptions(graph=f"{agents.__name__}:{name}_new", baseline=f"{agents.__name__}:{name}_old", **more)


def confirmed_log(investigation, name, **more):
    result = investigation.replay("t", pair(name, **more))
    assert result.verdict == "confirmed", result.reason
    return result.candidate.history.latest.values["log"]


def test_two_answers_to_one_task_are_fed_in_order(record):
    investigation = record("asking_old", ASK, Command(resume="one"), Command(resume="two"))
    assert confirmed_log(investigation, "asking") == ["one", "two", "north"]


def test_an_answer_that_was_not_stored_is_not_made_up(record):
    investigation = record("asking_old", ASK, Command(resume="one"), Command(resume="two", update={"log": ["extra"]}))
    result = investigation.replay("t", pair("asking"))
    assert (result.verdict, "no recorded answer" in result.reason) == ("inconclusive", True), result.reason


def test_a_breakpoint_and_the_update_made_at_it_are_replayed(record):
    investigation = record("paused_old", ASK, lambda graph: graph.update_state(config(), {"log": ["edited"]}), None)
    assert confirmed_log(investigation, "paused") == ["draft", "edited", "north"]


def test_only_the_current_branch_of_a_fork_is_replayed(record):
    def fork(graph):
        earlier = next(state for state in graph.get_state_history(config()) if state.next == ("chat",))
        graph.invoke(None, earlier.config)

    result = record("renamed_old", ASK, fork).replay("t", pair("renamed"))
    assert result.verdict == "confirmed", result.reason
    ids = [
        [m["id"] for m in history.latest.values["messages"]] for history in (result.recorded, result.candidate.history)
    ]
    assert ids[0] == ids[1]


def test_each_send_gets_its_own_reply(record):
    result = record("fanned_old", ASK).replay("t", pair("fanned"))
    assert result.verdict == "confirmed", result.reason
    assert [m["content"] for m in result.candidate.history.latest.values["messages"][1:]] == [
        "About a",
        "About b",
        "About c",
    ]


def test_a_recorded_handoff_still_hands_off(record):
    investigation = record("handing_off_old", ASK)
    assert investigation.plan("t", pair("handing_off")).recorded_tools == ("transfer",)
    assert confirmed_log(investigation, "handing_off") == ["handed over", "north"]


def test_a_reply_that_was_never_stored_asks_for_the_live_model(record):
    investigation = record("routed_old", ASK)
    result = investigation.replay("t", pair("routed"))
    assert (result.verdict, "--live-model" in result.reason) == ("inconclusive", True), result.reason
    assert confirmed_log(investigation, "routed", live_model=True) == ["About which way?", "north"]


def test_a_run_that_depends_on_the_store_is_inconclusive(record):
    store = InMemoryStore()
    store.put(("users",), "me", {"name": "Ada"})
    result = record("remembering_old", ASK, store=store).replay("t", pair("remembering"))
    assert (result.verdict, "store" in result.reason) == ("inconclusive", True), result.reason


def test_middleware_that_is_only_async_and_a_tool_that_copies_its_state(tmp_path):
    async def send():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "a.db")) as saver:
            with pytest.raises(KeyError):
                await agents.awaiting_old().copy({"checkpointer": saver}).ainvoke(ASK, config())

    asyncio.run(send())
    result = Investigation(tmp_path / "a.db").replay("t", pair("awaiting"))
    assert result.verdict == "confirmed", result.reason


def test_when_one_of_two_calls_failed_neither_is_run_unasked_and_hiding_the_error_is_no_fix(record):
    investigation = record("tool_pair_old", ASK)
    result = investigation.replay("t", pair("tool_pair"))
    assert (result.verdict, result.plan.live_tools) == ("inconclusive", {})
    assert "which of `divide` and `notify` failed" in result.reason
    assert "--live-tool notify" not in result.reason
    result = investigation.replay("t", pair("tool_pair", live_tools=("*",)))
    assert (result.verdict, "now handled" in result.reason) == ("inconclusive", True), result.reason


def test_the_baseline_shows_which_of_two_calls_failed_and_the_other_never_runs(record):
    investigation = record("tool_pair_old", ASK)
    result = investigation.replay("t", replace(pair("tool_pair"), graph=f"{agents.__name__}:tool_pair_mended"))
    assert result.verdict == "confirmed", result.reason
    assert "`divide` is the one that raises ZeroDivisionError" in result.cause
    runs = (result.baseline, result.candidate)
    assert [call.live for run in runs for call in run.calls_of("notify")] == [False, False]

    result = investigation.replay("t", replace(pair("tool_pair"), graph=f"{agents.__name__}:tool_pair_caught"))
    assert (result.verdict, "now caught" in result.reason) == ("inconclusive", True), result.reason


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
    result = investigation.replay("t", pair("slow_pair"))
    assert result.verdict == "confirmed", result.reason
    result = investigation.replay("t", replace(pair("slow_pair"), graph=f"{agents.__name__}:slow_pair_wrong"))
    assert result.verdict == "still-failing", result.reason


@pytest.mark.parametrize("name", ["by_hand", "printed"])
def test_a_node_that_builds_tool_messages_itself_is_given_the_recorded_values(record, name):
    result = record(f"{name}_old", ASK).replay("t", pair(name))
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
def test_a_tool_value_that_cannot_be_recovered_from_its_message_proves_nothing(record, name):
    investigation = record(f"{name}_old", ASK)
    result = investigation.replay("t", pair(name))
    assert (result.verdict, "only the message" in result.reason) == ("inconclusive", True), result.reason
    assert confirmed_log(investigation, name, live_tools=("*",)) == ["north"]


def test_the_plan_does_not_promise_a_recorded_result_for_a_plain_function(record):
    plan = record("plain_function_old", ASK).plan("t", pair("plain_function"))
    assert "count" not in plan.recorded_tools
    assert any("`count`" in warning and "really runs" in warning for warning in plan.warnings)


def test_a_key_that_is_read_after_an_unrecorded_reply_asks_for_the_live_model(record):
    investigation = record("answering_first_old", ASK)
    result = investigation.replay("t", pair("answering_first"))
    assert (result.verdict, "--live-model" in result.reason) == ("inconclusive", True), result.reason
    assert confirmed_log(investigation, "answering_first", live_model=True) == ["north"]


def test_an_error_from_a_class_that_the_replay_would_not_build_is_not_held_against_the_fix(record):
    investigation = record("naming_a_status_old", {**ASK, "log": [HTTPStatus.GONE]})
    result = investigation.replay("t", replace(pair("naming_a_status"), baseline=None))
    assert (result.verdict, "`http.HTTPStatus` as plain data" in result.reason) == ("inconclusive", True), result.reason


def test_a_handoff_to_the_parent_is_no_failed_save(record):
    assert record("handing_off_new", ASK).check().findings == []


def test_a_key_that_the_caller_of_an_entrypoint_forgot(tmp_path):
    with saver_at(tmp_path / "a.db") as saver:
        graph = agents.payroll.copy({"checkpointer": saver})
        graph.invoke({"hours": 2, "rate": 9}, config("paid"))
        with pytest.raises(KeyError):
            graph.invoke({"hours": 2}, config())
    investigation, options = Investigation(tmp_path / "a.db"), ReplayOptions(graph=f"{agents.__name__}:payroll")
    assert [(f.cause, f.key, f.threads) for f in investigation.check().findings] == [("invocation", "rate", ("t",))]
    assert investigation.replay("t", options).verdict == "still-failing"
    result = investigation.replay("t", replace(options, input={"rate": 9}))
    assert (result.verdict, [call.dropped for call in result.candidate.calls]) == ("passes", [()]), result.reason


SHIPPING = """
from dataclasses import dataclass
from typing import TypedDict
from langgraph.graph import START, StateGraph

@dataclass
class Parcel:
    kg: int

class State(TypedDict, total=False):
    kg: int
    parcel: Parcel
    price: int
    # zone: int

def step(state):
    if "parcel" not in state:
        return {"parcel": Parcel(state["kg"])}
    return {"price": state["parcel"].kg * state["zone"]}

builder = StateGraph(State).add_node(step).add_edge(START, "step")

if __name__ == "__main__":
    from langgraph.checkpoint.sqlite import SqliteSaver
    import old as module
    with SqliteSaver.from_conn_string("a.db") as saver:
        graph = RECORDER.compile(checkpointer=saver)
        for sent in ({"kg": 2}, {"zone": 3}):
            graph.invoke(sent, {"configurable": {"thread_id": "t"}})
"""


@pytest.mark.parametrize("recorder", ["builder", "module.builder"], ids=["as a script", "as a module"])
def test_a_stored_object_gets_the_class_of_the_copy_under_test(recorder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = SHIPPING.replace("RECORDER", recorder)
    (tmp_path / "old.py").write_text(code)
    (tmp_path / "new.py").write_text(code.replace("# zone", "zone"))
    assert "KeyError: 'zone'" in subprocess.run([sys.executable, "old.py"], capture_output=True, text=True).stderr
    result = Investigation("a.db").replay("t", ReplayOptions(graph="new.py:builder", baseline="old.py:builder"))
    assert result.verdict == "confirmed", result.reason
    assert result.candidate.history.latest.values["price"] == 6


def test_an_encrypted_source(record, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY)
    investigation = record("renamed_old", ASK, serde=EncryptedSerializer.from_pycryptodome_aes())
    assert confirmed_log(investigation, "renamed") == ["north"]


def test_a_thread_saved_on_exit_needs_its_value_supplied(record):
    investigation = record("renamed_old", ASK, durability="exit")
    assert investigation.replay("t", pair("renamed")).verdict == "still-failing"
    assert confirmed_log(investigation, "renamed", input={"zone": "south"}) == ["south"]


def test_a_start_that_is_too_late_is_warned_of(record):
    investigation = record("renamed_old", ASK)
    result = investigation.replay("t", pair("renamed", checkpoint=investigation.history("t").latest.id))
    assert result.verdict == "still-failing"
    assert "too late" in result.plan.warnings[0]


def test_a_replay_names_a_cause_that_neither_rows_nor_code_show(record):
    graph = f"{agents.__name__}:computed_key"
    result = record("computed_key", {"item": "tea"}).replay("t", ReplayOptions(graph=graph))
    assert result.verdict == "still-failing"
    assert result.cause == "`add` returns `totall`, which the graph drops because its key is `total`."


def test_the_plan_runs_no_step_and_a_run_can_be_timed_out_or_cancelled(record):
    investigation, options = record("renamed_old", ASK), pair("sleepy")
    assert "nap" in investigation.plan("t", options).live_code
    with pytest.raises(ForensicsError, match="did not finish in 8 s"):
        investigation.replay("t", replace(options, timeout=8))
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        investigation.replay("t", options, cancel=cancel, on_plan=lambda plan: threading.Timer(1, cancel.set).start())


def test_the_wrong_graph_is_refused(record):
    with pytest.raises(ForensicsError, match="is not the graph that ran this thread"):
        record("renamed_old", ASK).replay("t", ReplayOptions(graph=f"{agents.__name__}:unrelated"))


@pytest.mark.parametrize("thread", ["ticket-1030", "ticket-1033", "ticket-1036", "ticket-1040"])
def test_the_sample_fixes_are_confirmed(thread):
    result = Investigation(SAMPLE_DATABASE).replay(thread, ReplayOptions(graph=FIXED, baseline=BROKEN))
    assert result.verdict == "confirmed", result.reason
    assert "not-a-real" not in repr([result.reason, result.baseline.calls, result.baseline.history.latest.values])


def test_a_healthy_thread_has_nothing_to_confirm():
    result = Investigation(SAMPLE_DATABASE).replay("ticket-1028", ReplayOptions(graph=FIXED))
    assert result.verdict == "inconclusive"
    assert "no finding" in result.reason
    assert "no new error" in result.reason


def test_a_whole_finding_is_verified_beside_healthy_threads():
    investigation, seen = Investigation(SAMPLE_DATABASE), []
    finding = next(finding for finding in investigation.check().findings if finding.key == "customer_tier")
    options = ReplayOptions(graph=FIXED, baseline=BROKEN)
    results = investigation.verify(finding, options, healthy=2, progress=lambda *done: seen.append(done))
    assert [(r.was_healthy, r.verdict) for r in results] == [(False, "confirmed")] * 3 + [(True, "passes")] * 2
    assert seen[-1] == (5, 5)


def test_a_fix_that_breaks_healthy_threads_is_caught(tmp_path):
    for file in SAMPLES.glob("*.py"):
        (tmp_path / file.name).write_text(file.read_text())
    fixed = tmp_path / "fixed.py"
    fixed.write_text(
        fixed.read_text().replace(
            'require_state(runtime, "tenant_id")', 'require_state(runtime, "tenant_id", "customer_tier")[0]'
        )
    )
    investigation = Investigation(SAMPLE_DATABASE)
    finding = next(finding for finding in investigation.check().findings if finding.key == "customer_tier")
    results = investigation.verify(finding, ReplayOptions(graph=f"{fixed}:graph", baseline=BROKEN), healthy=1, limit=1)
    assert [(r.was_healthy, r.verdict) for r in results] == [(False, "confirmed"), (True, "still-failing")]
