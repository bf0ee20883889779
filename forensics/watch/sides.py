"""Puts what each thread did before a release or after it, for each entry point."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from forensics.watch.exposure import Exposure, Moment, ThreadExposure, Visit
from forensics.watch.releases import Release

NOT_NAMED = "(none)"


@dataclass
class Side:
    """Thread ids, for one entry point on one side of the release."""

    exposed: set[str] = field(default_factory=set)
    affected: set[str] = field(default_factory=set)
    able: set[str] = field(default_factory=set)  # could have shown the fault on this side
    clean: set[str] = field(default_factory=set)  # able, and the released code did its work; only after the release
    later: set[str] = field(default_factory=set)  # exposed after their first turn
    visits: list[Visit] = field(default_factory=list)
    faults: list[Moment] = field(default_factory=list)

    def expose(self, thread: str, moment: Moment, *, able: bool) -> None:
        self.exposed.add(thread)
        if able:
            self.able.add(thread)
        if moment.turn > 1:
            self.later.add(thread)


def merged(sides: Iterable[Side]) -> Side:
    total = Side()
    for side in sides:
        total.exposed |= side.exposed
        total.affected |= side.affected
        total.able |= side.able
        total.clean |= side.clean
        total.later |= side.later
        total.visits += side.visits
        total.faults += side.faults
    return total


@dataclass(frozen=True)
class Rules:
    """What it takes for one finding to show, and to be seen gone."""

    least_turns: int
    worked: Callable[[Visit], bool]
    shows_again: Callable[[str], bool]  # runs the checks afresh on a thread's steps since the release


class Sides:
    """Time alone decides the side, so a fault of an earlier release that still runs counts as after.

    `before` and `after` are keyed by entry point, such as "channel=email", which is named by the metadata keys in `by`.
    """

    def __init__(self, exposure: Exposure, release: Release, by: Sequence[str], rules: Rules) -> None:
        self._exposure, self._release, self._by, self._rules = exposure, release, by, rules
        self.before: dict[str, Side] = {}
        self.after: dict[str, Side] = {}
        self.inherited: set[str] = set()  # they still suffer from damage done before the release
        for thread, seen in exposure.threads.items():
            self._add(thread, seen)

    def entries(self) -> list[tuple[str, Side, Side]]:
        """Each entry point's name, and its two sides."""
        names = sorted({*self.before, *self.after})
        return [(name, self.before.get(name, Side()), self.after.get(name, Side())) for name in names]

    def _is_since(self, moment: Moment) -> bool:
        return moment.at >= self._release.at

    def _side(self, moment: Moment, *, since: bool) -> Side:
        name = ", ".join(f"{key}={moment.labels.get(key, NOT_NAMED)}" for key in self._by)
        return (self.after if since else self.before).setdefault(name, Side())

    def _add(self, thread: str, seen: ThreadExposure) -> None:
        before = [visit for visit in seen.visits if not self._is_since(visit.moment)]
        after = [visit for visit in seen.visits if self._is_since(visit.moment)]
        for visits in filter(self._exposure.ran_all, (before, after)):
            self._add_visits(thread, visits)
        earlier = [sighting.shown for sighting in seen.sightings if not self._is_since(sighting.shown)]
        new = self._new_faults(thread, seen, after)
        for fault in (*earlier, *new):
            side = self._side(fault, since=self._is_since(fault))
            side.expose(thread, fault, able=True)
            side.affected.add(thread)
            side.faults.append(fault)
        if new:
            return
        if self._inherits(seen, after):
            self.inherited.add(thread)
        elif self._exposure.ran_all(after):
            self._add_proof(thread, after)

    def _add_visits(self, thread: str, visits: list[Visit]) -> None:
        able = len({visit.moment.turn for visit in visits}) >= self._rules.least_turns
        for visit in visits:
            side = self._side(visit.moment, since=self._is_since(visit.moment))
            side.visits.append(visit)
            side.expose(thread, visit.moment, able=able)

    def _new_faults(self, thread: str, seen: ThreadExposure, after: list[Visit]) -> list[Moment]:
        """When the thread showed damage that was done since the release, under this finding or a related one."""
        for sightings in (seen.sightings, seen.related):
            if shown := [sighting.shown for sighting in sightings if self._is_since(sighting.began)]:
                return shown
        if not self._exposure.ran_all(after):
            return []
        # Most checks report only the first time in each thread, so a later time has to be looked for.
        if (seen.sightings or seen.related) and (drops := list(filter(self._is_since, seen.drops))):
            return drops
        return [after[-1].moment] if _is_silent(seen) and self._rules.shows_again(thread) else []

    def _inherits(self, seen: ThreadExposure, after: list[Visit]) -> bool:
        """A failure is over when its run ends. A silent fault, such as a large value, stays in the thread."""
        shows_since = any(self._is_since(sighting.shown) for sighting in seen.sightings)
        return shows_since or (bool(after) and _is_silent(seen))

    def _add_proof(self, thread: str, after: list[Visit]) -> None:
        for visit in filter(self._rules.worked, after):
            if visit.due_at < self._release.at:
                # It was paused across the release. A failure has no time of its own, and would have been dated by
                # the pause, so this run belongs to the rate before.
                self._side(visit.moment, since=False).able.add(thread)
            elif self._release.covers(visit.moment):
                side = self._side(visit.moment, since=True)
                side.clean |= side.able & {thread}


def _is_silent(seen: ThreadExposure) -> bool:
    return any(not sighting.occurrence.failed for sighting in seen.sightings)
