"""What a replay will really run, said before anything does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.store import StoreItem
from forensics.core.values import messages_in
from forensics.core.wording import count, names
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.replay.changes import Changes
from forensics.replay.fit import check_flags, check_graph
from forensics.replay.live import LiveCode, suspicion_of
from forensics.replay.options import ReplayOptions
from forensics.replay.recording import recorded_tasks
from forensics.replay.sides import Sides
from forensics.replay.start import Start, line_from

NO_SANDBOX = "The source is not written. This is not a sandbox, so run only code and data that you trust."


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
    live_code: tuple[str, ...]  # the nodes that are tried; any others are only if their input differs
    live_model: bool
    allow_network: bool
    allow_writes: bool
    candidate_file: str
    baseline_file: str | None
    warnings: tuple[str, ...]
    _history: History = field(repr=False, compare=False)
    _line: list[Checkpoint] = field(repr=False, compare=False)
    _changes: Changes = field(repr=False, compare=False)
    _sides: Sides = field(repr=False, compare=False)
    _live: LiveCode = field(repr=False, compare=False)
    _aim: Occurrence | None = field(repr=False, compare=False)  # for a healthy thread, the fault that is being fixed

    def sentences(self) -> list[str]:
        """The plan in words, as both front ends show it."""
        start = f"Start at step {self.start_step}, {self.why}, and replay {count(self.turns, 'turn')}."
        return [start, *what_runs([self])]


@dataclass(frozen=True)
class BatchPlan:
    """The plans for a finding's threads, and for the healthy ones that are replayed to catch a regression."""

    plans: tuple[Plan, ...]  # a healthy thread's has no `fault`
    skipped: dict[str, str]  # threads that cannot be replayed, and why
    searches: int = 0  # how many more healthy threads may be tried, to run changed lines that these do not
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
        healthy = len(self.plans) - affected
        scope = f"Replay {count(affected, 'affected thread')} from where the fault began"
        if not affected:
            scope = f"Replay {count(healthy, 'thread')} from the start"
        elif healthy:
            scope += f", and {count(healthy, 'healthy thread')} from the start"
        turns = count(sum(plan.turns for plan in self.plans), "turn")
        search = f" If changed lines are left unrun, try up to {self.searches} more healthy threads."
        return [f"{scope}: {turns} in all.{search if self.searches else ''}", *what_runs(self.plans)]


def what_runs(plans: Sequence[Plan]) -> list[str]:
    """All that would really execute in any of these plans, which share their options and graphs."""
    first = plans[0]
    nodes = "Every node and router is tried. One that seems unchanged and reaches outside gets its recorded writes."
    if not first._live.tries_all:
        tried = names((name for plan in plans for name in plan.live_code), 20) or "No node"
        nodes = f"{tried} will really run. Any other node gets its recorded writes, unless it names a key that differs."
    model = "Model calls are real, and may be billed." if first.live_model else "Model replies come from the recording."
    return [
        nodes,
        *_tools_in_words(plans),
        f"{model} {permissions_in_words(allow_network=first.allow_network, allow_writes=first.allow_writes)}",
        *placeholders_in_words(plan._sides for plan in plans),
        NO_SANDBOX,
    ]


def placeholders_in_words(graphs: Iterable[Sides]) -> list[str]:
    """A sentence, if a key was made up."""
    keys = sorted({name for sides in graphs for name in sides.placeholders})
    return [f"The code asked for {names(keys, 20)}, which is not set, and got a placeholder."] if keys else []


def permissions_in_words(*, allow_network: bool, allow_writes: bool) -> str:
    network = "Connections are allowed, so side effects happen again." if allow_network else "Connections are refused."
    return f"{network} {'Files are really changed.' if allow_writes else 'Files change only in a private copy.'}"


def _tools_in_words(plans: Sequence[Plan]) -> Iterator[str]:
    live = {name: why for plan in plans for name, why in plan.live_tools.items() if name not in plan.uncalled_tools}
    if live:
        yield f"These tools really run: {'; '.join(f'`{name}` ({why})' for name, why in live.items())}."
    for sentence, field_name in (
        ("The recording never calls {}, which would really run if called.", "uncalled_tools"),
        ("These tools give their recorded results: {}.", "recorded_tools"),
        ("Of those, {} would run if the state differs from the recording.", "state_tools"),
    ):
        if listed := sorted({name for plan in plans for name in getattr(plan, field_name)} - live.keys()):
            yield sentence.format(names(listed, 4 if field_name == "uncalled_tools" else 20))


