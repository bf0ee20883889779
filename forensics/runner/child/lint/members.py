"""Getting, setting and removing an attribute or item of a value."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..schema import fields
from ..schema.source import MISSING, is_a, is_own_function, peek
from .expressions import known
from .keys import KeyUses
from .values import (
    UNKNOWN,
    Call,
    Either,
    Given,
    Items,
    Keyed,
    KeyValue,
    Known,
    Place,
    Value,
    as_keyed,
    either,
    element,
    one_string,
    strings,
)


@dataclass
class Members:
    uses: KeyUses
    call: Callable[[Value, Call], Value]  # reads a property's function

    def attribute(self, owner: Value, name: str, place: Place, mode: str = "read") -> Value:
        if isinstance(owner, Either):
            return either(self.attribute(option, name, place, mode) for option in owner.options)
        if isinstance(owner, Given):
            return self._of_given(owner.role, name)
        if isinstance(owner, KeyValue):
            return owner.inner(Known(name))
        if isinstance(owner, Keyed):
            return self._of_keyed(owner, name, place, mode)
        return self._of_object(owner, name, place) if isinstance(owner, Known) else UNKNOWN

    def _of_given(self, role: str, name: str) -> Value:
        parts = {
            "runtime": {"state": self.uses.state, "context": self.uses.context},
            "request": {"state": self.uses.state},
        }
        if (role, name) in (("runtime", "config"), ("runtime", "store"), ("request", "runtime")):
            return Given(name)
        return parts.get(role, {}).get(name, UNKNOWN)

    def _of_keyed(self, owner: Keyed, name: str, place: Place, mode: str) -> Value:
        if name.startswith("__"):
            return replace(owner, kind=None) if name == "__dict__" else UNKNOWN
        if owner.kind is None:
            # Without a declared class, a context can be any object. A dict has no such attributes.
            if owner.scope != "context" or hasattr(dict, name) or name.startswith("model_"):
                what = f"uses the attribute {name!r} of a {owner.scope} that is declared as a dict"
                return self.uses.note(what, place) if owner.scope else UNKNOWN
        elif not _is_field(owner, name):
            return self._value_of(peek(owner.kind, name), owner, place)
        return self.uses.read(owner, Known(name), mode, place, "AttributeError")

    def _of_object(self, owner: Known, name: str, place: Place) -> Value:
        live = owner.value
        if isinstance(live, enum.Enum) and name in ("value", "name"):
            return Known(getattr(live, name))
        if isinstance(live, enum.EnumMeta) and name in live.__members__:
            return Known(live.__members__[name])
        if name == "tools_by_name" and is_a(live, "ToolNode", "_ToolNode"):
            return Known(live.tools_by_name)
        return self._value_of(peek(live, name), owner, place)

    def _value_of(self, member: object, owner: Value, place: Place) -> Value:
        if isinstance(member, property):
            is_own = is_own_function(member.fget)
            return self.call(Known(member.fget), Call(place, positional=[owner])) if is_own else UNKNOWN
        is_unsure = member is MISSING or (isinstance(owner, Keyed) and not isinstance(member, str))
        return UNKNOWN if is_unsure else known(member)

    def item(self, owner: Value, key: Value, mode: str, place: Place) -> Value:
        if isinstance(owner, Given):
            return Keyed(scope="config") if (owner.role, one_string(key)) == ("config", "configurable") else UNKNOWN
        if isinstance(owner, KeyValue):
            return owner.inner(key)
        if keyed := as_keyed(owner, place):
            return self.uses.read(keyed, key, mode, place)
        if isinstance(owner, Known) and isinstance(owner.value, type):  # Command[Literal["a"]]
            return owner
        return _at_index(owner, key)

    def set(self, owner: Value, key: Value, value: Value, place: Place) -> None:
        self.uses.mutate(owner, place)
        if isinstance(owner, Items):
            owner.items.append(value)
            owner.exact = False
        elif isinstance(owner, Keyed) and not (owner.kind and owner.scope and one_string(key).startswith("_")):
            self.uses.put(owner, key, value, place)

    def remove(self, owner: Value, key: Value, mode: str, place: Place) -> Value:
        value = self.item(owner, key, mode, place)
        self.uses.mutate(owner, place)
        for name in strings(key):
            if isinstance(owner, Keyed) and name in owner.entries:
                del owner.entries[name]
                if self.uses.conditions:  # the key may stay or go, and a guess either way could accuse
                    owner.rest = UNKNOWN
        return value


def _is_field(owner: Keyed, name: str) -> bool:
    """Whether the name is a key, declared or not, and so no method, property or private attribute."""
    if name in owner.entries or name in fields.hints(owner.kind):
        return True
    return peek(owner.kind, name) is MISSING and not name.startswith("_")


def _at_index(owner: Value, key: Value) -> Value:
    if isinstance(owner, Items) and owner.exact and isinstance(key, Known) and key.value in range(len(owner.items)):
        return owner.items[key.value]
    return element(owner)
