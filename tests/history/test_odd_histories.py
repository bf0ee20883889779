"""Ordinary agents whose rows are easy to misread."""

import random
from contextlib import suppress
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, TodoListMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, interrupt

from forensics import Investigation
from forensics.output.browse import history_json
from tests.databases import config, execute, line, saver_at
from tests.incidents.kit import on_words, say


class Count(TypedDict):
    n: int


@pytest.fixture
def saver(tmp_path):
    with saver_at(tmp_path / "a.db") as saver:
        yield saver


@pytest.fixture
def read(tmp_path):
    def status_next_and_findings():
        investigation = Investigation(tmp_path / "a.db")
        (thread,) = investigation.threads()
        return thread.status, thread.next, [finding.check for finding in investigation.check().findings]

    return status_next_and_findings


@task
def flaky():
    raise ValueError("down")


@task
def ask():
    return interrupt("go on?")


def test_an_entrypoint_that_caught_an_error_and_then_asked_is_waiting(saver, read):
    @entrypoint(checkpointer=saver)
    def workflow(_):
        with suppress(ValueError):
            flaky().result()
        return interrupt("go on?")

    workflow.invoke(1, config())
    assert read() == ("waiting", ("workflow",), [])


def test_one_question_inside_a_task_is_not_stuck_in_a_file_without_paths(saver, read, tmp_path):
    entrypoint(checkpointer=saver)(lambda _: ask().result()).invoke(1, config())
    execute(tmp_path / "a.db", "ALTER TABLE writes DROP COLUMN task_path")
    assert read()[::2] == ("waiting", [])


def test_a_retry_that_now_asks_is_waiting_and_an_error_after_the_answer_is_a_failure(saver, read):
    attempts = iter([0, 1, 1])

    def node(state):
        return {"n": 1 // next(attempts) // interrupt("divide by?")}

    graph = line(Count, node=node).compile(checkpointer=saver)
    for sent, wanted in (({"n": 0}, "failed"), (None, "waiting"), (Command(resume=0), "failed")):
        with suppress(ZeroDivisionError):
            graph.invoke(sent, config())
        assert read()[0] == wanted


def test_node_names_that_look_like_bookkeeping(saver, read, tmp_path):
    builder = StateGraph(Count)
    for name in ("a+b", "node_error_handler", "last"):
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, "a+b").add_edge(START, "node_error_handler").add_edge(["a+b", "node_error_handler"], "last")
    builder.compile(checkpointer=saver, interrupt_before=["last"]).invoke({"n": 0}, config())
    assert read()[:2] == ("unfinished", ("last",))
    assert Investigation(tmp_path / "a.db").history("t").latest.nodes == (
        "a+b",
        "node_error_handler",
    )


def test_stock_middleware_raises_no_alarm(saver, read):
    plan = on_words(
        one=("write_todos", {"todos": [{"content": "pack", "status": "pending"}]}),
        two=("write_todos", {"todos": [{"content": "pack", "status": "completed"}]}),
    )
    agent = create_agent(plan, [], middleware=[PIIMiddleware("email"), TodoListMiddleware()], checkpointer=saver)
    for turn in range(10):
        agent.invoke(say(f"{['one', 'two'][turn % 2]}, from guest{turn}@example.org"), config())
    assert read() == ("finished", (), [])


def test_next_leaves_out_the_tasks_that_have_finished(saver, tmp_path):
    builder = StateGraph(TypedDict("State", {"n": int}))
    builder.add_node("done", lambda state: {"n": 1}).add_edge(START, "done")
    builder.add_node("ask", lambda state: interrupt("Go on?")).add_edge(START, "ask")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"n": 0}, config())
    investigation = Investigation(tmp_path / "a.db")
    *_, latest = history_json(investigation.history("t"))["checkpoints"]
    assert investigation.threads()[0].next == latest["still_due"] == graph.get_state(config()).next == ("ask",)
    assert sorted(latest["next"]) == ["ask", "done"]


def delta_state(reducer, **options):
    channel = DeltaChannel(lambda old, writes: reduce(reducer, writes, old), **options)
    return TypedDict("State", {"messages": Annotated[list, channel]})


def test_a_delta_overwrite_beside_another_write_casts_no_doubt(saver, tmp_path):
    builder = StateGraph(delta_state(lambda old, new: old + new))
    for name, write in {"a": Overwrite([1]), "b": [2]}.items():
        builder.add_node(name, lambda state, write=write: {"messages": write}).add_edge(START, name)
    builder.add_node("c", lambda state: {"messages": [3]}).add_edge(["a", "b"], "c")
    final = builder.compile(checkpointer=saver).invoke({"messages": [0]}, config())
    history = Investigation(tmp_path / "a.db").history("t")
    assert (history.notices, history.latest.values) == ((), final)


def test_delta_messages_are_rebuilt_through_appends_replacements_and_removals(saver, tmp_path):
    pick = random.Random(1)

    def edit(state):
        known = pick.choice(state["messages"]).id
        new = [HumanMessage("new", id=str(pick.random())), HumanMessage(f"edit {pick.random()}", id=known)]
        return {"messages": pick.sample([*new, RemoveMessage(id=known)], 1) + new[:1]}

    graph = line(delta_state(add_messages, snapshot_frequency=7), edit=edit).compile(checkpointer=saver)
    for turn in range(12):
        graph.invoke({"messages": [HumanMessage("hi", id=f"turn {turn}")]}, config())
    history = Investigation(tmp_path / "a.db").history("t")
    assert history.notices == ()
    for state in graph.get_state_history(config()):
        rebuilt = history.checkpoint(state.config["configurable"]["checkpoint_id"]).values.get("messages", [])
        assert [(m["id"], m["content"]) for m in rebuilt] == [(m.id, m.content) for m in state.values["messages"]]


def test_a_value_that_cannot_be_read_is_named_by_history_and_growth(saver, tmp_path):
    line(Count, node=lambda state: {"n": 2}).compile(checkpointer=saver).invoke({"n": 1}, config())
    execute(tmp_path / "a.db", "UPDATE writes SET type = 'pickle' WHERE value = x'02'")
    investigation = Investigation(tmp_path / "a.db")
    (notice,) = investigation.growth("t").notices
    assert notice.startswith("1 stored value cannot be read (pickle")
    assert investigation.history("t").notices == (notice,)
