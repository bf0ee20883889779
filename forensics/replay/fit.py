"""How well a graph fits a thread. Refuses one that did not run it, and a flag that names nothing in the graph."""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeVar

from forensics.core.errors import ConfigError, GraphError
from forensics.core.model import ERROR_HANDLER, START, UNKNOWN_NODE, Checkpoint, History, Task
from forensics.core.values import messages_in
from forensics.core.wording import names
from forensics.replay.changes import Changes
from forensics.replay.options import ReplayOptions
from forensics.runner.child.protocol import Manifest, Unit
from forensics.runner.ref import split_spec

T = TypeVar("T")
_PREBUILT = re.compile(r"agent|model|tools|\w+_model_hook|.+\.\w+")  # the last is a middleware's hook


class WrongGraphError(GraphError):
    """The code loads, but it is not known to be the graph that wrote the thread."""


@dataclass(frozen=True)
class Misfit:
    """What a thread shows that a graph does not account for. Every command judges "the same graph" by this.

    The more harm a wrong graph can do, the less it takes: see `rules_out_a_replay`, `doubt` and `objection`.
    """

    other_name: str | None  # the graph that LangGraph's server says ran it
    nodes: list[str]
    due: list[str]  # those of them that a resume would run
    keys: list[str]
    tools: list[str]
    tools_run: list[str]  # those of them that a ToolNode ran. Other nodes make up results, as for structured output
    skipped: list[str]  # nodes that a plain edge leads to, and that never came due
    shares_no_node: bool
    shares_a_key: bool  # other than `messages`
    shares_own_nodes: bool  # several whose names no prebuilt agent has, as an earlier release of the graph would
    is_named: bool  # a value in the thread's metadata is the graph's name

    @property
    def distance(self) -> tuple[bool, bool, int, int, bool]:
        others = len(self.keys) + len(self.tools) + len(self.skipped)
        return self.shares_no_node, bool(self.other_name), len(self.nodes), others, not self.is_named

    @property
    def reason(self) -> str | None:
        """The strongest sign that another graph wrote the thread, if there is any."""
        if self.other_name:
            return f"its `graph_id` is `{self.other_name}`"
        signs = (("ran", self.nodes), ("holds", self.keys), ("called", self.tools))
        said = [f"it {verb} {names(lacking)}, which the graph does not have" for verb, lacking in signs if lacking]
        return next(iter(said), f"it never got to {names(self.skipped)}" if self.skipped else None)

    def rules_out_a_replay(self, *, is_the_old_code: bool) -> bool:
        """A fix may have renamed every node, and with no baseline there is only the fix to go by."""
        return self.shares_no_node and not self.shares_a_key and (is_the_old_code or len(self.nodes) > 1)

    def doubt(self, *, departs: bool) -> str | None:
        """Why a replay in which nothing differs proves nothing. `departs` says that it did not do as recorded.

        A key or a tool that the graph seems to lack is no sign by itself: middleware can add one as it runs.
        """
        return self.reason if self.other_name or self.nodes or (departs and not self.shares_own_nodes) else None

    def objection(self, may_lack: Set[str]) -> str | None:
        """Why the graph must not write to the thread. The user has said that it `may_lack` some names."""
        if self.other_name:
            return f"Its `graph_id` is `{self.other_name}`. Name that graph instead."
        if lacking := {*self.nodes, *self.tools_run} - may_lack:
            return (
                f"It uses {names(sorted(lacking), 20)}, which this graph does not have, so another graph may have "
                "written it. Name that one instead. If your fix renamed or removed a name, or it is made at run time, "
                "list it with --may-lack."
            )
        if self.due:
            return f"It waits at {names(self.due)}, and cannot go on without it. Keep the old name too."
        return None


