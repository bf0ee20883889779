"""What calls into Python, Pydantic and LangGraph do to the values that the reader follows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..schema import fields
from .keys import KeyUses, Send
from .values import (
    FROM_STATE,
    NONE,
    UNKNOWN,
    Call,
    Command,
    Given,
    Items,
    Keyed,
    KeyValue,
    Known,
    Made,
    Value,
    as_keyed,
    either,
    element,
    is_none,
    one_string,
    options,
    scope_in,
    strings,
)

if TYPE_CHECKING:
    from .reader import Reader

_CHANGES = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_CHANGES |= {"pop", "popitem", "remove", "discard", "clear", "sort", "reverse"}
_STORE_MODES = {"get": "default", "search": "default", "put": "write", "delete": "write"}
_DUMPS = ("asdict", "model_dump", "dict")


def call_function(reader: Reader, function: Any, call: Call) -> Value | None:
    """Return the result of a library's function or class, or None if it is not one that we know."""
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    package = {"langchain": "langgraph", "langchain_core": "langgraph", "typing_extensions": "typing"}.get(
        package, package
    )
    name = function.__name__
    handler = _FUNCTIONS.get(package, {}).get(name)
    return handler(reader, name, call) if handler else None


def new_dict(call: Call) -> Keyed:
    made = Keyed(rest=UNKNOWN if call.incomplete and not call.spread else None)
    for source in (*call.positional, *call.spread):
        made.update(source, call.place)
    made.entries.update({name: (value, call.place) for name, value in call.named.items()})
    return made


def new_record(kind: type, call: Call) -> Keyed:
    """Make a Pydantic model or dataclass that holds the keys which LangGraph would write from it."""
    declared = fields.hints(kind)
    given = {**dict(zip(declared, call.positional, strict=False)), **call.named}
    if not fields.is_model(kind):
        given = {**dict.fromkeys(declared, UNKNOWN), **given}
    for name, field in fields.model_fields(kind).items():
        if field.alias in given:
            given[name] = given.pop(field.alias)
        elif field.default is not None:
            given.setdefault(name, UNKNOWN)
    entries = {name: (value, call.place) for name, value in given.items()}
    return Keyed(entries, kind=kind, rest=UNKNOWN if call.incomplete else None)


def _getattr(reader: Reader, name: str, call: Call) -> Value | None:
    mode = "test" if name == "hasattr" else "default" if len(call.positional) > 2 else "read"
    values = [reader.members.attribute(call.get(0), key, call.place, mode) for key in strings(call.get(1))]
    return either(values) if values else None


def _setattr(reader: Reader, name: str, call: Call) -> Value:
    for owner in options(call.get(0)):
        reader.members.set(owner, call.get(1), call.get(2), call.place)
    return NONE


def _run_job(reader: Reader, name: str, call: Call) -> Value | None:
    """Follow a function that is handed to another thread, with its arguments after it."""
    job = call.positional[1:] if name == "run_in_executor" else call.positional
    result = reader.call(job[0], replace(call, positional=job[1:])) if job else None
    return FROM_STATE if name == "submit" and scope_in(Items(job)) else result  # a future hides its result


def _isinstance(reader: Reader, name: str, call: Call) -> Value:
    if isinstance(kind := call.get(1), Known) and kind.value is tuple:
        reader.uses.conduct.used(call.get(0), "compared with a tuple", call.place)
    return UNKNOWN


def _collect(reader: Reader, name: str, call: Call) -> Value:
    return Items([element(source) for source in call.positional[:1]], is_tuple=name == "tuple", copy_of=call.get(0))


def _next(reader: Reader, name: str, call: Call) -> Value:
    if isinstance(source := call.get(0), Known) and isinstance(source.value, Iterator):
        reader.uses.conduct.effect("next(...)", call.place)
    return element(source)


def _deque(reader: Reader, name: str, call: Call) -> Value | None:
    if len(call.positional) < 2 and "maxlen" not in call.named:
        return None
    return Made(f"deque:{getattr(call.get(1, 'maxlen'), 'value', '')}")


