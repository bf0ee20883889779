"""Sends progress while a tool works, so that the client shows it and does not give up on a long call."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial, wraps
from itertools import count
from typing import Any

import anyio
from mcp.server.mcpserver import Context

_SECONDS = 2.0
_latest: ContextVar[dict[str, str]] = ContextVar("latest")


def report(done: int, total: int) -> None:
    """The `progress` callback for a scan that a tool starts."""
    _latest.get({})["message"] = f"{done:,} of {total:,} threads"


def with_progress(tool: Callable[..., str]) -> Callable[..., Awaitable[str]]:
    """Run the tool on a worker thread. Progress counts up with time, since loading a graph has nothing to count."""

    @wraps(tool)
    async def call(mcp_context: Context[Any, Any], **arguments: Any) -> str:
        latest = {"message": "Working"}
        _latest.set(latest)  # the worker thread gets a copy of this context

        async def tick() -> None:
            for number in count(1):
                await anyio.sleep(_SECONDS)
                await mcp_context.report_progress(number, message=latest["message"])

        failure: Exception | None = None
        async with anyio.create_task_group() as ticking:
            ticking.start_soon(tick)
            try:
                result = await anyio.to_thread.run_sync(partial(tool, **arguments))
            except Exception as error:  # the task group would wrap it in an ExceptionGroup
                failure = error
            ticking.cancel_scope.cancel()
        if failure:
            raise failure
        return result

    # The SDK finds the context's parameter by its annotation, and keeps it out of the tool's schema.
    own = inspect.signature(tool, eval_str=True)
    context = inspect.Parameter("mcp_context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    vars(call)["__signature__"] = own.replace(parameters=[*own.parameters.values(), context])
    call.__annotations__ = {**call.__annotations__, "mcp_context": Context}
    return call
