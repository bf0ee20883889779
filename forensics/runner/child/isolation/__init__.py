"""Keep the user's code away from the source database, the network and other programs.

This prevents accidents. It is not a sandbox: native code that opens its own sockets or files is not seen.
"""

import os
import sqlite3
import sqlite3.dbapi2
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..hooks import after_import
from . import postgres
from .refusals import refuse

_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_SPAWNS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty"}
# The standard library runs uname and ldconfig to describe the machine, which HTTP clients ask it to do.
_MAY_SPAWN = {"platform", "ctypes.util", "uuid"}


exemptions: list[Callable[[], bool]] = []
"""While any of these is true, connections are let through: a live model needs them, and tools still must not."""

_offline = False
_no_processes = False


def install(*, protect: str | None, allow_network: bool) -> None:
    global _offline
    if protect:
        _protect(Path(protect))
    if not allow_network:
        _offline = True
        sys.addaudithook(_watch_network)
        postgres.unplug()
        after_import("uvloop", _use_plain_loop)


def refuse_processes() -> None:
    """Called once the graph is loaded, since libraries start small programs as they are imported."""
    global _no_processes
    _no_processes = _offline


def _watch_network(event: str, args: tuple[Any, ...]) -> None:
    if (event in _SENDS or event in _LOOKUPS) and any(applies() for applies in exemptions):
        return
    if event in _SENDS:
        # asyncio wakes itself through a socket pair, which Windows makes by connecting over loopback.
        if args[1] is not None and not sys._getframe(1).f_code.co_name.endswith("socketpair"):
            refuse(f"a connection to {_address(args[1])}")
    elif event in _LOOKUPS:
        if args[0] is not None:
            refuse(f"a connection to {_address(args)}")
    elif _no_processes and event in _SPAWNS and not _called_from(_MAY_SPAWN):
        command = args[0] if args and isinstance(args[0], (str, bytes, os.PathLike)) else "another process"
        # The program alone: its arguments may hold a credential.
        program = os.fsdecode(command).strip().partition(" ")[0] if event == "os.system" else os.fsdecode(command)
        refuse(f"starting {program}")


def _address(address: Any) -> str:
    parts = address[:2] if isinstance(address, tuple) else (address,)
    return ":".join(os.fsdecode(p) if isinstance(p, bytes) else str(p) for p in parts if p is not None)


def _called_from(modules: set[str]) -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame is not None


def _use_plain_loop(uvloop: Any) -> None:
    """uvloop connects in C, where the audit hook sees nothing."""
    import asyncio

    uvloop.Loop = asyncio.SelectorEventLoop


def _protect(source: Path) -> None:
    names = {f"{source}{suffix}" for suffix in ("", "-wal", "-shm", "-journal")}
    connect = sqlite3.connect

    def is_source(name: Any) -> bool:
        if not isinstance(name, (str, bytes, os.PathLike)):
            return False
        try:
            path = Path(_without_uri(os.fsdecode(name)))
            return os.path.realpath(path) in names or path.samefile(source)
        except (OSError, ValueError):
            return False

    def connect_elsewhere(database: Any, *args: Any, **kwargs: Any) -> Any:
        return connect(":memory:" if is_source(database) else database, *args, **kwargs)

    def watch_files(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            touched = args[:1] if args[2] & (os.O_WRONLY | os.O_RDWR) else ()
        elif event in ("sqlite3.connect", "os.remove", "os.truncate"):
            touched = args[:1]
        elif event == "os.rename":
            touched = args[:2]
        elif event == "shutil.rmtree" and source.is_relative_to(os.path.realpath(os.fsdecode(args[0]))):
            touched = (source,)
        else:
            return
        if any(is_source(name) for name in touched):
            refuse(f"a change to the source database {source.name}")

    for module in (sqlite3, sqlite3.dbapi2):  # aiosqlite calls the first, SQLAlchemy the second
        vars(module)["connect"] = connect_elsewhere
    sys.addaudithook(watch_files)


def _without_uri(name: str) -> str:
    if not name.startswith("file:"):
        return name
    path = unquote(urlsplit(name).path)
    return path[1:] if os.name == "nt" and path[2:3] == ":" else path
