"""The keys that one piece of code reads, sets and returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..schema import fields
from .conduct import Conduct
from .values import (
    FROM_STATE,
    UNKNOWN,
    Call,
    Command,
    Items,
    Keyed,
    KeyValue,
    Place,
    Value,
    as_keyed,
    contents,
    either,
    is_none,
    options,
    strings,
)

Key = tuple[str, str]  # scope and name


@dataclass
class Send:
    nodes: list[str]  # empty when the target is computed
    keys: list[str]
    to_parent: bool = False


class KeyUses:
    def __init__(self, state: type | None, context: type | None) -> None:
        self.state = Keyed(scope="state", kind=state if fields.is_record(state) else None)
        is_object = isinstance(context, type) and not issubclass(context, dict)
        self.context = Keyed(scope="context", kind=context if is_object else None)
        self.conduct = Conduct()
        self.accesses: dict[tuple[str, str, str, Place, bool], None] = {}
        self.unknown: dict[str, None] = {}
        self.sends: list[Send] = []
        self.invoked: list[tuple[Any, Call]] = []  # the subgraphs, tools and ToolNodes that the code calls itself
        self.withheld: list[str] = []  # parameters that ask for the runtime or state, and are not given it
        self.mutated: dict[str, Place] = {}
        self.asked: list[Key] = []  # each look-up so far that cannot raise
        self.guarded: frozenset[Key] = frozenset()  # asked about by the conditions around the current statement
        self.conditions = 0  # how many conditions and loops enclose it
        self.caught: frozenset[str] = frozenset()  # the exceptions swallowed around it
        self._prompted: set[str] = set()
        self._passed_on: set[str] = set()
        self._returns_state = False
        self._returns_unknown = False

    def note(self, what: str, place: Place) -> Value:
        """Tell the user of something that could not be read."""
        self.unknown[f"{what} ({Path(place[0]).name}, line {place[1]})"] = None
        return UNKNOWN

    def record(self, scope: str, key: str, mode: str, place: Place, to_parent: bool = False) -> None:
        self.accesses[scope, key, mode, place, to_parent] = None

    def read(self, owner: Keyed, key: Value, mode: str, place: Place, error: str = "KeyError") -> Value:
        """Look a key up. `error` is what the look-up raises if the key is absent."""
        if names := strings(key):
            return either(self._read(owner, name, mode, place, error) for name in names)
        if owner.scope:
            return self.note(f"reads a computed {owner.scope} key", place)
        return either([*(value for value, _ in owner.entries.values()), owner.rest or UNKNOWN])

    def _read(self, owner: Keyed, key: str, mode: str, place: Place, error: str) -> Value:
        if key in owner.entries:
            return owner.entries[key][0]
        if not owner.scope:
            return owner.rest or UNKNOWN
        if mode != "read":
            self.asked.append((owner.scope, key))
        elif (owner.scope, key) in self.guarded or (error == "AttributeError" and (owner.scope, "*") in self.guarded):
            mode = "test"
        elif self.caught & {error, "Exception", "BaseException"}:
            mode = "default"
        self.record(owner.scope, key, mode, place)
        return KeyValue(owner.scope, key, is_copy=owner.is_deep_copy)

    def put(self, owner: Keyed, key: Value, value: Value, place: Place) -> None:
        owner.entries.update(dict.fromkeys(strings(key), (value, place)))
        if not strings(key):
            owner.rest = either([value, owner.rest or value])
            if owner is self.state:
                self.note("assigns a computed state key", place)

    def mutate(self, value: Value, place: Place) -> None:
        self.conduct.changed(value, place)
        if isinstance(value, KeyValue) and value.scope == "state" and not value.is_copy:
            self.mutated.setdefault(value.key, place)
            self._prompted.discard(value.key)

    def pass_on(self, value: Value) -> None:
        """Note that a tool call, chain or Send is given the value. Keys set on it so far were set for that."""
        if isinstance(value, Keyed) and value.scope == "state":
            self._passed_on.update(value.entries)

    def show_to_model(self, value: Value) -> None:
        """Note that a model is given the value. A list that was extended just for that need not be returned."""
        self._prompted.update(part.key for part in contents(value) if isinstance(part, KeyValue))

    def returned(self, value: Value, place: Place, *, is_update: bool, to_parent: bool = False) -> None:
        """Record what a result writes. A node's dict is an update, but a tool's is only its answer."""
        for option in options(value):
            update = as_keyed(option, place)
            if isinstance(option, Command):
                self.returned(option.update, place, is_update=True, to_parent=option.to_parent)
            elif isinstance(option, Items):
                for item in option.items:
                    self.returned(_pair_as_dict(item, place), place, is_update=is_update, to_parent=to_parent)
            elif not is_update:
                self._returns_unknown |= option is FROM_STATE
            elif update and (update.kind is None or fields.is_record(update.kind)):
                self._write(update, place, to_parent)
            elif not is_none(option):
                self._returns_unknown = True
                self.note("returns an update that is built elsewhere", place)

    def _write(self, update: Keyed, place: Place, to_parent: bool) -> None:
        self._returns_state |= update.scope == "state"
        for key, (value, where) in update.entries.items():
            self.conduct.written(key, value, where)
            self.record("state", key, "write", where, to_parent)
        if update.rest or update.scope not in (None, "state"):
            self._returns_unknown = True
            self.note("returns computed keys", place)

    def finish(self) -> None:
        """Judge the changes made in place, now that everything returned is known."""
        written = {key for scope, key, mode, _, _ in self.accesses if (scope, mode) == ("state", "write")}
        for key, (_, place) in self.state.entries.items():
            if key not in written:
                self._not_returned(key, "assign", place)
        for key, place in self.mutated.items():
            if key in written or key in self.state.entries:
                continue
            if self._returns_state:
                self.record("state", key, "write", place)
            elif key not in self._prompted:
                self._not_returned(key, "mutate", place)

    def _not_returned(self, key: str, mode: str, place: Place) -> None:
        if key in self._passed_on:
            self.note(f"sets {key!r} on a state that it passes on", place)
        elif self._returns_unknown:
            self.note(f"changes {key!r} in place, and may or may not return it", place)
        else:
            self.record("state", key, mode, place)


def _pair_as_dict(item: Value, place: Place) -> Value:
    """An update may be a list of (key, value) pairs."""
    if not isinstance(item, Items):
        return item
    names = strings(item.items[0]) if len(item.items) == 2 else []
    return Keyed(dict.fromkeys(names, (UNKNOWN, place))) if names else UNKNOWN