def make_plan(
    history: History,
    start: Start,
    fault: Occurrence | None,
    changes: Changes,
    sides: Sides,
    *,
    has_context: bool,
    store: Sequence[StoreItem],
    elsewhere: Callable[[], set[str]],
) -> Plan:
    line, options = line_from(history, start.checkpoint), sides.options
    calls = [(task, pending_calls(at, task)) for at, task in recorded_tasks(history, line)]
    called = {str(call.get("name")) for _, some in calls for call in some}
    check_graph(history, line[-1], changes)
    check_flags(line, changes, options, called, elsewhere)
    live = LiveCode(changes, suspicion_of(history, fault, options), options)
    tools = live.tools if "*" in live.tools else _without_results(calls) | live.tools
    unfound = [] if "*" in tools else sorted(called - changes.names("tool") - tools.keys())
    recorded = [] if "*" in tools else sorted(called.difference(tools, unfound))
    nodes = [unit for unit in changes.new.units if unit.kind != "tool" and (live.tries_all or unit.id in live.why)]
    return Plan(
        thread_id=history.thread_id,
        fault=fault,
        start_id=line[0].id,
        start_step=line[0].step,
        why=start.why,
        turns=len({checkpoint.turn for checkpoint in line}),
        live_tools=tools,
        uncalled_tools=tuple(sorted(tools.keys() - called - {"*"})),
        recorded_tools=tuple(recorded),
        state_tools=tuple(sorted({unit.name for unit in changes.new.units if unit.takes_state}.intersection(recorded))),
        live_code=tuple(sorted({unit.name for unit in nodes} - {START})),
        live_model=options.calls_a_model,
        allow_network=options.allow_network,
        allow_writes=options.allow_writes,
        candidate_file=changes.new.file,
        baseline_file=changes.old.file if changes.old else None,
        warnings=(
            *start.warnings,
            *_about_setup(changes, live, options, unfound, has_context=has_context),
            *_about_the_recording(line, options, store),
        ),
        _history=history,
        _line=line,
        _changes=changes,
        _sides=sides,
        _live=live,
        _aim=fault,
    )


def _without_results(calls: list[tuple[Task, list[dict[str, Any]]]]) -> dict[str, str]:
    """The tools that run because there is no good result to serve. A task that made one call tells which it was."""
    tools = {}
    for task, asked in calls:
        if len(asked) == 1 and not task.finished and (task.error or task.interrupts):
            tools[str(asked[0].get("name"))] = "it left no result"
        failed = (one for write in task.writes for one in messages_in(write.value) if one.get("status") == "error")
        tools |= {str(message.get("name")): "it failed" for message in failed if asked}
    return tools


def _about_setup(
    changes: Changes, live: LiveCode, options: ReplayOptions, unfound: list[str], *, has_context: bool
) -> Iterator[str]:
    running = [changes.units[name] for name in live.why]
    if not has_context and (readers := [unit.name for unit in running if unit.reads_context]):
        yield f"`context` is never stored, and {names(readers)} may read it. Pass it with --context."
    if not options.store and (users := [unit.name for unit in running if unit.uses_store]):
        yield f"The store starts empty, and {names(users)} may use it. Fill it with --store."
    if unfound:
        yield (
            f"The recording calls {names(unfound, 20)}, which the graph's tools do not include. A LangChain tool "
            "gives its recorded result all the same, but a plain function that a node calls really runs."
        )
    yield from changes.untested_release
    if changes.is_same_code and (options.baseline or options.baseline_ref) and not (options.input or options.inputs):
        cure = " If your change is committed, name an older commit with --baseline-ref."
        yield f"The baseline and the candidate are the same code.{cure if options.baseline_ref else ''}"


def _about_the_recording(line: list[Checkpoint], options: ReplayOptions, store: Sequence[StoreItem]) -> Iterator[str]:
    began = line[0].created_at
    if newer := [item for item in store if began and item.updated_at and item.updated_at > began]:
        yield (
            f"{count(len(newer), 'store item')} changed after this thread's first step, such as `{newer[0].key}`. "
            "The replay gets today's values."
        )
    if options.input and line[0].source != "input":
        yield "No input is stored at the start, so --input is put straight into its state."
    if skips_steps(line):
        yield "Later runs were saved only on exit, so their inputs are not stored and cannot be replayed."
    if any(one.source == "update" and not one.writers for one in line[1:]):
        yield "An `update_state` left no writes, so it is replayed as the plain values that it changed."


def skips_steps(line: list[Checkpoint]) -> bool:
    return any(
        after.source == "loop" and (after.step or 0) > (before.step or 0) + 1 for before, after in pairwise(line)
    )
