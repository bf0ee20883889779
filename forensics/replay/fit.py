"""Refuses a graph that did not run the thread, and a flag that names nothing in the graph."""

from difflib import get_close_matches

from forensics.core.errors import ConfigError, GraphError
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint
from forensics.core.wording import names
from forensics.replay.changes import Changes
from forensics.replay.options import ReplayOptions


def check_graph(line: list[Checkpoint], changes: Changes) -> None:
    ran, manifest = _nodes_that_ran(line), changes.old or changes.new
    own = [unit.name for unit in manifest.units if unit.kind == "node" and not unit.path and unit.name != START]
    shares_a_key = not set(line[-1].values).isdisjoint(manifest.keys[""].keys() - {"messages"})
    may_be_renamed = shares_a_key or (len(ran) == 1 and changes.old is None)
    if ran and ran.isdisjoint(own) and not may_be_renamed:
        raise GraphError(
            f"{manifest.file} is not the graph that ran this thread: it has {names(own)}, and the thread ran "
            f"{names(sorted(ran))}. Name the right one."
        )


def check_flags(line: list[Checkpoint], changes: Changes, options: ReplayOptions, called: set[str]) -> None:
    """`called` are the tools that the recording calls."""
    tools, nodes = changes.names("tool") | called, (changes.names("node", "call") | _nodes_that_ran(line)) - {START}
    for flag, given, kind, known in (
        ("--live-tool", set(options.live_tools) - {"*"}, "tool", tools),
        ("--recorded-tool", set(options.recorded_tools), "tool", tools),
        ("--serve", set(options.serve), "node", nodes),
        ("--live-node", set(options.live_nodes), "node", nodes),
        ("--live-model-in", set(options.live_model_in), "node", nodes),
        ("--reply", set(options.replies) - {START}, "node", nodes),
        ("--debug", {options.debug or ""} - {""}, "node or tool", nodes | tools),
    ):
        if unknown := sorted(given - known):
            near = get_close_matches(unknown[0], sorted(known), n=1)
            cure = f"Did you mean {near[0]}?" if near else f"It has {names(sorted(known), 20) or 'none'}."
            raise ConfigError(f"{flag} {unknown[0]} names no {kind} of this graph. {cure}")


def _nodes_that_ran(line: list[Checkpoint]) -> set[str]:
    tasks = (task for checkpoint in line[-1].lineage() for task in checkpoint.tasks)
    return {task.name for task in tasks if task.kind in ("node", "send")} - {START, UNKNOWN_NODE}
