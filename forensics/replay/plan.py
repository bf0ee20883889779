"""What a replay will really run, said before anything does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise

from forensics.core.errors import ConfigError, GraphError
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History
from forensics.core.store import StoreItem
from forensics.core.wording import count, names
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Repair
from forensics.replay.changes import Changes
from forensics.replay.live import LiveCode, reads_state, suspicion_of
from forensics.replay.options import ReplayOptions
from forensics.replay.recording import recorded_tasks
from forensics.replay.start import line_from
from forensics.runner.child.protocol import Manifest


@dataclass(frozen=True, kw_only=True)
class Plan:
    thread_id: str
    fault: Occurrence | None
    start_id: str
    start_step: int | None
    why: str  # why it starts there
    turns: int
    live_tools: dict[str, str]  # each with the reason that it really runs
    uncalled_tools: tuple[str, ...]  # those of them that the recording never calls
    recorded_tools: tuple[str, ...]
    state_tools: tuple[str, ...]  # those of the recorded tools that run if the state that they read differs
    live_code: tuple[str, ...]  # the nodes that really run; others do only if their input differs
    live_model: bool
    allow_network: bool
    allow_writes: bool
    candidate_file: str
    baseline_file: str | None
    warnings: tuple[str, ...]
    _history: History = field(repr=False, compare=False)
    _line: list[Checkpoint] = field(repr=False, compare=False)
    _changes: Changes = field(repr=False, compare=False)
    _live: LiveCode = field(repr=False, compare=False)
    _repair: Repair | None = field(repr=False, compare=False)
    _aim: Occurrence | None = field(repr=False, compare=False)  # for a healthy thread, the fault that is being fixed

    def sentences(self) -> list[str]:
        """The plan in words, as both front ends show it."""
        start = f"Start at step {self.start_step}, {self.why}, and replay {count(self.turns, 'turn')}."
        return [start, *_what_runs([self])]


@dataclass(frozen=True)
class BatchPlan:
    """The plans for a finding's threads, and for the healthy ones that are replayed to catch a regression."""

    plans: tuple[Plan, ...]  # a healthy thread's has no `fault`
    skipped: dict[str, str]  # threads that cannot be replayed, and why
    _cautions: tuple[str, ...] = ()

    @property
    def live_tools(self) -> dict[str, str]:
        return {name: why for plan in self.plans for name, why in plan.live_tools.items()}

    @property
    def warnings(self) -> tuple[str, ...]:
        skipped = (f"Thread {thread} is left out. {why}" for thread, why in self.skipped.items())
        each = dict.fromkeys(warning for plan in self.plans for warning in plan.warnings)
        return (*self._cautions, *each, *skipped)

    def sentences(self) -> list[str]:
        if not self.plans:
            return ["No thread can be replayed."]
        affected = sum(plan.fault is not None for plan in self.plans)
        scope = f"Replay {count(affected, 'affected thread')} from where the fault began"
        if healthy := len(self.plans) - affected:
            scope += f", and {count(healthy, 'healthy thread')} from the start"
        turns = count(sum(plan.turns for plan in self.plans), "turn")
        return [f"{scope}: {turns} in all.", *_what_runs(self.plans)]


