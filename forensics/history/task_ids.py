"""Recomputes task ids, which is how a task is named in files that store no `task_path`."""

import json
import uuid
from collections.abc import Iterator, Sequence
from itertools import combinations

import xxhash

from forensics.core.model import Checkpoint, Task

_PULL, _PUSH = "__pregel_pull", "__pregel_push"
_MOST_TRIGGERS = 6  # subsets of more would be too many to try
_MOST_PARALLEL = 8


class TaskIds:
    """The ids that tasks starting from one checkpoint would have. The likeliest always comes first."""

    def __init__(self, checkpoint: Checkpoint, format_version: int, from_js: bool) -> None:
        self._namespace = checkpoint.namespace
        self._step = (checkpoint.step or 0) + 1
        self._version = format_version
        self._from_js = from_js
        try:
            self._id = uuid.UUID(checkpoint.id)
        except ValueError:
            self._id = uuid.UUID(int=0)

    def of_update(self) -> str:
        return str(uuid.uuid5(self._id, "__interrupt__"))

    def of_send(self, node: str, index: int) -> Iterator[str]:
        yield self._hash(node, _PUSH, str(index))
        if self._version == 1:
            yield from self._early(node, ["__pregel_tasks"], range(index, index + 1))

    def of_error_handler(self, handler: str, failed: Task) -> str:
        """It runs inside the namespace of the task that failed."""
        scope = f"{self._scope(failed.name)}:{failed.id}|{handler}"
        return self._digest([scope, str(self._step), handler, _PUSH, "node_error_handler", failed.id])

    def of_node(self, node: str, triggers: Sequence[str]) -> Iterator[str]:
        # Releases differ on whether all the node's triggers count, or only those that fired.
        ordered = sorted(triggers[:_MOST_TRIGGERS])
        sizes = [1] if self._from_js else range(len(ordered), 0, -1)
        for size in sizes:
            for chosen in combinations(ordered, size):
                yield self._hash(node, _PULL, list(chosen))
                if self._version == 1:
                    yield from self._early(node, list(chosen), range(_MOST_PARALLEL))

    def _scope(self, node: str) -> str:
        return f"{self._namespace}|{node}" if self._namespace else node

    def _hash(self, node: str, kind: str, last: str | list[str]) -> str:
        parts = [self._scope(node), str(self._step), node, kind]
        if self._from_js:
            return self._uuid5(json.dumps([*parts, last], separators=(",", ":"), ensure_ascii=False))
        return self._digest([*parts, *last])

    def _digest(self, parts: list[str]) -> str:
        data = self._id.bytes + "".join(parts).encode(errors="replace")
        digest = xxhash.xxh3_128_digest(data) if self._version > 1 else _sha1(data)
        return str(uuid.UUID(bytes=digest[:16]))

    def _early(self, node: str, triggers: list[str], positions: range) -> Iterator[str]:
        """Up to the first 0.2 releases, the id came from the task's metadata and its position in the step."""
        for position in positions:
            metadata = {
                "langgraph_step": self._step,
                "langgraph_node": node,
                "langgraph_triggers": triggers,
                "langgraph_task_idx": position,
            }
            yield self._uuid5(json.dumps([self._scope(node), metadata]))
            yield self._uuid5(json.dumps(metadata))

    def _uuid5(self, name: str) -> str:
        digest = _sha1(self._id.bytes + name.encode(errors="replace"))
        return str(uuid.UUID(bytes=digest[:16], version=5))


def _sha1(data: bytes) -> bytes:
    import hashlib  # it loads OpenSSL, which few threads need

    return hashlib.sha1(data).digest()
