"""Reads an agent's long-term store. LangGraph's own stores never open it, since their reads renew expiry times."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forensics.config.user_file import read_text
from forensics.core.errors import SourceError
from forensics.core.store import StoreItem, item_from_json, stored_time
from forensics.core.values import Unreadable
from forensics.sources import locate, open_source, postgres_address
from forensics.sources.dev_files import dev_folder
from forensics.sources.postgres_url import PostgresAddress, is_postgres
from forensics.sources.rows import NoStoreError, Source
from forensics.sources.sqlite import SqliteSource
from forensics.sources.sqlite_file import SqliteFile, start_of

Place = Source | str | os.PathLike[str]

MAX_FILE_BYTES = 250_000_000
_COLUMNS = ("prefix", "key", "value", "updated_at", "created_at", "expires_at")
_SHAPE = 'Write a list such as [{"namespace": ["users", "u-17"], "key": "prefs", "value": {"seat": "window"}}].'


def read_items(
    source_or_file: Place, *, namespace: tuple[str, ...] = (), timeout_seconds: float = 120
) -> list[StoreItem]:
    """The items in and under a namespace, unmasked, from an open source, a location, or a JSON file of items."""
    return list(stream_items(source_or_file, namespace, timeout_seconds))


def stream_items(place: Place, namespace: tuple[str, ...], timeout_seconds: float) -> Iterator[StoreItem]:
    items = _items(place if isinstance(place, Source) else locate(place), namespace, timeout_seconds)
    return (item for item in items if item.namespace[: len(namespace)] == namespace)


def _items(place: Source | str | Path, namespace: tuple[str, ...], timeout_seconds: float) -> Iterable[StoreItem]:
    # A store often has a database to itself, with no checkpoints, so SQLite and Postgres are not opened as sources.
    if isinstance(place, Path) and place.is_file() and not dev_folder(place):
        return _from_json(place) if _is_json(place) else _from_sqlite(place, namespace)
    if isinstance(place, str) and is_postgres(place):
        return _from_postgres(postgres_address(place), namespace, timeout_seconds)
    source = place if isinstance(place, Source) else open_source(place, timeout_seconds=timeout_seconds)
    if isinstance(source, SqliteSource) and source.path:
        return _from_sqlite(source.path, namespace)
    if isinstance(known := getattr(source, "address", None), PostgresAddress):
        return _from_postgres(known, namespace, timeout_seconds)
    return source.store_items(namespace)


def _is_json(path: Path) -> bool:
    try:
        return (start_of(path) or b"").lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"[", b"{"))
    except OSError:
        return False  # opening it as SQLite will say why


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
            raise NoStoreError(path.name)
        times = ", ".join(name if name in present else "NULL" for name in _COLUMNS[3:])
        query = f"""SELECT CAST(prefix AS TEXT), CAST(key AS TEXT), CAST(value AS BLOB), {times} FROM store
                    WHERE prefix >= ?1 AND prefix < ?1 || char(1114111) ORDER BY prefix, key"""
        yield from map(_from_row, connection.execute(query, (".".join(namespace),)))


def _from_postgres(address: PostgresAddress, namespace: tuple[str, ...], timeout: float) -> Iterator[StoreItem]:
    from forensics.sources.postgres_store import PostgresStore

    return map(_from_row, PostgresStore(address, timeout, ("store",)).rows(".".join(namespace)))


def _from_row(row: tuple[Any, ...]) -> StoreItem:
    prefix, key, data, *times = row
    try:
        value = json.loads(data)
    except (TypeError, ValueError, RecursionError):
        value = Unreadable.because("undecodable", "It is not JSON: it is damaged, or encrypted.")
    return StoreItem(tuple((prefix or "").split(".")), key or "", value, *map(stored_time, times))