def _what_runs(plans: Sequence[Plan]) -> list[str]:
    """All that would really execute in any of these plans, which share their options and graphs."""
    first = plans[0]
    live = {name: why for plan in plans for name, why in plan.live_tools.items() if name not in plan.uncalled_tools}
    uncalled = [name for plan in plans for name in plan.uncalled_tools if name not in live]
    recorded = sorted({name for plan in plans for name in plan.recorded_tools} - live.keys())
    by_state = sorted({name for plan in plans for name in plan.state_tools} - live.keys())
    nodes = [name for plan in plans for name in plan.live_code]
    tools = "No recorded tool call really runs."
    if live:
        tools = f"These tools really run: {'; '.join(f'`{name}` ({why})' for name, why in live.items())}."
    if uncalled:
        tools += f" The recording never calls {names(uncalled, 20)}, which would really run if called."
    if first._live.tries_all:
        code = "Each node is tried, and really runs. One that reaches outside gets its recorded writes instead."
    else:
        code = f"These nodes really run: {names(nodes, 20)}. " if nodes else ""
        code += "Any other node gets its recorded writes, and runs only if its input differs."
    times = "once for each version" if first.allow_network or first.allow_writes else "up to three times"
    connections = "Other outbound connections are refused." if first.live_model else "Outbound connections are refused."
    sentences = [
        "Model calls are real, and may be billed." if first.live_model else "Model replies come from the recording.",
        code,
        tools,
        f"These tools give their recorded results: {names(recorded, 20)}." if recorded else "",
        f"Of those, {names(by_state, 20)} would run if the state differs from the recording." if by_state else "",
        f"Code that really runs is run {times}, so its side effects may repeat." if first.baseline_file else "",
        "Outbound connections are allowed, so side effects happen again." if first.allow_network else connections,
        "Files are really changed." if first.allow_writes else "Files are changed only in a private copy.",
        "The source is not written. This is not a sandbox, so replay only code and data that you trust.",
    ]
    return list(filter(None, sentences))


def make_plan(
    history: History,
    beginning: tuple[Checkpoint, str, list[str]],
    fault: Occurrence | None,
    repair: Repair | None,
    changes: Changes,
    options: ReplayOptions,
    *,
    has_context: bool,
    store: Sequence[StoreItem],
    is_healthy: bool,
    trusts_baseline: bool,
) -> Plan:
    """For a healthy thread, `fault` is the one found elsewhere, without its places."""
    start, why, warnings = beginning
    line = line_from(history, start)
    tasks = recorded_tasks(history, line)
    called = {str(call.get("name")) for checkpoint, task in tasks for call in pending_calls(checkpoint, task)}
    check_graph(line, changes, options, called)
    # If the two are the same code, only running it can show whether it is the code that was recorded.
    tries_all = not trusts_baseline and (changes.old is None or changes.is_same_code)
    live = LiveCode(changes, suspicion_of(history, fault, repair, options), options, tries_all=tries_all)
    tools = dict(live.tools)
    for checkpoint, task in tasks:
        calls = pending_calls(checkpoint, task)
        is_handoff = checkpoint.outer and not task.finished and len(calls) == 1 and not task.error
        if is_handoff and "*" not in tools and (tries_all or changes.new_keys):
            tools.setdefault(str(calls[0].get("name")), "it hands off, so its result is not stored")
    known = _names(changes, "tool")
    unfound = called - known - tools.keys()
    if unfound and "*" not in tools:
        warnings.append(
            f"The recording calls {names(sorted(unfound), 20)}, which was not found among the graph's tools. A "
            "LangChain tool gives its recorded result all the same, but a plain function that a node calls really runs."
        )
    recorded = () if "*" in tools else tuple(sorted(called - tools.keys() - unfound))
    nodes = [unit for unit in changes.new.units if unit.kind != "tool" and unit.name != START]
    failed = {task.name for _, task in tasks if task.failed}
    return Plan(
        thread_id=history.thread_id,
        fault=None if is_healthy else fault,
        start_id=start.id,
        start_step=start.step,
        why=why,
        turns=len({checkpoint.turn for checkpoint in line}),
        live_tools=tools,
        uncalled_tools=tuple(name for name in tools if name not in called and name != "*"),
        recorded_tools=recorded,
        state_tools=tuple(name for name in reads_state(changes.new) if name in recorded),
        live_code=tuple(dict.fromkeys(u.name for u in nodes if tries_all or u.id in live.why or u.name in failed)),
        live_model=options.calls_a_model,
        allow_network=options.allow_network,
        allow_writes=options.allow_writes,
        candidate_file=changes.new.file,
        baseline_file=changes.old.file if changes.old else None,
        warnings=(*warnings, *_cautions(line, changes, live, options, has_context, store)),
        _history=history,
        _line=line,
        _changes=changes,
        _live=live,
        _repair=repair,
        _aim=fault,
    )


