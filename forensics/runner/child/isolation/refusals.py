"""How an attempt to reach outside the process is refused, and who is told."""

from collections.abc import Callable
from typing import NoReturn


class Blocked(OSError):
    """An attempt to reach outside the process was refused."""


on_blocked: list[Callable[[str], None]] = []
"""Each is called with a phrase such as "a connection to example.com:443". Clients rewrap or swallow the error."""


def refuse(what: str) -> NoReturn:
    for listener in on_blocked:
        listener(what)
    raise Blocked(f"Checkpoint Forensics refused {what}")


def refuse_write(path: str, why: str = "it cannot be kept private") -> NoReturn:
    refuse(f"a change to {path} ({why}; --allow-writes lets it through)")
