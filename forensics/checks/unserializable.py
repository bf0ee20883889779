"""A save that failed, or a value that needed pickle."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from forensics.core.model import Checkpoint
from forensics.core.values import TYPE, Unreadable
from forensics.core.wording import actor, names
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population

NAME = "unserializable"
_REFUSED = re.compile(r"not (?:msgpack |JSON )?serializable|cannot pickle|MsgpackEncodeError")
_ASK_A_REPLAY = " A replay names the key."
_FIX = "Store plain data, a dataclass or a Pydantic model. Pass clients and handles in `context`."


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    if thread.profile.unreadable or thread.profile.unreadable_values:
        yield from _pickled(thread)
    for checkpoint in thread.dead_ends:
        # Writes can be committed for a checkpoint that never was. Older ones are what pruning leaves.
        if went_on := [task.name for lost, task in thread.history.unsaved if lost > checkpoint.id]:
            yield _never_saved(thread, checkpoint, went_on)
    yield from _refused(thread)


def _never_saved(thread: ThreadContext, checkpoint: Checkpoint, went_on: list[str]) -> Occurrence:
    tasks = [task for task in checkpoint.tasks if not task.finished] or checkpoint.tasks
    node = tool_or_node(tasks[0]) if tasks else None
    summary = (
        f"The step in which {actor(node)} ran was never saved, although the run went on to {names(went_on)}: "
        "most likely it returned a value that the checkpointer cannot encode." + _ASK_A_REPLAY
    )
    return thread.occurrence(NAME, "warning", checkpoint, summary, cause="save", node=node, writer=node, fix=_FIX)


def _refused(thread: ThreadContext) -> Iterator[Occurrence]:
    for index, failure in enumerate(thread.failures):
        if _REFUSED.search(failure.error):
            at, node = thread.history.checkpoint(failure.place.checkpoint_id), failure.actor
            summary = f"`{node}` produced a value that cannot be stored: {failure.brief}."
            yield thread.occurrence(
                NAME, "error", at, summary, cause="save", node=node, writer=node, fix=_FIX, explains=(index,)
            )


def _pickled(thread: ThreadContext) -> Iterator[Occurrence]:
    found: dict[str | None, tuple[Checkpoint, str | None]] = {}
    for checkpoint in thread.history.current:
        for task in checkpoint.tasks:
            for write in task.writes:
                if type(write.value) is Unreadable and write.value[TYPE] == "pickle":
                    found.setdefault(write.key, (checkpoint, tool_or_node(task)))
        if not found and (checkpoint.problem or "").startswith("pickle") and not checkpoint.tasks:
            found[None] = checkpoint, None
    for key, (checkpoint, writer) in found.items():
        what = f"{actor(writer, capital=True)} wrote a value to `{key}` that" if key else "A value in the state"
        summary = f"{what} had to be stored with pickle, which breaks when its class changes and runs code when loaded."
        yield thread.occurrence(
            NAME, "warning", checkpoint, summary, key=key, cause="pickle", node=writer, writer=writer, fix=_FIX
        )


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        yield _with_suspect_keys(found, population) if found.cause == "save" else found


def _with_suspect_keys(found: Occurrence, population: Population) -> Occurrence:
    graph = population.graph_of(found)
    keys = graph.keys_written_by(found.writer) if graph else []
    if not keys:
        return found
    summary = found.summary.removesuffix(_ASK_A_REPLAY) + f" `{found.writer}` writes {names(keys, 8)}."
    if len(keys) > 1:
        summary += _ASK_A_REPLAY
    return replace(found, summary=summary)


CHECK = Check(
    name=NAME,
    priority=160,
    version=1,
    detects="A step was never saved, or a value needed pickle. A failed save that left no trace is `stalled`.",
    hurts="The graph passes its tests without a checkpointer, and loses the step in production.",
    fix=_FIX,
    example='return {"rejects": [{"reason": fault.reason}]}  # not the fault object itself',
    observe=observe,
    judge=judge,
)
