"""Follow calls through the user's project: helpers, decorators, methods, chains, tools and subgraphs."""

import ast
import functools
import inspect
import types
from contextlib import suppress
from dataclasses import replace
from typing import Any

import typing_extensions

from ..schema import fields, injection
from ..schema.source import MISSING, Function, definition, is_a, is_own_class, is_own_function, peek, wrapped_by_library
from . import library
from .conduct import MODEL_CALL
from .keys import KeyUses
from .members import Members
from .statements import Body
from .values import (
    FROM_STATE,
    UNKNOWN,
    Call,
    Given,
    Items,
    Keyed,
    KeyValue,
    Known,
    Nested,
    Place,
    Value,
    as_keyed,
    either,
    options,
    scope_in,
)

_MOST_DEPTH, _MOST_CALLS = 12, 1500
# A helper that is not given the state can still build the update or call get_config(), but seldom deep down.
_MOST_DEPTH_WITHOUT_STATE, _MOST_CALLS_WITHOUT_STATE = 5, 750
_INVOKES = {"invoke", "ainvoke", "stream", "astream", "astream_events", "batch", "abatch", "run", "arun"}
_ONLY_LOOKS = {"print", "pprint", "len", "type", "id", "bool", "str", "repr", "dir", "log_contract"}
_ONLY_LOOKS |= {"debug", "info", "warning", "error", "exception", "critical", "log"}
RUNS_OTHER_CODE = ("Pregel", "ToolNode", "_ToolNode")


