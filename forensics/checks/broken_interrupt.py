"""An interrupt that did not pause the run, or a resume that did work again."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from forensics.core.model import START, Checkpoint, Task, graph_path
from forensics.core.values import Message, message_text
from forensics.core.wording import count, names
from forensics.diagnosis.callers import is_tool_node, pending_calls, tool_or_node
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.diagnosis.population import Population
from forensics.runner.facts import Catch, Code, Effect

NAME = "broken-interrupt"
# The text of a GraphInterrupt is a tuple of Interrupts. A page of documentation shows them in a list.
_RAISED = re.compile(r"\(Interrupt\(value=|\b(?:Graph|Node)Interrupt(?:\([(\[]|: \[)")
_SAYS_ERROR = re.compile(r"error|fail|exception", re.IGNORECASE)
_ANOTHER_ERROR = re.compile(r"\w(?:Error|Exception)\W+\w")  # whose own words quote an interrupt
_NEAR_THE_START = 300
_Paused = dict[tuple[Checkpoint | None, str], list[Checkpoint]]  # subgraph runs, by enclosing checkpoint and path
_LET_IT_PASS = (
    "Add `except GraphBubbleUp: raise` (from `langgraph.errors`) ahead of the handler that catches everything."
)


def observe(thread: ThreadContext) -> Iterator[Occurrence | Clue]:
    if thread.pauses:
        yield from _resumed_tasks(thread)
    if _caught_interrupt([write.value for _, _, write in thread.writes]):  # one quick pass over all of them
        yield from _swallowed_interrupts(thread)
    if len(thread.history.current) > len(thread.history.main_line):
        yield from _restarts(thread)


def _resumed_tasks(thread: ThreadContext) -> Iterator[Clue]:
    seen = set()
    for checkpoint in thread.history.current:
        for task in checkpoint.writers:
            if task.interrupts and checkpoint.parent:
                tools = _tools(checkpoint, task)
                if (identity := (checkpoint.graph_path, task.name, tools)) not in seen:
                    seen.add(identity)
                    yield Clue(NAME, "resumed", Place.of(checkpoint.parent), task.name, None, tools, len(task.answers))


def _swallowed_interrupts(thread: ThreadContext) -> Iterator[Occurrence]:
    seen = {START}
    for checkpoint, task, write in thread.writes:
        if task.name not in seen and not task.interrupts and (holder := _caught_interrupt([write.value])):
            seen.add(task.name)
            yield _swallowed(thread, checkpoint, task, write.key, holder)


def _tools(checkpoint: Checkpoint, task: Task) -> tuple[str, ...]:
    calls = pending_calls(checkpoint.parent, task) if checkpoint.parent and is_tool_node(task) else []
    return tuple(sorted({str(call.get("name")) for call in calls}))


def _caught_interrupt(written: Iterable[Any]) -> Any:
    """Return the message or text that holds a caught interrupt, looking three levels into these writes."""
    level = written
    for _ in range(3):
        inner: list[Any] = []
        for value in level:
            if type(value) is str:
                if "Interrupt" in value and _was_raised(value, value):
                    return value
            elif type(value) is list:
                inner += value[-8:]
            elif type(value) is Message:
                if "Interrupt" in (text := message_text(value)) and _was_raised(text, value):
                    return value
            elif type(value) is dict and len(value) < 20:
                inner += value.values()
        level = inner
    return None


def _was_raised(text: str, holder: str | Message) -> bool:
    at = text.find("Interrupt", 0, _NEAR_THE_START)
    message = holder if isinstance(holder, Message) else {}
    if at < 0 or message.get("type") == "human":
        return False
    is_error = message.get("status") == "error" or _SAYS_ERROR.search(text, 0, min(at, 40))
    is_quoted = not text.startswith("Interrupt(value=", at) or _ANOTHER_ERROR.search(text, 0, at)
    return bool(_RAISED.search(text, 0, at + 40) or (is_error and not is_quoted))


def _swallowed(thread: ThreadContext, checkpoint: Checkpoint, task: Task, key: str, holder: Any) -> Occurrence:
    assert checkpoint.parent
    call_id = holder.get("tool_call_id") if isinstance(holder, Message) else None
    calls = [call for call in pending_calls(checkpoint.parent, task) if call_id and call.get("id") == call_id]
    asker = str(calls[0].get("name")) if calls else tool_or_node(task)
    return thread.occurrence(
        NAME,
        "error",
        checkpoint,
        f"The interrupt in `{asker}` was caught and saved in `{key}` as an error, so the run never paused and nobody "
        "was asked.",
        cause="swallowed",
        node=asker,
        reader=asker,
        writer=asker,
        related=(key,),
        failed=Place.of(checkpoint.parent),
        explains=tuple(n for n, failure in enumerate(thread.failures) if "Interrupt(value=" in failure.error),
        fix=_LET_IT_PASS,
    )


def _restarts(thread: ThreadContext) -> Iterator[Occurrence]:
    """Find paused subgraphs that began again. After an update or an input, their task has a new id and no past."""
    paused: _Paused = {}
    for run in thread.runs:
        path = run[0].graph_path
        outer, cause = _before_outside_changes(run[0].outer, path, paused)
        if cause and (first := paused.pop((outer, path), None)):
            # A subgraph that only stopped may have died, and a new input is then the usual way on.
            cut_in = cause.source == "update" or (cause.source, first[-1].status) == ("input", "waiting")
            if cut_in and (repeated := _nodes_of_both(first, run)):
                yield _restarted(thread, cause, path, repeated)
        if run[-1].outer and run[-1].status in ("waiting", "unfinished"):
            paused[run[-1].outer, path] = run


def _before_outside_changes(
    outer: Checkpoint | None, path: str, paused: _Paused
) -> tuple[Checkpoint | None, Checkpoint | None]:
    """Go back past the updates and inputs that led here. Return where they began, and the first of them."""
    change = None
    while outer and (outer.source != "loop" or outer.nodes == (START,)) and (outer, path) not in paused:
        change, outer = outer, outer.parent
    return outer, change


def _nodes_of_both(first: list[Checkpoint], second: list[Checkpoint]) -> list[str]:
    again = {node for checkpoint in second for node in checkpoint.nodes} - {START}
    return [node for checkpoint in first for node in checkpoint.nodes if node in again]


def _restarted(thread: ThreadContext, cause: Checkpoint, path: str, repeated: list[str]) -> Occurrence:
    story = (
        f"the subgraph `{path}` was paused, so it started again from the top and ran {names(repeated)} a second time"
    )
    if cause.source == "update":
        summary = f"The state was updated while {story}."
        fix = (
            "Send the change with the answer, as `Command(resume=..., update=...)`. Or update the subgraph itself: its "
            "config is `get_state(config, subgraphs=True).tasks[0].state.config`."
        )
    else:
        summary = f"A new input came while {story}. That is a fault if the input was meant as the answer."
        fix = "Send an answer as `Command(resume=...)`. Any other input starts a new run."
    node = path.rpartition("|")[2]
    return thread.occurrence(
        NAME,
        "warning" if cause.source == "update" else "note",
        cause,
        summary,
        cause="restarted",
        node=node,
        reader=node,
        from_turn=cause.parent.turn if cause.parent else cause.turn,
        stops_run=True,  # the subgraph's first run
        fix=fix,
    )


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    graph = population.graph
    if graph and all(found.cause != "swallowed" for found in observed):
        yield from _catch_alls(graph)
    yield from observed
    if graph:
        yield from _repeated_effects(population, graph)
        yield from _forgetful_subgraphs(population, graph)


def _forgetful_subgraphs(population: Population, graph: GraphView) -> Iterator[Occurrence]:
    """Find resumed subgraphs that keep no checkpoints. They leave no rows, and start again on every resume."""
    for schema in graph.facts.schemas:
        askers = {code.node for code in graph.facts.code if code.path == schema.path and code.asks}
        ahead = sorted({start for start, end in schema.fixed_edges if end in askers} - {START})
        outer, _, host = schema.path.rpartition("|")
        for profile, clue in population.clues_of_graph(NAME, "resumed") if schema.forgets and ahead else ():
            if (graph_path(clue.place.namespace), clue.node) == (outer, host):
                yield Occurrence(
                    check=NAME,
                    severity="warning",
                    cause="restarted",
                    node=host,
                    writer=host,
                    thread_id=profile.thread_id,
                    place=clue.place,
                    summary=f"The subgraph `{schema.path}` keeps no checkpoints, so the resume started it again from "
                    f"the top and ran {names(ahead)} a second time.",
                    fix="Compile the subgraph without `checkpointer=False`.",
                )


def _catch_alls(graph: GraphView) -> Iterator[Occurrence]:
    """Find handlers in the code that catch an interrupt. The rows show one only if it saves the error's text."""
    for code in graph.facts.code:
        for catch in code.catches:
            if asker := _asker_inside(graph, code, catch):
                yield Occurrence(
                    check=NAME,
                    severity="warning",
                    cause="swallowed",
                    node=runner(asker),
                    reader=runner(asker),
                    writer=runner(code),
                    summary=f"`{code.name}` catches every exception ({where(catch)}), so the interrupt in "
                    f"`{asker.name}` never pauses the run, and nobody is asked.",
                    fix=_LET_IT_PASS,
                )


