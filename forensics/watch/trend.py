"""A finding over time: threads affected against threads exposed, with the releases that metadata names."""

from collections.abc import Iterable, Sequence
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
    length = _period_length(end - start)
    start -= (start - _A_MONDAY) % length
    exposed: list[set[str]] = [set() for _ in range((end - start) // length + 1 if span else 0)]
    affected: list[set[str]] = [set() for _ in exposed]

    def add(periods: list[set[str]], thread: str, moments: Iterable[Moment]) -> None:
        for moment in moments:
            if start <= moment.at <= end:
                periods[(moment.at - start) // length].add(thread)

    for thread, seen in exposure.threads.items():
        faults = [sighting.shown for sighting in seen.sightings]
        add(affected, thread, faults)
        add(exposed, thread, faults)
        if exposure.ran_all(seen.visits):
            add(exposed, thread, (visit.moment for visit in seen.visits))
    began_with, remark = onset(exposure, releases)
    return Trend(
        finding=finding.id,
        first_seen=finding.first_seen,
        last_seen=finding.last_seen,
        exposed=exposure.count_exposed(),
        affected=len(set().union(*affected)),
        period_seconds=int(length.total_seconds()),
        periods=tuple(Period(start + n * length, len(exposed[n]), len(affected[n])) for n in range(len(exposed))),
        releases=tuple(releases),
        began_with=began_with,
        remark=remark,
    )


def _period_length(whole: timedelta) -> timedelta:
    weeks = timedelta(weeks=whole // timedelta(weeks=_MOST_PERIODS) + 1)
    return next((length for length in _LENGTHS if whole < length * _MOST_PERIODS), weeks)


def onset(exposure: Exposure, releases: Sequence[Release]) -> tuple[Release | None, str | None]:
    """The release that the fault began with, and a sentence that says so. It must have shown soon after it."""
    faults = [seen.first_fault() for seen in exposure.threads.values() if seen.sightings]
    first = min(faults, key=lambda moment: moment.at, default=None)
    release = next((one for one in releases if first and str(one) == one.name_in(first)), None)
    if first is None or release is None:
        return None, None
    spans = _visit_spans(exposure)
    older = sum(began < release.at for began, _ in spans)
    if (release is releases[0] and not older) or _came_late(spans, release.at, first.at, len(faults)):
        return None, None
    before = f"0 of {count(older, 'exposed thread')} had it before" if older else "No thread was exposed before"
    return release, f"It began with `{release}`, first seen {show_time(release.at)} UTC. {before}."


def _visit_spans(exposure: Exposure) -> list[tuple[datetime, datetime]]:
    """When each thread first and last ran the code at fault."""
    times = ([visit.moment.at for visit in seen.visits] for seen in exposure.threads.values())
    return [(min(visits), max(visits)) for visits in times if visits]


def _came_late(spans: list[tuple[datetime, datetime]], released: datetime, first: datetime, faults: int) -> bool:
    """Whether, at the rate that followed, more than three faults would have been due before the first."""
    quiet = sum(released <= ended < first for _, ended in spans)
    since = sum(ended > first for _, ended in spans)
    return quiet > 2 and (faults == 1 or quiet * (faults - 1) > 3 * since)
