"""Where inside a value its bytes are."""

import re
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from forensics.core.model import History
from forensics.core.values import TYPE, Message
from forensics.privacy.in_text import secrets_in_text
from forensics.privacy.masker import Masker
from forensics.sizes.storage import weigh

_DEEPEST = 5
_MOST_PATHS = 12
_LEAST_SHARE = 0.01
_MOST_KEYS = 40  # a dict with more is a lookup table, whose keys are data
_SHORT_KEY = 20  # the masker takes a longer key for a possible secret
_NAME = re.compile(r"[^\W\d](?:[^\W\d]|-){0,39}\d{0,2}")
_ROLES = ("human", "ai", "tool", "system")


@lru_cache(maxsize=4096)
def _reads_as_name(key: str) -> bool:
    return bool(_NAME.fullmatch(key)) and not secrets_in_text(key)


class _Column(NamedTuple):
    path: str
    values: list[Any]
    weight: int
    levels: int  # how much further it may be split


def _heavy(path: str, parts: dict[str, list[Any]], least: float, levels: int) -> list[_Column]:
    columns = (_Column(path + step, values, weigh(values) - 1, levels) for step, values in parts.items())
    return [column for column in columns if column.weight >= least]


def _item_step(item: Any) -> str:
    return f"[{item['type']}]" if type(item) is Message and item["type"] in _ROLES else "[*]"


class PathFinder:
    """Keys that may be data, such as ids, addresses, file names and secrets, all show as `*`."""

    def __init__(self, history: History) -> None:
        self._history = history

    @cached_property
    def _masker(self) -> Masker:
        return Masker.for_history(self._history)  # this reads the whole thread, so only a long key asks for it

    def heaviest(self, field: str, value: Any, size: int) -> dict[str, int]:
        """Return the largest paths, which do not overlap, each with its part of the value's `size` stored bytes."""
        if not isinstance(value, list | dict) or not value:
            return {}
        total = weigh(value)
        found: dict[str, int] = {}
        # All the values at one path are weighed in one call, which is what makes a long list cheap.
        pending = [_Column(field, [value], total, _DEEPEST)]
        while pending:
            path, column, weight, levels = pending.pop()
            parts = self._parts(column) if levels else {}
            # A message is split into its own fields and no further, so that all threads report the same paths.
            is_message = type(column[0]) is Message
            heavy = _heavy(path, parts, _LEAST_SHARE * total, 0 if is_message else levels - 1)
            pending += heavy
            if not heavy and path != field and not (parts and is_message):
                found[path] = weight * min(size, total) // total
        return dict(sorted(found.items(), key=lambda pair: -pair[1])[:_MOST_PATHS])

    def _parts(self, column: list[Any]) -> dict[str, list[Any]]:
        parts: dict[str, list[Any]] = {}
        by_key: dict[Any, list[Any]] = {}
        for value in column:
            if isinstance(value, dict):
                for key, item in value.items():
                    if item:
                        by_key.setdefault(key, []).append(item)
            elif isinstance(value, list):
                for item in value:
                    parts.setdefault(_item_step(item), []).append(item)
        by_key.pop(TYPE, None)
        for key, values in by_key.items():
            parts.setdefault(f".{key}" if len(by_key) <= _MOST_KEYS and self._shows(key) else ".*", []).extend(values)
        return parts

    def _shows(self, key: Any) -> bool:
        if not isinstance(key, str) or len(key) > 42 or not _reads_as_name(key):
            return False
        return len(key) <= _SHORT_KEY or self._masker.known(key) == key
