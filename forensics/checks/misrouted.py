"""A run took a path that its graph was not meant to have."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from forensics.core.model import START, Checkpoint, OpenJoin, graph_path
from forensics.core.wording import names
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.check import Check, ThreadContext, same_turn
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.diagnosis.population import Population
from forensics.runner.facts import Code, Schema

NAME = "misrouted"
_END = "__end__"
_Route = tuple[str, ...]  # as in `Code.routes`
_MEANT_TO_REPEAT = re.compile(r"(?:^|_)(?:log|logger|audit|progress|trace|metrics?|telemetry|heartbeat)(?:_|$)")
_ONE_WAY_OUT = (
    "Remove the edge out of `{}`, and return a `goto` on every path. A `goto` adds a branch, and cancels none."
)


def observe(thread: ThreadContext) -> Iterator[Occurrence | Clue]:
    seen: set[tuple[object, ...]] = set()
    for run in thread.runs:
        for join in run[-1].open_joins:
            if (join.node,) not in seen and (found := _starved(thread, run, join)):
                seen.add((join.node,))
                yield found
        if [checkpoint for checkpoint in run if len(checkpoint.nodes) > 1]:
            signs: list[Occurrence | Clue] = [*_early_join(thread, run), *_branchings(run)]
            for one in signs:
                identity = one.cause, one.node, *((one.names, one.detail) if isinstance(one, Clue) else ())
                if identity not in seen:
                    seen.add(identity)
                    yield one


def _starved(thread: ThreadContext, run: list[Checkpoint], join: OpenJoin) -> Occurrence | None:
    arrivals = [checkpoint for checkpoint in run if not set(join.arrived).isdisjoint(checkpoint.nodes)]
    joined = [checkpoint for checkpoint in run if join.node in checkpoint.nodes]
    if not arrivals or (joined and joined[-1].id > arrivals[-1].id):
        return None  # it is left from an earlier turn, or another edge led to the node
    if _completed_later(thread, run[-1], join):
        return None
    return _starved_occurrence(thread, join, arrivals[-1] if joined else arrivals[0], again=bool(joined))


def _starved_occurrence(thread: ThreadContext, join: OpenJoin, began: Checkpoint, *, again: bool) -> Occurrence:
    # After one full round, a branch that goes on by another edge may be done with the join.
    went_on = again and any(task.goto for task in began.writers if task.name in join.arrived)
    return thread.occurrence(
        NAME,
        "note" if went_on else "warning",
        began.parent or began,
        f"`{join.node}` waits for {names(sorted((*join.arrived, *join.missing)))}, but {names(join.missing)} did not "
        f"run{' again' if again else ''}, so the run ended without it.",
        cause="starved-join",
        node=join.node,
        reader=join.node,
        from_turn=began.turn,
        fix=f"Give each branch its own edge to `{join.node}`, and add that node with `defer=True`. An edge from a list "
        "waits for every node in the list.",
    )


def _completed_later(thread: ThreadContext, end: Checkpoint, join: OpenJoin) -> bool:
    """Whether the join ran in a later turn. Some are meant to gather their branches over several."""
    for later in thread.history.current:
        if later.id > end.id and later.namespace == end.namespace:
            if join.node in later.nodes:
                return True
            if not set(join.arrived).isdisjoint(later.nodes):
                return False
    return False


class _Trigger(NamedTuple):
    """Why a node ran."""

    nodes: frozenset[str]  # those whose edges led straight to it
    ancestors: frozenset[str]  # those, and all that led to them

    def plus(self, node: str, its: "_Trigger") -> "_Trigger":
        return _Trigger(self.nodes | {node}, self.ancestors | its.ancestors | {node})


_UNTRIGGERED = _Trigger(frozenset(), frozenset())


def _early_join(thread: ThreadContext, run: list[Checkpoint]) -> Iterator[Occurrence]:
    """Find a node that ran twice, although its first run did not lead to its second as it would in a loop."""
    due: dict[str, _Trigger] = {}
    latest: dict[str, tuple[Checkpoint, _Trigger]] = {}
    for checkpoint in run:
        edges: dict[str, set[str]] = {}
        for task in checkpoint.writers:
            edges.setdefault(task.name, set()).update(task.goto)
        started = {node: due.pop(node) if node in due else _by_join(checkpoint, node, latest) for node in edges}
        for node, trigger in started.items():
            if node in latest and _is_another_branch(checkpoint, node, latest[node][1], trigger):
                yield _ran_again(thread, node, *latest[node], trigger, sum(node in one.nodes for one in run))
                return
            latest[node] = checkpoint, trigger
            for target in edges[node]:
                due[target] = due.get(target, _UNTRIGGERED).plus(node, trigger)


def _is_another_branch(checkpoint: Checkpoint, node: str, first: _Trigger, again: _Trigger) -> bool:
    """Whether the node's second run was started by other nodes than its first, and by no loop or Send."""
    if node in again.ancestors or not (first.nodes and again.nodes - first.nodes):
        return False
    return all(task.kind == "node" for task in checkpoint.writers if task.name == node)


