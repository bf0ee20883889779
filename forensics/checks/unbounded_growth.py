"""A field that keeps growing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from forensics.core.model import Checkpoint, History
from forensics.core.omissions import full_length
from forensics.core.paths import leaves
from forensics.core.values import is_conversation
from forensics.core.wording import actor, count, size
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import STOCK_KEYS, Check, ThreadContext
from forensics.diagnosis.consequences import is_about_size
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.population import Population

NAME = "unbounded-growth"
_GUESS = " These sizes are inferred, on the guess that its reducer appends."
_CAPPED = " It may have a cap: in another thread it stopped growing, and no thread has grown past that."
_LARGE = 5  # times `oversized_bytes`


class _Growth(NamedTuple):
    start: Checkpoint
    end: Checkpoint
    times: int
    span: int  # turns or steps since the start, with or without growth
    cuts: int
    extent: int


class _Cap(NamedTuple):
    extent: int


def turn_ends(history: History) -> list[Checkpoint]:
    """The state each time that the graph stopped to wait for someone."""
    line = [checkpoint for checkpoint in history.main_line if not checkpoint.problem]
    asking = {checkpoint for checkpoint in line for task in checkpoint.tasks if task.interrupts}
    ends = [c for c, after in pairwise(line) if after.turn != c.turn or c in asking]
    return ends + line[-1:]


def _extent(checkpoint: Checkpoint, key: str, known: dict[int, int]) -> int:
    """Measure a value in items where it has any, because the bytes of a capped list still wander."""
    value: Any = checkpoint.values.get(key)
    if isinstance(value, dict):
        for item in (item for item in value.values() if id(item) not in known):  # a dict's versions share most items
            known[id(item)] = sum(1 for _ in leaves(item))
        return sum(map(known.__getitem__, map(id, value.values())))
    if isinstance(value, str | bytes):
        return full_length(value)
    return len(value) if isinstance(value, list) else 0


def most_held(history: History, key: str) -> int:
    """The key's largest extent: in items, or for a text in characters."""
    known: dict[int, int] = {}
    return max(_extent(checkpoint, key, known) for checkpoint in history.current)


def _extents(samples: list[Checkpoint], key: str) -> list[int]:
    known: dict[int, int] = {}
    extents = [_extent(sample, key, known) for sample in samples]
    if len(set(extents) - {0}) == 1:  # always as many items, so only a text inside can grow
        return [sample.sizes.get(key, 0) for sample in samples]
    return extents


def _writes(samples: list[Checkpoint], key: str) -> list[Checkpoint]:
    """Keep the samples at which the key had been written anew. A summary, say, is written only every few turns."""
    return samples[:1] + [
        b
        for a, b in pairwise(samples)
        if a.versions.get(key) != b.versions.get(key) or a.values.get(key) is not b.values.get(key)
    ]


def _trend(samples: list[Checkpoint], key: str, least: int) -> _Growth | _Cap | None:
    """Say whether the key is still growing after at least so many additions, or met a cap after as many."""
    writes = _writes(samples, key)
    if len(writes) < least:
        return None
    extents = _extents(writes, key)
    moves = [after - before for before, after in pairwise([0, *extents])]
    cuts = [index for index, move in enumerate(moves) if move < 0]
    grew = [index for index, move in enumerate(moves) if move > 0]
    if len(grew) < least:
        return None
    top = max(extents)
    fullest = [write.values.get(key) for write, extent in zip(writes, extents, strict=True) if extent == top]
    if turnovers := sum(a != b for a, b in pairwise(fullest)):  # its contents changed, and it got no larger
        return _Cap(top) if turnovers > 1 else None
    if not _outgrows_its_cuts(extents, cuts):
        grew, cuts = [index for index in grew if index > max(cuts, default=-1)], []
        if len(grew) < least or _has_levelled_off(writes[grew[-1] :], key):
            return None
    first, last = samples.index(writes[grew[0]]), samples.index(writes[grew[-1]])
    span = len(samples) - 1 - first
    if 2 * len(grew) < len(writes) - grew[0] or 2 * (last - first + 1) <= span:  # it seldom grows, or stopped long ago
        return None
    return _Growth(samples[first], samples[-1], len(grew), span, len(cuts), extents[-1])


