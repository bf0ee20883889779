"""Logic that is written once, as a generator of calls, and run in either the sync or the async style."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Step:
    sync: Callable[..., Any]
    awaited: Callable[..., Any]
    args: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


# Each step's result is sent back in, and its error is thrown in.
Script = Generator[Step, Any, Any]


def method(owner: Any, name: str, *args: Any, **options: Any) -> Step:
    """For a pair such as `invoke` and `ainvoke`."""
    return Step(getattr(owner, name), getattr(owner, f"a{name}"), args, options)


def run(script: Script) -> Any:
    resume: Callable[[Any], Step] = script.send
    given: Any = None
    while True:
        try:
            step = resume(given)
        except StopIteration as done:
            return done.value
        try:
            resume, given = script.send, step.sync(*step.args, **step.options)
        except BaseException as error:
            resume, given = script.throw, error


async def run_async(script: Script) -> Any:
    resume: Callable[[Any], Step] = script.send
    given: Any = None
    while True:
        try:
            step = resume(given)
        except StopIteration as done:
            return done.value
        try:
            resume, given = script.send, await step.awaited(*step.args, **step.options)
        except BaseException as error:
            resume, given = script.throw, error
