"""SQLite opens its files in C, so its connections are replaced by ones that follow the view in force.

A connection reads a file where it lies, and cannot write there. When SQLite says so, the file is copied into the view,
the connection is opened again on the copy, and the statement runs again. A run that only reads copies nothing.
"""

import contextlib
import functools
import re
import sqlite3
import sqlite3.dbapi2
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .databases import Database, RealConnection, covers, quoted
from .refusals import refuse_write
from .view import current, lock

_RealCursor = sqlite3.Cursor
_GAP = r"(?:[\s;]|--[^\n]*(?:\n|$)|/\*(?:(?!\*/).)*\*/)*"
_FIRST_WORD = re.compile(rf"{_GAP}(\w*)", re.S)
_LOCKS = re.compile(rf"{_GAP}(SAVEPOINT|BEGIN\s+(IMMEDIATE|EXCLUSIVE))", re.I | re.S)  # lost by opening a file again
_ATTACH = re.compile(rf"{_GAP}ATTACH\s*(?:DATABASE\b)?(.+)\bAS\s*(\"[^\"]+\"|'[^']+'|[^\s;]+){_GAP}", re.I | re.S)
_VACUUM_INTO = re.compile(rf"({_GAP}VACUUM.+?INTO)\b(.+)", re.I | re.S)
_JOURNAL_MODE = re.compile(rf"{_GAP}PRAGMA\s+(?:main\.)?journal_mode\s*[=(]\s*['\"]?(\w+)", re.I | re.S)
_ARGUMENTS = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory", "cached_statements", "uri")
# What a connection must be given again when it is opened again.
_ATTRIBUTES = ("row_factory", "text_factory", "isolation_level")
_PRAGMAS = ("foreign_keys", "busy_timeout", "recursive_triggers", "ignore_check_constraints", "query_only")
_SETTERS = (
    *("create_function", "create_aggregate", "create_collation", "create_window_function", "setlimit"),
    *("set_authorizer", "set_trace_callback", "enable_load_extension", "load_extension"),
)
_followers: "weakref.WeakKeyDictionary[Any, _Follower]" = weakref.WeakKeyDictionary()
Run = Callable[[str, Any], Any]
Session = list[tuple[str, Any]]  # statements, with their parameters


def install(is_covered: Callable[[str], bool]) -> None:
    """Replace sqlite3's connections. `is_covered` says whether the database at a path is copied before a write."""
    covers[:] = [is_covered]
    for name in _SETTERS:
        if hasattr(RealConnection, name):
            setattr(Connection, name, _remembered(getattr(RealConnection, name)))
    for name in ("commit", "rollback", "close", "__enter__", "__exit__"):
        setattr(Connection, name, _in_turn(getattr(RealConnection, name)))
    for name in ("fetchone", "fetchmany", "fetchall", "close", "__next__"):
        setattr(Cursor, name, _in_turn(getattr(_RealCursor, name)))
    for module in (sqlite3, sqlite3.dbapi2, sys.modules["_sqlite3"]):
        vars(module).update(connect=connect, Connection=Connection, Cursor=Cursor)


def commit_all() -> None:
    """What the import left uncommitted is part of what every run starts from."""
    for connection in list(_followers):
        with contextlib.suppress(sqlite3.Error):  # it is closed, or belongs to another thread
            connection.commit()


def connect(database: Any, *args: Any, **options: Any) -> Any:
    factory = _named(args, options).get("factory", Connection)
    return factory(database, *args, **options)


class Connection(sqlite3.Connection):
    def __init__(self, database: Any, *args: Any, **options: Any) -> None:
        _followers[self] = _Follower(self, database, _named(args, options))

    def cursor(self, factory: Any = None) -> Any:
        with _followers[self].turn:
            return super().cursor(factory or Cursor)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return Connection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return Connection.cursor(self).executemany(sql, parameters)

    def executescript(self, script: str, /) -> Any:
        return Connection.cursor(self).executescript(script)

    def backup(self, target: Any, **options: Any) -> None:
        _followers[target].follow(to_write=True)
        _followers[self].follow()
        super().backup(target, **options)

    def blobopen(self, *args: Any, **options: Any) -> Any:
        _followers[self].follow(to_write=not options.get("readonly"))
        return super().blobopen(*args, **options)


class Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return _followers[self.connection].run(super().execute, sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Any:
        return _followers[self.connection].run(super().executemany, sql, list(parameters))

    def executescript(self, script: str, /) -> Any:
        """One statement at a time, so that none runs twice when a later one needs the copy."""
        follower = _followers[self.connection]
        with follower.turn:
            follower.follow()
            super().executescript("")  # which commits, where a script would
            for statement in _statements(script):
                follower.run(self._run_in_script, statement, ())
        return self

    def _run_in_script(self, sql: str, parameters: Any) -> None:
        if parameters or self.connection.in_transaction:  # which `executescript` would commit
            super().execute(sql, parameters).fetchall()
        else:
            super().executescript(sql)  # which, unlike `execute`, begins no transaction of its own


class _Follower:
    """Keeps one connection on the files of the view in force. It lives apart, since `__init__` clears a connection."""

    def __init__(self, connection: Any, database: Any, options: dict[str, Any]) -> None:
        self.turn = threading.RLock()  # no thread may use the connection while another opens it again
        self.settings: list[Callable[[Any], Any]] = []
        self._connection: Callable[[], Any] = weakref.ref(connection)
        self._options: Any = options | {"uri": True}
        self._attached: dict[str, Database] = {}
        self._cursors: weakref.WeakSet[Any] = weakref.WeakSet()
        self._first_session: Session | None = None
        self._first_content: sqlite3.Connection | None = None
        with lock:
            self._main = Database(database, is_uri=options.get("uri") or _always_reads_uris())
            RealConnection.__init__(connection, self._main.uri(), **self._options)
            self._view, self._places = current[0], self._locate()

    def run(self, run: Any, sql: str, parameters: Any) -> Any:
        """Run one statement. `run` is a method of the cursor."""
        sys.audit("forensics.sqlite")  # a replay notes which tasks use a database
        with self.turn:
            self.follow(to_write=bool(_LOCKS.match(sql)))
            self._cursors.add(run.__self__)
            special = self._special(sql)
            if special:
                return special(run, sql, parameters)
            try:
                return run(sql, parameters)
            except sqlite3.OperationalError as error:
                if "readonly database" not in str(error):
                    raise
            self.follow(to_write=True)
            return run(sql, parameters)

    def follow(self, *, to_write: bool = False) -> None:
        """Open the files again, if this is another run or they now lie elsewhere."""
        with self.turn, lock:
            RealConnection.cursor(self._connection())  # raises if it is closed, or belongs to another thread
            for database in self._databases() if to_write else ():
                database.copy()
            if self._view is not current[0] or self._places != self._locate():
                self._move(is_same_run=self._view is current[0])
            self._view, self._places = current[0], self._locate()

    def _databases(self) -> list[Database]:
        return [self._main, *self._attached.values()]

    def _locate(self) -> list[str | None]:
        return [database.place() for database in self._databases()]

    def _sql(self, sql: str, parameters: Any = ()) -> list[Any]:
        return _RealCursor(self._connection()).execute(sql, parameters).fetchall()

    def _move(self, *, is_same_run: bool) -> None:
        connection = self._connection()
        had_begun = connection.in_transaction and (is_same_run or getattr(connection, "autocommit", None) is False)
        kept = {name: getattr(connection, name) for name in _ATTRIBUTES}
        connection.text_factory = str
        self._end_transaction("COMMIT" if is_same_run else "ROLLBACK")
        if self._main.is_covered:
            self._reopen(is_same_run=is_same_run)
        else:
            self._reattach(is_same_run=is_same_run)
        for name, value in kept.items():
            setattr(connection, name, value)
        if had_begun:
            self._sql("BEGIN")

    def _end_transaction(self, sql: str) -> None:
        if self._connection().in_transaction:
            with contextlib.suppress(sqlite3.OperationalError):  # its journal went with the run that began it
                self._sql(sql)

    def _reopen(self, *, is_same_run: bool) -> None:
        """Connect the same object again. A new run gets the temporary tables and pragmas that the first began with."""
        connection = self._connection()
        if not is_same_run and self._first_session is None:
            self._first_session = self._session()
        session = self._session() if is_same_run else self._first_session
        # On Python 3.10, `__init__` leaves the old handle open. Close it, unless a cursor may still be reading rows.
        if not (is_same_run and any(cursor.description for cursor in self._cursors)):
            RealConnection.close(connection)
        attributes = dict(vars(connection))
        try:
            RealConnection.__init__(connection, self._main.uri(), **self._options | {"isolation_level": None})
        finally:
            vars(connection).update(attributes)
        self._end_transaction("COMMIT")  # with `autocommit=False`, it starts in one
        self._attach_all()
        for setting in self.settings:
            setting(connection)
        for sql, parameters in session or ():
            self._sql(sql, parameters)

    def _session(self) -> Session:
        """The statements that give a new connection the temporary tables and pragmas of this one."""
        steps: Session = []
        for what, name, sql in self._sql("SELECT type, name, sql FROM sqlite_temp_master WHERE sql NOTNULL"):
            steps.append((sql if what == "index" else sql.replace("CREATE", "CREATE TEMP", 1), ()))
            for row in self._sql(f"SELECT * FROM temp.{quoted(name)}") if what == "table" else ():
                steps.append((f"INSERT INTO temp.{quoted(name)} VALUES ({','.join('?' * len(row))})", row))
        return steps + [(f"PRAGMA {name} = {self._sql(f'PRAGMA {name}')[0][0]}", ()) for name in _PRAGMAS]

    def _reattach(self, *, is_same_run: bool) -> None:
        """For a connection to memory, which would lose its content if it were opened again."""
        for name, database in self._attached.items():
            if database.is_covered:
                self._sql("DETACH ?", [name])
                self._sql("ATTACH ? AS ?", [database.uri(), name])
        if is_same_run or self._main.name != ":memory:":
            return
        if self._first_content is None:
            self._first_content = RealConnection(":memory:", check_same_thread=False)
            RealConnection.backup(self._connection(), self._first_content)
        else:
            for cursor in list(self._cursors):  # rows that the last run left unread would keep it in use
                with contextlib.suppress(sqlite3.ProgrammingError):
                    cursor.fetchall()
            self._first_content.backup(self._connection())

    def _attach_all(self) -> None:
        for name, database in self._attached.items():
            self._sql("ATTACH ? AS ?", [database.uri(), name])

    def _special(self, sql: str) -> Callable[[Run, str, Any], Any] | None:
        """What runs a statement that names a file, or that would copy one for nothing."""
        if self._main.needs_copy() and _JOURNAL_MODE.match(sql):
            return self._put_off_journal_mode
        if _VACUUM_INTO.match(sql):
            return self._vacuum_into
        word = _FIRST_WORD.findall(sql[:10_000])[0].upper()
        return {"ATTACH": self._attach, "DETACH": self._detach}.get(word)

    def _put_off_journal_mode(self, run: Run, sql: str, parameters: Any) -> Any:
        self._main.journal_mode = _JOURNAL_MODE.findall(sql)[0].lower()
        return run("SELECT ? AS journal_mode", [self._main.journal_mode])

    def _vacuum_into(self, run: Run, sql: str, parameters: Any) -> Any:
        start, expression = _VACUUM_INTO.findall(sql)[0]
        with lock:
            target = Database(self._sql(f"SELECT {expression}", parameters)[0][0], is_uri=True)
            target.copy()
            uri = target.uri()
        return run(f"{start} ?", [uri])

    def _attach(self, run: Run, sql: str, parameters: Any) -> Any:
        expression, alias = (_ATTACH.fullmatch(sql) or refuse_write("the file of an ATTACH statement")).groups()
        if not alias.startswith(("?", ":", "@", "$", "'")):
            alias = "'" + alias.strip('"`[]').replace("'", "''") + "'"
        ((given, name),) = self._sql(f"SELECT {expression}, {alias}", parameters)
        with lock:
            database = Database(given, is_uri=True)
            result = run("ATTACH ? AS ?", [database.uri(), name])
            self._attached[name] = database
            self._places = self._locate()
        return result

    def _detach(self, run: Run, sql: str, parameters: Any) -> Any:
        result = run(sql, parameters)
        left = {name for _, name, _ in self._sql("PRAGMA database_list")}
        self._attached = {name: database for name, database in self._attached.items() if name in left}
        self._places = self._locate()
        return result


def _named(args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_ARGUMENTS, args, strict=False)) | options


def _statements(script: str) -> Iterator[str]:
    start = 0
    for semicolon in re.finditer(";", script):
        if sqlite3.complete_statement(script[start : semicolon.end()]):
            yield script[start : semicolon.end()]
            start = semicolon.end()
    yield script[start:]


def _remembered(method: Any) -> Any:
    def call(connection: Any, *args: Any, **options: Any) -> Any:
        with _followers[connection].turn:
            result = method(connection, *args, **options)
            _followers[connection].settings.append(lambda again: method(again, *args, **options))
        return result

    return call


def _in_turn(method: Any) -> Any:
    def call(owner: Any, *args: Any, **options: Any) -> Any:
        with _followers[owner.connection if isinstance(owner, Cursor) else owner].turn:
            return method(owner, *args, **options)

    return call


@functools.cache
def _always_reads_uris() -> bool:
    """Some builds of SQLite take `file:` for a URI without being asked to."""
    with contextlib.closing(RealConnection(":memory:")) as connection:
        return ("USE_URI",) in connection.execute("PRAGMA compile_options")
