"""Feeds the recorded turns, updates and interrupt answers to the graph, in order."""

import re
from collections.abc import Generator
from functools import partial
from typing import Any

from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from ..refusal import Refusal
from .log import LeftRecordingError, Log, own_traceback
from .probes import Watched
from .scratch import START, ScratchSaver

# Each step is (method of the graph, its argument, its options), so that one script serves both calling styles.
Script = Generator[tuple[str, Any, dict[str, Any]], Any, None]
_WRONG_STYLE = re.compile(
    r"No synchronous function provided|does not support sync invocation"
    r"|ynchronous implementation of \w+ is not available|Cannot invoke a coroutine function synchronously"
)
_MOST_RESUMES = 200


def needs_async(graph: Any) -> bool:
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    bound = [node.bound for one in graphs for node in one.nodes.values()]
    tools = [tool for runnable in bound for tool in getattr(runnable, "tools_by_name", {}).values()]
    return any(getattr(part, "func", True) is None for part in (*bound, *tools))


class Driver:
    def __init__(self, graph: Any, saver: ScratchSaver, log: Log, job: dict[str, Any]) -> None:
        self._graph, self._saver, self._log, self._job = graph, saver, log, job
        self._config: dict[str, Any] = {}
        self.wrong_style = False
        context = job["context"]
        self._context = Watched(context, "context") if isinstance(context, dict) else context
        self._check_context()
        if job["watch_error"]:
            log.watch_for_recorded_error()

    def _check_context(self) -> None:
        schema: Any = getattr(self._graph, "context_schema", None)
        is_class = isinstance(schema, type) and not issubclass(schema, dict)
        if is_class and self._context is not None:
            fields = getattr(schema, "model_fields", None) or getattr(schema, "__dataclass_fields__", {})
            try:  # old code and new share one --context, and each takes the fields that it knows
                self._context = schema(**{k: v for k, v in dict.items(self._context) if k in fields or not fields})
            except Exception as error:
                raise Refusal(f"--context does not fit {schema.__name__}: {error}") from None

    def run(self) -> None:
        script, reply, failure = self._script(), None, None
        while step := _advance(script, reply, failure):
            method, argument, options = step
            try:
                reply, failure = getattr(self._graph, method)(*self._arguments(method, argument), **options), None
            except Exception as error:
                failure = error

    async def run_async(self) -> None:
        script, reply, failure = self._script(), None, None
        while step := _advance(script, reply, failure):
            method, argument, options = step
            try:
                call = getattr(self._graph, f"a{method}")(*self._arguments(method, argument), **options)
                reply, failure = await call, None
            except Exception as error:
                failure = error

    def _arguments(self, method: str, argument: Any) -> tuple[Any, ...]:
        return {"invoke": (argument, self._config), "get_state": (self._config,)}.get(method, (self._config, argument))

    def _script(self) -> Script:
        log = self._log
        for turn in self._job["turns"]:
            log.turn, stops, began = turn["turn"], len(log.stops), self._saver.steps
            log.at_recorded_end = partial(self._is_past_recording, turn, began)
            configurable = {**turn["config"], "thread_id": self._job["thread_id"]}
            self._config = {"configurable": configurable, "recursion_limit": turn["limit"]}
            result: dict[str, Any] = {"turn": turn["turn"]}
            try:
                yield from self._play(turn, began)
            except Refusal:
                raise
            except GraphRecursionError:
                log.stop("limit", f"{turn['limit']} steps")
            except Exception as error:
                if self._is_users(error, stopped=len(log.stops) > stops):
                    result |= {"error": repr(error)[:2000], "traceback": own_traceback(error)}
            log.turns.append(result)
            said = [result.get("error"), *(call.error for call in log.calls)]
            self.wrong_style = any(_WRONG_STYLE.search(error or "") for error in said)
            if self.wrong_style and self._job["use_async"] is None:
                return

    def _is_past_recording(self, turn: dict[str, Any], began: int) -> bool:
        """A run that crashed recorded nothing further, so a fixed one is bound to get here."""
        return turn["cut"] and self._saver.steps - began >= turn["steps"]

    def _is_users(self, error: Exception, *, stopped: bool) -> bool:
        raisers = [call for call in self._log.calls if call.turn == self._log.turn and call.error == repr(error)[:2000]]
        if raisers:
            return not any(call.cut_short for call in raisers)
        return not stopped and not isinstance(error, LeftRecordingError)

    def _play(self, turn: dict[str, Any], began: int) -> Script:
        decode = self._saver.decode
        options = {"context": self._context, "durability": "sync"}
        if turn["update_at"]:
            options["interrupt_before"] = [node for node in turn["update_at"] if node in self._graph.nodes]
        payload = None
        if turn["kind"] == "input":
            payload = decode(turn["input"])
        elif turn["kind"] == "update":
            node = turn["as_node"] if turn["as_node"] in self._graph.nodes else None
            yield "update_state", {key: decode(blob) for key, blob in turn["writes"]} or None, {"as_node": node}
            if not turn["continues"]:
                return
        for node in turn["pending"]:
            if node != START and node not in self._graph.nodes:  # LangGraph would run nothing, and return normally
                self._log.stop("node", node)
        answers = _Answers(turn["answers"], self._saver, set(self._graph.nodes))
        for _ in range(_MOST_RESUMES):
            yield "invoke", payload, options
            state = yield "get_state", None, {}
            asking = [task for task in state.tasks if task.interrupts and getattr(task, "result", None) is None]
            asking = asking or [task for task in state.tasks if task.interrupts]
            if asking:
                payload = answers.command_for(asking)
                if payload is None:
                    if asking[0].name not in turn["ends_before"]:
                        self._log.stop("unanswered", asking[0].name)
                    return
            elif not state.next or self._pauses_here(turn, state.next, self._saver.steps - began):
                return
            else:  # a breakpoint that the recording went past
                payload = None
        self._log.stop("limit", f"{_MOST_RESUMES} resumes")

    @staticmethod
    def _pauses_here(turn: dict[str, Any], due: tuple[str, ...], steps: int) -> bool:
        here = [node for node in due if node in turn["ends_before"]]
        if turn["cut"] and not turn["pauses"]:
            return False
        return bool(here) and (steps >= turn["steps"] or not set(here) & set(turn["ran"]))


