"""Rebuilds DeltaChannel values, which are stored only as writes between occasional snapshots.

The reducer is not stored. We guess it from the values, mark every result as inferred, and test the guess
against each snapshot that it should reproduce.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from forensics.core.model import Checkpoint, written
from forensics.core.values import (
    Message,
    Typed,
    Unreadable,
    as_list,
    as_message,
    content_key,
    is_conversation,
    overwrite_of,
)

Reducer = Callable[[Any, Any], Any]
_NOTHING = object()
_PRUNED = Unreadable.because("pruned", "The writes that it is rebuilt from are no longer stored.")


class Doubts(NamedTuple):
    notices: dict[str, str]  # the keys whose inferred values are unreliable, each with why
    cut: set[str]  # the keys that LangGraph itself can no longer load whole


def rebuild(checkpoints: list[Checkpoint], keys: set[str], size: Callable[[Any], int], doubts: Doubts) -> None:
    """Fill in the values of `keys` in one namespace, whose checkpoints are given parents first."""
    for key in sorted(keys):
        fits = _fill(checkpoints, key, size)
        inferred = [checkpoint for checkpoint in checkpoints if key in checkpoint.inferred]
        cut = _cut_off(inferred, key)
        if cut and _is_loaded_again(head := max(checkpoints, key=attrgetter("id"))) and head in cut:
            doubts.cut.add(key)
            doubts.notices[key] = f"Earlier writes to `{key}` were deleted, so its value lacks what they added."
        elif any(checkpoint.parent and checkpoint.parent.problem for checkpoint in inferred):
            doubts.notices[key] = f"Earlier writes to `{key}` are unreadable, so its inferred values may lack items."
        elif cut:  # a later snapshot makes the thread whole, and only these old values are unknown
            _mark_pruned(cut, checkpoints, key)
        elif inferred and not fits:
            doubts.notices[key] = (
                f"`{key}` has a reducer that we cannot guess: rebuilding it does not reproduce its snapshots. "
                "Its inferred values are unreliable; the snapshots and the writes are exact."
            )


def _fill(checkpoints: list[Checkpoint], key: str, size: Callable[[Any], int]) -> bool:
    """Infer the key wherever it is not stored. Returns whether the guessed reducer reproduces every snapshot."""
    reduce = _MessageReducer() if _holds_messages(checkpoints, key) else _combine
    fits = True
    for checkpoint in checkpoints:
        if key in checkpoint.values:
            if fits and checkpoint.parent and _is_testable(checkpoint, checkpoint.parent):
                fits = _reproduces(checkpoint, key, reduce)
        elif key in checkpoint.versions:
            checkpoint.values[key] = _fold(checkpoint, key, reduce)
            checkpoint.sizes[key] = _size(checkpoint, key, size)
            checkpoint.inferred += (key,)
    return fits


def _cut_off(inferred: list[Checkpoint], key: str) -> set[Checkpoint]:
    """The checkpoints whose chain of writes breaks before it reaches a snapshot or the key's first write."""
    cut: set[Checkpoint] = set()
    for checkpoint in inferred:
        parent = checkpoint.parent
        if parent is None:
            is_cut = (checkpoint.step or 0) > 0 or checkpoint.parent_id is not None
        else:
            is_cut = parent in cut or _lost_its_writes(checkpoint, parent, key)
        if is_cut:
            cut.add(checkpoint)
    return cut


def _lost_its_writes(checkpoint: Checkpoint, parent: Checkpoint, key: str) -> bool:
    """Whether one step changed the key, and none of that step's writes is stored."""
    return (
        not checkpoint.writers
        and _is_testable(checkpoint, parent)
        and checkpoint.versions[key] != parent.versions.get(key)
    )


def _is_loaded_again(head: Checkpoint) -> bool:
    """One call of a subgraph has a task id in its namespace, and is over once nothing is due."""
    return ":" not in head.namespace or bool(head.next)


def _mark_pruned(cut: set[Checkpoint], checkpoints: list[Checkpoint], key: str) -> None:
    """They get the size of the next known value, which would otherwise look as if one step had added it all."""
    known = 0
    for checkpoint in reversed(checkpoints):
        if checkpoint in cut:
            checkpoint.values[key], checkpoint.sizes[key] = _PRUNED, known
        else:
            known = checkpoint.sizes.get(key, known)


