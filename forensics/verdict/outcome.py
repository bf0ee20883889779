"""Whether a fault shows in one run."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    state: Literal["present", "gone", "unknown"]
    reason: str  # a clause, to follow "In the candidate," or "In the baseline,"
    expectable: bool = False  # unknown, but a stated final value would settle it


def present(reason: str) -> Outcome:
    return Outcome("present", reason)


def gone(reason: str) -> Outcome:
    return Outcome("gone", reason)


def unknown(reason: str, *, expectable: bool = False) -> Outcome:
    return Outcome("unknown", reason, expectable=expectable)


def never_ran(name: str | None) -> Outcome:
    return unknown(f"the run never got through `{name}`" if name else "the run never reached the step at fault")
