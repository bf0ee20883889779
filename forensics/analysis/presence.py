"""Where each key is present along a thread, and who set or emptied it."""

from dataclasses import dataclass
from typing import Any, Literal

from forensics.core.model import START, Checkpoint
from forensics.core.values import Unreadable, is_empty

Presence = Literal["value", "empty", "none", "absent", "undecodable"]


@dataclass(frozen=True, slots=True)
class KeyEvent:
    checkpoint: Checkpoint
    action: Literal["set", "changed", "emptied", "set to None", "vanished", "dropped on entry"]
    nodes: tuple[str, ...]  # empty when no stored write explains it
    value: Any


def presence(checkpoint: Checkpoint, key: str) -> Presence:
    if checkpoint.problem or isinstance(checkpoint.values.get(key), Unreadable):
        return "undecodable"
    if key not in checkpoint.values:
        return "absent"
    value = checkpoint.values[key]
    if value is None:
        return "none"
    return "empty" if is_empty(value) else "value"


def dropped_on_entry(checkpoint: Checkpoint) -> dict[str, Any]:
    """What the caller sent into the step that made this checkpoint, and the graph did not take."""
    parent = checkpoint.parent
    if parent is None or checkpoint.problem or parent.problem or checkpoint.source != "loop":
        return {}
    sent: dict[str, Any] = {}
    for task in checkpoint.writers:
        if task.kind == "caller":
            sent |= {write.key: write.value for write in task.writes if write.key not in checkpoint.versions}
        elif task.name == START and isinstance(parent.input, dict) and not isinstance(parent.input, Unreadable):
            taken = {write.key for write in task.writes}
            if "__root__" not in taken:
                sent |= {key: value for key, value in parent.input.items() if key not in taken}
    return {
        key: value
        for key, value in sent.items()
        # An untracked channel takes a value and shows it only by a new version.
        if isinstance(key, str)
        and not key.startswith("__")
        and value is not None
        and checkpoint.versions.get(key) == parent.versions.get(key)
    }


def keys_along(line: list[Checkpoint]) -> list[str]:
    """Every key that was stored or sent, in the order of first sight."""
    return list(dict.fromkeys(key for c in line for key in (*c.values, *dropped_on_entry(c))))


def key_history(line: list[Checkpoint], key: str) -> list[KeyEvent]:
    events = []
    before: Checkpoint | None = None
    for checkpoint in (checkpoint for checkpoint in line if not checkpoint.problem):
        nodes = tuple("caller" if node == START else node for node in checkpoint.written_by(key))
        was, now = presence(before, key) if before else "absent", presence(checkpoint, key)
        value = checkpoint.values.get(key)
        if key in (dropped := dropped_on_entry(checkpoint)):
            events.append(KeyEvent(checkpoint, "dropped on entry", ("caller",), dropped[key]))
        elif now == "absent":
            if was != "absent":
                events.append(KeyEvent(checkpoint, "vanished", nodes, None))
        elif now == "none":
            if was != "none":
                events.append(KeyEvent(checkpoint, "set to None", nodes, None))
        elif was in ("absent", "none"):
            events.append(KeyEvent(checkpoint, "set", nodes, value))
        elif before and value is not before.values[key] and value != before.values[key]:
            events.append(KeyEvent(checkpoint, "emptied" if now == "empty" else "changed", nodes, value))
        before = checkpoint
    return events
