"""The one hook through which every task passes. It serves the recorded writes, or runs the node under probes."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.errors import GraphInterrupt
from langgraph.pregel import _algo
from langgraph.pregel._read import PregelNode
from langgraph.types import Command, Send, interrupt

from ..protocol import PAYLOAD, Divergence, RecordedTask
from ..schema.manifest import GOTO, START, branch_of, routers_of
from ..schema.source import innermost, is_a
from .log import Frame, RecordedFailure, Stopped, active, require
from .plain import plain
from .probes import note_context, note_refused_tools, note_result, watch_config, watch_state
from .recording import Input
from .running import RECORDED, Replay, Task
from .script import Script, Step, method, run, run_async

SENDS, RETURN = "__pregel_tasks", "__return__"
_NOT_STATE = (GOTO, "join:", SENDS)
Writes = list[tuple[str, Any]]


def install() -> None:
    require(PregelNode, "node", "flat_writers")
    require(_algo, "get_runnable_for_task", "task_path_str")
    kind: Any = PregelNode
    algorithm: Any = _algo
    ungated, runnable_for = kind.node.func, algorithm.get_runnable_for_task
    gates: dict[int, tuple[Any, Any]] = {}

    def gated_node(node: Any) -> Any:
        if not active:
            return ungated(node)
        if id(node) not in gates:
            if len(gates) > 5000:  # a factory builds new nodes for each thread
                gates.clear()
            gates[id(node)] = node, _gate(partial(_node_task, node), None)
        return gates[id(node)][1]

    def gated_call(function: Any) -> Any:
        real = runnable_for(function)
        return _gate(partial(_call_task, function, real), real.name) if active else real

    kind.node, algorithm.get_runnable_for_task = property(gated_node), gated_call


def _gate(script: Callable[[Replay, Any, Any], Script], name: str | None) -> Any:
    def sync(state: Any, config) -> Any:  # type: ignore[no-untyped-def]  # LangGraph injects by the annotation
        return run(script(active[0], state, config))

    async def awaited(state: Any, config) -> Any:  # type: ignore[no-untyped-def]
        replay = active[0]
        try:
            return await run_async(script(replay, state, config))
        except Stopped:
            await _let_siblings_finish(replay)
            raise

    # A sequence makes the task's config the current one, which `interrupt` and `get_runtime` look for.
    first = RunnableCallable(sync, awaited, trace=False, recurse=False)
    return RunnableSeq(first, _PASS_ON, name=name)


async def _same(value: Any) -> Any:
    return value


_PASS_ON = RunnableCallable(lambda value: value, _same, trace=False, recurse=False)


async def _let_siblings_finish(replay: Replay) -> None:
    """LangGraph cancels them at the first error, and what they show would then depend on timing."""
    await asyncio.sleep(0.01)
    while any(frame.stop is None for frame in replay.log.running):
        await asyncio.sleep(0.01)


def _node_task(node: Any, replay: Replay, state: Any, config: dict[str, Any]) -> Script:
    task = replay.node_task(node, state, config)
    send, routers, twin = config["configurable"]["__pregel_send"], routers_of(node), task.twin
    policy, unit = replay.policy, task.unit
    must_route = task.run.unit in policy["rewired"] or task.run.label in policy["routed_tasks"]
    must_route |= not policy["has_baseline"] or (unit is None and task.run.changed)
    # The rows do not tell a node's own `goto` from its router's, so where either is in doubt, both run.
    may_goto = bool(routers) and (unit is None or not {"Command", "Send"}.isdisjoint(unit.words))
    if task.mode == "serve" and may_goto and (must_route or _router_differences(replay, task)):
        task.mode = "try"

    result = RECORDED
    if task.mode != "serve":
        result = yield from _run_body(replay, task, node, state, config)
    if result is RECORDED:
        assert twin
        _pause_or_fail(replay, twin)
        writes = _recorded_writes(replay, task, node, config)
        goto = _recorded_goto(replay, task, twin)
        is_as_recorded, result = True, None
    else:
        writes, goto = _writes_of(node, result, config), None
        is_as_recorded = _note_departures(replay, task, writes)
    send(writes)

    if routers and twin and twin["finished"] and not must_route and is_as_recorded:
        if not (may_goto and goto is None) and not _router_differences(replay, task):
            task.run.router = "served"
            send(_recorded_goto(replay, task, twin))
            return result
    if not routers:
        send(goto or [])
    for router in routers:
        if (yield from _route(replay, task, router, result, config, is_as_recorded)) is RECORDED:
            assert twin
            send(_recorded_goto(replay, task, twin))
            break
    return result


def _run_body(replay: Replay, task: Task, node: Any, state: Any, config: dict[str, Any]) -> Script:
    task.run.how = "live"
    if task.run.node == START:
        return state
    frame = replay.frame("node", task.run.node, task, task.unit)
    overrides = replay.overrides(task)
    state = overrides.pop(PAYLOAD, state)
    is_sent = task.twin and task.twin["payload"]
    # A subgraph would store our watcher, and a ToolNode's input is often only its calls.
    given = watch_state(state, frame, {} if is_sent else overrides, is_watched=not is_a(node.bound, "Pregel"))
    note_context(frame.call, config)

    def finish(result: Any) -> Any:
        result = note_result(frame.call, result)
        note_refused_tools(replay.log, frame, result)
        if frame.shaky and task.mode == "try" and task.twin:  # a key that is only now declared is a real difference
            recorded = {key for key, _ in task.twin["writes"]}
            if {key for key in frame.call.returned if key in task.given.channels} - recorded:
                frame.shaky = ""
        if task.notes.get("invented"):  # what it made of a made-up reply must not be saved
            replay.log.halt("end", task.run.node, final=True)
        return result

    step = method(node.bound, "invoke", given, watch_config(config, frame))
    if replay.debugger:
        step = replay.debugger.around(step, task.run.node)
    try:
        result = yield from replay.attempt(frame, step, task.mode, task.run.differs, finish)
    except GraphInterrupt as signal:
        if not (task.twin and task.twin["id"] in replay.recording.hosts):  # else a task inside it asked
            _check_question(replay, frame, signal)
        raise
    if result is RECORDED:
        replay.note_served(frame, task.run.differs)
    return result


def _check_question(replay: Replay, frame: Frame, signal: GraphInterrupt) -> None:
    """A "yes" to one question is no answer to another. Only a task's last question is stored, to compare with."""
    task, twin = frame.task, frame.task.twin
    question = plain(signal.args[0][0].value) if signal.args and signal.args[0] else None
    task.run.questions += (question,)
    if twin is None or twin["question"] is None or twin["answers"] > 1 or len(task.run.questions) > 1:
        return
    was_answered = twin["finished"] or twin["error"] is not None
    if was_answered and not frame.shaky and question != plain(_recorded_question(replay, twin)):
        frame.stop = Divergence("unanswered", replay.log.turn, task.run.node, "another question was answered")
        replay.log.give_up(frame)


