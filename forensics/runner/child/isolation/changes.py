"""What a view has changed, as plain data that a person can read and that is equal for two runs that did the same."""

import hashlib
import math
import os
import re
import sqlite3
import stat
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from .calls import read_place
from .databases import quoted, read_only, reader
from .view import View, filled, hole_in, kind, real

_LONGEST_TEXT, _PIECE = 100_000, 1 << 20  # bytes
_MOST_ROWS = 200
_SQLITE = b"SQLite format 3\0"


def changed_paths(before: View, after: View) -> list[str]:
    """The paths whose place differs. Their content may still be the same."""
    return [path for top in list(after.top.inside) for path in _changed_below(before, after, top)]


def _changed_below(before: View, after: View, path: str) -> Iterator[str]:
    names = set(after.node(path).inside)
    if before.locate(path) != after.locate(path):
        yield path
        for view in (before, after):
            if kind(view.locate(path)) == stat.S_IFDIR and real.access(view.locate(path), os.R_OK):
                names.update(view.names(path))
    for name in sorted(names):
        yield from _changed_below(before, after, os.path.join(path, name))


def describe(old: str, new: str) -> dict[str, Any]:
    """How the second place differs from the first. It is empty if they hold the same."""
    was, now = kind(old), kind(new)
    if not now:
        return {"deleted": True} if was else {}
    if now == stat.S_IFLNK:
        return {} if was == now and real.readlink(old) == real.readlink(new) else {"link": real.readlink(new)}
    if now == stat.S_IFREG:
        change = _file_change(old if was == now else None, new)
    else:
        change = {} if was == now else {"folder" if now == stat.S_IFDIR else "special": True}
    return change | _mode_change(old, new) if was == now else change


def _mode_change(old: str, new: str) -> dict[str, Any]:
    mode = real.stat(new).st_mode
    return {} if mode == real.stat(old).st_mode else {"mode": f"{stat.S_IMODE(mode):o}"}


def _file_change(old: str | None, new: str) -> dict[str, Any]:
    if unchanged := hole_in(new, old):
        with read_place(new) as file:
            file.seek(unchanged)
            return _content(file, "appended") if file.peek(1) else {}
    if _is_database(filled(new)):
        try:
            return _database_change(old if old and _is_database(filled(old)) else None, new)
        except sqlite3.Error:
            pass  # it is damaged or locked, so its bytes are all that can be told
    with read_place(new) as file:
        if old is not None and _begins_with(file, filled(old)):
            if not file.peek(1):
                return {}
            if file.tell():
                return _content(file, "appended")
        file.seek(0)
        return _content(file, "text")


def _begins_with(file: IO[bytes], place: str) -> bool:
    with read_place(place) as start:
        return all(piece == file.read(len(piece)) for piece in iter(lambda: start.read(_PIECE), b""))


def _content(file: IO[bytes], label: str) -> dict[str, Any]:
    """The rest of a file: its text, or else its size and hash."""
    first = file.read(_LONGEST_TEXT + 1)
    if len(first) <= _LONGEST_TEXT and b"\0" not in first:
        try:
            return {label: first.decode()}
        except UnicodeDecodeError:
            pass
    digest, size = hashlib.sha256(first), len(first)
    while piece := file.read(_PIECE):
        digest.update(piece)
        size += len(piece)
    summary = {"bytes": size, "sha256": digest.hexdigest()}
    return summary if label == "text" else {label: summary}


def _is_database(place: str) -> bool:
    with read_place(place) as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _database_change(old: str | None, new: str) -> dict[str, Any]:
    with reader(new) as connection:
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        connection.execute("ATTACH ? AS old", [read_only(old) if old else ":memory:"])
        was, now = _schema(connection, "old"), _schema(connection, "main")
        tables = {name: _row_change(connection, name, was, now) for name in sorted(was.tables | now.tables)}
    schema = _unless_empty(
        added=sorted(now.statements - was.statements), removed=sorted(was.statements - now.statements)
    )
    return _unless_empty(tables=_unless_empty(**tables), schema=schema)


class _Schema(NamedTuple):
    statements: set[str]
    tables: dict[str, str]  # the statement that made each table that stores rows


def _schema(connection: sqlite3.Connection, side: str) -> _Schema:
    query = f"SELECT name, sql, type = 'table' AND rootpage FROM {side}.sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    rows = connection.execute(query).fetchall()
    return _Schema({sql for _, sql, _ in rows}, {name: sql for name, sql, has_rows in rows if has_rows})


def _row_change(connection: sqlite3.Connection, name: str, was: _Schema, now: _Schema) -> dict[str, Any]:
    sql = now.tables.get(name, "")
    has_same_ids = was.tables.get(name) == sql and not re.search(r"WITHOUT\s+ROWID", sql, re.IGNORECASE)
    before = _rows(connection, name, "old", "main" if has_same_ids else None) if name in was.tables else Counter()
    after = _rows(connection, name, "main", "old" if has_same_ids else None) if name in now.tables else Counter()
    return _unless_empty(added=_listed(after - before), removed=_listed(before - after))


def _rows(connection: sqlite3.Connection, name: str, side: str, other: str | None) -> Counter[Any]:
    """A table's rows, without those that the other side has under the same id, which SQLite finds far sooner."""
    query = f"SELECT * FROM {side}.{quoted(name)} a"
    columns = tuple(column[0] for column in connection.execute(f"{query} LIMIT 0").description)
    if other:
        same = (
            f"a.{one} IS b.{one} COLLATE BINARY AND typeof(a.{one}) = typeof(b.{one})" for one in map(quoted, columns)
        )
        twin = f"SELECT 1 FROM {other}.{quoted(name)} b WHERE a._rowid_ = b._rowid_ AND {' AND '.join(same)}"
        query += f" WHERE NOT EXISTS ({twin})"
    # With their types, since Python takes 1 and 1.0 for the same.
    return Counter((columns, row, tuple(map(type, row))) for row in connection.execute(query))


def _listed(rows: Counter[Any]) -> Any:
    listed = sorted((dict(zip(names, map(_plain, row), strict=True)) for names, row, _ in rows.elements()), key=repr)
    if len(listed) <= _MOST_ROWS:
        return listed
    return {"rows": len(listed), "sha256": hashlib.sha256(ascii(listed).encode()).hexdigest()}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"bytes": len(value), "sha256": hashlib.sha256(value).hexdigest()}
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _unless_empty(**parts: Any) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}