def _manifests(changes: Changes) -> list[Manifest]:
    return [changes.new, *filter(None, [changes.old])]


def _names(changes: Changes, *kinds: str) -> set[str]:
    return {unit.name for manifest in _manifests(changes) for unit in manifest.units if unit.kind in kinds}


def check_graph(line: list[Checkpoint], changes: Changes, options: ReplayOptions, called: set[str]) -> None:
    """Refuse a graph that did not run this thread, and a flag that names nothing in it."""
    tasks = (task for checkpoint in line[-1].lineage() for task in checkpoint.tasks)
    nodes = {task.name for task in tasks if task.kind in ("node", "send")} - {START, UNKNOWN_NODE}
    for manifest in _manifests(changes):
        own = [unit.name for unit in manifest.units if unit.kind == "node" and not unit.path and unit.name != START]
        shares_a_key = not set(line[-1].values).isdisjoint(manifest.keys[""].keys() - {"messages"})
        if len(nodes) > 1 and nodes.isdisjoint(own) and not shares_a_key:
            raise GraphError(
                f"{manifest.file} is not the graph that ran this thread: it has {names(own)}, and the thread ran "
                f"{names(sorted(nodes))}. Name the right one."
            )
    tools, every_node = _names(changes, "tool") | called, (_names(changes, "node", "call") | nodes) - {START}
    for flag, given, kind, known in (
        ("--live-tool", [name for name in options.live_tools if name != "*"], "tool", tools),
        ("--recorded-tool", options.recorded_tools, "tool", tools),
        ("--serve", options.serve, "node", every_node),
        ("--live-node", options.live_nodes, "node", every_node),
        ("--live-model-in", options.live_model_in, "node", every_node),
        ("--reply", list(options.replies), "node", {*every_node, START}),
        ("--debug", [options.debug] if options.debug else [], "node or tool", every_node | tools),
    ):
        for name in (name for name in given if name not in known):
            near = get_close_matches(name, sorted(known), n=1)
            cure = f"Did you mean {near[0]}?" if near else f"It has {names(sorted(known), 20) or 'none'}."
            raise ConfigError(f"{flag} {name} names no {kind} of this graph. {cure}")


def _cautions(
    line: list[Checkpoint],
    changes: Changes,
    live: LiveCode,
    options: ReplayOptions,
    has_context: bool,
    store: Sequence[StoreItem],
) -> list[str]:
    cautions = []
    running = [unit for unit in changes.new.units if unit.id in live.why]
    if not has_context and (readers := [u.name for u in running if u.reads_context]):
        cautions.append(f"`context` is never stored, and {names(readers)} may read it. Pass it with --context.")
    if not options.store and (users := [u.name for u in running if {"store", "get_store"} & set(u.words)]):
        cautions.append(f"The store starts empty, and {names(users)} may use it. Fill it with --store.")
    began = line[0].created_at
    if newer := [item for item in store if began and item.updated_at and item.updated_at > began]:
        cautions.append(
            f"{count(len(newer), 'store item')} changed after this thread's first step, such as `{newer[0].key}`. "
            "The replay gets today's values."
        )
    if options.input and line[0].source != "input":
        cautions.append("No input is stored at the start, so --input is put straight into its state.")
    if any(after.source == "loop" and (after.step or 0) > (before.step or 0) + 1 for before, after in pairwise(line)):
        cautions.append("Later runs were saved only on exit, so their inputs are not stored and cannot be replayed.")
    if any(c.source == "update" and not c.writers for c in line[1:]):
        cautions.append("An `update_state` left no writes, so it is replayed as the plain values that it changed.")
    if changes.is_same_code and not options.input:
        cautions.append("No node, router or tool differs between the baseline and the candidate.")
    return cautions
