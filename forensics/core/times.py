"""Times as users type them. LangGraph stores UTC, and so does everything that we show.

dateutil and pytimeparse do the reading. They are imported late, because they would slow the start of every command.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from forensics.core.errors import ConfigError

NEVER = datetime.min.replace(tzinfo=UTC)  # sorts before any real time
FORMS = "2026-03-09T14:30 (UTC), 9 Mar 2026, yesterday, or an age such as 6h"

# The forms that the libraries would guess at or misread, and what to tell the user.
_REFUSED = {
    r"^-?\d+ ?M\b": "could be minutes or months. Write 3min or 3mo.",
    r"^\d{1,7}$": f"has no unit, and is not a date. Use {FORMS}.",
    r"(?<![\d:./-])\d\d?([-/.])\d\d?\1\d": "could have the day or the month first. Write 2026-03-09.",
    r"^\d{4}-\d\d-\d\d ?-\d": "could end in a time or a zone. Put a T before the time, as in 2026-03-09T00:00-05:00.",
    r"[ T]\d\d?[.h]\d\d": "needs a colon in its time, as in 2026-03-09 14:30.",
    r"(?i:UTC|GMT) ?[+-]": "needs its zone as an offset alone, as in 2026-03-09T14:30+02:00.",
}


def parse_time(when: str | date | None) -> datetime | None:
    """Read a time or an age, as UTC unless it gives an offset. A whole day or month gives its start."""
    return None if when is None else read_span(when, datetime.now(UTC))[0]


def parse_until(when: str | date | None) -> datetime | None:
    """As `parse_time`, but a whole day or month gives its last moment, so that an upper bound includes it."""
    return None if when is None else read_span(when, datetime.now(UTC))[1]


def show_time(when: datetime | None) -> str:
    return when.strftime("%Y-%m-%d %H:%M:%S") if when else "unknown"


def read_span(when: str | date, now: datetime) -> tuple[datetime, datetime]:
    """Return the first and last moment that is named. They differ for a whole day or month."""
    if isinstance(when, datetime):
        return _in_utc(when), _in_utc(when)
    text = " ".join(re.sub("[‐-―−]", "-", str(when)).split()).strip("\"'“”‘’`")
    text = text.replace(" (UTC)", " UTC")
    if len(text) > 100:
        raise ConfigError(f"{text[:100]!r} is too long for a time. Use {FORMS}.")
    try:
        if moment := _epoch(text) or _age(text, now):
            return moment, moment
        return _calendar(text, now)
    except (ValueError, ArithmeticError, LookupError, OSError):
        raise ConfigError(f"{text!r} is not a time. Use {FORMS}.") from None


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _epoch(text: str) -> datetime | None:
    """Read seconds or milliseconds since 1970."""
    number = re.fullmatch(r"@?(\d{10})(?:(\d{3})|\.(\d+))?", text)
    return datetime.fromtimestamp(float(f"{number[1]}.{number[2] or number[3] or 0}"), UTC) if number else None


def _age(text: str, now: datetime) -> datetime | None:
    from dateutil.relativedelta import relativedelta
    from pytimeparse.timeparse import timeparse

    age = text.lower().removeprefix("-").removesuffix(" ago")
    if age == "now":
        return now
    if long := re.fullmatch(r"(\d+) ?(?:(mo|months?)|y|years?)", age):
        return now - relativedelta(months=int(long[1]) * (1 if long[2] else 12))
    is_age = re.fullmatch(r"\d.*[a-z]", age) and not re.match(r"-?\d+ ?M\b", text)
    seconds = timeparse(age) if is_age else None
    return None if seconds is None else now - timedelta(seconds=seconds)


def _calendar(typed: str, now: datetime) -> tuple[datetime, datetime]:
    from dateutil.parser import parse

    text = re.sub(r"(?i)\btoday\b", str(now.date()), typed)
    text = re.sub(r"(?i)\byesterday\b", str(now.date() - timedelta(days=1)), text)
    for form, why in _REFUSED.items():
        if re.search(form, text):
            raise ConfigError(f"{typed!r} {why}")
    if day := re.fullmatch(r"(\d{4}-\d\d-\d\d) ?(Z|UTC|\+[\d:]+)", text):  # dateutil takes this offset for a time
        start = _in_utc(parse(f"{day[1]}T00:00 {day[2]}"))
        return start, start + timedelta(days=1, microseconds=-1)
    # A part that was not typed takes the earliest default in one reading, and the latest in the other.
    first = parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
    last = parse(text, default=datetime(2004, 8, 31, 23, 59, 59, 999999), tzinfos=_zone)
    has_time = first.hour == last.hour
    if (first.year, first.month) != (last.year, last.month) or (has_time and first.day != last.day):
        raise ConfigError(f"{typed!r} does not say which day. Give the whole date, as in 2026-03-09 14:30.")
    return _in_utc(first), _in_utc(first if has_time else last)


def _zone(name: str | None, offset: int | None) -> tzinfo:
    """Refuse a zone's name. dateutil would ignore it, and several have more than one meaning."""
    if offset is None and name:
        raise ConfigError(f"Give the zone {name} as its offset, such as +02:00.")
    return timezone(timedelta(seconds=offset or 0))
