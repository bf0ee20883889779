"""A run took a path that its graph was not meant to have."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from forensics.core.model import START, Checkpoint, OpenJoin, graph_path
from forensics.core.wording import names
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.check import Check, ThreadContext, same_turn
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Proceed
from forensics.runner.facts import Code, Schema

NAME = "misrouted"
_END = "__end__"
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
    if not arrivals or any(join.node in c.nodes for c in run if c.id > arrivals[-1].id):
        return None  # it is left from an earlier turn, or another edge led to the node
    if _completed_later(thread, run[-1], join):
        return None
    again = any(join.node in checkpoint.nodes for checkpoint in run)
    # After one full round, a branch that goes on by another edge may be done with the join.
    went_on = again and any(task.goto for task in arrivals[-1].writers if task.name in join.arrived)
    began = arrivals[-1] if again else arrivals[0]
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
    """A join may be meant to gather its branches over several turns."""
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
    """A node ran twice, and its first run did not lead to its second, as it would in a loop."""
    due: dict[str, _Trigger] = {}
    latest: dict[str, tuple[Checkpoint, _Trigger]] = {}
    for checkpoint in run:
        edges: dict[str, set[str]] = {}
        for task in checkpoint.writers:
            edges.setdefault(task.name, set()).update(task.goto)
        sent = {task.name for task in checkpoint.writers if task.kind != "node"}
        started = {node: due.pop(node) if node in due else _by_join(checkpoint, node, latest) for node in edges}
        for node, trigger in started.items():
            if node in latest and node not in trigger.ancestors and node not in sent:
                first, why = latest[node]
                if why.nodes and trigger.nodes - why.nodes:
                    yield _ran_again(thread, node, first, why, trigger, sum(node in one.nodes for one in run))
                    return
            latest[node] = checkpoint, trigger
            for target in edges[node]:
                due[target] = due.get(target, _UNTRIGGERED).plus(node, trigger)


def _by_join(checkpoint: Checkpoint, node: str, latest: dict[str, tuple[Checkpoint, _Trigger]]) -> _Trigger:
    """An edge from a list leaves no `goto`. Where nothing tells why a node ran, anything may have led to it."""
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
        # A tool is one of its node's paths, and so is a handoff out of a subgraph.
        ways = [(code.path, code.node, code.routes, code.kind == "tool"), (outer, host, code.parent_routes, True)]
        for path, node, routes, sometimes in ways:
            if not (node and any(routes) and (schema := schemas.get(path))):
                continue
            edges = {end for start, end in schema.fixed_edges if start == node}
            declared = [(name,) for name in schema.destinations.get(node, ())]
            known = [one for route in routes for one in (declared if route == ("*",) and declared else [route])]
            others = [route for route in known if route and edges.isdisjoint(route) and "(send)" not in route]
            sometimes |= any(not route or edges.issuperset(route) for route in known) or known == [(_END,)]
            if others and sometimes and (edges or node in schema.routed):
                yield _Exit(code, schema, node, {target for route in others for target in route}, edges)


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
        if (graph_path(clue.place.namespace), clue.node) != (way.schema.path, node):
            continue
        if code.kind == "tool" and code.path == way.schema.path and code.name not in clue.detail:
            continue
        chosen = [name for name in clue.names if name in way.targets or ("*" in way.targets and way.edges)]
        chosen = [name for name in chosen if name not in way.edges]
        if chosen and (also := [name for name in clue.names if name not in chosen]):
            shown = True
            summary = (
                f"`{code.name}` went to {names(chosen)} by a Command ({where(code)}), and the edge from `{node}` to "
                f"{names(also)} was followed too, so both branches ran."
            )
            yield report(severity="warning", summary=summary, thread_id=profile.thread_id, place=clue.place)
    if way.edges and not shown:  # a `goto` to END stores nothing, so no thread can show it
        ends = _END in way.targets
        goes = "END" if ends else "another node" if "*" in way.targets else names(sorted(way.targets))
        summary = (
            f"`{code.name}` can go to {goes} by a Command ({where(code)}), and {names(sorted(way.edges))} then runs "
            f"all the same, because `{node}` has an edge to it."
        )
        yield report(severity="warning" if ends else "note", summary=summary)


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
    repair=lambda fault: Proceed(fault.node),
)
