"""Turns a stored description of an object into a readable stand-in. Nothing it names is imported or called."""

import datetime
import posixpath
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from forensics.core.values import TYPE, Message, Typed, Unreadable, as_list

SNAPSHOT = "DeltaSnapshot"
_MESSAGE_TYPES = {
    f"{name}Message{chunk}": kind
    for name, kind in [("Human", "human"), ("AI", "ai"), ("Tool", "tool"), ("System", "system"), ("Remove", "remove")]
    for chunk in ("", "Chunk")
}
_OFFSET = re.compile(r"(?:(-1) day, )?(\d+):(\d\d):(\d\d)")


def _time(hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0, tzinfo: Any = None, **_: Any) -> str:
    """`tzinfo` is already a stand-in: of a named zone, or of a fixed offset with perhaps a name."""
    time = datetime.time(hour, minute, second, microsecond)
    if tzinfo is None:
        return str(time)
    zone = as_list(tzinfo["value"])[0]
    if isinstance(zone, str):
        return f"{time}[{zone}]"
    days, hours, minutes, seconds = (int(part or 0) for part in _OFFSET.findall(zone["value"])[0])
    offset = datetime.timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    return str(time.replace(tzinfo=datetime.timezone(offset)))


# Only these fixed functions ever see stored arguments.
_AS_TEXT: dict[str, Callable[..., object]] = {
    "datetime.date": datetime.date,
    "datetime.time": _time,
    "datetime.timedelta": datetime.timedelta,
    "uuid.UUID": uuid.UUID,
}


def from_extension(code: int, payload: Any) -> Any:
    """One of LangGraph's msgpack extensions, given its decoded payload."""
    if code in (5, 4, 2) and type(fields := payload[2]) is dict:
        if kind := _message_type(payload[0], payload[1]):  # as nearly all objects are
            return _message(kind, fields)
        return _construct(payload[0], payload[1], [], fields)
    if code in (0, 2, 3, 4, 5):  # a RootModel, or a model with its own serializer, dumps to any kind of value
        return _construct(payload[0], payload[1], [payload[2]], {})
    if code == 1:
        return _construct(payload[0], payload[1], list(payload[2]), {})
    if code == 6:
        return Typed({TYPE: "numpy.ndarray", "dtype": payload[0], "shape": payload[1], "data": payload[3]})
    if code == 7:
        return Typed({TYPE: SNAPSHOT, "value": payload})
    if code == 8:
        return Unreadable.because("stored elsewhere", f"This points into transcript {payload[0]}, in a separate store.")
    return Typed({TYPE: f"msgpack extension {code}", "value": payload})


def from_envelope(item: dict[str, Any]) -> Any:
    """A JSON object, which may be one of the `lc` envelopes of old Python releases and of JS."""
    if item.get("lc") not in (1, 2):
        return item
    kind = item.get("type")
    if kind == "undefined":
        return Typed({TYPE: "undefined"})
    if kind == "delta_snapshot":
        return Typed({TYPE: SNAPSHOT, "value": item.get("value")})
    path, args, kwargs = item.get("id"), item.get("args") or [], item.get("kwargs") or {}
    if kind == "constructor" and _is_path(path) and isinstance(args, list) and isinstance(kwargs, dict):
        return _from_constructor(item, item["id"], args, kwargs)
    return item


def _is_path(path: Any) -> bool:
    return isinstance(path, list) and bool(path) and all(isinstance(part, str) for part in path)


def _from_constructor(item: dict[str, Any], path: list[str], args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        if item.get("method") == "fromhex":
            return bytes.fromhex(args[0])
        if path == ["Uint8Array"] and isinstance(args[0], list):
            return bytes(args[0])
    except (ValueError, TypeError, IndexError):
        return item
    return _construct(".".join(path[:-1]), path[-1], args, kwargs)


def _construct(module: str, name: str, args: list[Any], fields: dict[str, Any]) -> Any:
    if not (isinstance(module, str) and isinstance(name, str) and isinstance(fields, dict)):
        raise ValueError("malformed object")
    if _message_type(module, name) or _is_message_subclass(fields):
        return _message(_MESSAGE_TYPES.get(name) or fields["type"], fields)
    full_name = name if module in ("builtins", "") else f"{module}.{name}"
    stand_in = Typed({TYPE: full_name})
    stand_in.update(_parts(full_name, args, fields))
    stand_in[TYPE] = full_name  # a field of that name must not replace it
    return stand_in


def _parts(full_name: str, args: list[Any], fields: dict[str, Any]) -> dict[str, Any]:
    """What a stand-in shows: text for a date, a UUID or a path, and otherwise what was stored."""
    if full_name in _AS_TEXT:
        with suppress(TypeError, ValueError, LookupError, OverflowError, AttributeError):
            return {"value": str(_AS_TEXT[full_name](*args, **fields))}
    if full_name.startswith("pathlib") and _is_path(args):
        return {"value": posixpath.join(*args)}
    if full_name.rpartition(".")[2] == "Send" and len(args) >= 2:
        return {"node": args[0], "arg": args[1]}
    return {"value": args[0] if len(args) == 1 else args, **fields} if args else fields


@lru_cache(maxsize=256)
def _message_type(module: Any, name: Any) -> str | None:
    return _MESSAGE_TYPES.get(name) if type(module) is str and module.startswith("langchain") else None


def _message(kind: str, fields: dict[str, Any]) -> Message:
    message = Message(fields)
    message["type"] = kind
    if "content" not in fields:
        message["content"] = ""
    if type(fields.get("id")) is not str:
        message["id"] = None
    return message


def _is_message_subclass(fields: dict[str, Any]) -> bool:
    return "content" in fields and "additional_kwargs" in fields and isinstance(fields.get("type"), str)
