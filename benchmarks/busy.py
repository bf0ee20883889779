"""What it costs to find the few threads that changed in a large, live database. Prints Markdown.

It copies 1,000 threads a hundred times over, in SQLite and on Postgres, and lets a real graph go on with some.
The `short` ones are all alike. The `mixed` ones differ in length, keys and tools, and 400 of the copies have failed.
The Postgres role must be able to create databases. It exits 1 if a job with no alert takes over two seconds.
"""

import argparse
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

from databases import in_folder, on_server
from langgraph.graph import START, MessagesState, StateGraph
from run import HERE
from timing import Timed, run_timed

MOST_SECONDS, ROUNDS = 2, 3
ORIGINALS, CHANGED, RECENT = 1000, 10, 100  # threads
JOBS = ("`check --since 1h`, first time", "`check`, again", "`watch --once`", "`watch --once`, a known fault repeats")
ALERT = "`watch --once` that alerts"  # it counts the fault over every thread, and has no target


@contextmanager
def sqlite_copy(folder: Path, copies: int, shape: str = "short") -> Iterator[tuple[str, Any]]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = shutil.copy(in_folder(shape, ORIGINALS, folder), scratch)
        with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
            _multiply(connection, ("checkpoints", "writes"), copies, "BLOB")
            connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            yield path, SqliteSaver(connection)


@contextmanager
def postgres_copy(url: str, copies: int, shape: str = "short") -> Iterator[tuple[str, Any]]:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    original = f"forensics_bench_{shape}_{ORIGINALS}"
    address = on_server(shape, ORIGINALS, url).replace(original, "forensics_bench_busy")
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("DROP DATABASE IF EXISTS forensics_bench_busy")
        admin.execute(f"CREATE DATABASE forensics_bench_busy TEMPLATE {original}")
    with psycopg.connect(address, autocommit=True) as connection:
        _multiply(connection, ("checkpoints", "checkpoint_blobs", "checkpoint_writes"), copies, "jsonb")
        connection.execute("VACUUM ANALYZE")
    with PostgresSaver.from_conn_string(address) as saver:
        yield address, saver


def _multiply(connection: Any, tables: tuple[str, ...], copies: int, metadata_type: str) -> None:
    """Each copy has its own thread ids and users."""
    for table in tables:
        connection.execute(f"CREATE TEMP TABLE original_{table} AS SELECT * FROM {table}")
        others = ", ".join(column[0] for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description[1:])
        for copy in range(1, copies):
            metadata = f"CAST(replace(CAST(metadata AS TEXT), 'user-', 'user-{copy}-') AS {metadata_type})"
            columns = f"thread_id || '-{copy}', {others.replace('metadata', metadata)}"
            connection.execute(f"INSERT INTO {table} SELECT {columns} FROM original_{table}")


def agent(state: MessagesState) -> dict[str, Any]:
    if state["messages"][-1].content == "Fail.":
        raise TimeoutError("The model did not answer.")
    return {"messages": [("ai", "Of course.")]}


def measure(address: str, saver: Any) -> dict[str, list[Timed]]:
    graph: Any = StateGraph(MessagesState).add_node(agent).add_edge(START, "agent").compile(checkpointer=saver)

    def talk(threads: int) -> None:
        for number in range(threads):
            graph.invoke({"messages": [("user", "One more thing.")]}, {"configurable": {"thread_id": f"live-{number}"}})

    def fail() -> None:
        with suppress(TimeoutError):
            graph.invoke({"messages": [("user", "Fail.")]}, {"configurable": {"thread_id": f"failed-{uuid4()}"}})

    def run(cache: str, *arguments: str, exits: tuple[int, ...] = (0, 1)) -> Timed:
        command = [sys.executable, "-m", "forensics", arguments[0], address, *arguments[1:], "--format", "json"]
        environment = {"FORENSICS_CACHE_DIR": cache, "FORENSICS_SETTINGS": "", "XDG_STATE_HOME": cache}
        return run_timed(command, environment, folder=cache, exits=exits, answers=arguments[0] == "check")

    runs: dict[str, list[Timed]] = {job: [] for job in (*JOBS, ALERT)}
    recent, again, polls, repeats, alerts = runs.values()
    talk(RECENT)
    with tempfile.TemporaryDirectory() as cache:
        run(cache, "watch", "--once")
        everything = run(cache, "check").answer["threads"]
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as empty:
                recent.append(run(empty, "check", "--since", "1h"))
            talk(CHANGED)
            again.append(run(cache, "check"))
            talk(CHANGED)
            polls.append(run(cache, "watch", "--once", exits=(0,)))
        fail()
        run(cache, "watch", "--once", exits=(1,))
        for _ in range(ROUNDS):
            talk(CHANGED - 1)
            fail()
            repeats.append(run(cache, "watch", "--once", exits=(0,)))
            talk(CHANGED)
            # To a watch with a new state file, the fault is news.
            alerts.append(run(cache, "watch", "--once", "--state", f"{cache}/{uuid4()}.json", exits=(1,)))
    if (recent[-1].answer["threads"], again[-1].answer["threads"]) != (RECENT, everything):
        sys.exit("A check left threads out, so its time means nothing.")
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=HERE / "data", metavar="DIR", help="keeps the SQLite file")
    parser.add_argument("--postgres", metavar="URL", help="a server on which this role may create databases")
    parser.add_argument("--copies", type=int, default=100, help="of the 1,000 threads")
    parser.add_argument("--shape", choices=["short", "mixed"], default="short", help="of the threads")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    stores = {"SQLite": sqlite_copy(options.folder, options.copies, options.shape)}
    if options.postgres:
        stores["Postgres"] = postgres_copy(options.postgres, options.copies, options.shape)
    print(f"Load average at the start: {os.getloadavg()[0]:.1f}. Each figure is the median of {ROUNDS} runs.\n")
    print("| Store | Job | Seconds | Peak MB |\n| --- | --- | ---: | ---: |")
    slowest = 0.0
    for store, copied in stores.items():
        with copied as (address, saver):
            for job, runs in measure(address, saver).items():
                seconds = median(run.seconds for run in runs)
                slowest = max(slowest, 0 if job == ALERT else seconds)
                print(f"| {store} | {job} | {seconds:.2f} | {median(run.megabytes for run in runs):,.0f} |", flush=True)
    sys.exit(int(slowest > MOST_SECONDS))


if __name__ == "__main__":
    main()