def _asker_inside(graph: GraphView, code: Code, catch: Catch) -> Code | None:
    if catch.around == "interrupt":
        return code
    below = f"{code.path}|{code.node}|".lstrip("|")
    for other in graph.facts.code:
        is_tool = catch.around == "tools" and (other.kind, other.path, other.node) == ("tool", code.path, code.node)
        if other.asks and (is_tool or f"{other.path}|".startswith(below)):
            return other
    return None


def _repeated_effects(population: Population, graph: GraphView) -> Iterator[Occurrence]:
    shown = set()
    resumed: dict[tuple[str, str | None, tuple[str, ...]], tuple[Code, Effect] | None] = {}
    for profile, clue in population.clues_of_graph(NAME, "resumed"):
        task = graph_path(clue.place.namespace), clue.node, clue.names
        if task not in resumed:
            resumed[task] = _done_again(graph, *task)
        if found := resumed[task]:
            code, effect = found
            shown.add(id(code))
            times = f"at least {count(clue.detail + 1, 'time')}" if clue.detail else "again"
            yield _repeated(code, effect, f"The resume made that call {times}.")(
                severity="warning" if effect.sure else "note",
                thread_id=profile.thread_id,
                place=clue.place,
                from_turn=clue.place.turn,
            )
    for code in graph.facts.code:
        effects = [effect for effect in code.effects if effect.before == "interrupt"]
        if effects and id(code) not in shown:
            yield _repeated(code, max(effects, key=lambda e: e.sure), "Each resume will do that again.")(
                severity="note"
            )


