"""A graph's keys, nodes and edges, in the shape of `facts.Schema`."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import typing_extensions

from ..loading import project
from . import fields, keeping
from .agents import recipe
from .source import is_a, is_own_class

Facts = dict[str, Any]


def declaring_classes(graph: Any) -> list[Any]:
    """The classes that declare its keys, the one that has the last word first."""
    builder, made = graph.builder, recipe(graph)
    found = [builder.state_schema, builder.input_schema, *builder.schemas]
    if made.get("maker") == "create_agent":
        extras = [middleware.state_schema for middleware in reversed(list(made.get("middleware") or ()))]
        found = [made.get("state_schema") or made["default_state"], *extras, *found]
    return [fields.plain(kind) for kind in found if isinstance(fields.plain(kind), type)]


def context_class(graph: Any) -> Any:
    return fields.plain(getattr(graph, "context_schema", None))


def describe_schema(graph: Any, path: str) -> Facts:
    context = context_class(graph)
    facts: Facts = {
        "path": path,
        "name": graph.name,
        "nodes": [name for name in graph.nodes if name != "__start__"],
        "keys": {},
        "context_type": getattr(context, "__name__", None),
        "context_keys": list(fields.hints(context)) if context else [],
        "keyless": True,
        "forgets": graph.checkpointer is False,
    }
    builder = getattr(graph, "builder", None)
    if builder is None:
        return facts
    classes = declaring_classes(graph)
    facts["name"] = classes[0].__name__ if classes else str(builder.state_schema)
    facts["breakpoints"] = _breakpoints(graph, facts["nodes"])
    facts.update(_routing(graph))
    facts["validation"] = _validation(builder)
    if "__root__" not in builder.channels:
        declared = [(kind, fields.hints(kind)) for kind in dict.fromkeys(classes)]
        names = (*builder.channels, *builder.managed)
        facts.update(keys={name: _key(builder, name, declared) for name in names}, keyless=False)
    return facts


def _routing(graph: Any) -> Facts:
    builder = graph.builder
    runnables = (node.runnable for node in builder.nodes.values())
    return {
        "fixed_edges": _fixed_edges(graph),
        "routed": [str.__str__(name) for name, branches in builder.branches.items() if branches],
        "destinations": {name: list(node.ends) for name, node in builder.nodes.items() if node.ends},
        "tools": [name for node in runnables if is_a(node, "ToolNode", "_ToolNode") for name in node.tools_by_name],
    }


def _fixed_edges(graph: Any) -> list[tuple[str, str]]:
    deferred = {name for name, node in graph.builder.nodes.items() if getattr(node, "defer", False)}
    fixed = {(start, end) for start, end in graph.builder.edges if end != "__end__" and end not in deferred}
    if made := recipe(graph):  # its router goes back to the model, whatever a tool returns
        fixed.add(("tools", "model" if made["maker"] == "create_agent" else "agent"))
    return sorted((str.__str__(start), str.__str__(end)) for start, end in fixed)  # a name may be a str enum


def _validation(builder: Any) -> Facts:
    given = {name: fields.plain(node.input_schema) for name, node in builder.nodes.items()}
    demands = {kind: keeping.validation(kind) for kind in set(given.values())}
    return {name: demands[kind] for name, kind in given.items() if demands[kind]}


def _breakpoints(graph: Any, nodes: list[str]) -> list[str]:
    """Return the nodes that the graph was compiled to pause before."""
    given = (graph.interrupt_before_nodes, graph.interrupt_after_nodes)
    before, after = (nodes if chosen == "*" else chosen for chosen in given)
    return sorted({*before, *(str.__str__(end) for start in after for end in _successors(graph.builder, start))})


def _successors(builder: Any, node: str) -> list[str]:
    found = [end for start, end in builder.edges if start == node]
    found += [end for starts, end in builder.waiting_edges if node in starts]
    for branch in builder.branches.get(node, {}).values():
        found += branch.ends.values() if branch.ends else builder.nodes  # a router that lists none may choose any
    return [*found, *(builder.nodes[node].ends or ())]


def _key(builder: Any, name: str, declared: list[tuple[Any, dict[str, Any]]]) -> Facts:
    owner, hint = next(((kind, hints[name]) for kind, hints in declared if name in hints), (None, Any))
    channel, reducer = _channel(builder.channels.get(name))
    in_input = channel != "managed" and name in builder.schemas[builder.input_schema]
    return {
        "name": name,
        "type": fields.type_text(hint),
        "json_types": fields.json_types(hint),
        "required": bool(owner) and not reducer and channel != "managed" and fields.is_required(owner, name, hint),
        "reducer": reducer,
        "channel": channel,
        "in_input": in_input,
        "private": not in_input and any(is_a(marker, "OmitFromSchema") for marker in fields.peel(hint)[1]),
        "builtin": not owner or not fields.is_users(owner, name),
        "ignored_default": keeping.ignored_default(owner, name, builder.channels.get(name)),
        **keeping.fragile_class(name, fields.type_text(hint), builder.channels.get(name)),
        **keeping.delta_reducer(builder.channels.get(name)),
    }


def _channel(channel: Any) -> tuple[str, str | None]:
    if channel is None:
        return "managed", None
    if is_a(channel, "DeltaChannel", "TranscriptChannel"):
        return "delta", _function_name(getattr(channel, "reducer", channel))
    if is_a(channel, "BinaryOperatorAggregate"):
        return "reducer", _function_name(channel.operator)
    if is_a(channel, "Topic"):
        return "reducer" if channel.accumulate else "ephemeral", "Topic"
    if is_a(channel, "EphemeralValue", "AnyValue"):
        return "ephemeral", None
    if is_a(channel, "UntrackedValue"):
        return "untracked", None
    is_plain = is_a(channel, "LastValue", "LastValueAfterFinish")
    return ("plain", None) if is_plain else ("reducer", type(channel).__name__)


def _function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None)
    if module == "langgraph.graph.message" and name.startswith("_add_messages"):
        return "add_messages"
    return f"operator.{name}" if module == "_operator" else name


def merge(first: Facts, second: Facts) -> None:
    """Fold a second subgraph at the same path into the first. A key is required only if both require it."""
    for name, key in {**second["keys"], **first["keys"]}.items():
        both = [schema["keys"].get(name, {}) for schema in (first, second)]
        first["keys"][name] = {
            **key,
            "required": all(each.get("required") for each in both),
            "in_input": any(each.get("in_input") for each in both),
            "json_types": key["json_types"] if all(each.get("type") in (None, key["type"]) for each in both) else (),
        }
    first["name"] = " / ".join(dict.fromkeys([*first["name"].split(" / "), second["name"]]))
    first["context_type"] = first["context_type"] or second["context_type"]
    first["keyless"] |= second["keyless"]
    for field in ("nodes", "context_keys"):
        first[field] = list(dict.fromkeys([*first[field], *second[field]]))


def unused_schemas(schema: Facts, used: list[Any]) -> dict[str, str]:
    """For each key that the graph lacks, name a class of the user's that declares it and that nothing is given."""
    taken = list(used)
    for kind in taken:  # grows as it goes, to take in the bases of bases
        taken += [base for base in fields.bases(kind) if base not in taken]
    value_types = set(re.findall(r"\w+", " ".join(key["type"] for key in schema["keys"].values())))
    spare = [kind for kind in _own_schema_classes() if kind not in taken and kind.__name__ not in value_types]
    return {key: name for key, name in _declared_by_likeliest(spare, schema).items() if key not in schema["keys"]}


