"""Which code a replay runs. Every node and router is tried. A tool runs only where there is a reason to."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from forensics.core.model import START, Checkpoint, History
from forensics.core.paths import parse_path
from forensics.core.values import as_list
from forensics.diagnosis.callers import hosting_tool, pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.replay.changes import Changes
from forensics.replay.options import ReplayOptions
from forensics.runner.child.protocol import Policy, Unit


@dataclass(frozen=True)
class Suspicion:
    """What a fault and the user's expectations point at, in one thread."""

    keys: frozenset[str] = frozenset()
    named: frozenset[str] = frozenset()  # nodes and tools
    failed_tools: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()  # the tools inside which the fault happened


def suspicion_of(history: History, fault: Occurrence | None, options: ReplayOptions) -> Suspicion:
    expected = frozenset(str(parse_path(path)[0]) for path in options.expect)
    if fault is None:
        return Suspicion(expected - {"messages"})
    places = [history.checkpoint(place.checkpoint_id) for place in (fault.place, fault.failed) if place]
    return Suspicion(
        keys=(expected | keys_of(fault)) - {"messages"},
        named=nodes_of(fault),
        failed_tools=_failed_tools(places[-1], fault) if fault.failed else frozenset(),
        hosts=frozenset(filter(None, (hosting_tool(one) for place in places for one in _subgraphs_around(place)))),
    )


def keys_of(fault: Occurrence | None) -> frozenset[str]:
    """The fault's key, with its misspellings and old names."""
    return frozenset(filter(None, (fault.key, *fault.related))) if fault else frozenset()


def nodes_of(fault: Occurrence | None) -> frozenset[str]:
    """The nodes and tools that a finding names. `node` can list several."""
    names = (fault.reader, fault.writer, *(fault.node or "").split(", ")) if fault else ()
    return frozenset(filter(None, names)) - {START}


def _failed_tools(place: Checkpoint, fault: Occurrence) -> frozenset[str]:
    """A plain tool node stores one error for all its calls. Running them all could repeat an innocent one's effect."""
    called = {str(call.get("name")) for task in place.tasks if task.error for call in pending_calls(place, task)}
    return frozenset(called if len(called) == 1 else called & {fault.reader})


def _subgraphs_around(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    while checkpoint.outer:
        yield checkpoint
        checkpoint = checkpoint.outer


class LiveCode:
    """The units of the new code that the change, the fault or the user gives a reason to run."""

    def __init__(self, changes: Changes, suspicion: Suspicion, options: ReplayOptions) -> None:
        self._changes, self._suspicion, self._options = changes, suspicion, options
        # With real side effects, trying a node repeats what it did.
        self.tries_all = changes.old is None or not options.has_side_effects
        self._has_unplaced_change = bool(changes.unplaced(frozenset()))
        self.why = {unit.id: reason for unit in changes.new.units if (reason := self._reason(unit))}
        active = {*self.why, *changes.changed, *changes.rewired, *changes.moved}
        for unit in changes.new.units:
            if not active.isdisjoint(unit.inside) and unit.name not in options.recorded_tools:
                self.why.setdefault(unit.id, "code inside it runs")
        self.tools = {"*": "you asked for all"} if "*" in options.live_tools else self._tools()

    def _tools(self) -> dict[str, str]:
        """The rows and the user may name a tool that was not found among the graph's."""
        tools = dict.fromkeys(sorted(self._suspicion.failed_tools), "its step failed")
        tools |= dict.fromkeys(sorted(self._suspicion.hosts), "it runs the subgraph at fault")
        tools |= dict.fromkeys(self._options.live_tools, "you asked for it")
        units = (self._changes.units[name] for name in self.why)
        tools = {unit.name: self.why[unit.id] for unit in units if unit.kind == "tool"} | tools
        return {name: why for name, why in tools.items() if name not in self._options.recorded_tools}

    def _reason(self, unit: Unit) -> str | None:
        changes, options = self._changes, self._options
        asked = (*options.live_nodes, *options.live_model_in, *options.replies, options.debug)
        touched = self._keys_in_question(unit.path).intersection(unit.words)
        is_harmless = not options.has_side_effects  # a guess is no reason to repeat a real side effect
        reasons = {
            "you asked for it": unit.name in asked,
            "its code changed": unit.id in changes.changed,
            f"it touches `{min(touched, default='')}`": touched,
            "the finding names it": unit.name in self._suspicion.named,
            "a tool that it offers is described otherwise": changes.described.intersection(unit.offers),
            "it may write a key that is only now declared": changes.new_keys
            and "Command" in unit.words
            and is_harmless,
            "it may read a default that changed": changes.defaults and unit.takes_state and is_harmless,
            "it may use changed code": unit.kind == "tool" and self._may_hide_a_change(unit) and is_harmless,
        }
        return None if unit.name == START else next((why for why, holds in reasons.items() if holds), None)

    def _keys_in_question(self, path: str) -> set[str]:
        """The rows hold no write to a key that was undeclared or untracked."""
        unstored = {key for key, spec in self._changes.new.keys.get(path, {}).items() if not spec.stored}
        overridden = self._options.config.get("configurable", self._options.config)
        return {*self._suspicion.keys, *self._changes.new_keys, *unstored, *overridden}

    def _may_hide_a_change(self, unit: Unit) -> bool:
        return (unit.looks_up and bool(self._changes.edits)) or self._has_unplaced_change

    def policy(self) -> Policy:
        """For the new code. `policy_for_old` makes the old code's from it."""
        changes, options, suspicion = self._changes, self._options, self._suspicion
        debugged = [options.debug] if options.debug else []
        writers = [unit.name for unit in changes.new.units if suspicion.keys.intersection(unit.words)]
        nodes = {name: was for name, was in changes.was.items() if was.kind == "node"}
        return {
            "has_baseline": changes.old is not None,
            "tries_all": self.tries_all,
            "changed": sorted(changes.changed),
            "rewired": sorted(changes.rewired),
            "compared": [],
            "tried": sorted(self.why),
            "tools": list(self.tools),
            "named": sorted({*suspicion.named, *(() if changes.old else writers)}),
            "asked_nodes": [*options.live_nodes, *debugged],
            "asked_tools": [*options.live_tools, *debugged],
            "served_nodes": list(options.serve),
            "served_tools": list(options.recorded_tools),
            "changed_reducers": sorted(changes.reducers),
            "old": {
                name: {"node": was.name, "edges": list(was.edges), "channels": list(was.channels)}
                for name, was in nodes.items()
            },
            "live_model": ["*"] if options.live_model else list(options.live_model_in),
            "prefer_recorded": False,
            "replies": {node: as_list(reply) for node, reply in msgspec.to_builtins(options.replies).items()},
            "outside": {},
            "invented": [],
            "model_errors": [],
            "texts": {},
            "signatures": {},
            "live_replies": {},
            "key": None,
            "inputs": {},
        }


def policy_for_old(policy: Policy, changes: Changes) -> Policy:
    """Whatever is changed in the new code must really run in the old, so that like is compared with like."""

    def old_ids(units: list[str]) -> list[str]:
        return sorted(changes.was[name].id for name in units if name in changes.was)

    return {
        **policy,
        "changed": [],
        "rewired": [],
        "compared": old_ids([*policy["changed"], *policy["rewired"]]),
        "tried": old_ids(policy["tried"]),
        "changed_reducers": [],
        "old": {},
        "prefer_recorded": True,
    }
