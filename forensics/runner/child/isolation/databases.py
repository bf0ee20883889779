"""SQLite files in a view: how to read one where it lies without a trace, and how to copy it when it is written to."""

import contextlib
import itertools
import os
import shutil
import sqlite3
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlencode, urlsplit

from .calls import read_place, resolve
from .view import current, filled, is_inside, kind, real, require_room

RealConnection = sqlite3.Connection
covers: list[Callable[[str], bool]] = []  # holds the test of whether a file must be kept from change
# A database that a run has written to is copied once, and later runs start from that: the agent may be live.
_snapshots: dict[str, str] = {}
_numbers = itertools.count()


class Database:
    """A database, as a connection or an ATTACH names it."""

    def __init__(self, name: Any, *, is_uri: bool) -> None:
        self.name = os.fsdecode(name)
        given, self._query = _parse(self.name, is_uri=is_uri)
        self._path = given and resolve(given)
        self.is_covered = bool(self._path) and covers[0](str(self._path))
        self.journal_mode = ""  # one that was asked for before there was a copy

    def place(self) -> str | None:
        return current[0].locate(self._path) if self._path and self.is_covered else None

    def needs_copy(self) -> bool:
        """Whether it must be copied before it is written to."""
        place = self.place()
        is_shared = place is not None and bool(kind(place)) and not current[0].is_private(place)
        return is_shared and self._query.get("mode") != "ro"

    def uri(self) -> str:
        if not (self._path and self.is_covered):
            return _uri(self._path, **self._query) if self._path else self.name
        view = current[0]
        if not kind(view.locate(self._path)):
            with contextlib.suppress(OSError):  # SQLite has its own error for a folder that is not there
                view.create(self._path)
        place = view.locate(self._path)
        return _uri(filled(place), **self._query) if view.is_private(place) else read_only(place)

    def copy(self) -> None:
        if not (self._path and self.needs_copy()):
            return
        view = current[0]
        place, copy = view.locate(self._path), view.unused_place()
        if place not in _snapshots and not is_inside(place, view.store):
            _back_up(place, snapshot := _snapshot_place())
            _snapshots.setdefault(place, snapshot)
        _back_up(place, copy, self.journal_mode)
        real.chmod(copy, real.stat(place).st_mode)
        view.node(self._path).place = copy


def reader(place: str) -> "contextlib.closing[sqlite3.Connection]":
    return contextlib.closing(RealConnection(read_only(place), uri=True))


def files_written(name: str) -> list[str]:
    """The file that a connection to this name could write to, if any."""
    path, query = _parse(name, is_uri=True)
    return [path] if path and query.get("mode") != "ro" and "immutable" not in query else []


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _parse(name: str, *, is_uri: bool) -> tuple[str | None, dict[str, str]]:
    """The file that a name stands for, or None if the database is in memory, and the options in a URI."""
    query = {}
    if is_uri and name.startswith("file:"):
        parts = urlsplit(name)
        name, query = os.fsdecode(unquote_to_bytes(parts.path)), dict(parse_qsl(parts.query))
        name = name[1:] if os.name == "nt" and name[2:3] == ":" else name
    is_in_memory = name in ("", ":memory:") or query.get("mode") == "memory" or query.get("vfs") == "memdb"
    return None if is_in_memory else name, query


def _uri(place: str, **query: str) -> str:
    return f"file:{quote(os.fsencode(place))}?{urlencode(query)}"


def read_only(place: str) -> str:
    """A URI under which SQLite neither writes the database nor makes a file beside it, as `mode=ro` can."""
    place = _snapshots.get(place) or filled(place)
    if current[0].is_private(place) or not _is_wal(place):
        return _uri(place, mode="ro")
    if not kind(f"{place}-wal"):
        return _uri(place, immutable="1")
    if kind(f"{place}-shm"):
        return _uri(place, mode="ro", readonly_shm="1")
    _snapshots[place] = copy = _snapshot_place()  # SQLite must build the log's index, so it needs a copy
    for suffix in ("", "-wal"):
        shutil.copyfile(place + suffix, copy + suffix)
    return _uri(copy, mode="ro")


def _is_wal(place: str) -> bool:
    with contextlib.suppress(OSError), read_place(place) as file:
        return file.read(19)[18:] == b"\x02"
    return False


def _snapshot_place() -> str:
    return os.path.join(current[0].store, f"snapshot-{next(_numbers)}")


def _back_up(place: str, copy: str, journal_mode: str = "") -> None:
    require_room(real.stat(place).st_size, place, copy)
    with reader(place) as source, contextlib.closing(RealConnection(_uri(copy), uri=True)) as target:
        target.execute("PRAGMA synchronous = OFF")
        source.backup(target)
        if journal_mode:
            target.execute(f"PRAGMA journal_mode = {journal_mode}")
