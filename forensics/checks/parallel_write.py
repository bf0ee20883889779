"""Several tasks wrote one plain key in the same step."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from forensics.core.model import Checkpoint, written
from forensics.core.values import TYPE, as_message, content_key, is_conversation, leaves
from forensics.core.wording import names
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Keep
from forensics.diagnosis.trial import Outcome, Run, Trial, gone, present, unknown

NAME = "parallel-write"
_REFUSED = re.compile(r"At key \\?'(.+?)\\?': Can receive only one value")


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    history = thread.history
    went_on = {child.parent for child in history.checkpoints if child.source == "loop"}
    for checkpoint in history.current:
        if checkpoint in went_on:
            continue
        tasks = [task for task in checkpoint.tasks if task.kind in ("node", "send")]
        # LangGraph raises between steps and stores no error: every task finishes, and no checkpoint follows.
        if not tasks or not all(task.finished and not task.error for task in tasks):
            continue
        writers: dict[str, list[str]] = {}
        for task in tasks:
            for write in task.writes:
                if write.key not in history.delta_keys and not _is_chat(write.key, write.value):
                    writers.setdefault(write.key, []).append(tool_or_node(task))
        for key, who in writers.items():
            if len(who) > 1:
                yield thread.occurrence(
                    NAME,
                    "error",
                    checkpoint,
                    f"{_subject(who)} wrote `{key}` in one step, and it has no reducer, so the step was refused "
                    "and never saved.",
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


def is_gone(trial: Trial) -> Outcome:
    key, run, bad = str(trial.fault.key), trial.run, trial.first_bad
    assert bad
    if run.shows(NAME) or any(_REFUSED.search(turn.error or "") for turn in run.turns):
        return present(f"parallel writes to `{(run.shows(NAME) or trial.fault).key}` are refused")
    recorded = written(bad.tasks, key)
    nodes = {task.name for task in bad.tasks if task.wrote(key)}
    states = [c for c in run.new if c.turn == bad.turn]
    tasks = [task for c in states for task in c.writers if task.name in nodes]
    if len(tasks) < len(nodes) and not (run.ran_to_the_end and states and states[-1].status == "finished"):
        return unknown(f"the run never got through the step in which {names(sorted(nodes))} write `{key}`")
    if idle := [node for node in sorted(nodes) if run.has(node) and node not in {task.name for task in tasks}]:
        return unknown(f"{names(idle)} no longer runs, so its work is not done", expectable=True)
    if _only_handed_back(bad, key):
        return _left_alone(key, [c for c in states if any(task.name in nodes for task in c.writers)] or states)
    unread = _unread(run, key, nodes)
    # Values that differ from run to run, such as times, can only be compared within the candidate.
    for values in (recorded, written(tasks, key)):
        if len(values) >= len(recorded) and any(_all_survive(values, state, key, bad, unread) for state in states):
            return gone(f"each of the {len(values)} values that were written to `{key}` at once is kept")
    if key in trial.expected:
        return unknown(f"the step is saved, with fewer values of `{key}` than were written", expectable=True)
    return present(f"the step is saved now, but one of the parallel values of `{key}` is lost")


def _left_alone(key: str, steps: list[Checkpoint]) -> Outcome:
    """Nobody meant to change it, so a reducer that adds the copies up is no fix."""
    for step in steps:
        before = step.parent.values.get(key) if step.parent else None
        if before is not None and content_key(step.values.get(key)) != content_key(before):
            return present(f"the step is saved now, but it changes `{key}`, which the branches only hand back")
    return gone(f"the step is saved, and `{key}` keeps its value")


def _unread(run: Run, key: str, writers: set[str]) -> set[str]:
    """A fix may move a value to a key of its own. Where code reads the old key, it must read the new one too."""
    readers = [call for call in run.calls if call.name not in writers]
    if not any(key in call.asked for call in readers) or any(call.copied for call in readers):
        return set()
    return {name for checkpoint in run.new for name in checkpoint.values if not run.found(name)} - {key}


def _all_survive(values: list[Any], state: Checkpoint, key: str, before: Checkpoint, unread: set[str]) -> bool:
    merged = state.values.get(key)
    if all(type(value) in (int, float) for value in values) and isinstance(merged, int | float):
        old = before.values.get(key)
        base = old if isinstance(old, int | float) else 0
        totals = (sum(values), base + sum(values), base + sum(value - base for value in values))
        if any(abs(merged - total) < 1e-9 for total in totals):
            return True
    usable = {name: value for name, value in state.values.items() if name not in unread}
    changed = [value for name, value in usable.items() if name == key or before.values.get(name) != value]
    kept = [leaf for _, leaf in leaves([v for v in changed if v is merged or not is_conversation(v)])]
    known = {content_key(leaf) for leaf in kept}
    text = "\n".join(leaf for leaf in kept if isinstance(leaf, str))
    wanted = (leaf for path, leaf in leaves(values) if leaf is not None and path[-1] not in ("id", TYPE))
    return all(content_key(leaf) in known or (isinstance(leaf, str) and leaf in text) for leaf in wanted)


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
    repair=lambda fault: Keep(str(fault.key)),
    gone=is_gone,
)
