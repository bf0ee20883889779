"""The saver and store that a replay runs on. The saver really serializes, and keeps each row for the parent."""

import base64
import contextlib
import json
import threading
from collections import UserDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, get_checkpoint_metadata
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel._executor import BackgroundExecutor
from langgraph.store.base import GetOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ..pool import Pool
from ..protocol import Divergence, Job, Pooled, SavedRows
from ..refusal import Refusal
from .log import Frame, Log, Stopped
from .plain import plain
from .serializer import Serializer

START = "__start__"
Stored = tuple[str, bytes]  # the serializer's tag, and the value
_SAVES = ("put_writes", "_after_previous")  # how the names of the functions that save end
_LARGE = 1024  # bytes from which a channel is sent apart from its checkpoint


def save_in_place() -> None:
    """LangGraph hands each save to another thread. Here that takes longer than the save, which is to memory."""
    kind: Any = BackgroundExecutor
    submit = kind.submit

    def save_or_submit(self: Any, function: Any, *args: Any, **options: Any) -> Any:
        if options or not getattr(function, "__name__", "").endswith(_SAVES):
            return submit(self, function, *args, **options)
        saved: Future[Any] = Future()
        try:
            saved.set_result(function(*args))
        except BaseException as error:
            saved.set_exception(error)
            return submit(self, saved.result)  # so that LangGraph raises it when it would have
        return saved

    kind.submit = save_or_submit


class _Blobs(UserDict[Any, Any]):
    """In the place of InMemorySaver's own dict, which would hold each version of a list in full."""

    def __init__(self) -> None:
        super().__init__()
        self.pool, self._lock = Pool(), threading.Lock()  # parallel tasks save from several threads

    def pooled(self, stored: Stored) -> Pooled:
        with self._lock:
            return stored[0], self.pool.add(bytes(stored[1]))

    def __setitem__(self, key: Any, stored: Stored) -> None:
        self.data[key] = self.pooled(stored)

    def __getitem__(self, key: Any) -> Stored:
        kind, place = self.data[key]
        return kind, self.pool.get(place)

    def clear(self) -> None:
        self.data, self.pool = {}, Pool()


