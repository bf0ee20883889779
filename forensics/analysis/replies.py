"""Finds the model replies in a thread that report their token usage.

Most are in a task's writes. A run that was saved on exit, or pruned, keeps no writes, so its replies are only in state.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from forensics.core.changes import Changes
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History, Task
from forensics.core.values import Message, as_message, compact, content_key

_SHORTEST_UNIQUE_ID = 20  # providers and LangChain give random ids; a shorter one may be a counter of the thread's own
_DEEPEST = 4  # levels of a value to search, as in {"raw": reply} from structured output


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    checkpoint: Checkpoint  # the one that its task ran from, or else the first whose state holds it
    node: str
    key: str | None  # the state key that holds it, if no write does
    identity: str  # the same in every copy of the thread

    @property
    def input_tokens(self) -> int:
        return self.message["usage_metadata"]["input_tokens"]

    def prompt_state(self) -> dict[str, Any]:
        """The state at the time of the call. Without the write, it is estimated by cutting the reply's list there."""
        values = self.checkpoint.values
        if self.key is None or not isinstance(items := values[self.key], list):
            return values
        position = next((n for n, item in enumerate(items) if item is self.message), len(items))
        return {**values, self.key: items[:position]}


class _Sighting(NamedTuple):
    message: Message
    checkpoint: Checkpoint
    node: str | None  # None when the caller sent it, so that this thread did not pay for it
    key: str | None = None


def billed_replies(history: History) -> list[Reply]:
    """Return each reply once, oldest first. Replies that the caller sent in are left out."""
    finder = _Finder()
    # A reply is written again by each graph that it passes up through, so the innermost write is its origin.
    written = sorted(_in_writes(history, finder), key=lambda one: -len(one.checkpoint.namespace))
    first: dict[str | int, _Sighting] = {}
    for sighting in (*written, *_in_inputs_and_state(history, finder)):
        known = first.setdefault(_name(sighting.message), sighting)
        if known.node and known.key is None and _was_there_before(sighting, known):
            first[_name(sighting.message)] = sighting
    paid = [one for one in _without_renamed(list(first.values())) if one.node]
    places: Counter[str] = Counter()
    replies = []
    for message, checkpoint, node, key in sorted(paid, key=lambda one: one.checkpoint.id):
        places[checkpoint.id] += 1
        is_unique = len(str(message["id"])) >= _SHORTEST_UNIQUE_ID
        mark = message["id"] if is_unique else f"{checkpoint.id} {places[checkpoint.id]}"
        identity = f"{mark} {message['usage_metadata']['input_tokens']}"
        replies.append(Reply(message, checkpoint, str(node), key, identity))
    return replies


def _name(message: Message) -> str | int:
    return str(message["id"]) if message["id"] else id(message)


def _was_there_before(sighting: _Sighting, write: _Sighting) -> bool:
    """Whether the input or the state held the reply already, and the task only passed it on."""
    is_write = sighting.node is not None and sighting.key is None
    return not is_write and sighting.checkpoint.id <= write.checkpoint.id


def _without_renamed(sightings: list[_Sighting]) -> Iterator[_Sighting]:
    """`add_messages` gives an id to a message that was written with none. Drop the copy that has the id."""
    unnamed = Counter(_content(one.message) for one in sightings if not one.message["id"])
    for one in sightings:
        if unnamed and one.message["id"] and unnamed[content := _content(one.message)]:
            unnamed[content] -= 1
        else:
            yield one


def _content(message: Message) -> str:
    return content_key(message) + compact(message["usage_metadata"]["input_tokens"])


def _in_writes(history: History, finder: "_Finder") -> Iterator[_Sighting]:
    tasks: list[tuple[Checkpoint, Task]] = [(at, task) for at in history.checkpoints for task in at.tasks]
    tasks += ((history.latest, task) for _, task in history.unsaved)
    for checkpoint, task in tasks:
        if task.name != START:
            for write in task.writes:
                yield from (_Sighting(reply, checkpoint, task.name) for reply in finder.replies_in(write.value))


def _in_inputs_and_state(history: History, finder: "_Finder") -> list[_Sighting]:
    """Return the sightings in the order that they were stored."""
    found = [
        _Sighting(reply, checkpoint, None)
        for checkpoint in history.checkpoints
        if not checkpoint.namespace
        for reply in finder.replies_in(checkpoint.input)
    ]
    for checkpoint, key, _, new, added in Changes(history.checkpoints).all:
        node = checkpoint.nodes[0] if len(checkpoint.nodes) == 1 else UNKNOWN_NODE
        found += (_Sighting(reply, checkpoint, node, key) for reply in finder.replies_in(added or new))
    return sorted(found, key=lambda one: one.checkpoint.id)


class _Finder:
    """Searches values for replies. Checkpoints share their equal parts, so each part is searched once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, list[Message]]] = {}  # it keeps each value alive, so that ids stay unique

    def replies_in(self, value: Any, levels: int = _DEEPEST) -> list[Message]:
        if not isinstance(value, dict | list):
            return []
        if id(value) not in self._known:
            self._known[id(value)] = value, self._search(value, levels)
        return self._known[id(value)][1]

    def _search(self, value: dict[Any, Any] | list[Any], levels: int) -> list[Message]:
        if isinstance(value, dict) and isinstance(usage := value.get("usage_metadata"), dict):
            message = as_message(value)
            return [message] if message and isinstance(usage.get("input_tokens"), int) else []
        if isinstance(value, Message) or not levels:
            return []
        parts = value.values() if isinstance(value, dict) else value
        return [reply for part in parts for reply in self.replies_in(part, levels - 1)]
