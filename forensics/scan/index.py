"""Remembers each thread's result between scans. It is only a cache: whatever goes wrong with it, the scan goes on."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash


class Entry(NamedTuple):
    revision: str  # of the whole source, when this thread was last known to be unchanged
    thread_revision: str
    data: bytes
    detail: int  # of the job that made it


def cache_folder() -> Path:
    if chosen := os.environ.get("FORENSICS_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("checkpoint-forensics")


@cache
def code_mark() -> str:
    """A digest of this package's code. The version number would not do, since a clone's code changes under it."""
    package = Path(__file__).resolve().parents[1]
    marks = []
    for folder, inner, names in os.walk(package):
        inner[:] = sorted(name for name in inner if not name.startswith("_"))
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a third of the time of a Path)
                marks.append(xxhash.xxh3_64_digest(file.readall()))
    return xxhash.xxh3_64_hexdigest(b"".join(marks))


class Index:
    def __init__(self, source_identity: str | None, job_name: str, job_settings: str) -> None:
        """Without an identity nothing is kept."""
        self._connection: sqlite3.Connection | None = None
        self._made_with = xxhash.xxh3_64_hexdigest(f"{code_mark()} {job_settings}".encode(errors="replace"))
        if source_identity is None:
            return
        name = xxhash.xxh3_128_hexdigest(source_identity.encode(errors="replace"))
        self._path = cache_folder() / f"{name}-{job_name}.index"
        for _ in range(2):  # a damaged file is replaced
            with suppress(OSError, sqlite3.Error):
                self._connection = self._open()
                return
            self._discard()

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, timeout=5)
        try:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("PRAGMA secure_delete = FAST")
            connection.execute("PRAGMA journal_mode = MEMORY")  # a crash can then damage it, which costs a rescan
            connection.execute(
                """CREATE TABLE IF NOT EXISTS threads (thread_id TEXT PRIMARY KEY, made_with TEXT, revision TEXT,
                                                       thread_revision TEXT, data BLOB, detail INT, checksum BLOB)"""
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _discard(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def entries(self, least_detail: int) -> Iterator[tuple[str, Entry]]:
        if self._connection is None:
            return
        query = """SELECT thread_id, revision, thread_revision, data, detail, checksum FROM threads
                   WHERE made_with = ? AND detail >= ?"""
        try:
            rows = self._connection.execute(query, (self._made_with, least_detail))
            for thread, revision, thread_revision, data, detail, checksum in rows:
                if type(data) is bytes and xxhash.xxh3_64_digest(data) == checksum:
                    yield thread, Entry(revision, thread_revision, data, detail)
        except sqlite3.Error:
            self._discard()

    def store(self, entries: dict[str, Entry]) -> None:
        """Each call commits, so an interrupted scan keeps what it has done."""
        rows = [(t, self._made_with, *entry, xxhash.xxh3_64_digest(entry.data)) for t, entry in entries.items()]
        self._write("INSERT OR REPLACE INTO threads VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def forget(self, thread_ids: Iterable[str]) -> None:
        self._write("DELETE FROM threads WHERE thread_id = ?", [(thread,) for thread in thread_ids])

    def _write(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        if self._connection and rows:
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany(statement, rows)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
