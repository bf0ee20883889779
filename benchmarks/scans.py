"""Time `check` from an empty index: on SQLite, on Postgres, and on a loopback Dask cluster. Prints Markdown.

It runs no stock baseline, so it takes about a minute once the databases are built. The Postgres role must be able to
create databases, and Dask's workers take its password from PGPASSWORD or ~/.pgpass.
"""

import argparse
import os
import sys

from databases import FULL_SCALE
from run import CORES, HERE, NOT_RUN, Database
from timing import Timed

SERVER_SCALE = 2000  # threads; writing them through the saver is what takes long


def on_dask(database: Database, workers: int) -> Timed:
    from distributed import LocalCluster

    with LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        return database.ours("check", "--scheduler", cluster.scheduler_address)


def measure(database: Database) -> None:
    database.stock("floor")  # warms the page cache
    runs = {f"{n} local": database.ours("check", "--workers", str(n)) for n in sorted({1, CORES})}
    if database.store == "Postgres":
        runs |= {f"{n} on Dask": on_dask(database, n) for n in (1, 2)}
    for workers, run in runs.items():
        if run.answer != runs["1 local"].answer:
            sys.exit(f"The scan with {workers} gave another answer, so its time means nothing.")
        first = f"{run.first_findings:.2f}" if run.first_findings else NOT_RUN
        cells = [f"{database.store}, {database.scale:,} threads", workers, first, f"{run.seconds:.2f}"]
        print(f"| {' | '.join(cells)} | {run.megabytes:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", metavar="DIR", default=str(HERE / "data"), help="keeps the SQLite file")
    parser.add_argument("--postgres", metavar="URL", help="a server on which this role may create databases")
    options = parser.parse_args()
    databases = [Database.prepare("SQLite", "wide", FULL_SCALE["wide"], options.folder)]
    if options.postgres:
        databases.append(Database.prepare("Postgres", "wide", SERVER_SCALE, options.postgres))
    print(f"{CORES} cores. Load average at the start: {os.getloadavg()[0]:.1f}. Memory leaves out Dask and Postgres.\n")
    print("| Source | Workers | First findings, s | Whole scan, s | Peak MB |\n| --- | --- | ---: | ---: | ---: |")
    for database in databases:
        measure(database)


if __name__ == "__main__":
    main()
