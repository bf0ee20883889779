"""Probes every node, middleware hook and router as it runs."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph._internal._runnable import RunnableCallable
from langgraph.prebuilt import tool_node
from langgraph.types import Command

from ..loading import project
from .log import WRONG_GUESS, Call, LeftRecordingError, Log, open_calls, place_of, require
from .probes import StateProbe, Watched, as_items, fields_of, note_context, note_result, watch_config

_PLUMBING = ("ChannelWrite", "ChannelRead")
_routing: ContextVar[bool] = ContextVar("routing", default=False)
_probes: ContextVar[list[StateProbe]] = ContextVar("probes")


class _Observation:
    def __init__(self, log: Log, call: Call, state: Any, config: dict[str, Any]) -> None:
        self._log, self._call, self._config = log, call, config
        self._probes = [StateProbe(state, call)]
        self.state = self._probes[0].state
        note_context(call, getattr(config.get("configurable", {}).get("__pregel_runtime"), "context", None))

    def arguments(self, keywords: dict[str, Any]) -> dict[str, Any]:
        return {k: watch_config(v, self._call) if k == "config" else v for k, v in keywords.items()}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _probes.set(self._probes)
        try:
            with self._log.running(self._call):
                yield
        finally:
            _probes.reset(token)
            for probe in self._probes:
                probe.finish()

    def returned(self, result: Any) -> Any:
        if self._call.cut_short:  # it caught our stop, and what follows would be made up
            raise LeftRecordingError(f"{self._call.name} went on after it was stopped")
        if self._call.kind == "router":
            return result
        self._test_guesses(result)
        if "tool" in self._call.node.lower():
            self._note_refused_tools(result)
        return note_result(self._call, result)

    def _test_guesses(self, result: Any) -> None:
        """A raw value was guessed right if the node has made the recorded message of it again."""
        for tool, content in self._log.guessed.pop(self._call, ()):
            updates = (item.update if isinstance(item, Command) else item for item in as_items(result))
            values = (value for update in updates for value in (fields_of(update) or {}).values())
            messages = (fields_of(item) or {} for value in values for item in as_items(value))
            if not any(message.get("content") == content for message in messages):
                self._log.leave("tool", tool, WRONG_GUESS)

    def _note_refused_tools(self, result: Any) -> None:
        """A tool node can turn a failed injection into a message, without the tool ever being called."""
        for update in as_items(result):
            for message in as_items(dict.get(update, "messages") if isinstance(update, dict) else update):
                is_error = isinstance(message, ToolMessage) and message.status == "error"
                if is_error and message.tool_call_id not in self._log.answered:
                    refused = self._log.begin("tool", message.name, self._config.get("metadata", {}))
                    refused.error = str(message.content)[:2000]


def install(log: Log) -> None:
    require(RunnableCallable, "invoke", "ainvoke")

    def begin(runnable: Any, state: Any, config: Any) -> _Observation | None:
        metadata = (config or {}).get("metadata", {})
        task_id = place_of(metadata)[2]
        function = inspect.unwrap(getattr(runnable, "func", None) or getattr(runnable, "afunc", None) or runnable)
        if not task_id or type(runnable).__name__ in _PLUMBING or any(c.task_id == task_id for c in open_calls.get()):
            return None
        if not _routing.get():
            return _Observation(log, log.begin("node", None, metadata), state, config)
        if project.is_own(getattr(getattr(function, "__code__", None), "co_filename", None)):
            return _Observation(log, log.begin("router", function.__name__, metadata), state, config)
        return None

    _patch_callables(begin)
    _patch_lambdas(begin)
    _watch_tool_node_state()


def _is_branch(runnable: Any) -> bool:
    return getattr(runnable.func, "__name__", "") == "_route" and runnable.func.__module__.startswith("langgraph")


@contextlib.contextmanager
def _while_routing() -> Iterator[None]:
    token = _routing.set(True)
    try:
        yield
    finally:
        _routing.reset(token)


def _patch_callables(begin: Any) -> None:
    """Wrap the function, not `invoke`, so as to see the very arguments that it gets and its raw return."""
    kind: Any = RunnableCallable
    invoke, ainvoke = kind.invoke, kind.ainvoke

    def probed_invoke(self: Any, state: Any, config: Any = None, **keywords: Any) -> Any:
        if _is_branch(self):
            with _while_routing():
                return invoke(self, state, config, **keywords)
        seen = self.func and not getattr(self, "explode_args", False) and begin(self, state, config)
        if not seen:
            return invoke(self, state, config, **keywords)

        def function(_: Any, **given: Any) -> Any:
            with seen.running():
                return seen.returned(self.func(seen.state, **seen.arguments(given)))

        probed = copy.copy(self)
        probed.func = function
        return invoke(probed, state, config, **keywords)

    async def probed_ainvoke(self: Any, state: Any, config: Any = None, **keywords: Any) -> Any:
        if _is_branch(self):
            with _while_routing():
                return await ainvoke(self, state, config, **keywords)
        seen = self.afunc and not getattr(self, "explode_args", False) and begin(self, state, config)
        if not seen:
            return await ainvoke(self, state, config, **keywords)

        async def function(_: Any, **given: Any) -> Any:
            with seen.running():
                return seen.returned(await self.afunc(seen.state, **seen.arguments(given)))

        probed = copy.copy(self)
        probed.afunc = function
        return await ainvoke(probed, state, config, **keywords)

    kind.invoke, kind.ainvoke = probed_invoke, probed_ainvoke


def _patch_lambdas(begin: Any) -> None:
    """A node that is already a Runnable is not wrapped by LangGraph."""
    kind: Any = RunnableLambda
    invoke, ainvoke = kind.invoke, kind.ainvoke

    def probed_invoke(self: Any, input: Any, config: Any = None, **keywords: Any) -> Any:
        if not (seen := begin(self, input, config)):
            return invoke(self, input, config, **keywords)
        with seen.running():
            return seen.returned(invoke(self, seen.state, config, **keywords))

    async def probed_ainvoke(self: Any, input: Any, config: Any = None, **keywords: Any) -> Any:
        if not (seen := begin(self, input, config)):
            return await ainvoke(self, input, config, **keywords)
        with seen.running():
            return seen.returned(await ainvoke(self, seen.state, config, **keywords))

    kind.invoke, kind.ainvoke = probed_invoke, probed_ainvoke


def _watch_tool_node_state() -> None:
    """Newer tool nodes fetch the state for themselves, and `wrap_tool_call` middleware reads that copy."""
    kind: Any = getattr(tool_node, "ToolNode", None)
    extract = getattr(kind, "_extract_state", None)
    if extract is None:
        return

    def probed_extract(self: Any, *args: Any, **keywords: Any) -> Any:
        state, calls = extract(self, *args, **keywords), open_calls.get()
        if not calls or isinstance(state, Watched):
            return state
        probe = StateProbe(state, calls[-1])
        _probes.get([]).append(probe)
        return probe.state

    kind._extract_state = probed_extract