def misfit(history: History, manifest: Manifest, spec: str, ends: Sequence[Checkpoint] = ()) -> Misfit:
    """`ends` are the checkpoints to look back from, the top-level one first. By default that is the latest alone."""
    top, *inner = ends or [history.latest]
    line, metadata, tools = top.lineage(), top.metadata, {unit.name for unit in manifest.units if unit.kind == "tool"}
    nodes = {unit.name: unit for unit in manifest.units if unit.kind == "node" and not unit.path}
    ran, tasks = _nodes_that_ran(top), [task for checkpoint in line for task in checkpoint.tasks]
    lacking, due = ran - nodes.keys(), set(top.still_due)
    for end in inner:
        if own := {unit.name for unit in manifest.units if unit.path == end.graph_path}:  # else it is built as it runs
            lacking, due = lacking | (_nodes_that_ran(end) - own), due | (set(end.still_due) - own)
    of_tool_nodes = [task for task in tasks if task.name in nodes and nodes[task.name].runs_tools]
    where, name = split_spec(spec)
    served_as = metadata.get("graph_id") if name and where.lower().endswith(".json") else None
    return Misfit(
        other_name=None if served_as in (None, name) else str(served_as),
        nodes=sorted(lacking),
        due=sorted(due & lacking),
        keys=sorted(key for key in top.values.keys() - manifest.keys[""].keys() if not key.startswith("__")),
        tools=sorted(_tools_that_answered(tasks) - tools),
        tools_run=sorted(_tools_that_answered(of_tool_nodes) - tools),
        skipped=sorted(_never_due(line, nodes) - ran),
        shares_no_node=bool(ran) and ran.isdisjoint(nodes),
        shares_a_key=not top.values.keys().isdisjoint(manifest.keys[""].keys() - {"messages"}),
        shares_own_nodes=len([name for name in ran & nodes.keys() if not _PREBUILT.fullmatch(name)]) > 1,
        is_named=bool(name)
        and str(name).replace("-", "_") in {str(one).replace("-", "_") for one in metadata.values()},
    )


def _tools_that_answered(tasks: list[Task]) -> set[str]:
    written = (one for task in tasks for write in task.writes for one in messages_in(write.value))
    results = (one for one in written if one.get("type") == "tool" and one.get("status") != "error")
    return {str(one["name"]) for one in results if one.get("name") is not None}


def _never_due(line: list[Checkpoint], nodes: dict[str, Unit]) -> set[str]:
    passed = [nodes[name] for one in line if one.source == "loop" for name in one.nodes if name in nodes]
    return {edge for unit in passed for edge in unit.edges if edge in nodes}.difference(*(one.next for one in line))


def best_fits(misfits: dict[T, Misfit]) -> list[T]:
    least = min(one.distance for one in misfits.values())
    return [graph for graph, one in misfits.items() if one.distance == least]


def check_graph(history: History, end: Checkpoint, changes: Changes) -> None:
    manifest = changes.old or changes.new
    found = misfit(history, manifest, "", [end])
    if found.rules_out_a_replay(is_the_old_code=changes.old is not None):
        own = [unit.name for unit in manifest.units if unit.kind == "node" and not unit.path and unit.name != START]
        raise WrongGraphError(
            f"{manifest.file} is not the graph that ran this thread: it has {names(own)}, and the thread ran "
            f"{names(found.nodes)}. Name the right one."
        )


def check_flags(
    line: list[Checkpoint],
    changes: Changes,
    options: ReplayOptions,
    called: set[str],
    elsewhere: Callable[[], set[str]],
) -> None:
    """`called` are the tools that the recording calls. `elsewhere` gives the names in the project's other graphs."""
    tools, nodes = changes.names("tool") | called, (changes.names("node", "call") | _nodes_that_ran(line[-1])) - {START}
    for flag, given, kind, known in (
        ("--live-tool", set(options.live_tools) - {"*"}, "tool", tools),
        ("--recorded-tool", set(options.recorded_tools), "tool", tools),
        ("--serve", set(options.serve), "node", nodes),
        ("--live-node", set(options.live_nodes), "node", nodes),
        ("--live-model-in", set(options.live_model_in), "node", nodes),
        ("--reply", set(options.replies) - {START}, "node", nodes),
        ("--debug", {options.debug or ""} - {""}, "node or tool", nodes | tools),
    ):
        if given - known and (unknown := sorted(given - known - elsewhere())):
            near = get_close_matches(unknown[0], sorted(known), n=1)
            cure = f"Did you mean {near[0]}?" if near else f"It has {names(sorted(known), 20) or 'none'}."
            raise ConfigError(f"{flag} {unknown[0]} names no {kind} of this graph. {cure}")


def _nodes_that_ran(end: Checkpoint) -> set[str]:
    """Those that are due count too. A run that was saved only on exit has no tasks, and its steps name them."""
    line = end.lineage()
    started = {task.name for one in line for task in one.tasks if task.kind in ("node", "send")}
    return started.union(*(one.nodes for one in line if one.source == "loop")) - {START, UNKNOWN_NODE, ERROR_HANDLER}
