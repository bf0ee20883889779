"""The audit hooks that refuse a change to a file: one that went around the view, or one to the source database."""

import os
import sys
from typing import Any

from . import calls, databases
from .refusals import refuse, refuse_write
from .view import current, is_device, is_inside, real

# The audit events that change a file, and which of their arguments name it.
_CHANGES = {
    **dict.fromkeys(("open", "sqlite3.connect", "shutil.rmtree", "os.remove", "os.rmdir", "os.mkdir"), (0,)),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}


def _changed_by(event: str, args: tuple[Any, ...]) -> list[str]:
    """The files that an audit event says are about to change."""
    if event not in _CHANGES or (event == "open" and not args[2] & calls.WRITING):
        return []
    names = [os.fsdecode(args[at]) for at in _CHANGES[event] if not isinstance(args[at], int)]
    return databases.files_written(names[0]) if event == "sqlite3.connect" else names


def refuse_changes(event: str, args: tuple[Any, ...]) -> None:
    """Whatever went through a stand-in names a private place by now. Anything else has gone around them."""
    for name in _changed_by(event, args) if event != "shutil.rmtree" else ():
        is_bytecode = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
        path = os.path.normpath(os.path.join(real.getcwd(), name))
        if not (
            is_bytecode
            or is_inside(path, current[0].store)
            or name == os.devnull
            or (event == "open" and is_device(path))
        ):
            refuse_write(name)


def refuse_changes_to(source: str, event: str, args: tuple[Any, ...]) -> None:
    for name in _changed_by(event, args):
        takes_it_along = event in ("shutil.rmtree", "os.rename") and is_inside(source, os.path.realpath(name))
        if takes_it_along or is_source(source, name):
            refuse(f"a change to the source database {os.path.basename(source)}")


def is_source(source: str | None, name: str) -> bool:
    if source is None:
        return False
    path = os.path.realpath(name)
    if is_inside(path, source) or path in (f"{source}-wal", f"{source}-shm", f"{source}-journal"):
        return True  # `langgraph dev`'s source is a folder of files
    return os.path.exists(path) and os.path.samefile(path, source)