def _copy(reader: Reader, name: str, call: Call) -> Value:
    originals = (as_keyed(option, call.place) for option in options(call.get(0)))
    return either(_copy_of(original, name, call) if original else UNKNOWN for original in originals)


def _copy_of(original: Keyed, how: str, call: Call) -> Value:
    copy = replace(original, entries=dict(original.entries))
    if how in (*_DUMPS, "deepcopy") or "deep" in call.named:
        copy.is_deep_copy = True
        for name, (item, place) in original.entries.items():
            if isinstance(item, Known) and isinstance(item.value, (list, dict, set)):
                copy.entries[name] = UNKNOWN, place
    if how in _DUMPS:
        return _as_dict(copy, call)
    changes = new_dict(replace(call, positional=[])) if how == "replace" else call.named.get("update", NONE)
    return copy.update(changes, call.place)


def _as_dict(record: Keyed, call: Call) -> Value:
    if call.named.keys() & {"include", "exclude", "exclude_defaults", "by_alias"}:
        return Keyed(rest=UNKNOWN)
    if record.kind and not record.scope and not call.named.keys() & {"exclude_unset", "exclude_none"}:
        record.entries = {**dict.fromkeys(fields.hints(record.kind), (UNKNOWN, call.place)), **record.entries}
    return replace(record, kind=None)


def _interrupt(reader: Reader, name: str, call: Call) -> None:
    reader.uses.conduct.may_pause("interrupt")


def _command(reader: Reader, name: str, call: Call) -> Value:
    to_parent = not is_none(call.named.get("graph", NONE))
    if to_parent and "goto" in call.named:
        for send in reader.uses.sends:
            send.to_parent = True
    absent = UNKNOWN if call.incomplete else NONE
    return Command(call.named.get("update", absent), call.named.get("goto", absent), to_parent)


def _send(reader: Reader, name: str, call: Call) -> Value:
    for option in options(call.get(1, "arg")):
        reader.uses.pass_on(option)
        payload = as_keyed(option, call.place) or Keyed(rest=UNKNOWN)
        keys = [*payload.entries, *(fields.hints(payload.kind) if payload.kind else ())]
        reader.uses.sends.append(Send(strings(call.get(0, "node")), keys))
    return Known("(send)")  # as `facts.Code.routes` names it


_FUNCTIONS: dict[str, dict[str, Callable[[Reader, str, Call], Value | None]]] = {
    "builtins": {
        **dict.fromkeys(("list", "tuple", "set", "sorted", "reversed", "iter"), _collect),
        **dict.fromkeys(("getattr", "hasattr"), _getattr),
        "dict": lambda reader, name, call: new_dict(call),
        "enumerate": lambda reader, name, call: Items([Items([UNKNOWN, element(call.get(0))], exact=True)]),
        "isinstance": _isinstance,
        "next": _next,
        "setattr": _setattr,
        "vars": lambda reader, name, call: reader.members.attribute(call.get(0), "__dict__", call.place),
    },
    "collections": {
        **dict.fromkeys(("Counter", "defaultdict", "OrderedDict"), lambda reader, name, call: Made(name)),
        "deque": _deque,
    },
    "copy": {"copy": _copy, "deepcopy": _copy},
    "dataclasses": {"asdict": _copy, "replace": _copy},
    "typing": {"cast": lambda reader, name, call: call.get(1)},
    "asyncio": {
        **dict.fromkeys(("run", "wait_for", "create_task", "shield"), lambda reader, name, call: call.get(0)),
        "gather": lambda reader, name, call: Items(call.positional, exact=not call.incomplete),
        "to_thread": _run_job,
    },
    "langgraph": {
        **dict.fromkeys(("get_runtime", "get_config", "get_store"), lambda reader, name, call: Given(name[4:])),
        "ensure_config": lambda reader, name, call: Given("config"),
        "interrupt": _interrupt,
        "Command": _command,
        "Send": _send,
        "ExtendedModelResponse": lambda reader, name, call: call.get(1, "command"),
    },
}