def _by_join(checkpoint: Checkpoint, node: str, latest: dict[str, tuple[Checkpoint, _Trigger]]) -> _Trigger:
    """Find why a node ran that no `goto` led to: an edge from a list, or else any of the earlier nodes."""
    trigger = _UNTRIGGERED
    for channel in checkpoint.versions:
        sources, _, target = channel.removeprefix("join:").rpartition(":")
        if target == node and channel.startswith("join:"):
            for source in latest.keys() & sources.split("+"):
                trigger = trigger.plus(source, latest[source][1])
    return trigger if trigger.nodes else _Trigger(frozenset(), frozenset(latest))


def _ran_again(
    thread: ThreadContext, node: str, first: Checkpoint, why: _Trigger, again: _Trigger, times: int
) -> Occurrence:
    often = "twice" if times <= 2 else f"{times} times"
    early = "at the start" if why.nodes == {START} else f"after {names(sorted(why.nodes))}"
    return thread.occurrence(
        NAME,
        "note" if _MEANT_TO_REPEAT.search(node.lower()) else "warning",
        first,
        f"`{node}` ran {often} in one turn: {early}, before the longer branch had finished, and again after "
        f"{names(sorted(again.nodes))}.",
        cause="early-join",
        node=node,
        writer=node,
        from_turn=first.turn,
        fix=f"Add `{node}` with `defer=True`, so that it waits for every branch that is running.",
    )


def _branchings(run: list[Checkpoint]) -> Iterator[Clue]:
    """Tasks that started several nodes. In the rows a double route looks like any fan-out."""
    for checkpoint in run:
        for task in checkpoint.writers:
            if len(task.goto) > 1 and len(targets := set(task.goto)) > 1 and task.name != START and checkpoint.parent:
                tools = tuple(sorted({str(call.get("name")) for call in pending_calls(checkpoint.parent, task)}))
                yield Clue(NAME, "double-route", Place.of(checkpoint), task.name, None, tuple(sorted(targets)), tools)


class _Exit(NamedTuple):
    """Code that leaves a node by `goto`, instead of by the node's edges, on some of its paths."""

    code: Code
    schema: Schema
    node: str
    targets: set[str]
    edges: set[str]


def _exits(graph: GraphView) -> Iterator[_Exit]:
    schemas = {schema.path: schema for schema in graph.facts.schemas}
    for code in graph.facts.code:
        outer, _, host = code.path.rpartition("|")
        # A tool is only one of its node's paths, and so is a handoff out of a subgraph.
        ways = [(code.path, code.node, code.routes, code.kind == "tool"), (outer, host, code.parent_routes, True)]
        for path, node, routes, is_one_path in ways:
            if node and any(routes) and (schema := schemas.get(path)):
                if found := _exit(code, schema, node, _with_declared(routes, schema, node), is_one_path=is_one_path):
                    yield found


def _with_declared(routes: tuple[_Route, ...], schema: Schema, node: str) -> list[_Route]:
    """Replace a computed `goto` by the destinations that the node declares."""
    declared: list[_Route] = [(name,) for name in schema.destinations.get(node, ())]
    return [one for route in routes for one in (declared if route == ("*",) and declared else [route])]