class Reader:
    """Each method returns what the call may return, and records in `uses` what it does on the way."""

    def __init__(self, uses: KeyUses, *, wraps_tool: bool = False) -> None:
        self.uses = uses
        self.members: Members = Members(uses, self.call)
        self._wraps_tool = wraps_tool
        self._stack: list[Function] = []
        self._calls = 0

    def call(self, callee: Value, call: Call) -> Value:
        return either([self._call(option, call) or self._unreadable(call) for option in options(callee)])

    def _unreadable(self, call: Call) -> Value:
        self.uses.conduct.library_call(call)
        scope = scope_in(call.all())
        if not scope or call.label.rpartition(".")[2] in _ONLY_LOOKS:
            return UNKNOWN
        self.uses.note(f"passes the {scope} to {call.label}", call.place)
        return FROM_STATE

    def _call(self, callee: Value, call: Call) -> Value | None:
        if isinstance(callee, Nested):
            callee.was_read = True
            return self._enter(callee.node, Body(self, callee.outer.function, callee.outer), call)
        if isinstance(callee, Given) and callee.role == "handler":
            if self._wraps_tool:
                self.uses.pass_on(self.uses.state)
                self.uses.conduct.may_pause("tools")
            return UNKNOWN
        if isinstance(callee, Keyed) and callee.kind:
            return self.call_method(callee, "__call__", call)
        if isinstance(callee, Known):
            return self._call_own(callee.value, call) or self._call_library(callee.value, call)
        return None

    def _call_own(self, target: Any, call: Call) -> Value | None:
        if isinstance(target, functools.partial):
            named = {name: Known(value) for name, value in target.keywords.items()} | call.named
            return self.call(Known(target.func), replace(call, named=named).preceded_by(*map(Known, target.args)))
        if isinstance(target, types.MethodType):
            return self.call(Known(target.__func__), call.preceded_by(Known(target.__self__)))
        if _is_our_guard(target):
            return self._require_state(call) if target.__name__ == "require_state" else UNKNOWN
        if is_own_function(target) and (node := definition(target)):
            return self._enter(node, Body(self, target), call)
        if typing_extensions.is_typeddict(target):
            return library.new_dict(call)
        return self._construct(target, call) if is_own_class(target) else None

    def _call_library(self, target: Any, call: Call) -> Value | None:
        if is_a(target, "Runnable"):
            return self.invoke(target, call.get(0), call)
        if isinstance(target, (type, types.FunctionType, types.BuiltinFunctionType)):
            if result := library.call_function(self, target, call):
                return result
        elif is_own_function(inspect.getattr_static(type(target), "__call__", None)):
            return self.call(Known(peek(target, "__call__")), call)
        if not (inner := wrapped_by_library(target)):
            return None
        is_task = is_a(target, "_TaskFunction")
        self.uses.conduct.in_task += is_task
        result = self.call(Known(inner), call)
        self.uses.conduct.in_task -= is_task
        return result

    def _require_state(self, call: Call) -> Value:
        state = first if isinstance(first := call.get(0), Keyed) else self.uses.state
        values = [self.uses.read(state, key, "read", call.place) for key in call.positional[1:]]
        return values[0] if len(values) == 1 and not call.incomplete else Items(values, not call.incomplete)

    def _construct(self, kind: type, call: Call) -> Value | None:
        if fields.is_record(kind):
            if any(isinstance(spread, Keyed) and spread.scope for spread in call.spread):
                self._unreadable(call)
            return library.new_record(kind, call)
        create = inspect.getattr_static(kind, "__init__", None)
        if issubclass(kind, (dict, BaseException)) or not (is_own_function(create) or kind.__base__ is object):
            return None
        instance = Keyed(kind=kind)
        if is_own_function(create):
            self.call(Known(create), call.preceded_by(instance))
        return instance

    def call_method(self, owner: Value, name: str, call: Call) -> Value:
        runs_code = isinstance(owner, Known) and is_a(owner.value, "BaseTool", *RUNS_OTHER_CODE)
        if name in (*_INVOKES, "create") and not runs_code:
            self.uses.show_to_model(call.all())
        result = self._method_of_instance(owner, name, call) if isinstance(owner, Keyed) else None
        result = result or library.call_method(self, owner, name, call)
        if result is None and isinstance(owner, Known):
            return self._method_of_object(owner, name, call)
        return result or self._unreadable(call)

    def _method_of_instance(self, owner: Keyed, name: str, call: Call) -> Value | None:
        """Call a method of an object that was made, or passed in, while the code ran."""
        if owner.kind is None:
            return None
        if name in owner.entries or name in fields.hints(owner.kind):  # a field that holds a function
            return self.call(self.members.attribute(owner, name, call.place), call)
        method = inspect.getattr_static(owner.kind, name, None)
        if is_own_function(method):
            return self.call(Known(method), call.preceded_by(owner))
        is_of_class = isinstance(method, (classmethod, staticmethod))
        return self.call_method(Known(owner.kind), name, call) if is_of_class else None

    def _method_of_object(self, owner: Known, name: str, call: Call) -> Value:
        """Call a method of an object that exists now."""
        if is_a(owner.value, "Runnable") and not is_own_function(peek(type(owner.value), name)):
            if name in _INVOKES:
                result = self.invoke(owner.value, call.get(0, "input"), call)
                return result if name.endswith(("invoke", "run")) else UNKNOWN
            if name in ("with_config", "with_retry", "bind"):
                return owner
        if name == "model_validate" and fields.is_model(owner.value):
            copy = Keyed(kind=owner.value).update(call.get(0), call.place)
            return copy if copy.scope else UNKNOWN
        return self.call(self.members.attribute(owner, name, call.place), call)

    def invoke(self, runnable: Any, given: Value, call: Call) -> Value:
        """Pass a value through a LangChain runnable."""
        self.uses.pass_on(given)
        if is_a(runnable, *RUNS_OTHER_CODE):
            self.uses.invoked.append((runnable, Call(call.place)))
            self.uses.conduct.may_pause("subgraph" if is_a(runnable, "Pregel") else "tools")
            return FROM_STATE if scope_in(given) else UNKNOWN
        if is_a(runnable, "BaseTool"):
            return self._invoke_tool(runnable, given, call.place)
        if is_a(runnable, "RunnableSequence", "RunnableSeq"):
            return functools.reduce(lambda value, step: self.invoke(step, value, call), runnable.steps, given)
        if is_a(runnable, "RunnableParallel"):
            return Keyed({key: (self.invoke(step, given, call), call.place) for key, step in runnable.steps__.items()})
        if inner := parts_of(runnable):
            return either([self.invoke(option, given, call) for option in inner])
        return self._invoke_single(runnable, given, Call(call.place, call.label, [given]))

    def _invoke_single(self, runnable: Any, given: Value, call: Call) -> Value:
        if is_a(runnable, "BasePromptTemplate") and isinstance(given, Keyed) and given.kind is None:
            for name in runnable.input_variables:
                self.uses.read(given, Known(name), "read", call.place)
            return UNKNOWN
        if is_a(runnable, "BaseLanguageModel"):
            self.uses.conduct.effect(MODEL_CALL, call.place)
        results = [self.call(Known(one), replace(call, named=_injected_by_name(one))) for one in callables(runnable)]
        return either(results) if results else self._unreadable(call)

    def _invoke_tool(self, tool: Any, given: Value, place: Place) -> Value:
        arguments = as_keyed(given, place)
        if arguments and {"name", "args"} <= arguments.entries.keys():  # a whole tool call
            given = arguments.entries["args"][0]
            arguments = as_keyed(given, place)
        call = Call(place, tool.name, incomplete=True, forwarded=True)
        if isinstance(given, KeyValue) and given.key == "messages" and given.key not in self.uses.mutated:
            # Arguments taken straight from the model's message hold only what the model can send.
            call.named, call.incomplete = dict.fromkeys(injection.model_arguments(tool), UNKNOWN), False
        elif arguments:
            call.named = {name: value for name, (value, _) in arguments.entries.items()}
            call.incomplete = not arguments.is_complete
        self.uses.invoked.append((tool, call))
        withheld = list(self.uses.withheld)  # what the tool lacks is reported on the tool, and not on its caller
        result = either([self.call(Known(function), call) for function in injection.functions(tool)])
        self.uses.withheld = withheld
        return result

    def injected(self, wish: injection.Wish, place: Place) -> Value:
        """Return the value of an argument that LangGraph fills in."""
        if wish.role != "state":
            return Given(wish.role)
        if wish.key is None:
            return self.uses.state
        return self.uses.read(self.uses.state, Known(wish.key), "default" if wish.optional else "read", place)

    def _enter(self, node: Function, body: Body, call: Call) -> Value:
        self._calls += 1
        if self._is_too_deep(node, has_state=bool(body.outer or scope_in(call.all()))):
            return self._unreadable(call)
        guarded = self.uses.guarded
        self._stack.append(node)
        self._bind_parameters(node, body, call)
        result = body.read(node)
        for nested in body.nested:  # handed to a library, which will call it with values of its own
            if not nested.was_read and nested not in options(result):
                self.call(nested, Call(call.place, call.label, incomplete=True))
        self._stack.pop()
        self.uses.guarded = guarded
        return result

    def _is_too_deep(self, node: Function, *, has_state: bool) -> bool:
        depth, calls = (
            (_MOST_DEPTH, _MOST_CALLS) if has_state else (_MOST_DEPTH_WITHOUT_STATE, _MOST_CALLS_WITHOUT_STATE)
        )
        # Twice, not once: one decorator's wrapper may be met again around another function.
        return len(self._stack) >= depth or self._calls > calls or self._stack.count(node) >= 2

    def _bind_parameters(self, node: Function, body: Body, call: Call) -> None:
        spec, named = node.args, dict(call.named)
        ordered = [*spec.posonlyargs, *spec.args]
        given = dict(zip(ordered, call.positional, strict=False))
        for parameter in (*ordered, *spec.kwonlyargs):
            value = given.get(parameter) or named.pop(parameter.arg, None)
            if body.outer:
                body.names[parameter.arg] = value or UNKNOWN
            else:
                body.names[parameter.arg] = (
                    _as_annotated(value, parameter, body) if value else self._omitted(parameter, body, call)
                )
        if spec.vararg:
            body.names[spec.vararg.arg] = Items(call.positional[len(ordered) :], exact=not call.incomplete)
        if spec.kwarg:
            body.names[spec.kwarg.arg] = library.new_dict(
                Call(body.place(node), named=named, incomplete=call.incomplete)
            )

    def _omitted(self, parameter: ast.arg, body: Body, call: Call) -> Value:
        """Return the value of a parameter that the call gives nothing for."""
        default, wish = _default(body.function, parameter.arg), _wish(body.function, parameter)
        if wish and (default is MISSING or (call.forwarded and parameter.annotation)):
            if wish.role in ("runtime", "state") and not call.incomplete:
                self.uses.withheld.append(parameter.arg)
            # It is bound all the same, to learn which keys the function would read.
            return self.injected(replace(wish, optional=default is not MISSING), body.place(parameter))
        self.uses.conduct.defaults.add(id(default))
        return UNKNOWN if call.incomplete or default is MISSING else Known(default)


