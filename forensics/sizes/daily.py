"""How much was stored, and spent, on each day."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime

from forensics.core.model import Checkpoint
from forensics.sizes.storage import Storage
from forensics.sizes.thread_sizes import ThreadSizes

RECENT_DAYS = 30


@dataclass(frozen=True, slots=True)
class Day:
    day: str  # 2026-03-09, in UTC
    bytes: int
    usd: float | None


def bytes_by_day(storage: Storage) -> dict[int, int]:
    """A thread's stored bytes, by the ordinal of the day that wrote them. Bookkeeping is spread evenly."""
    history = storage.history
    days = {c: c.created_at.toordinal() for c in history.checkpoints if c.created_at}
    total = sum(history.disk.values())
    if not history.complete or not days:  # a saver that keeps only the latest checkpoint says nothing of the past
        return {}
    if len(distinct := set(days.values())) == 1:
        return {distinct.pop(): total}
    weights: dict[Checkpoint | None, float] = defaultdict(float)
    for versions in storage.versions.values():
        for version in versions:
            for holder in version.holders[: version.copies]:
                weights[holder] += version.size
    for writes in storage.writes.values():
        for checkpoint, write in writes:
            weights[checkpoint] += write.size
    rest = (total - sum(weights[checkpoint] for checkpoint in days)) / len(days)
    written: dict[int, float] = defaultdict(float)
    for checkpoint, day in days.items():
        written[day] += weights[checkpoint] + rest
    return {day: max(round(amount), 0) for day, amount in written.items()}


def recent_days(
    threads: Iterable[ThreadSizes], spent: dict[int, float] | None, since: datetime | None
) -> tuple[Day, ...]:
    """Up to RECENT_DAYS, ending on the last day with a write. A day with none is there, as zero."""
    stored: dict[int, int] = defaultdict(int)
    for thread in threads:
        for day, amount in thread.bytes_by_day.items():
            stored[day] += amount
    if not stored:
        return ()
    last = max(stored)
    # Before `since`, only the threads that went on past it were read, so those days are incomplete.
    first = min(max(min(stored), last - RECENT_DAYS + 1, since.toordinal() if since else 0), last)
    return tuple(
        Day(date.fromordinal(day).isoformat(), stored[day], None if spent is None else spent.get(day, 0.0))
        for day in range(first, last + 1)
    )
