"""Turns parsed TOML or JSON into our types, and says which key is wrong, why, and what to write.

`msgspec.convert` judges every value. Its own errors hide the names in a table (`$.keys[...]`), and it passes over
unknown names, so `_check` walks the same types first.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from forensics.core.errors import ConfigError

T = TypeVar("T")
Natural = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
AtLeastTwo = Annotated[int, msgspec.Meta(ge=2)]

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text in quotes"}


def convert(value: Any, kind: type[T], where: str, path: str = "") -> T:
    """`kind` is built of dataclasses, `tuple[X, ...]`, `dict[str, X]`, `Literal`, `X | None` and plain values.

    Numbers and booleans may be in quotes. `where` names the file, and `path` the place of `value` in it.
    """
    _check(value, kind, where, path)
    return msgspec.convert(value, kind, strict=False)


def refuse_unknown(names: Iterable[str], known: Iterable[str], where: str, what: str = "setting") -> None:
    """A misspelt name must not pass in silence, or a limit that the user set would not apply."""
    known = list(known)
    for name in names:
        if name not in known:
            near = get_close_matches(name[:100].lower(), known, n=1)
            cure = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(known)}."
            raise ConfigError(f"{where} has an unknown {what}, {name[:100]!r}. {cure}")


def _check(value: Any, kind: Any, where: str, path: str) -> None:
    origin, parts = get_origin(kind), get_args(kind)
    wrong = f"{where}: {path} must be"
    if origin in (Union, UnionType) and len(parts) == 2 and parts[1] is NoneType:
        if value is not None:
            _check(value, parts[0], where, path)
    elif origin in (dict, Mapping) or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise ConfigError(f"{wrong} a table, not {_shown(value)}. Put its lines under [{path}].")
        kinds = (
            dict.fromkeys(value, parts[1]) if origin else _fields(value, kind, f"{path} in {where}" if path else where)
        )
        for name, item in value.items():
            _check(item, kinds[name], where, f"{path}.{name}" if path else name)
    elif origin is list or (origin is tuple and parts[-1] is ...):
        if not isinstance(value, list):
            tables = dataclasses.is_dataclass(parts[0])
            cure = f"Start each with [[{path}]], in double brackets." if tables else f"Write {path} = [..., ...]."
            raise ConfigError(f"{wrong} a list, not {_shown(value)}. {cure}")
        for number, item in enumerate(value, 1):
            _check(item, parts[0], where, f"{path} (number {number})")
    elif origin is Literal and isinstance(value, str):
        refuse_unknown([value], map(str, parts), where, path)
    else:
        try:
            made = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{wrong} {_wanted(kind) or f'valid ({error})'}, not {_shown(value)}.") from None
        if type(made) is int and "." in str(value) and abs(made) < 1000:  # 20.000 is twenty, or twenty thousand
            raise ConfigError(f"{wrong} {_wanted(kind) or _WORDS[int]}. Write it with no decimal point.")


def _fields(table: dict[str, Any], kind: Any, where: str) -> dict[str, Any]:
    kinds = get_type_hints(kind, include_extras=True)
    refuse_unknown(table, kinds, where)
    for field in dataclasses.fields(kind):
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{where} lacks {field.name}. Add it.")
    return kinds


def _wanted(kind: Any) -> str | None:
    if get_origin(kind) is not Annotated:
        return _WORDS.get(kind)
    plain, limits = get_args(kind)[:2]
    bounds = {"from {} up": limits.ge, "over {}": limits.gt, "up to {}": limits.le, "under {}": limits.lt}
    said = " and ".join(words.format(bound) for words, bound in bounds.items() if bound is not None)
    return f"{_WORDS[plain]} {said}" if said and plain in _WORDS else None


def _shown(value: Any) -> str:
    return "a table" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(value)[:60]
