"""Import the user's module and turn what it offers into a compiled graph."""

import asyncio
import difflib
import importlib
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ..protocol import Target
from ..refusal import Refusal
from . import project

_SCRATCH_ROLES = {"checkpointer": "saver", "saver": "saver", "store": "store"}  # by the name of a factory's parameter
_open: list[Any] = []  # context managers stay entered, and referenced, until the process ends


class Loader:
    """Imports the module once. A factory is called again for each config, as LangGraph's server does."""

    def __init__(self, name: str, target: Target, *, saver: Any, store: Any) -> None:
        self._shown = Path(target["file"]).name if target["file"] else name
        self._saver, self._store = saver, store
        try:
            self._module = _import(name, target["file"])
        except BaseException as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                raise Refusal(
                    f"There is no module {name!r} in {target['folder']} or in the environment of {sys.executable}. "
                    "Run from the project's folder, name the file, or pass --python."
                ) from None
            raise Refusal(f"{self._shown} could not be imported: {project.explain(error)}") from None
        self.file = project.adopt(self._module)
        self._attr = target["attr"] or _only_graph(self._module, self._shown)
        self.takes_config = False

    def build(self, config: dict[str, Any], context: Any) -> Any:
        """The compiled graph."""
        module, shown, attr = self._module, self._shown, self._attr

        def offer(role: str) -> Any:
            self.takes_config |= role in ("config", "runtime")
            if role == "config":
                return {"configurable": dict(config), "metadata": dict(config)}
            return _runtime(self._store, context) if role == "runtime" else getattr(self, f"_{role}")

        try:
            graph = _build(_attribute(module, attr, shown), f"{shown}:{attr}", offer)
        except Refusal as refusal:
            raise Refusal(f"{refusal} {_suggest(module, shown, attr)}") from None
        except BaseException as error:
            cure = " It is given the thread's stored metadata as its config." if self.takes_config else ""
            raise Refusal(f"{shown}:{attr} could not be built: {project.explain(error)}{cure}") from None
        project.adopt(module)  # again, since a factory may import more
        return graph


def _runtime(store: Any, context: Any) -> Any:
    """What the server gives a factory for a run. Its own classes are private, and absent from older releases."""
    given = _Context(context) if isinstance(context, dict) else context
    runtime = SimpleNamespace(access_context="threads.create_run", user=None, store=store, context=given)
    runtime.execution_runtime = runtime
    return runtime


