"""Brings the pages that a listing or a scan needs into the system's cache, many at a time.

SQLite waits for one page after another, and a disk can serve many at once. What is read here is thrown away, so it
takes no locks, and no error or change of the file matters.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from forensics.sources.sqlite_file import open_connection

Range = tuple[str, str | bytes]  # of thread ids

_FEWEST_CHECKPOINTS = 10_000
_READERS = 12
_RANGES = 48
# Seconds. With under a twentieth of the file to fetch, the readers cost more than they save.
_A_WAIT_FOR_THE_DISK = 0.00025
_PIECE = 2**19  # bytes; Linux cuts a longer request down to the device's limit
_MOST_FOR_A_THREAD = 2**20  # bytes of the file
_MOST_SECONDS = 1.0  # so that a slow disk is not kept from other work
# It gives one row, so that the readers do not compete with the listing for the interpreter. `metadata` is stored last.
_TOUCH_HEADS = """
    SELECT max(c.metadata),
           max(EXISTS (SELECT 1 FROM writes w
                       WHERE w.thread_id = c.thread_id AND w.checkpoint_ns = '' AND w.checkpoint_id = c.checkpoint_id))
    FROM (SELECT thread_id, max(checkpoint_id) AS latest FROM checkpoints
          WHERE thread_id >= ? AND thread_id < ? AND checkpoint_ns = '' GROUP BY thread_id) heads
    CROSS JOIN checkpoints c ON c.thread_id = heads.thread_id AND c.checkpoint_ns = '' AND c.checkpoint_id = latest"""


@contextmanager
def reading_ahead(path: Path) -> Iterator[None]:
    """Read each thread's latest checkpoint in the background, until the block ends."""
    readers: dict[threading.Thread, sqlite3.Connection] = {}
    ranges: list[Range] = []

    def read(connection: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error, IndexError):
            while True:
                connection.execute(_TOUCH_HEADS, ranges.pop()).fetchall()

    try:
        with suppress(sqlite3.Error):
            ranges += reversed(_worth_reading(path))
            while ranges and len(readers) < _READERS:
                connection = open_connection(path, "immutable=1", check_same_thread=False)
                reader = threading.Thread(target=read, args=(connection,), daemon=True)
                reader.start()
                readers[reader] = connection
        yield
    finally:
        ranges.clear()
        for reader, connection in readers.items():
            connection.interrupt()
            reader.join()
            connection.close()


def _worth_reading(path: Path) -> list[Range]:
    """None if the file is in the cache already, since the readers would then only slow the listing down."""
    start = time.perf_counter() - time.thread_time()
    with closing(open_connection(path, "immutable=1")) as connection:
        ranges = _ranges_of_ids(connection)
    waited = time.perf_counter() - time.thread_time() - start
    return ranges if waited > _A_WAIT_FOR_THE_DISK else []


def _ranges_of_ids(connection: sqlite3.Connection) -> list[Range]:
    """Ranges that hold about as many checkpoints each, from rows all over the file. A small file has none."""
    ends = "SELECT (SELECT min(rowid) FROM checkpoints), (SELECT max(rowid) FROM checkpoints)"
    first, last = connection.execute(ends).fetchone()
    if last is None or last - first < _FEWEST_CHECKPOINTS:
        return []
    query = "SELECT coalesce(CAST(thread_id AS TEXT), '') FROM checkpoints WHERE rowid >= ? LIMIT 1"
    rows = range(first, last, (last - first) // _RANGES)
    ids = sorted({thread for row in rows for (thread,) in connection.execute(query, (row,))})
    return [*pairwise(["", *ids]), (max(ids, default=""), b"")]  # a blob sorts after all text


def load_for_scan(path: Path, threads: int) -> None:
    """Ask for the file in long runs, if these threads are much of it. A slow disk or a huge file gives only its start.

    Call it only in a process that has no connection to the file: closing a descriptor drops that process's locks.
    """
    if hasattr(os, "posix_fadvise") and (size := path.stat().st_size) <= threads * _MOST_FOR_A_THREAD:
        deadline = time.monotonic() + _MOST_SECONDS
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, _PIECE):
                if time.monotonic() > deadline:
                    break
                os.posix_fadvise(file.fileno(), offset, _PIECE, os.POSIX_FADV_WILLNEED)
