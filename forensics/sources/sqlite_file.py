"""Opens a SQLite file for reading, live or not, without changing it or missing rows that are in its log."""

import atexit
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from operator import methodcaller
from pathlib import Path

from forensics.core.errors import SourceError
from forensics.sources.rows import SourceChangedError

MAGIC = b"SQLite format 3\0"
_CLOCK_GRAIN_NS = 2 * 10**9  # the coarsest file time in common use


def start_of(path: Path) -> bytes | None:
    """A file's first bytes, or None if a connection may have it open.

    Closing any descriptor of a file drops all of this process's locks on it. In a notebook that also runs the agent,
    the next reader would then delete the live log, and the agent's checkpoints with it.
    """
    if path.name.endswith("-shm"):
        return b"(the index of a log)"
    if any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-shm", "-journal")):
        return None
    with path.open("rb") as file:
        return file.read(100)


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = Path(f"{path}-wal")
        self._has_writer = False
        self._copy: tuple[str, Path] | None = None
        self._check_length()

    def _header(self) -> bytes | None:
        try:
            return start_of(self.path)
        except OSError as error:
            raise SourceError(
                f"Cannot read {self.path}: {error.strerror}. Check the path and its permissions."
            ) from error

    def _check_length(self) -> None:
        header = self._header()
        self._uses_log = self._log.exists() if header is None else header[18:20] == b"\2\2"
        if header is None:
            return  # SQLite itself will say if it is no database
        if not header:
            raise SourceError(f"{self.path} is empty. Pass the file that your checkpointer writes, once it has run.")
        if not header.startswith(MAGIC):
            raise SourceError(f"{self.path} is not a SQLite database. {_what_else(self.path, header)}")
        page = int.from_bytes(header[16:18])
        expected = (65536 if page == 1 else page) * int.from_bytes(header[28:32])
        actual = self.path.stat().st_size
        # The page count is valid only when the two change counters agree.
        if header[24:28] == header[92:96] and actual < expected:
            raise SourceError(
                f"{self.path} is cut short: it has {actual:,} of {expected:,} bytes. "
                "Copy it again, with `sqlite3 FILE '.backup COPY'` if it is in use."
            )

    def may_have_lost_its_log(self) -> bool:
        return self._uses_log and not self._log.exists()

    def revision(self) -> str:
        marks = [_mark(self.path), _mark(self._log)]
        # A write in the same clock tick as the last one would leave the marks alone, so a fresh file is never equal.
        now = time.time_ns()
        fresh = any(mark and 0 <= now - mark[1] < _CLOCK_GRAIN_NS for mark in marks)
        return repr([*marks, now if fresh else None])

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        # mode=ro would leave -wal and -shm files beside a closed file; immutable would ignore a log.
        frozen = self._uses_log and not self._has_writer and not self._log.exists()
        before = _mark(self.path)
        try:
            with closing(_open(self.path, "immutable=1") if frozen else self._open_with_log()) as connection:
                yield connection
        except sqlite3.Error as error:
            if not frozen or _mark(self.path) == before:
                raise self.explain(error) from error
        if frozen and _mark(self.path) != before:
            self._has_writer = True
            raise SourceChangedError(f"{self.path} changed while it was being read. Run the command again.")

    def _open_with_log(self) -> sqlite3.Connection:
        try:
            return _open(self.path, "mode=ro")
        except sqlite3.OperationalError as error:
            if "locked" in str(error) or not self.path.exists():
                raise
        # In a read-only folder SQLite cannot index the log or roll back a journal, so it works on a private copy.
        marks = repr([_mark(self.path), _mark(self._log)])
        if self._copy is None or self._copy[0] != marks:
            if self._copy:
                shutil.rmtree(self._copy[1].parent, ignore_errors=True)
            self._copy = marks, self._private_copy()
        return _open(self._copy[1], "mode=rw")

    def _private_copy(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="forensics-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        try:
            for suffix in ("", "-wal", "-journal"):
                if Path(f"{self.path}{suffix}").exists():
                    shutil.copyfile(f"{self.path}{suffix}", folder / f"copy{suffix}")
        except OSError as error:
            raise SourceError(
                f"{self.path} has a log in a read-only folder, and copying both failed: {error.strerror}. "
                "Copy the file and its -wal to a folder that you can write to."
            ) from error
        return folder / "copy"

    def explain(self, error: sqlite3.Error) -> SourceError:
        if "locked" in str(error):
            return SourceError(f"{self.path} is locked by another program. Try again, or read a copy.")
        if not self.path.exists():
            return SourceError(f"{self.path} is gone. It was moved or deleted after it was opened.")
        return SourceError(
            f"{self.path} is damaged ({error}). Copy it again, or salvage it with `sqlite3 FILE .recover`."
        )


def _open(path: Path, flags: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?{flags}", uri=True, timeout=10, isolation_level=None)
    try:
        connection.text_factory = methodcaller("decode", "utf-8", "replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # opening is lazy; fail here
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _mark(path: Path) -> tuple[int, int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) if status.st_size else None


def _what_else(path: Path, header: bytes) -> str:
    if path.name.endswith(("-wal", "-shm")):
        return f"Pass {path.name[:-4]}, and keep this file beside it."
    if header.startswith((b"\x1f\x8b", b"PK", b"\x28\xb5\x2f\xfd")):
        return "It is compressed: unpack it first."
    if header.startswith(b"PGDMP") or b"PostgreSQL" in header:
        return "It is a Postgres dump: restore it, and pass that server's URL."
    return "Pass the file that your checkpointer writes, a Postgres URL, or an incident packet."
