"""Lists a graph's nodes, tools and `@task`s with their fingerprints, so that old code and new can be compared."""

import contextlib
import dataclasses
import inspect
import typing
from dataclasses import replace
from typing import Any

from ..protocol import StateKey, Unit
from . import injection
from .fingerprint import Collector, checksum, fingerprint, shown_to_models
from .source import is_a, is_own_function
from .text import facts_of

START = "__start__"
GOTO = "branch:to:"


def routers_of(node: Any) -> list[Any]:
    """The writers that hold a conditional edge."""
    return [writer for writer in node.flat_writers if not is_a(writer, "ChannelWrite")]


def branch_of(router: Any) -> Any:
    return router.func.__self__


def edges_of(node: Any) -> tuple[str, ...]:
    entries = (entry for writer in node.flat_writers for entry in getattr(writer, "writes", ()))
    channels = (getattr(entry, "channel", "") for entry in entries)
    return tuple(sorted(channel.removeprefix(GOTO) for channel in channels if channel.startswith(GOTO)))


def channels_of(node: Any) -> tuple[str, ...]:
    return (node.channels,) if isinstance(node.channels, str) else tuple(node.channels)


def injected_state(tool: Any) -> dict[str, Any]:
    """The parameters marked InjectedState, each with the key that it asks for, or None for the whole state."""
    hints: dict[str, Any] = {}
    for annotated in (*injection.functions(tool), tool.args_schema):
        with contextlib.suppress(Exception):  # a JSON schema, or a name that only type checkers can see
            hints |= typing.get_type_hints(annotated, include_extras=True)
    return {
        name: getattr(marker, "field", None)
        for name, hint in hints.items()
        for part in (hint, *typing.get_args(hint))
        for marker in getattr(part, "__metadata__", ())
        if "InjectedState" in (type(marker).__name__, getattr(marker, "__name__", ""))
    }


def takes_state(tool: Any) -> bool:
    signatures = (inspect.signature(function) for function in injection.functions(tool))
    parameters = [str(one) for signature in signatures for one in signature.parameters.values()]
    parameters += getattr(tool.args_schema, "model_fields", ())
    return bool(injected_state(tool)) or any("runtime" in one.lower() for one in parameters)


