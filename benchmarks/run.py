"""Time the commands against LangGraph's stock API and against only reading the blobs. Prints Markdown.

The databases are built on the first run, and kept: 2 GB in the folder, and 1 GB on the Postgres server, in databases
named forensics_bench_*. After that a full run should take about ten minutes on two idle cores.
"""

import argparse
import os
import platform
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from databases import FULL_SCALE
from timing import Timed, run_timed

HERE = Path(__file__).resolve().parent
QUICK_SCALE = {"wide": 120, "deep": 100, "fat": 1}
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
NOT_RUN = "–"
# Stock jobs take up to 100 s each, so each runs only where it shows something that no other row does.
STOCK_JOBS = {
    ("SQLite", "wide"): ("threads", "growth", "scan"),
    ("SQLite", "deep"): ("growth",),
    ("SQLite", "fat"): ("growth",),
    ("Postgres", "wide"): ("threads", "growth"),
    ("Postgres", "deep"): ("growth",),
    ("Postgres", "fat"): (),
}
NOTES = f"""\
- Each figure is one run of a whole process, with a warm page cache and, unless it says "again", an empty index.
- Memory is the sum of the peaks of the command and its workers on Linux, and the largest of them elsewhere. It leaves
  out the Postgres server. Stored size is serialized bytes, before page overhead or compression.
- Stock for `check` and `report` is one pass that counts every field's tokens and looks for missing keys. Where the
  database is one thread, stock `growth` stands for that pass, and a second worker would have nothing to do.
- The floor reads every blob (for `growth`, the thread's) and decodes none. {NOT_RUN} was not run."""


@dataclass(frozen=True)
class Row:
    ours: Timed
    stock: Timed | None
    floor: Timed | None


@dataclass
class Database:
    store: str
    shape: str
    scale: int
    address: str = field(repr=False)
    stored_bytes: int = 0
    rows: dict[str, Row] = field(default_factory=dict)

    @classmethod
    def prepare(cls, store: str, shape: str, scale: int, place: str) -> "Database":
        # In a child, because a process starts with its parent's peak memory, so this one must stay small.
        command = [sys.executable, str(HERE / "databases.py"), shape, str(scale), place]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.returncode)
        return cls(store, shape, scale, done.stdout.strip())

    def stock(self, job: str, *more: str) -> Timed:
        self._announce(f"stock {job}")
        command = [sys.executable, str(HERE / "stock.py"), job, self.address, *more]
        return run_timed(command, {}, folder=str(HERE), exits=[0])

    def ours(self, job: str, *more: str, cache: str | None = None) -> Timed:
        self._announce(job)
        command = [sys.executable, "-m", "forensics", job, self.address, *more, "--format", "json"]
        with tempfile.TemporaryDirectory() as empty:  # also the working folder, so that no settings file is found
            environment = {"FORENSICS_CACHE_DIR": cache or empty, "FORENSICS_SETTINGS": ""}
            return run_timed(command, environment, folder=empty, exits=[0, 1])

    def _announce(self, job: str) -> None:
        print(f"{self.store} {self.shape} {self.scale:,}: {job}", file=sys.stderr)


def measure(database: Database, stock_jobs: Sequence[str], *, in_parallel: bool) -> None:
    database.stock("floor")  # warms the page cache
    floor = database.stock("floor")

    def add(job: str, ours: Timed, stock: Timed | None, least: Timed | None = floor) -> None:
        database.rows[job] = Row(Timed(ours.seconds, ours.megabytes, {}), stock, least)  # without the bulky answer

    threads = database.ours("threads")
    listing = database.stock("threads") if "threads" in stock_jobs else None
    if listing:
        checkpoints = sum(thread["checkpoints"] for thread in threads.answer["threads"])
        _agree("checkpoints", checkpoints, listing.answer["result"]["checkpoints"])
    add("threads", threads, listing)
    longest = max(threads.answer["threads"], key=lambda thread: (thread["checkpoints"], thread["thread_id"]))
    thread, alone = longest["thread_id"], len(threads.answer["threads"]) == 1
    del threads

    growth = database.ours("growth", thread)
    counted = database.stock("growth", thread, "--exact") if "growth" in stock_jobs else None
    if counted:
        tokens: Counter[str] = Counter()
        for point in growth.answer["points"]:
            tokens[point["field"]] += point["tokens"]
        for name, total in counted.answer["result"]["tokens"].items():
            _agree(f"tokens in {name}", tokens[name], total, within=0.001)  # stock cuts long texts at other places
    add("growth", growth, counted, floor if alone else database.stock("floor", thread))

    scan = database.stock("scan", "--exact") if "scan" in stock_jobs else counted if alone else None
    for job in ("check", "report"):
        with tempfile.TemporaryDirectory() as cache:
            first = database.ours(job, "--workers", "1", cache=cache)
            add(f"{job}, first, 1 worker", first, scan)
            if in_parallel and not alone and CORES > 1:
                add(f"{job}, first, {CORES} workers", database.ours(job, "--workers", str(CORES)), scan)
            again = database.ours(job, cache=cache)
            if again.answer != first.answer:
                sys.exit(f"`{job}` gave another answer from its index, so its time means nothing.")
            add(f"{job}, again", again, scan)
    database.stored_bytes = first.answer["bytes"]
    if database.store == "Postgres":
        summed = database.ours("report", "--disk-only")
        _agree("bytes", summed.answer["bytes"], database.stored_bytes)
        add("report --disk-only", summed, None)


