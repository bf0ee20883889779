"""Turns what a user typed into a source. All SQL is in this package."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from forensics.config.servers import Server
from forensics.core.errors import SourceError
from forensics.sources.postgres_url import PostgresAddress, is_postgres, parse_address
from forensics.sources.rows import Source
from forensics.sources.schemes import driver, store_for
from forensics.sources.sqlite import SqliteSource
from forensics.sources.sqlite_file import MAGIC, start_of

_QUOTES = ("''", '""', "‘’", "“”", "``")
_URL = re.compile(r"([a-z][\w+.-]+)://", re.IGNORECASE)
_FILE_URL = re.compile(r"sqlite3?(?:\+\w+)?:|file:")


def open_source(
    location: str | os.PathLike[str], *, timeout_seconds: float = 120, servers: Sequence[Server] = ()
) -> Source:
    """Open a file, a folder, a URL, or `env:NAME` for a variable that holds one."""
    place = locate(location)
    source = _open_path(place) if isinstance(place, Path) else _open_url(place, timeout_seconds, servers)
    source.servers = servers
    return source


def _open_url(url: str, timeout_seconds: float, servers: Sequence[Server]) -> Source:
    if is_postgres(url):
        address = postgres_address(url)
        from forensics.sources.agent_server import open_postgres

        return open_postgres(address, timeout_seconds)
    store: Callable[..., Source] = store_for(url.partition("://")[0])
    if url.lower().startswith(("http://", "https://")):
        return store(url, timeout_seconds, servers)
    return store(url, timeout_seconds)


def locate(location: str | os.PathLike[str]) -> str | Path:
    """Turn what a user typed into a server's address, or a path that exists."""
    text = _tidy(os.fspath(location))
    if not text:
        raise SourceError("No source was given. Pass a SQLite file, a database URL or a `langgraph dev` folder.")
    if text.startswith("env:"):
        if not os.environ.get(text[4:], "").strip():
            raise SourceError(f"The environment variable {text[4:]} is not set. Set it to a database URL or path.")
        text = _tidy(os.environ[text[4:]])
    return text if is_postgres(text) or (_URL.match(text) and not _FILE_URL.match(text)) else _path_of(text)


def postgres_address(text: str) -> PostgresAddress:
    with driver("Postgres", "postgres", "psycopg[binary]"):
        import psycopg  # noqa: F401
    return parse_address(text)


def _open_path(path: Path) -> Source:
    if is_database(path):  # the other readers are not even loaded
        return SqliteSource(path)
    from forensics.sources.dev_files import dev_folder
    from forensics.sources.packet import PacketSource, looks_like_json
    from forensics.sources.packet_folder import PacketFolderSource, packets_in

    if dev := dev_folder(path):
        return _open_project(path, dev)
    if path.is_dir() and packets_in(path) and not databases_in(path):
        return PacketFolderSource(path)
    if path.is_dir():
        path = _only_database(path)
    return PacketSource(path) if looks_like_json(path) else SqliteSource(path)


def _open_project(path: Path, dev: Path) -> Source:
    """Open a `langgraph dev` project: its SQLite saver if it has one, or else the server's own files."""
    from forensics.sources.dev_files import CHECKPOINTS, DevSource

    beside = _savers_in(path) if path == dev.parent else {}
    savers = {} if path.is_file() else beside or _savers_in(dev)  # a server with a saver of its own may keep it there
    servers_own = [dev if beside else dev / CHECKPOINTS] if (dev / CHECKPOINTS).is_file() else []
    if len(savers) > 1:
        raise SeveralDatabasesError(path, [*savers, *servers_own])
    if not savers:
        return DevSource(dev)
    (saver,) = savers.values()
    saver.notices += tuple(f"This is {saver.label}. For the runs of `langgraph dev`, pass {p}." for p in servers_own)
    return saver


def _savers_in(folder: Path) -> dict[Path, Source]:
    savers: dict[Path, Source] = {}
    for database in databases_in(folder):
        with suppress(SourceError):
            savers[database] = SqliteSource(database)
    return savers


def databases_in(folder: Path) -> list[Path]:
    """Return the SQLite files directly in a folder, whatever their names."""
    return [path for path in sorted(folder.iterdir()) if is_database(path)]


def is_database(path: Path) -> bool:
    try:
        return path.is_file() and ((start := start_of(path)) is None or start.startswith(MAGIC))
    except OSError:
        return False


class SeveralDatabasesError(SourceError):
    """A folder was given, and the user must choose."""

    def __init__(self, folder: Path, databases: list[Path]) -> None:
        names = ", ".join(path.name for path in databases[:30])
        super().__init__(f"{folder} is a folder with {len(databases)} databases. Pass one of them: {names}.")
        self.databases = databases


def _tidy(text: str) -> str:
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return text
    text = text.strip().strip("\u202a\u202c\ufeff")  # Windows adds direction marks to copied paths
    while len(text) > 1 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip()
    return text


def _path_of(text: str) -> Path:
    spellings = [text]
    if url := re.match(r"sqlite3?(?:\+\w+)?:///?(.*)", text, re.DOTALL):
        # SQLAlchemy reads three slashes as a relative path; many people mean an absolute one.
        paths = [url[1], unquote(url[1].partition("?")[0])]
        spellings = [*paths, *(f"/{path}" for path in paths)]
    elif text.startswith("file:"):
        spellings.append(re.sub(r"^/(?=\w:)", "", unquote(urlsplit(text).path)))
    else:
        spellings.append(text.replace("\\ ", " "))  # as a terminal pastes a dragged file
    paths = [os.path.expanduser(spelling) for spelling in spellings]  # noqa: PTH111 (Path's raises on ~nobody)
    for path in filter(os.path.exists, paths):
        if not (Path(path).is_file() or Path(path).is_dir()):
            raise SourceError(f"{path} is a pipe or device. Save the database to a file, and pass that.")
        return Path(path).resolve()
    raise _missing(paths[0])


def _missing(text: str) -> SourceError:
    if text == ":memory:":
        return SourceError("An in-memory database lives only inside your agent's process. Give its saver a file.")
    if re.search(r":.*@|password\s*=", text):
        return SourceError("That is neither a file nor a URL. Start a URL with postgresql://, mongodb:// or redis://.")
    try:
        nearby = ", ".join(path.name for path in databases_in(Path(text).parent)[:10])
    except (OSError, ValueError):
        nearby = ""
    cure = f"That folder has: {nearby}." if nearby else "Pass the file that your checkpointer writes."
    return SourceError(f"There is no file {text}. {cure}")


def _only_database(folder: Path) -> Path:
    try:
        databases = databases_in(folder)
    except OSError as error:
        raise SourceError(f"Cannot list {folder}: {error.strerror}. Pass the database file itself.") from error
    if not databases:
        raise SourceError(f"{folder} is a folder with no SQLite database in it. Pass your checkpointer's file.")
    if len(databases) > 1:
        raise SeveralDatabasesError(folder, databases)
    return databases[0]
