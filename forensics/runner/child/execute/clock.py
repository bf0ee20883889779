"""Lets a run see a later time. Two runs a moment apart would write the same "12:05", and hide that it varies."""

import ctypes
import datetime
import gc
import time
from collections.abc import Callable
from typing import Any

ahead = [0]
"""Seconds."""


class _Clock:
    """An object and not a function, so that it stays unbound as a class's attribute, as the built-in does."""

    def __init__(self, read: Callable[[], Any], per_second: int) -> None:
        self._read, self._per_second = read, per_second

    def __call__(self) -> Any:
        return self._read() + ahead[0] * self._per_second


def install() -> None:
    vars(time).update(time=_Clock(time.time, 1), time_ns=_Clock(time.time_ns, 10**9))

    def now(kind: Any, tz: Any = None) -> Any:
        return kind.fromtimestamp(time.time(), tz)

    def utcnow(kind: Any) -> Any:
        return now(kind, datetime.timezone.utc).replace(tzinfo=None)

    # A built-in class takes no new attributes. Replacing the class instead would break `isinstance` and serializers.
    gc.get_referents(vars(datetime.datetime))[0].update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))
