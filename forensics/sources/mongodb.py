"""MongoDB databases written by MongoDBSaver, in Python or JS. A saver never opens them: its constructor writes."""

import atexit
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

import msgspec

from forensics.core.errors import SourceError
from forensics.sources.rows import CheckpointRow, Row, Source, ThreadFilter, ThreadHead, WriteRow
from forensics.sources.schemes import driver
from forensics.sources.server_url import ServerUrl
from forensics.sources.transcode import as_json

with driver("MongoDB", "mongodb", "pymongo"):
    import pymongo
    from bson.errors import BSONError
    from pymongo import errors
    from pymongo.collection import Collection
    from pymongo.database import Database

Document = dict[str, Any]

_OUR_OPTIONS = ("db", "checkpoints", "writes")
_DEFAULT_DATABASE = "checkpointing_db"
_USUAL = {"checkpoints": "checkpoint_writes", "checkpoints_aio": "checkpoint_writes_aio"}
_ORDER = [("thread_id", -1), ("checkpoint_ns", -1), ("checkpoint_id", 1)]  # the savers' index, backwards
_UNWANTED = {"_id": 0, "metadata_search": 0}
_HELD_BYTES = 16 * 2**20  # of checkpoints, while their threads' writes are fetched in one query
_THREADS_A_QUERY = 250
_UNAUTHORIZED, _BAD_LOGIN = 13, 18