def call_method(reader: Reader, owner: Value, name: str, call: Call) -> Value | None:
    """Return the result of a method of a dict, a list or something that LangGraph gives. None for any other."""
    if isinstance(owner, Given):
        return _given_method(reader, owner, name, call)
    if name in _CHANGES:
        reader.uses.mutate(owner, call.place)
    if isinstance(owner, KeyValue):
        reader.uses.conduct.used(owner, name, call.place)
        return owner.inner(call.get(0)) if name in ("get", "setdefault") else None
    if isinstance(owner, Items) and name in ("append", "add", "insert", "extend"):
        added = either(call.positional[-1:])
        reader.members.set(owner, UNKNOWN, element(added) if name == "extend" else added, call.place)
        return NONE
    if keyed := as_keyed(owner, call.place):
        return _dict_method(reader, keyed, name, call)
    return _run_job(reader, name, call) if name in ("submit", "run_in_executor") else None


def _dict_method(reader: Reader, owner: Keyed, name: str, call: Call) -> Value | None:
    if name in ("get", "setdefault"):
        return _get(reader.uses, owner, name, call)
    if name == "pop":
        return reader.members.remove(owner, call.get(0), "default" if call.positional[1:] else "read", call.place)
    if name == "update":
        owner.update(new_dict(call), call.place)
        return NONE
    if name in ("copy", "model_copy", *_DUMPS):
        return _copy_of(owner, name, call)
    if name in ("items", "values"):
        return _entries(reader.uses, owner, name, call)
    if name == "keys":
        return owner
    return UNKNOWN if owner.scope and not call.all().items else None


def _get(uses: KeyUses, owner: Keyed, name: str, call: Call) -> Value:
    key, fallback = call.get(0), call.get(1, "default")
    value = uses.read(owner, key, "default", call.place)
    if name == "get":
        uses.conduct.used(key, "as a key", call.place)
        return replace(value, fallback=fallback) if isinstance(value, KeyValue) and not value.path else value
    if not isinstance(value, KeyValue):
        value = fallback if value is UNKNOWN else either([value, fallback])
    if owner is uses.state:  # alone, `setdefault` is a way to read with a default, so it is no lost assignment
        uses.guarded |= {("state", one_string(key))}
    else:
        uses.put(owner, key, value, call.place)
    return value


def _entries(uses: KeyUses, owner: Keyed, name: str, call: Call) -> Value:
    if owner.scope:
        uses.note(f"goes through every {owner.scope} key", call.place)
    pairs: list[list[Value]] = [[Known(key), value] for key, (value, _) in owner.entries.items()]
    if not owner.is_complete:
        pairs.append([UNKNOWN, owner.rest or UNKNOWN])
    return Items([Items(pair, exact=True) if name == "items" else pair[1] for pair in pairs])


def _given_method(reader: Reader, owner: Given, name: str, call: Call) -> Value | None:
    if owner.role == "config" and name in ("get", "setdefault"):
        return reader.members.item(owner, call.get(0), "default", call.place)
    if name in ("override", "copy"):
        if call.named.get("state", reader.uses.state) is not reader.uses.state:
            reader.uses.note("replaces the state for one call", call.place)
        return owner
    if owner.role == "store" and (mode := _STORE_MODES.get(name.removeprefix("a"))):
        key = UNKNOWN if name.endswith("search") else call.get(1, "key")
        path = "/".join(map(one_string, (*_labels(call.get(0, "namespace")), key)))
        reader.uses.record("store", path, mode, call.place)
        return UNKNOWN
    return None


def _labels(namespace: Value) -> list[Value]:
    if isinstance(namespace, Known) and isinstance(namespace.value, tuple):
        return [Known(label) for label in namespace.value]
    return namespace.items if isinstance(namespace, Items) and namespace.exact else [UNKNOWN]
