"""Remembers each thread's result between scans. It is only a cache: whatever goes wrong with it, the scan goes on."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash
from platformdirs import user_cache_path


class Entry(NamedTuple):
    revision: str  # of the whole source, when this thread was last known to be unchanged
    thread_revision: str
    data: bytes


def cache_folder() -> Path:
    return Path(os.environ.get("FORENSICS_CACHE_DIR") or user_cache_path("checkpoint-forensics")).expanduser()


@cache
def _code_mark() -> str:
    """Results from other code must not be reused, and a clone's code changes without a new version number."""
    package = Path(__file__).resolve().parents[1]
    files = sorted(path for path in package.rglob("*.py") if not path.relative_to(package).parts[0].startswith("_"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))


class Index:
    def __init__(self, source_identity: str | None, job_name: str, job_settings: str) -> None:
        """Without an identity nothing is kept."""
        self._connection: sqlite3.Connection | None = None
        self._made_with = xxhash.xxh3_64_hexdigest(f"{_code_mark()} {job_settings}".encode(errors="replace"))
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
            connection.execute(
                """CREATE TABLE IF NOT EXISTS threads
                   (thread_id TEXT PRIMARY KEY, made_with TEXT, revision TEXT, thread_revision TEXT, data BLOB)"""
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _discard(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def entries(self) -> dict[str, Entry]:
        if self._connection is None:
            return {}
        query = "SELECT thread_id, revision, thread_revision, data FROM threads WHERE made_with = ?"
        try:
            return {thread: Entry(*rest) for thread, *rest in self._connection.execute(query, (self._made_with,))}
        except sqlite3.Error:
            self._discard()
            return {}

    def store(self, entries: dict[str, Entry]) -> None:
        """Each call commits, so an interrupted scan keeps what it has done."""
        rows = [(thread, self._made_with, *entry) for thread, entry in entries.items()]
        self._write("INSERT OR REPLACE INTO threads VALUES (?, ?, ?, ?, ?)", rows)

    def forget(self, thread_ids: Iterable[str]) -> None:
        self._write("DELETE FROM threads WHERE thread_id = ?", [(thread,) for thread in thread_ids])

    def _write(self, statement: str, rows: Sequence[tuple[str | bytes, ...]]) -> None:
        if self._connection and rows:
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany(statement, rows)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
