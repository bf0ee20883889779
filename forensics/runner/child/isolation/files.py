"""Gives the import, and then each run, a private view of the user's files. docs/containment.md has the rules."""

import contextlib
import importlib
import logging
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import audit, calls, connections, kernel, open_files, shelves
from .changes import changed_paths, describe
from .view import Node, View, current, is_inside, kind, lock

roots: list[str] = []
"""The folders that a changed file is named relative to."""
_kept: list[View] = []  # the view after the import, and that of the graph's latest build, if it was built again
is_on: list[bool] = []  # holds True unless writes are allowed
_logs: set[str] = set()
_held_open: set[str] = set()  # files that this view has only because an earlier run left them open
_folder_at_start: list[str] = []
_last_run_left_files = [False]


def install(store: str, source: str | None, *, allow_writes: bool) -> None:
    """Private copies go in `store`. Call it before any thread starts, since the kernel binds only later ones."""
    current[:] = [View(store)]
    if allow_writes:
        connections.install(partial(audit.is_source, source))
        if source:
            sys.addaudithook(partial(audit.refuse_changes_to, source))
        return
    is_on.append(True)
    system_temp = tempfile.gettempdir()  # it finds the folder by writing there
    calls.install()
    connections.install(lambda path: True)
    shelves.install()
    _keep_temporary_files_apart(system_temp)
    _note_logs()
    sys.addaudithook(audit.refuse_changes)
    # Libraries keep their bytecode beside their source, or each start would compile them again.
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    kernel.allow_writes_only_in([store, "/dev", *libraries])


def lend(path: str, original: str) -> None:
    """Show a file or folder at a second path, unless something is there."""
    with contextlib.suppress(OSError):  # the old code has a file where the new code has a folder
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.lexists(path):
            current[0].put(current[0].resolve(path), Node(os.path.realpath(original)))


class RunFiles:
    def __init__(self, view: View) -> None:
        self._view = view
        self._writes: dict[str, Any] | None = None

    def writes(self) -> dict[str, Any]:
        """What the run has changed, by each file's portable name."""
        if self._writes is not None:
            return self._writes
        with lock:
            shelves.put_away()
            open_files.flush()
            return _writes(self._view)

    def finish(self) -> None:
        self._writes = self.writes()
        _last_run_left_files[:] = [bool(self._writes or os.listdir(self._view.temp))]


@contextlib.contextmanager
def private_view() -> Iterator[RunFiles]:
    """Wraps one run. It starts from the files as they were after the import, and no later run sees what it wrote."""
    if not _kept:
        _kept.append(current[0])
        _folder_at_start.append(os.getcwd())
    if current[0] in _kept:
        connections.commit_all()
    files = RunFiles(_switch(_kept[-1]))
    try:
        yield files
        files.finish()
    finally:
        _switch(_kept[-1])  # for threads that outlive the run


def last_run_left_files() -> bool:
    """Temporary files count, and logs do not."""
    return _last_run_left_files[0]


def begin_build() -> None:
    """The graph's factory is about to run again. What it writes takes the place of what its last call wrote."""
    if _kept:
        earlier = _kept[1:]
        _kept[1:] = [_switch(_kept[0])]
        for view in earlier:
            view.discard()


def _switch(start: View) -> View:
    with lock:
        shelves.put_away()
        open_files.flush()
        left, current[0] = current[0], View(start.store, start)
        if os.environ.get("TMPDIR") == left.temp:
            os.environ["TMPDIR"] = current[0].temp
        with contextlib.suppress(OSError):
            os.chdir(_folder_at_start[0])
        _held_open.clear()
        _held_open.update(open_files.move(_logs))
        if left not in _kept:
            left.discard()
        return current[0]


def _writes(view: View) -> dict[str, Any]:
    before, writes = view.below, {}
    assert before
    for path in changed_paths(before, view):
        if _is_log(path) or _is_temporary(path, before):
            continue
        try:
            change = describe(before.locate(path), view.locate(path))
        except PermissionError:
            change = {"unreadable": True}
        if change and not (path in _held_open and change == {"text": ""}):
            writes[next(name for name in _names(path) if name not in writes)] = change
    return dict(sorted(writes.items()))


def _names(path: str) -> Iterator[str]:
    """Its name in each root that holds it, the nearest first. Two roots may each have a file of the same name."""
    for root in sorted(roots, key=len, reverse=True):
        if is_inside(path, root):
            yield os.path.relpath(path, root).replace(os.sep, "/")
    home = os.path.realpath(os.path.expanduser("~"))
    yield f"~/{os.path.relpath(path, home)}" if is_inside(path, home) and home != os.sep else path


def _is_log(path: str) -> bool:
    return path in _logs or re.sub(r"\.\d[\d_-]*(\.gz)?$", "", path) in _logs  # a rotated one has a number or a date


def _is_temporary(path: str, before: View) -> bool:
    folder, system = os.path.dirname(path), os.path.realpath(tempfile.gettempdir())
    is_new_in_temp = folder == system and system not in roots and not kind(before.locate(path))
    return is_new_in_temp or is_inside(path, before.store)


def _keep_temporary_files_apart(system_temp: str) -> None:
    """They go where native code and other programs can find them. `gettempdir` stays, for files that are there now."""
    module: Any = importlib.reload(tempfile)  # it holds `os.unlink` as a default argument
    module.tempdir = system_temp
    sanitize = module._sanitize_params

    def in_view(prefix: Any, suffix: Any, folder: Any) -> Any:
        if folder is None:
            folder = os.fsencode(current[0].temp) if isinstance(prefix or suffix, bytes) else current[0].temp
        return sanitize(prefix, suffix, folder)

    module._sanitize_params = in_view
    os.environ["TMPDIR"] = current[0].temp


def _note_logs() -> None:
    """A log's lines hold times, and are no part of what a run did."""

    def noting(create: Any) -> Any:
        def call(handler: Any, *args: Any, **options: Any) -> None:
            create(handler, *args, **options)
            name = getattr(handler, "baseFilename", None) or getattr(handler.stream, "name", None)
            if isinstance(name, str) and name:
                _logs.add(os.path.realpath(name))

        return call

    handler: Any
    for handler in (logging.StreamHandler, logging.FileHandler):
        handler.__init__ = noting(handler.__init__)
