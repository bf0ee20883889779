"""Several tasks wrote one plain key in the same step."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from forensics.checks import overwritten_list
from forensics.core.model import Checkpoint, Task, written
from forensics.core.values import as_message, is_conversation
from forensics.core.wording import names
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence, Severity
from forensics.diagnosis.population import Peers, Population

NAME = "parallel-write"
_IN_A_ROW = 3
_REFUSED = re.compile(r"At key \\?'(.+?)\\?': Can receive only one value")


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    history = thread.history
    went_on = {child.parent for child in history.checkpoints if child.source == "loop"}
    for checkpoint in history.current:
        if checkpoint not in went_on and (tasks := _tasks_of_a_refused_step(checkpoint)):
            for key, who in _writers_by_key(tasks, history.delta_keys).items():
                if len(who) > 1:
                    yield _occurrence(thread, checkpoint, key, who)


def _tasks_of_a_refused_step(last: Checkpoint) -> list[Task]:
    """Return the tasks if all finished and no checkpoint followed. LangGraph stores no error for a refused step."""
    tasks = [task for task in last.tasks if task.kind in ("node", "send")]
    return tasks if all(task.finished and not task.error for task in tasks) else []


def _writers_by_key(tasks: list[Task], delta_keys: frozenset[str]) -> dict[str, list[str]]:
    writers: dict[str, list[str]] = {}
    for task in tasks:
        for write in task.writes:
            if write.key not in delta_keys and not _is_chat(write.key, write.value):
                writers.setdefault(write.key, []).append(tool_or_node(task))
    return writers


def _occurrence(thread: ThreadContext, checkpoint: Checkpoint, key: str, who: list[str]) -> Occurrence:
    return thread.occurrence(
        NAME,
        "error",
        checkpoint,
        f"{_subject(who)} wrote `{key}` in one step, and it has no reducer, so the step was refused and never saved.",
        key=key,
        node=", ".join(sorted(set(who))),
        related=tuple(who),
        fix=_fix(checkpoint, key),
    )


def _subject(writers: list[str]) -> str:
    distinct = len(set(writers))
    if distinct == 1:
        return f"{len(writers)} parallel runs of {names(writers)}"
    return f"{names(writers)} {'both' if distinct == 2 else 'all'}"


def _only_handed_back(checkpoint: Checkpoint, key: str) -> bool:
    return all(value == checkpoint.values.get(key) for value in written(checkpoint.tasks, key))


def _fix(checkpoint: Checkpoint, key: str) -> str:
    values = written(checkpoint.tasks, key)
    if _only_handed_back(checkpoint, key):
        return (
            f"They only hand `{key}` back unchanged: return just the keys that change, or give a "
            "subgraph an output schema."
        )
    if isinstance(values[0], list | dict):
        reducer = "list, operator.add" if isinstance(values[0], list) else "dict, operator.or_"
        return f"Give `{key}` a reducer that keeps every value, such as `Annotated[{reducer}]`."
    return f"Give `{key}` a reducer that combines the values, or collect them in a list with `operator.add`."


def _is_chat(key: str, value: Any) -> bool:
    return key == "messages" and (is_conversation(value) or as_message(value) is not None)


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    candidates = Counter((found.thread_id, found.place) for found in observed)
    in_a_row = _unsaved_in_a_row(population, observed)
    for found in observed:
        profile = population.thread_of(found)
        peers = population.peers(profile)
        # The graph may be the fixed one, so it overrules the rows only where they show two candidates.
        rivals = candidates[found.thread_id, found.place]
        declared = peers.graph.root.keys.get(str(found.key)) if peers.graph else None
        merges = found.key in peers.merged or (rivals > 1 and declared is not None and declared.channel != "plain")
        errors = tuple(index for index, failure in population.unexplained(profile) if _REFUSED.search(failure.error))
        if not merges or any(profile.failures[index].mentions(str(found.key)) for index in errors):
            yield replace(found, explains=errors)
        elif rivals == 1:
            yield _in_doubt(found, "warning" if (found.thread_id, found.key) in in_a_row else "note")


def _in_doubt(found: Occurrence, severity: Severity) -> Occurrence:
    summary = (
        f"{_subject(list(found.related))} wrote `{found.key}` in one step, which was never saved. Other threads show "
        "a reducer for it, so either the run was cut off there, or its release lacked the reducer."
    )
    return replace(found, severity=severity, summary=summary, fix="Replay the thread on the code that ran it.")


def _unsaved_in_a_row(population: Population, observed: list[Occurrence]) -> set[tuple[str | None, str | None]]:
    """Return each thread and key that is one of several, with no thread between them in which the key was merged.

    A run that is cut off now and then is normal. Several in a row mean an outage, or a release without the reducer.
    """
    merges: dict[tuple[int, str | None], list[float]] = {}
    gaps: defaultdict[tuple[int, str | None, int], set[str | None]] = defaultdict(set)
    for found in observed:
        peers = population.peers(population.thread_of(found))
        if found.key in peers.merged and found.place and found.place.at:
            if (subject := (id(peers), found.key)) not in merges:
                merges[subject] = _starts_of_merging_threads(peers, str(found.key))
            gaps[*subject, bisect(merges[subject], found.place.at.timestamp())].add(found.thread_id)
    return {(thread, key) for (_, key, _), threads in gaps.items() if len(threads) >= _IN_A_ROW for thread in threads}


def _starts_of_merging_threads(peers: Peers, key: str) -> list[float]:
    merging = peers.threads.where(lambda profile: key in profile.keys and profile.keys[key].merged)
    return sorted(glance.began for _, glance in merging.glances() if glance.began)


def _harm_left(fault: Occurrence, found: Occurrence) -> str | None:
    """A reducer that keeps one of the parallel lists ends the error, and loses the others without a word."""
    is_lost = (found.check, found.cause, found.severity) == (overwritten_list.NAME, "parallel", "note")
    return "losing those items" if is_lost and found.key == fault.key else None


CHECK = Check(
    name=NAME,
    priority=50,
    version=1,
    stops_runs=True,
    needs=frozenset({"writes"}),
    detects="Several tasks wrote one key that has no reducer, and the step was never saved.",
    hurts="LangGraph raises between steps and stores no error, so the thread looks as if it were still running. "
    "It often happens only on the rare input where both branches have something to say.",
    fix="Give the key a reducer that keeps every value. One that keeps only the last hides the fault.",
    example="class State(TypedDict):\n    warnings: Annotated[list[str], operator.add]",
    observe=observe,
    judge=judge,
    harm_left=_harm_left,
)