class Units:
    def __init__(self, graph: Any) -> None:
        self.all: dict[str, Unit] = {}
        self.keys: dict[str, dict[str, StateKey]] = {}
        # Each entry holds its object too, so that no other gets the same id.
        self._found: dict[tuple[str, int], tuple[Any, list[str]]] = {}
        self._anywhere: dict[int, str] = {}
        self._graph(graph, "", ())

    def of(self, thing: Any, path: str) -> Unit | None:
        """For a node, a tool or a `@task`'s function. None for one that was made while the graph ran."""
        here = self._found.get((path, id(thing)))
        return self.all.get(here[1][0] if here and here[1] else self._anywhere.get(id(thing), ""))

    def _graph(self, graph: Any, path: str, above: tuple[Any, ...]) -> list[str]:
        builder = getattr(graph, "builder", None)
        keys = _state_keys(builder) if builder else {}
        self.keys.setdefault(path, {}).update(keys)
        found = []
        for name, node in graph.nodes.items():
            if (path, id(node)) not in self._found:
                self._node(graph, name, node, path, (*above, graph), keys)
            found += self._found[path, id(node)][1]
        return found

    def _node(
        self, graph: Any, name: str, node: Any, path: str, above: tuple[Any, ...], keys: dict[str, StateKey]
    ) -> None:
        branches = [branch_of(router) for router in routers_of(node)]
        body = Collector([node.bound], apart=True)
        routers = Collector([[branch.path, branch.ends] for branch in branches], apart=True)
        unit = Unit(
            id="",
            kind="node",
            path=path,
            name=name,
            body=body.fingerprint,
            offers=tuple(one.name for one in body.reached if is_a(one, "BaseTool")),
            routers=routers.fingerprint if branches else "",
            edges=edges_of(node),
            triggers=tuple(sorted(f"{one} {type(graph.channels.get(one)).__name__}" for one in node.triggers if keys)),
            pauses=_pauses(graph, name),
            channels=channels_of(node),
            runs_tools=hasattr(node.bound, "tools_by_name"),
            **facts_of(body, routers),
        )
        if name == START and keys:  # it has no code, and stands for the schema
            taken = sorted(graph.builder.schemas[graph.builder.input_schema])
            reducers = Collector([_reducer_of(channel) for channel in graph.builder.channels.values()])
            unit = replace(
                unit,
                body=checksum(repr([taken, sorted(keys.items()), sorted(graph.output_channels)])),
                spans=facts_of(routers, reducers)["spans"],
            )
        self._add(unit, node, path, [*body.reached, *routers.reached], above)

    def _function(self, thing: Any, path: str, node: str, above: tuple[Any, ...]) -> list[str]:
        is_tool = is_a(thing, "BaseTool")
        subject = thing if is_tool else thing.func
        if (path, id(subject)) not in self._found:
            code = Collector(subject, apart=True)
            unit = Unit(
                id="",
                kind="tool" if is_tool else "call",
                path=path,
                name=thing.name if is_tool else getattr(subject, "__name__", "task"),
                body=code.fingerprint,
                shown=shown_to_models(thing) if is_tool else "",
                takes_state=is_tool and takes_state(thing),
                **facts_of(code),
            )
            self._add(unit, subject, path, code.reached, (*above, thing), node)
        return self._found[path, id(subject)][1]

    def _add(
        self, unit: Unit, thing: Any, path: str, reached: list[Any], above: tuple[Any, ...], node: str | None = None
    ) -> None:
        """Give the unit an id, and add the subgraphs, tools and `@task`s it reaches. `node` is where a tool runs."""
        stem = f"{unit.kind} {path}|{unit.name}"
        unit_id = next(name for n in range(len(self.all) + 1) if (name := f"{stem} {n}") not in self.all)
        ids = [unit_id]
        self.all[unit_id], self._found[path, id(thing)] = unit, (thing, ids)
        self._anywhere.setdefault(id(thing), unit_id)
        # A model node only shows its tools to the model.
        only_shows = unit.kind == "node" and not unit.runs_tools and not unit.spans
        for one in reached:
            if any(one is outer for outer in above):
                continue
            if is_a(one, "Pregel"):
                ids += self._graph(one, "|".join(filter(None, [path, node or unit.name])), above)
            elif not (only_shows and is_a(one, "BaseTool") and unit.name in ("model", "agent")):
                ids += self._function(one, path, node or unit.name, above)
        self.all[unit_id] = replace(unit, id=unit_id, inside=tuple(dict.fromkeys(ids[1:])))


def _pauses(graph: Any, name: str) -> str:
    gates = {"before": graph.interrupt_before_nodes, "after": graph.interrupt_after_nodes}
    return " and ".join(when for when, nodes in gates.items() if name != START and (nodes == "*" or name in nodes))


def _state_keys(builder: Any) -> dict[str, StateKey]:
    classes = [schema for schema in builder.schemas if isinstance(schema, type) and not issubclass(schema, dict)]
    members = (member for schema in classes for member in vars(schema).values())
    functions = [getattr(member, "__func__", None) or getattr(member, "fget", member) for member in members]
    methods = fingerprint([function for function in functions if is_own_function(function)])
    keys = {}
    for name, channel in builder.channels.items():
        kind = type(channel).__name__
        reducer = _reducer_of(channel)
        built_in = getattr(reducer, "__name__", "") if inspect.isbuiltin(reducer) else ""
        keys[name] = StateKey(
            reducer="" if kind == "LastValue" else checksum(kind + built_in + fingerprint(reducer)),
            default=checksum(methods + fingerprint([_default(schema, name) for schema in classes])),
            stored=kind != "UntrackedValue",
            returned=name in builder.schemas[builder.output_schema],
            start=(channel.value,) if type(getattr(channel, "value", None)) in (list, dict, str, int, float) else (),
        )
    return keys


def _reducer_of(channel: Any) -> Any:
    return getattr(channel, "operator", None) or getattr(channel, "reducer", None)


def _default(schema: Any, name: str) -> Any:
    field = getattr(schema, "model_fields", {}).get(name)
    if field is None and dataclasses.is_dataclass(schema):
        field = next((one for one in dataclasses.fields(schema) if one.name == name), None)
    return field and [field.default, field.default_factory]
