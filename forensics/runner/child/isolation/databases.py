"""SQLite, which opens its files in C, and so needs a connection class that follows the view in force.

A connection reads a file where it lies, and cannot write there. When SQLite says so, the file is copied into the
view, the connection is opened again on the copy, and the statement runs again. A run that only reads copies nothing.
"""

import contextlib
import functools
import os
import re
import shutil
import sqlite3
import sqlite3.dbapi2
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlencode, urlsplit

from .calls import resolve
from .refusals import refuse_write
from .view import current, filled, kind, lock, real

_Connection, _Cursor = sqlite3.Connection, sqlite3.Cursor
_GAP = r"(?:[\s;]|--[^\n]*(?:\n|$)|/\*(?:(?!\*/).)*\*/)*"
_FIRST_WORD = re.compile(rf"{_GAP}(\w*)", re.S)
_ATTACH = re.compile(rf"{_GAP}ATTACH\s*(?:DATABASE\b)?(.+)\bAS\s*([^;]+){_GAP}", re.I | re.S)
_VACUUM_INTO = re.compile(r"(.+?\bINTO\b)(.+)", re.I | re.S)
_JOURNAL = re.compile(rf"{_GAP}PRAGMA\s+(?:main\.)?journal_mode\s*[=(]\s*['\"]?(\w+)", re.I | re.S)
_PRAGMAS = ("foreign_keys", "busy_timeout", "recursive_triggers", "query_only", "ignore_check_constraints")
_SETTERS = ("create_function", "create_aggregate", "create_collation", "create_window_function", "setlimit")
_SETTERS += ("set_authorizer", "set_trace_callback", "enable_load_extension", "load_extension")  # type: ignore[assignment]
_snapshots: dict[str, str] = {}  # a copy of each database that a run has written to, since the agent may be live
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
is_covered: list[Callable[[str], bool]] = []  # holds the test of whether a file is to be kept from change


def install(covers: Callable[[str], bool]) -> None:
    is_covered[:] = [covers]
    for name in filter(functools.partial(hasattr, _Connection), _SETTERS):
        setattr(Connection, name, _remembered(getattr(_Connection, name)))
    for module in (sqlite3, sqlite3.dbapi2, sys.modules["_sqlite3"]):
        vars(module).update(connect=connect, Connection=Connection, Cursor=Cursor)


def commit_all() -> None:
    """What the import left uncommitted is part of what every run starts from."""
    for connection in list(_connections):
        with contextlib.suppress(sqlite3.Error):  # it is closed, or belongs to another thread
            connection.commit()


def connect(database: Any, *args: Any, **options: Any) -> Any:
    factory = args[4] if len(args) > 4 else options.get("factory", Connection)
    return factory(database, *args, **options)


def _parse(name: str, *, is_uri: bool) -> tuple[str | None, dict[str, str]]:
    """The file that a name stands for, or None if the database is in memory, and the options in a URI."""
    query = {}
    if is_uri and name.startswith("file:"):
        parts = urlsplit(name)
        name, query = os.fsdecode(unquote_to_bytes(parts.path)), dict(parse_qsl(parts.query))
        name = name[1:] if os.name == "nt" and name[2:3] == ":" else name
    is_in_memory = name in ("", ":memory:") or query.get("mode") == "memory" or query.get("vfs") == "memdb"
    return None if is_in_memory else name, query


def _read_only(place: str) -> str:
    """A URI under which SQLite reads a database, and neither writes nor makes any file beside it."""
    place = _snapshots.get(place) or filled(place)
    if current[0].is_direct(place) or not _is_wal(place):
        return _uri(place, mode="ro")
    if not kind(f"{place}-wal"):
        return _uri(place, immutable="1")
    if kind(f"{place}-shm"):
        return _uri(place, mode="ro", readonly_shm="1")
    _snapshots[place] = copy = _snapshot_place()  # SQLite must build the log's index, so it needs a copy
    for suffix in ("", "-wal"):
        shutil.copyfile(place + suffix, copy + suffix)
    return _uri(copy, mode="ro")


def reader(place: str | None) -> "contextlib.closing[sqlite3.Connection]":
    """A connection that reads a place. With none, it is to an empty database."""
    return contextlib.closing(_Connection(_read_only(place) if place else ":memory:", uri=True))


def files_written(name: str) -> list[str]:
    """The file that a connection to this name could write to, if any."""
    path, query = _parse(name, is_uri=True)
    return [path] if path and query.get("mode") != "ro" and "immutable" not in query else []


def _is_wal(place: str) -> bool:
    with contextlib.suppress(OSError), open(real.open(place, os.O_RDONLY), "rb") as file:
        return file.read(19)[18:] == b"\x02"
    return False


def _uri(place: str, **query: str) -> str:
    return f"file:{quote(os.fsencode(place))}?{urlencode(query)}"


