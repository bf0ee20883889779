"""Guards that keep a missing-state bug fixed, for use inside a LangGraph agent.

This file stands alone: import it, or copy it into your project. It needs Python 3.10+ and langchain 1.0+.
Errors and log records name keys and types, never values.
"""

import dataclasses
import difflib
import functools
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib import metadata
from typing import Annotated, Any, get_args, get_origin, overload

from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, tool
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.managed.base import is_managed_value
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import NotRequired, ReadOnly, Required, get_type_hints, is_typeddict

__all__ = [
    "MissingRuntimeState",
    "ProbeResult",
    "StateGuardMiddleware",
    "aprobe_tool",
    "build_initial_state",
    "log_contract",
    "probe_tool",
    "require_state",
    "runtime_probe",
]

logger = logging.getLogger(__name__)


class MissingRuntimeState(RuntimeError):
    """The state contract was broken. `keys` lists the keys concerned.

    The text starts with `code`: `missing_runtime_state`, `undeclared_state_key` or `missing_runtime`.
    `forensics check` looks for that text in a database, so keep it if you edit a copy.
    It is not a KeyError, so that an old `except KeyError` cannot hide it.
    """

    def __init__(self, message: str, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.code = message.partition(":")[0]
        self.keys = tuple(keys)


def _error(code: str, keys: Iterable[str], advice: str = "") -> MissingRuntimeState:
    keys = tuple(keys)
    return MissingRuntimeState(f"{code}: {', '.join(keys)}" + (f" ({advice})" if advice else ""), keys)


# At ingress


def build_initial_state(
    schema: Any, values: Mapping[str, Any] | None = None, /, *, required: Iterable[str] | None = None, **more: Any
) -> dict[str, Any]:
    """Return `values` and `more` as a graph's input, or raise if a key is missing or would be dropped.

    `schema` is a TypedDict, Pydantic model, dataclass or graph. `required` replaces the schema's own
    idea of which keys must be sent. Defaults are not filled in: on a later turn they would overwrite state.
    """
    state = {**(values or {}), **more}
    fields = _input_fields(schema)
    if required is None:
        needed = [key for key, field in fields.items() if field.required]
        nullable = {key for key, field in fields.items() if field.nullable}
    else:
        needed, nullable = [required] if isinstance(required, str) else list(required), set()
    _refuse_undeclared([*state, *needed], fields)
    if missing := [key for key in needed if key not in state or (state[key] is None and key not in nullable)]:
        raise _error("missing_runtime_state", missing)
    return state


def _refuse_undeclared(keys: Iterable[str], declared: Mapping[str, Any]) -> None:
    if undeclared := [str(key) for key in dict.fromkeys(keys) if key not in declared]:
        near = [match for key in undeclared for match in difflib.get_close_matches(key, declared, n=1, cutoff=0.8)]
        advice = f"did you mean {', '.join(near)}?" if near else "declare it in the state schema"
        raise _error("undeclared_state_key", undeclared, f"the graph would drop this input; {advice}")


@dataclasses.dataclass(frozen=True)
class _Field:
    required: bool
    nullable: bool


def _input_fields(schema: Any) -> dict[str, _Field]:
    """Return the keys that a graph with this schema accepts as input."""
    if not isinstance(schema, type):
        builder = getattr(schema, "builder", schema)
        schema = getattr(builder, "input_schema", None) or get_origin(schema) or schema
    declared = _declared_keys(schema)
    hints = get_type_hints(schema, include_extras=True)
    fields = {}
    for key, required in declared.items():
        kind, marks = _unwrap(hints[key])
        if not any(map(_keeps_out_of_input, marks)):
            nullable = kind is Any or type(None) in (kind, *_union_members(kind))
            fields[key] = _Field(_is_required(marks, by_class=required), nullable)
    return fields


def _declared_keys(schema: Any) -> dict[str, bool]:
    """Return each key of the class, and whether the class says that it is required."""
    if is_typeddict(schema):
        return {key: key in schema.__required_keys__ for key in schema.__annotations__}
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return {key: field.is_required() for key, field in schema.model_fields.items()}
    if dataclasses.is_dataclass(schema):
        return {f.name: f.default is f.default_factory is dataclasses.MISSING for f in dataclasses.fields(schema)}
    name = getattr(schema, "__name__", type(schema).__name__)
    raise TypeError(f"Cannot read state keys from {name}. Pass a TypedDict, Pydantic model, dataclass or graph.")


def _keeps_out_of_input(mark: Any) -> bool:
    return is_managed_value(mark) or (type(mark).__name__ == "OmitFromSchema" and mark.input)


def _is_required(marks: list[Any], *, by_class: bool) -> bool:
    """Postponed annotations hide NotRequired from the class, so the marks have the last word."""
    if any(mark is Required for mark in marks):
        return True
    # As in LangGraph, only the last mark can be a reducer. A reducer's channel starts out empty.
    has_reducer = any(isinstance(mark, BaseChannel) or callable(mark) for mark in marks[-1:])
    return by_class and not has_reducer and not any(mark is NotRequired for mark in marks)


def _unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """Split a hint into its bare type and its marks: qualifiers first, then Annotated metadata."""
    qualifiers: list[Any] = []
    extras: list[Any] = []
    while (origin := get_origin(hint)) in (Annotated, Required, NotRequired, ReadOnly):
        hint, *rest = get_args(hint)
        extras += rest
        if origin in (Required, NotRequired):
            qualifiers.append(origin)
    return hint, qualifiers + extras


def _union_members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if getattr(get_origin(kind), "__name__", "") in ("Union", "UnionType") else ()


# Inside a tool


@overload
def require_state(runtime: Any, key: str, /, *, allow_none: bool = False) -> Any: ...
@overload
def require_state(runtime: Any, key: str, key2: str, /, *keys: str, allow_none: bool = False) -> tuple[Any, ...]: ...
def require_state(runtime: Any, /, *keys: str, allow_none: bool = False) -> Any:
    """Return the value of one state key, or a tuple for several; raise naming every key that is absent or None.

    `runtime` is a ToolRuntime, a middleware request, or the state itself.
    """
    if not keys:
        raise TypeError("require_state needs at least one key.")
    if runtime is None:
        raise _error("missing_runtime", keys, "the tool got no runtime; check its args_schema and wrappers")
    state = _state_of(runtime)
    absent = object()
    look_up = state.get if isinstance(state, Mapping) else functools.partial(getattr, state)
    found = {key: look_up(key, absent) for key in keys}
    if missing := [key for key, value in found.items() if value is absent or (value is None and not allow_none)]:
        raise _error("missing_runtime_state", missing)
    return found[keys[0]] if len(keys) == 1 else tuple(found[key] for key in keys)


def _state_of(holder: Any) -> Any:
    if isinstance(holder, Runtime):
        raise TypeError("A node's Runtime holds no state. Pass the node's state argument.")
    if isinstance(holder, Mapping | BaseModel):
        return holder
    # A dataclass state may have a field of its own called `state`, such as part of an address.
    inner = getattr(holder, "state", None)
    return inner if isinstance(inner, Mapping | BaseModel) or dataclasses.is_dataclass(inner) else holder


class StateGuardMiddleware(AgentMiddleware[Any, Any]):
    """Logs each tool call's contract, and turns MissingRuntimeState into an error ToolMessage.

    The call then has an answer, so the thread stays usable. Every other error passes through.
    """

    def __init__(self, *, entry_point: str | None = None) -> None:
        super().__init__()
        self.entry_point = entry_point

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        log_contract(request.runtime, request.tool_call["name"], entry_point=self.entry_point)
        try:
            return handler(request)
        except MissingRuntimeState as error:
            return self._answer(request, error)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        log_contract(request.runtime, request.tool_call["name"], entry_point=self.entry_point)
        try:
            return await handler(request)
        except MissingRuntimeState as error:
            return self._answer(request, error)

    def _answer(self, request: Any, error: MissingRuntimeState) -> ToolMessage:
        call = request.tool_call
        contract = _contract(request.runtime, call["name"], self.entry_point)
        logger.warning("%s %s", error, json.dumps(contract), extra={"state_contract": contract})
        content = f"{error} (run {contract['run_id'] or 'unknown'})"
        return ToolMessage(content, tool_call_id=call["id"], name=call["name"], status="error")


def log_contract(runtime: Any, tool_name: str, *, entry_point: str | None = None) -> None:
    """Log at INFO what a tool call was given. The record's `state_contract` attribute has the same fields."""
    if logger.isEnabledFor(logging.INFO):
        contract = _contract(runtime, tool_name, entry_point)
        logger.info("tool_contract %s", json.dumps(contract), extra={"state_contract": contract})


def _contract(runtime: Any, tool_name: str, entry_point: str | None) -> dict[str, Any]:
    config = getattr(runtime, "config", None) or {}
    labels = {**config.get("metadata", {}), **config.get("configurable", {})}
    run_id = (
        getattr(getattr(runtime, "execution_info", None), "run_id", None)
        or labels.get("run_id")
        # When the caller named no run, the tool node's own run is what a trace can be searched for.
        or getattr(config.get("callbacks"), "parent_run_id", None)
    )
    ids = {
        "tool": tool_name,
        "tool_call_id": getattr(runtime, "tool_call_id", None),
        "thread_id": labels.get("thread_id"),
        "run_id": run_id,
        "entry_point": labels.get("entry_point", entry_point),
    }
    named = {name: None if value is None else str(value) for name, value in ids.items()}
    return {**named, **_shape(runtime), "versions": dict(_versions())}


def _shape(runtime: Any) -> dict[str, Any]:
    state, context = getattr(runtime, "state", None), getattr(runtime, "context", None)
    keys: Iterable[Any] = ()
    if isinstance(state, Mapping):
        keys = state
    elif isinstance(state, BaseModel):
        keys = type(state).model_fields
    elif dataclasses.is_dataclass(state):
        keys = [field.name for field in dataclasses.fields(state)]
    return {"state_keys": sorted(map(str, keys)), "context_type": None if context is None else type(context).__name__}


@functools.cache
def _versions() -> dict[str, str | None]:
    def version(package: str) -> str | None:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    return {name: version(name) for name in ("langchain", "langchain-core", "langgraph", "langgraph-prebuilt")}


# In tests


@tool
def runtime_probe(runtime: ToolRuntime[Any, Any]) -> str:
    """Report which state keys, which type of context, and whether a tool call id reach a tool."""
    return json.dumps({**_shape(runtime), "has_tool_call_id": bool(runtime.tool_call_id)})


@dataclasses.dataclass(frozen=True)
class ProbeResult:
    """The tool's answer, and the state once its updates were applied."""

    message: ToolMessage
    state: dict[str, Any]

    @property
    def report(self) -> Any:
        """The answer parsed as JSON, which is how `runtime_probe` replies."""
        return json.loads(str(self.message.content))


def probe_tool(
    graph: Any,
    tool: BaseTool | str = runtime_probe,
    args: Mapping[str, Any] | None = None,
    *,
    state: Mapping[str, Any] | None = None,
    context: Any = None,
    config: RunnableConfig | None = None,
    resume: Any = None,
    model_node: str | None = None,
) -> ProbeResult:
    """Send `state` into a compiled graph, make one synthetic call to `tool`, and stop after it.

    The input schema, edges, middleware and tool are the real ones, and their errors propagate. No model is
    called and the graph's checkpointer is not touched. `resume` answers an interrupt, such as an approval.
    """
    probe = _Probe(graph, tool, args, state, config, model_node)
    probe.graph.invoke(probe.input, probe.config, context=context)
    if resume is not None and probe.answer() is None:
        probe.graph.invoke(Command(resume=resume), probe.config, context=context)
    return probe.result()


async def aprobe_tool(
    graph: Any,
    tool: BaseTool | str = runtime_probe,
    args: Mapping[str, Any] | None = None,
    *,
    state: Mapping[str, Any] | None = None,
    context: Any = None,
    config: RunnableConfig | None = None,
    resume: Any = None,
    model_node: str | None = None,
) -> ProbeResult:
    """`probe_tool` for graphs with async tools, nodes or middleware."""
    probe = _Probe(graph, tool, args, state, config, model_node)
    await probe.graph.ainvoke(probe.input, probe.config, context=context)
    if resume is not None and probe.answer() is None:
        await probe.graph.ainvoke(Command(resume=resume), probe.config, context=context)
    return probe.result()


class _Probe:
    """A copy of a graph whose model node asks for one tool call."""

    def __init__(
        self,
        graph: Any,
        tool: BaseTool | str,
        args: Mapping[str, Any] | None,
        state: Mapping[str, Any] | None,
        config: RunnableConfig | None,
        model_node: str | None,
    ) -> None:
        name = tool if isinstance(tool, str) else tool.name
        self.call = {"name": name, "args": dict(args or {}), "id": f"probe-{uuid.uuid4().hex[:12]}"}
        self.asked = False

        tools_at, tools = _tool_node(graph, tool)
        model_at = _model_node(graph, tools_at, model_node)
        # A model node with no edges out of it routes by returning a Command.
        routed = model_at in graph.builder.branches or any(start == model_at for start, _ in graph.builder.edges)
        self.goto = [] if routed else [tools_at]
        self.messages_key: str = _options_of(tools)["messages_key"]

        nodes = dict(graph.nodes)
        nodes[tools_at] = nodes[tools_at].copy({"bound": tools})
        nodes[model_at] = nodes[model_at].copy({"bound": RunnableLambda(self.ask)})
        stops = {"interrupt_before_nodes": [], "interrupt_after_nodes": [tools_at]}
        self.graph = graph.copy({"nodes": nodes, "checkpointer": InMemorySaver(), "cache": None, **stops})
        self.input = {self.messages_key: [HumanMessage(f"Call {name}.")], **(state or {})}
        self.config = merge_configs({"configurable": {"thread_id": "probe"}, "callbacks": [_NoModel()]}, config)

    def ask(self, _state: Any) -> Command[Any]:
        if self.asked:  # middleware answered the call itself and came back for another
            raise GraphInterrupt
        self.asked = True
        return Command(update={self.messages_key: [AIMessage("", tool_calls=[self.call])]}, goto=self.goto)

    def answer(self) -> ToolMessage | None:
        messages = self.graph.get_state(self.config).values.get(self.messages_key, [])
        return next((m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == self.call["id"]), None)

    def result(self) -> ProbeResult:
        snapshot, message = self.graph.get_state(self.config), self.answer()
        if message is not None:
            return ProbeResult(message, dict(snapshot.values))
        if paused := [task.name for task in snapshot.tasks if task.interrupts]:
            raise RuntimeError(f"{paused[0]} paused before {self.call['name']} answered. Pass resume= to answer it.")
        raise RuntimeError(f"The graph never reached {self.call['name']}. Pass state= that routes to the model node.")


class _NoModel(BaseCallbackHandler):
    """Stops a model call made anywhere else in the graph, before it is sent."""

    raise_error = True

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError("A probe calls no model, but another node or the tool tried to. Give it a fake model.")

    on_chat_model_start = on_llm_start


def _tool_node(graph: Any, tool: BaseTool | str) -> tuple[str, Any]:
    """The name of the node to run `tool` in, and a ToolNode that has it."""
    nodes = {at: node.bound for at, node in graph.nodes.items() if hasattr(node.bound, "tools_by_name")}
    if not nodes:
        raise ValueError("The graph has no ToolNode. If its tools are in a subgraph, probe the subgraph.")
    name = tool if isinstance(tool, str) else tool.name
    at = next((at for at, node in nodes.items() if name in node.tools_by_name), next(iter(nodes)))
    node = nodes[at]
    if isinstance(tool, str):
        if name not in node.tools_by_name:
            known = sorted(known for each in nodes.values() for known in each.tools_by_name)
            raise ValueError(f"The graph has no tool named {name} (found: {', '.join(known)}).")
    elif node.tools_by_name.get(name) is not tool:
        # A visiting tool gets the same middleware, so production need not offer the probe to its model.
        node = type(node)([*node.tools_by_name.values(), tool], **_options_of(node))
    return at, node


def _options_of(tool_node: Any) -> dict[str, Any]:
    """The options a ToolNode was built with. Some releases keep them under private names."""
    kept = {name.removeprefix("_"): value for name, value in vars(tool_node).items()}
    names = ("handle_tool_errors", "messages_key", "wrap_tool_call", "awrap_tool_call")
    return {name: kept[name] for name in names if name in kept}


def _model_node(graph: Any, tools_at: str, given: str | None) -> str:
    names = [name for name in graph.builder.nodes if name != tools_at]
    if given is None:
        callers = [edge.source for edge in graph.get_graph().edges if edge.target == tools_at]
        guesses = [name for name in ("model", "agent") if name in names] or callers
        given = guesses[0] if len(guesses) == 1 else None
    if given is None or given not in names:
        raise ValueError(f"Pass model_node= to name the node that calls the model (found: {', '.join(names)}).")
    return given
