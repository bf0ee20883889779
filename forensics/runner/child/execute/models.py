"""Answers every chat model's call inside a live task, and reports what was asked."""

import json
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from .. import isolation
from ..isolation.refusals import refuse
from ..loading import keys
from ..protocol import Prompt
from . import replies, tracing
from .errors import recorded_error
from .log import Frame, active, frames, require
from .plain import plain
from .running import Replay
from .script import Script, Step, run, run_async
from .structured import schema_or_value

_in_live_model: ContextVar[bool] = ContextVar("in_live_model", default=False)
_live_calls: list[None] = []
_FOR_CONNECTING = ("KEY", "TOKEN", "SECRET", "PASSWORD", "URL", "URI", "BASE", "ENDPOINT", "HOST", "PORT")
_NOT_ASKED = ("ls_structured_output_format", "structured_output_format", "stream", "prompt_cache_key")


def install() -> None:
    require(BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", "_should_stream")
    kind: Any = BaseChatModel
    generate, agenerate = kind._generate_with_cache, kind._agenerate_with_cache

    def script(model: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **options: Any) -> Script:
        real = Step(generate, agenerate, (model, messages), {"stop": stop, "run_manager": run_manager, **options})
        return _call(model, messages, {**options, "stop": stop} if stop else options, run_manager, real)

    async def awaited(*args: Any, **options: Any) -> Any:
        return await run_async(script(*args, **options))

    kind._generate_with_cache = lambda *args, **options: run(script(*args, **options))
    kind._agenerate_with_cache = awaited
    # Only `stream` and `astream` stream, and they give the whole reply as one chunk.
    stream, astream = kind.stream, kind.astream

    def streaming(model: Any) -> Any:
        def chunks(messages: list[Any], **options: Any) -> Iterator[ChatGenerationChunk]:
            yield _as_chunk(run(script(model, messages, **options)).generations[0].message)

        async def awaited_chunks(messages: list[Any], **options: Any) -> AsyncIterator[ChatGenerationChunk]:
            yield _as_chunk((await awaited(model, messages, **options)).generations[0].message)

        twin = model.model_copy()
        vars(twin).update(_stream=chunks, _astream=awaited_chunks)
        return twin

    kind.stream = lambda self, *args, **options: stream(streaming(self), *args, **options)
    kind.astream = lambda self, *args, **options: astream(streaming(self), *args, **options)
    kind._should_stream = lambda self, *args, **options: "_stream" in vars(self)
    # Async clients may connect from a thread that has no context at all.
    isolation.exemptions.append(lambda: _in_live_model.get() or (bool(_live_calls) and not frames.get()))


def _call(model: Any, messages: list[Any], options: dict[str, Any], manager: Any, real: Step) -> Script:
    frame = active[0].log.here() if active else None
    if frame is None:
        refuse("a call to a model outside any node")
    replay: Replay = active[0]
    with tracing.paused():
        prompt = _note(replay, frame, model, messages, options)
    may_go_live = _may_go_live(replay, frame)
    reply = replies.from_user(replay, frame, options) or _paid_for(replay, frame)
    if reply is not None:
        prompt.reply = "given"
    elif replay.policy["prefer_recorded"] or not may_go_live:
        with tracing.paused():
            reply = replies.from_recording(replay, frame, options, prompt, may_guess=not may_go_live)
    if reply is None:
        return (yield from _without_a_reply(replay, frame, model, prompt, real, may_go_live=may_go_live))
    if prompt.reply == "inferred":
        frame.outside_input = "a model whose reply was not stored"
    if manager and manager.handlers:  # for code that listens to the tokens, as `astream_events` does
        chunk = _as_chunk(reply)
        yield Step(manager.on_llm_new_token, manager.on_llm_new_token, (chunk.text,), {"chunk": chunk})
    return ChatResult(generations=[ChatGeneration(message=reply)])


def _may_go_live(replay: Replay, frame: Frame) -> bool:
    """`--live-model` pays only for calls that the change may touch."""
    nodes, task = replay.policy["live_model"], frame.task
    is_in_question = replay.is_touched(task) or replay.is_compared(task, task.unit) or task.run.rerouted
    return task.run.node in nodes or (
        "*" in nodes and (is_in_question or task.run.node in replay.policy["asked_nodes"])
    )


def _paid_for(replay: Replay, frame: Frame) -> Any:
    """What the live model said here in an earlier run of the same code."""
    earlier = replay.live_replies.get(frame.task.run.label)
    return replay.saver.decode(earlier.pop(0)) if earlier else None


def _without_a_reply(
    replay: Replay, frame: Frame, model: Any, prompt: Prompt, real: Step, *, may_go_live: bool
) -> Script:
    task, twin = frame.task, frame.task.twin
    if task.run.label in replay.policy["model_errors"] and (replay.policy["prefer_recorded"] or not may_go_live):
        prompt.reply = "error"
        raise recorded_error(twin["error"], type(model).__module__)
    if not may_go_live:
        is_past = replay.log.at_recorded_end() and not (twin and twin["finished"])
        replay.log.halt("end" if is_past else "model", task.run.node)
    prompt.reply = "given"
    token = _in_live_model.set(True)
    _live_calls.append(None)
    try:
        result = yield real
    finally:
        _live_calls.pop()
        _in_live_model.reset(token)
    prompt.live_reply = replay.saver.encode_if_possible(result.generations[0].message, None)
    return result


def _as_chunk(reply: Any) -> ChatGenerationChunk:
    names = ("content", "id", "name", "additional_kwargs", "response_metadata", "usage_metadata")
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(reply.tool_calls)
    ]
    fields = {name: getattr(reply, name) for name in names}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=calls))


def _note(replay: Replay, frame: Frame, model: Any, messages: list[Any], options: dict[str, Any]) -> Prompt:
    asked = {name: schema_or_value(value) for name, value in options.items() if name not in _NOT_ASKED}
    name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
    request = {"model": f"{name} ({replay.mark_of(model)})", "messages": plain(messages), **plain(asked)}
    prompt = Prompt(frame.task.run.node, replay.log.turn, frame.task.run.task_id, request=request)
    prompt.keys_read = None if frame.read_all else tuple(sorted(frame.touched))
    prompt.outside = frame.outside_input or _unset_variables(frame)
    replay.log.note_prompt(prompt)
    return prompt


def _unset_variables(frame: Frame) -> str:
    """Name the environment variables that the node's code looked for in vain, and that may shape a request."""
    words = frame.task.unit.words if frame.task.unit else ()
    unset = [f"`{name}`" for name in keys.missed if name in words and not name.endswith(_FOR_CONNECTING)]
    return f"{', '.join(unset)}, which this environment lacks" if unset else ""