class MongoSource(Source):
    schemes = ("mongodb", "mongodb+srv")

    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url, self._timeout = ServerUrl.parse(url), timeout_seconds
        self._limit = max(1, round(timeout_seconds * 1000))
        self.label = self._url.label
        with self._explained():
            self._database = self._find_database()
            self._names = self._find_collections(self._client()[self._database])
        if self._database != self._url.path:
            self.label += f" ({self._database})"
        self.identity = f"{self._url.label} {self._database} {self._names}"

    def _client(self) -> pymongo.MongoClient[Document]:
        key = self._url, self._timeout
        return _clients[key] if key in _clients else _clients.setdefault(key, _new_client(*key))

    @property
    def _checkpoints(self) -> Collection[Document]:
        return self._client()[self._database][self._names[0]]

    @property
    def _writes(self) -> Collection[Document]:
        return self._client()[self._database][self._names[1]]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (errors.PyMongoError, BSONError) as error:
            said = re.split(r", full error: |, Timeout: | \(configured timeouts", str(error))[0]
            raise SourceError(f"Cannot read {self.label}: {self._url.scrub(said)}. {_cure(error)}") from None

    def _find_database(self) -> str:
        # An application's URL often names another database than its saver uses, since the saver ignores that name.
        named = self._url.option("db") or ("" if self._url.path == "admin" else self._url.path)
        if self._may_read_checkpoints(named or _DEFAULT_DATABASE, must=bool(named)):
            return named or _DEFAULT_DATABASE
        names = self._client().list_database_names()
        others = [n for n in names[:100] if n not in ("admin", "config", "local") and self._may_read_checkpoints(n)]
        if len(others) == 1 and not named:
            return others[0]
        raise self._no_database(named, others, names)

    def _no_database(self, named: str, others: list[str], names: list[str]) -> SourceError:
        if others:
            return SourceError(
                f"{self.label} has {f'no checkpoints in {named}. It has them' if named else 'checkpoints'} "
                f"in these databases: {', '.join(others)}. Choose one by adding ?db=NAME to the URL."
            )
        wanted = self._url.option("checkpoints")
        return SourceError(
            f"{self.label} has no checkpoints{f' in a collection named {wanted}' if wanted else ''} "
            f"(databases: {', '.join(names[:20]) or 'none'}). Pass the URL that your checkpointer uses."
        )

    def _may_read_checkpoints(self, name: str, must: bool = False) -> bool:
        try:
            return bool(self._holding(self._client()[name], "checkpoints", "checkpoint", _USUAL))
        except errors.OperationFailure as error:
            if must or error.code != _UNAUTHORIZED:
                raise
            return False

    def _holding(self, database: Database[Document], option: str, field: str, usual: Iterable[str]) -> list[str]:
        """Return the collections whose documents have the field: the one named, or the usual ones, or else any."""

        def holds(name: str) -> bool:
            sample = database[name].find_one({}, {"checkpoint_id": 1, "thread_id": 1, field: 1}) or {}
            return {"checkpoint_id", "thread_id", field} <= sample.keys()

        if named := self._url.option(option):
            return list(filter(holds, [named]))
        if found := list(filter(holds, usual)):
            return found
        names = database.list_collection_names(authorizedCollections=True, nameOnly=True)
        return [name for name in sorted(names)[:200] if not name.startswith("system.") and holds(name)]

    def _find_collections(self, database: Database[Document]) -> tuple[str, str]:
        checkpoints, *others = self._holding(database, "checkpoints", "checkpoint", _USUAL)
        if others:
            raise SourceError(
                f"{self.label} has checkpoints in these collections: {', '.join([checkpoints, *others])}. "
                "Choose one by adding ?checkpoints=NAME to the URL."
            )
        return checkpoints, self._find_writes(database, checkpoints)

    def _find_writes(self, database: Database[Document], checkpoints: str) -> str:
        named = self._url.option("writes")
        if checkpoints in _USUAL and not named:
            usual = [_USUAL[checkpoints]]
            found = [
                name for name in self._holding(database, "writes", "task_id", usual) if name not in _USUAL.values()
            ]
        else:
            usual, found = [], self._holding(database, "writes", "task_id", ())
        if len(found) > 1 or not (found or usual or named in database.list_collection_names()):
            choices = f" (found: {', '.join(found)})" if found else ""
            # Without the right writes, a failed thread would look healthy.
            raise SourceError(
                f"Cannot tell which collection of {self.label} holds the writes of {checkpoints}"
                f"{choices}. Name it by adding ?writes=NAME to the URL."
            )
        return named or (found or usual)[0]

    def revision(self) -> str:
        with self._explained():
            hello = self._client().admin.command("hello")
            try:
                statistics = [
                    (part["host"], part["count"], part["latencyStats"]["writes"])
                    for collection in (self._checkpoints, self._writes)
                    for part in collection.aggregate([{"$collStats": {"latencyStats": {}, "count": {}}}])
                ]
            except (errors.OperationFailure, KeyError):
                return super().revision()  # this user or service does not tell
        # The counters begin again with the process, and those of a secondary leave out what it copies.
        marks = hello.get("topologyVersion"), hello.get("lastWrite", {}).get("opTime")
        return repr((marks, statistics)) if marks[0] and hello.get("msg") != "isdbgrid" else super().revision()

    def thread_ids(self) -> list[str]:
        pipeline: list[Document] = [{"$sort": {"thread_id": 1}}, {"$group": {"_id": "$thread_id"}}]
        with self._explained():  # `distinct` fails past 16 MB of ids
            groups = self._checkpoints.aggregate(pipeline, maxTimeMS=self._limit)
            return sorted({str(group["_id"]) for group in groups if group["_id"] is not None})

    def _find(
        self, collection: Collection[Document], query: Document, sort: Any = None, fields: Document = _UNWANTED
    ) -> Iterator[Document]:
        # Each cursor runs out or is closed here, so that the server does not keep it.
        with self._explained(), collection.find(query, fields, sort=sort, max_time_ms=self._limit) as cursor:
            yield from cursor

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]:
        counts, latest = self._count_checkpoints()
        wanted = [thread for thread in counts if thread_filter.contains.lower() in thread.lower()]
        for start in range(0, len(wanted), _THREADS_A_QUERY):
            part = {thread: latest.get(thread) for thread in wanted[start : start + _THREADS_A_QUERY]}
            query = _of_threads(part) | {"checkpoint_ns": {"$in": ["", None]}}
            query["checkpoint_id"] = {"$in": list(part.values())}
            writes = self._writes_by_thread(query)
            for document in self._find(self._checkpoints, query):
                thread, row = str(document["thread_id"]), _checkpoint(document)
                if row.id == part.get(thread):
                    del part[thread]
                    own = (write for write in writes.get(thread, ()) if write.checkpoint_id == row.id)
                    yield ThreadHead(thread, counts[thread], [row, *own])
            yield from (ThreadHead(thread, counts[thread], []) for thread in part)

    def _count_checkpoints(self) -> tuple[Counter[str], dict[str, Any]]:
        """Return each thread's number of checkpoints, and the id of its latest top-level one."""
        # Only key fields are asked for, so this reads the index and no blob. They are counted here, because
        # a server may spill a `$group` to its disk, and then takes ten times as long.
        counts: Counter[str] = Counter()
        latest: dict[str, Any] = {}
        for key in self._find(self._checkpoints, {}, _ORDER, {"_id": 0, **{field: 1 for field, _ in _ORDER}}):
            if (thread := key.get("thread_id")) is not None:
                counts[str(thread)] += 1
                if not key.get("checkpoint_ns"):
                    latest[str(thread)] = key.get("checkpoint_id")
        return counts, latest

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        for start in range(0, len(thread_ids), _THREADS_A_QUERY):
            yield from self._read(thread_ids[start : start + _THREADS_A_QUERY])

    def _read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        absent = dict.fromkeys(thread_ids)
        held: dict[str, list[CheckpointRow]] = {}
        size = 0
        documents = self._find(self._checkpoints, _of_threads(thread_ids), _ORDER)
        for thread, group in groupby(documents, key=lambda document: str(document["thread_id"])):
            absent.pop(thread, None)
            rows, rest = held.setdefault(thread, []), map(_checkpoint, group)
            for row in rest:
                rows.append(row)
                if (size := size + len(row.data)) > _HELD_BYTES:  # the rest of this thread streams
                    yield thread, self._with_writes(thread, chain(held.pop(thread), rest), None)
                    yield from self._completed(held)
                    held, size = {}, 0
                    break
        yield from self._completed(held)
        yield from ((thread, ()) for thread in absent)

    def _completed(self, held: dict[str, list[CheckpointRow]]) -> Iterator[tuple[str, Iterable[Row]]]:
        writes = self._writes_by_thread(_of_threads(held)) if held else {}
        for thread, rows in held.items():
            yield thread, self._with_writes(thread, rows, writes.get(thread, []))

    def _with_writes(self, thread: str, rows: Iterable[CheckpointRow], writes: list[WriteRow] | None) -> Iterator[Row]:
        seen = set()
        for row in rows:
            seen.add(row.id)
            yield row
        if writes is None:
            writes = self._writes_by_thread(_of_threads([thread])).get(thread, [])
        # There is no snapshot. Writes of a checkpoint saved since would pass for those of one that failed to save.
        if unseen := {write.checkpoint_id for write in writes} - seen:
            query = _of_threads([thread]) | {"checkpoint_id": {"$in": list(unseen)}}
            since = {document["checkpoint_id"] for document in self._find(self._checkpoints, query)}
            writes = [write for write in writes if write.checkpoint_id not in since]
        yield from writes

    def _writes_by_thread(self, query: Document) -> dict[str, list[WriteRow]]:
        found: dict[str, list[WriteRow]] = {}
        for document in self._find(self._writes, query):
            found.setdefault(str(document["thread_id"]), []).append(_write(document))
        return found

    def encrypted_sample(self) -> list[tuple[str, bytes]]:
        with self._explained():
            ends = (self._checkpoints.find_one({}, sort=[("_id", order)]) for order in (1, -1))
            rows = [_checkpoint(document) for document in ends if document]
        return [(row.type, row.data) for row in rows if "+" in row.type]


