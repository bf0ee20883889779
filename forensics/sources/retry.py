"""Reads again when a read was interrupted by something that passes."""

import time
from collections.abc import Callable
from typing import TypeVar

from forensics.core.errors import SourceError

T = TypeVar("T")

# Seconds before each further try. The first is at once, since one dropped connection is the usual case.
PAUSES: tuple[float, ...] = (0, 0.5, 2, 5)


class InterruptedReadError(SourceError):
    """A connection dropped, or a writer arrived during a read that took no locks. Reading again is safe."""


def retrying(read: Callable[[], T]) -> T:
    """Call `read` until it is not interrupted. The last failure is a plain SourceError, so no caller tries again."""
    for pause in PAUSES:
        try:
            return read()
        except InterruptedReadError:
            time.sleep(pause)
    try:
        return read()
    except InterruptedReadError as error:
        raise SourceError(str(error)) from None
