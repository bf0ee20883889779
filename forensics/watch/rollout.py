"""Did a release end a fault? The same fault, counted before it and after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from forensics.config.settings import Settings
from forensics.core.times import show_time
from forensics.core.wording import count, names
from forensics.diagnosis.finding import Finding
from forensics.watch.cause import title
from forensics.watch.chance import WITHOUT_A_RATE, clean_threads_needed, quiet_needed
from forensics.watch.entry_points import likely_keys
from forensics.watch.exposure import Exposure, Visit
from forensics.watch.record import Arrivals, Counts, Delivery, EntryOutcome, EntryPoint, Outcome, Rollout
from forensics.watch.releases import Release
from forensics.watch.sides import Rules, Side, Sides, merged
from forensics.watch.survivors import Survivors

_CENTURY = timedelta(days=36_500)  # keeps a wait within the calendar, however wrong a thread's clock was


@dataclass(frozen=True, kw_only=True)
class Question:
    finding: Finding
    cause: str
    exposure: Exposure
    release: Release
    by: Sequence[str]  # the metadata keys that name an entry point
    by_is_chosen: bool  # the user named the key, so no other can hold `fixed` back
    settings: Settings
    shows_again: Callable[[str], bool]
    survivors: Survivors
    through: datetime | None
    unseen: Sequence[str]  # sentences on the threads in which the fault could go unseen since the release


def judge_rollout(asked: Question) -> Rollout:
    counted = _Count(asked)
    outcome, needed, reason = counted.verdict()
    return Rollout(
        finding=asked.finding.id,
        title=title(asked.finding),
        cause=asked.cause,
        nodes=asked.exposure.nodes,
        release=asked.release,
        through=asked.through,
        outcome=outcome,
        reason=reason,
        before=_counts(counted.before),
        after=_counts(counted.after),
        needed=needed,
        delivery=counted.wanted.delivery(counted.before, counted.after),
        entry_points=tuple(counted.entries) if asked.by else (),
        affected=tuple(sorted(counted.after.affected)),
        inherited=tuple(sorted(counted.sides.inherited)),
        unproven=(*counted.unproven(), *asked.unseen),
        suggested_by=counted.telling_key(),
    )


class _KeyWanted:
    """Whether a missing key now arrives. A default in its place would end the error just as well as a fix."""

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

    def ran_without(self, side: Side) -> list[Visit]:
        return [visit for visit in side.visits if self.is_visible and visit.result == "ok" and not self.given(visit)]

    def delivery(self, *sides: Side) -> Delivery | None:
        if not self.key or not self.is_visible:
            return None
        before, after = (
            Arrivals(len(side.visits), sum(self.given(v) and v.result != "failed" for v in side.visits))
            for side in sides
        )
        return Delivery(self.key, before, after)


class _Count:
    """The threads on each side: in all, by the named entry points, and by each key that may name one."""

    def __init__(self, asked: Question) -> None:
        self.asked, self.release = asked, asked.release
        self.wanted = _KeyWanted(asked.finding, asked.exposure)
        self.least_turns = asked.settings.growth_turns if asked.finding.check == "unbounded-growth" else 1
        rules = Rules(self.least_turns, self.wanted.worked, cache(asked.shows_again))
        self.sides = Sides(asked.exposure, self.release, asked.by, rules)
        self.before, self.after = merged(self.sides.before.values()), merged(self.sides.after.values())
        self.entries = [self._entry_point(*entry) for entry in self.sides.entries()]
        self.entries.sort(key=lambda entry: (-entry.after.affected, -entry.needed, -entry.before.affected))
        known = [*asked.by, self.release.key or "", *asked.settings.release_keys, *asked.settings.user_keys]
        self.by_key = {
            key: Sides(asked.exposure, self.release, [*asked.by, key], rules)
            for key in likely_keys(asked.exposure, self.release, known)
        }
        self.groupings = [self.sides] if asked.by_is_chosen else [self.sides, *self.by_key.values()]

    def verdict(self) -> tuple[Outcome, int | None, str]:
        """The outcome, the clean threads that `fixed` still needs, and the reason."""
        exposed = count(len(self.after.exposed), "exposed thread")
        counts = f"It affected {len(self.after.affected):,} of {exposed} since the release, "
        counts += f"against {len(self.before.affected):,} of {len(self.before.exposed):,} before it."
        if self.after.affected:
            return "still-happening", None, " ".join([counts, *self._where_it_happens()])
        if not self.before.affected:
            reason = "No exposed thread was affected before the release, so there is no old rate to compare with."
            return "too-early", None, reason
        needed, waiting = self._needed()
        if needed:
            nodes = names(self.asked.exposure.nodes) or "this graph"
            so_far = (
                f"{counts} That could be luck."
                if self.after.exposed
                else f"No thread{' of the same graph' * bool(self._strangers())} has run {nodes} since the release."
            )
            source = f" from {names(waiting)}" if any(waiting) else ""
            needs = f"It needs {count(needed, 'more exposed thread')}{source}."
            return "too-early", needed, " ".join([so_far, needs, *self._without_a_rate()])
        if obstacle := next(self._obstacles(), None):
            return "too-early", None, f"{counts} {obstacle}"
        return "fixed", 0, f"{counts} That is beyond luck, at 95% confidence."

    def _entry_point(self, name: str, before: Side, after: Side) -> EntryPoint:
        needed = 0
        outcome: EntryOutcome = "never-affected"
        if after.affected:
            outcome = "still-happening"
        elif before.affected:
            needed = self._still_needed(before, after)
            outcome = "fixed" if not needed else "too-early" if after.exposed else "unproven"
        return EntryPoint(name, _counts(before), _counts(after), outcome, needed, self.wanted.delivery(before, after))

    def _still_needed(self, before: Side, after: Side) -> int:
        """Trimmed threads are shared among the entry points as the traffic since the release is."""
        share = len(after.exposed) / len(self.after.exposed) if self.after.exposed else 1
        trimmed = round(self.asked.survivors.trimmed * share)
        needed = self._enough(before.affected, before.able, trimmed) - len(after.clean)
        if self._takes_turns(before):
            later = self._enough(before.affected, before.able & before.later, trimmed)
            needed = max(needed, later - len(after.clean & after.later))
        return max(needed, 1 if self._wait_until(before, after) else 0)

    def _enough(self, affected: set[str], able: set[str], trimmed: int) -> int:
        """The clean threads that beat the old rate: both as it is stored, and where no thread can be missing."""
        as_stored = clean_threads_needed(len(affected), len(able) + trimmed)
        if telling := self.asked.survivors.telling(affected):
            return max(as_stored, clean_threads_needed(len(telling), len(able - (affected - telling)) + trimmed))
        return max(as_stored, WITHOUT_A_RATE)

    def _wait_until(self, before: Side, after: Side) -> datetime | None:
        """With no old rate, the fault's pace in time is all that is known. Return when a quiet will have beaten it."""
        if not before.affected or self.asked.survivors.telling(before.affected):
            return None
        lasted = self.release.at - min(fault.at for fault in before.faults)
        until = self.release.at + min(quiet_needed(len(before.affected), lasted), _CENTURY)
        return None if any(self.wanted.worked(v) and v.moment.at >= until for v in after.visits) else until

    def _without_a_rate(self) -> Iterator[str]:
        if waits := [until for _, *sides in self.sides.entries() if (until := self._wait_until(*sides))]:
            yield f"The old rate is unknown, so at least one must run after {show_time(max(waits))} UTC."

    def _takes_turns(self, before: Side) -> bool:
        """Whether the fault only showed after a first turn. Just after a release, most threads are too young for it."""
        return not self.wanted.is_due and bool(before.affected) and before.affected <= before.later

    def _needed(self) -> tuple[int, list[str]]:
        """The clean threads still needed, and the entry points that they must come from.

        Each named entry point that failed needs enough clean threads of its own. Threads are also grouped by other
        metadata keys, such as a region. There, the groups that failed need enough between them, and at least one each:
        most such keys have nothing to do with the fault, and must not multiply the wait.
        """
        options = [(sum(entry.needed for entry in self.entries), [e.name for e in self.entries if e.needed])]
        exposed = len(self.before.able) + self.asked.survivors.trimmed
        options.append((clean_threads_needed(len(self.before.affected), exposed) - len(self.after.clean), []))
        for sides in self.groupings[1:]:
            failed, before, after = zip(*_failed_before(sides), strict=True)
            idle = [name for name, side in zip(failed, after, strict=True) if not side.clean]
            together = self._still_needed(merged(before), merged(after))
            options.append((together, list(failed)) if together > len(idle) else (len(idle), idle))
        return max(options, key=lambda option: option[0])

    def _obstacles(self) -> Iterator[str]:
        """Why `fixed` is not earned, however many threads were clean."""
        for sides in self.groupings:
            for name, _, after in _failed_before(sides):
                latest = max(after.visits, key=lambda visit: visit.moment.at).moment
                if not self.release.covers(latest):
                    source = f" from `{name}`" if name else ""
                    yield f"But the latest run{source} was on the earlier `{self.release.name_in(latest)}`."
        lacking = [visit for visit in self.wanted.ran_without(self.after) if visit.moment.turn == 1]
        if lacking and self.wanted.is_due and not self.wanted.ran_without(self.before):
            yield f"But new threads still run without `{self.wanted.key}`."
        if self.asked.unseen:
            yield "But it could go unseen in threads that were left out."

    def _where_it_happens(self) -> Iterator[str]:
        key = self.telling_key() or next(iter(self.by_key), None)
        sides = self.by_key[key] if key and not self.asked.by_is_chosen else self.sides
        failing = [name for name, side in sides.after.items() if side.affected]
        if any(failing):
            yield f"It comes {'only ' if len(failing) < len(sides.entries()) else ''}from {names(sorted(failing))}."
        if ran_on := {self.release.name_in(fault) for fault in self.after.faults} - {""}:
            yield f"Those threads ran on {names(sorted(ran_on))}."
        if not any(self.release.covers(fault) for fault in self.after.faults):
            yield "An earlier release still ran. If the deploy has ended since, give that time as the release."

    def telling_key(self) -> str | None:
        """The key whose values best tell the affected threads from the others, or else one that holds `fixed` back."""
        shares = {key: _share_affected(sides) for key, sides in self.by_key.items()}
        telling = [key for key, share in shares.items() if share < 1]
        idle = [key for key, sides in self.by_key.items() if _without_traffic(sides)]
        return min(telling, key=shares.__getitem__) if telling else next(iter(idle), None)

    def unproven(self) -> Iterator[str]:
        wanted, after = self.wanted, self.after
        if idle := next(filter(None, map(_without_traffic, self.groupings)), None):
            yield f"No traffic since the release from {names(idle, 10)}, which used to fail."
        if without := len(wanted.ran_without(after)):
            yield (
                f"`{wanted.key}` was absent in {count(without, 'run')} since the release, and nothing failed. "
                "A default may be hiding the fault."
            )
        if wanted.key and not wanted.is_visible and after.visits:
            yield f"No stored run was given `{wanted.key}`. If it travels in `context`, its arrival cannot be seen."
        yield from self._not_counted()
        yield from self.asked.survivors.doubts()
        key = self.release.key
        if key and (unnamed := sum(key not in visit.moment.labels for visit in after.visits)):
            yield f"`{key}` is not in the metadata of {count(unnamed, 'run')}, placed after it by time alone."

    def _strangers(self) -> int:
        runs = self.asked.exposure.strangers.values()
        return sum(any(visit.moment.at >= self.release.at for visit in visits) for visits in runs)

    def _not_counted(self) -> Iterator[str]:
        after = self.after
        if strangers := self._strangers():
            yield (
                f"Not counted: {count(strangers, 'thread')} since the release that may be another graph's, going by "
                "the input and nodes or the settings. If not, give that graph their ids with `threads` in the settings."
            )
        others = after.exposed - after.affected - self.sides.inherited
        if young := others - after.able:
            threads = count(len(young), "thread")
            yield f"Not counted as proof: {threads} with under {self.least_turns} turns, too few to show it."
        if idle := (others & after.able) - after.clean:
            why = "failed in another way, is paused, was resumed from before the release, or was an earlier release"
            why += ", or ran without the key" if self.wanted.is_due else ""
            yield f"Not counted as proof: {count(len(idle), 'thread')} where the code {why}."
        if self._takes_turns(self.before) and after.clean and after.clean.isdisjoint(after.later):
            yield "Every affected thread was past its first turn, and no exposed thread has got that far since."


def _counts(side: Side) -> Counts:
    return Counts(len(side.exposed), len(side.affected))


def _failed_before(sides: Sides) -> list[tuple[str, Side, Side]]:
    return [(name, before, after) for name, before, after in sides.entries() if before.affected]


def _without_traffic(sides: Sides) -> list[str]:
    """The named entry points that used to fail, and have not run since."""
    return [name for name, _, after in _failed_before(sides) if name and not after.exposed]


def _share_affected(sides: Sides) -> float:
    """The share of entry points that fail since the release or, if none does, that failed before it."""
    failing = sum(bool(side.affected) for side in sides.after.values()) or len(_failed_before(sides))
    return failing / len(sides.entries()) if failing else 1
