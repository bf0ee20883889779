"""Keep the user's code from changing their files, and away from the network and other programs.

This prevents accidents. It is not a sandbox: only the kernel, where it can, stops native code.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..hooks import after_import
from ..protocol import Start
from . import files, kernel, postgres
from .refusals import refuse

_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_SPAWNS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty"}
# The standard library runs uname and ldconfig to describe the machine, which HTTP clients ask it to do.
_MAY_SPAWN = {"platform", "ctypes.util", "uuid"}


exemptions: list[Callable[[], bool]] = []
"""While any of these is true, connections are let through: a live model needs them, and tools still must not."""


def install(start: Start, is_own: Callable[[str], bool]) -> None:
    """`is_own` tells the user's files from a library's."""
    files.install(start["scratch"], start["protect"], allow_writes=start["allow_writes"])
    if not start["allow_network"]:
        sys.addaudithook(partial(_watch_network, is_own))
        postgres.unplug()
        if not start["keep_keys"]:  # the kernel could not tell a live model's connections from the rest
            kernel.refuse_connections()
        after_import("uvloop", _use_plain_loop)
        after_import("asyncio.base_events", _refuse_lookups_in_place)
        after_import("multiprocessing.process", _refuse_workers)


def _watch_network(is_own: Callable[[str], bool], event: str, args: tuple[Any, ...]) -> None:
    if event in _SENDS:
        # asyncio wakes itself through a socket pair, which Windows makes by connecting over loopback.
        if args[1] is not None and not sys._getframe(1).f_code.co_name.endswith("socketpair"):
            _refuse_connection(args[1])
    elif event in _LOOKUPS and args[0] is not None:
        _refuse_connection(args)
    elif event in _SPAWNS and not _may_spawn(is_own):
        refuse(f"starting {_program(event, args)}")


def _refuse_connection(address: Any) -> None:
    if not any(applies() for applies in exemptions):
        refuse(f"a connection to {_address(address)}")


def _program(event: str, args: tuple[Any, ...]) -> str:
    """The program alone: its arguments may hold a credential."""
    if not (args and isinstance(args[0], (str, bytes, os.PathLike))):
        return "another process"
    command = os.fsdecode(args[0])
    return command.strip().partition(" ")[0] if event == "os.system" else command


def _address(address: Any) -> str:
    parts = address[:2] if isinstance(address, tuple) else (address,)
    return ":".join(os.fsdecode(p) if isinstance(p, bytes) else str(p) for p in parts if p is not None)


def _may_spawn(is_own: Callable[[str], bool]) -> bool:
    """Libraries start small programs as they are imported. The user's own code may start none."""
    frame: Any = sys._getframe(1)
    while frame and not is_own(frame.f_code.co_filename):
        is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
        is_import &= not frame.f_code.co_filename.startswith("<")  # `exec`, or a line typed into the debugger
        if is_import or frame.f_globals.get("__name__") in _MAY_SPAWN:
            return True
        frame = frame.f_back
    return False


def _refuse_workers(process: Any) -> None:
    """A spawned worker starts with no audit event, and would have none of these guards."""
    process.BaseProcess.start = lambda self: refuse("starting a multiprocessing worker")


def _refuse_lookups_in_place(events: Any) -> None:
    """asyncio looks names up on another thread, where we could not tell which task had asked."""
    look_up = events.BaseEventLoop.getaddrinfo

    async def getaddrinfo(self: Any, host: Any, port: Any, **options: Any) -> Any:
        sys.audit("socket.getaddrinfo", host, port, 0, 0, 0)
        return await look_up(self, host, port, **options)

    events.BaseEventLoop.getaddrinfo = getaddrinfo


def _use_plain_loop(uvloop: Any) -> None:
    """uvloop connects in C, where the audit hook sees nothing."""
    import asyncio

    uvloop.Loop = asyncio.SelectorEventLoop
