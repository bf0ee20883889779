"""A reducer added items that the list already had."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from forensics.core.model import START, Checkpoint, History, Task, written
from forensics.core.values import Message, as_list, as_message, content_key
from forensics.core.wording import actor, count
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext, falls_behind, same_item
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Keep
from forensics.diagnosis.trial import Outcome, Trial, gone, never_ran, present, shows_again

NAME = "duplicated-items"


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    reported = set()
    for checkpoint in thread.history.current:
        for task in checkpoint.writers:
            for write in task.writes:
                if write.key in reported or not isinstance(write.value, list) or not write.value:
                    continue
                if found := _duplication(thread, checkpoint, task, write.key, write.value):
                    reported.add(write.key)
                    yield found


def _duplication(
    thread: ThreadContext, checkpoint: Checkpoint, task: Task, key: str, items: list[Any]
) -> Occurrence | None:
    assert checkpoint.parent
    old, new = checkpoint.parent.values.get(key) or [], checkpoint.values.get(key)
    if not isinstance(old, list) or not isinstance(new, list) or len(new) <= len(old):
        return None
    if len(new) < len(old) + 2 * len(items) and not (old and same_item(old[0], items[0])):
        return None  # nearly every write
    added, given = new[len(old) :], sum(len(as_list(value)) for value in written(checkpoint.writers, key))
    echoed = _echoed(old, items) if len(added) >= given else 0
    one_step = checkpoint.step == (checkpoint.parent.step or 0) + 1
    writer = tool_or_node(task)
    if echoed and _is_no_coincidence(thread.history, checkpoint, task, key, echoed):
        cause, who, fix = _echo_story(thread.history, checkpoint, task, key)
        story = f"{who} {count(echoed, 'item')} that `{key}` already held, which the reducer added again"
    elif one_step and len(added) > given and _twice(added, items):
        cause, story = "in-place", f"The {count(len(items), 'item')} that {actor(writer)} wrote went in twice"
        fix = f"Do not change `{key}` in place, in the node or in its reducer; build a new list."
    else:
        return None
    summary = f"{story}: `{key}` went from {len(old):,} to {count(len(new), 'item')}."
    return thread.occurrence(
        NAME, "error", checkpoint, summary, key=key, cause=cause, node=writer, writer=writer, fix=fix
    )


def _echo_story(history: History, checkpoint: Checkpoint, task: Task, key: str) -> tuple[str, str, str]:
    """The cause, who did what, and the fix."""
    if task.name == START:
        return "resent", "The caller sent", "Send only what is new: the checkpointer already holds the rest."
    if _is_subgraph(history, checkpoint, task):
        fix = f"Keep `{key}` out of the subgraph's input schema, or wrap it in a node that returns only new items."
        return "subgraph", f"The subgraph `{task.name}` handed back", fix
    writer = actor(tool_or_node(task))
    return "echo", f"{writer} returned", f"Return only the new items from {writer}; the reducer does the appending."


def _echoed(old: list[Any], items: list[Any]) -> int:
    """How many leading items of the write repeat the list."""
    if not old or not items or not same_item(old[0], items[0]):
        return 0
    # A caller that resends a conversation often leaves out the tool traffic.
    rest = iter(old)
    echoed = next((n for n, item in enumerate(items) if not any(same_item(item, o) for o in rest)), len(items))
    if echoed == len(old):
        return echoed
    kinds = {message["type"] for item in items[:echoed] if (message := as_message(item))}
    return echoed if isinstance(old[0], Message) and kinds & {"ai", "system"} else 0


def _is_no_coincidence(history: History, checkpoint: Checkpoint, task: Task, key: str, echoed: int) -> bool:
    """People do order the same drink twice, and nodes do log the same line again."""
    assert checkpoint.parent
    old = checkpoint.parent.values[key]
    items = written([task], key)[0]
    first = as_message(items[0]) if isinstance(old[0], Message) else None
    if _is_subgraph(history, checkpoint, task) or (first and (first["type"] == "system" or echoed > 1)):
        return True
    if first:
        return first["id"] == old[0]["id"] and task.name != START
    earlier = [name for step in checkpoint.parent.lineage() for name in step.written_by(key)]
    if len(items) == echoed:  # nothing new in it: an echo only if someone else wrote those items
        return task.name not in (START, *earlier) and (echoed > 1 or isinstance(old[0], dict) or len(task.writes) > 2)
    varied = len({content_key(item) for item in items}) > 1
    if echoed > 1 or task.name not in earlier:
        return varied
    # One item in common could be chance, unless the node does it again.
    later = (c for c in history.current if c.id > checkpoint.id and c.parent and c.namespace == checkpoint.namespace)
    return varied and task.name != START and (isinstance(old[0], dict) or any(_echoes(c, key) for c in later))


def _echoes(checkpoint: Checkpoint, key: str) -> bool:
    old = checkpoint.parent and checkpoint.parent.values.get(key)
    return isinstance(old, list) and any(_echoed(old, items) > 1 for items in _lists_written(checkpoint, key))


def _is_subgraph(history: History, checkpoint: Checkpoint, task: Task) -> bool:
    return any(c.outer is checkpoint.parent and c.graph_path.rpartition("|")[2] == task.name for c in history.current)


def _twice(added: list[Any], items: list[Any]) -> bool:
    return len(added) == 2 * len(items) and all(map(same_item, added, items * 2))


def is_gone(trial: Trial) -> Outcome:
    fault, run, bad = trial.fault, trial.run, trial.first_bad
    assert bad and bad.parent and fault.key
    if again := run.shows(NAME, fault.key):
        return shows_again(again)
    after = trial.after(fault.writer, bad.turn)
    if not after:
        return never_ran(fault.writer)
    wanted = _rightly_held(bad, fault.key, fault.cause)
    lists = [c.values.get(fault.key) for c in run.new if c.id >= after[0].id and c.turn == bad.turn]
    held = [Counter(map(content_key, value)) for value in lists if isinstance(value, list)]
    # Items with times or ids in them differ from run to run, so the same count of distinct ones will do.
    if not any(items >= wanted or (items.total(), len(items)) == (wanted.total(), len(wanted)) for items in held):
        return present(f"`{fault.key}` no longer repeats itself, but it lacks items that it should hold")
    if all(any(items[item] > times for item, times in wanted.items()) for items in held):
        return present(f"`{fault.key}` still holds items twice")
    if not _losses(trial.recorded.current, fault.key) and (losses := _losses(run.new, fault.key)):
        return present(
            f"`{fault.key}` no longer repeats itself, but it now loses items when `{losses[0].label}` writes"
        )
    end = trial.recorded.latest
    if isinstance(final := end.values.get(fault.key), list) and (
        behind := falls_behind(trial, fault.key, end.turn, final)
    ):
        return behind
    return gone(f"`{fault.key}` holds each of its {count(wanted.total(), 'item')} once, at the step that repeated them")


def _lists_written(checkpoint: Checkpoint, key: str) -> list[list[Any]]:
    return [value for value in written(checkpoint.writers, key) if isinstance(value, list)]


def _rightly_held(bad: Checkpoint, key: str, cause: str | None) -> Counter[str]:
    """What the list held before the step, and what was really new in it."""
    old = (bad.parent.values.get(key) if bad.parent else None) or []
    new = [
        item
        for items in _lists_written(bad, key)
        for item in items[0 if cause == "in-place" else _echoed(old, items) :]
    ]
    return Counter(map(content_key, [*old, *new]))


def _losses(checkpoints: list[Checkpoint], key: str) -> list[Checkpoint]:
    """Steps after which the list is shorter than what it held and was given, as a careless de-duplication leaves it."""
    return [checkpoint for checkpoint in checkpoints if _lost_items(checkpoint, key)]


def _lost_items(checkpoint: Checkpoint, key: str) -> bool:
    writes, held = _lists_written(checkpoint, key), checkpoint.values.get(key)
    if not (checkpoint.parent and writes and all(writes)):  # an empty write may be a deliberate reset
        return False
    lists = isinstance(held, list) and isinstance(checkpoint.parent.values.get(key, []), list)
    return lists and len(checkpoint.values[key]) < _rightly_held(checkpoint, key, None).total()


CHECK = Check(
    name=NAME,
    priority=60,
    version=1,
    detects="A write to a list with a reducer began with the items that the list already held, or one write was "
    "applied twice.",
    hurts="Nothing fails. Totals are counted twice, and a conversation doubles in size and cost with every turn.",
    fix="Return only the new items. Keep such a key out of a subgraph's input, since a subgraph "
    "returns its whole state.",
    example='def add_fee(state):\n    return {"charges": [fee]}  # not state["charges"] + [fee]',
    observe=observe,
    repair=lambda fault: Keep(str(fault.key)),
    gone=is_gone,
)
