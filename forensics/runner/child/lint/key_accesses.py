"""What reading one piece of code has found, and the rules for reading, setting and returning keys."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..schema import fields
from .conduct import Conduct
from .values import (
    FROM_STATE,
    UNKNOWN,
    Arguments,
    Bag,
    Items,
    Keys,
    Known,
    Part,
    Place,
    Update,
    Value,
    as_bag,
    either,
    options,
    strings,
)


@dataclass
class Sending:
    nodes: list[str] | None  # None when the target is computed
    keys: list[str]
    complete: bool
    to_parent: bool = False


@dataclass
class Invocation:
    """A subgraph, tool or ToolNode that the code calls itself."""

    target: Any
    arguments: Arguments = field(default_factory=Arguments)


class KeyAccesses:
    def __init__(self, state: type | None, context: type | None) -> None:
        self.state = Bag(scope="state", kind=state if fields.is_record(state) else None, received=True)
        is_object = isinstance(context, type) and not issubclass(context, dict)
        self.context = Bag(scope="context", kind=context if is_object else None)
        self.accesses: dict[tuple[str, str, str, Place, bool], None] = {}
        self.unknown: dict[str, None] = {}
        self.sends: list[Sending] = []
        self.invoked: list[Invocation] = []
        self.withheld: list[str] = []  # parameters that ask for the runtime or state and are not given it
        self.hands_off = False
        self.returns_state = False
        self.mutated: dict[str, Place] = {}
        self.prompted: set[str] = set()  # last changed in order to be shown to a model
        self.conduct = Conduct()
        self.passed_on: set[str] = set()  # assigned for the benefit of a tool call, chain or Send that follows
        self.present: Keys = frozenset()  # proved by the conditions around the current statement
        self.caught: frozenset[str] = frozenset()  # the exceptions swallowed around it
        self._unread_update = False

    def note(self, what: str, place: Place) -> None:
        self.unknown[f"{what} ({Path(place[0]).name}, line {place[1]})"] = None

    def record(self, scope: str, key: str, mode: str, place: Place, to_parent: bool = False) -> None:
        self.accesses[scope, key, mode, place, to_parent] = None

    def read(self, bag: Bag, key: Value, mode: str, place: Place, *, error: str = "KeyError") -> Value:
        """Look a key up. `mode` is how it behaves by itself; the surrounding code may soften it."""
        names = strings(key)
        if names is None:
            if bag.scope:
                self.note(f"reads a computed {bag.scope} key", place)
                return UNKNOWN
            return either([*(value for value, _ in bag.entries.values()), bag.rest or UNKNOWN])
        return either(self._read(bag, name, mode, place, error) for name in names)

    def _read(self, bag: Bag, key: str, mode: str, place: Place, error: str) -> Value:
        if key in bag.entries:
            return bag.entries[key][0]
        if not bag.scope:
            return bag.rest or UNKNOWN
        proves = mode == "default"
        if mode == "read":
            is_attribute = error == "AttributeError"
            if (bag.scope, key) in self.present or (is_attribute and (bag.scope, "*") in self.present):
                mode = "test"
            elif (bag.fallback and is_attribute) or self.caught & {error, "Exception", "BaseException"}:
                mode = "default"
        self.record(bag.scope, key, mode, place)
        return Part(bag.scope, key, shared=not bag.detached, proves=proves)

    def put(self, bag: Bag, key: Value, value: Value, place: Place) -> None:
        names = strings(key)
        if names is None:
            bag.rest = either([value, bag.rest or value])
            if bag.received:
                self.note("assigns a computed state key", place)
        for name in names or ():
            bag.entries[name] = (value, place)

    def merge(self, bag: Bag, other: Value, place: Place) -> None:
        """As in `bag.update(other)`."""
        for option in options(other):
            if found := as_bag(option, place):
                bag.absorb(found)
            elif not (isinstance(option, Known) and option.value is None):
                bag.rest = FROM_STATE if option is FROM_STATE else UNKNOWN

    def pass_on(self, value: Value) -> None:
        if isinstance(value, Bag) and value.scope == "state":
            self.passed_on.update(value.entries)

    def mutate(self, value: Value, place: Place) -> None:
        self.conduct.changed(value, place)
        if isinstance(value, Part) and value.shared and value.scope == "state":
            self.mutated.setdefault(value.key, place)
            self.prompted.discard(value.key)

    def prompt(self, value: Value) -> None:
        """A model is given the value. A list that was extended just for that has done its job."""
        for option in options(value):
            if isinstance(option, Part) and option.path in ((), ("*",)):
                self.prompted.add(option.key)
            elif isinstance(option, Items):
                self.prompted.update(p.key for item in option.items for p in options(item) if isinstance(p, Part))
            elif isinstance(option, Bag) and not option.scope:
                self.prompted.update(p.key for p, _ in option.entries.values() if isinstance(p, Part) and not p.path)

    def returned(self, value: Value, place: Place, *, dicts_count: bool, to_parent: bool = False) -> None:
        """Record what a result writes. A node's dict is an update; a tool's is only its answer."""
        for option in options(value):
            bag = as_bag(option, place)
            if isinstance(option, Update):
                self.returned(option.update, place, dicts_count=True, to_parent=option.to_parent)
            elif isinstance(option, Items):
                for item in option.items:
                    self._returned_item(item, place, dicts_count, to_parent)
            elif not dicts_count:
                self._unread_update |= option is FROM_STATE
            elif bag and (bag.kind is None or fields.is_record(bag.kind)):
                self._written(bag, place, to_parent)
            elif not (isinstance(option, Known) and option.value is None):
                self._unread_update = True
                self.note("returns an update that is built elsewhere", place)

    def _returned_item(self, item: Value, place: Place, dicts_count: bool, to_parent: bool) -> None:
        if isinstance(item, Items):  # an update may be a list of (key, value) pairs
            names = strings(item.items[0]) if len(item.items) == 2 else None
            item = Bag(dict.fromkeys(names, (UNKNOWN, place))) if names else UNKNOWN
        self.returned(item, place, dicts_count=dicts_count, to_parent=to_parent)

    def _written(self, bag: Bag, place: Place, to_parent: bool) -> None:
        self.returns_state |= bag.scope == "state"
        for key, (value, where) in bag.entries.items():
            self.conduct.written(key, value, where)
            self.record("state", key, "write", where, to_parent)
        if bag.rest or bag.scope not in (None, "state"):
            self._unread_update = True
            self.note("returns computed keys", place)

    def close(self) -> None:
        """Judge the changes made in place, now that everything returned is known."""
        written = {key for scope, key, mode, _, _ in self.accesses if (scope, mode) == ("state", "write")}
        assigned = {key: place for key, (_, place) in self.state.entries.items()}
        for mode, changes in (("assign", assigned), ("mutate", self.mutated)):
            for key, place in changes.items():
                if key in written or (mode == "mutate" and key in assigned):
                    continue
                if mode == "mutate" and self.returns_state:
                    self.record("state", key, "write", place)
                elif mode == "mutate" and key in self.prompted:
                    continue
                elif key in self.passed_on:
                    self.note(f"sets {key!r} on a state that it passes on", place)
                elif self._unread_update:
                    self.note(f"changes {key!r} in place, and may or may not return it", place)
                else:
                    self.record("state", key, mode, place)
