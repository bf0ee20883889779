"""Where a replay starts, and what will really run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from forensics.core.errors import GraphError, SourceError
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History
from forensics.core.wording import count, names
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView
from forensics.replay.live import suspects
from forensics.replay.options import ReplayOptions
from forensics.runner.facts import GraphFacts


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
    live_code: tuple[str, ...]  # nodes, routers and middleware, which always really run
    live_model: bool
    allow_network: bool
    candidate_file: str
    baseline_file: str | None
    warnings: tuple[str, ...]
    _history: History = field(repr=False, compare=False)
    _line: list[Checkpoint] = field(repr=False, compare=False)

    def sentences(self) -> list[str]:
        """The plan in words, as both front ends show it."""
        start = f"Start at step {self.start_step}, {self.why}, and replay {count(self.turns, 'turn')}."
        return [start, *_what_runs([self])]


@dataclass(frozen=True)
class BatchPlan:
    """The plans for a finding's threads, and for the healthy ones that are replayed to catch a regression."""

    plans: tuple[Plan, ...]  # a healthy thread's has no `fault`
    skipped: dict[str, str]  # threads that cannot be replayed, and why

    @property
    def live_tools(self) -> dict[str, str]:
        return {name: why for plan in self.plans for name, why in plan.live_tools.items()}

    @property
    def warnings(self) -> tuple[str, ...]:
        skipped = (f"Thread {thread} is left out. {why}" for thread, why in self.skipped.items())
        return (*dict.fromkeys(warning for plan in self.plans for warning in plan.warnings), *skipped)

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
    tools = "No recorded tool call really runs."
    if live:
        tools = f"These tools really run: {'; '.join(f'`{name}` ({why})' for name, why in live.items())}."
    if uncalled:
        tools += f" The recording never calls {names(uncalled, 20)}, which would really run if called."
    connections = "Other outbound connections are refused." if first.live_model else "Outbound connections are refused."
    code = f": {names(first.live_code, 20)}" if first.live_code else ""
    sentences = [
        "Model calls are real, and may be billed." if first.live_model else "Model replies come from the recording.",
        tools,
        f"These tools give their recorded results: {names(recorded, 20)}." if recorded else "",
        f"The module is imported, and its nodes and middleware really run{code}.",
        "Outbound connections are allowed." if first.allow_network else connections,
        "The source is not written. This is not a sandbox, so replay only code and data that you trust.",
    ]
    return list(filter(None, sentences))


def make_plan(
    history: History,
    fault: Occurrence | None,
    candidate: GraphFacts,
    baseline: GraphFacts | None,
    options: ReplayOptions,
) -> Plan:
    ideal, why = ideal_start(history, fault)
    start, warnings = ideal, []
    if options.checkpoint:
        chosen = history.checkpoint(options.checkpoint)
        start = chosen.root
        why = "which you chose" if start is chosen else "where the subgraph of the checkpoint that you chose began"
        if fault and ideal is not start and ideal in start.lineage():
            warnings.append(
                f"Step {start.step} is probably too late to show a fix: the fault began earlier, at step {ideal.step}."
            )
    if start.problem or start.namespace:
        raise SourceError(
            f"A replay cannot start at checkpoint {start.id} ({start.problem or 'its graph is not stored'})."
        )
    line = line_from(history, start)
    _check_graph(line, candidate, baseline, options)
    warnings += _cautions(line, candidate, baseline, options)
    live = suspects(history, fault, candidate, baseline, options)
    called = _called_tools([checkpoint for checkpoint in history.current if checkpoint.root in line])
    unfound = called - _tool_names(candidate, baseline) - live.keys()
    if unfound and "*" not in live:
        warnings.append(
            f"The recording calls {names(sorted(unfound), 20)}, which was not found among the graph's tools. A "
            "LangChain tool gives its recorded result all the same, but a plain function that a node calls really runs."
        )
    return Plan(
        thread_id=history.thread_id,
        fault=fault,
        start_id=start.id,
        start_step=start.step,
        why=why,
        turns=len({checkpoint.turn for checkpoint in line}),
        live_tools=live,
        uncalled_tools=tuple(name for name in live if name not in called and name != "*"),
        recorded_tools=() if "*" in live else tuple(sorted(called - live.keys() - unfound)),
        live_code=tuple(dict.fromkeys(code.name for code in candidate.code if code.kind != "tool")),
        live_model=options.live_model,
        allow_network=options.allow_network,
        candidate_file=candidate.file,
        baseline_file=baseline.file if baseline else None,
        warnings=tuple(warnings),
        _history=history,
        _line=line,
    )