def _own_schema_classes() -> Iterator[type]:
    for module in project.modules():
        for kind in list(vars(module).values()):
            if is_own_class(kind) and (typing_extensions.is_typeddict(kind) or fields.is_record(kind)):
                if not any(base.__name__ == "Serializable" for base in kind.__mro__):  # a chat model, tool or message
                    yield kind


def _declared_by_likeliest(classes: list[type], schema: Facts) -> dict[str, str]:
    """For each key of these classes, name the one that looks most like the graph's state."""
    ranked = []
    for kind in classes:
        keys = fields.hints(kind)
        likeness = len(keys.keys() & schema["keys"].keys()) + ("state" in kind.__name__.lower())
        # Most models are arguments, replies or tools, so one must look like a state to count.
        if likeness or typing_extensions.is_typeddict(kind):
            ranked.append((likeness, kind.__name__, list(keys)))
    return {key: name for _, name, keys in sorted(ranked) for key in keys}


def remarks(graph: Any, schema: Facts) -> list[str]:
    where = f"The subgraph at `{schema['path']}`" if schema["path"] else "The graph"
    if not hasattr(graph, "builder"):
        return [f"{where} was not built with StateGraph, so its keys and code were not read."]
    if schema["keyless"]:
        return [f"{where} keeps its state as one value, so it declares no keys and its state reads are not listed."]
    made = recipe(graph)
    state = made.get("state_schema")
    if made.get("maker") != "create_agent" or not state:
        return []
    if not schema["keys"].get("messages", {}).get("reducer"):
        harm = "`messages` has no reducer, and each step replaces the conversation"
        harm = harm if "messages" in schema["keys"] else "there is no `messages` key"
    elif missing := [f"`{key}`" for key in fields.hints(made["default_state"]) if key not in schema["keys"]]:
        harm = f"the agent lacks {' and '.join(missing)}"
    else:
        return []
    name = schema["name"]
    return [f"`{name}` replaces AgentState instead of extending it, so {harm}. Declare it as `{name}(AgentState)`."]
