"""SQLite files written by SqliteSaver, in Python or JS, from langgraph 0.1 on."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from forensics.core.errors import SourceError
from forensics.sources.rows import CheckpointRow, Row, Source, ThreadFilter, ThreadHead, WriteRow
from forensics.sources.sqlite_file import SqliteFile

_LOST_LOG = (
    "This file uses a write-ahead log and has none beside it. That is normal once its writer has closed; "
    "if it was copied while in use, copy its -wal file too, or the newest rows are missing."
)


class SqliteSource(Source):
    def __init__(self, path: Path) -> None:
        self.path: Path | None = path
        self.label = path.name
        self.identity = str(path)
        self._file = SqliteFile(path)
        self.notices: tuple[str, ...] = (_LOST_LOG,) if self._file.may_have_lost_its_log() else ()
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
        self._checkpoints = f"""
            SELECT coalesce({self._namespace}, ''), CAST({self._id} AS TEXT),
                   nullif(CAST({pick(checkpoints, "parent_checkpoint_id", "parent_ts")} AS TEXT), ''),
                   coalesce(CAST({pick(checkpoints, "type")} AS TEXT), ''), coalesce(CAST(checkpoint AS BLOB), x''),
                   coalesce(CAST({pick(checkpoints, "metadata")} AS BLOB), x'')
            FROM checkpoints WHERE thread_id = ?"""
        self._writes = f"""
            SELECT coalesce({self._write_namespace}, ''), CAST({self._write_id} AS TEXT), CAST(task_id AS TEXT),
                   coalesce(CAST({pick(writes, "task_path")} AS TEXT), ''), CAST(idx AS INTEGER),
                   CAST(channel AS TEXT), coalesce(CAST({pick(writes, "type")} AS TEXT), ''),
                   coalesce(CAST(value AS BLOB), x'')
            FROM writes WHERE thread_id = ?"""
        self._has_writes = {"task_id", "channel", "value"} <= writes
        self._tagged = "type" in checkpoints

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
        with self._file.connect() as connection:
            return [str(thread) for (thread,) in connection.execute("SELECT DISTINCT thread_id FROM checkpoints")]

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]:
        # Only key columns are named, so this reads the index and no blob.
        heads = f"""SELECT thread_id, count(*), max(CASE WHEN {self._namespace} = '' THEN {self._id} END)
                    FROM checkpoints GROUP BY thread_id"""
        checkpoint = f"{self._checkpoints} AND {self._namespace} = '' AND {self._id} = ?"
        writes = f"{self._writes} AND {self._write_namespace} = '' AND {self._write_id} = ?"
        with self._file.connect() as connection:
            for thread, count, latest in connection.execute(heads).fetchall():
                if thread_filter.contains.lower() not in str(thread).lower():
                    continue
                rows: list[Row] = []
                try:
                    rows += map(CheckpointRow._make, connection.execute(checkpoint, (thread, latest)))
                    if self._has_writes:
                        rows += map(WriteRow._make, connection.execute(writes, (thread, latest)))
                except sqlite3.DatabaseError:
                    rows = []  # a damaged page; the caller reports it for this thread alone
                yield ThreadHead(str(thread), count, rows)

    def thread_revisions(self, thread_ids: Sequence[str]) -> dict[str, str] | None:
        return None  # SQLite keeps no row versions

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        with self._file.connect() as connection:
            for thread in thread_ids:
                yield thread, self._rows(connection, thread)

    def _rows(self, connection: sqlite3.Connection, thread: str) -> Iterator[Row]:
        # One short transaction a thread: a long one would stop a live writer from truncating its log.
        connection.execute("BEGIN")
        try:
            order = f"checkpoint_ns, {self._id}" if self._namespace != "''" else self._id
            yield from map(CheckpointRow._make, connection.execute(f"{self._checkpoints} ORDER BY {order}", (thread,)))
            if self._has_writes:
                yield from map(WriteRow._make, connection.execute(self._writes, (thread,)))
        except sqlite3.Error as error:
            raise self._file.explain(error) from error
        finally:
            connection.rollback()

    def field_sizes(self) -> dict[str, int] | None:
        return None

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