def _size(checkpoint: Checkpoint, key: str, size: Callable[[Any], int]) -> int:
    """The size of an inferred value. Only what is new is measured, or a thread would cost the square of its length."""
    value, parent = checkpoint.values[key], checkpoint.parent
    if parent and key in parent.values:
        old = parent.values[key]
        if value is old:
            return parent.sizes[key]
        if type(value) is type(old) is list and value[: len(old)] == old:
            return parent.sizes[key] + sum(map(size, value[len(old) :]))
    return size(value)


def _reproduces(snapshot: Checkpoint, key: str, reduce: Reducer) -> bool:
    # A running graph lets an Overwrite beat every write of its step. One that is loaded applies those after it.
    overwrites = [value for is_one, value in map(overwrite_of, written(snapshot.writers, key)) if is_one]
    stored = snapshot.values[key]
    guesses = [_fold(snapshot, key, reduce), *overwrites]
    return any(guess == stored or _outline(guess) == _outline(stored) for guess in guesses)


def _is_testable(snapshot: Checkpoint, parent: Checkpoint) -> bool:
    # Snapshots at forks, updates and the end of an exit-mode run include changes that have no write rows.
    return snapshot.source == "loop" and not parent.problem and snapshot.step == (parent.step or 0) + 1


def _outline(value: Any) -> Any:
    return [content_key(item) for item in value] if is_conversation(value) else value or None


def _holds_messages(checkpoints: list[Checkpoint], key: str) -> bool:
    for checkpoint in checkpoints:
        for value in (checkpoint.values.get(key), *written(checkpoint.tasks, key)):
            if isinstance(value, Message) or is_conversation(value):
                return True
    return key == "messages"


def _fold(checkpoint: Checkpoint, key: str, reduce: Reducer) -> Any:
    parent = checkpoint.parent
    value = parent.values.get(key, _NOTHING) if parent else _NOTHING
    # A new input still takes in the writes of a step that was cut short.
    tasks = parent.tasks if parent and checkpoint.source == "input" else checkpoint.writers
    for write in written(tasks, key):
        overwritten, update = overwrite_of(write)
        if overwritten or isinstance(update, Unreadable):
            value = update
        elif not isinstance(value, Unreadable):
            value = reduce(value, update)
    return [] if value is _NOTHING else value


class _MessageReducer:
    """`add_messages`. It keeps the ids of its last result, so that appending to that reads only what is new."""

    def __init__(self) -> None:
        self._last: list[Any] | None = None
        self._ids: set[str | None] = set()

    def __call__(self, old: Any, update: Any) -> list[Any]:
        items = old if isinstance(old, list) else []
        if items is not self._last:
            self._ids = {_id_of(item) for item in items if isinstance(item, Message)}
        self._last, added = None, []
        for item in as_list(update):
            message = as_message(item)
            identity = _id_of(message)
            if message and (message["type"] == "remove" or (identity and identity in self._ids)):
                return _add_messages(items, update)
            self._ids.add(identity)
            added.append(message or item)
        self._last = items + added
        return self._last


def _id_of(message: Message | None) -> str | None:
    return message["id"] if message and isinstance(message["id"], str) else None


def _add_messages(items: list[Any], update: Any) -> list[Any]:
    merged = {(item.get("id") if isinstance(item, Message) else None) or n: item for n, item in enumerate(items)}
    for n, item in enumerate(as_list(update), len(items)):
        message = as_message(item)
        identity = message["id"] if message and isinstance(message["id"], str) else n
        if message is None or message["type"] != "remove":
            merged[identity] = message or item
        elif identity == "__remove_all__":
            merged.clear()
        else:
            merged.pop(identity, None)
    return list(merged.values())


def _merge(old: dict[Any, Any], update: dict[Any, Any]) -> dict[Any, Any]:
    merged = {**old, **update}
    for key in [key for key, item in update.items() if item is None]:
        del merged[key]
    return merged


def _combine(old: Any, update: Any) -> Any:
    """The guess for any other reducer: dicts merge, lists and text join, and numbers add."""
    if type(update) is dict and (type(old) is dict or old is _NOTHING or old == []):
        return _merge(old if type(old) is dict else {}, update)
    if isinstance(old, list) and (old or isinstance(update, list | Typed)):
        return old + as_list(update)
    if {type(old), type(update)} in ({int}, {float}, {int, float}, {str}):
        return old + update
    return update
