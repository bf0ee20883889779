"""Whether LangGraph will keep a key's value as it is declared: its default, validation, class and reducer."""

import ast
import collections
import copy
import dataclasses
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ..loading import project
from . import fields
from .source import MISSING, definition, innermost, is_a, peek, tree

_CLOCK = {"now", "utcnow", "today", "time", "time_ns", "strftime"}
_MANY = 1200  # more items than a reducer is likely to keep


def ignored_default(owner: Any, name: str, channel: Any) -> str | None:
    """The default of a reducer key, as text, if its channel starts from something else."""
    if owner is None or not is_a(channel, "BinaryOperatorAggregate", "DeltaChannel"):
        return None
    try:
        default = _default(owner, name)
        if default is MISSING or not default:
            return None
        start = channel.typ() if is_a(channel, "DeltaChannel") else channel.value
        if type(start) is object:  # it starts empty, and reads show the default until the first write
            return _brief(default) if _builds_on(channel.operator, default) else None
        return None if start == default else _brief(default)
    except Exception:  # a factory that needs arguments, or a value that cannot be compared
        return None


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:59]}…"


def _builds_on(reducer: Any, default: Any) -> bool:
    """Whether the reducer would have kept something of the default. One that takes the last write loses nothing."""
    samples: dict[type, Any] = {list: ["other"], dict: {"other": 1}, set: {"other"}, str: "other"}
    write = samples[type(default)] if type(default) in samples else default + 1
    return bool(reducer(copy.deepcopy(default), copy.copy(write)) != write)


def _default(owner: Any, name: str) -> Any:
    if fields.is_model(owner):
        field = fields.model_fields(owner)[name]
        return MISSING if field.is_required() else field.get_default(call_default_factory=True)
    if dataclasses.is_dataclass(owner):
        field = next(field for field in dataclasses.fields(owner) if field.name == name)
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        return MISSING if value is dataclasses.MISSING else value
    return vars(owner).get(name, MISSING)


def validation(kind: Any) -> dict[str, Any] | None:
    """What a Pydantic class demands of each key, in the shape of `facts.Validation`."""
    if not (fields.is_model(kind) and hasattr(kind, "__pydantic_decorators__")):
        return None
    from pydantic import TypeAdapter

    own = kind.__pydantic_decorators__
    coded = {name for validator in own.field_validators.values() for name in validator.info.fields}
    if own.model_validators or "*" in coded:
        coded = set(kind.model_fields)
    keys = {}
    for name, field in kind.model_fields.items():
        if "Message" in fields.type_text(field.annotation):  # slow to describe, and its reducer converts it
            continue
        if any(type(marker).__name__.endswith("Validator") for marker in field.metadata):
            coded.add(name)
        try:
            hint: Any = typing.Annotated[(field.annotation, *field.metadata, None)]
            keys[name] = TypeAdapter(hint).json_schema()
        except Exception:  # a class that JSON Schema cannot describe
            continue
    return {"name": kind.__name__, "keys": keys, "coded": sorted(coded)}


def lossy_types() -> list[str]:
    """The classes that the installed serializer does not give back as they were."""
    samples: list[Any] = [collections.Counter("a"), collections.defaultdict(list), collections.OrderedDict(a=1), (1, 2)]
    lost = [type(sample).__name__ for sample in samples if type(_reloaded(sample)) is not type(sample)]
    return lost if getattr(_reloaded(collections.deque([1], 1)), "maxlen", None) else [*lost, "deque"]


def _reloaded(value: Any) -> Any:
    serde = JsonPlusSerializer()
    return serde.loads_typed(serde.dumps_typed(value))


_FRAGILE_WRITES: dict[str, list[Any]] = {
    "Counter": [collections.Counter(a=1), {"a": 1}, ["a"]],
    "defaultdict": [{"a": [1]}, {"a": 1}],
    "tuple": [("a",)],
    "deque": [["a"], "a", collections.deque(["a"])],
}


def fragile_class(name: str, declared: str, channel: Any) -> dict[str, Any]:
    """Describe a key whose class, such as Counter or deque, may not survive being saved and loaded.

    `reducer_needs` names the class if the reducer gives another result after a reload. `bound` is a deque's `maxlen`.
    """
    kind = next((kind for kind in _FRAGILE_WRITES if re.match(rf"{kind}\b", declared, re.IGNORECASE)), None)
    if kind is None:
        return {}
    for write in _FRAGILE_WRITES[kind] if is_a(channel, "BinaryOperatorAggregate") else ():
        live = _fold(channel, write, lambda value: value)
        if live is None:
            continue
        if live != _fold(channel, write, _reloaded):
            return {"reducer_needs": kind, "bound": getattr(live, "maxlen", None)}
        break
    return {"bound": _bound_in_source(name)} if kind == "deque" else {}


