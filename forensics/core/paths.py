"""Paths into a state, such as `cart.items[0].sku`."""

import re
from collections.abc import Iterator
from typing import Any

from forensics.core.errors import NotFoundError
from forensics.core.text import has_in_order
from forensics.core.wording import count, names

Path = tuple[str | int, ...]
_INDEX = re.compile(r"0|-?[1-9][0-9]{0,17}")


def parse_path(text: str) -> Path:
    """Split a typed path into keys and indexes. `items[0]` and `items.0` are the same path."""
    parts = re.split(r"[.\[]", text.strip().replace("]", ""))
    return tuple(int(part) if _INDEX.fullmatch(part) else part for part in parts)


def path_text(path: Path) -> str:
    """Write a path as a user would type it."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def covers(pattern: str, path: str) -> bool:
    """Whether the path is the pattern's own or lies below it. `*` stands for any text, as in `items[*].sku`."""
    first, *pieces = _dotted(pattern).split("*")
    return has_in_order(_dotted(path), first, pieces)


def _dotted(text: str) -> str:
    """One spelling for each path. The final dot keeps `cart` from matching `cartography`."""
    return "".join(f"{part}." for part in parse_path(text))


def look_up(state: Any, path: Path) -> Any:
    """Return the value at a path. Raise NotFoundError, saying what is there, if it has none."""
    for step in locate(state, path):
        state = state[step]
    return state


def locate(state: Any, path: Path, *, may_add: bool = False) -> Path:
    """Return the keys and indexes that a typed path stands for in this state.

    A negative index is counted from the end, and a key that holds a dot is put together again. With `may_add`, the last
    part may be a key that its dict does not have yet.
    """
    found: Path = ()
    value = state
    while path:
        step, used = next(_steps_into(value, path), (None, 0))
        if step is None:
            if may_add and len(path) == 1 and isinstance(value, dict):
                return (*found, str(path[0]))
            raise NotFoundError(f"There is no `{path_text((*found, path[0]))}`. {_contents(value, found)}")
        found, value, path = (*found, step), value[step], path[used:]
    return found


def _steps_into(value: Any, path: Path) -> Iterator[tuple[str | int, int]]:
    """Yield each key or index of the value that the path starts with, and how many of its parts that takes."""
    first = path[0]
    if isinstance(value, list) and _INDEX.fullmatch(str(first)) and -len(value) <= int(first) < len(value):
        yield int(first) % len(value), 1
    if isinstance(value, dict):
        for used in range(len(path), 0, -1):
            key = ".".join(map(str, path[:used]))
            if key in value:
                yield key, used
        if first in value:  # a number used as a key
            yield first, 1


def _contents(value: Any, path: Path) -> str:
    holder = f"`{path_text(path)}`" if path else "The state"
    if isinstance(value, list):
        return f"{holder} has {count(len(value), 'item')}."
    if isinstance(value, dict) and value:
        return f"{holder} has {names(map(str, value), 30)}."
    return f"{holder} has no parts."


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every scalar inside a value, with its path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value
