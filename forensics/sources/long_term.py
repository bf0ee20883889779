"""Reads an agent's long-term store. LangGraph's own stores never open it, since their reads renew expiry times."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from forensics.config.servers import Server
from forensics.config.user_file import read_text
from forensics.core.errors import SourceError
from forensics.core.store import StoreItem, item_from_json, stored_time
from forensics.core.values import Unreadable
from forensics.sources import locate, open_source, postgres_address
from forensics.sources.dev_files import dev_folder, store_in
from forensics.sources.packet import looks_like_json
from forensics.sources.postgres_url import PostgresAddress, is_postgres
from forensics.sources.rows import NoStoreError, Source
from forensics.sources.sqlite import SqliteSource
from forensics.sources.sqlite_file import SqliteFile

Place = Source | str | os.PathLike[str]

MAX_FILE_BYTES = 250_000_000
_COLUMNS = ("prefix", "key", "value", "updated_at", "created_at", "expires_at")
_SHAPE = 'Write a list such as [{"namespace": ["users", "u-17"], "key": "prefs", "value": {"seat": "window"}}].'


def read_items(
    place: Place, *, namespace: tuple[str, ...] = (), timeout_seconds: float = 120, servers: Sequence[Server] = ()
) -> Iterator[StoreItem]:
    """Yield the items in and under a namespace, unmasked, from an open source, a location, or a JSON file of items."""
    if isinstance(place, Source):
        items = _from_source(place, namespace, timeout_seconds)
    else:
        items = _from_location(locate(place), namespace, timeout_seconds, servers)
    return (item for item in items if item.namespace[: len(namespace)] == namespace)


def _from_location(
    place: str | Path, namespace: tuple[str, ...], timeout: float, servers: Sequence[Server]
) -> Iterable[StoreItem]:
    # A store often has a database to itself, with no checkpoints, so SQLite and Postgres are not opened as sources.
    if isinstance(place, Path) and place.is_file() and not dev_folder(place):
        return _from_json(place) if looks_like_json(place) else _from_sqlite(place, namespace)
    if isinstance(place, str) and is_postgres(place):
        return _from_postgres(postgres_address(place), namespace, timeout)
    return _from_source(open_source(place, timeout_seconds=timeout, servers=servers), namespace, timeout)


def _from_source(source: Source, namespace: tuple[str, ...], timeout: float) -> Iterable[StoreItem]:
    if isinstance(source, SqliteSource) and source.path:
        return _from_sqlite(source.path, namespace)
    if isinstance(address := getattr(source, "address", None), PostgresAddress):
        return _from_postgres(address, namespace, timeout)
    return source.store_items(namespace)


def _from_json(path: Path) -> Iterator[StoreItem]:
    text = read_text(path, "file of store items", MAX_FILE_BYTES, SourceError)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" (line {error.lineno}: {error.msg})" if isinstance(error, json.JSONDecodeError) else ""
        raise SourceError(f"{path} is not valid JSON{where}. {_SHAPE}") from None
    entries = data.get("items", [data] if "key" in data else None) if isinstance(data, dict) else data
    if not isinstance(entries, list):
        raise SourceError(f"{path} holds no list of store items. {_SHAPE}")
    for number, entry in enumerate(entries, 1):
        if (item := item_from_json(entry)) is None:
            raise SourceError(f"Item {number} of {path} needs a namespace, a text key and a value. {_SHAPE}")
        yield item


def _from_sqlite(path: Path, namespace: tuple[str, ...]) -> Iterator[StoreItem]:
    with SqliteFile(path).connect() as connection:
        present = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info('store')")}
        if not present.issuperset(_COLUMNS[:3]):
            yield from _beside(path)
            return
        times = ", ".join(name if name in present else "NULL" for name in _COLUMNS[3:])
        query = f"""SELECT CAST(prefix AS TEXT), CAST(key AS TEXT), CAST(value AS BLOB), {times} FROM store
                    WHERE prefix >= ?1 AND prefix < ?1 || char(1114111) ORDER BY prefix, key"""
        for prefix, *rest in connection.execute(query, (".".join(namespace),)):
            yield _from_row((prefix or "").split("."), *rest)


def _beside(saver: Path) -> list[StoreItem]:
    """Return the store of the `langgraph dev` project that a saver's file is in. The server keeps it apart."""
    dev = dev_folder(saver.parent)
    if dev is None or (items := store_in(dev)) is None:
        raise NoStoreError(saver.name)
    return items


def _from_postgres(address: PostgresAddress, namespace: tuple[str, ...], timeout: float) -> Iterator[StoreItem]:
    from forensics.sources.postgres_store import PostgresStore

    return (_from_row(*row) for row in PostgresStore(address, timeout, ("store",)).rows(namespace))


def _from_row(labels: list[str], key: str | None, data: Any, *times: Any) -> StoreItem:
    try:
        value = json.loads(data)
    except (TypeError, ValueError, RecursionError):
        value = Unreadable.because("undecodable", "It is not JSON: it is damaged, or encrypted.")
    return StoreItem(tuple(labels), key or "", value, *map(stored_time, times))
