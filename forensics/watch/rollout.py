"""Did a release end a fault? The same fault, counted before it and after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Literal

from forensics.config.settings import Settings
from forensics.core.wording import count, names
from forensics.diagnosis.finding import Finding
from forensics.watch.cause import title
from forensics.watch.chance import clean_threads_needed
from forensics.watch.exposure import Exposure, Visit
from forensics.watch.releases import Release
from forensics.watch.sides import Rules, Side, Sides, merged, split

Outcome = Literal["fixed", "still-happening", "too-early"]
_MOST_VALUES_OF_AN_ENTRY_KEY = 12


@dataclass(frozen=True)
class Counts:
    exposed: int  # threads that ran the code at fault
    affected: int


@dataclass(frozen=True)
class Arrivals:
    """Runs of the code at fault, and how many of them were given the key and did not fail."""

    runs: int
    arrived: int


@dataclass(frozen=True)
class Delivery:
    key: str
    before: Arrivals
    after: Arrivals


@dataclass(frozen=True)
class EntryPoint:
    name: str  # such as "channel=email"
    before: Counts
    after: Counts
    outcome: Outcome | Literal["unproven", "never-affected"]  # unproven: it used to fail, and has had no traffic since
    needed: int
    delivery: Delivery | None


@dataclass(frozen=True)
class Rollout:
    """It holds no state values."""

    finding: str
    title: str
    cause: str
    nodes: tuple[str, ...]  # a thread is exposed if it ran these; if empty, any node of its graph
    release: Release
    through: datetime | None  # the latest step in the source
    outcome: Outcome
    reason: str
    before: Counts
    after: Counts
    needed: int | None  # more exposed threads, all clean, for `fixed`; None when no number of them would do
    delivery: Delivery | None  # for a missing key
    entry_points: tuple[EntryPoint, ...]
    affected: tuple[str, ...]  # the threads with a new occurrence since the release
    inherited: tuple[str, ...]  # the threads that still suffer from damage done before it
    unproven: tuple[str, ...]  # whole sentences
    suggested_by: str | None  # a metadata key that tells the affected threads from the others

    def to_markdown(self) -> str:
        """The rollout record, for a ticket."""
        from forensics.watch.record import rollout_record

        return rollout_record(self)


def judge_rollout(
    finding: Finding,
    cause: str,
    exposure: Exposure,
    release: Release,
    by: Sequence[str],
    settings: Settings,
    shows_again: Callable[[str], bool],
    through: datetime | None,
    doubts: Sequence[str],
) -> Rollout:
    wanted = _KeyWanted(finding, exposure)
    least_turns = settings.growth_turns if finding.check == "unbounded-growth" else 1
    rules = Rules(least_turns, wanted.worked, cache(shows_again))
    sides = split(exposure, release, by, rules)
    before, after = merged(sides.before.values()), merged(sides.after.values())
    entries = [
        _entry_point(by, entry, sides.before.get(entry, Side()), sides.after.get(entry, Side()), wanted)
        for entry in sorted({*sides.before, *sides.after})
    ]
    entries.sort(key=lambda entry: (-entry.after.affected, -entry.needed, -entry.before.affected))
    # Each entry point that used to fail must show on its own that it has stopped.
    needed = sum(entry.needed for entry in entries) if before.affected and not after.affected else None
    outcome: Outcome = "still-happening" if after.affected else "fixed" if needed == 0 else "too-early"
    entries = entries if by else []
    telling = _telling_key(exposure, [*by, release.key or "", *settings.release_keys])
    if outcome == "fixed" and telling:  # the total may hide a caller that nobody thought to ask about
        each = split(exposure, release, [telling], rules)
        silent = [value for value, side in each.before.items() if side.affected and value not in each.after]
        doubts = [*_no_traffic([f"{telling}={value}" for (value,) in silent]), *doubts]
    return Rollout(
        finding=finding.id,
        title=title(finding),
        cause=cause,
        nodes=exposure.nodes,
        release=release,
        through=through,
        outcome=outcome,
        reason=_reason(before, after, needed, entries, exposure.nodes),
        before=_counts(before),
        after=_counts(after),
        needed=needed,
        delivery=wanted.delivery(before, after),
        entry_points=tuple(entries),
        affected=tuple(sorted(after.affected)),
        inherited=tuple(sorted(sides.inherited)),
        unproven=(*_unproven(sides, after, entries, wanted, least_turns, release), *doubts),
        suggested_by=telling,
    )


class _KeyWanted:
    """For a missing key, the absence of an error proves little: a default hides it just as well as a fix."""

    def __init__(self, finding: Finding, exposure: Exposure) -> None:
        self.key = finding.key if finding.check == "missing-key" else None
        self._spellings = {self.key, *finding.occurrences[0].related}
        threads = exposure.threads.values()
        # Context is never stored, so a key that no row holds may well arrive unseen.
        self.is_visible = self.key is not None and (
            any(seen.drops for seen in threads) or any(self.given(v) for seen in threads for v in seen.visits)
        )
        self.is_due = self.is_visible and finding.cause != "unset"  # code may rightly learn to wait for a writer

    def given(self, visit: Visit) -> bool:
        return not (self._spellings.isdisjoint(visit.keys) and self._spellings.isdisjoint(visit.moment.labels))

    def worked(self, visit: Visit) -> bool:
        return visit.result == "ok" and (not self.is_due or self.given(visit))

    def delivery(self, *sides: Side) -> Delivery | None:
        if not self.key or not self.is_visible:
            return None
        before, after = (
            Arrivals(len(side.visits), sum(self.given(v) and v.result != "failed" for v in side.visits))
            for side in sides
        )
        return Delivery(self.key, before, after)


def _counts(side: Side) -> Counts:
    return Counts(len(side.exposed), len(side.affected))


def _entry_point(by: Sequence[str], values: Sequence[str], before: Side, after: Side, wanted: _KeyWanted) -> EntryPoint:
    name = ", ".join(f"{key}={value}" for key, value in zip(by, values, strict=True))
    needed = 0
    outcome: Outcome | Literal["unproven", "never-affected"]
    if after.affected:
        outcome = "still-happening"
    elif before.affected:
        needed = _still_needed(before, len(before.able), len(after.clean))
        if _takes_turns(before, wanted):
            needed = max(needed, _still_needed(before, len(before.able & before.later), len(after.clean & after.later)))
        outcome = "fixed" if not needed else "too-early" if after.exposed else "unproven"
    else:
        outcome = "never-affected"
    return EntryPoint(name, _counts(before), _counts(after), outcome, needed, wanted.delivery(before, after))


def _still_needed(before: Side, exposed: int, clean: int) -> int:
    return max(0, clean_threads_needed(len(before.affected), exposed) - clean)


def _takes_turns(before: Side, wanted: _KeyWanted) -> bool:
    """Just after a release most threads are young, and would seem free of a fault that takes a second turn."""
    return not wanted.is_due and bool(before.affected) and before.affected <= before.later


def _reason(before: Side, after: Side, needed: int | None, entries: list[EntryPoint], nodes: Sequence[str]) -> str:
    was = f"{len(before.affected):,} of {len(before.exposed):,} before it"
    exposed = count(len(after.exposed), "exposed thread")
    if after.affected:
        failing = [entry.name for entry in entries if entry.after.affected]
        only = f" It comes only from {names(failing)}." if 0 < len(failing) < len(entries) else ""
        return f"It affected {len(after.affected):,} of {exposed} since the release, against {was}.{only}"
    if needed is None:
        return "No exposed thread was affected before the release, so there is no old rate to compare with."
    if not needed:
        return f"It affected 0 of {exposed} since the release, against {was}. That is beyond luck, at 95% confidence."
    waiting = [entry.name for entry in entries if entry.needed]
    wanted = f"It needs {count(needed, 'more exposed thread')}{f' from {names(waiting)}' if waiting else ''}."
    if not after.exposed:
        return f"No thread has run {names(nodes) or 'this graph'} since the release. {wanted}"
    return f"It affected 0 of {exposed} since the release, against {was}. That could be luck. {wanted}"


def _no_traffic(entries: list[str]) -> list[str]:
    return [f"No traffic since the release from {names(entries, 10)}, which used to fail."] if entries else []


def _unproven(
    sides: Sides, after: Side, entries: list[EntryPoint], wanted: _KeyWanted, least_turns: int, release: Release
) -> Iterator[str]:
    yield from _no_traffic([entry.name for entry in entries if entry.outcome == "unproven"])
    if without := sum(visit.result == "ok" and not wanted.given(visit) for visit in after.visits if wanted.is_visible):
        yield (
            f"`{wanted.key}` was absent in {count(without, 'run')} since the release, and nothing failed. "
            "A default may be hiding the fault."
        )
    if wanted.key and not wanted.is_visible and after.visits:
        yield f"No stored run was given `{wanted.key}`. If it travels in `context`, its arrival cannot be seen."
    others = after.exposed - after.affected - sides.inherited
    if young := others - after.able:
        yield f"Not counted as proof: {count(len(young), 'thread')} with under {least_turns} turns, too few to show it."
    if idle := (others & after.able) - after.clean:
        why = "failed in another way, is paused" + (", or ran without the key" if wanted.is_due else "")
        yield f"Not counted as proof: {count(len(idle), 'thread')} where the code {why}."
    if _takes_turns(merged(sides.before.values()), wanted) and after.clean and not after.clean & after.later:
        yield "Every affected thread was past its first turn, and no exposed thread has got that far since."
    if sides.off_path:
        yield f"The same fault has another finding since the release, in {count(len(sides.off_path), 'thread')}."
    if sides.left_behind:
        yield f"An earlier release still runs, and has affected {count(len(sides.left_behind), 'thread')} since."
    if release.key and (unnamed := sum(release.key not in visit.moment.labels for visit in after.visits)):
        yield f"`{release.key}` is not in the metadata of {count(unnamed, 'run')}, placed after it by time alone."


def _telling_key(exposure: Exposure, known: Sequence[str]) -> str | None:
    """A key with a few values, of which the affected threads have only some."""
    every: dict[str, set[str]] = {}
    bad: dict[str, set[str]] = {}
    for seen in exposure.threads.values():
        for values, moments in ((every, [v.moment for v in seen.visits[:1]]), (bad, [s.shown for s in seen.sightings])):
            for key, value in (pair for moment in moments for pair in moment.labels.items()):
                values.setdefault(key, set()).add(value)
    most = min(_MOST_VALUES_OF_AN_ENTRY_KEY, len(exposure.threads) // 2)
    telling = [key for key in bad if key not in known and len(bad[key]) < len(every.get(key, ())) <= most]
    return min(telling, key=lambda key: (len(bad[key]), len(every[key]), key), default=None)
