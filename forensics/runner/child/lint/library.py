"""What calls into Python, Pydantic and LangGraph do to the values that we track."""

import ast
from abc import ABC
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import typing_extensions

from ..schema import fields
from .key_accesses import Sending
from .statements import Statements
from .values import (
    FROM_STATE,
    SEND,
    UNKNOWN,
    Arguments,
    Bag,
    Holder,
    Items,
    Known,
    Made,
    Nested,
    Part,
    Place,
    Proof,
    Update,
    Value,
    as_bag,
    carried,
    either,
    element,
    options,
    proof,
    strings,
)

_CHANGES = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_CHANGES |= {"pop", "popitem", "remove", "discard", "clear", "sort", "reverse"}
_LOOKS = {"print", "pprint", "len", "type", "id", "bool", "str", "repr", "dir", "log_contract"}
_LOOKS |= {"debug", "info", "warning", "error", "exception", "critical", "log"}
_SOURCES = {"get_runtime": "runtime", "get_config": "config", "ensure_config": "config", "get_store": "store"}
_STORE_MODES = {"get": "default", "search": "default", "put": "write", "delete": "write"}


class Library(Statements, ABC):
    def unreadable(self, name: str, arguments: Arguments, place: Place) -> Value:
        """A call that cannot be followed."""
        self.seen.conduct.unread_call(name, arguments, place)
        given = next(filter(None, map(carried, arguments.all())), None)
        if not given or name.rpartition(".")[2] in _LOOKS:
            return UNKNOWN
        self.seen.note(f"passes the {given} to {name}", place)
        return FROM_STATE

    def library_function(self, function: Any, arguments: Arguments, place: Place) -> Value | None:
        """The result of a call that we know by name, or None."""
        name, module = getattr(function, "__name__", ""), str(getattr(function, "__module__", "")).partition(".")[0]
        first, second = arguments.get(0) or UNKNOWN, arguments.get(1) or UNKNOWN
        if module in ("langgraph", "langchain", "langchain_core"):
            return self._langgraph(name, arguments, place)
        match module, name:
            case "builtins", "dict":
                return self._dict_call(arguments, place)
            case "builtins", "getattr" | "hasattr":
                return self._getattr(first, second, "test" if name == "hasattr" else None, arguments, place)
            case "builtins", "setattr":
                for owner in options(first):
                    self.store(owner, second, arguments.get(2) or UNKNOWN, place)
                return Known(None)
            case "builtins", "isinstance":
                if isinstance(second, Known) and second.value is tuple:
                    self.seen.conduct.used(first, "compared with a tuple", place)
                return Proof(proof(first).if_true)
            case "builtins", "list" | "tuple" | "set" | "sorted" | "reversed" | "iter":
                items, source = (
                    [element(first)] if arguments.positional else [],
                    first if isinstance(first, Known) else None,
                )
                return Items(items, exact=False, is_tuple=name == "tuple", copy_of=source)
            case "collections", "Counter" | "defaultdict" | "OrderedDict":
                return Made(name)
            case "collections", "deque" if bound := arguments.get(1, "maxlen"):
                return Made(f"deque:{bound.value if isinstance(bound, Known) else ''}")
            case "builtins", "next":
                if isinstance(first, Known) and isinstance(first.value, Iterator):
                    self.seen.conduct.effect("next(...)", place)
                return element(first)
            case "builtins", "all":
                return Proof(proof(element(first)).if_true)
            case "builtins", "any":
                return Proof(if_false=proof(element(first)).if_false)
            case "builtins", "enumerate":
                return Items([Items([UNKNOWN, element(first)])], exact=False)
            case "builtins", "vars":
                return self.attribute(first, "__dict__", place)
            case "typing" | "typing_extensions", "cast":
                return second
            case ("copy", "copy" | "deepcopy") | ("dataclasses", "asdict" | "replace"):
                return either(self._copy(option, name, arguments, place) for option in options(first))
            case "asyncio", "run" | "wait_for" | "create_task" | "shield":
                return first
            case "asyncio", "gather":
                return Items(arguments.positional, exact=not arguments.incomplete)
            case "asyncio", "to_thread":
                return self.call(first, replace(arguments, positional=arguments.positional[1:]), place)
        return None

    def _langgraph(self, name: str, arguments: Arguments, place: Place) -> Value | None:
        if name in _SOURCES:
            return Holder(_SOURCES[name])
        if name == "interrupt":
            self.seen.conduct.pause()
        if name == "Command":
            graph = arguments.named.get("graph", Known(None))
            to_parent = not (isinstance(graph, Known) and graph.value is None)
            self.seen.hands_off |= "goto" in arguments.named
            if to_parent and "goto" in arguments.named:
                for sending in self.seen.sends:
                    sending.to_parent = True
            absent = UNKNOWN if arguments.incomplete else Known(None)
            return Update(arguments.named.get("update", absent), to_parent, arguments.named.get("goto", absent))
        if name == "Send":
            for payload in options(arguments.get(1, "arg") or UNKNOWN):
                self.seen.pass_on(payload)
                bag = as_bag(payload, place) or Bag(rest=UNKNOWN)
                keys = [*bag.entries, *(fields.hints(bag.kind) if bag.kind else ())]
                self.seen.sends.append(Sending(strings(arguments.get(0, "node")), keys, not (bag.rest or bag.scope)))
            return SEND
        if name == "ExtendedModelResponse":
            return arguments.get(1, "command") or UNKNOWN
        return None

    def require_state(self, arguments: Arguments, place: Place) -> Value:
        holder = arguments.get(0)
        state = holder if isinstance(holder, Bag) else self.seen.state
        values = [self.seen.read(state, key, "read", place) for key in arguments.positional[1:]]
        return values[0] if len(values) == 1 and not arguments.incomplete else Items(values, not arguments.incomplete)

    def record_of(self, kind: type, arguments: Arguments, place: Place) -> Bag:
        """A new TypedDict, Pydantic model or dataclass, holding the keys that LangGraph would write from it."""
        if typing_extensions.is_typeddict(kind):
            return self._dict_call(arguments, place)
        declared = fields.hints(kind)
        bag = Bag(kind=kind, rest=UNKNOWN if arguments.incomplete else None)
        given = {**dict(zip(declared, arguments.positional, strict=False)), **arguments.named}
        if fields.is_model(kind):
            for name, field in fields.model_fields(kind).items():
                if field.alias in given:
                    given[name] = given.pop(field.alias)
                elif field.default is not None:
                    given.setdefault(name, UNKNOWN)
        else:
            given = {**dict.fromkeys(declared, UNKNOWN), **given}
        bag.entries = {name: (value, place) for name, value in given.items()}
        return bag

    def _dict_call(self, arguments: Arguments, place: Place) -> Bag:
        bag = Bag(rest=UNKNOWN if arguments.incomplete and not arguments.spread else None)
        for source in (*arguments.positional, *arguments.spread):
            self.seen.merge(bag, source, place)
        bag.entries.update({name: (value, place) for name, value in arguments.named.items()})
        return bag

    def _getattr(self, owner: Value, key: Value, mode: str | None, arguments: Arguments, place: Place) -> Value:
        mode = mode or ("default" if len(arguments.positional) > 2 else "read")
        names = strings(key)
        if names is None:
            return self.unreadable("getattr with a computed name", arguments, place)
        value = either(self.attribute(option, name, place, mode) for option in options(owner) for name in names)
        if mode == "test":
            return Proof(frozenset((part.scope, part.key) for part in options(value) if isinstance(part, Part)))
        return value

    def _copy(self, value: Value, how: str, arguments: Arguments, place: Place) -> Value:
        bag = as_bag(value, place)
        if bag is None:
            return UNKNOWN
        is_dump = how in ("asdict", "model_dump", "dict")
        is_deep = is_dump or how == "deepcopy" or "deep" in arguments.named
        copy = bag.copy(detached=bag.detached or is_deep, kind=None if is_dump else bag.kind)
        for name, (item, where) in bag.entries.items() if is_deep else ():
            if isinstance(item, Known) and isinstance(item.value, (list, dict, set)):
                copy.entries[name] = UNKNOWN, where
        if how == "replace":
            copy.absorb(self._dict_call(replace(arguments, positional=[]), place))
        elif "update" in arguments.named:
            self.seen.merge(copy, arguments.named["update"], place)
        elif is_dump and {"include", "exclude", "exclude_defaults", "by_alias"} & set(arguments.named):
            return Bag(rest=UNKNOWN)
        elif is_dump and bag.kind and not bag.scope and not {"exclude_unset", "exclude_none"} & set(arguments.named):
            copy.entries = {**dict.fromkeys(fields.hints(bag.kind), (UNKNOWN, place)), **copy.entries}
        return copy

    def library_method(self, owner: Value, name: str, arguments: Arguments, place: Place) -> Value | None:
        """The result of calling a method on something that we track, or None."""
        first = arguments.get(0) or UNKNOWN
        if isinstance(owner, Holder):
            return self._holder_method(owner, name, arguments, place)
        if name in _CHANGES and isinstance(owner, (Part, Known)):
            self.seen.mutate(owner, place)
        if isinstance(owner, Part):
            self.seen.conduct.used(owner, name, place)
            return owner.inner(first) if name in ("get", "setdefault") else None
        if isinstance(owner, Items) and name in ("append", "add", "insert", "extend"):
            self.store(owner, UNKNOWN, element(first) if name == "extend" else either(arguments.all()[-1:]), place)
            return Known(None)
        if name in ("submit", "run_in_executor") and not isinstance(owner, (Bag, Nested)):
            job = arguments.positional[name == "run_in_executor" :]
            if job:
                result = self.call(job[0], replace(arguments, positional=job[1:]), place)
                return FROM_STATE if name == "submit" and carried(Items(job)) else result
        bag = as_bag(owner, place)
        return bag and self._dict_method(bag, name, arguments, place)

    def _dict_method(self, bag: Bag, name: str, arguments: Arguments, place: Place) -> Value | None:
        key, fallback = arguments.get(0) or UNKNOWN, arguments.get(1, "default")
        match name:
            case "get":
                self.seen.conduct.used(key, "as a key", place)
                value = self.seen.read(bag, key, "default", place)
                return replace(value, fallback=fallback) if isinstance(value, Part) and not value.path else value
            case "pop":
                return self.remove(bag, key, "default" if fallback else "read", place)
            case "setdefault":
                value = self.seen.read(bag, key, "default", place)
                if not isinstance(value, Part):
                    value = either([value, fallback or UNKNOWN]) if value is not UNKNOWN else fallback or UNKNOWN
                if bag.received:  # alone it is a way to read with a default, so it is no lost assignment
                    self.seen.present |= {("state", found) for found in strings(key) or ()}
                else:
                    self.seen.put(bag, key, value, place)
                return value
            case "update":
                bag.absorb(self._dict_call(arguments, place))
                return Known(None)
            case "copy" | "model_copy" | "model_dump" | "dict":
                return self._copy(bag, name, arguments, place)
            case "keys":
                return bag
            case "items" | "values":
                if bag.scope:
                    self.seen.note(f"goes through every {bag.scope} key", place)
                pairs = [Items([Known(found), value]) for found, (value, _) in bag.entries.items()]
                pairs += [Items([UNKNOWN, bag.rest or UNKNOWN])] if bag.rest or bag.scope else []
                return Items([pair if name == "items" else pair.items[1] for pair in pairs], exact=False)
        return UNKNOWN if bag.scope and not arguments.all() else None

    def _holder_method(self, owner: Holder, name: str, arguments: Arguments, place: Place) -> Value | None:
        if owner.role == "config" and name in ("get", "setdefault"):
            return self.item(owner, arguments.get(0) or UNKNOWN, "default", place)
        if name in ("override", "copy"):
            state = arguments.named.get("state")
            if state and state is not self.seen.state:
                self.seen.note("replaces the state for one call", place)
            return owner
        action = name.removeprefix("a")
        if owner.role == "store" and action in _STORE_MODES:
            namespace = arguments.get(0, "namespace") or UNKNOWN
            if isinstance(namespace, Known) and isinstance(namespace.value, tuple):
                namespace = Items([Known(part) for part in namespace.value])
            parts = namespace.items if isinstance(namespace, Items) and namespace.exact else [UNKNOWN]
            key = None if action == "search" else arguments.get(1, "key")
            words = [strings(part) or [] for part in (*parts, key)]
            path = "/".join(word[0] if len(word) == 1 else "*" for word in words)
            self.seen.record("store", path, _STORE_MODES[action], place)
            return UNKNOWN
        return None

    def arguments(self, node: ast.Call) -> Arguments:
        positional = self.sequence(node.args)
        found = Arguments(positional.items, incomplete=not positional.exact)
        found.forwarded = any(isinstance(argument, ast.Starred) for argument in node.args)
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                found.named[keyword.arg] = value
                continue
            bag = Bag()
            self.seen.merge(bag, value, self.place(node))
            found.named.update({name: item for name, (item, _) in bag.entries.items()})
            found.spread.append(bag)
            found.incomplete |= bool(bag.rest or bag.scope)
            found.forwarded = True
        return found
