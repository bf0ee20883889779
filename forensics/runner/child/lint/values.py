"""What the static reader believes an expression to be."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

Place = tuple[str, int]  # file and line
Keys = frozenset[tuple[str, str]]  # scope and key


class Value:
    """Anything that the reader cannot follow."""


UNKNOWN = Value()
FROM_STATE = Value()  # the result of unreadable code that was given the state, so it may carry the state back


@dataclass(eq=False)
class Known(Value):
    """A literal, or an object that exists now that the module is imported."""

    value: Any


SEND = Known(None)  # a Send, which writes nothing


@dataclass(eq=False)
class Made(Value):
    """A new collection of a class that a serializer may not keep."""

    kind: str  # such as "Counter", or "deque:3" with its bound


@dataclass(eq=False)
class Holder(Value):
    """Something that LangGraph hands over: runtime, request, config, store or handler."""

    role: str


@dataclass(eq=False)
class Bag(Value):
    """A dict or an object with fields. With a `scope`, keys that it does not hold itself are read from there."""

    entries: dict[str, tuple[Value, Place]] = field(default_factory=dict)
    scope: str | None = None
    kind: type | None = None  # its class, unless it is a dict
    received: bool = False  # the very state that the function was given, not a copy
    detached: bool = False  # a deep copy
    fallback: bool = False  # as in `runtime.context or Context()`
    rest: Value | None = None  # what lies under keys that could not be read; None if there are no such keys

    def copy(self, **changes: Any) -> Bag:
        return replace(self, entries=dict(self.entries), received=False, **changes)

    def absorb(self, other: Bag) -> None:
        self.entries.update(other.entries)
        self.rest = other.rest or self.rest
        if other.scope and not self.scope:
            self.scope, self.detached = other.scope, other.detached


@dataclass(eq=False)
class Part(Value):
    """The value of a state key, or something inside it. Changing it changes the state."""

    scope: str
    key: str
    shared: bool = True
    proves: bool = False  # came from `.get`, so the key is there wherever this is truthy
    path: tuple[str, ...] = ()  # the way to it inside the value, with "*" for a computed step
    fallback: Value | None = None  # the default given to `.get`

    def inner(self, step: Value | None = None) -> Part:
        names = strings(step) or []
        return replace(self, proves=False, path=(*self.path, names[0] if len(names) == 1 else "*"))


@dataclass(eq=False)
class Items(Value):
    """A list, tuple or set. Unless `exact`, the items are only the kinds of thing it holds."""

    items: list[Value]
    exact: bool = True
    is_tuple: bool = False
    copy_of: Known | None = None


@dataclass(eq=False)
class Update(Value):
    """A Command."""

    update: Value
    to_parent: bool
    goto: Value | None = None


@dataclass(eq=False)
class Proof(Value):
    """A condition, with the keys that must be present when it is true and when it is false."""

    if_true: Keys = frozenset()
    if_false: Keys = frozenset()


@dataclass(eq=False)
class Either(Value):
    options: list[Value]


@dataclass(eq=False)
class Frame:
    """One call being read."""

    function: Any  # the live function whose globals and closure are in sight
    file: str
    outer: Frame | None = None
    names: dict[str, Value] = field(default_factory=dict)
    returns: list[Value] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)
    nested: list[Nested] = field(default_factory=list)
    exits: list[dict[str, Value]] = field(default_factory=list)  # the variables at each break and continue
    effects: list[Any] = field(default_factory=list)  # the outside effects so far, at each return
    branches: int = 0  # how many conditions or loops enclose the current statement


@dataclass(eq=False)
class Nested(Value):
    """A function or lambda defined inside the one being read."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    frame: Frame
    was_read: bool = False


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    spread: list[Value] = field(default_factory=list)  # the dicts passed with **
    incomplete: bool = False  # some came from a * or ** that could not be read
    forwarded: bool = False  # they come from LangGraph, or are passed on with * or **

    def get(self, index: int, name: str = "") -> Value | None:
        return self.positional[index] if index < len(self.positional) else self.named.get(name)

    def all(self) -> list[Value]:
        return [*self.positional, *self.named.values(), *self.spread]


def options(value: Value) -> list[Value]:
    return value.options if isinstance(value, Either) else [value]


def either(values: Iterable[Value]) -> Value:
    flat = list({id(option): option for value in values for option in options(value)}.values())
    if not flat or len(flat) > 200:
        return UNKNOWN
    return Either(flat) if len(flat) > 1 else flat[0]


def strings(value: Value | None) -> list[str] | None:
    """Every string that the value may be, or None if it may be something else."""
    found = []
    for option in options(value or UNKNOWN):
        text = option.value if isinstance(option, Known) else None
        if not isinstance(text, str):
            return None
        found.append(text.value if isinstance(text, Enum) else text)
    return found


def as_bag(value: Value, place: Place) -> Bag | None:
    """The value as a dict, if it is one."""
    if isinstance(value, Known) and type(value.value) is dict:
        entries = {key: (Known(item), place) for key, item in value.value.items() if isinstance(key, str)}
        # An empty module-level dict is there to be filled while the agent runs.
        return Bag(dict(entries), rest=None if entries else UNKNOWN)
    return value if isinstance(value, Bag) else None


def element(value: Value) -> Value:
    """What a loop over the value yields."""
    found: list[Value] = []
    for option in options(value):
        if isinstance(option, Items):
            found += option.items
        elif isinstance(option, Known) and type(option.value) in (list, tuple, set, frozenset, dict):
            found += map(Known, option.value)
        elif isinstance(option, Part):
            found.append(option.inner())
        elif isinstance(option, Bag) and not option.scope and not option.rest:
            found += map(Known, option.entries)
        else:
            found.append(UNKNOWN)
    return either(found)


def proof(value: Value) -> Proof:
    """What testing the value for truth shows."""
    parts = [part for part in options(value) if isinstance(part, Part) and part.proves]
    if len(parts) == len(options(value)):  # several when the key is a loop variable
        return Proof(frozenset((part.scope, part.key) for part in parts))
    if isinstance(value, Bag) and value.scope == "context":
        return Proof(frozenset({("context", "*")}))
    return value if isinstance(value, Proof) else Proof()


def carried(value: Value, depth: int = 3) -> str | None:
    """The name of what it is or holds, if that is something whose keys we are tracking."""
    if isinstance(value, Holder):
        return value.role if value.role in ("runtime", "request") else None
    if isinstance(value, Bag) and value.scope:
        return value.scope
    inner: list[Value] = []
    if isinstance(value, Bag):
        inner = [item for item, _ in value.entries.values()]
    elif isinstance(value, Items):
        inner = value.items
    elif isinstance(value, Either):
        inner = value.options
    return next(filter(None, (carried(item, depth - 1) for item in inner)), None) if depth else None