def _exit(code: Code, schema: Schema, node: str, routes: list[_Route], *, is_one_path: bool) -> _Exit | None:
    """Return the exit if the node has edges, and goes elsewhere on only some paths. On all, it is a fan-out."""
    edges = {end for start, end in schema.fixed_edges if start == node}
    detours = [route for route in routes if edges.isdisjoint(route) and "(send)" not in route]
    targets = set(chain(*detours))
    sometimes = is_one_path or any(map(edges.issuperset, routes)) or routes == [(_END,)]
    has_edges = edges or node in schema.routed
    return _Exit(code, schema, node, targets, edges) if targets and sometimes and has_edges else None


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for way in _exits(population.graph) if population.graph else ():
        yield from _double_routes(population, way)
    yield from observed


def _double_routes(population: Population, way: _Exit) -> Iterator[Occurrence]:
    code, node = way.code, way.node
    is_prebuilt = code.kind == "tool" and node in way.schema.routed and way.edges
    report = partial(
        Occurrence,
        check=NAME,
        cause="double-route",
        node=runner(code),
        writer=runner(code),
        fix="A tool's `goto` does not stop the agent: use `return_direct=True`, or `graph=Command.PARENT` to hand off."
        if is_prebuilt
        else _ONE_WAY_OUT.format(node),
    )
    shown = False
    for profile, clue in population.clues_of_graph(NAME, "double-route"):
        if summary := _both_ran(way, clue):
            shown = True
            yield report(severity="warning", summary=summary, thread_id=profile.thread_id, place=clue.place)
    if way.edges and not shown:  # a `goto` to END stores nothing, so no thread can show it
        yield report(severity="warning" if _END in way.targets else "note", summary=_both_can_run(way))


def _both_ran(way: _Exit, clue: Clue) -> str | None:
    """Return the summary, if the clue's task took both this `goto` and an edge."""
    code = way.code
    is_other_tool = (code.kind, code.path) == ("tool", way.schema.path) and code.name not in clue.detail
    if (graph_path(clue.place.namespace), clue.node) != (way.schema.path, way.node) or is_other_tool:
        return None
    targets = set(clue.names) if "*" in way.targets and way.edges else way.targets
    chosen = [name for name in clue.names if name in targets - way.edges]
    if not 0 < len(chosen) < len(clue.names):
        return None
    return (
        f"`{code.name}` went to {names(chosen)} by a Command ({where(code)}), and the edge from `{way.node}` to "
        f"{names(name for name in clue.names if name not in chosen)} was followed too, so both branches ran."
    )


def _both_can_run(way: _Exit) -> str:
    goes = "END" if _END in way.targets else "another node" if "*" in way.targets else names(sorted(way.targets))
    return (
        f"`{way.code.name}` can go to {goes} by a Command ({where(way.code)}), and {names(sorted(way.edges))} then "
        f"runs all the same, because `{way.node}` has an edge to it."
    )


def _leads_to(cause: Occurrence, fault: Occurrence) -> bool:
    follows = fault.check == "parallel-write" or fault.cause in ("early-join", "unset")
    return same_turn(cause, fault) and cause.cause != "starved-join" and (follows or fault.reader == cause.node)


CHECK = Check(
    name=NAME,
    priority=20,
    version=1,
    needs=frozenset({"versions"}),
    cause_needs={"double-route": "graph"},
    detects="A run took the wrong path and raised nothing. The cause is `starved-join` (a node waits for a branch that "
    "never ran), `early-join` (a node ran once for each of two branches of unequal length) or `double-route` (a node "
    "has an edge and sometimes a `goto` too, so both were followed).",
    hurts="The run ends normally. A step was skipped, done twice, or done although the node had decided against it.",
    fix="Join branches at a node with `defer=True`. Route each node in one way: by edges, or by Command.",
    example='builder.add_node("issue", issue, defer=True)\nbuilder.add_edge("check_address", "issue")\n'
    'builder.add_edge("check_shed", "issue")',
    observe=observe,
    judge=judge,
    leads_to=_leads_to,
)
