"""Time MongoDB against SQLite on the same 5,000 threads. Prints Markdown, and exits 1 if a target is missed.

The SQLite file is built on the first run, and kept. Its rows are copied, in MongoDBSaver's layout, into a database
named forensics_bench_wide_SCALE. That takes 1 GB in the folder, and as much on the server.
"""

import argparse
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import pymongo
from databases import FULL_SCALE
from run import HERE, Database

LIST_SECONDS, SCAN_RATIO = 2, 3
KEYS = [("thread_id", 1), ("checkpoint_ns", 1), ("checkpoint_id", -1)]


def as_stored(metadata: Any) -> Any:
    if isinstance(metadata, dict):
        return {name: as_stored(part) for name, part in metadata.items()}
    return ["msgpack", msgspec.msgpack.encode(metadata)]


def copy(file: Path, url: str, name: str) -> None:
    client: pymongo.MongoClient[dict[str, Any]] = pymongo.MongoClient(url)
    with client, closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
        database = client[name]
        if "copied" in database.list_collection_names():
            return
        client.drop_database(name)
        connection.row_factory = sqlite3.Row
        database.checkpoints.create_index(KEYS, unique=True)
        database.checkpoint_writes.create_index([*KEYS, ("task_id", 1), ("idx", 1)], unique=True)
        for table, collection in (("checkpoints", database.checkpoints), ("writes", database.checkpoint_writes)):
            rows = connection.execute(f"SELECT * FROM {table}")
            while documents := [dict(row) for row in rows.fetchmany(2000)]:
                for document in documents if table == "checkpoints" else ():
                    document["metadata"] = as_stored(json.loads(document["metadata"]))
                collection.insert_many(documents)
        database.create_collection("copied")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="a server on which this user may create databases, such as mongodb://127.0.0.1/")
    parser.add_argument("--folder", metavar="DIR", default=str(HERE / "data"), help="keeps the SQLite file")
    parser.add_argument("--scale", type=int, default=FULL_SCALE["wide"], help="the number of threads")
    options = parser.parse_args()
    name = f"forensics_bench_wide_{options.scale}"
    sqlite = Database.prepare("SQLite", "wide", options.scale, options.folder)
    copy(Path(sqlite.address), options.url, name)
    address = f"{options.url}{'&' if '?' in options.url else '?'}db={name}"
    stores = sqlite, Database("MongoDB", "wide", options.scale, address)

    listed = [store.ours("threads") for store in stores * 2][2:]  # the first round warms the caches
    scanned = [store.ours("check", "--workers=1") for store in stores]
    for (ours, theirs), field in ((listed, "threads"), (scanned, "findings")):
        if ours.answer[field] != theirs.answer[field]:
            sys.exit(f"The two stores give different {field}.")
    ratio = scanned[1].seconds / scanned[0].seconds
    print("| Job | SQLite s | MongoDB s | Target |\n| --- | ---: | ---: | --- |")
    print(f"| threads | {listed[0].seconds:.2f} | {listed[1].seconds:.2f} | under {LIST_SECONDS} s |")
    times = f"{scanned[0].seconds:.2f} | {scanned[1].seconds:.2f} ({ratio:.1f}x)"
    print(f"| check, first, 1 worker | {times} | at most {SCAN_RATIO}x |")
    sys.exit(listed[1].seconds >= LIST_SECONDS or ratio > SCAN_RATIO)


if __name__ == "__main__":
    main()
