"""How much was stored, and spent, on each day."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from itertools import chain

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
    """Return a thread's stored bytes by the ordinal of the day that wrote them. Bookkeeping is spread evenly."""
    history = storage.history
    days = {c: c.created_at.toordinal() for c in history.checkpoints if c.created_at}
    total = sum(history.disk.values())
    if not history.complete or not days:  # a saver that keeps only the latest checkpoint says nothing of the past
        return {}
    if len(distinct := set(days.values())) == 1:
        return {distinct.pop(): total}
    weights = _bytes_by_checkpoint(storage)
    rest = (total - sum(weights[checkpoint] for checkpoint in days)) / len(days)
    written: dict[int, float] = defaultdict(float)
    for checkpoint, day in days.items():
        written[day] += weights[checkpoint] + rest
    return {day: max(round(amount), 0) for day, amount in written.items()}


def _bytes_by_checkpoint(storage: Storage) -> dict[Checkpoint | None, int]:
    weights: dict[Checkpoint | None, int] = defaultdict(int)
    for version in chain.from_iterable(storage.versions.values()):
        for holder in version.holders[: version.copies]:
            weights[holder] += version.size
    for checkpoint, write in chain.from_iterable(storage.writes.values()):
        weights[checkpoint] += write.size
    return weights


def recent_days(
    threads: Iterable[ThreadSizes], spent: dict[int, float] | None, since: datetime | None
) -> tuple[Day, ...]:
    """Return up to RECENT_DAYS that end with the latest write. A day without writes is included, as zero."""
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
