"""What really runs in a replay. All else gets its recorded writes, wherever its input is the recorded one."""

from dataclasses import dataclass

import msgspec

from forensics.core.model import START, Checkpoint, History
from forensics.core.values import as_list
from forensics.diagnosis.callers import enclosing_task, hosting_tool, pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Deliver, Proceed, Repair
from forensics.replay.changes import Changes
from forensics.replay.options import ReplayOptions
from forensics.runner.child.protocol import Manifest, Policy, Report, Unit


@dataclass(frozen=True)
class Suspicion:
    """What a fault and the user's expectations point at, in one thread."""

    keys: frozenset[str] = frozenset()
    watched: frozenset[str] = frozenset()  # keys whose readers and writers must run, for the probes to see them
    named: frozenset[str] = frozenset()
    failed_tools: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()  # the tools inside which the fault happened
    tasks: frozenset[str] = frozenset()  # the recorded tasks inside which it happened
    may_invent: bool = False


def suspicion_of(
    history: History, fault: Occurrence | None, repair: Repair | None, options: ReplayOptions
) -> Suspicion:
    expected = {path.partition(".")[0].partition("[")[0] for path in options.expect} - {"messages"}
    if fault is None:
        return Suspicion(frozenset(expected))
    keys = frozenset(filter(None, (fault.key, *fault.related))) - {"messages"}
    places = [history.checkpoint(place.checkpoint_id) for place in (fault.place, fault.failed) if place]
    inner = [one for place in places for one in _with_outer(place) if one.outer]
    named = nodes_of(fault)
    failing = [task for task in places[-1].tasks if task.error] if fault.failed else []
    in_failed_task = {str(call.get("name")) for task in failing for call in pending_calls(places[-1], task)}
    return Suspicion(
        keys=keys,
        watched=keys if isinstance(repair, Deliver | Proceed) else frozenset(),
        named=named,
        # A plain tool node stores one error for all its calls. Running them all could repeat an innocent one's effect.
        failed_tools=frozenset(name for name in in_failed_task if len(in_failed_task) == 1 or name == fault.reader),
        hosts=frozenset(filter(None, map(hosting_tool, inner))),
        tasks=frozenset(task.id for task in map(enclosing_task, inner) if task),
        may_invent=isinstance(repair, Deliver),
    )


def _with_outer(checkpoint: Checkpoint) -> list[Checkpoint]:
    return [checkpoint, *_with_outer(checkpoint.outer)] if checkpoint.outer else [checkpoint]