def _snapshot_place() -> str:
    return os.path.join(current[0].store, f"snapshot-{len(_snapshots)}")


def _back_up(place: str, copy: str) -> None:
    with reader(place) as source, contextlib.closing(_Connection(_uri(copy), uri=True)) as target:
        source.backup(target)


class _File:
    """A database as a connection or an ATTACH names it."""

    def __init__(self, name: Any, *, is_uri: bool) -> None:
        name = os.fsdecode(name)
        given, self.query = _parse(name, is_uri=is_uri)
        path = given and resolve(given)
        self.path = path if path and is_covered[0](path) else None  # None if it needs no copy
        self._unchanged = _uri(path, **self.query) if path else name

    def place(self) -> str | None:
        return self.path and current[0].locate(self.path)

    def is_shared(self) -> bool:
        """Whether it must be copied before it is written to."""
        place = self.place()
        return bool(place and not current[0].is_direct(place) and self.query.get("mode") != "ro")

    def uri(self) -> str:
        if self.path is None:
            return self._unchanged
        view = current[0]
        if not kind(view.locate(self.path)):
            with contextlib.suppress(OSError):  # SQLite has its own error for a folder that is not there
                view.create(self.path)
        place = view.locate(self.path)
        return _uri(filled(place), **self.query) if view.is_direct(place) else _read_only(place)

    def copy(self) -> None:
        if not (self.path and self.is_shared()):
            return
        view = current[0]
        place, copy = view.locate(self.path), view.unused_place()
        if place not in _snapshots:
            _back_up(place, snapshot := _snapshot_place())
            _snapshots.setdefault(place, snapshot)
        _back_up(place, copy)
        real.chmod(copy, real.stat(place).st_mode)
        view.node(self.path).place = copy