def _advance(script: Script, reply: Any, failure: Exception | None) -> tuple[str, Any, dict[str, Any]] | None:
    try:
        return script.throw(failure) if failure else script.send(reply)
    except StopIteration:
        return None


class _Answers:
    def __init__(self, recorded: list[dict[str, Any]], saver: ScratchSaver, nodes: set[str]) -> None:
        self._unused, self._saver, self._nodes = list(recorded), saver, nodes
        self._queues: dict[str, list[Any]] = {}

    def command_for(self, tasks: list[Any]) -> Any:
        resume: dict[str, Any] = {}
        update: dict[str, Any] = {}
        for task in tasks:
            if task.id not in self._queues:
                entry = next((e for e in self._unused if e["node"] == task.name or e["node"] not in self._nodes), None)
                if entry is None:
                    continue
                self._unused.remove(entry)
                # A task's own list can lack its last answer, which is stored for the caller instead.
                listed = [answer for blob in entry["lists"] for answer in self._saver.decode(blob)]
                # A resume that also carried an update never replaces that row, so it may be an earlier answer.
                last = [] if listed and entry["writes"] else entry["last"]
                self._queues[task.id] = listed + [self._saver.decode(blob) for blob in last]
                update |= {key: self._saver.decode(blob) for key, blob in entry["writes"]}
            if self._queues[task.id]:
                resume[task.interrupts[0].id] = self._queues[task.id].pop(0)
        if not resume:
            return None
        single = len(tasks) == 1 and len(tasks[0].interrupts) == 1 and None not in resume.values()
        return Command(resume=next(iter(resume.values())) if single else resume, update=update or None)
