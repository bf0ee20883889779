"""Steps or tool calls that repeat without progress."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from forensics.checks.check import Check, Scene
from forensics.checks.evidence import Evidence
from forensics.checks.finding import Occurrence, Severity
from forensics.checks.graph_view import where
from forensics.checks.trial import Outcome, Run, Trial, gone, present, shows_again, unknown
from forensics.model import Checkpoint, History
from forensics.values import Message, compact, content_key, is_conversation, preview, tool_calls
from forensics.wording import count, names

NAME = "loop"
_LONG_RUN = 20  # steps; a shorter run that is still due may only be at a breakpoint
_SURELY_STOPPED = timedelta(hours=1)
_MAY_BE_RUNNING = ", or it is still running"


def _runs(history: History) -> Iterator[list[Checkpoint]]:
    """Stretches of steps with no word from outside. Each new input or answer starts another."""
    spaces: dict[str, list[Checkpoint]] = {}
    for checkpoint in history.current:
        spaces.setdefault(checkpoint.namespace, []).append(checkpoint)
    for checkpoints in spaces.values():
        run: list[Checkpoint] = []
        for checkpoint in checkpoints:
            if checkpoint.source != "loop" or any(task.interrupts for task in checkpoint.writers):
                yield run
                run = []
            elif not checkpoint.problem:
                run.append(checkpoint)
        yield run


def observe(scene: Scene) -> Iterator[Occurrence]:
    for run in _runs(scene.history):
        repeats = max(Counter(step.nodes for step in run).values(), default=0) if len(run) > 2 else 0
        if repeats >= scene.settings.loop_repeats and (
            found := _repeated_call(scene, run) or _repeated_steps(scene, run)
        ):
            yield found


def _was_cut_off(run: list[Checkpoint]) -> bool:
    """The recursion limit leaves no error row, only work that is still due."""
    return run[-1].status == "unfinished"


def _repeated_call(scene: Scene, run: list[Checkpoint]) -> Occurrence | None:
    calls: dict[str, tuple[Checkpoint, str, Any]] = {}
    results: dict[str, list[tuple[Checkpoint, str]]] = {}
    for step in run:
        written = (w.value if isinstance(w.value, list) else [w.value] for task in step.writers for w in task.writes)
        for message in (item for items in written for item in items[-8:] if isinstance(item, Message)):
            for call in tool_calls(message):
                calls[str(call.get("id"))] = step, str(call.get("name")), call.get("args")
            if asked := calls.pop(str(message.get("tool_call_id")), None):
                results.setdefault(compact(asked[1:]), []).append((asked[0], compact(message["content"])))
                calls[compact(asked[1:])] = asked
    for signature, answers in results.items():
        rounds = len({step for step, _ in answers})
        streaks = [len(list(same)) for _, same in groupby(result for _, result in answers)]
        cut_off = _was_cut_off(run) and answers[-1][0] in run[-6:]
        # Polling repeats too, and then gets another answer.
        if rounds < scene.settings.loop_repeats or not (cut_off or streaks[-1] >= scene.settings.loop_repeats):
            continue
        _, tool, arguments = calls[signature]
        same = " and got the same result each time" if len(streaks) == 1 else ""
        ending = ", until the run was cut off" if cut_off else ""
        return scene.occurrence(
            NAME,
            "error" if cut_off else "warning",
            answers[1][0],
            f"The model called `{tool}` {rounds} times in one turn with "
            f"{preview(scene.masker.value(arguments), 80)}{same}{ending}.",
            cause="tool",
            node=tool,
            reader=tool,
            fix=f"Make the result of `{tool}` tell the model what to do next, and cap calls with "
            "`ToolCallLimitMiddleware`.",
        )
    return None


def _without_counters(value: Any) -> Any:
    if isinstance(value, list):
        return [content_key(item) for item in value]
    return None if type(value) in (int, float) else content_key(value)


def _output(step: Checkpoint) -> str:
    """What a step wrote. A counter always moves, so it is no sign of progress."""
    return compact([step.nodes, [[w.key, _without_counters(w.value)] for task in step.writers for w in task.writes]])


def _repeated_steps(scene: Scene, run: list[Checkpoint]) -> Occurrence | None:
    outputs = [_output(step) for step in run]
    cut_off = _was_cut_off(run)
    # The whole cycle must repeat: in a batch job the router says the same each time, and the worker does not.
    period, start = max(((p, _cycle_start(outputs, p)) for p in range(1, 9)), key=lambda c: (len(run) - c[1]) // c[0])
    rounds = (len(run) - start) // period
    severity: Severity
    if cut_off and rounds >= scene.settings.loop_repeats:
        severity, cycle = "error", run[start : start + period]
        ending = f"ran {rounds} times with the same output, until the run was cut off"
    elif cut_off and len(run) >= _LONG_RUN:
        severity, cycle, start, period = "note", run[-4:], 0, 1
        ending = (
            f"kept running for {count(len(run), 'step')} and never finished: most likely it hit the recursion "
            f"limit{_MAY_BE_RUNNING}"
        )
    else:
        return None
    nodes = [node for step in cycle for node in step.nodes]
    key = _stuck_key(cycle, run[-1]) if severity == "error" else None
    held = f"; `{key}` keeps its items although [] is returned, because a reducer only adds" if key else ""
    fix = (
        f"Clear `{key}` with `Overwrite([])`."
        if key
        else "Check the router's exit condition, and what should change it."
    )
    return scene.occurrence(
        NAME, severity, run[start + period], f"{names(nodes)} {ending}{held}.",
        key=key, cause="steps", node=", ".join(sorted(set(nodes))), fix=fix,
    )  # fmt: skip


def _cycle_start(outputs: list[str], period: int) -> int:
    start = max(len(outputs) - period, 0)
    while start > 0 and outputs[start - 1] == outputs[start - 1 + period]:
        start -= 1
    return start


def _stuck_key(cycle: list[Checkpoint], end: Checkpoint) -> str | None:
    cleared = (w.key for step in cycle for task in step.writers for w in task.writes if w.value == [])
    return next((key for key in cleared if end.values.get(key) and not is_conversation(end.values[key])), None)


def judge(evidence: Evidence, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        failures = evidence.unexplained(evidence.thread_of(found))
        found = replace(found, explains=tuple(i for i, failure in failures if "RecursionError" in failure.error))
        last = evidence.thread_of(found).updated_at
        if found.severity == "note" and (found.explains or (last and datetime.now(UTC) - last > _SURELY_STOPPED)):
            found = replace(found, severity="warning", summary=found.summary.replace(_MAY_BE_RUNNING, ""))
        yield _with_router(found, evidence) if found.cause == "steps" and not found.key else found


def _with_router(found: Occurrence, evidence: Evidence) -> Occurrence:
    graph = evidence.peers(evidence.thread_of(found)).graph
    for code in graph.facts.code if graph else ():
        if code.kind == "router" and code.node in str(found.node).split(", ") and code.accesses:
            tested = names(access.key for access in code.accesses)
            fix = (
                f"The router after `{code.node}` ({where(code)}) tests {tested}: change that in the "
                "loop, or mend the test."
            )
            return replace(found, fix=fix)
    return found


def is_gone(trial: Trial) -> Outcome:
    run, bad = trial.run, trial.first_bad
    assert bad
    if again := run.shows(NAME):
        if (
            again.cause == "tool"
            and any(p.served for p in run.prompts)
            and _results(run.history) - _results(trial.recorded)
        ):
            return unknown(
                f"`{again.node}` answers differently now, but recorded replies cannot react to that; use --live-model"
            )
        return shows_again(again)
    if any(stop.kind == "limit" for stop in run.stops):
        return present("it was still repeating steps at the step limit")
    steps = [checkpoint for checkpoint in run.new if checkpoint.turn == bad.turn and not checkpoint.namespace]
    if not steps or steps[-1].status not in ("finished", "waiting"):
        return unknown("the turn that looped did not come to an end")
    stuck = [c for c in trial.recorded.main_line if c.turn == bad.turn]
    progress = _progress(stuck, steps[-1])
    repeats = max(Counter(map(_output, steps)).values()) > 1
    answered = trial.fault.cause == "tool" and any(map(is_conversation, steps[-1].values.values()))
    if trial.fault.key and trial.fault.key not in progress and repeats:
        return present(f"the run is only capped: `{trial.fault.key}` is still never cleared")
    if not progress and not answered:
        if repeats:
            return unknown("it repeats a step and then stops, in the state that it was stuck in", expectable=True)
        if not _decides(run) and (trial.baseline is None or _decides(trial.baseline)):
            return unknown(
                "no router tests anything now, and it ends in the state that it was stuck in", expectable=True
            )
    return gone(f"the turn came to an end after {count(len(steps), 'step')}")


def _progress(stuck: list[Checkpoint], end: Checkpoint) -> list[str]:
    """The keys that end otherwise than in the stuck run. A number counts only if it stood still there."""
    last, earlier = stuck[-1].values, stuck[len(stuck) // 2].values

    def moved(key: str, value: Any) -> bool:
        if type(value) in (int, float):
            return key in last and earlier.get(key) == last[key] != value
        return not is_conversation(value) and _as_set(value) != _as_set(last.get(key))

    return [key for key, value in end.values.items() if moved(key, value)]


def _decides(run: Run) -> bool:
    return any(call.reads for call in run.calls if call.kind == "router")


def _results(history: History) -> set[str]:
    chats = filter(is_conversation, history.latest.values.values())
    return {content_key(m) for chat in chats for m in chat if isinstance(m, Message) and m["type"] == "tool"}


def _as_set(value: Any) -> Any:
    plain = _without_counters(value) if value is not None else None
    return set(plain) if isinstance(plain, list) else plain


CHECK = Check(
    name=NAME,
    detects="Steps repeat with the same output until the run is cut off, or the model calls one tool with the same "
    "arguments again and again. Polling that ends with a new answer is not a loop.",
    hurts="Each round is billed, and the recursion limit leaves no error row, so the thread looks "
    "as if it were running.",
    fix="Make the step change what the router tests. A cap stops the cost, and leaves the cause.",
    example='def review(state):\n    return {"issues": Overwrite([])}  # [] alone adds nothing, and clears nothing',
    observe=observe,
    judge=judge,
    gone=is_gone,
)
