"""A list was replaced where it was meant to grow."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from forensics.core.model import START, Checkpoint, Task, written
from forensics.core.values import Message, as_message, compact, content_key
from forensics.core.wording import actor, count, names
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import STOCK_KEYS, Check, ThreadContext, same_item
from forensics.diagnosis.finding import Occurrence, Severity

NAME = "overwritten-list"
_DOUBT = " That is a fault only if the list is meant to accumulate."
_ON_PURPOSE = re.compile(r"summar|compact|condens|trim|prun|clear|reset|forget", re.IGNORECASE)


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    reported: dict[str, Severity] = {}
    for checkpoint, task, key, old, new in _replacements(thread):
        if reported.get(key) == "warning":
            continue
        severity = _how_sure(checkpoint, task, key, old, new)
        if severity and severity != reported.get(key):
            reported[key] = severity
            yield _occurrence(thread, checkpoint, task, key, severity)
    yield from {found.key: found for found in _lost_beside_another(thread) if found.key not in reported}.values()


def _lost_beside_another(thread: ThreadContext) -> Iterator[Occurrence]:
    """Find steps in which several tasks added to a list, and its reducer kept only the last. The latest comes first."""
    targets = [(checkpoint, write.key) for checkpoint, _, write in thread.writes if type(write.value) is list]
    if len(set(targets)) == len(targets):
        return
    for (checkpoint, key), times in reversed(Counter(targets).items()):
        if times > 1 and not STOCK_KEYS.fullmatch(key) and (lost := _lost_additions(checkpoint, key)):
            yield _parallel_occurrence(thread, checkpoint, key, times, lost)


def _lost_additions(checkpoint: Checkpoint, key: str) -> int:
    """Count the items that are gone, if each write was the old list with more items and one became the new list."""
    lists = [value for value in written(checkpoint.writers, key) if type(value) is list]
    new = checkpoint.values.get(key, [])
    if checkpoint.parent is None or new not in lists:
        return 0
    old = checkpoint.parent.values.get(key) or []
    if not isinstance(old, list) or not all(_extends(one, old) for one in lists):
        return 0
    kept = set(map(content_key, new))
    return sum(content_key(item) not in kept for one in lists for item in one[len(old) :])


def _extends(new: list[Any], old: list[Any]) -> bool:
    return len(new) > len(old) and new[: len(old)] == old


def _parallel_occurrence(thread: ThreadContext, checkpoint: Checkpoint, key: str, times: int, lost: int) -> Occurrence:
    had_items = checkpoint.parent and checkpoint.parent.values.get(key)  # if not, adding and replacing look alike
    who = sorted({tool_or_node(task) for task in checkpoint.writers if task.wrote(key)})
    return thread.occurrence(
        NAME,
        "warning" if had_items else "note",
        checkpoint,
        f"{names(who)} wrote `{key}` {times} times in one step. Its reducer kept one list, and lost "
        f"{count(lost, 'item')}.{'' if had_items else _DOUBT}",
        key=key,
        cause="parallel",
        node=", ".join(who),
        fix=f"Declare `{key}` as `Annotated[list, operator.add]`, and return only the new items.",
        from_turn=1,
    )


def _replacements(thread: ThreadContext) -> Iterator[tuple[Checkpoint, Task, str, list[Any], list[Any]]]:
    """Each write that put a new list in the place of an old one."""
    for checkpoint, key, old, new in thread.replaced:
        if isinstance(old, list) and old and isinstance(new, list) and new and old[0] is not new[0]:
            if checkpoint.source == "loop" and key not in thread.history.delta_keys:
                for task in checkpoint.writers:
                    # With no reducer the write is the new value. RemoveMessage and Overwrite are deliberate.
                    if new in written([task], key):
                        yield checkpoint, task, key, old, new


def _is_chat(items: list[Any]) -> bool:
    return isinstance(items[-1], Message) or (isinstance(items[-1], dict | list) and as_message(items[-1]) is not None)


def _how_sure(checkpoint: Checkpoint, task: Task, key: str, old: list[Any], new: list[Any]) -> Severity | None:
    """Return a severity if there are signs that the list was to grow. Replacing a list is often right."""
    if _ON_PURPOSE.search(task.name) or STOCK_KEYS.fullmatch(key) or _keeps_an_item(old, new):
        return None
    if _is_chat(old):
        return None if _is_lone_question(old) or "summary" in compact(new[0])[:300].lower() else "warning"
    if len(new) > len(old):
        return None
    if len(new) < len(old) and _had_just_grown(checkpoint, key, old):
        return "warning"
    return "note" if _looks_like_an_addition(checkpoint, task, key, new) else None


def _keeps_an_item(old: list[Any], new: list[Any]) -> bool:
    kept = set(map(content_key, new))
    return any(content_key(item) in kept for item in old if not _is_system(item))


def _is_lone_question(messages: list[Any]) -> bool:
    return len(messages) == 1 and (first := as_message(messages[0])) is not None and first["type"] == "human"


def _had_just_grown(checkpoint: Checkpoint, key: str, old: list[Any]) -> bool:
    earlier = checkpoint.lineage()[:-1]
    versions = [c.values[key] for c in earlier if c.written_by(key) and isinstance(c.values.get(key), list)]
    return len(versions) > 1 and 0 < len(versions[-2]) < len(old) and all(map(same_item, versions[-2], old))


def _looks_like_an_addition(checkpoint: Checkpoint, task: Task, key: str, new: list[Any]) -> bool:
    """Whether a node wrote a single item, or replaced the list that another node had written."""
    earlier = (step.written_by(key) for step in reversed(checkpoint.lineage()[:-1]))
    return task.name != START and (len(new) == 1 or task.name not in next(filter(None, earlier), []))


def _is_system(item: Any) -> bool:
    return isinstance(item, dict) and "system" in (item.get("type"), item.get("role"))


def _occurrence(thread: ThreadContext, checkpoint: Checkpoint, task: Task, key: str, severity: Severity) -> Occurrence:
    assert checkpoint.parent
    old, new, writer = checkpoint.parent.values[key], checkpoint.values[key], tool_or_node(task)
    noun, reducer = ("message", "add_messages") if _is_chat(old) else ("item", "operator.add")
    doubt = "" if severity == "warning" else _DOUBT
    return thread.occurrence(
        NAME,
        severity,
        checkpoint,
        f"{actor(writer, capital=True)} replaced the {count(len(old), noun)} in `{key}` with "
        f"{count(len(new), f'new {noun}')}, because `{key}` has no reducer.{doubt}",
        key=key,
        node=writer,
        writer=writer,
        fix=f"To keep them, declare it as `Annotated[list, {reducer}]`, and return only new {noun}s from every node.",
        from_turn=1,
    )


CHECK = Check(
    name=NAME,
    priority=70,
    version=2,
    needs=frozenset({"history", "writes"}),
    detects="A list with no reducer was replaced by one that has none of its items. It is a warning for a "
    "conversation or a list that had been growing, and otherwise a note. It also finds parallel additions of "
    "which a reducer kept only the last.",
    hurts="Nothing fails. The agent forgets everything before that step.",
    fix="Give the list a reducer, and return only new items.",
    example="class State(TypedDict):\n    messages: Annotated[list, add_messages]",
    observe=observe,
)