class ScratchSaver(InMemorySaver):
    def __init__(self) -> None:
        super().__init__(serde=Serializer())
        self.blobs: Any = _Blobs()
        self._log, self._whole = Log(), False
        self._thread: str | None = None
        self._checkpoints: list[Any] = []
        self._writes: dict[tuple[Any, ...], Any] = {}
        self.unbuilt: set[str] = set()  # stored classes that strict mode handed over as plain data
        self._counts = {"steps": 0, "interrupts": 0}  # in a dict, which the copies that LangGraph makes will share
        with contextlib.suppress(ImportError):  # releases without it have no strict mode either
            from langgraph.checkpoint.serde.event_hooks import register_serde_event_listener

            register_serde_event_listener(self._note_unbuilt)

    def _note_unbuilt(self, event: Any) -> None:
        if event["kind"] == "msgpack_blocked":
            self.unbuilt.add(f"{event['module']}.{event['name']}")

    @property
    def steps(self) -> int:
        return self._counts["steps"]

    @property
    def interrupts(self) -> int:
        return self._counts["interrupts"]

    def decode(self, blob: list[str]) -> Any:
        return self.load((blob[0], base64.b64decode(blob[1])))

    def load(self, stored: Stored) -> Any:
        try:
            return self.serde.loads_typed(stored)
        except Exception as error:
            raise Refusal(
                f"The agent's LangGraph cannot load a stored value ({type(error).__name__}). "
                "Give --python an interpreter with the release that wrote the database, or a later one."
            ) from None

    def _encode(self, value: Any, parts: Iterable[tuple[str, Any]]) -> Stored:
        try:
            return self.serde.dumps_typed(value)
        except Exception as error:
            self._log.note_stop(
                "save", next((key for key, part in parts if not self._encodes(part)), "the state"), str(error)
            )
            raise

    def encode_if_possible(self, value: Any, absent: Any) -> list[str] | None:
        if value is absent or not self._encodes(value):
            return None
        kind, data = self._encode(value, ())
        return [kind, base64.b64encode(data).decode()]

    def _encodes(self, value: Any) -> bool:
        try:
            self.serde.dumps_typed(value)
        except Exception:
            return False
        return True

    def begin(self, log: Log, job: Job) -> None:
        """Store the start and the ancestors that it needs. Without its own writes, the start's tasks run again."""
        self._log, self._thread = log, job["thread_id"]
        # SQLite saves every channel at every step, so changes that were made in place last there.
        self._whole = job["whole_checkpoints"]
        self._checkpoints, self._writes = [], {}
        for held in (self.storage, self.writes, self.blobs, self.unbuilt):
            held.clear()
        for row in job["seed"]:
            values = {channel: self.decode(blob) for channel, blob in row["values"].items()}
            checkpoint = {**row["header"], "channel_values": values}
            if checkpoint["v"] < 4:
                checkpoint["pending_sends"] = [self.decode(blob) for blob in row["sends"]]
            if row is job["seed"][-1] and job["input"]:
                self._supply(checkpoint, job["input"])
            if row is job["seed"][-1]:
                self._edit(checkpoint, job["edits"])
            place = {"thread_id": self._thread, "checkpoint_ns": row["namespace"], "checkpoint_id": row["parent_id"]}
            saved = self.put({"configurable": place}, checkpoint, row["metadata"], checkpoint["channel_versions"])
            for task in row["tasks"]:
                writes = [(channel, self.decode(blob)) for channel, blob in task["writes"]]
                self.put_writes(saved, writes, task["id"], task["path"])

    def _supply(self, checkpoint: dict[str, Any], supplied: dict[str, Any]) -> None:
        values = checkpoint["channel_values"]
        if START in values:
            sent = values[START]
            sent = sent if isinstance(sent, dict) else {k: v for k, v in vars(sent).items() if v is not None}
            # null takes a key out of the input.
            values[START] = {k: v for k, v in {**sent, **supplied}.items() if v is not None or k not in supplied}
            return
        for key, value in supplied.items():  # no input was stored, so the values go into the state itself
            self._set(checkpoint, key, value)

    def _edit(self, checkpoint: dict[str, Any], edits: list[Any]) -> None:
        for (key, *path), value in edits:
            if path:
                whole = holder = checkpoint["channel_values"][key]
                for part in path[:-1]:
                    holder = holder[part] if isinstance(holder, (dict, list)) else getattr(holder, part)
                (holder if isinstance(holder, (dict, list)) else vars(holder))[path[-1]] = value
                value = whole
            self._set(checkpoint, key, value)

    def _set(self, checkpoint: dict[str, Any], key: str, value: Any) -> None:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        values[key] = value
        versions[key] = self.get_next_version(versions.get(key), None)
        for send in values.get("__pregel_tasks") or ():  # 1.0 freezes a copy of the state into each tool call
            if isinstance(send.arg, dict) and isinstance(send.arg.get("state"), dict):
                send.arg["state"][key] = value

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        place, values = config["configurable"], checkpoint["channel_values"]
        kept = {name: version for name, version in checkpoint["channel_versions"].items() if name in values}
        versions = {**new_versions, **(kept if self._whole else {})}
        if place["thread_id"] != self._thread:
            return super().put(config, checkpoint, metadata, versions)
        namespace = place.get("checkpoint_ns", "")
        channels = {name: self._encode(value, [(name, value)]) for name, value in values.items()}
        rest, apart = self._split(checkpoint, channels)
        described = json.dumps(get_checkpoint_metadata(config, metadata), default=repr)
        self._checkpoints.append((namespace, checkpoint["id"], place.get("checkpoint_id"), rest, described, apart))
        self._counts["steps"] += not namespace
        for name, version in versions.items():  # as InMemorySaver would, after encoding each value once more
            self.blobs[self._thread, namespace, name, version] = channels.get(name, ("empty", b""))
        header: Any = {**checkpoint, "channel_values": {}}
        return super().put(config, header, metadata, {})

    def _split(self, checkpoint: Any, channels: dict[str, Stored]) -> tuple[Pooled, dict[str, Pooled]]:
        """Return the checkpoint with None for its large channels, and those channels. The parent puts them back."""
        large = [name for name, (kind, data) in channels.items() if len(data) > _LARGE and kind in ("msgpack", "bytes")]
        rest = self._encode({**checkpoint, "channel_values": checkpoint["channel_values"] | dict.fromkeys(large)}, ())
        if rest[0] != "msgpack":  # older releases fall back on JSON
            large, rest = [], self._encode(checkpoint, ())
        return self.blobs.pooled(rest), {name: self.blobs.pooled(channels[name]) for name in large}

    def put_writes(self, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = "") -> None:
        place = config["configurable"]
        if any(channel == "__error__" and isinstance(value, Stopped) for channel, value in writes):
            return  # our stop is no error of the agent's
        self._counts["interrupts"] += any(channel == "__interrupt__" for channel, _ in writes)
        blobs = [self._encode(value, [(channel, value)]) for channel, value in writes]
        if place["thread_id"] == self._thread:
            for position, (channel, _) in enumerate(writes):
                idx = WRITES_IDX_MAP.get(channel, position)
                key = (place.get("checkpoint_ns", ""), place["checkpoint_id"], task_id, idx)
                if idx < 0 or key not in self._writes:
                    self._writes[key] = (*key[:3], task_path, idx, channel, self.blobs.pooled(blobs[position]))
        super().put_writes(config, writes, task_id, task_path)

    def _delta_values(self, graph: Any) -> list[Any]:
        """The parent can only guess at a delta channel's reducer. Here the real one is at hand."""
        keys = [key for key, channel in graph.channels.items() if type(channel).__name__ == "DeltaChannel"]
        values: dict[tuple[str, str], Pooled] = {}
        for checkpoint_id, (header, *_) in self.storage[self._thread or ""][""].items() if keys else ():
            versions = self.load(header)["channel_versions"]
            # Each state is rebuilt from all the writes before it, so only a new version is asked for.
            if new := [key for key in keys if key in versions and (key, str(versions[key])) not in values]:
                place = {"thread_id": self._thread, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}
                state = graph.get_state({"configurable": place}).values
                values |= {(key, str(versions[key])): self.blobs.pooled(self._encode(state[key], ())) for key in new}
        return [("", key, version, value) for (key, version), value in values.items()]

    def rows(self, graph: Any) -> SavedRows:
        values = self._delta_values(graph)
        return SavedRows(self.blobs.pool, values, self._checkpoints, list(self._writes.values()))