def _fold(channel: Any, write: Any, between_turns: Callable[[Any], Any]) -> Any:
    """The value after one write, a reload and many more writes. None if the reducer raises."""
    try:
        start = channel.value
        value = between_turns(copy.copy(write) if type(start) is object else channel.operator(copy.copy(start), write))
        for _ in range(_MANY // 4):
            value = channel.operator(value, copy.deepcopy(write))
    except Exception:
        return None
    return list(value) if type(value) is tuple else value


def _bound_in_source(key: str) -> int | None:
    """Find a `deque(maxlen=...)` that is given the key's name anywhere in the project, such as in a caller's input."""
    for module in project.modules():
        for value in _values_named(key, tree(str(project.file_of(module)))):
            for part in ast.walk(value):
                if isinstance(part, ast.keyword) and part.arg == "maxlen":
                    bound = getattr(part.value, "value", None) or peek(module, getattr(part.value, "id", ""))
                    if isinstance(bound, int):
                        return bound
    return None


def _values_named(key: str, module: ast.Module) -> Iterator[ast.AST]:
    """Yield the dict entries, keyword arguments and annotated assignments that have this name."""
    for node in ast.walk(module):
        if isinstance(node, ast.Dict):
            yield from (v for k, v in zip(node.keys, node.values, strict=True) if getattr(k, "value", None) == key)
        elif key in (getattr(node, "arg", None), getattr(getattr(node, "target", None), "id", None)):
            yield node


class _Record(dict[str, Any]):
    """An item that has whatever field a reducer asks for."""

    def __missing__(self, key: str) -> str:
        return f"{key} {self['text']}"


# Writes of the usual shapes. Those that a reducer cannot take raise, and say nothing.
_WITH_IDS: tuple[Callable[[int], Any], ...] = (
    lambda n: [_Record(id=f"id {n}", text=f"text {n}")],
    lambda n: _Record(id=f"id {n}", text=f"text {n}"),
)
_WITHOUT_IDS: tuple[Callable[[int], Any], ...] = (
    lambda n: [_Record(text=f"text {n}")],
    lambda n: _Record(text=f"text {n}"),
    lambda n: [f"text {n}"],
    lambda n: {f"key {n}": f"text {n}"},
    lambda n: f"text {n}",
    lambda n: n + 1,
)


def delta_reducer(channel: Any) -> dict[str, Any]:
    """Try the user's own delta reducer on made-up writes. LangGraph calls it on every load, so it must be pure."""
    function = innermost(peek(channel, "reducer")) if is_a(channel, "DeltaChannel") else None
    if function is None:
        return {}
    with_ids, without_ids = (
        {trait for shape in shapes for trait in _try(channel, shape)} for shapes in (_WITH_IDS, _WITHOUT_IDS)
    )
    traits = with_ids | without_ids
    unstable = None
    if "varies" in traits:
        unstable = "ids" if with_ids and "varies" not in with_ids else "varies"
    elif _reads_clock(function):  # two folds in a second may agree
        unstable = "varies"
    elif "batches" in traits:
        unstable = "batches"
    return {"unstable": unstable, "grows": "grows" in traits if traits else None}


def _reads_clock(function: Any) -> bool:
    parts = ast.walk(definition(function) or ast.Pass())
    return any(getattr(part.func, "attr", "") in _CLOCK for part in parts if isinstance(part, ast.Call))


def _try(channel: Any, shape: Callable[[int], Any]) -> set[str]:
    def fold(*batches: range) -> Any:
        value = channel.typ()
        for batch in batches:
            value = channel.reducer(value, [shape(n) for n in batch])
        return copy.deepcopy(value)

    try:
        whole = fold(range(3))
        traits = {"ran"}
        if whole != fold(range(3)):
            traits.add("varies")
        elif whole != fold(range(1), range(1, 2), range(2, 3)):
            traits.add("batches")
        if len(repr(fold(range(_MANY)))) > 1.5 * len(repr(fold(range(_MANY // 2)))):
            traits.add("grows")
    except Exception:
        return set()
    return traits
