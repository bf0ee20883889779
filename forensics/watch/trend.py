"""A finding over time: threads affected against threads exposed, with the releases that metadata names."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from forensics.core.times import show_time
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding
from forensics.watch.exposure import Exposure, Moment
from forensics.watch.releases import Release

_MOST_PERIODS = 40
_LENGTHS = [timedelta(minutes=minutes) for minutes in (1, 5, 15, 60, 6 * 60, 24 * 60, 7 * 24 * 60)]
_A_MONDAY = datetime(2001, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Period:
    start: datetime
    exposed: int
    affected: int


@dataclass(frozen=True)
class Trend:
    finding: str
    first_seen: datetime | None
    last_seen: datetime | None
    exposed: int  # threads, in all
    affected: int
    period_seconds: int
    periods: tuple[Period, ...]  # over all of the source's time; a thread counts once in each that it was active in
    releases: tuple[Release, ...]
    began_with: Release | None  # the release that the first bad thread coincides with
    remark: str | None  # says so


def trend_of(
    finding: Finding, exposure: Exposure, span: tuple[datetime, datetime] | None, releases: Sequence[Release]
) -> Trend:
    start, end = span or (_A_MONDAY, _A_MONDAY)
    weeks = timedelta(weeks=(end - start) // timedelta(weeks=_MOST_PERIODS) + 1)
    length = next((length for length in _LENGTHS if end - start < length * _MOST_PERIODS), weeks)
    start -= (start - _A_MONDAY) % length
    exposed: list[set[str]] = [set() for _ in range((end - start) // length + 1 if span else 0)]
    affected: list[set[str]] = [set() for _ in exposed]
    for thread, seen in exposure.threads.items():
        faults = [sighting.shown.at for sighting in seen.sightings]
        visits = [visit.moment.at for visit in seen.visits] if exposure.ran_all(seen.visits) else []
        for periods, times in ((exposed, visits + faults), (affected, faults)):
            for number in {(at - start) // length for at in times if start <= at <= end}:
                periods[number].add(thread)
    began_with, remark = _onset(exposure, releases)
    return Trend(
        finding=finding.id,
        first_seen=finding.first_seen,
        last_seen=finding.last_seen,
        exposed=len(set().union(*exposed)),
        affected=len(set().union(*affected)),
        period_seconds=int(length.total_seconds()),
        periods=tuple(Period(start + n * length, len(exposed[n]), len(affected[n])) for n in range(len(exposed))),
        releases=tuple(releases),
        began_with=began_with,
        remark=remark,
    )


def _onset(exposure: Exposure, releases: Sequence[Release]) -> tuple[Release | None, str | None]:
    """The release in which the fault first showed, if it was new and the fault came about as soon as it could."""
    faults = [
        min((sighting.shown for sighting in seen.sightings), key=lambda moment: moment.at)
        for seen in exposure.threads.values()
        if seen.sightings
    ]
    if not faults or not releases:
        return None, None
    first: Moment = min(faults, key=lambda moment: moment.at)
    release = next((one for one in releases if one.value == first.labels.get(one.key or "")), None)
    times = [[visit.moment.at for visit in seen.visits] for seen in exposure.threads.values()]
    older = sum(any(at < release.at for at in visits) for visits in times) if release else 0
    if release is None or (release is releases[0] and not older):
        return None, None
    quiet = sum(bool(visits) and release.at <= max(visits) < first.at for visits in times)
    since = sum(bool(visits) and max(visits) > first.at for visits in times)
    # At the rate that followed, no more than three faults would have been due in the quiet start.
    if quiet > 2 and (len(faults) == 1 or quiet * (len(faults) - 1) > 3 * since):
        return None, None
    before = f"0 of {count(older, 'exposed thread')} had it before" if older else "No thread was exposed before"
    return release, f"It began with `{release}`, first seen {show_time(release.at)} UTC. {before}."
