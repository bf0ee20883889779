"""Reads a typed time. dateutil and pytimeparse do the reading; this refuses what they would have to guess."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from dateutil.parser import parse
from dateutil.relativedelta import relativedelta
from pytimeparse.timeparse import timeparse

from forensics.core.errors import ConfigError
from forensics.core.times import FORMS

# Only abbreviations with one meaning. CST, IST and BST each name several zones.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "KST": 9, "AEST": 10, "AEDT": 11}
_DATE = r"\d{4}-\d\d-\d\d"
# Forms that dateutil would misread, each with the spelling that it reads rightly.
_RESPELLINGS = (
    (r"(?<=[ T])(\d\d?)[.h](\d\d)(?:\.(\d\d))?(?![\d.])", r"\1:\2:\3"),  # 09.30
    (r"(:\d\d):(?!\d)", r"\1"),
    (r"(/\d{4}):", r"\1 "),  # a web server's log
    (r"(?<![a-z])(?:UTC|GMT) ?(?=[+-]\d)", ""),  # it takes UTC+2 to be west of Greenwich, as POSIX does
    (r"(?<=\d\d) \(?(?:UTC|GMT)\)$", " UTC"),
    (r"([+-]\d\d:?\d\d) (?:\(.*\)|[a-z]{3,5})$", r"\1"),  # JavaScript and Go name the zone after its offset
)


def read_span(typed: str, now: datetime) -> tuple[datetime, datetime]:
    """The first and last moment that the text names. They differ for a whole day or month."""
    text = " ".join(re.sub("[‐-―−]", "-", typed).strip().strip("\"'“”‘’`[]").split())
    try:
        if len(text) > 100:
            raise ValueError(text)
        moment = _epoch(text) or _age(text, now)
        first, last = (moment, moment) if moment else _calendar(text, now)
        return first.astimezone(UTC), last.astimezone(UTC)
    except (ValueError, ArithmeticError, LookupError, OSError):
        raise ConfigError(f"{typed[:100]!r} is not a time. Use {FORMS}.") from None


def _epoch(text: str) -> datetime | None:
    if not (number := re.fullmatch(r"@?(\d+)(?:\.\d+)?", text)):
        return None
    digits = len(number[1])
    if digits in (10, 13, 16, 19):  # seconds down to nanoseconds
        return datetime.fromtimestamp(float(text.lstrip("@")) / 10 ** (digits - 10), UTC)
    if digits not in (8, 12, 14):  # 20260311, with or without a time
        raise ConfigError(f"{text!r} has no unit, and is not a date. Use {FORMS}.")
    return None


def _age(text: str, now: datetime) -> datetime | None:
    if text.lower() == "now":
        return now
    age = re.sub(r"(?i)^(?:(?:now ?)?- ?|(?:last|past) (?=\d))| ago$", "", text)
    age = re.sub(r"(?i)^an? ", "1 ", age)
    if number := re.fullmatch(r"(\d+) ?M", age):
        raise ConfigError(f"{text!r} could be minutes or months. Write {number[1]}min or {number[1]}mo.")
    if long := re.fullmatch(r"(?i)(\d+) ?(?:(mo|mos|months?)|y|yrs?|years?)", age):
        return now - relativedelta(months=int(long[1]) * (1 if long[2] else 12))
    seconds = timeparse(age) if age[:1].isdigit() and age[-1].isalpha() else None
    return None if seconds is None else now - timedelta(seconds=seconds)


def _calendar(typed: str, now: datetime) -> tuple[datetime, datetime]:
    text, zone = _split_zone(typed)
    today = now.astimezone(zone).date()
    for word, day in (("today", today), ("yesterday", today - timedelta(days=1))):
        text = re.sub(rf"(?i)\b{word}\b", str(day), text)
    text = re.sub(r"^\d{4}-?W\d\d-?\d", lambda week: str(date.fromisoformat(week[0])), text)
    for form, spelling in _RESPELLINGS:
        text = re.sub(form, spelling, text, flags=re.IGNORECASE)

    def read(default: datetime, *, dayfirst: bool = False) -> datetime:
        moment = parse(text, default=default, dayfirst=dayfirst, tzinfos=_zone)
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)

    # A part that was not typed shows itself by taking each default in turn. Both are leap years.
    first, last = read(datetime(2000, 1, 1)), read(datetime(2004, 8, 31, 23, 59, 59, 999999))
    if first.month != last.month or (first.day != last.day and first.hour == last.hour):
        raise ConfigError(f"{typed!r} does not say which day. Add the date, as in 2026-03-09 14:30 or today 14:30.")
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d?(?!\d)", text):
        raise ConfigError(f"{typed!r} does not say which number is the year. Write the date as 2026-03-09.")
    if re.search(r"(?<![\d:./-])\d\d?[-/.]\d\d?(?![\d:])", text):
        other = read(datetime(2000, 1, 1), dayfirst=True)
        if other.month != first.month and not re.match(r"\d{4}", text):
            raise ConfigError(f"{typed!r} could be {first:%d %B} or {other:%d %B}. Write the month as a word.")
    if first.hour == last.hour:
        last = first
    if read(datetime(2004, 1, 1)).year != first.year:  # as in a log line: the latest such day
        year = today.year - ((first.month, first.day) > (today.month, today.day))
        first, last = first + relativedelta(year=year), last + relativedelta(year=year)
    return first, last


def _split_zone(text: str) -> tuple[str, tzinfo]:
    """Takes off a zone that dateutil would not read: one by name, or one after a date with no time."""
    if named := re.fullmatch(r"(.*?)[ \[]([A-Z][a-z]+/[A-Z][\w/-]+)", text):
        return named[1], ZoneInfo(named[2])
    if re.fullmatch(rf"{_DATE} ?-\d\d:?\d\d", text):
        day, clock = text[:10], text[10:].strip(" -")
        raise ConfigError(f"{text!r} could end in a time or a zone. Write {day}T{clock}, or {day}T00:00-{clock}.")
    if zoned := re.fullmatch(rf"({_DATE}|today|yesterday) ?(Z|[A-Z]{{3,4}}|(?:UTC|GMT)?(?:\+|(?<=[CT])-)[\d:]+)", text):
        return zoned[1], parse(f"00:00 {re.sub(r'^[A-Z]+(?=[+-])', '', zoned[2])}", tzinfos=_zone).tzinfo or UTC
    return text, UTC


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name and name not in _ZONES:
        raise ConfigError(f"The zone {name} is unknown, or has several meanings. Give its offset, such as +02:00.")
    return timezone(timedelta(hours=_ZONES[name])) if name else None
