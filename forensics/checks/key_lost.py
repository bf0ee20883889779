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
from forensics.diagnosis.graph_view import GraphView, is_fully_read
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.symptoms import is_from_service

NAME = "key-lost"
_MOST_PARTS = 20


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    for checkpoint, key, old, new in thread.replaced:
        if (new and not isinstance(new, dict)) or is_empty(old) or checkpoint.source == "input":
            continue
        if key in thread.history.delta_keys or STOCK_KEYS.fullmatch(key):
            continue
        parts = _lost_parts(old, new)[:_MOST_PARTS]
        if parts or is_empty(new):
            yield _loss(thread, checkpoint, key, new, list(map(thread.masker.text, parts)))


def _lost_parts(old: Any, new: Any, depth: int = 0) -> list[str]:
    """Return the paths that had a value in the old dict and have none in the new one."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or isinstance(new, Unreadable) or depth > 2:
        return []
    lost, lost_inside = [], []
    for name, value in old.items():
        now = new.get(name)
        if now is value:
            continue
        if now is None:
            lost.append(str(name))
        elif isinstance(value, dict):
            lost_inside += [f"{name}.{part}" for part in _lost_parts(value, now, depth + 1)]
    return lost + lost_inside


def _loss(thread: ThreadContext, checkpoint: Checkpoint, key: str, new: Any, parts: list[str]) -> Occurrence:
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
    profile = population.thread_of(losses[0])
    for index, failure in population.unexplained(profile):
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
    ending = "No error points to it" if profile.failures else "Nothing failed because of it"
    for loss in losses:
        # Emptying a list or a string is how code resets it, and is not worth a note.
        if loss not in blamed and loss not in mentioned and loss.cause != "emptied":
            fix = f"Only if that was not meant: {loss.fix[0].lower()}{loss.fix[1:]}"
            yield replace(loss, summary=f"{loss.summary}. {ending}.", fix=fix)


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
    """Return the losses that could have caused a failure, and whether the error itself points to them."""
    if failure.symptom == "outside" or is_from_service(failure.error):
        return [], False
    standing = list({loss.key: loss for loss in losses if _stands_at(loss, failure)}.values())
    named = [loss for loss in standing if _is_named(loss, failure)]
    if named or failure.symptom not in ("none", "other"):
        return named, True
    standing = _read_by_failing_code(standing, failure, population.graph_of(losses[0]))
    return _likely_from_the_error(standing, losses, failure, population.thread_of(losses[0]))


def _stands_at(loss: Occurrence, failure: Failure) -> bool:
    """Whether the loss came before the failure, and the key has not been filled again."""
    if not loss.place or loss.place.checkpoint_id > failure.place.checkpoint_id:
        return False
    if loss.cause == "emptied":
        return loss.key in failure.empty or loss.key not in failure.present  # a subgraph may know it by another name
    return loss.cause == "partial" or loss.key in failure.none


def _is_named(loss: Occurrence, failure: Failure) -> bool:
    return failure.mentions(str(loss.key)) or any(part.rpartition(".")[2] in failure.wanted for part in loss.related)


def _read_by_failing_code(losses: list[Occurrence], failure: Failure, graph: GraphView | None) -> list[Occurrence]:
    """Keep the losses of keys that the failing code reads. Keep all of them where its reads are not known."""
    code = graph.code_at(failure.path, failure.node, failure.tools) if graph else []
    reads = {access.key for one in code for access in one.reads}
    read = [loss for loss in losses if loss.key in reads]
    return read if read or is_fully_read(code) else losses


def _likely_from_the_error(
    standing: list[Occurrence], losses: list[Occurrence], failure: Failure, profile: Profile
) -> tuple[list[Occurrence], bool]:
    """As `_suspects`, for an error that names no key."""
    if "None" in failure.error:
        return [loss for loss in standing if loss.cause != "emptied"], True
    if failure.swallowed:
        return [], False
    recent = [loss for loss in standing if _turn(loss) == failure.place.turn]
    if failure.error.startswith(("IndexError", "ZeroDivisionError")):
        return recent, True
    return [loss for loss in recent if not _is_routine(loss, losses, profile)], False


def _is_routine(loss: Occurrence, losses: list[Occurrence], profile: Profile) -> bool:
    """Whether the same node made the same change in a turn in which nothing failed."""
    failed_turns = {failure.place.turn for failure in profile.failures}
    alike = (other for other in losses if (other.key, other.cause, other.writer) == (loss.key, loss.cause, loss.writer))
    return any(_turn(other) not in failed_turns for other in alike)


def _turn(loss: Occurrence) -> int | None:
    return loss.place.turn if loss.place else None


CHECK = Check(
    name=NAME,
    priority=30,
    version=2,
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
)