class ScratchStore(InMemoryStore):
    """A store is not checkpointed, so it holds only what the user gives it. It notes look-ups that find nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._log = Log()
        self._misses: list[tuple[tuple[str, ...], Frame]] = []

    def begin(self, log: Log, items: list[dict[str, Any]]) -> None:
        self._data.clear()
        self._log, self._misses = log, []
        for item in items:
            self.put(tuple(item["namespace"]), item["key"], item["value"])

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        operations = list(ops)
        return self._note(operations, super().batch(operations))

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        operations = list(ops)
        return self._note(operations, await super().abatch(operations))

    def _note(self, operations: list[Any], results: list[Any]) -> list[Any]:
        frame = self._log.here()
        for operation, result in zip(operations, results, strict=True):
            if frame and isinstance(operation, (GetOp, SearchOp)):
                frame.outside_input = "the store"  # what it finds need not be what production found
                if not result:
                    self._misses.append((tuple(operation[0]), frame))
            elif frame and isinstance(operation, PutOp):
                place = "/".join([*operation.namespace, str(operation.key)])
                frame.task.run.stored += ({place: plain(operation.value)},)
        return results

    def misses(self) -> list[Divergence]:
        """Those of code whose output was kept. A namespace that the run went on to fill was new in production too."""
        filled = [namespace for namespace, items in self._data.items() if items]
        found = (
            Divergence("store", frame.call.turn, frame.call.name)
            for prefix, frame in self._misses
            if not frame.call.is_served and not any(namespace[: len(prefix)] == prefix for namespace in filled)
        )
        return list(dict.fromkeys(found))