def _recorded_question(replay: Replay, twin: RecordedTask) -> Any:
    stored = replay.recording.decode(twin["question"] or 0)
    first = stored[0] if isinstance(stored, (list, tuple)) else stored
    return first.get("value") if isinstance(first, dict) else getattr(first, "value", first)


def _pause_or_fail(replay: Replay, twin: RecordedTask) -> None:
    if twin["error"] and not twin["finished"]:
        raise RecordedFailure(twin["error"])
    if twin["question"] is not None and (twin["must_pause"] or not twin["finished"]):
        for _ in range(1 if twin["finished"] else twin["answers"] + 1):
            interrupt(_recorded_question(replay, twin))


def _writes_of(node: Any, result: Any, config: dict[str, Any]) -> Writes:
    """What the graph's own schema filter and plain edges make of a node's result."""
    writes: Writes = []
    collecting = {**config, "configurable": {**config["configurable"], "__pregel_send": writes.extend}}
    for writer in node.flat_writers:
        if is_a(writer, "ChannelWrite"):
            writer.func(result, collecting)
    return writes


def _recorded_writes(replay: Replay, task: Task, node: Any, config: dict[str, Any]) -> Writes:
    assert task.twin
    writes = replay.recording.writes(task.twin, task.given)
    if not any(trigger.startswith(GOTO) for trigger in node.triggers):
        return writes  # an entrypoint or a hand-built node, which has no schema to go through
    return _writes_of(node, Command(update=writes), config)


