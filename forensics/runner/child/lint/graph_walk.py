"""Go through a graph and its subgraphs, and read each node, router, tool and middleware hook."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..schema import fields, injection, schemas
from ..schema.agents import recipe
from ..schema.fingerprint import fingerprint
from ..schema.schemas import Facts
from ..schema.source import definition, innermost, is_a, peek, wrapped_by_library
from .key_accesses import KeyAccesses, Sending
from .reader import Reader, callables
from .values import UNKNOWN, Arguments, Holder, Known, Place, Value

_NODE_HOOKS = ("before_agent", "before_model", "after_model", "after_agent")
_WRAP_HOOKS = {"wrap_model_call": "model", "wrap_tool_call": "tools"}


@dataclass(frozen=True)
class Site:
    """Where a piece of code runs."""

    graph: Any
    path: str
    node: str
    state: Any  # the schema of the state that it is given
    above: tuple[Any, ...]  # the graphs and tools that led here, to stop at a cycle


class GraphWalk:
    def __init__(self, graph: Any) -> None:
        self.schemas: dict[str, Facts] = {}
        self.code: dict[tuple[Any, ...], Facts] = {}
        self.remarks: list[str] = []
        self._classes: list[Any] = []  # those that some graph or tool makes use of
        self._sends: list[tuple[str, Sending]] = []
        self._visited: set[tuple[int, str]] = set()
        self._graph(graph, "", ())
        for schema in self.schemas.values():
            schema["unused_schemas"] = schemas.unused_schemas(schema, self._classes)
        self._deliver_sends()

    def _graph(self, graph: Any, path: str, above: tuple[Any, ...]) -> None:
        builder = getattr(graph, "builder", None)
        if any(graph is outer for outer in above) or (id(builder or graph), path) in self._visited:
            return
        self._visited.add((id(builder or graph), path))
        schema = schemas.describe_schema(graph, path)
        self.remarks += schemas.remarks(graph, schema)
        if self.schemas.setdefault(path, schema) is not schema:
            schemas.merge(self.schemas[path], schema)
        if builder is None:
            self._entrypoint(graph, path, above)
            return
        self._classes += filter(None, [*schemas.declaring_classes(graph), schemas.context_class(graph)])

        def site(node: str, state: Any = None) -> Site:
            default = builder.nodes[node].input_schema if node in builder.nodes else builder.state_schema
            return Site(graph, path, node, state or default, (*above, graph))

        hook_nodes = self._prebuilt(graph, site)
        for name, spec in builder.nodes.items():
            if name not in hook_nodes:
                self._runnable(spec.runnable, name, "node", site(name))
            for subgraph in getattr(graph.nodes.get(name), "subgraphs", ()):
                self._follow(subgraph, site(name))
        for start, branches in builder.branches.items():
            for name, branch in branches.items():
                self._runnable(branch.path, name, "router", site(start, branch.input_schema))

    def _entrypoint(self, graph: Any, path: str, above: tuple[Any, ...]) -> None:
        """The functional API has no keys to read, but its code is run again on every resume, as a node's is."""
        for name, node in graph.nodes.items():

            def read(reader: Reader, place: Place, bound: Any = node.bound) -> None:
                reader.invoke(bound, UNKNOWN, place)

            site = Site(graph, path, name, None, (*above, graph))
            self._read(callables(node.bound), [node.bound], name, "entrypoint", site, read)

    def _prebuilt(self, graph: Any, site: Callable[[str], Site]) -> set[str]:
        """Read the functions given to a prebuilt agent, and return the nodes that this has covered."""
        made, covered = recipe(graph), set()
        for middleware in made.get("middleware") or ():
            if type(middleware).__name__ == "StateGuardMiddleware":  # ours, even when copied into the project
                continue
            for hook in (*_NODE_HOOKS, *_WRAP_HOOKS):
                name = f"{middleware.name}.{hook}"
                found = [_users_hook(peek(middleware, variant)) for variant in (hook, f"a{hook}")]
                covered.add(name)
                self._hook([each for each in found if each], name, hook, site(_WRAP_HOOKS.get(hook, name)))
        if made.get("maker") == "create_react_agent":
            for part in ("prompt", "model"):
                function = made.get(part)
                if callable(function) and not is_a(function, "Runnable"):
                    self._hook([function], f"{getattr(function, '__name__', 'agent')}.{part}", part, site("agent"))
        return covered

    def _hook(self, functions: list[Any], name: str, hook: str, site: Site) -> None:
        def read(reader: Reader, place: Place) -> None:
            given: list[Value] = [Holder("request"), Holder("handler")]
            if hook not in _WRAP_HOOKS:
                given = [reader.seen.state] if hook == "prompt" else [reader.seen.state, Holder("runtime")]
            for function in functions:
                result = reader.call(Known(function), Arguments(given), place)
                reader.seen.returned(result, place, dicts_count=hook in _NODE_HOOKS)

        self._read(functions, functions, name, "middleware", site, read, wraps_tool=hook == "wrap_tool_call")

    def _runnable(self, runnable: Any, name: str, kind: str, site: Site) -> None:
        parts = _parts(runnable)
        for part in parts:
            if is_a(part, "Pregel", "ToolNode", "_ToolNode"):
                self._follow(part, site)

        def read(reader: Reader, place: Place) -> None:
            result = reader.invoke(runnable, reader.seen.state, place)
            if kind == "node":
                reader.seen.returned(result, place, dicts_count=True)
                reader.seen.conduct.returned(result)

        functions = [f for part in parts if not is_a(part, "Pregel", "ToolNode", "_ToolNode") for f in callables(part)]
        if kind == "router":
            name = getattr(next(filter(None, map(innermost, functions)), None), "__name__", name)
        self._read(functions, [runnable], name, kind, site, read)

    def _follow(self, target: Any, site: Site) -> None:
        if is_a(target, "Pregel"):
            self._graph(target, f"{site.path}|{site.node}" if site.path else site.node, site.above)
            return
        for tool in target.tools_by_name.values():
            self._tool(tool, site, node=target)
        wrappers = [peek(target, name) for name in ("_wrap_tool_call", "_awrap_tool_call")]
        if not recipe(site.graph) and (own := [each for each in wrappers if callable(each) and innermost(each)]):
            self._hook(own, f"{innermost(own[0]).__name__}.wrap_tool_call", "wrap_tool_call", site)

    def _tool(self, tool: Any, site: Site, *, node: Any = None, call: Arguments | None = None, by: str = "") -> None:
        """Read a tool as a ToolNode calls it, or as the user's own code does."""
        if any(tool is outer for outer in site.above):
            return
        self._classes += [tool.args_schema, type(tool)] if isinstance(tool.args_schema, type) else [type(tool)]
        functions = injection.functions(tool)
        added = injection.injected(node, tool) if node else {}

        def read(reader: Reader, place: Place) -> None:
            if call:
                # The caller's own values stand for its state; this tool has a ledger of its own.
                named = {name: _rehome(value, reader.seen) for name, value in call.named.items()}
                arguments = Arguments(named=named, incomplete=call.incomplete, forwarded=True)
            else:
                named = dict.fromkeys(injection.model_arguments(tool), UNKNOWN)
                for name, wish in added.items():
                    value = reader.granted(wish, place)
                    named.pop(name, None)
                    if injection.survives(tool, name):
                        named[name] = value
                arguments = Arguments(named=named, incomplete=not injection.can_ask(node), forwarded=True)
            for function in functions:
                result = reader.call(Known(function), arguments, place)
                reader.seen.returned(result, place, dicts_count=False)
                if node and not tool.return_direct:
                    reader.seen.conduct.returned(result)

        def why(name: str) -> str:
            if call:
                return f"`{by}` invokes it directly, without `{name}`, and only a ToolNode injects that"
            return injection.why_withheld(tool, name, was_injected=name in added)

        inside = replace(site, above=(*site.above, tool))
        self._read(functions, [tool], tool.name, "tool", inside, read, why=why, invoked_by=by if call else None)

    def _read(
        self,
        functions: list[Any],
        subjects: list[Any],
        name: str,
        kind: str,
        site: Site,
        read: Callable[[Reader, Place], None],
        *,
        why: Callable[[str], str] | None = None,
        invoked_by: str | None = None,
        wraps_tool: bool = False,
    ) -> None:
        """Describe one piece of code, unless it is all a library's."""
        function = next(filter(None, map(innermost, functions)), None)
        if function is None:
            return
        place = function.__code__.co_filename, getattr(definition(function), "lineno", function.__code__.co_firstlineno)
        seen = KeyAccesses(fields.plain(site.state), schemas.context_class(site.graph))
        try:
            read(Reader(seen, wraps_tool=wraps_tool), place)
            seen.close()
        except Exception as error:  # one odd function must not cost the user the rest of the description
            seen = KeyAccesses(None, None)
            seen.note(f"could not be read: {type(error).__name__}", place)

        builder = getattr(site.graph, "builder", None)
        channels = builder.channels if builder else {}
        keyless = not builder or "__root__" in channels
        given = builder.schemas.get(site.state, channels) if builder else channels
        accesses = [
            {"scope": scope, "key": key, "mode": mode, "file": file, "line": line, "to_parent": to_parent}
            for scope, key, mode, (file, line), to_parent in seen.accesses
            if to_parent or not (keyless and scope == "state")
        ]
        found = {
            "name": name,
            "kind": kind,
            "path": site.path,
            "node": site.node,
            "file": place[0],
            "line": place[1],
            "digest": fingerprint(*subjects),
            "accesses": accesses,
            "unknown": list(seen.unknown),
            "receives": None if channels.keys() <= given.keys() else list(given),
            "hides_runtime": why(seen.withheld[0]) if why and seen.withheld else None,
            "invoked_by": invoked_by if seen.withheld else None,
            "hands_off": seen.hands_off,
            "returns_state": seen.returns_state,
            **seen.conduct.facts(),
        }
        # A tool can be met twice: in the ToolNode, and called by another tool.
        kept = self.code.setdefault((site.path, site.node, kind, name, place), found)
        if kept is not found:
            kept["accesses"] += [access for access in accesses if access not in kept["accesses"]]
            if not kept["hides_runtime"]:
                kept.update(hides_runtime=found["hides_runtime"], invoked_by=found["invoked_by"])
        for sending in seen.sends:
            self._sends.append((site.path.rpartition("|")[0] if sending.to_parent else site.path, sending))
        for each in {(id(each.target), *each.arguments.named): each for each in seen.invoked}.values():
            if is_a(each.target, "BaseTool"):
                self._tool(each.target, site, call=each.arguments, by=name)
            else:
                self._follow(each.target, site)

    def _deliver_sends(self) -> None:
        for code in self.code.values():
            aimed = [
                sending
                for path, sending in self._sends
                if path == code["path"] and (sending.nodes is None or code["node"] in sending.nodes)
            ]
            if aimed and code["kind"] != "router":  # a router reads the channels, not its node's payload
                code["sent"] = list(dict.fromkeys(key for sending in aimed for key in sending.keys))
                code["sent_unknown"] = not all(sending.complete and sending.nodes for sending in aimed)


def _rehome(value: Value, seen: KeyAccesses) -> Value:
    if getattr(value, "scope", None) == "state" and getattr(value, "received", False):
        return seen.state
    return value


def _parts(runnable: Any) -> list[Any]:
    """The runnables that a chain is made of."""
    if is_a(runnable, "RunnableSequence", "RunnableSeq"):
        inner = runnable.steps
    elif is_a(runnable, "RunnableParallel"):
        inner = runnable.steps__.values()
    elif is_a(runnable, "RunnableWithFallbacks"):
        inner = runnable.runnables
    elif is_a(runnable, "RunnableBindingBase"):
        inner = [runnable.bound]
    else:
        return [runnable]
    return [part for each in inner for part in _parts(each)]


def _users_hook(method: Any) -> Any:
    """The user's own method, or the function that a decorator such as @before_model made into one."""
    function = getattr(method, "__func__", None)
    if function is None or innermost(function, closures=False):
        return method if callable(method) else None
    return wrapped_by_library(function)
