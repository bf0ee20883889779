"""Whatever a saver does between two looks at a SQLite file, a thread whose rows differ has another mark."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress
from typing import TypedDict

import pytest
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import EmptyInputError
from langgraph.types import Command, interrupt

from forensics.sources import open_source
from tests.databases import config, line, saver_at

STEPS = 150


class State(TypedDict):
    n: int


def make_graph(saver, rng):
    def step(state):
        if state["n"] == 1:
            raise KeyError(rng.randrange(100, 999))  # a retry replaces the error with another of the same length
        if state["n"] == 2:
            return {"n": interrupt(rng.randrange(100, 999)) + interrupt("And?")}
        return state

    return line(State, step=step).compile(checkpointer=saver)


def act(graph, path, rng):
    """Mostly on one thread, which then holds the last rows, whose numbers SQLite can give out again."""
    saver, thread = graph.checkpointer, rng.choice("aaaab")
    here = config(thread)
    saved = rng.choice([None, *saver.list(here, limit=3)])
    actions = [
        lambda: graph.invoke({"n": rng.randrange(3)}, here, durability=rng.choice(["sync", "exit"])),
        lambda: graph.invoke(None, here),
        lambda: graph.invoke(Command(resume=rng.randrange(10, 99)), here),
        lambda: graph.update_state(here, {"n": rng.randrange(3)}, as_node="step"),
        lambda: saver.delete_thread(thread),
        lambda: vacuum(path),
    ]
    if saved:
        channel, parent = rng.choice(["__error__", "__interrupt__", "__resume__"]), saved.parent_config or saved.config
        actions += [
            lambda: graph.invoke(None, saved.config),
            lambda: saver.put_writes(saved.config, [(channel, [])], "task", str(rng.randrange(10, 99))),
            lambda: saver.put(parent, saved.checkpoint, {**saved.metadata, "note": rng.randrange(10, 99)}, {}),
        ]
    with suppress(KeyError, EmptyInputError):
        rng.choice(actions)()


def vacuum(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM")


def churn(saver, path, seed):
    rng, rows_by_mark = random.Random(seed), {}
    graph = make_graph(saver, rng)
    graph.invoke({"n": 0}, config("first"))
    source = open_source(path)
    for _ in range(STEPS):
        act(graph, path, rng)
        marks = source.all_thread_revisions()
        for thread, rows in source.read(list(marks)):
            now = list(rows)
            assert rows_by_mark.setdefault((thread, marks[thread]), now) == now
    assert len(rows_by_mark) > STEPS / 3


def test_with_the_plain_saver(tmp_path):
    with saver_at(tmp_path / "runs.db") as saver:
        churn(saver, tmp_path / "runs.db", seed=0)


@pytest.mark.slow
def test_with_the_async_saver(tmp_path):
    async def run(path):
        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            await asyncio.to_thread(churn, saver, path, seed=1)  # from there, its plain methods call the async ones

    asyncio.run(run(tmp_path / "runs.db"))