def parts_of(runnable: Any) -> list[Any]:
    """Return the runnables that a chain, a binding or a set of fallbacks is directly made of."""
    if is_a(runnable, "RunnableSequence", "RunnableSeq"):
        return list(runnable.steps)
    if is_a(runnable, "RunnableParallel"):
        return list(runnable.steps__.values())
    if is_a(runnable, "RunnableWithFallbacks"):
        return list(runnable.runnables)
    return [runnable.bound] if is_a(runnable, "RunnableBindingBase") else []


def callables(runnable: Any) -> list[Any]:
    """Return the functions that a RunnableLambda, a RunnableCallable or the user's own Runnable class runs."""
    if is_a(runnable, "RunnableLambda", "RunnableCallable"):
        function, coroutine = peek(runnable, "func"), peek(runnable, "afunc")
        # For a sync function, LangGraph makes up an async one that only calls it.
        is_made_up = callable(function) and peek(coroutine, "__wrapped__") is function
        return [each for each in (function, None if is_made_up else coroutine) if callable(each)]
    return [peek(runnable, name) for name in ("invoke", "ainvoke") if is_own_function(peek(type(runnable), name))]


def _injected_by_name(function: Any) -> dict[str, Value]:
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = list(inspect.signature(function).parameters)[1:]
        return {name: Given(name) for name in ("config", "runtime", "store") if name in parameters}
    return {}


def _as_annotated(value: Value, parameter: ast.arg, body: Body) -> Value:
    """An argument that could not be followed is what its annotation says, if that is the runtime, config or store."""
    wish = _wish(body.function, parameter) if value is UNKNOWN and parameter.annotation else None
    return Given(wish.role) if wish and wish.role != "state" else value


def _wish(function: Any, parameter: ast.arg) -> injection.Wish | None:
    hint = None
    if parameter.annotation:
        # functools.wraps overwrites a wrapper's annotations, so its own are taken from the text.
        live = {} if hasattr(function, "__wrapped__") else function.__annotations__
        hint = fields.resolve(live.get(parameter.arg, ast.unparse(parameter.annotation)), function.__globals__)
    return injection.wish(parameter.arg, hint)


def _default(function: Any, name: str) -> Any:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return (defaults | (function.__kwdefaults__ or {})).get(name, MISSING)


def _is_our_guard(function: Any) -> bool:
    """Teams copy forensics.guard under any name, so it is known by the error class beside it."""
    is_named = isinstance(function, types.FunctionType) and function.__name__ in ("require_state", "log_contract")
    return is_named and "MissingRuntimeState" in function.__globals__