def _called_tools(checkpoints: list[Checkpoint]) -> set[str]:
    return {str(call.get("name")) for c in checkpoints for task in c.tasks for call in pending_calls(c, task)}


def _tool_names(*graphs: GraphFacts | None) -> set[str]:
    return {code.name for facts in filter(None, graphs) for code in facts.code if code.kind == "tool"}


def ideal_start(history: History, fault: Occurrence | None) -> tuple[Checkpoint, str]:
    """The failing checkpoint is too late: the damage is already in its state."""
    if fault and fault.from_checkpoint:
        why = "the last checkpoint that still holds what the old release stored"
        return history.checkpoint(fault.from_checkpoint), why
    bad = history.checkpoint(fault.place.checkpoint_id).root if fault and fault.place else history.latest
    line = history.main_line if bad in history.main_line else bad.lineage()
    whole = fault is None or fault.place is None
    turn = 1 if whole or not fault else fault.from_turn or bad.turn
    readable = [checkpoint for checkpoint in line[: line.index(bad) + 1] if not checkpoint.problem] or [bad]
    inputs = [checkpoint for checkpoint in readable if checkpoint.source == "input"]
    if not inputs or inputs[-1].turn < bad.turn:
        return readable[-1], "since this thread stores no input to start from (it was saved on exit, or pruned)"
    start = next((c for c in reversed(inputs) if c.turn <= turn), inputs[0])
    if whole:
        return start, "the thread's first input"
    if fault and fault.cause == "schema" and not fault.writer:
        return start, f"the input of turn {start.turn}, the only place where the dropped value survives"
    why = "where the fault began" if start.turn == bad.turn else "since an earlier turn set up the fault"
    return start, f"the input of turn {start.turn}, {why}"


def line_from(history: History, start: Checkpoint) -> list[Checkpoint]:
    """The start and what followed it, along one branch."""
    if start in history.main_line:
        return history.main_line[history.main_line.index(start) :]
    line = [start]
    while children := history.children(line[-1]):
        line.append(children[0])
    return line


def with_needed_ancestors(start: Checkpoint) -> list[Checkpoint]:
    """A delta channel is rebuilt from its ancestors' writes, and would silently start empty without them."""
    needed, unstored = [start], set(start.inferred)
    while unstored and (parent := needed[-1].parent):
        needed.append(parent)
        unstored &= set(parent.inferred)
    return needed[::-1]


def _check_graph(
    line: list[Checkpoint], candidate: GraphFacts, baseline: GraphFacts | None, options: ReplayOptions
) -> None:
    tasks = (task for checkpoint in line[-1].lineage() for task in checkpoint.tasks)
    nodes = {task.name for task in tasks if task.kind in ("node", "send")} - {START, UNKNOWN_NODE}
    for facts in filter(None, (candidate, baseline)):
        root = GraphView(facts).root
        shares_a_key = not set(line[-1].values).isdisjoint(root.keys.keys() - {"messages"})
        if len(nodes) > 1 and nodes.isdisjoint(root.nodes) and not shares_a_key:
            raise GraphError(
                f"{facts.file} is not the graph that ran this thread: it has {names(root.nodes)}, and the thread ran "
                f"{names(sorted(nodes))}. Name the right one."
            )
    tools = _tool_names(candidate, baseline) | _called_tools(line)
    for name in options.live_tools:
        if name != "*" and name not in tools and tools and not any(code.unknown for code in candidate.code):
            raise GraphError(f"--live-tool {name} names no tool of this graph. It has {names(sorted(tools), 20)}.")


def _cautions(
    line: list[Checkpoint], candidate: GraphFacts, baseline: GraphFacts | None, options: ReplayOptions
) -> list[str]:
    cautions = []
    wanted = [a.key for code in candidate.code for a in code.accesses if a.scope == "context"]
    if wanted and options.context is None:
        cautions.append(
            f"The code reads {names(wanted)} from `context`, which is never stored. Pass it with --context."
        )
    if any(access.scope == "store" for code in candidate.code for access in code.accesses):
        cautions.append("The code uses the store, which is not checkpointed and starts empty.")
    if options.input and line[0].source != "input":
        cautions.append("No input is stored at the start, so --input is put straight into its state.")
    if any(after.source == "loop" and (after.step or 0) > (before.step or 0) + 1 for before, after in pairwise(line)):
        cautions.append("Later runs were saved only on exit, so their inputs are not stored and cannot be replayed.")
    if any(c.source == "update" and not c.writers for c in line[1:]):
        cautions.append("An `update_state` left no writes, so it is replayed as the plain values that it changed.")
    if baseline and baseline.file == candidate.file and options.baseline == options.graph and not options.input:
        cautions.append("The baseline and the candidate are the same code.")
    return cautions
