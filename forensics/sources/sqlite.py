"""SQLite files written by SqliteSaver, in Python or JS, from langgraph 0.1 on."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from forensics.core.errors import SourceError
from forensics.sources.rows import CheckpointRow, Row, Source, ThreadFilter, ThreadHead, WriteRow
from forensics.sources.sqlite_file import SqliteFile, forgiving_text

_LOST_LOG = (
    "This file has a -shm file beside it and no -wal file, so it was likely copied while in use. "
    "Copy its -wal file too, or the newest rows are missing."
)
# It jumps from one thread to the next in the index, where GROUP BY would compare the id of every checkpoint.
_EACH_THREAD = """
    WITH RECURSIVE threads(id) AS (
        SELECT min(thread_id) FROM checkpoints
        UNION ALL SELECT (SELECT min(thread_id) FROM checkpoints WHERE thread_id > threads.id) FROM threads
        WHERE id NOTNULL)
    SELECT {} FROM threads WHERE id NOTNULL"""
_ITS_CHECKPOINTS = "FROM checkpoints WHERE thread_id = threads.id"
# Some deletions leave no gap in the row numbers. That of the last rows leaves free pages, or a schema version from
# VACUUM. A restored dump fills one table before it makes the next, where a saver makes them side by side.
_IS_AS_WRITTEN = """
    SELECT freelist_count = 0 AND schema_version <= (SELECT count(sql) FROM sqlite_master)
           AND (SELECT max(rootpage) - min(rootpage) FROM sqlite_master WHERE name IN ('checkpoints', 'writes')) = 2
    FROM pragma_freelist_count, pragma_schema_version"""
# A checkpoint's time in UTC, where it stands in the first bytes that Python's saver or that of JS writes.
_TIME = re.compile(
    rb'(?:.\xa1v.\xa2ts(?:\xb9|\xd9 )|\{"v":\d,"id":"[-\w]+","ts":")(\d{4}-.{14})(?:\.\d+)?(?:\+00:00|Z)', re.DOTALL
)
# A third of the cost of `_make`, and there are millions of rows.
_as_checkpoint: Any = partial(tuple.__new__, CheckpointRow)
_as_write: Any = partial(tuple.__new__, WriteRow)


class SqliteSource(Source):
    pruned_as = "sqlite"
    revisions_miss_edits = True

    def __init__(self, path: Path) -> None:
        self.path: Path | None = path
        self.label = path.name
        self.identity = str(path)
        self._file = SqliteFile(path)
        self.notices: tuple[str, ...] = (_LOST_LOG,) if self._file.has_lost_its_log() else ()
        with self._file.connect() as connection:
            self._prepare_queries(connection)

    def _prepare_queries(self, connection: sqlite3.Connection) -> None:
        def columns(table: str) -> set[str]:
            return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}

        checkpoints, writes = columns("checkpoints"), columns("writes")
        if not {"thread_id", "checkpoint"} <= checkpoints or not checkpoints & {"checkpoint_id", "thread_ts"}:
            raise self._not_ours(connection, checkpoints)

        def pick(present: set[str], *names: str, otherwise: str = "''") -> str:
            return next((name for name in names if name in present), otherwise)

        # langgraph 0.1 has other names for the ids, and neither namespaces nor type tags.
        self._id = pick(checkpoints, "checkpoint_id", "thread_ts")
        self._namespace = pick(checkpoints, "checkpoint_ns")
        self._write_id = pick(writes, "checkpoint_id", "thread_ts")
        self._write_namespace = pick(writes, "checkpoint_ns")
        self._checkpoint_columns = f"""
            coalesce({self._namespace}, ''), CAST({self._id} AS TEXT),
            nullif(CAST({pick(checkpoints, "parent_checkpoint_id", "parent_ts")} AS TEXT), ''),
            coalesce(CAST({pick(checkpoints, "type")} AS TEXT), ''), coalesce(CAST(checkpoint AS BLOB), x''),
            coalesce(CAST({pick(checkpoints, "metadata")} AS BLOB), x'')"""
        self._writes = f"""
            SELECT coalesce({self._write_namespace}, ''), CAST({self._write_id} AS TEXT), CAST(task_id AS TEXT),
                   coalesce(CAST({pick(writes, "task_path")} AS TEXT), ''), CAST(idx AS INTEGER),
                   CAST(channel AS TEXT), coalesce(CAST({pick(writes, "type")} AS TEXT), ''),
                   coalesce(CAST(value AS BLOB), x'')
            FROM writes WHERE thread_id = ?"""
        self._has_writes = {"task_id", "channel", "value"} <= writes
        self._tagged = "type" in checkpoints
        order = f"checkpoint_ns, {self._id}" if self._namespace != "''" else self._id
        self._checkpoints = f"SELECT {self._checkpoint_columns} FROM checkpoints WHERE thread_id = ? ORDER BY {order}"
        with_rowids = """SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%WITHOUT%ROWID%'"""
        numbered = {name for (name,) in connection.execute(with_rowids)}
        self._file_order = f"ORDER BY (SELECT rowid {_ITS_CHECKPOINTS} LIMIT 1)" if "checkpoints" in numbered else ""
        self._has_rowids = self._has_writes and {"checkpoints", "writes"} <= numbered

    def _not_ours(self, connection: sqlite3.Connection, columns: set[str]) -> SourceError:
        cure = "Pass the file that your checkpointer writes."
        if columns:
            found = ", ".join(sorted(columns))
            return SourceError(f"{self.path} has a checkpoints table, but not LangGraph's (columns: {found}). {cure}")
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if not tables:
            return SourceError(f"{self.path} has no tables. If it is a copy of a live file, copy its -wal file too.")
        return SourceError(f"{self.path} has no checkpoints table (found: {', '.join(tables[:20])}). {cure}")

    def revision(self) -> str:
        return self._file.revision()

    def thread_ids(self) -> list[str]:
        """In the order of the file, which a disk reads several times faster than at random."""
        with self._file.connect() as connection:
            query = f"{_EACH_THREAD.format('id')} {self._file_order}"
            return [str(thread) for (thread,) in _select(connection, query)]

    def thread_revisions(self, thread_ids: Sequence[str]) -> dict[str, str] | None:
        return self._revisions(f"WHERE thread_id IN ({', '.join('?' * len(thread_ids))})", *thread_ids)

    def all_thread_revisions(self) -> dict[str, str] | None:
        return self._revisions("WHERE thread_id NOTNULL")

    def _revisions(self, where: str, *parameters: str) -> dict[str, str] | None:
        """A saver only inserts, replaces and deletes rows. Each of those shows in the rowids, which the index holds."""
        if not self._has_rowids:
            return None
        writes = "SELECT count(*) || ':' || coalesce(sum(rowid), 0) FROM writes WHERE thread_id = c.thread_id"
        mark = f"printf('%d:%d:%s:%s', count(*), sum(rowid), max({self._id}), ({writes}))"
        # As one text, since each row would have to wait for the GIL while another thread reads the index.
        query = f"""SELECT count(*), group_concat(pair, char(31)) FROM (
                        SELECT thread_id || char(31) || {mark} AS pair FROM checkpoints c {where}
                        GROUP BY thread_id ORDER BY min(rowid))"""
        with self._file.connect() as connection:
            try:
                ((threads, text),) = _select(connection, query, *parameters)
            except (sqlite3.DatabaseError, UnicodeEncodeError):
                return None  # reading the rows tells which threads the damage touches
        parts = text.split("\x1f") if threads else []
        return dict(zip(parts[::2], parts[1::2], strict=True)) if len(parts) == 2 * threads else None

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]:
        any_write = f"""EXISTS (SELECT 1 FROM writes w WHERE w.thread_id = ?1 AND {self._write_namespace} = ''
                                AND {self._write_id} = CAST(checkpoints.{self._id} AS TEXT))"""
        latest = f"""SELECT {any_write if self._has_writes else 0}, {self._checkpoint_columns} FROM checkpoints
                     WHERE thread_id = ?1 AND {self._namespace} = '' AND {self._id} NOTNULL
                     ORDER BY {self._id} DESC LIMIT 1"""
        writes = f"{self._writes} AND {self._write_namespace} = '' AND {self._write_id} = ?"
        with self._file.connect() as connection:
            for thread, count in self._counts(connection, thread_filter.since):
                if thread_filter.contains and thread_filter.contains.lower() not in str(thread).lower():
                    continue
                rows: list[Row] = []
                try:
                    for has_writes, *columns in _select(connection, latest, thread):
                        rows.append(checkpoint := _as_checkpoint(columns))
                        if has_writes:
                            rows += map(_as_write, _select(connection, writes, thread, checkpoint.id))
                except sqlite3.DatabaseError:
                    rows = []  # a damaged page; the caller reports it for this thread alone
                yield ThreadHead(str(thread), count, rows)

    def _counts(self, connection: sqlite3.Connection, since: datetime | None) -> list[tuple[Any, int]]:
        """The threads and their numbers of checkpoints, less most of those that were last updated before `since`."""
        # Only a key column is named, so counting reads the index and no blob.
        counts = "SELECT thread_id, count(*) {} FROM checkpoints c GROUP BY thread_id"
        if since:
            first_bytes = f"""SELECT CAST(substr(checkpoint, 1, 90) AS BLOB) FROM checkpoints
                WHERE thread_id = c.thread_id AND {self._namespace} = '' ORDER BY {self._id} DESC LIMIT 1"""
            start = since.strftime("%Y-%m-%dT%H:%M:%S").encode()
            with suppress(sqlite3.DatabaseError):  # a damaged page must cost its own thread alone
                return [
                    (thread, count)
                    for thread, count, data in _select(connection, counts.format(f", ({first_bytes})"))
                    if not (time := _TIME.match(data or b"")) or time[1] >= start
                ]
        return list(_select(connection, counts.format("")))

    def failed_threads(self, limit: int) -> list[str]:
        # Checkpoint ids sort by time, and an error always has the position -1, so this reads an index alone.
        errors = f"""SELECT CAST(thread_id AS TEXT) FROM writes WHERE idx = -1
                     GROUP BY thread_id ORDER BY max({self._write_id}) DESC LIMIT ?"""
        with self._file.connect() as connection:
            return [thread for (thread,) in _select(connection, errors, limit)] if self._has_writes else []

    def recent_threads(self, limit: int) -> list[str]:
        latest = f"""{_EACH_THREAD.format("CAST(id AS TEXT)")}
                     ORDER BY (SELECT max({self._id}) {_ITS_CHECKPOINTS} AND {self._namespace} = '') DESC LIMIT ?"""
        with self._file.connect() as connection:
            return [thread for (thread,) in _select(connection, latest, limit)]

    def deleted_before(self, thread_id: str) -> int | None:
        """Rows are numbered from 1, so each gap is a deleted one, or one that was saved again."""
        gaps = """SELECT last - (SELECT count(*) FROM checkpoints WHERE +rowid <= last)
                  FROM (SELECT max(rowid) AS last FROM checkpoints WHERE thread_id = ?)"""
        with self._file.connect() as connection, suppress(sqlite3.DatabaseError, UnicodeEncodeError):
            (deleted,) = connection.execute(gaps, (thread_id,)).fetchone()
            return deleted if deleted or connection.execute(_IS_AS_WRITTEN).fetchone()[0] else None
        return None

    def for_scan(self) -> Source:
        scanned = copy(self)
        scanned._file = self._file.pinned()
        return scanned

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        with self._file.connect() as connection:
            for thread in thread_ids:
                yield thread, self._rows(connection, thread)

    def _rows(self, connection: sqlite3.Connection, thread: str) -> Iterator[Row]:
        # One short transaction a thread: a long one would stop a live writer from truncating its log.
        connection.execute("BEGIN")
        try:
            yield from map(_as_checkpoint, _select(connection, self._checkpoints, thread))
            if self._has_writes:
                yield from map(_as_write, _select(connection, self._writes, thread))
        except sqlite3.Error as error:
            raise self._file.explain(error) from error
        finally:
            with suppress(sqlite3.ProgrammingError):  # it is closed already, if the reader gave up part-way
                connection.rollback()

    def encrypted_sample(self) -> list[tuple[str, bytes]]:
        if not self._tagged:
            return []
        ends = """SELECT type, CAST(checkpoint AS BLOB) FROM checkpoints WHERE type LIKE '%+%'
                  AND rowid IN (SELECT rowid FROM checkpoints ORDER BY rowid {} LIMIT 3)"""
        with self._file.connect() as connection:
            try:
                return [row for order in ("ASC", "DESC") for row in connection.execute(ends.format(order))]
            except sqlite3.DatabaseError:
                return []  # damage is reported for the threads that it touches


def _select(connection: sqlite3.Connection, query: str, *parameters: Any) -> Iterator[Any]:
    """Forgiving bad text takes a third of a read's time, so it starts only at a row that needs it."""
    connection.text_factory, done = str, 0
    try:
        for row in connection.execute(query, parameters):
            yield row
            done += 1
    except sqlite3.OperationalError as error:
        if "UTF-8" not in str(error):
            raise
        connection.text_factory = forgiving_text
        yield from islice(connection.execute(query, parameters), done, None)