class _Context(dict[str, Any]):
    """The class of the context is not known until the graph is built, so this serves as a dict and as an object."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The context has no {name!r}. Add it to --context")
        return self[name]


def _import(name: str, file: str | None) -> ModuleType:
    if file is None:
        return importlib.import_module(name)
    try:
        found = importlib.util.find_spec(name) if "." not in Path(file).stem else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        found = None
    if found and found.origin and Path(found.origin).resolve() == Path(file):
        return importlib.import_module(name)
    # Its name is taken (by the standard library, say) or cannot be spelled in an import.
    spec = importlib.util.spec_from_file_location(f"_agent_{Path(file).stem.replace('.', '_')}", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _attribute(module: ModuleType, attr: str, shown: str) -> Any:
    value: Any = module
    for part in attr.removesuffix("()").split("."):
        if not hasattr(value, part):
            raise Refusal(f"{shown} has no {attr!r}.")
        value = getattr(value, part)
    return value


def _build(value: Any, shown: str, offer: Callable[[str], Any]) -> Any:
    verb = "is"
    if _is_factory(value):
        value, verb = _call(value, shown, offer), "gave"
    for _ in range(6):  # a factory may return a context manager that yields a builder
        if isinstance(value, Pregel):
            return value
        inner = _unwrap(value)
        if inner is value:
            break
        value, verb = inner, "gave"
    kind = "None" if value is None else f"a {type(value).__name__}"
    raise Refusal(f"{shown} {verb} {kind}, not a LangGraph graph.")


def _is_factory(value: Any) -> bool:
    is_context = hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")  # some are also decorators
    return callable(value) and not hasattr(value, "invoke") and not is_context


def _unwrap(value: Any) -> Any:
    """What a builder, wrapper, coroutine, generator or context manager gives. Anything else is returned as it is."""
    if isinstance(value, StateGraph):
        return value.compile()
    if isinstance(getattr(value, "bound", None), Pregel):  # with_retry, with_types
        return value.bound
    if inspect.isawaitable(value):
        return _await(value)
    _open.append(value)
    if inspect.isasyncgen(value):
        return _await(anext(value))
    if inspect.isgenerator(value):
        return next(value)
    if hasattr(type(value), "__aenter__"):
        return _await(value.__aenter__())
    if hasattr(type(value), "__enter__"):
        return value.__enter__()
    return value


def _call(factory: Any, shown: str, offer: Callable[[str], Any]) -> Any:
    args, kwargs = [], {}
    every = inspect.signature(factory).parameters.values()
    parameters = [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    for parameter in parameters:
        role = _role(parameter, is_alone=len(parameters) == 1)
        if role is None and parameter.default is parameter.empty:
            raise Refusal(
                f"{shown} needs the argument {parameter.name!r}, and a factory can only be given "
                "config, runtime, checkpointer and store. Add a function that calls it, and name that."
            )
        if role and parameter.kind is parameter.POSITIONAL_ONLY:
            args.append(offer(role))
        elif role:
            kwargs[parameter.name] = offer(role)
    return factory(*args, **kwargs)


def _role(parameter: inspect.Parameter, *, is_alone: bool) -> str | None:
    hint, is_required = str(parameter.annotation), parameter.default is parameter.empty
    if "Runtime" in hint or parameter.name == "runtime":
        return "runtime"
    if "RunnableConfig" in hint or parameter.name in ("config", "cfg"):
        return "config"
    if not is_required:
        return None
    if parameter.name in _SCRATCH_ROLES:
        return _SCRATCH_ROLES[parameter.name]
    # The server gives its config to a lone argument, whatever that is called.
    is_untyped = parameter.annotation is parameter.empty or "dict" in hint.lower()
    return "config" if is_alone and is_untyped else None


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """A loop that keeps running, so that what a factory opened on it stays open while the job uses its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _await(awaitable: Any) -> Any:
    async def wait() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would stop the loop and leave us waiting
            return None, error

    value, error = asyncio.run_coroutine_threadsafe(wait(), _loop()).result()
    if error:
        raise error
    return value


def _candidates(module: ModuleType) -> list[str]:
    """The names of its compiled graphs, or failing that its builders, or failing that its likely factories."""
    members = list(vars(module).items())
    for kind in (Pregel, StateGraph):
        if names := {id(value): name for name, value in members if isinstance(value, kind)}:
            return list(names.values())
    return [name for name, value in members if _builds_graph(value, module)]


def _builds_graph(value: Any, module: ModuleType) -> bool:
    if not inspect.isfunction(value) or value.__module__ != module.__name__:
        return False
    used = getattr(getattr(inspect.unwrap(value), "__code__", None), "co_names", ())
    return not {"StateGraph", "create_agent", "create_react_agent", "create_deep_agent"}.isdisjoint(used)


def _only_graph(module: ModuleType, shown: str) -> str:
    names = _candidates(module)
    graphs = [getattr(module, name) for name in names]
    nested = {id(sub) for graph in graphs if isinstance(graph, Pregel) for _, sub in graph.get_subgraphs(recurse=True)}
    outer = [name for name, graph in zip(names, graphs, strict=True) if id(graph) not in nested]
    if len(outer) == 1:
        return outer[0]
    if not names:
        raise Refusal(f"{shown} has no graph at its top level. Name a graph or its factory, as in {shown}:make_graph.")
    raise Refusal(f"{shown} has several graphs. Choose one of: {', '.join(f'{shown}:{name}' for name in names)}.")


def _suggest(module: ModuleType, shown: str, attr: str) -> str:
    names = [name for name in _candidates(module) if name != attr]
    names = names or difflib.get_close_matches(attr, [name for name in vars(module) if name != attr], n=1, cutoff=0.8)
    return f"Try {' or '.join(f'{shown}:{name}' for name in names)}." if names else "The module has no other graph."
