"""Marks what differs between two runs of the same code, and keeps as much of it in sight as stays the same."""

import re
from datetime import datetime, timedelta

VARIES = "<varies>"
ANY_MARK = re.compile(r"<varies[^>]*>")
LATER = 61  # seconds by which the second run's clock is ahead, so that a time of day differs even in its minutes
_WORD = re.compile(r"\d{4}-\d\d-\d\d \d[\d:.+-]+|[\w.:+-]+|\s+|.", re.DOTALL)
_PREFIX = re.compile(r"[A-Za-z]{2,}[-_:]")  # as in ORDER-7f3a
_ROUNDING = 600  # seconds; far more than a run takes


def marked_text(first: str, second: str, now: float | None) -> str:
    ours, theirs = _WORD.findall(first), _WORD.findall(second)
    if len(ours) != len(theirs):
        return VARIES
    return "".join(a if a == b else _marked_word(a, b, now) for a, b in zip(ours, theirs, strict=True))


def _marked_word(first: str, second: str, now: float | None) -> str:
    if (prefix := _PREFIX.match(first)) and second.startswith(prefix[0]):
        return prefix[0] + VARIES
    try:
        earlier, later = (datetime.fromisoformat(word.rstrip(".:")).timestamp() for word in (first, second))
    except (ValueError, OverflowError, OSError):
        return VARIES
    return marked_number(earlier, later, now)


def marked_number(first: float, second: float, now: float | None) -> str:
    """A value that moves with the clock is given by its distance from now, so that a new expiry time shows."""
    if now is None or not LATER - 1 <= second - first < _ROUNDING or not now / 2 < second < now * 2:
        return VARIES
    distance = round((second - now) / _ROUNDING) * _ROUNDING
    return f"<varies: now {'+' if distance > 0 else '-'} {timedelta(seconds=abs(distance))}>" if distance else VARIES