def _agree(what: str, found: int, expected: int, within: float = 0.0) -> None:
    if abs(found - expected) > within * expected:
        sys.exit(f"Two ways of counting {what} disagree, {found:,} against {expected:,}, so their times mean nothing.")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rule = ["---", "---", *["---:"] * (len(header) - 2)]
    print("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)), end="\n\n", flush=True)


def _figures(timed: Timed | None) -> list[str]:
    return [f"{timed.seconds:.2f}", f"{timed.megabytes:,.0f}"] if timed else [NOT_RUN, NOT_RUN]


def print_store(store: str, databases: Sequence[Database]) -> None:
    print(f"## {store}\n")
    rows = [
        [
            f"{database.shape}, {database.stored_bytes / 1e6:,.0f} MB",
            job,
            *_figures(row.ours),
            *_figures(row.stock),
            f"{row.stock.seconds / row.ours.seconds:,.1f}x" if row.stock else NOT_RUN,
            _figures(row.floor)[0],
        ]
        for database in databases
        for job, row in database.rows.items()
    ]
    _table(["Database", "Job", "Seconds", "Peak MB", "Stock s", "Stock MB", "Faster by", "Floor s"], rows)


def print_scaling(pairs: Sequence[tuple[Database, Database]]) -> None:
    print("## Scaling, on SQLite\n\nEach cell is the small database, then the one of ten times its scale.\n")
    rows = []
    for small, large in pairs:
        unit = "threads" if small.shape == "wide" else "checkpoints"
        title = f"{small.shape}, {small.scale:,} → {large.scale:,} {unit}"
        for job in small.rows:
            sides = [(database.rows[job].ours, database.stored_bytes / 1e6) for database in (small, large)]
            cells = [
                (f"{stored:,.1f}", *_figures(timed), f"{1000 * timed.seconds / stored:,.1f}") for timed, stored in sides
            ]
            rows.append([title, job, *map(" → ".join, zip(*cells, strict=True))])
    _table(["Database", "Job", "Stored MB", "Seconds", "Peak MB", "ms per stored MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", metavar="DIR", default=str(HERE / "data"), help="keeps the SQLite files")
    parser.add_argument("--postgres", metavar="URL", help="a server on which this role may create databases")
    parser.add_argument("--quick", action="store_true", help="small databases, to see that it all runs")
    options = parser.parse_args()
    if options.postgres and not options.postgres.startswith(("postgresql://", "postgres://")):
        parser.error("--postgres takes a URL that starts with postgresql://")
    scales = QUICK_SCALE if options.quick else FULL_SCALE
    places = {"SQLite": options.folder} | ({"Postgres": options.postgres} if options.postgres else {})
    stores = {
        store: {shape: Database.prepare(store, shape, scale, place) for shape, scale in scales.items()}
        for store, place in places.items()
    }
    tenths = [Database.prepare("SQLite", shape, scales[shape] // 10, options.folder) for shape in ("wide", "deep")]

    machine = f"{platform.system()} {platform.machine()}, {CORES} cores"
    print(f"{machine}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}.", end=" ")
    print(f"Load average at the start: {os.getloadavg()[0]:.1f}.", end="\n\n")
    if options.quick:
        print("A quick run: start-up outweighs the work at these sizes, so the ratios say little.\n")
    for store, databases in stores.items():
        for shape, database in databases.items():
            measure(database, STOCK_JOBS[store, shape], in_parallel=True)
        print_store(store, list(databases.values()))
    for database in tenths:
        measure(database, (), in_parallel=False)
    print_scaling([(small, stores["SQLite"][small.shape]) for small in tenths])
    print(NOTES if options.postgres else f"{NOTES}\n- Postgres was not measured: pass --postgres URL.")


if __name__ == "__main__":
    main()
