"""The one hook through which every task passes. It serves the recorded writes, or runs the node under probes."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.errors import GraphInterrupt
from langgraph.pregel import _algo, _loop, _runner
from langgraph.pregel._read import PregelNode
from langgraph.types import Command, Send, interrupt

from ..protocol import PAYLOAD, Divergence, RecordedTask
from ..schema.manifest import GOTO, START, branch_of, routers_of
from ..schema.source import innermost, is_a
from . import tracing
from .errors import recorded_error
from .log import Frame, active, require
from .plain import plain
from .probes import note_context, note_refused_tools, note_result, watch_config, watch_state
from .recording import Input
from .running import RECORDED, Mode, Replay, Task
from .script import Script, Step, method, run, run_async

SENDS, RETURN = "__pregel_tasks", "__return__"
_NOT_STATE = (GOTO, "join:", SENDS)
Writes = list[tuple[str, Any]]


class _Saved:
    """A save that is over, whether it is waited for or awaited."""

    def result(self) -> None:
        return None

    def __await__(self) -> Iterator[None]:
        yield from ()


def install() -> None:
    require(PregelNode, "node", "flat_writers")
    require(_algo, "get_runnable_for_task", "task_path_str")
    require(_runner, "_should_stop_others")
    # LangGraph cancels a step's other tasks at the first error, and what they show would then depend on timing.
    vars(_runner)["_should_stop_others"] = lambda *args, **options: False
    # A replay saves each step before the next, and LangGraph then waits even in a subgraph that saves nothing.
    setattr(_loop.PregelLoop, "_put_checkpoint_fut", _Saved())  # noqa: B010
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
        return await run_async(script(active[0], state, config))

    # A sequence makes the task's config the current one, which `interrupt` and `get_runtime` look for.
    first = RunnableCallable(sync, awaited, trace=False, recurse=False)
    return RunnableSeq(first, _PASS_ON, name=name)


async def _same(value: Any) -> Any:
    return value


_PASS_ON = RunnableCallable(lambda value: value, _same, trace=False, recurse=False)


def _node_task(node: Any, replay: Replay, state: Any, config: dict[str, Any]) -> Script:
    with tracing.paused():
        task = replay.node_task(node, state, config)
    try:
        return (yield from _serve_or_run(replay, task, node, state, config))
    finally:
        task.given = Input({}, ())  # else each turn's copy of the state would be kept to the end


def _serve_or_run(replay: Replay, task: Task, node: Any, state: Any, config: dict[str, Any]) -> Script:
    send, routers = config["configurable"]["__pregel_send"], routers_of(node)
    result = RECORDED if task.mode == "serve" else (yield from _run_body(replay, task, node, state, config))
    if result is not RECORDED:
        send(writes := _writes_of(node, result, config))
        yield from _run_routers(replay, task, routers, result, config, _note_departures(replay, task, writes))
        return result
    assert task.twin
    _pause_or_fail(replay, task.twin)
    send(_recorded_writes(replay, task, node, config))
    # The rows do not tell a node's own `goto` from its router's, so where it may have one, both are served.
    if routers and task.unit and {"Command", "Send"}.isdisjoint(task.unit.words):
        yield from _run_routers(replay, task, routers, None, config, set())
    else:
        task.run.router = "served" if routers else None
        send(_recorded_goto(replay, task, task.twin))
    return None


def _run_body(replay: Replay, task: Task, node: Any, state: Any, config: dict[str, Any]) -> Script:
    task.run.how = "live"
    if task.run.node == START:
        return state
    frame = replay.frame("node", task.run.node, task, task.unit)
    # A subgraph would store our watcher, and a Send carries its own input.
    overrides = {} if task.run.is_sent else replay.overrides(task)
    given = watch_state(state, frame, overrides, is_watched=not is_a(node.bound, "Pregel"))
    note_context(frame.call, config)
    step = method(node.bound, "invoke", given, watch_config(config, frame))
    if replay.debugger:
        step = replay.debugger.around(step, task.run.node)
    try:
        result = yield from replay.attempt(frame, step, task.mode, task.run.differs, partial(_finish, replay, frame))
    except GraphInterrupt as signal:
        if not (task.twin and task.twin["id"] in replay.recording.hosts):  # else a task inside it asked
            _check_question(replay, frame, signal)
        raise
    if result is RECORDED:
        replay.note_served(frame, task.run.differs)
    return result


def _finish(replay: Replay, frame: Frame, result: Any) -> Any:
    task = frame.task
    result = note_result(frame.call, result, replay.policy["key"])
    note_refused_tools(replay.log, frame, result)
    if tool := task.notes.get("unanswered"):  # it holds a placeholder for that tool's result
        replay.log.halt("end", tool, final=True)
    if task.notes.get("invented"):  # what it made of a made-up reply must not be saved
        replay.log.halt("end", task.run.node, final=not frame.outside_input or task.mode != "try")
    if task.twin and task.twin["finished"]:
        only_now_declared = set(task.given.channels) - {key for key, _ in task.twin["writes"]}
        if not only_now_declared.isdisjoint(frame.call.returned):  # the recording has no such write to serve
            frame.outside_input = ""
    return result


def _check_question(replay: Replay, frame: Frame, signal: GraphInterrupt) -> None:
    """A "yes" to one question is no answer to another. Only a task's last question is stored, to compare with."""
    task, twin = frame.task, frame.task.twin
    question = plain(signal.args[0][0].value) if signal.args and signal.args[0] else None
    task.run.questions += (question,)
    if twin is None or len(task.run.questions) > 1 or not _has_one_answered_question(twin):
        return
    # Unchanged code may be asking the first of several questions. If it asks otherwise, the review shows it.
    is_in_doubt = task.run.changed or not (replay.policy["has_baseline"] and replay.policy["tries_all"])
    if is_in_doubt and not frame.outside_input and question != plain(_recorded_question(replay, twin)):
        frame.stop = Divergence("unanswered", replay.log.turn, task.run.node, "another question was answered")
        replay.log.give_up(frame)


