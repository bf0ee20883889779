"""Decides when a finding is news: it is new, it has come back, or it has grown sharply. All times are the data's."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Literal

from forensics.watch.chance import ODDS, beyond_luck
from forensics.watch.exposure import Exposure
from forensics.watch.state import Reported

Change = Literal["new", "returned", "grown"]
_HOUR, _WEEK = timedelta(hours=1), timedelta(weeks=1)
_SHARP_FACTOR, _SHARP_THREADS = 3, 10


def change_in(
    known: Reported | None, exposure: Exposure, latest: datetime, quiet: timedelta
) -> tuple[Change | None, Reported]:
    """What has happened since `known`, and what to remember now. `latest` is the finding's last time."""
    firsts = [min(s.shown.at for s in seen.sightings) for seen in exposure.threads.values() if seen.sightings]
    times = sorted(s.shown.at for seen in exposure.threads.values() for s in seen.sightings) or [latest]
    firsts, latest = sorted(firsts) or [latest], max(latest, times[-1])
    if known is None:
        recent = [at for at in firsts if at > latest - _WEEK]
        return "new", Reported(latest=latest, began=times[0], alerted=latest, pace=_busiest_hour(firsts, recent))
    fresh = [at for at in times if at > known.latest]
    pace = _busiest_hour(firsts, fresh)
    if fresh and (back := _came_back(known, exposure, times, quiet)):
        return "returned", Reported(latest=latest, began=back, alerted=latest, pace=pace)
    if fresh:
        usual = _busiest_hour(firsts, [at for at in firsts if fresh[0] - _WEEK < at <= fresh[0] - _HOUR])
        usual = max(usual, known.pace if known.alerted > fresh[0] - _WEEK else 0)
        if pace >= max(_SHARP_FACTOR * usual, usual + _SHARP_THREADS):
            return "grown", Reported(latest=latest, began=known.began, alerted=latest, pace=pace)
    return None, Reported(latest=max(latest, known.latest), began=known.began, alerted=known.alerted, pace=known.pace)


def _busiest_hour(times: Sequence[datetime], ends: Sequence[datetime]) -> int:
    return max((bisect_right(times, end) - bisect_right(times, end - _HOUR) for end in ends), default=0)


def _came_back(known: Reported, exposure: Exposure, times: list[datetime], quiet: timedelta) -> datetime | None:
    """The last new occurrence that followed a long quiet. Threads stay in the database, and so do their findings."""
    healthy = sorted(
        at
        for seen in exposure.threads.values()
        if not seen.sightings and exposure.ran_all(seen.visits)
        for at in {visit.moment.turn: visit.moment.at for visit in seen.visits if visit.result == "ok"}.values()
    )

    def healthy_between(start: datetime, end: datetime) -> int:
        return bisect_right(healthy, end) - bisect_right(healthy, start)

    spell = [at for at in times if known.began <= at <= known.latest] or [known.latest]
    fresh = [at for at in times if at > known.latest]
    usual_gap = median([(later - earlier).total_seconds() for earlier, later in pairwise(spell)] or [0])
    back, began, affected = fresh[0] if known.gone else None, spell[0], len(spell)
    for earlier, later in pairwise([known.latest, *fresh]):
        exposed, clean = affected + healthy_between(began, earlier), healthy_between(earlier, later)
        # A steady fault has as many quiet spells as occurrences, so each must be that much less likely.
        is_long = later - earlier >= max(quiet, timedelta(seconds=10 * usual_gap))
        if is_long or beyond_luck(affected, exposed, clean, ODDS * affected):
            back, began, affected = later, later, 0
        affected += 1
    return back