def _done_again(graph: GraphView, path: str, node: str | None, tools: tuple[str, ...]) -> tuple[Code, Effect] | None:
    """Return the surest effect that a task repeats when it is resumed."""
    at_node = [code for code in graph.facts.code if (code.path, code.node) == (path, node)]
    here = [code for code in at_node if code.kind != "router" and (code.kind != "tool" or code.name in tools)]
    askers: set[str] = {code.kind for code in here if code.asks}
    found = [(code, effect) for code in here for effect in _repeated_by(code, askers)]
    return max(found, key=lambda pair: pair[1].sure, default=None)


def _repeated_by(code: Code, askers: set[str]) -> list[Effect]:
    """Return the effects that a resume runs again. `askers` are the kinds of code in the task that call `interrupt`."""
    if code.kind == "tool" and not code.asks and "tool" in askers:
        return list(code.effects)  # one task runs all of a message's calls, so one tool's pause repeats the others
    stages = ("interrupt",) if askers else ("interrupt", "subgraph")
    return [effect for effect in code.effects if effect.before in stages]


def _repeated(code: Code, effect: Effect, ending: str) -> partial[Occurrence]:
    what = f"runs `{effect.call}`" if effect.call else "calls a model"
    when = {
        "interrupt": "before it calls `interrupt`",
        "subgraph": "before it invokes a subgraph that pauses",
        "end": "in the same task as a tool that pauses",
    }[effect.before]
    return partial(
        Occurrence,
        check=NAME,
        cause="repeated-effect",
        node=runner(code),
        writer=runner(code),
        summary=f"`{code.name}` {what} ({where(effect)}) {when}, and a paused task starts again from its top. {ending}",
        fix="Move the call after the interrupt, into a node of its own, or into a `@task`. Or make it idempotent.",
    )


CHECK = Check(
    name=NAME,
    priority=15,
    version=1,
    cause_needs={"repeated-effect": "graph", "restarted": "history"},
    detects="A pause for a person went wrong. The cause is `swallowed` (a handler caught the interrupt, so nobody was "
    "asked), `repeated-effect` (a call with an outside effect stands ahead of `interrupt`, and runs again on each "
    "resume) or `restarted` (an update or a new input on a paused parent made its subgraph start again).",
    hurts="An approval is skipped, or a payment or a message goes out twice. Nothing raises.",
    fix="Let `GraphBubbleUp` through every catch-all. Put outside effects after the interrupt, or in their own node.",
    example="try:\n    return handler(request)\nexcept GraphBubbleUp:\n    raise\nexcept Exception as error:\n"
    '    return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")',
    observe=observe,
    judge=judge,
)