# Kept for the process, since logging in takes far longer than a query, and a scan makes hundreds.
_clients: dict[tuple[ServerUrl, float], pymongo.MongoClient[Document]] = {}


@atexit.register
def close_clients() -> None:
    while _clients:
        with pymongo.timeout(0.5):  # closing says goodbye, and would wait for a server that is gone
            _clients.popitem()[1].close()


def _new_client(url: ServerUrl, timeout_seconds: float) -> pymongo.MongoClient[Document]:
    patience = max(1, round(min(timeout_seconds, 10) * 1000))
    defaults = {"serverSelectionTimeoutMS": patience, "connectTimeoutMS": patience, "appname": "checkpoint-forensics"}
    defaults["socketTimeoutMS"] = round(timeout_seconds * 1000) + 1000
    given = {name.lower() for name, _ in url.options}
    options: dict[str, Any] = {name: value for name, value in defaults.items() if name.lower() not in given}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # of a misspelt option, which might have asked for TLS
            warnings.filterwarnings("ignore", "You appear to be connected")
            return pymongo.MongoClient(url.for_driver(_OUR_OPTIONS), unicode_decode_error_handler="replace", **options)
    except (ValueError, UserWarning, OSError, errors.ConfigurationError) as error:
        raise SourceError(
            f"Cannot use {url.label}: {url.scrub(error)}. Write it as mongodb://USER:PASSWORD@HOST:PORT/DATABASE."
        ) from None


