"""What a view has changed, as plain data that a person can read and that is equal for two runs that did the same."""

import hashlib
import itertools
import math
import os
import sqlite3
import stat
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from .calls import read_place
from .databases import quoted, reader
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
    with reader(old) as before, reader(new) as after:
        for connection in (before, after):
            connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        schemas = [_schema(connection) for connection in (before, after)]
        tables = {}
        for name in sorted({name for schema in schemas for name, (_, has_rows) in schema.items() if has_rows}):
            if change := _row_change(_rows(before, schemas[0], name), _rows(after, schemas[1], name)):
                tables[name] = change
    was, now = ({sql for sql, _ in schema.values()} for schema in schemas)
    schema = _unless_empty(added=sorted(now - was), removed=sorted(was - now))
    return _unless_empty(tables=tables, schema=schema)


def _schema(connection: sqlite3.Connection) -> dict[str, tuple[str, bool]]:
    """By name: the statement that made it, and whether it stores rows."""
    query = "SELECT name, sql, type = 'table' AND rootpage FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    return {name: (sql, has_rows) for name, sql, has_rows in connection.execute(query)}


def _rows(connection: sqlite3.Connection, schema: dict[str, tuple[str, bool]], name: str) -> Iterator[Any]:
    """Each with its columns' names, and its values' types, since Python takes 1 and 1.0 for the same."""
    if name in schema and schema[name][1]:
        cursor = connection.execute(f"SELECT * FROM {quoted(name)}")
        columns = tuple(column[0] for column in cursor.description)
        yield from ((columns, row, tuple(map(type, row))) for row in cursor)


def _row_change(before: Iterator[Any], after: Iterator[Any]) -> dict[str, Any]:
    """Both come in stored order, so equal rows soon cancel out, and only the changed ones are held."""
    balance: Counter[Any] = Counter()
    for old, new in itertools.zip_longest(before, after):
        if old != new:
            for row, step in ((old, -1), (new, 1)):
                balance[row] += step
                if row is None or not balance[row]:
                    del balance[row]
    return _unless_empty(added=_listed(+balance), removed=_listed(-balance))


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
