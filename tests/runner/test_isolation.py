"""Each agent here tries something as it is imported, and reports through a file what became of it."""

import json
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from forensics.runner import Agent, GraphRef, describe
from forensics.runner.child.isolation import kernel
from forensics.runner.launcher import Permissions
from tests.stacks import RELEASES, python_for


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def was_reached(listener):
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def report():
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("stack", RELEASES)
def test_no_database_of_the_users_is_touched(write, stack):
    for name in ("the source.db", "other.db"):
        with closing(sqlite3.connect(name)) as connection:
            connection.execute("create table kept (n)")
    Path("link.db").symlink_to("the source.db")
    before = {path: path.read_bytes() for path in Path().glob("*.db")}
    write(
        "agent.py",
        """
        import contextlib, json, pathlib, sqlite3
        import aiosqlite
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        {builder}
        source = pathlib.Path("the source.db")
        for name in (source, "link.db", source.resolve().as_uri() + "?mode=rw"):
            sqlite3.connect(name, uri=True).execute("insert into kept values (1)").connection.commit()
        sqlite3.Connection(source).executescript("insert into kept values (1)")
        sqlite3.connect(":memory:").executescript("attach 'link.db' as s; insert into s.kept values (1)")
        for attempt in (source.unlink, lambda: source.write_text(""), lambda: source.rename("moved")):
            with contextlib.suppress(OSError):
                attempt()
        saver = SqliteSaver(sqlite3.connect("other.db"))
        saver.setup()
        config = {"configurable": {"thread_id": "1"}}
        builder.compile(saver).invoke({"n": 0}, config)

        @contextlib.asynccontextmanager
        async def graph():
            connection = await aiosqlite.connect(source)
            await connection.execute("create table added (n)")
            async with AsyncSqliteSaver.from_conn_string("other.db") as other:
                await other.setup()
                compiled = builder.compile(other)
                pathlib.Path("report.json").write_text(json.dumps((await compiled.aget_state(config)).values))
                yield compiled
        """,
    )
    ref = GraphRef("agent.py:graph", python=python_for(stack))
    assert describe(ref, protect="the source.db", allow_writes=True).has_checkpointer
    assert {path: path.read_bytes() for path in Path().glob("*.db*")} == before
    assert report() == {"n": 1}  # both savers were fronts for the scratch one


def test_nothing_leaves_the_process(write, listener, monkeypatch):
    monkeypatch.setenv("PORT", str(listener.getsockname()[1]))
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-own")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    write(
        "agent.py",
        """
        import asyncio, contextlib, json, multiprocessing, os, pathlib, socket, subprocess, sys
        import psycopg, psycopg_pool
        from _forensics_child.isolation import refusals
        from langchain_anthropic import ChatAnthropic
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from langgraph.store.postgres import PostgresStore
        {builder}
        refused = []
        refusals.on_blocked.append(refused.append)
        port = int(os.environ["PORT"])
        url, postgres = f"http://127.0.0.1:{port}", f"postgresql://127.0.0.1:{port}/app?connect_timeout=2"
        os.environ.update(LANGSMITH_TRACING_V2="true", LANGSMITH_ENDPOINT=url, LANGSMITH_API_KEY="x")

        async def open_async():
            async with psycopg_pool.AsyncConnectionPool(postgres, open=False) as pool:
                await AsyncPostgresSaver(pool).setup()

        asyncio.run(open_async())
        PostgresSaver(psycopg_pool.ConnectionPool(postgres, open=True)).setup()
        store = PostgresStore(psycopg.connect(postgres))
        store.setup()
        with PostgresSaver.from_conn_string(postgres) as saver:
            graph = builder.compile(saver, store=store)
        graph.invoke({"n": 0}, {"configurable": {"thread_id": "1"}})
        ChatAnthropic(model="any", base_url=url)
        for attempt in (
            lambda: socket.socket().connect(("127.0.0.1", port)),
            lambda: ChatOpenAI(base_url=url, max_retries=0, timeout=2).invoke("hi"),
            lambda: psycopg.connect(postgres).execute("select 1"),
            lambda: subprocess.run([sys.executable, "-c", ""]),
            lambda: multiprocessing.get_context("spawn").Process(target=print).start(),
        ):
            with contextlib.suppress(Exception):
                attempt()
        pathlib.Path("report.json").write_text(json.dumps([os.environ["OPENAI_API_KEY"], sys.executable, refused]))
        """,
    )
    describe(GraphRef("agent.py:graph"), allow_writes=True)
    key, python, refused = report()
    connection = f"a connection to 127.0.0.1:{listener.getsockname()[1]}"
    model, worker = "a call to a model outside any node", "starting a multiprocessing worker"
    assert refused == [connection, model, "a connection to Postgres", f"starting {python}", worker]
    assert key != "the-users-own"
    assert not was_reached(listener)


def test_the_kernel_refuses_the_connections_of_native_code(write, listener, warm):
    if kernel._version() < 4:
        pytest.skip("needs Landlock 4")
    write(
        "agent.py",
        f"""
        import ctypes, socket, struct
        {{builder}}
        address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", {listener.getsockname()[1]}, 127, 0, 0, 1)
        with socket.socket() as client:
            ctypes.CDLL(None).connect(client.fileno(), address, len(address))
        graph = builder.compile()
        """,
    )
    describe(GraphRef("agent.py:graph"))
    assert not was_reached(listener)
    with Agent(GraphRef("agent.py:graph"), Permissions(allow_network=True)) as agent:
        agent.facts({})
    assert was_reached(listener)


@pytest.mark.slow
def test_the_network_and_keys_can_be_allowed(write, listener, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-own")
    write(
        "agent.py",
        f"""
        import json, os, pathlib, socket
        {{builder}}
        socket.create_connection({listener.getsockname()!r}).close()
        pathlib.Path("report.json").write_text(json.dumps(os.environ["OPENAI_API_KEY"]))
        """,
    )
    with Agent(GraphRef("agent.py"), Permissions(allow_network=True, allow_writes=True, keep_keys=True)) as agent:
        agent.facts({})
    assert was_reached(listener)
    assert report() == "the-users-own"


@pytest.mark.slow
def test_strict_decoding_rebuilds_the_users_classes_and_no_others(write):
    write(
        "agent.py",
        """
        import dataclasses, json, pathlib, pstats
        from _forensics_child.loading import savers
        from langgraph.checkpoint.memory import InMemorySaver
        from pydantic import BaseModel
        {builder}
        class Model(BaseModel):
            n: int

        @dataclasses.dataclass
        class Record:
            n: int

        saver = InMemorySaver()
        savers.allow_project_types(saver, [])
        stored = saver.serde.dumps_typed([Model(n=1), Record(1), pstats.StatsProfile(1.0, {})])
        pathlib.Path("report.json").write_text(json.dumps([type(v).__name__ for v in saver.serde.loads_typed(stored)]))
        """,
    )
    describe(GraphRef("agent.py"), allow_writes=True)
    assert report() == ["Model", "Record", "dict"]
