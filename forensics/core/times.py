"""Times as users type them. LangGraph stores UTC, and so does everything that we show."""

from datetime import UTC, date, datetime

NEVER = datetime.min.replace(tzinfo=UTC)  # sorts before any real time
FORMS = "2026-03-09T14:30 (UTC), 9 Mar 2026, yesterday, or an age such as 6h"


def parse_time(when: str | date | None) -> datetime | None:
    """A time or an age, taken as UTC unless it names a zone. A whole day or month gives its start."""
    return None if when is None else _span(when)[0]


def parse_until(when: str | date | None) -> datetime | None:
    """As `parse_time`, but a whole day or month gives its last moment, so that an upper bound includes it."""
    return None if when is None else _span(when)[1]


def _span(when: str | date) -> tuple[datetime, datetime]:
    if isinstance(when, datetime):
        moment = when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
        return moment, moment
    from forensics.core.time_text import read_span  # its libraries would slow the start of every command

    return read_span(str(when), datetime.now(UTC))


def show_time(when: datetime | None) -> str:
    return when.strftime("%Y-%m-%d %H:%M:%S") if when else "unknown"