class LiveCode:
    """The units of the new code that will or may run, each with the reason."""

    def __init__(self, changes: Changes, suspicion: Suspicion, options: ReplayOptions, *, tries_all: bool) -> None:
        self._changes, self._suspicion, self._options, self.tries_all = changes, suspicion, options, tries_all
        self.why: dict[str, str] = {}
        for unit in changes.new.units:
            if reason := self._reason(unit):
                self.why[unit.id] = reason
        active = {*self.why, *changes.changed, *changes.rewired, *changes.moved}
        for unit in changes.new.units:
            if unit.id not in self.why and not active.isdisjoint(unit.inside):
                self.why[unit.id] = "code inside it runs"
        known = {unit.name for unit in changes.new.units if unit.kind == "tool"}
        # The static walk may have missed a tool that the rows name.
        self.tools = dict.fromkeys(sorted(suspicion.failed_tools - known), "it failed")
        self.tools |= dict.fromkeys(sorted(suspicion.hosts - known), "it runs the subgraph at fault")
        self.tools |= {name: "you asked for it" for name in options.live_tools if name not in known}
        self.tools |= {u.name: self.why[u.id] for u in changes.new.units if u.kind == "tool" and u.id in self.why}
        if "*" in options.live_tools:
            self.tools = {"*": "you asked for all"}

    def _reason(self, unit: Unit) -> str | None:
        changes, suspicion, options = self._changes, self._suspicion, self._options
        is_tool = unit.kind == "tool"
        if unit.name == START or unit.name in (options.recorded_tools if is_tool else options.serve):
            return None
        if unit.name in (options.live_tools if is_tool else (*options.live_nodes, *options.live_model_in)):
            return "you asked for it"
        if unit.name == options.debug or unit.name in options.replies:
            return "you asked for it"
        if is_tool and unit.name in suspicion.failed_tools:
            return "it failed"
        if is_tool and unit.name in suspicion.hosts:
            return "it runs the subgraph at fault"
        words = {*unit.words, *(unit.reads or ())}
        if touched := words & (suspicion.keys if is_tool else suspicion.watched):
            return f"it touches `{min(touched)}`"
        if unit.name in suspicion.named:
            return "the finding names it"
        if unit.id in changes.changed:
            return "its code changed"
        if changes.described.intersection(unit.offers):
            return "a tool that it offers is described otherwise"
        # The rows hold no write to a key that was undeclared or untracked, and no default.
        unstored = {key for key, spec in changes.new.keys.get(unit.path, {}).items() if not spec.stored}
        overridden = options.config.get("configurable", options.config).keys()
        if touched := words & {*changes.new_keys, *changes.defaults, *unstored, *overridden}:
            return f"it touches `{min(touched)}`"
        if changes.new_keys and unit.computes_keys and (not is_tool or "Command" in unit.words):
            return "it may write a key that is only now declared"
        if changes.defaults and unit.reads is None:
            return "it may read a default that changed"
        return None

    def for_candidate(self, *, rerun_failures: bool = True) -> Policy:
        changes, options, suspicion = self._changes, self._options, self._suspicion
        debugged = [options.debug] if options.debug else []
        return {
            "has_baseline": not self.tries_all,
            "changed": sorted(changes.changed),
            "rewired": sorted(changes.rewired),
            "tried": sorted(self.why.keys() - changes.changed),
            "tried_tasks": sorted(suspicion.tasks),
            "compared_tasks": [],
            "routed_tasks": [],
            "named": sorted(suspicion.named),
            "tools": [name for name in self.tools if name != "*"],
            "asked_nodes": [*options.live_nodes, *debugged],
            "asked_tools": [*options.live_tools, *debugged],
            "served_nodes": list(options.serve),
            "served_tools": list(options.recorded_tools),
            "changed_reducers": sorted(changes.reducers),
            "old": {
                unit: {"node": was.name, "edges": list(was.edges), "channels": list(was.channels)}
                for unit, was in changes.was.items()
                if was.kind == "node" and not changes.is_same_code
            },
            "rerun_failures": rerun_failures,
            "invent_replies": suspicion.may_invent,
            "live_model": ["*"] if options.live_model else list(options.live_model_in),
            "prefer_recorded": False,
            "replies": {node: as_list(reply) for node, reply in msgspec.to_builtins(options.replies).items()},
            "texts": {},
            "signatures": {},
            "keep_inputs": any(changes.units[unit].name != START for unit in changes.changed | changes.rewired),
            "inputs": {},
        }


def for_baseline(candidate: Policy, after: Report, changes: Changes) -> Policy:
    """Whatever ran live in the new code runs live in the old, so that like is compared with like."""
    live = [task for task in after.tasks if task.how == "live"]
    routed = [task for task in after.tasks if task.router == "live"]
    tools = {call.name for call in after.calls if call.kind == "tool" and call.live}
    compared = [task for task in live if task.changed] + [task for task in routed if task.unit in changes.rewired]
    return {
        **candidate,
        "changed": [],
        "rewired": [],
        "tried": sorted(changes.was[unit].id for unit in candidate["tried"] if unit in changes.was),
        "tried_tasks": [*candidate["tried_tasks"], *(task.label for task in live)],
        "compared_tasks": [task.label for task in compared],
        "routed_tasks": [task.label for task in routed],
        "tools": sorted({*candidate["tools"], *tools}),
        "changed_reducers": [],
        "old": {},
        "prefer_recorded": True,
        "keep_inputs": False,
    }


def reads_state(manifest: Manifest) -> list[str]:
    """The tools that run if the state that they read is not the recorded one."""
    return list(dict.fromkeys(unit.name for unit in manifest.units if unit.kind == "tool" and unit.reads != ()))


def nodes_of(fault: Occurrence) -> frozenset[str]:
    """The nodes and tools that a finding names. `node` can list several."""
    return frozenset(filter(None, (fault.reader, fault.writer, *(fault.node or "").split(", ")))) - {START}
