"""Follow calls through the user's project: helpers, decorators, methods, chains, tools and subgraphs."""

import ast
import functools
import inspect
import types
from dataclasses import replace
from typing import Any

import typing_extensions

from ..schema import fields, injection
from ..schema.source import MISSING, Function, definition, is_a, is_own_class, is_own_function, peek, wrapped_by_library
from .conduct import MODEL_CALL, joined
from .key_accesses import Invocation, KeyAccesses
from .library import Library
from .values import (
    FROM_STATE,
    UNKNOWN,
    Arguments,
    Bag,
    Frame,
    Holder,
    Items,
    Known,
    Nested,
    Part,
    Place,
    Value,
    as_bag,
    carried,
    either,
    options,
)

MAX_DEPTH = 12
MAX_CALLS = 1500
# A helper that is not given the state can still build the update or call get_config(), but seldom deep down.
MAX_IDLE_DEPTH = 5
_INVOKES = {"invoke", "ainvoke", "stream", "astream", "astream_events", "batch", "abatch", "run", "arun"}
_ACCUMULATES = {"append", "appendleft", "extend", "insert", "pop", "popleft"}


class Reader(Library):
    def __init__(self, seen: KeyAccesses, *, wraps_tool: bool = False) -> None:
        super().__init__(seen)
        self._wraps_tool = wraps_tool
        self._stack: list[Function] = []
        self._calls = 0

    def call_expression(self, node: ast.Call) -> Value:
        place, label = self.place(node), ast.unparse(node.func)[-60:]
        if not isinstance(node.func, ast.Attribute):
            return self.call(self.evaluate(node.func), self.arguments(node), place, label)
        owners, arguments = options(self.evaluate(node.func.value)), self.arguments(node)
        name = node.func.attr
        adds_to_store = name in ("put", "aput") and "uuid" in ast.unparse(node)
        queues = name.startswith("put") and any(isinstance(o, Known) and is_a(o.value, "Queue") for o in owners)
        if adds_to_store or queues or (name in _ACCUMULATES and self.outlives_the_run(node.func.value)):
            self.seen.conduct.effect(label, place)
        runs_code = any(isinstance(o, Known) and is_a(o.value, "BaseTool", "Pregel", "ToolNode") for o in owners)
        if name in (*_INVOKES, "create") and not runs_code:
            self.seen.prompt(either(arguments.all()))
        return either([self._method(owner, name, arguments, place, label) for owner in owners])

    def call(self, callee: Value, arguments: Arguments, place: Place, label: str = "another function") -> Value:
        return either([self._call(option, arguments, place, label) for option in options(callee)])

    def _call(self, callee: Value, arguments: Arguments, place: Place, label: str) -> Value:
        if isinstance(callee, Nested):
            callee.was_read = True
            frame = Frame(callee.frame.function, callee.frame.file, outer=callee.frame)
            return self._enter(callee.node, frame, arguments, place, label)
        if isinstance(callee, Holder) and callee.role == "handler":
            if self._wraps_tool:
                self.seen.pass_on(self.seen.state)
                self.seen.conduct.delegate("tools")
            return UNKNOWN
        if isinstance(callee, Bag) and callee.kind:
            return self._method(callee, "__call__", arguments, place, label)
        if not isinstance(callee, Known):
            return self.unreadable(label, arguments, place)
        target = callee.value
        if isinstance(target, functools.partial):
            named = {**{name: Known(value) for name, value in target.keywords.items()}, **arguments.named}
            positional = [*map(Known, target.args), *arguments.positional]
            return self._call(Known(target.func), replace(arguments, positional=positional, named=named), place, label)
        if isinstance(target, types.MethodType):
            return self._call(Known(target.__func__), _with_self(Known(target.__self__), arguments), place, label)
        if isinstance(target, types.FunctionType) and _is_our_guard(target):
            is_read = target.__name__ == "require_state"
            return self.require_state(arguments, place) if is_read else UNKNOWN
        if is_own_function(target) and (node := definition(target)):
            return self._enter(node, Frame(target, target.__code__.co_filename), arguments, place, label)
        if isinstance(target, type) and (is_own_class(target) or typing_extensions.is_typeddict(target)):
            return self._construct(target, arguments, place, label)
        if is_a(target, "Runnable"):
            return self.invoke(target, arguments.get(0) or UNKNOWN, place, label)
        if isinstance(target, (type, types.FunctionType, types.BuiltinFunctionType)):
            if result := self.library_function(target, arguments, place):
                return result
        elif is_own_function(inspect.getattr_static(type(target), "__call__", None)):
            return self._call(Known(peek(target, "__call__")), arguments, place, label)
        if inner := wrapped_by_library(target):
            is_task = is_a(target, "_TaskFunction")
            self.seen.conduct.in_task += is_task
            result = self._call(Known(inner), arguments, place, label)
            self.seen.conduct.in_task -= is_task
            return result
        return self.unreadable(label, arguments, place)

    def _method(self, owner: Value, name: str, arguments: Arguments, place: Place, label: str) -> Value:
        if isinstance(owner, Bag) and owner.kind:
            if name in owner.entries:
                return self.call(owner.entries[name][0], arguments, place, label)
            method = inspect.getattr_static(owner.kind, name, None)
            if is_own_function(method):
                return self._call(Known(method), _with_self(owner, arguments), place, label)
            if isinstance(method, (classmethod, staticmethod)):
                return self._method(Known(owner.kind), name, arguments, place, label)
            if name in fields.hints(owner.kind):  # a field that holds a function
                self.attribute(owner, name, place)
        is_runnable = isinstance(owner, Known) and is_a(owner.value, "Runnable")
        if isinstance(owner, Known) and is_runnable and not is_own_function(peek(type(owner.value), name)):
            if name in _INVOKES:
                result = self.invoke(owner.value, arguments.get(0, "input") or UNKNOWN, place, label)
                return result if name.endswith(("invoke", "run")) else UNKNOWN
            if name in ("with_config", "with_retry", "bind"):
                return owner
        if modelled := self.library_method(owner, name, arguments, place):
            return modelled
        if isinstance(owner, Known):
            if name == "model_validate" and fields.is_model(owner.value):
                source = arguments.get(0)
                return source.copy(kind=owner.value) if isinstance(source, Bag) and source.scope else UNKNOWN
            return self.call(self.attribute(owner, name, place), arguments, place, label)
        return self.unreadable(label, arguments, place)

    def _construct(self, kind: type, arguments: Arguments, place: Place, label: str) -> Value:
        if fields.is_record(kind) or typing_extensions.is_typeddict(kind):
            made = self.record_of(kind, arguments, place)
            if made.kind and any(isinstance(bag, Bag) and bag.scope for bag in arguments.spread):
                self.unreadable(label, arguments, place)
            return made
        create = inspect.getattr_static(kind, "__init__", None)
        if issubclass(kind, (dict, BaseException)) or not (is_own_function(create) or kind.__base__ is object):
            return self.unreadable(label, arguments, place)
        instance = Bag(kind=kind)
        if is_own_function(create):
            self._call(Known(create), _with_self(instance, arguments), place, label)
        return instance

    def invoke(self, runnable: Any, given: Value, place: Place, label: str = "a runnable") -> Value:
        """Pass a value through a LangChain runnable."""
        self.seen.pass_on(given)
        if is_a(runnable, "Pregel", "ToolNode", "_ToolNode"):
            self.seen.invoked.append(Invocation(runnable))
            self.seen.conduct.delegate("subgraph" if is_a(runnable, "Pregel") else "tools")
            return FROM_STATE if carried(given) else UNKNOWN
        if is_a(runnable, "BaseTool"):
            return self._invoke_tool(runnable, given, place)
        if is_a(runnable, "RunnableSequence", "RunnableSeq"):
            for step in runnable.steps:
                given = self.invoke(step, given, place, label)
            return given
        if is_a(runnable, "RunnableParallel"):
            return Bag({key: (self.invoke(step, given, place), place) for key, step in runnable.steps__.items()})
        if is_a(runnable, "RunnableBindingBase"):
            return self.invoke(runnable.bound, given, place, label)
        if is_a(runnable, "RunnableWithFallbacks"):
            return either([self.invoke(option, given, place, label) for option in runnable.runnables])
        if is_a(runnable, "BasePromptTemplate") and isinstance(given, Bag) and given.kind is None:
            for name in runnable.input_variables:
                self.seen.read(given, Known(name), "read", place)
            return UNKNOWN
        if is_a(runnable, "BaseLanguageModel"):
            self.seen.conduct.effect(MODEL_CALL, place)
        results = []
        for function in callables(runnable):
            named: dict[str, Value] = {name: Holder(name) for name in _accepted(function, "config", "runtime", "store")}
            results.append(self._call(Known(function), Arguments([given], named), place, label))
        return either(results) if results else self.unreadable(label, Arguments([given]), place)

    def _invoke_tool(self, tool: Any, given: Value, place: Place) -> Value:
        bag = as_bag(given, place)
        if bag and "args" in bag.entries and "name" in bag.entries:  # a whole tool call
            given = bag.entries["args"][0]
            bag = as_bag(given, place)
        # Arguments taken straight from the model's message hold only what the model can send.
        from_model = isinstance(given, Part) and given.key == "messages" and given.key not in self.seen.mutated
        if from_model:
            arguments = Arguments(named=dict.fromkeys(injection.model_arguments(tool), UNKNOWN))
        elif bag:
            named = {name: value for name, (value, _) in bag.entries.items()}
            arguments = Arguments(named=named, incomplete=bool(bag.rest or bag.scope))
        else:
            arguments = Arguments(incomplete=True)
        arguments.forwarded = True
        self.seen.invoked.append(Invocation(tool, arguments))
        withheld = list(self.seen.withheld)  # that is the called tool's fault to report, not the caller's
        result = either([self._call(Known(each), arguments, place, tool.name) for each in injection.functions(tool)])
        self.seen.withheld = withheld
        return result

    def granted(self, wish: injection.Wish, place: Place) -> Value:
        """The value of an injected argument."""
        if wish.role != "state":
            return Holder(wish.role)
        if wish.key is None:
            return self.seen.state
        return self.seen.read(self.seen.state, Known(wish.key), "default" if wish.optional else "read", place)

    def _enter(self, node: Function, frame: Frame, arguments: Arguments, place: Place, label: str) -> Value:
        is_idle = not frame.outer and not any(map(carried, arguments.all()))
        self._calls += 1
        too_deep = len(self._stack) >= (MAX_IDLE_DEPTH if is_idle else MAX_DEPTH)
        # Twice, not once: one decorator's wrapper may be met again around another function.
        if too_deep or self._stack.count(node) >= 2 or self._calls > (MAX_CALLS // 2 if is_idle else MAX_CALLS):
            return self.unreadable(label, arguments, place)
        caller, present = self.frame, self.seen.present
        self.frame = frame
        self._stack.append(node)
        self._bind_parameters(node, arguments)
        if isinstance(node, ast.Lambda):
            frame.returns.append(self.evaluate(node.body))
        elif self.run(node.body):
            frame.returns.append(Known(None))
            frame.effects.append(self.seen.conduct.so_far)
        if frame.effects:
            self.seen.conduct.so_far = joined(frame.effects)
        for nested in frame.nested:  # handed to a library, which will call it with values of its own
            if not nested.was_read and not any(nested in options(value) for value in frame.returns):
                self._call(nested, Arguments(incomplete=True), place, label)
        self._stack.pop()
        self.frame, self.seen.present = caller, present
        if frame.yields:
            return Items(frame.yields, exact=False)
        return either(frame.returns) if frame.returns else Known(None)

    def _bind_parameters(self, node: Function, arguments: Arguments) -> None:
        frame, spec = self.frame, node.args
        ordered = [*spec.posonlyargs, *spec.args]
        given = dict(zip((parameter.arg for parameter in ordered), arguments.positional, strict=False))
        named = dict(arguments.named)
        defaults = {} if frame.outer else _defaults(frame.function, [parameter.arg for parameter in ordered])
        for parameter in (*ordered, *spec.kwonlyargs):
            name, place = parameter.arg, (frame.file, parameter.lineno)
            value = given.get(name) or named.pop(name, None)
            wish = None if frame.outer or value not in (None, UNKNOWN) else self._wish(parameter)
            if wish and value is None and (name not in defaults or (arguments.forwarded and parameter.annotation)):
                if wish.role in ("runtime", "state") and not arguments.incomplete:
                    self.seen.withheld.append(name)
                # Bound all the same, to learn which keys the function would read.
                value = self.granted(replace(wish, optional=name in defaults), place)
            elif wish and value and wish.role != "state" and parameter.annotation:
                value = Holder(wish.role)
            elif value is None:
                value = UNKNOWN if arguments.incomplete or name not in defaults else Known(defaults[name])
                self.seen.conduct.defaults.add(id(defaults.get(name)))
            frame.names[name] = value
        if spec.vararg:
            frame.names[spec.vararg.arg] = Items(arguments.positional[len(ordered) :], not arguments.incomplete)
        if spec.kwarg:
            entries = {name: (value, (frame.file, node.lineno)) for name, value in named.items()}
            frame.names[spec.kwarg.arg] = Bag(entries, rest=UNKNOWN if arguments.incomplete else None)

    def _wish(self, parameter: ast.arg) -> injection.Wish | None:
        function, hint = self.frame.function, None
        if parameter.annotation:
            # functools.wraps overwrites a wrapper's annotations, so its own are taken from the text.
            live = MISSING if hasattr(function, "__wrapped__") else function.__annotations__.get(parameter.arg, MISSING)
            hint = fields.resolve(ast.unparse(parameter.annotation) if live is MISSING else live, function.__globals__)
        return injection.wish(parameter.arg, hint)


def callables(runnable: Any) -> list[Any]:
    """The functions that a RunnableLambda, a RunnableCallable or the user's own Runnable class runs."""
    if is_a(runnable, "RunnableLambda", "RunnableCallable"):
        function, coroutine = peek(runnable, "func"), peek(runnable, "afunc")
        # For a sync function, LangGraph makes up an async one that only calls it.
        is_made_up = callable(function) and peek(coroutine, "__wrapped__") is function
        return [each for each in (function, None if is_made_up else coroutine) if callable(each)]
    return [peek(runnable, name) for name in ("invoke", "ainvoke") if is_own_function(peek(type(runnable), name))]


def _accepted(function: Any, *names: str) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters)[1:]
    except (TypeError, ValueError):
        return []
    return [name for name in names if name in parameters]


def _defaults(function: Any, ordered: list[str]) -> dict[str, Any]:
    last = dict(zip(reversed(ordered), reversed(function.__defaults__ or ()), strict=False))
    return {**last, **(function.__kwdefaults__ or {})}


def _with_self(owner: Value, arguments: Arguments) -> Arguments:
    return replace(arguments, positional=[owner, *arguments.positional])


def _is_our_guard(function: types.FunctionType) -> bool:
    """Teams copy forensics.guard under any name, so it is known by the error class beside it."""
    return function.__name__ in ("require_state", "log_contract") and "MissingRuntimeState" in function.__globals__