def _recorded_goto(replay: Replay, task: Task, twin: RecordedTask) -> Writes:
    """Where it went, apart from the old graph's plain edges."""
    renamed = replay.renamed(task.run.path)
    names = Counter(twin["goto"]) - Counter(task.old["edges"])
    sends = [replay.recording.decode(number) for number in twin["sends"]]
    sends = [Send(renamed[send.node], send.arg) if send.node in renamed else send for send in sends]
    return [*((GOTO + renamed.get(name, name), None) for name in names), *((SENDS, send) for send in sends)]


def _note_departures(replay: Replay, task: Task, writes: Writes) -> bool:
    """Whether a live task wrote what its twin did."""
    now = [(key, plain(value)) for key, value in writes if not key.startswith(_NOT_STATE)]
    then = [(key, plain(value)) for key, value in replay.recording.writes(task.twin)] if task.twin else []
    departed = {key for key, _ in (*now, *then) if [w for w in now if w[0] == key] != [w for w in then if w[0] == key]}
    replay.recording.departed |= departed
    reads = replay.units.router_reads.get(task.run.unit or "")
    return not departed if reads is None else departed.isdisjoint(reads)


def _router_differences(replay: Replay, task: Task) -> list[str]:
    assert task.twin
    reads = replay.units.router_reads.get(task.run.unit or "")
    keys = [key for key in task.given.channels if not key.startswith(("__", *_NOT_STATE))] if reads is None else reads
    whole = Input(task.given.channels, keys)
    differs = replay.recording.differing(task.twin, whole, keys, keys)
    return differs or [key for key in keys if key in replay.policy["changed_reducers"]]


def _route(replay: Replay, task: Task, router: Any, result: Any, config: dict[str, Any], as_recorded: bool) -> Script:
    task.run.router = "live"
    branch, twin = branch_of(router), task.twin
    function = innermost(getattr(branch.path, "func", None) or getattr(branch.path, "afunc", None))
    frame = replay.frame("router", getattr(function, "__name__", "router"), task, task.unit)
    if function is None:  # a library's own router is not worth reporting
        replay.log.calls.remove(frame.call)
    task.notes["ends"] = branch.ends
    written = {key for key, _ in twin["writes"]} if twin else set()
    overrides = {key: value for key, value in replay.overrides(task).items() if key not in (*written, PAYLOAD)}

    class Watching:
        def invoke(self, state: Any, config: Any) -> Any:
            return branch.path.invoke(watch_state(state, frame, overrides), watch_config(config, frame))

        async def ainvoke(self, state: Any, config: Any) -> Any:
            return await branch.path.ainvoke(watch_state(state, frame, overrides), watch_config(config, frame))

    writes: Writes = []
    collecting = {**config, "configurable": {**config["configurable"], "__pregel_send": writes.extend}}
    note_context(frame.call, config)
    watched = branch._replace(path=Watching())
    step = Step(watched._route, watched._aroute, (result, collecting), router.kwargs)
    is_changed = task.run.unit in replay.policy["rewired"] or task.run.label in replay.compared
    can_serve = twin is not None and twin["finished"] and task.run.unit not in replay.policy["rewired"]
    differs = () if not twin or (as_recorded and not _router_differences(replay, task)) else (PAYLOAD,)
    mode: Any = "run" if not can_serve else "compare" if is_changed else "try"
    outcome = yield from replay.attempt(frame, step, mode, differs, lambda returned: returned)
    if outcome is RECORDED:
        task.run.router = "served"
        replay.note_served(frame, differs)
    else:
        config["configurable"]["__pregel_send"](writes)
    return outcome


def _call_task(function: Any, real: Any, replay: Replay, arguments: Any, config: dict[str, Any]) -> Script:
    position = _algo.task_path_str(config["metadata"]["langgraph_path"])
    task = replay.call_task(function, arguments, position, config)
    result = RECORDED
    if task.mode != "serve":
        task.run.how = "live"
        frame = replay.frame("node", task.run.node, task, task.unit)
        step = method(real.steps[0], "invoke", arguments, config)
        if replay.debugger:
            step = replay.debugger.around(step, task.run.node)
        differs = (PAYLOAD,) if task.run.differs else ()
        result = yield from replay.attempt(frame, step, task.mode, differs, lambda returned: returned)
        if result is RECORDED:
            replay.note_served(frame, differs)
    if result is RECORDED:
        assert task.twin
        _pause_or_fail(replay, task.twin)
        result = dict(replay.recording.writes(task.twin)).get(RETURN)
    config["configurable"]["__pregel_send"]([(RETURN, result)])
    return result
