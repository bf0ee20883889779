"""Retention keeps failed threads and deletes healthy ones. What is left overstates a fault's rate before a release.

A higher old rate needs fewer clean threads, so it would make a fault look fixed too soon. The rate is taken only from
where no thread is missing. SQLite's row numbers show that. Elsewhere, retention is taken to go by age, so that the
threads are whole from the oldest healthy one on.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from forensics.core.wording import count
from forensics.diagnosis.finding import Finding
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.watch.chance import quiet_needed
from forensics.watch.exposure import Exposure, like_those_of, threads_to_count

_TIME_TO_DEPLOY = timedelta(hours=2)


@dataclass(frozen=True)
class Survivors:
    trimmed: int  # threads that ran before the release, and have lost the steps that would show it
    older: frozenset[str]  # affected before the release, at a time from which healthy threads may be missing
    none_deleted: bool  # the user says so

    def telling(self, affected: set[str]) -> set[str]:
        """The affected threads that a rate can be taken from."""
        return affected if self.none_deleted else affected - self.older

    def doubts(self) -> Iterator[str]:
        if self.trimmed:
            yield f"The history of {count(self.trimmed, 'earlier thread')} was pruned. Each is taken to have run well."
        if self.older and self.none_deleted:
            yield "It is taken on your word that no thread was deleted."
        elif self.older:
            yield (
                f"The old rate leaves out {count(len(self.older), 'affected thread')} from a time whose healthy "
                "threads may have been deleted. If none was, add --none-deleted."
            )


def survivors_of(
    finding: Finding,
    exposure: Exposure,
    population: Population,
    release: datetime,
    deleted_before: Callable[[str], int | None],
    *,
    none_deleted: bool,
) -> Survivors:
    """`deleted_before` gives the number of checkpoints deleted from before a thread's last, if the store can tell."""
    healthy, trimmed = _healthy(finding, population), _trimmed(finding, exposure, population, release)
    faults = {
        thread: at.timestamp()
        for thread, seen in exposure.threads.items()
        if seen.sightings and thread not in healthy and (at := seen.first_fault().at) < release
    }
    whole_from = min(healthy.values(), default=inf)
    first_since = _first_since(exposure, release)
    deleted = deleted_before(first_since) if first_since else None
    if deleted == 0 and _lasted_until(min(whole_from, release.timestamp()), faults.values()):
        whole_from = -inf
    elif deleted and faults and healthy and not trimmed:  # trimming leaves gaps too, and those threads are counted
        oldest_healthy, oldest_fault = min(healthy, key=healthy.__getitem__), min(faults, key=faults.__getitem__)
        start = oldest_fault if faults[oldest_fault] > whole_from else oldest_healthy
        if deleted > (deleted_before(start) or 0):  # they did not go by age
            whole_from = inf
    return Survivors(trimmed, frozenset(thread for thread, at in faults.items() if at < whole_from), none_deleted)


def _lasted_until(end: float, faults: Iterable[float]) -> bool:
    """Deleting the newest rows leaves no gap in their numbers, only a quiet after the last fault that was kept."""
    times = sorted(at for at in faults if at < end) or [end]
    by_chance = quiet_needed(len(times), timedelta(seconds=times[-1] - times[0]))
    return end - times[-1] <= max(by_chance, _TIME_TO_DEPLOY).total_seconds()


def _first_since(exposure: Exposure, release: datetime) -> str | None:
    ends = ((max(v.moment.at for v in seen.visits), thread) for thread, seen in exposure.threads.items() if seen.visits)
    return min((end for end in ends if end[0] >= release), default=(release, None))[1]


def _trimmed(finding: Finding, exposure: Exposure, population: Population, release: datetime) -> int:
    def is_hidden(thread: str) -> bool:
        began, seen = population.profiles[thread].first.at, exposure.threads.get(thread)
        is_counted = seen is not None and any(visit.moment.at < release for visit in seen.visits)
        return began is not None and began < release and not is_counted

    pruned = population.everyone.where(lambda profile: profile.beginning == "pruned").thread_ids
    return len(threads_to_count(finding, exposure.nodes, population, filter(is_hidden, pruned)))


def _healthy(finding: Finding, population: Population) -> dict[str, float]:
    """When each thread that retention would take was last updated. Another graph's may be kept for longer."""
    finished = population.everyone.where(_is_plainly_over).where(like_those_of(finding, population))
    return {
        thread: glance.updated
        for thread, glance in finished.glances()
        if glance.updated and all(one.severity != "error" for one in population.found.get(thread, ()))
    }


def _is_plainly_over(profile: Profile) -> bool:
    """`prune` spares a thread that it cannot read whole, or that has a paused fork, however old it is."""
    return profile.status == "finished" and not (profile.has_forks or profile.unreadable or profile.unreadable_values)
