"""What the reader knows about the value of an expression."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

Place = tuple[str, int]  # file and line
_MOST_OPTIONS = 200


class Value:
    """Anything that the reader cannot follow."""


UNKNOWN = Value()
FROM_STATE = Value()  # the result of unreadable code that was given the state, so it may hold the state


@dataclass(eq=False)
class Known(Value):
    """A literal, or an object that exists now that the module is imported."""

    value: Any


NONE = Known(None)


@dataclass(eq=False)
class Made(Value):
    """A new collection of a class that a serializer may not keep."""

    kind: str  # such as "Counter", or "deque:3" with its bound


@dataclass(eq=False)
class Given(Value):
    """Something that LangGraph passes in: the runtime, request, config, store or handler."""

    role: str


@dataclass(eq=False)
class Keyed(Value):
    """A dict, or an object with fields. With a `scope`, keys that are not in `entries` are read from that scope."""

    entries: dict[str, tuple[Value, Place]] = field(default_factory=dict)
    scope: str | None = None  # state, context or config
    kind: type | None = None  # its class, unless it is a dict
    is_deep_copy: bool = False
    rest: Value | None = None  # what lies under computed keys; None if it has none

    @property
    def is_complete(self) -> bool:
        """Whether `entries` has all of its keys."""
        return not (self.scope or self.rest)

    def update(self, value: Value, place: Place) -> Keyed:
        """Do as `dict.update` does, and return this."""
        for option in options(value):
            if other := as_keyed(option, place):
                self.entries.update(other.entries)
                self.rest = other.rest or self.rest
                if not self.scope:
                    self.scope, self.is_deep_copy = other.scope, other.is_deep_copy
            elif not is_none(option):
                self.rest = FROM_STATE if option is FROM_STATE else UNKNOWN
        return self


@dataclass(eq=False)
class KeyValue(Value):
    """The value of a state, context or config key, or something inside it."""

    scope: str
    key: str
    is_copy: bool = False  # if not, changing it changes the state
    path: tuple[str, ...] = ()  # the way to it inside the value, with "*" for a computed step
    fallback: Value | None = None  # the default given to `.get`

    def inner(self, step: Value = UNKNOWN) -> KeyValue:
        return replace(self, path=(*self.path, one_string(step)), fallback=None)


@dataclass(eq=False)
class Items(Value):
    """A list, tuple or set. Unless `exact`, the items are only the kinds of thing that it holds."""

    items: list[Value]
    exact: bool = False
    is_tuple: bool = False
    copy_of: Value = UNKNOWN


@dataclass(eq=False)
class Command(Value):
    update: Value
    goto: Value
    to_parent: bool


@dataclass(eq=False)
class Nested(Value):
    """A function or lambda defined inside the one being read."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    outer: Any  # the reader of the enclosing function
    was_read: bool = False


@dataclass(eq=False)
class Either(Value):
    options: list[Value]


@dataclass
class Call:
    """The arguments of a call, and where it stands."""

    place: Place
    label: str = "another function"  # what is called, as it is written
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    spread: list[Value] = field(default_factory=list)  # the dicts passed with **
    incomplete: bool = False  # some came from a * or ** that could not be read
    forwarded: bool = False  # they come from LangGraph, or are passed on with * or **

    def get(self, index: int, name: str = "") -> Value:
        return self.positional[index] if index < len(self.positional) else self.named.get(name, UNKNOWN)

    def all(self) -> Items:
        return Items([*self.positional, *self.named.values(), *self.spread])

    def preceded_by(self, *first: Value) -> Call:
        return replace(self, positional=[*first, *self.positional])


def options(value: Value) -> list[Value]:
    return value.options if isinstance(value, Either) else [value]


def either(values: Iterable[Value]) -> Value:
    flat = list(dict.fromkeys(option for value in values for option in options(value)))
    if not flat or len(flat) > _MOST_OPTIONS:
        return UNKNOWN
    return Either(flat) if len(flat) > 1 else flat[0]


def is_none(value: Value) -> bool:
    return isinstance(value, Known) and value.value is None


def strings(value: Value) -> list[str]:
    """Return every string that the value may be, or none if it may be something else."""
    found = [option.value if isinstance(option, Known) else None for option in options(value)]
    texts = [text.value if isinstance(text, Enum) else text for text in found if isinstance(text, str)]
    return texts if len(texts) == len(found) else []


def one_string(value: Value) -> str:
    """Return the string that the value is sure to be, or else "*"."""
    texts = strings(value)
    return texts[0] if len(texts) == 1 else "*"


def as_keyed(value: Value, place: Place) -> Keyed | None:
    if isinstance(value, Known) and type(value.value) is dict:
        entries = {key: (Known(item), place) for key, item in value.value.items() if isinstance(key, str)}
        # An empty module-level dict is there to be filled while the agent runs.
        return Keyed(dict(entries), rest=None if entries else UNKNOWN)
    return value if isinstance(value, Keyed) else None


def element(value: Value) -> Value:
    """Return what a loop over the value yields."""
    if isinstance(value, Either):
        return either(map(element, value.options))
    if isinstance(value, Items):
        return either(value.items)
    if isinstance(value, Known) and type(value.value) in (list, tuple, set, frozenset, dict):
        return either(map(Known, value.value))
    if isinstance(value, Keyed) and value.is_complete:
        return either(map(Known, value.entries))
    return value.inner() if isinstance(value, KeyValue) else UNKNOWN


def contents(value: Value, depth: int = 3) -> Iterator[Value]:
    """Yield all that the value may be, and what those hold."""
    for option in options(value):
        yield option
        if depth and isinstance(option, Items):
            for item in option.items:
                yield from contents(item, depth - 1)
        elif depth and isinstance(option, Keyed):
            for item, _ in option.entries.values():
                yield from contents(item, depth - 1)


def scope_in(value: Value) -> str | None:
    """Name the state, context, config, runtime or request that the value is or holds."""
    for part in contents(value):
        if isinstance(part, Given) and part.role in ("runtime", "request"):
            return part.role
        if isinstance(part, Keyed) and part.scope:
            return part.scope
    return None