def _has_one_answered_question(twin: RecordedTask) -> bool:
    return twin["question"] is not None and twin["answers"] <= 1 and (twin["finished"] or twin["error"] is not None)


def _recorded_question(replay: Replay, twin: RecordedTask) -> Any:
    stored = replay.recording.decode(twin["question"] or 0)
    first = stored[0] if isinstance(stored, (list, tuple)) else stored
    return first.get("value") if isinstance(first, dict) else getattr(first, "value", first)


def _pause_or_fail(replay: Replay, twin: RecordedTask) -> None:
    if twin["error"] and not twin["finished"]:
        raise recorded_error(twin["error"])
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


def _note_departures(replay: Replay, task: Task, writes: Writes) -> set[str]:
    """The keys to which a live task wrote something else than its twin did."""
    with tracing.paused():
        now, then = _by_key(writes), _by_key(replay.recording.writes(task.twin) if task.twin else [])
    departed = {key for key in {*now, *then} if now.get(key) != then.get(key)}
    replay.recording.departed |= departed
    return departed


def _by_key(writes: Writes) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for key, value in writes:
        if not key.startswith(_NOT_STATE):
            found.setdefault(key, []).append(plain(value))
    return found


def _run_routers(
    replay: Replay, task: Task, routers: list[Any], result: Any, config: dict[str, Any], departed: set[str]
) -> Script:
    """`departed` are the keys that the node has just written otherwise than recorded."""
    if not routers:
        return
    differs = (*departed, *replay.policy["changed_reducers"], *_state_differences(replay, task))
    mode = _router_mode(replay, task, differs)
    task.run.rerouted |= task.run.unit in replay.policy["rewired"]
    for router in routers:
        writes = (
            RECORDED if mode == "serve" else (yield from _route(replay, task, router, result, config, mode, differs))
        )
        task.run.router = "served" if writes is RECORDED else "live"
        if writes is RECORDED:
            assert task.twin
            config["configurable"]["__pregel_send"](_recorded_goto(replay, task, task.twin))
            return
        config["configurable"]["__pregel_send"](writes)


def _state_differences(replay: Replay, task: Task) -> list[str]:
    """A router is given the whole state, whatever its node is given."""
    keys = [key for key in task.given.channels if not key.startswith(("__", *_NOT_STATE))]
    if task.twin is None or (task.given.visible.issuperset(keys) and not task.run.is_sent):
        return list(task.run.differs)
    return replay.recording.differing(task.twin, Input(task.given.channels, keys), keys, keys)


def _router_mode(replay: Replay, task: Task, differs: tuple[str, ...]) -> Mode:
    if not (task.twin and task.twin["finished"]) or task.run.unit in replay.policy["rewired"]:
        return "run"
    if replay.is_compared(task, task.unit):
        return "compare"
    return "try" if task.run.unit in replay.policy["tried"] or differs or replay.may_try(task.unit, ()) else "serve"


def _route(
    replay: Replay, task: Task, router: Any, result: Any, config: dict[str, Any], mode: Mode, differs: tuple[str, ...]
) -> Script:
    """Run one router under probes. Return the writes that name the next nodes, or `RECORDED` to go as recorded."""
    branch = branch_of(router)
    function = innermost(getattr(branch.path, "func", None) or getattr(branch.path, "afunc", None))
    frame = replay.frame("router", getattr(function, "__name__", "router"), task, task.unit)
    if function is None:  # a library's own router is not worth reporting, and uses nothing from outside
        replay.log.calls.remove(frame.call)
        frame.outside_input = ""
    task.notes["ends"] = branch.ends
    overrides = replay.overrides(task) | _returned_key(replay, result)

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
    if (yield from replay.attempt(frame, step, mode, differs, lambda returned: returned)) is RECORDED:
        replay.note_served(frame, differs)
        return RECORDED
    return writes


def _returned_key(replay: Replay, result: Any) -> dict[str, Any]:
    """Where the old code is handed the fault's key, its router also gets the value that its node has just returned."""
    key = replay.policy["key"]
    is_handed = bool(replay.policy["inputs"]) and isinstance(result, dict) and key in result
    return {str(key): result[key]} if is_handed else {}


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