class Connection(sqlite3.Connection):
    def __init__(self, database: Any, *args: Any, **options: Any) -> None:
        names = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory", "cached_statements")
        self.__options = dict(zip((*names, "uri"), args, strict=False)) | options
        self.__attached: dict[str, _File] = {}
        self.__settings: list[Callable[[], Any]] = []
        self.__first_session: list[tuple[str, list[Any]]] | None = None
        with lock:
            self.__main = _File(database, is_uri=self.__options.pop("uri", False) or _reads_uris())
            super().__init__(self.__main.uri(), uri=True, **self.__options)
            self.__view, self.__places = current[0], self.__locate()
        _connections.add(self)

    def __locate(self) -> list[str | None]:
        return [file.place() for file in (self.__main, *self.__attached.values())]

    def __sql(self, sql: str, parameters: Any = ()) -> list[Any]:
        cursor = _Cursor(self)
        return cursor.execute(sql, parameters).fetchall()

    def _follow(self, *, to_write: bool = False) -> None:
        """Open the files again, if the view in force holds any of them in another place."""
        _Cursor(self).close()  # raises as SQLite would, if it is closed or belongs to another thread
        with lock:
            if to_write:
                for file in (self.__main, *self.__attached.values()):
                    file.copy()
            if self.__places != self.__locate():
                self.__reopen(is_same_run=self.__view is current[0])
            self.__view, self.__places = current[0], self.__locate()

    def __reopen(self, *, is_same_run: bool) -> None:
        had_begun = self.in_transaction and is_same_run
        kept = {name: getattr(self, name) for name in ("row_factory", "text_factory", "isolation_level")}
        self.text_factory = str
        if self.in_transaction:
            self.__sql("COMMIT" if is_same_run else "ROLLBACK")
        if self.__main.path:
            session = self.__session()
            if not is_same_run:
                session = self.__first_session = self.__first_session or session
            attributes = dict(vars(self))
            try:
                super().__init__(self.__main.uri(), uri=True, **self.__options)
            finally:
                vars(self).update(attributes)  # which `__init__` clears
            self.__restore(session)
        else:  # opening it again would lose what it holds in memory
            for name in self.__attached:
                self.__sql("DETACH ?", [name])
            self.__attach_all()
        for name, value in kept.items():
            setattr(self, name, value)
        if had_begun and not self.in_transaction:
            self.__sql("BEGIN")

    def __session(self) -> list[tuple[str, list[Any]]]:
        """The statements, each with its rows, that give a new connection our settings and temporary tables."""
        steps: list[tuple[str, list[Any]]] = []
        for what, name, sql in self.__sql("SELECT type, name, sql FROM sqlite_temp_master WHERE sql NOTNULL"):
            steps.append((sql if what == "index" else sql.replace("CREATE", "CREATE TEMP", 1), [()]))
            if what == "table" and (rows := self.__sql(f"SELECT * FROM temp.{quoted(name)}")):
                steps.append((f"INSERT INTO temp.{quoted(name)} VALUES ({','.join('?' * len(rows[0]))})", rows))
        return steps + [(f"PRAGMA {name} = {self.__sql(f'PRAGMA {name}')[0][0]}", [()]) for name in _PRAGMAS]

    def __restore(self, session: list[tuple[str, list[Any]]]) -> None:
        self.isolation_level = None
        if self.in_transaction:  # with `autocommit=False`, there always is one
            self.__sql("COMMIT")
        self.__attach_all()
        for setting in self.__settings:
            setting()
        for sql, rows in session:
            for row in rows:
                self.__sql(sql, row)

    def __attach_all(self) -> None:
        for name, file in self.__attached.items():
            self.__sql("ATTACH ? AS ?", [file.uri(), name])

    def _remember(self, setting: Callable[[], Any]) -> None:
        self.__settings.append(setting)

    def _run(self, run: Callable[[str, Any], Any], sql: str, parameters: Any) -> Any:
        """Run one statement, on the files as the view in force has them."""
        word = _FIRST_WORD.match(sql)[1].upper()  # type: ignore[index]
        self._follow(to_write=word == "SAVEPOINT")  # a savepoint would be lost by opening the file again
        if word == "ATTACH":
            return self.__attach(run, sql, parameters)
        if word == "VACUUM" and (into := _VACUUM_INTO.fullmatch(sql)):
            with lock:
                return run(f"{into[1]} ?", [self.__file(into[2], parameters, to_write=True).uri()])
        if self.__main.is_shared() and (journal := _JOURNAL.match(sql)):  # most connections begin so, and only read
            return run("SELECT ? AS journal_mode", [journal[1].lower()])
        try:
            result = run(sql, parameters)
        except sqlite3.OperationalError as error:
            if "readonly database" not in str(error):
                raise
        else:
            if word == "DETACH":
                left = {row[1] for row in self.__sql("PRAGMA database_list")}
                self.__attached = {name: file for name, file in self.__attached.items() if name in left}
                self.__places = self.__locate()
            return result
        self._follow(to_write=True)
        return run(sql, parameters)

    def __file(self, expression: str, parameters: Any, *, to_write: bool = False) -> _File:
        file = _File(self.__sql(f"SELECT {expression}", parameters)[0][0], is_uri=True)
        if to_write:
            file.copy()
        return file

    def __attach(self, run: Callable[[str, Any], Any], sql: str, parameters: Any) -> Any:
        parts = _ATTACH.fullmatch(sql) or refuse_write("the file of an ATTACH statement")
        name = parts[2].split("--")[0].strip().strip("\"'`[]")
        alias = name if name.startswith(("?", ":", "@", "$")) else "NULL"
        ((given, bound),) = self.__sql(f"SELECT {parts[1]}, {alias}", parameters)
        with lock:
            file = _File(given, is_uri=True)
            result = run("ATTACH ? AS ?", [file.uri(), bound or name])
            self.__attached[bound or name] = file
            self.__places = self.__locate()
        return result

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or Cursor)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return Connection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return Connection.cursor(self).executemany(sql, parameters)

    def executescript(self, script: str, /) -> Any:
        return Connection.cursor(self).executescript(script)

    def backup(self, target: Any, **options: Any) -> None:
        self._follow()
        target._follow(to_write=True)
        super().backup(target, **options)

    def blobopen(self, *args: Any, **options: Any) -> Any:
        self._follow(to_write=not options.get("readonly"))
        return super().blobopen(*args, **options)


class Cursor(sqlite3.Cursor):
    connection: Any

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.connection._run(super().execute, sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return self.connection._run(super().executemany, sql, list(parameters))

    def executescript(self, script: str, /) -> Any:
        """One statement at a time, so that none runs twice when a later one needs the copy."""
        self.connection._follow()
        super().executescript("")  # which commits, where a script would
        for statement in _statements(script):
            self.connection._run(self.__run_in_script, statement, ())
        return self

    def __run_in_script(self, sql: str, parameters: Any) -> None:
        connection = self.connection
        if connection.in_transaction:  # the script began it, and `executescript` would commit
            super().execute(sql, parameters).fetchall()
        else:
            super().execute(sql, parameters) if parameters else super().executescript(sql)


def _statements(script: str) -> Iterator[str]:
    start = 0
    for semicolon in re.finditer(";", script):
        if sqlite3.complete_statement(script[start : semicolon.end()]):
            yield script[start : semicolon.end()]
            start = semicolon.end()
    yield script[start:]


def _remembered(method: Any) -> Any:
    def call(self: Connection, *args: Any, **options: Any) -> Any:
        result = method(self, *args, **options)
        connection = weakref.ref(self)  # so that it still closes as soon as the user's code drops it
        self._remember(lambda: method(connection(), *args, **options))
        return result

    return call


@functools.cache
def _reads_uris() -> bool:
    """Some builds of SQLite take `file:` for a URI without being asked to."""
    with contextlib.closing(_Connection(":memory:")) as connection:
        return ("USE_URI",) in connection.execute("PRAGMA compile_options")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
