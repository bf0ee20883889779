"""Puts what each thread did on one side of a release or the other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from forensics.watch.exposure import Exposure, Moment, ThreadExposure, Visit
from forensics.watch.releases import Release

NOT_NAMED = "(none)"
Entry = tuple[str, ...]  # the values of the metadata keys that tell entry points apart


@dataclass
class Side:
    """Thread ids, for one entry point on one side of the release."""

    exposed: set[str] = field(default_factory=set)
    affected: set[str] = field(default_factory=set)
    able: set[str] = field(default_factory=set)  # exposed, and long enough to show the fault
    clean: set[str] = field(default_factory=set)  # able, and the code at fault did its work
    later: set[str] = field(default_factory=set)  # exposed after their first turn
    visits: list[Visit] = field(default_factory=list)


@dataclass(frozen=True)
class Rules:
    """What it takes for one finding to show, and to be seen gone."""

    least_turns: int
    worked: Callable[[Visit], bool]
    shows_again: Callable[[str], bool]  # looks afresh at a thread's steps since the release


@dataclass
class Sides:
    before: dict[Entry, Side] = field(default_factory=dict)
    after: dict[Entry, Side] = field(default_factory=dict)
    inherited: set[str] = field(default_factory=set)
    left_behind: set[str] = field(default_factory=set)  # affected since the release, on an earlier one
    off_path: set[str] = field(default_factory=set)  # a related fault since the release, short of the code at fault


def merged(sides: Iterable[Side]) -> Side:
    total = Side()
    for side in sides:
        total.exposed |= side.exposed
        total.affected |= side.affected
        total.able |= side.able
        total.clean |= side.clean
        total.later |= side.later
        total.visits += side.visits
    return total


def split(exposure: Exposure, release: Release, by: Sequence[str], rules: Rules) -> Sides:
    sides = Sides()

    def side_of(moment: Moment) -> Side:
        entries = sides.after if release.covers(moment) else sides.before
        return entries.setdefault(tuple(moment.labels.get(key, NOT_NAMED) for key in by), Side())

    for thread, seen in exposure.threads.items():
        before = [visit for visit in seen.visits if not release.covers(visit.moment)]
        after = [visit for visit in seen.visits if release.covers(visit.moment)]
        for visits in filter(exposure.ran_all, (before, after)):
            able = rules.least_turns <= len({visit.moment.turn for visit in visits})
            for visit in visits:
                side = side_of(visit.moment)
                side.visits.append(visit)
                side.exposed.add(thread)
                if visit.moment.turn > 1:
                    side.later.add(thread)
                if able:
                    side.able.add(thread)

        faults = [sighting.shown for sighting in seen.sightings if release.covers(sighting.began)]
        if not faults and exposure.ran_all(after):
            faults = _since(thread, seen, after, release, rules)
        elif not faults and any(release.covers(sighting.began) for sighting in seen.related):
            sides.off_path.add(thread)
        is_new = any(map(release.covers, faults))
        for sighting in (sighting for sighting in seen.sightings if not release.covers(sighting.began)):
            if not release.covers(sighting.shown):
                faults.append(sighting.shown)
                if sighting.shown.at >= release.at:
                    sides.left_behind.add(thread)
            # What fails is over when the run ends. What raises nothing, such as a large value, stays in the thread.
            lasts = release.covers(sighting.shown) or (after and not sighting.occurrence.failed)
            if lasts and not is_new:
                sides.inherited.add(thread)

        for fault in faults:
            side = side_of(fault)
            for threads in (side.exposed, side.able, side.affected, *[side.later] * (fault.turn > 1)):
                threads.add(thread)
        if exposure.ran_all(after) and not is_new and thread not in sides.inherited:
            for side in (side_of(visit.moment) for visit in after if rules.worked(visit)):
                side.clean |= side.able & {thread}
    return sides


def _since(thread: str, seen: ThreadExposure, after: list[Visit], release: Release, rules: Rules) -> list[Moment]:
    """Signs of the fault since the release that are not occurrences of this very finding."""
    signs = [sighting.shown for sighting in seen.related if release.covers(sighting.began)]
    if seen.sightings or seen.related:  # most checks report only the first time in each thread
        signs += filter(release.covers, seen.drops)
    silent = any(not sighting.occurrence.failed for sighting in seen.sightings)
    if not signs and silent and rules.shows_again(thread):
        return [after[-1].moment]
    return signs