def _outgrows_its_cuts(extents: list[int], cuts: list[int]) -> bool:
    """Whether it is trimmed again and again, and ever more is left."""
    left = [extents[index] for index in cuts]
    return len(cuts) > 2 and all(a < b for a, b in pairwise(left)) and left[-1] > 2 * extents[cuts[0] - 1]


def _has_levelled_off(writes: list[Checkpoint], key: str) -> bool:
    """Whether the key has changed since the first of these, or was written in vain several times."""
    return len(writes) > 3 or any(a.values.get(key) != b.values.get(key) for a, b in pairwise(writes))


def observe(thread: ThreadContext) -> Iterator[Occurrence | Clue]:
    history, least = thread.history, thread.settings.growth_turns
    ends = turn_ends(history) if len(history.main_line) >= least else []
    for key, peak in thread.profile.peaks.items():
        if key in history.doubtful_keys or STOCK_KEYS.fullmatch(key):
            continue
        samples = ends
        # A subgraph with a checkpointer of its own has no task id in its namespace, and lasts from turn to turn.
        if len(ends) >= least and key not in ends[-1].values and ":" not in peak.place.namespace:
            samples = [run[-1] for run in thread.runs if run[0].namespace == peak.place.namespace]
        trend = _trend(samples, key, least) if len(samples) >= least and _matters(thread, samples[-1], key) else None
        if trend:
            yield Clue(NAME, "cap" if isinstance(trend, _Cap) else "growth", peak.place, key=key, detail=trend.extent)
        if isinstance(trend, _Growth):
            yield _occurrence(thread, key, trend, "turn")
        elif key != "messages" and peak.bytes >= thread.settings.oversized_bytes:
            yield from _within_a_run(thread, key, peak.place)


def _matters(thread: ThreadContext, end: Checkpoint, key: str) -> bool:
    return key in end.values and (not _is_chat(end, key) or end.sizes[key] >= _LARGE * thread.settings.oversized_bytes)


def _is_chat(end: Checkpoint, key: str) -> bool:
    return key == "messages" or is_conversation(end.values[key])  # a conversation is meant to grow


def _within_a_run(thread: ThreadContext, key: str, peak: Place) -> Iterator[Occurrence]:
    """Find growth in the run that held the key at its largest. An agent may loop for hours on a single input."""
    runs = (run for run in thread.runs if (run[0].namespace, run[0].turn) == (peak.namespace, peak.turn))
    steps = [step for step in next(runs, []) if key in step.values]
    if steps and not _is_chat(steps[-1], key):
        if isinstance(trend := _trend(steps, key, thread.settings.growth_turns), _Growth):
            yield _occurrence(thread, key, trend, "step")


