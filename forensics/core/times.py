"""Times as users type them. LangGraph stores UTC, and so does everything that we show."""

import re
from datetime import UTC, date, datetime, timedelta

from forensics.core.errors import ConfigError

NEVER = datetime.min.replace(tzinfo=UTC)  # sorts before any real time
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(when: str | date | None) -> datetime | None:
    """An ISO date or time, taken as UTC unless it has an offset, or an age such as `30m`, `6h`, `2d` or `1w`."""
    if when is None:
        return None
    try:
        if isinstance(when, str):
            if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", when.strip().lower()):
                return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
            when = datetime.fromisoformat(when.strip().removesuffix(" UTC"))
        elif not isinstance(when, datetime):
            when = datetime(when.year, when.month, when.day)
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        cure = "Use 2026-03-09, 2026-03-09T14:30, or an age such as 6h or 2d."
        raise ConfigError(f"{str(when)!r} is not a time. {cure}") from None


def show_time(when: datetime | None) -> str:
    return when.strftime("%Y-%m-%d %H:%M:%S") if when else "unknown"
