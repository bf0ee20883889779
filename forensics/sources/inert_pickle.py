"""Reads a pickle without importing or calling anything that it names.

Every name in the file becomes a class of ours that only notes what it was given. `plain` then turns those notes
into the stand-ins that all other stored objects are shown as.
"""

import pickle
from datetime import UTC, datetime, timedelta
from typing import IO, Any

from forensics.core.values import TYPE, Typed, Unreadable

_MAX_DEPTH = 100


class DamagedPickleError(Exception):
    pass


class Record:
    """What would have been an object: its class's name, its arguments, its state, and what was put into it."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Record":
        self = super().__new__(cls)
        self.args, self.state, self.entries, self.elements = args, kwargs or None, {}, []
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.elements.append(item)

    def __call__(self, *args: Any) -> "Record":  # as `getattr(Class, "method")(...)` is pickled
        return type(self)(*args)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each is made anew, since a pickle can set attributes on whatever it is handed.
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if full_name == "_codecs.encode":  # protocol 2 writes bytes as Latin-1 text
            return lambda text, _: str.encode(text, "latin-1")
        if full_name == "builtins.bytes":
            return lambda: b""
        if full_name in ("collections.defaultdict", "collections.OrderedDict"):
            return lambda *_: {}
        return type("Record", (Record,), {"name": full_name.removeprefix("builtins.")})


def load(file: IO[bytes]) -> Any:
    try:
        return _Unpickler(file).load()
    except OSError:
        raise
    except Exception as error:  # damaged bytes can raise almost anything
        raise DamagedPickleError from error


def plain(value: Any) -> Any:
    """Replace each record in the value with a stand-in. Times and UUIDs become text, as they do in JSON."""
    return _Converter().convert(value, 0)


class _Converter:
    def __init__(self) -> None:
        self._done: dict[int, Any] = {}  # a pickle may refer to one object many times, or to itself

    def convert(self, item: Any, depth: int) -> Any:
        if item is None or isinstance(item, str | int | float | bytes):
            return item
        if id(item) not in self._done:
            self._done[id(item)] = Unreadable.because("undecodable", "It holds itself, or is nested too deeply.")
            if depth < _MAX_DEPTH:
                self._done[id(item)] = self._container(item, depth + 1)
        return self._done[id(item)]

    def _container(self, item: Any, depth: int) -> Any:
        if isinstance(item, dict):
            return {self._key(name, depth): self.convert(entry, depth) for name, entry in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [self.convert(entry, depth) for entry in item]
        if not isinstance(item, Record):
            return Typed({TYPE: "function or class", "value": str(getattr(item, "name", ""))})
        return _as_text(item) or self._stand_in(item, depth)

    def _stand_in(self, item: Record, depth: int) -> Typed:
        stand_in = Typed({TYPE: str(item.name)})
        if held := item.entries or item.elements or (item.args[0] if len(item.args) == 1 else item.args or None):
            stand_in["value"] = self.convert(held, depth)
        stand_in.update(self._container(fields_of(item), depth))
        return stand_in

    def _key(self, name: Any, depth: int) -> Any:
        return name if name is None or isinstance(name, str | int | float) else str(self.convert(name, depth))


def fields_of(record: Record) -> dict[Any, Any]:
    state = record.state
    if isinstance(state, tuple) and len(state) == 2:  # a class with slots
        state = state[1] or state[0]
    if isinstance(state, dict) and isinstance(state.get("__dict__"), dict):  # a Pydantic model
        state = state["__dict__"]
    return state if isinstance(state, dict) else {}


def _as_text(record: Record) -> str | None:
    try:
        if record.name == "uuid.UUID":
            digits = f"{record.state['int']:032x}"
            return "-".join(digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))
        if record.name == "datetime.date":
            packed = record.args[0]
            return f"{int.from_bytes(packed[:2]):04}-{packed[2]:02}-{packed[3]:02}"
        if record.name == "datetime.datetime":
            packed, zone = record.args[0], (record.args[1:] or [None])[0]
            month, day, hour, minute, second = packed[2:7]
            time = datetime(
                int.from_bytes(packed[:2]), month & 127, day, hour, minute, second, int.from_bytes(packed[7:10])
            )
            if zone is None:
                return time.isoformat()
            if zone.name == "datetime.timezone":
                return (time - timedelta(*zone.args[0].args)).replace(tzinfo=UTC).isoformat()
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        pass  # shown as it was stored
    return None
