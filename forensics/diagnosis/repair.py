"""What a right fix of a fault looks like. A check declares it as data, so the verdict needs to name no check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Deliver:
    """The code that reads `key` gets the value that was lost."""

    key: str | None  # None when all of the state failed to reach the reader


@dataclass(frozen=True)
class Keep:
    """`key` holds its old entries and all that is written to it, each once."""

    key: str
    may_trim: bool = False  # it is a conversation that is cut on purpose, so what the old code dropped may still go


@dataclass(frozen=True)
class Shrink:
    """Only what was flagged leaves `key`, and the newest part stays."""

    key: str | None  # None when only a run can tell which key it is


@dataclass(frozen=True)
class Proceed:
    """`node`, or the node that replaces it, does its work. No run can tell if its new output is right."""

    node: str | None
    judges_values: bool = False  # the check holds what is written to a rule, so its silence speaks for a new value


Repair = Deliver | Keep | Shrink | Proceed
