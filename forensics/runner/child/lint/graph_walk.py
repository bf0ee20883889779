"""Go through a graph and its subgraphs, and read each node, router, tool and middleware hook."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..schema import fields, injection, schemas
from ..schema.agents import recipe
from ..schema.schemas import Facts
from ..schema.source import definition, innermost, is_a, peek, wrapped_by_library
from .keys import KeyUses, Send
from .reader import RUNS_OTHER_CODE, Reader, callables, parts_of
from .values import UNKNOWN, Call, Given, Keyed, Known, Place, Value

_NODE_HOOKS = ("before_agent", "before_model", "after_model", "after_agent")
_WRAP_HOOKS = {"wrap_model_call": "model", "wrap_tool_call": "tools"}


@dataclass(frozen=True)
class Site:
    """Where a piece of code runs."""

    graph: Any
    path: str
    above: tuple[Any, ...]  # the graphs and tools that led here, to stop at a cycle
    node: str = ""
    state: Any = None  # the schema of the state that it is given

    def at(self, node: str, state: Any = None) -> "Site":
        builder = self.graph.builder
        default = builder.nodes[node].input_schema if node in builder.nodes else builder.state_schema
        return replace(self, node=node, state=state or default)


class GraphWalk:
    def __init__(self, graph: Any) -> None:
        self.schemas: dict[str, Facts] = {}
        self.code: dict[tuple[Any, ...], Facts] = {}
        self.remarks: list[str] = []
        self._classes: list[Any] = []  # those that some graph or tool makes use of
        self._sends: list[tuple[str, Send]] = []
        self._visited: set[tuple[int, str]] = set()
        self._graph(graph, "", ())
        for schema in self.schemas.values():
            schema["unused_schemas"] = schemas.unused_schemas(schema, self._classes)
        for code in self.code.values():
            if code["kind"] != "router":  # a router reads the channels, and not its node's payload
                self._add_sends(code)

    def _graph(self, graph: Any, path: str, above: tuple[Any, ...]) -> None:
        builder = getattr(graph, "builder", None)
        if any(graph is outer for outer in above) or (id(builder or graph), path) in self._visited:
            return
        self._visited.add((id(builder or graph), path))
        schema = schemas.describe_schema(graph, path)
        self.remarks += schemas.remarks(graph, schema)
        if self.schemas.setdefault(path, schema) is not schema:
            schemas.merge(self.schemas[path], schema)
        site = Site(graph, path, (*above, graph))
        if builder:
            self._state_graph(site)
        else:  # the functional API has no keys, but its code runs again on every resume, as a node's does
            for name, node in graph.nodes.items():
                self._runnable(node.bound, name, "entrypoint", replace(site, node=name))

    def _state_graph(self, site: Site) -> None:
        graph = site.graph
        self._classes += filter(None, [*schemas.declaring_classes(graph), schemas.context_class(graph)])
        hook_nodes = self._middleware(site)
        self._react_agent(site)
        for name, spec in graph.builder.nodes.items():
            if name not in hook_nodes:
                self._runnable(spec.runnable, name, "node", site.at(name))
            for subgraph in getattr(graph.nodes.get(name), "subgraphs", ()):
                self._follow(subgraph, site.at(name))
        for start, branches in graph.builder.branches.items():
            for name, branch in branches.items():
                self._runnable(branch.path, name, "router", site.at(start, branch.input_schema))

    def _middleware(self, site: Site) -> set[str]:
        """Read the hooks given to `create_agent`, and return the names of their nodes."""
        covered = set()
        for middleware in recipe(site.graph).get("middleware") or ():
            if type(middleware).__name__ == "StateGuardMiddleware":  # ours, even when copied into the project
                continue
            for hook in (*_NODE_HOOKS, *_WRAP_HOOKS):
                covered.add(name := f"{middleware.name}.{hook}")
                found = (_users_hook(peek(middleware, variant)) for variant in (hook, f"a{hook}"))
                self._hook(list(filter(None, found)), name, hook, site.at(_WRAP_HOOKS.get(hook, name)))
        return covered

    def _react_agent(self, site: Site) -> None:
        made = recipe(site.graph)
        for part in ("prompt", "model") if made.get("maker") == "create_react_agent" else ():
            if callable(function := made.get(part)) and not is_a(function, "Runnable"):
                self._hook([function], f"{getattr(function, '__name__', 'agent')}.{part}", part, site.at("agent"))

    def _hook(self, functions: list[Any], name: str, hook: str, site: Site) -> None:
        def read(uses: KeyUses, place: Place) -> None:
            reader = Reader(uses, wraps_tool=hook == "wrap_tool_call")
            given: list[Value] = [Given("request"), Given("handler")]
            if hook not in _WRAP_HOOKS:
                given = [uses.state] if hook == "prompt" else [uses.state, Given("runtime")]
            for function in functions:
                result = reader.call(Known(function), Call(place, positional=given))
                uses.returned(result, place, is_update=hook in _NODE_HOOKS)

        self._read(functions, name, "middleware", site, read)

    def _runnable(self, runnable: Any, name: str, kind: str, site: Site) -> None:
        def read(uses: KeyUses, place: Place) -> None:
            given = UNKNOWN if kind == "entrypoint" else uses.state
            result = Reader(uses).invoke(runnable, given, Call(place, "a runnable"))
            if kind == "node":
                uses.returned(result, place, is_update=True)
                uses.conduct.returned(result)

        functions = []
        for part in _single_runnables(runnable):
            if is_a(part, *RUNS_OTHER_CODE):
                self._follow(part, site)
            else:
                functions += callables(part)
        if kind == "router":
            name = getattr(_first_own(functions), "__name__", name)
        self._read(functions, name, kind, site, read)

    def _follow(self, target: Any, site: Site) -> None:
        """Read a subgraph or a ToolNode."""
        if is_a(target, "Pregel"):
            self._graph(target, f"{site.path}|{site.node}" if site.path else site.node, site.above)
            return
        for tool in target.tools_by_name.values():
            self._tool_in_node(tool, target, site)
        wrappers = [peek(target, name) for name in ("_wrap_tool_call", "_awrap_tool_call")]
        if not recipe(site.graph) and (own := [each for each in wrappers if callable(each) and innermost(each)]):
            self._hook(own, f"{innermost(own[0]).__name__}.wrap_tool_call", "wrap_tool_call", site)

    def _tool_in_node(self, tool: Any, node: Any, site: Site) -> None:
        """Read a tool as its ToolNode calls it: with the model's arguments, and those that the node injects."""
        wishes = injection.injected(node, tool)

        def arguments(reader: Reader, place: Place) -> Call:
            named = {name: UNKNOWN for name in injection.model_arguments(tool) if name not in wishes}
            injected = {name: reader.injected(wish, place) for name, wish in wishes.items()}
            named |= {name: value for name, value in injected.items() if injection.survives(tool, name)}
            return Call(place, named=named, incomplete=not injection.can_ask(node), forwarded=True)

        def blame(name: str) -> Facts:
            return {"hides_runtime": injection.why_withheld(tool, name, was_injected=name in wishes)}

        self._tool(tool, site, arguments, blame, can_route=not tool.return_direct)

    def _tool_called_by(self, caller: str, state: Keyed, tool: Any, call: Call, site: Site) -> None:
        def arguments(reader: Reader, place: Place) -> Call:
            # The tool's uses are recorded apart from its caller's, so it gets a state of its own.
            named = {name: reader.uses.state if value is state else value for name, value in call.named.items()}
            return replace(call, place=place, named=named)

        def blame(name: str) -> Facts:
            why = f"`{caller}` invokes it directly, without `{name}`, and only a ToolNode injects that"
            return {"hides_runtime": why, "invoked_by": caller}

        self._tool(tool, site, arguments, blame, can_route=False)

    def _tool(
        self,
        tool: Any,
        site: Site,
        arguments: Callable[[Reader, Place], Call],
        blame: Callable[[str], Facts],
        *,
        can_route: bool,
    ) -> None:
        """Read a tool. `blame` says why a parameter that asks for the runtime or state gets nothing."""

        def read(uses: KeyUses, place: Place) -> Facts | None:
            reader = Reader(uses)
            call = arguments(reader, place)
            for function in injection.functions(tool):
                result = reader.call(Known(function), call)
                uses.returned(result, place, is_update=False)
                if can_route:
                    uses.conduct.returned(result)
            return blame(uses.withheld[0]) if uses.withheld else None

        if not any(tool is outer for outer in site.above):
            self._classes += [kind for kind in (tool.args_schema, type(tool)) if isinstance(kind, type)]
            self._read(injection.functions(tool), tool.name, "tool", replace(site, above=(*site.above, tool)), read)

    def _read(
        self, functions: list[Any], name: str, kind: str, site: Site, read: Callable[[KeyUses, Place], Facts | None]
    ) -> None:
        """Describe one piece of code as a `facts.Code`, unless it is all a library's. `read` may add fields."""
        if (function := _first_own(functions)) is None:
            return
        place = function.__code__.co_filename, getattr(definition(function), "lineno", function.__code__.co_firstlineno)
        uses, more = KeyUses(fields.plain(site.state), schemas.context_class(site.graph)), None
        try:
            more = read(uses, place)
            uses.finish()
        except Exception as error:  # one odd function must not cost the user the rest of the description
            uses = KeyUses(None, None)
            uses.note(f"could not be read: {type(error).__name__}", place)
        found = {"name": name, "kind": kind, "file": place[0], "line": place[1], **_facts(uses, site)}
        # A tool can be met twice: in the ToolNode, and called by another tool.
        kept = self.code.setdefault((site.path, site.node, kind, name, place), found)
        kept["accesses"] += [access for access in found["accesses"] if access not in kept["accesses"]]
        if more and "hides_runtime" not in kept:
            kept.update(more)
        self._follow_calls(name, uses, site)

    def _follow_calls(self, caller: str, uses: KeyUses, site: Site) -> None:
        self._sends += [(site.path.rpartition("|")[0] if send.to_parent else site.path, send) for send in uses.sends]
        for target, call in {(id(target), *call.named): (target, call) for target, call in uses.invoked}.values():
            if is_a(target, "BaseTool"):
                self._tool_called_by(caller, uses.state, target, call, site)
            else:
                self._follow(target, site)

    def _add_sends(self, code: Facts) -> None:
        here = [send for path, send in self._sends if path == code["path"]]
        if aimed := [send for send in here if not send.nodes or code["node"] in send.nodes]:
            code["sent"] = list(dict.fromkeys(key for send in aimed for key in send.keys))


def _facts(uses: KeyUses, site: Site) -> Facts:
    builder = getattr(site.graph, "builder", None)
    channels = builder.channels if builder else {}
    has_keys = builder and "__root__" not in channels
    given = builder.schemas.get(site.state, channels) if builder else channels
    return {
        "path": site.path,
        "node": site.node,
        "accesses": [
            {"scope": scope, "key": key, "mode": mode, "file": file, "line": line, "to_parent": to_parent}
            for scope, key, mode, (file, line), to_parent in uses.accesses
            if has_keys or to_parent or scope != "state"
        ],
        "unknown": list(uses.unknown),
        "receives": None if channels.keys() <= given.keys() else list(given),
        **uses.conduct.facts(),
    }


def _first_own(functions: list[Any]) -> Any:
    return next(filter(None, map(innermost, functions)), None)


def _single_runnables(runnable: Any) -> list[Any]:
    return [single for part in parts_of(runnable) for single in _single_runnables(part)] or [runnable]


def _users_hook(method: Any) -> Any:
    """Return the user's own method, or the function that a decorator such as @before_model made into one."""
    function = getattr(method, "__func__", None)
    if function is None or innermost(function, closures=False):
        return method if callable(method) else None
    return wrapped_by_library(function)
