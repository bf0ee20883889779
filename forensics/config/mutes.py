"""Findings that `forensics watch` keeps quiet about for a while."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from forensics.core.errors import ConfigError
from forensics.core.times import NEVER, parse_until


@dataclass(frozen=True, kw_only=True)
class Mute:
    """Stops the alerts for one finding until a date. `check` still shows the finding."""

    finding: str
    reason: str
    until: Any  # a day or a time, in quotes or not

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ConfigError(f"The [[mute]] of {self.finding} has an empty reason. Say why it is muted.")
        # An age such as "2d" is counted from now, so it would never come any nearer.
        if not isinstance(self.until, date) and not (isinstance(self.until, str) and self.until[:4].isdigit()):
            raise ConfigError(f"The [[mute]] of {self.finding} needs a date. Write until = 2026-04-01.")
        parse_until(self.until)

    def holds_at(self, when: datetime) -> bool:
        return when <= (parse_until(self.until) or NEVER)
