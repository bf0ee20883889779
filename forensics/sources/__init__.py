"""Turns what a user typed into a source. All SQL is in this package."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from forensics.core.errors import SourceError
from forensics.sources.packet import PacketSource, looks_like_json
from forensics.sources.postgres_url import is_postgres, parse_address
from forensics.sources.rows import Source
from forensics.sources.schemes import store_for
from forensics.sources.sqlite import SqliteSource
from forensics.sources.sqlite_file import MAGIC, start_of

_QUOTES = ("''", '""', "‘’", "“”", "``")
_URL = re.compile(r"([a-z][\w+.-]+)://", re.IGNORECASE)
_FILE_URL = re.compile(r"sqlite3?(?:\+\w+)?:|file:")


def open_source(location: str | os.PathLike[str], *, timeout_seconds: float = 120) -> Source:
    """Open a SQLite path or URL, a folder with one database, a Postgres URL, a packet, or `env:NAME` for one."""
    text = _tidy(os.fspath(location))
    if not text:
        raise SourceError("No source was given. Pass a SQLite file, a Postgres URL or an incident packet.")
    if text.startswith("env:"):
        if not os.environ.get(text[4:], "").strip():
            raise SourceError(f"The environment variable {text[4:]} is not set. Set it to a database URL or path.")
        text = _tidy(os.environ[text[4:]])
    if is_postgres(text):
        return _open_postgres(text, timeout_seconds)
    if (url := _URL.match(text)) and not _FILE_URL.match(text):
        store: Callable[..., Source] = store_for(url[1])
        return store(text, timeout_seconds)
    path = _path_of(text)
    if path.is_dir():
        path = _only_database(path)
    return PacketSource(path) if looks_like_json(path) else SqliteSource(path)


def databases_in(folder: Path) -> list[Path]:
    """The SQLite files directly in a folder, whatever their names."""
    found = []
    for path in sorted(folder.iterdir()):
        try:
            if path.is_file() and ((start := start_of(path)) is None or start.startswith(MAGIC)):
                found.append(path)
        except OSError:
            continue
    return found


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


def _open_postgres(text: str, timeout_seconds: float) -> Source:
    try:
        from forensics.sources.postgres import PostgresSource
    except ImportError:
        raise SourceError(
            "Reading Postgres needs psycopg, from the `postgres` extra. Install it with: pip install 'psycopg[binary]'"
        ) from None
    return PostgresSource(parse_address(text), timeout_seconds)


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
        return SourceError("That is neither a file nor a Postgres URL. A URL starts with postgresql://.")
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
