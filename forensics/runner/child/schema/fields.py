"""The fields of a TypedDict, Pydantic model or dataclass, as they were declared."""

import collections.abc
import dataclasses
import enum
import re
import sys
import types
import typing
from typing import Any

import typing_extensions as extensions

from .source import is_own_class

_JSON_TYPES: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (type(None), ("null",)),
    (bool, ("boolean",)),
    (int, ("integer",)),
    (float, ("number", "integer")),
    (str, ("string",)),
    ((bytes, bytearray), ()),
    (collections.abc.Mapping, ("object",)),
    ((collections.abc.Sequence, collections.abc.Set), ("list",)),
)


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and any(base.__name__ == "BaseModel" for base in kind.__mro__)


def is_record(kind: Any) -> bool:
    """Whether its instances are objects with declared fields."""
    return is_model(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind))


def plain(kind: Any) -> Any:
    """The class without type arguments."""
    return typing.get_origin(kind) or kind


def model_fields(kind: Any) -> dict[str, Any]:
    return getattr(kind, "model_fields", None) or (getattr(kind, "__fields__", {}) if _is_version_1(kind) else {})


def _is_version_1(kind: Any) -> bool:
    return not hasattr(kind, "model_fields")


def hints(kind: Any) -> dict[str, Any]:
    """Each field's annotation, resolved where possible."""
    kind = plain(kind)
    try:
        found = extensions.get_type_hints(kind, include_extras=True)
    except Exception:  # one name that is only imported for type checkers must not cost us the rest
        found = {
            name: resolve(hint, vars(sys.modules.get(base.__module__, types)))
            for base in reversed(getattr(kind, "__mro__", ()))
            for name, hint in getattr(base, "__annotations__", {}).items()
        }
    if is_model(kind):
        return {name: found.get(name, Any) for name in model_fields(kind)}
    if dataclasses.is_dataclass(kind):
        return {field.name: found.get(field.name, Any) for field in dataclasses.fields(kind)}
    return found


def resolve(hint: Any, namespace: dict[str, Any]) -> Any:
    """One annotation as an object, or as its text if it cannot be evaluated."""
    text = getattr(hint, "__forward_arg__", hint)
    if not isinstance(text, str):
        return hint
    try:
        return eval(text, dict(namespace))
    except Exception:
        return text


def peel(hint: Any) -> tuple[Any, list[Any]]:
    """The bare type, and the markers around it: Required, NotRequired and Annotated's metadata."""
    markers: list[Any] = []
    while True:
        origin = extensions.get_origin(hint)
        if origin is extensions.Annotated:
            markers += hint.__metadata__
        elif getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            markers.append(getattr(origin, "_name", None))
        else:
            return hint, markers
        hint = extensions.get_args(hint)[0]


def is_required(kind: Any, name: str, hint: Any) -> bool:
    kind = plain(kind)
    if is_model(kind):
        declared = model_fields(kind)[name]
        return bool(declared.required) if _is_version_1(kind) else declared.is_required()
    if dataclasses.is_dataclass(kind):
        field = next(field for field in dataclasses.fields(kind) if field.name == name)
        return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    # __required_keys__ cannot see these markers under `from __future__ import annotations`.
    words = re.findall(r"\w+", hint) if isinstance(hint, str) else [m for m in peel(hint)[1] if isinstance(m, str)]
    if "NotRequired" in words or "Required" in words:
        return "Required" in words
    return name in getattr(kind, "__required_keys__", ())


def bases(kind: Any) -> list[Any]:
    """Its direct bases. A TypedDict remembers them only in __orig_bases__."""
    kind = plain(kind)
    declared = getattr(kind, "__orig_bases__", ()) if extensions.is_typeddict(kind) else getattr(kind, "__bases__", ())
    return [plain(base) for base in declared if isinstance(plain(base), type)]


def is_users(kind: Any, name: str) -> bool:
    """Whether the user declared the field, and did not inherit it from a library."""
    kind = plain(kind)
    if not is_own_class(kind):
        return not kind.__module__.startswith(("langchain", "langgraph", "deepagents"))
    own = getattr(kind, "__annotations__", {}).get(name)
    for base in bases(kind):
        # A TypedDict copies the annotations of its bases, so an equal one was inherited.
        if name in hints(base) and (own is None or own == getattr(base, "__annotations__", {}).get(name)):
            return is_users(base, name)
    return True


def type_text(hint: Any) -> str:
    hint = peel(hint)[0]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        members = [type_text(member) for member in arguments]
        return "AnyMessage" if {"AIMessage", "ToolMessageChunk"} <= set(members) else " | ".join(members)
    if isinstance(origin, type) and arguments:
        return f"{origin.__name__}[{', '.join(map(type_text, arguments))}]"
    if hint is type(None) or hint is Ellipsis:
        return "..." if hint is Ellipsis else "None"
    if isinstance(hint, (type, typing.TypeVar)):
        return hint.__name__
    return re.sub(r"\btyping(_extensions)?\.", "", str(getattr(hint, "__forward_arg__", hint)))


def json_types(hint: Any) -> tuple[str, ...]:
    """The JSON types that its stored values may have; none if any member is not plain data."""
    hint = peel(hint)[0]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType, typing.Literal, extensions.Literal):
        is_union = origin in (typing.Union, types.UnionType)
        members = [json_types(member if is_union else type(member)) for member in arguments]
        return tuple(dict.fromkeys(name for member in members for name in member)) if all(members) else ()
    kind = origin or hint
    if not isinstance(kind, type) or issubclass(kind, enum.Enum) or hasattr(kind, "_fields"):
        return ()
    return next((names for base, names in _JSON_TYPES if issubclass(kind, base)), ())
