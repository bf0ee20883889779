"""Gives the import, and then each run, a private view of the user's files. docs/containment.md has the rules."""

import contextlib
import gc
import importlib
import logging
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from typing import Any

from . import calls, databases, kernel, shelves
from .changes import changed_paths, describe
from .refusals import refuse, refuse_write
from .view import View, current, is_inside, kind, lock, real

# The audit events that change a file, and which of their arguments name it.
_CHANGES = {
    **dict.fromkeys(("open", "sqlite3.connect", "shutil.rmtree", "os.remove", "os.rmdir", "os.mkdir"), (0,)),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
roots: list[str] = []
"""The folders that a changed file is named relative to."""
_kept: list[View] = []  # the view after the import, and that of the graph's latest build, if it was built again
_logs: set[str] = set()
_held_open: set[str] = set()  # files that this view has only because an earlier run left them open
_folder_at_start: list[str] = []


def install(store: str, source: str | None, *, allow_writes: bool) -> None:
    """Private copies go in `store`. Call it before any thread starts, since the kernel binds only later ones."""
    current[:] = [View(store)]
    if allow_writes:
        databases.install(lambda path: _is_source(source, path))
        sys.addaudithook(lambda event, args: _refuse_changes_to(source, event, args))
        return
    system_temp = tempfile.gettempdir()  # it finds the folder by writing there
    calls.install()
    databases.install(lambda path: not current[0].is_direct(path))
    shelves.install()
    _keep_temporary_files_apart(system_temp)
    _note_logs()
    sys.addaudithook(_refuse_changes)
    # Libraries keep their bytecode beside their source, or each start would compile them again.
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    kernel.allow_writes_only_in([store, "/dev", *libraries])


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
            _flush()
            return _writes(self._view)

    def finish(self) -> None:
        self._writes = self.writes()


@contextlib.contextmanager
def private_view() -> Iterator[RunFiles]:
    """Wraps one run. It starts from the files as they were after the import, and no later run sees what it wrote."""
    if not _kept:
        _kept.append(current[0])
        _folder_at_start.append(os.getcwd())
    if current[0] in _kept:
        databases.commit_all()
    files = RunFiles(_switch(_kept[-1]))
    try:
        yield files
        files.finish()
    finally:
        _switch(_kept[-1])  # for threads that outlive the run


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
        _flush()
        left, current[0] = current[0], View(start.store, start)
        if os.environ.get("TMPDIR") == left.temp:
            os.environ["TMPDIR"] = current[0].temp
        with contextlib.suppress(OSError):
            os.chdir(_folder_at_start[0])
        _move_open_files()
        if left not in _kept:
            left.discard()
        return current[0]


def _open_for_writing() -> Iterator[tuple[int, calls.Opened, Any]]:
    """Each descriptor that can write to a file of some view, with its file object if it has one."""
    for descriptor, one in list(calls.opened.items()):
        file = one.file and one.file()
        is_closed = one.file and (file is None or file.closed)
        if one.flags & calls.WRITING and not is_closed and calls.is_open(descriptor):
            if not current[0].is_direct(one.path):
                yield descriptor, one, file


def _flush() -> None:
    for _, _, file in _open_for_writing():
        if file:
            file.flush()


def _move_open_files() -> None:
    """Point each file that is still open, such as a log that the import opened, at its copy in the new view."""
    view = current[0]
    if any(not kind(view.locate(one.path)) for _, one, _ in _open_for_writing()):
        gc.collect()  # it may be held only by the traceback of an error
    _held_open.clear()
    for descriptor, one, file in _open_for_writing():
        is_new = not kind(view.locate(one.path))
        if is_new:
            _held_open.add(one.path)
        if one.offset is None:
            one.offset = 0 if is_new else os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            copy = real.open(calls.place_to_open(one.path, one.flags | os.O_CREAT), one.flags | os.O_CREAT, 0o666)
        except OSError:  # its folder went with the run that made it
            copy = real.open(os.devnull, os.O_RDWR)
        os.dup2(copy, descriptor, inheritable=False)
        real.close(copy)
        one.identity = os.fstat(descriptor)
        _rewind(descriptor, one, file)


def _rewind(descriptor: int, one: calls.Opened, file: Any) -> None:
    if file:
        file.seek(0, os.SEEK_END)  # which drops what it has read ahead
    if one.offset is not None and not one.flags & os.O_APPEND:
        file.seek(one.offset) if file else os.lseek(descriptor, one.offset, os.SEEK_SET)


def _writes(view: View) -> dict[str, Any]:
    before, writes = view.below, {}
    assert before
    for path in changed_paths(before, view):
        if _is_log(path) or _is_temporary(path, before):
            continue
        change = describe(before.locate(path), view.locate(path))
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
    return path in _logs or any(path.startswith(f"{log}.") for log in _logs)  # a rotated one has a suffix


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


def _changed_by(event: str, args: tuple[Any, ...]) -> list[str]:
    """The files that an audit event says are about to change."""
    if event not in _CHANGES or (event == "open" and not args[2] & calls.WRITING):
        return []
    names = [os.fsdecode(args[at]) for at in _CHANGES[event] if not isinstance(args[at], int)]
    return databases.files_written(names[0]) if event == "sqlite3.connect" else names


def _refuse_changes(event: str, args: tuple[Any, ...]) -> None:
    """Whatever went through a stand-in names a private place by now. Anything else has gone around them."""
    for name in _changed_by(event, args) if event != "shutil.rmtree" else ():
        is_bytecode = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
        path = os.path.normpath(os.path.join(real.getcwd(), name))
        if not (name == os.devnull or is_bytecode or is_inside(path, current[0].store) or current[0].is_direct(path)):
            refuse_write(name)


def _refuse_changes_to(source: str | None, event: str, args: tuple[Any, ...]) -> None:
    for name in _changed_by(event, args) if source else ():
        takes_it_along = event in ("shutil.rmtree", "os.rename") and is_inside(str(source), os.path.realpath(name))
        if takes_it_along or _is_source(source, name):
            refuse(f"a change to the source database {os.path.basename(str(source))}")


def _is_source(source: str | None, name: str) -> bool:
    if source is None:
        return False
    path = os.path.realpath(name)
    if is_inside(path, source) or path in (f"{source}-wal", f"{source}-shm", f"{source}-journal"):
        return True  # `langgraph dev`'s source is a folder of files
    return os.path.exists(path) and os.path.samefile(path, source)
