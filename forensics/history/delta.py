"""Rebuilds DeltaChannel values, which are stored only as writes between occasional snapshots.

The reducer is not stored. We guess it from the values, mark every result as inferred, and test the guess
against each snapshot that it should reproduce.
"""

from collections.abc import Callable
from typing import Any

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

_NOTHING = object()


def rebuild(checkpoints: list[Checkpoint], keys: set[str], size: Callable[[Any], int]) -> dict[str, str]:
    """Fill in the values of `keys` in one namespace, parents first. Returns the doubtful keys, each with why."""
    doubts = {}
    for key in sorted(keys):
        chat = _holds_messages(checkpoints, key)
        misfit = partial = False
        for checkpoint in checkpoints:
            if checkpoint.problem or (key not in checkpoint.versions and key not in checkpoint.values):
                continue
            parent = checkpoint.parent
            if key in checkpoint.values:
                if parent and _is_testable(checkpoint, parent):
                    misfit |= _outline(_fold(checkpoint, key, chat)) != _outline(checkpoint.values[key])
                continue
            partial |= parent.problem is not None if parent else (checkpoint.step or 0) > 0
            value = _fold(checkpoint, key, chat)
            unchanged = parent is not None and value is parent.values.get(key)
            checkpoint.values[key] = value
            checkpoint.sizes[key] = parent.sizes[key] if parent and unchanged else size(value)
            checkpoint.inferred += (key,)
        if misfit and any(key in checkpoint.inferred for checkpoint in checkpoints):
            doubts[key] = (
                f"`{key}` has a reducer that we cannot guess: rebuilding it does not reproduce its snapshots. "
                "Its inferred values are unreliable; the snapshots and the writes are exact."
            )
        elif partial:
            doubts[key] = f"Earlier writes to `{key}` are missing or unreadable, so its inferred values may lack items."
    return doubts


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


def _fold(checkpoint: Checkpoint, key: str, chat: bool) -> Any:
    parent = checkpoint.parent
    value = parent.values.get(key, _NOTHING) if parent else _NOTHING
    # A new input still takes in the writes of a step that was cut short.
    tasks = parent.tasks if parent and checkpoint.source == "input" else checkpoint.writers
    for write in written(tasks, key):
        overwritten, update = overwrite_of(write)
        if overwritten or isinstance(update, Unreadable):
            value = update
        elif not isinstance(value, Unreadable):
            value = _add_messages(value, update) if chat else _combine(value, update)
    return [] if value is _NOTHING else value


def _add_messages(old: Any, update: Any) -> list[Any]:
    items = old if isinstance(old, list) else []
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


def _combine(old: Any, update: Any) -> Any:
    if type(update) is dict and (type(old) is dict or old is _NOTHING or old == []):
        merged = {**(old if type(old) is dict else {}), **update}
        return {key: item for key, item in merged.items() if item is not None or key not in update}
    if isinstance(old, list) and (old or isinstance(update, list | Typed)):
        return old + as_list(update)
    if (type(old) in (int, float) and type(update) in (int, float)) or type(old) is type(update) is str:
        return old + update
    return update
