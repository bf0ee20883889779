"""A value that was there, and was wiped."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from forensics.core.model import START, Checkpoint
from forensics.core.values import Unreadable, is_empty
from forensics.core.wording import actor, names
from forensics.diagnosis.check import STOCK_KEYS, Check, ThreadContext, author
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import READS
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Deliver

NAME = "key-lost"
_MOST_PARTS = 20


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    for checkpoint, key, old, new in thread.replaced:
        if old is not None and (not new or isinstance(new, dict)) and checkpoint.source != "input":
            if not is_empty(old) and key not in thread.history.delta_keys:
                if found := _loss(thread, checkpoint, key, old, new):
                    yield found


def _lost_parts(old: Any, new: Any, depth: int = 0) -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)) or isinstance(new, Unreadable) or depth > 2:
        return []
    other = [(name, value) for name, value in old.items() if new.get(name) is not value]
    lost = [str(name) for name, value in other if new.get(name) is None]
    changed = (name for name, value in other if isinstance(value, dict))
    return lost + [f"{name}.{part}" for name in changed for part in _lost_parts(old[name], new.get(name), depth + 1)]


def _loss(thread: ThreadContext, checkpoint: Checkpoint, key: str, old: Any, new: Any) -> Occurrence | None:
    if STOCK_KEYS.fullmatch(key):
        return None
    parts = [thread.masker.text(part) for part in _lost_parts(old, new)[:_MOST_PARTS]]
    if not parts and not is_empty(new):
        return None
    writer = author(checkpoint, key)
    who = actor(writer, capital=True)
    if new is None:
        cause, summary = "none", f"{who} overwrote `{key}` with None"
        fix = f"Leave `{key}` out of the update when there is no new value: a returned None replaces the stored one."
    elif is_empty(new):
        cause, summary, fix = "emptied", f"{who} emptied `{key}`", f"Leave `{key}` out of the update unless it changes."
    else:
        cause, summary = "partial", f"{who} replaced `{key}` with a value that lacks {names(parts)}"
        fix = f"Give `{key}` a reducer that merges, or return the whole value with the change applied."
    if writer == START:
        fix = f"Leave `{key}` out of later inputs: whatever the caller sends replaces the stored value."
    return thread.occurrence(
        NAME,
        "note",
        checkpoint,
        summary,
        key=key,
        cause=cause,
        node=writer,
        writer=writer,
        fix=fix,
        related=tuple(parts),
    )


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    by_thread: dict[str | None, list[Occurrence]] = {}
    for found in observed:
        by_thread.setdefault(found.thread_id, []).append(found)
    for losses in by_thread.values():
        yield from _judge_thread(population, losses)


def _judge_thread(population: Population, losses: list[Occurrence]) -> Iterator[Occurrence]:
    blamed: dict[Occurrence, Occurrence] = {}  # each loss that a failure followed, and that loss with the failure
    mentioned: set[Occurrence] = set()  # in the summary of another
    for index, failure in population.unexplained(population.thread_of(losses[0])):
        suspects, certain = _suspects(population, losses, failure)
        if not suspects:
            continue
        first, *others = suspects
        if first not in blamed:
            blamed[first] = _with_failure(first, others, failure, certain)
            mentioned.update(others)
        if certain:
            blamed[first] = replace(blamed[first], explains=(*blamed[first].explains, index))
    yield from blamed.values()
    for loss in losses:
        # Emptying a list or a string is how code resets it, and is not worth a note.
        if loss not in blamed and loss not in mentioned and loss.cause != "emptied":
            fix = f"Only if that was not meant: {loss.fix[0].lower()}{loss.fix[1:]}"
            yield replace(loss, summary=f"{loss.summary}. Nothing failed because of it.", fix=fix)


def _with_failure(loss: Occurrence, others: list[Occurrence], failure: Failure, certain: bool) -> Occurrence:
    other_keys = [str(other.key) for other in others]
    also = f" (and {names(other_keys)})" if others else ""
    return replace(
        loss,
        severity="error" if certain else "warning",
        summary=f"{loss.summary}{also}; `{failure.actor}` then failed with {failure.brief}.",
        related=(*loss.related, *other_keys),
        reader=failure.actor,
        failed=failure.place,
    )


def _suspects(population: Population, losses: list[Occurrence], failure: Failure) -> tuple[list[Occurrence], bool]:
    """The losses that could have caused a failure, and whether the error itself points to them."""
    latest = {
        loss.key: loss
        for loss in losses
        if loss.place
        and loss.place.checkpoint_id <= failure.place.checkpoint_id
        and (loss.cause != "none" or loss.key in failure.none)
    }
    standing = list(latest.values())
    named = [
        loss
        for loss in standing
        if failure.mentions(str(loss.key)) or any(part.rpartition(".")[2] in failure.wanted for part in loss.related)
    ]
    if named or failure.symptom not in ("none", "other"):
        return named, True
    graph = population.graph_of(losses[0])
    code = graph.code_at(failure.path, failure.node, failure.tools) if graph else []
    reads = {access.key for one in code for access in one.accesses if access.mode in READS}
    if code and (reads & latest.keys() or not any(one.unknown for one in code)):
        standing = [loss for loss in standing if loss.key in reads]
    if "None" in failure.error:
        return [loss for loss in standing if loss.cause != "emptied"], True
    if failure.swallowed:
        return [], False
    recent = [loss for loss in standing if loss.place and loss.place.turn == failure.place.turn]
    return recent, failure.error.startswith(("IndexError", "ZeroDivisionError"))


CHECK = Check(
    name=NAME,
    priority=30,
    version=1,
    needs=frozenset({"history"}),
    detects="A value was overwritten by None, or a dict was replaced by one that lacks some of its keys. It is a note "
    "unless something then failed. Ephemeral and delta channels are exempt.",
    hurts="The error comes steps later, in another node, and rarely names the key.",
    fix="Return only the keys that change (from a Pydantic model, `model_dump(exclude_unset=True)`), and give "
    "a dict that is updated in parts a reducer that merges.",
    example='def escalate(state: Ticket):\n    return {"priority": "urgent"}  # not '
    'Ticket(priority="urgent").model_dump()',
    observe=observe,
    judge=judge,
    repair=lambda fault: Deliver(fault.key),
)