def _occurrence(thread: ThreadContext, key: str, growth: _Growth, unit: str) -> Occurrence:
    settings, chat, in_one_run = thread.settings, _is_chat(growth.end, key), unit == "step"
    steps = _steps_that_added(thread.history, key, growth)
    writers = _main_writers(steps, key)
    summary = _summary(key, growth, unit, writers)
    # A delta channel is stored only as writes, so until a snapshot no row shows whether its reducer caps it.
    if all(key in step.inferred for step in (growth.end, *steps[len(steps) // 2 :])):
        summary += _GUESS
    # A run comes to an end, and its loop may be collecting the result. So there only a large field is a warning.
    least_bytes = _LARGE * settings.oversized_bytes if in_one_run else settings.growth_min_bytes
    fix = f"Cap `{key}` where it is written or in its reducer, or keep it in a store and hold ids in state."
    return thread.occurrence(
        NAME,
        "note" if chat or growth.end.sizes[key] < least_bytes else "warning",
        steps[0],
        summary,
        key=key,
        measures=True,
        is_tentative=in_one_run,
        node=writers[0],
        writer=writers[0],
        fix="Trim or summarise old messages." if chat else fix,
    )


def _steps_that_added(history: History, key: str, growth: _Growth) -> list[Checkpoint]:
    line = (c for c in history.current if c.namespace == growth.end.namespace)
    steps = [c for c in line if c.parent and c.sizes.get(key, 0) > c.parent.sizes.get(key, 0)]
    return [step for step in steps if growth.start.turn <= step.turn <= growth.end.turn] or [growth.start]


def _main_writers(steps: list[Checkpoint], key: str) -> list[str | None]:
    """Who added a tenth or more, largest first. The first step may only have filled the key, so it is left out."""
    added: dict[str | None, float] = defaultdict(float)
    for step in steps[1:] or steps:
        gain = step.sizes[key] - (step.parent.sizes.get(key, 0) if step.parent else 0)
        writers: list[str | None] = [tool_or_node(task) for task in step.writers if task.wrote(key)]
        for writer in writers or [None]:
            added[writer] += gain / max(len(writers), 1)
    first, *others = sorted(added, key=added.__getitem__, reverse=True)
    return [first, *(writer for writer in others if 10 * added[writer] >= sum(added.values()))]


def _summary(key: str, growth: _Growth, unit: str, writers: list[str | None]) -> str:
    first, final = growth.start.sizes[key], growth.end.sizes[key]
    when = count(growth.times, unit) + (" of one run" if unit == "step" else "")
    shrank = f"outgrew {count(growth.cuts, 'trim')}" if growth.cuts else "never shrank"
    old, new = growth.start.values[key], growth.end.values[key]
    has_more = isinstance(new, list | dict) and type(old) is type(new) and len(new) > len(old)  # or it grew inside
    items = f" ({count(len(new), 'item')})" if has_more else ""
    who = " and ".join(map(actor, writers)) + (" add" if writers[1:] else " adds")
    return (
        f"`{key}` grew on {when} and {shrank}, from {size(first)} to {size(final)}{items}; "
        f"{who} about {size((final - first) / growth.span)} a {unit}."
    )


def _capped_elsewhere(population: Population) -> set[tuple[int, str | None]]:
    """The keys, with their graphs, that stopped growing in some thread at a size that no growing thread has passed."""
    most: dict[str, dict[tuple[int, str | None], int]] = {"cap": {}, "growth": {}}
    for kind, sizes in most.items():
        for profile, clue in population.clues(NAME, kind):
            field = id(population.peers(profile)), clue.key
            sizes[field] = max(sizes.get(field, 0), clue.detail)
    return {field for field, extent in most["growth"].items() if extent <= most["cap"].get(field, 0)}


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    capped = _capped_elsewhere(population) if observed else set()
    for found in observed:
        graph = population.graph_of(found)
        declared = graph.root.keys.get(str(found.key)) if graph else None
        if (id(population.peers_of(found.thread_id or "")), found.key) in capped:
            yield replace(found, severity="note", summary=found.summary + _CAPPED)
        elif not found.summary.endswith(_GUESS):
            yield found
        elif declared is None or declared.grows is None:
            yield replace(found, severity="note")
        elif declared.grows:
            yield found


CHECK = Check(
    name=NAME,
    priority=120,
    version=2,
    needs=frozenset({"history"}),
    detects="A custom field kept growing, over turns or within one long run. A conversation makes only a note, "
    "and only when it is large.",
    hurts="Every checkpoint stores the whole field again, so the database grows with the square of the thread's "
    "length. If the field reaches a prompt, each turn also costs more than the last.",
    fix="Cap the field in its reducer. Shorter items only lower the slope.",
    example="def keep_recent(old, new):\n    return (old + new)[-20:]\n\nclass State(AgentState):\n    hits: "
    "Annotated[list, keep_recent]",
    observe=observe,
    judge=judge,
    extent=most_held,
    leads_to=lambda cause, fault: bool(fault.failed) and is_about_size(cause, fault),
)