def _cure(error: Exception) -> str:
    code = getattr(error, "code", None)
    if code == _BAD_LOGIN or "auth failed" in str(error) or "bad auth" in str(error):
        return "Check the user and password. A user who was made in `admin` needs ?authSource=admin."
    if code == _UNAUTHORIZED:
        return "Give a user and password in the URL. The user needs the `read` role on this database."
    if isinstance(error, errors.ExecutionTimeout | errors.NetworkTimeout):
        return "It timed out. Raise `statement_timeout_seconds` in the settings, or narrow the request."
    return "Check the host and port, and that the server is up and accepts connections from here."


def _of_threads(thread_ids: Iterable[str]) -> Document:
    texts = [thread.encode(errors="replace").decode() for thread in thread_ids]
    numbers = [int(text) for text in texts if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text)]  # old savers kept the type
    return {"thread_id": {"$in": [*texts, *numbers]}}


def _bytes(value: Any) -> bytes:
    return bytes(value) if isinstance(value, bytes) else value.encode() if isinstance(value, str) else b""


def _checkpoint(document: Document) -> CheckpointRow:
    get = document.get
    return CheckpointRow(
        str(get("checkpoint_ns") or ""),
        str(get("checkpoint_id") or ""),
        str(get("parent_checkpoint_id") or "") or None,
        str(get("type") or ""),
        _bytes(get("checkpoint")),
        _metadata(get("metadata") or {}) or b"?",
    )


def _metadata(stored: Any) -> bytes | None:
    """Return metadata as JSON. JS stores one blob, and Python a tree whose leaves are JSON or typed blobs."""
    if isinstance(stored, dict):
        leaves = {name: msgspec.Raw(leaf) for name, part in stored.items() if (leaf := _metadata(part))}
        return msgspec.json.encode(leaves)
    if isinstance(stored, list) and len(stored) == 2 and isinstance(stored[0], str):
        return as_json(stored[0], _bytes(stored[1]))
    return _bytes(stored) or None


def _write(document: Document) -> WriteRow:
    get = document.get
    idx = get("idx")
    return WriteRow(
        str(get("checkpoint_ns") or ""),
        str(get("checkpoint_id") or ""),
        str(get("task_id") or ""),
        str(get("task_path") or ""),
        int(idx) if isinstance(idx, int) or (isinstance(idx, float) and idx.is_integer()) else 0,
        str(get("channel") or ""),
        str(get("type") or ""),
        _bytes(get("value")),
    )
