"""Import the user's module and turn what it offers into a compiled graph."""

import asyncio
import difflib
import importlib
import importlib.util
import inspect
import sys
import threading
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ..refusal import Refusal
from . import project

_open: list[Any] = []  # context managers stay entered, and referenced, until the process ends


def load(name: str, target: dict[str, Any], *, config: Any, saver: Any, store: Any) -> tuple[Any, str]:
    """The compiled graph, and the file that was really imported."""
    shown = Path(target["file"]).name if target["file"] else name
    try:
        module = _import(name, target["file"])
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise Refusal(
                f"There is no module {name!r} in {target['folder']} or in the environment of {sys.executable}. "
                "Run from the project's folder, name the file, or pass --python."
            ) from None
        raise Refusal(f"{shown} could not be imported: {project.explain(error)}") from None
    project.adopt(module)
    attr = target["attr"] or _only_graph(module, shown)
    offers = {"config": {"configurable": {}, **(config or {})}, "checkpointer": saver, "store": store}
    try:
        graph = _build(_attribute(module, attr, shown), f"{shown}:{attr}", offers)
    except Refusal as refusal:
        raise Refusal(f"{refusal} {_suggest(module, shown, attr)}") from None
    except BaseException as error:
        raise Refusal(f"{shown}:{attr} could not be built: {project.explain(error)}") from None
    return graph, project.adopt(module)  # again, since a factory may import more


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


def _build(value: Any, shown: str, offers: dict[str, Any]) -> Any:
    for depth in range(6):  # a factory may return a context manager that yields a builder
        if isinstance(value, Pregel):
            return value
        if isinstance(value, StateGraph):
            value = value.compile()
        elif isinstance(getattr(value, "bound", None), Pregel):  # with_retry, with_types
            value = value.bound
        elif inspect.isawaitable(value):
            value = _await(value)
        elif inspect.isasyncgen(value):
            _open.append(value)
            value = _await(anext(value))
        elif inspect.isgenerator(value):
            _open.append(value)
            value = next(value)
        elif hasattr(type(value), "__aenter__"):
            _open.append(value)
            value = _await(value.__aenter__())
        elif hasattr(type(value), "__enter__"):
            _open.append(value)
            value = value.__enter__()
        elif depth == 0 and callable(value) and not hasattr(value, "invoke"):
            value = _call(value, shown, offers)
        else:
            break
    kind = "None" if value is None else f"a {type(value).__name__}"
    raise Refusal(f"{shown} {'gave' if depth else 'is'} {kind}, not a LangGraph graph.")


def _call(factory: Any, shown: str, offers: dict[str, Any]) -> Any:
    args, kwargs = [], {}
    for parameter in inspect.signature(factory).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        is_config = "RunnableConfig" in str(parameter.annotation)
        name = "config" if is_config else {"saver": "checkpointer"}.get(parameter.name, parameter.name)
        if parameter.default is not parameter.empty and not (is_config and parameter.default is None):
            continue
        if name not in offers:
            raise Refusal(
                f"{shown} needs the argument {parameter.name!r}, and a factory can only be given "
                "config, checkpointer and store. Add a function that calls it, and name that."
            )
        if parameter.kind is parameter.POSITIONAL_ONLY:
            args.append(offers[name])
        else:
            kwargs[parameter.name] = offers[name]
    return factory(*args, **kwargs)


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
