"""Files that stay open from one run to the next, such as a log that the import opened."""

import contextlib
import gc
import os
from collections.abc import Iterator
from typing import Any

from . import calls
from .view import current, is_device, kind, real


def flush() -> None:
    for _, _, file in _open_for_writing():
        if file:
            file.flush()


def move(logs: set[str]) -> set[str]:
    """Point each at its copy in the view in force. Return the paths that had to be created for that."""
    view = current[0]
    if any(one.path not in logs and not kind(view.locate(one.path)) for _, one, _ in _open_for_writing()):
        gc.collect()  # it may be held only by the traceback of an error
    created = set()
    for descriptor, one, file in _open_for_writing():
        if not kind(view.locate(one.path)):
            created.add(one.path)
        if one.offset is None:
            one.offset = 0 if one.path in created else os.lseek(descriptor, 0, os.SEEK_CUR)
        _open_again(descriptor, one)
        _rewind(descriptor, one, file)
    return created


def _open_for_writing() -> Iterator[tuple[int, calls.Opened, Any]]:
    """Each descriptor that can write to a named file of some view, with its file object if it has one."""
    for descriptor, one in list(calls.opened.items()):
        if not one.flags & calls.WRITING or is_device(one.path) or current[0].is_private(one.path):
            continue
        file = one.file and one.file()
        if calls.is_open(descriptor) and os.fstat(descriptor).st_nlink and not (one.file and _is_closed(file)):
            yield descriptor, one, file


def _is_closed(file: Any) -> bool:
    with contextlib.suppress(ValueError):  # it was detached
        return file is None or file.closed
    return True


def _open_again(descriptor: int, one: calls.Opened) -> None:
    flags = one.flags | os.O_CREAT
    try:
        copy = real.open(calls.place_to_open(one.path, flags), flags, 0o666)
    except OSError:  # its folder went with the run that made it
        copy = real.open(os.devnull, os.O_RDWR)
    os.dup2(copy, descriptor, inheritable=False)
    real.close(copy)
    one.identity = os.fstat(descriptor)


def _rewind(descriptor: int, one: calls.Opened, file: Any) -> None:
    seek: Any = file.seek if file else lambda offset, start=os.SEEK_SET: os.lseek(descriptor, offset, start)
    seek(0, os.SEEK_END)  # which also drops what a file object has read ahead
    if not one.flags & os.O_APPEND:
        seek(one.offset)
