"""Stand-ins for `open` and the file functions of `os`, which work on the view in force."""

import contextlib
import errno
import functools
import io
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType
from typing import Any

from .refusals import refuse_write
from .view import READ, Node, View, current, emptied, fail, filled, is_device, kind, lock, real

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ONLY_ONCE = os.O_CREAT | os.O_EXCL | os.O_TRUNC
_LARGE = 1 << 20  # bytes; a larger file is not copied in order to append to it
_real_open: Any = io.open
_entered: dict[str, str] = {}  # the path of each place that has been the working folder


@dataclass
class Opened:
    path: str
    flags: int
    identity: os.stat_result
    file: Callable[[], Any] | None = None  # a weak reference to its file object, if it has one
    offset: int | None = None  # where each run finds it


opened: dict[int, Opened] = {}  # by descriptor


class _Function(staticmethod):  # type: ignore[type-arg]
    """Like a built-in function, it does not become a method when a class holds it, and a copy of it is itself."""

    def __reduce__(self) -> str:
        return self.__name__


def install() -> None:
    stand_ins: dict[str, Any] = {
        **dict.fromkeys(("stat", "access", "getxattr", "listxattr", "statvfs"), _look),
        **dict.fromkeys(("chmod", "chown", "utime", "chflags", "setxattr", "removexattr", "truncate"), _alter),
        **dict.fromkeys(("lstat", "readlink"), functools.partial(_look, follow=False)),
        **dict.fromkeys(("lchmod", "lchown", "lchflags"), functools.partial(_alter, follow=False)),
        **dict.fromkeys(("fchmod", "fchown"), _alter_open),
        **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _make),
        **dict.fromkeys(("remove", "unlink", "rmdir"), _remove),
        **dict.fromkeys(("rename", "replace"), _rename),
        **dict.fromkeys(("chdir", "fchdir"), _chdir),
        "open": _open_descriptor,
        "close": _close,
        "link": _link,
        "symlink": _symlink,
        "listdir": _listdir,
        "scandir": _Listing,
        "getcwd": _getcwd,
    }
    originals = {getattr(os, name): work for name, work in stand_ins.items() if hasattr(os, name)}
    swaps = {original: _stand_in(original, work) for original, work in originals.items()}
    swaps[_real_open] = _Function(functools.wraps(_real_open)(_open_file))
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([swaps[original] for original in able if original in swaps])
    _swap_everywhere(swaps)


def _stand_in(original: Any, work: Any) -> Any:
    @functools.wraps(original)
    def call(*args: Any, **options: Any) -> Any:
        try:
            with lock if work is not _open_descriptor else contextlib.nullcontext():
                return work(original, *args, **options)
        except OSError as error:
            if error.errno and args:  # it must name the user's path, and not our place for it
                error.filename = _as_given(args[0])
                if work in (_rename, _link, _symlink) and len(args) > 1:
                    error.filename2 = _as_given(args[1])
            raise

    return _Function(call)


def _as_given(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _swap_everywhere(swaps: dict[Any, Any]) -> None:
    """Modules that are already imported hold the functions under names of their own."""
    for holder in _holders():
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            original = value.__func__ if type(value) is staticmethod else value
            if type(original) is BuiltinFunctionType and original in swaps:
                setattr(holder, name, swaps[original])


def _holders() -> Iterator[Any]:
    """Every module but the built-in ones, which imports use, and the classes of two that hold such functions."""
    for name, module in list(sys.modules.items()):
        if name not in (os.name, "_io", __name__):
            yield module
        if name in ("pathlib", "glob"):
            yield from (value for value in list(vars(module).values()) if isinstance(value, type))


def resolve(path: Any, dir_fd: int | None = None, *, follow: bool = True) -> str:
    """The path in the view that a name or a descriptor stands for."""
    if isinstance(path, int):
        return _path_of(path)
    name = os.fsdecode(path)
    if not name:
        fail(errno.ENOENT)
    if not os.path.isabs(name):
        name = os.path.join(_getcwd(real.getcwd) if dir_fd is None else _path_of(dir_fd), name)
    return current[0].resolve(name, follow=follow)


def is_open(descriptor: int) -> bool:
    """Whether the descriptor still belongs to the file that we opened for it."""
    try:
        return descriptor in opened and os.path.samestat(opened[descriptor].identity, real.fstat(descriptor))
    except OSError:
        return False


def _path_of(descriptor: int) -> str:
    identity = real.fstat(descriptor)
    known = opened[descriptor] if is_open(descriptor) else None
    copies = (one for one in list(opened.values()) if os.path.samestat(one.identity, identity))  # after `os.dup`
    known = known or next(copies, None)
    return known.path if known else refuse_write(f"the file with descriptor {descriptor}")


def _look(call: Any, path: Any, *args: Any, dir_fd: int | None = None, follow: bool = True, **options: Any) -> Any:
    if isinstance(path, int):
        return call(path, *args, **options)
    try:
        found = resolve(path, dir_fd, follow=options.get("follow_symlinks", follow))
    except OSError:
        if call is real.access:
            return False
        raise
    place = _unless_device(path, current[0].locate(found))
    return call(os.fsencode(place) if isinstance(path, bytes) else place, *args, **options)


def _unless_device(given: Any, place: str) -> Any:
    """A name such as /dev/stdout leads to a link in /proc that only the kernel can follow."""
    return given if place.startswith("/proc/") and not kind(place) else place


def _alter(call: Any, path: Any, *args: Any, dir_fd: int | None = None, follow: bool = True, **options: Any) -> Any:
    found = resolve(path, dir_fd, follow=options.get("follow_symlinks", follow))
    place = current[0].own(found)
    return call(filled(place) if call is real.truncate else place, *args, **options)


def _alter_open(call: Any, fd: int, *args: Any, **options: Any) -> None:
    _alter(getattr(real, call.__name__.removeprefix("f")), fd, *args, **options)


def _make(call: Any, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
    call(current[0].create(resolve(path, dir_fd, follow=False)), *args, **options)


def _symlink(call: Any, src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
    call(src, current[0].create(resolve(dst, dir_fd, follow=False)), *args, **options)


def _link(call: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **options: Any) -> None:
    view = current[0]
    place = filled(view.own(resolve(src, src_dir_fd, follow=options.get("follow_symlinks", True))))
    call(place, view.create(resolve(dst, dst_dir_fd, follow=False)), **options)


def _remove(call: Any, path: Any, *, dir_fd: int | None = None) -> None:
    view, found = current[0], resolve(path, dir_fd, follow=False)
    if view.is_private(found):
        return call(found)
    _require_removable(view, found, as_folder=call is real.rmdir)
    return view.remove(found)


def _require_removable(view: View, path: str, *, as_folder: bool) -> None:
    is_folder = stat.S_ISDIR(real.lstat(view.locate(path)).st_mode)
    if is_folder != as_folder:
        fail(errno.EISDIR if is_folder else errno.ENOTDIR)
    if is_folder and view.names(path):
        fail(errno.ENOTEMPTY)


def _rename(call: Any, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    view = current[0]
    old, new = resolve(src, src_dir_fd, follow=False), resolve(dst, dst_dir_fd, follow=False)
    if view.is_private(old) and view.is_private(new):
        return call(old, new)
    if _are_one_file(view.locate(old), view.locate(new)):
        return None
    _require_renamable(view, old, new)
    if view.is_private(old):
        call(old, place := view.unused_place())
        return view.put(new, Node(place))
    if view.is_private(new):
        if kind(view.locate(old)) == stat.S_IFDIR:
            fail(errno.EXDEV)  # as between two disks, where `shutil.move` copies
        call(filled(view.own(old)), new)
        return view.remove(old)
    node = view.node(old)
    view.remove(old)
    for one in list(opened.values()):
        if one.path == old:
            one.path = new
    return view.put(new, node)


def _are_one_file(one: str, other: str) -> bool:
    return bool(kind(one) and kind(other)) and os.path.samestat(real.lstat(one), real.lstat(other))


def _require_renamable(view: View, old: str, new: str) -> None:
    view.require_writable_parent(old)
    view.require_writable_parent(new)
    is_folder = stat.S_ISDIR(real.lstat(view.locate(old)).st_mode)
    if new.startswith(old + os.sep):
        fail(errno.EINVAL)
    if old.startswith(new + os.sep):
        fail(errno.ENOTEMPTY)
    if kind(view.locate(new)):
        _require_removable(view, new, as_folder=is_folder)


def _chdir(call: Any, path: Any) -> None:
    found = resolve(path)
    real.chdir(current[0].locate(found))
    _entered[real.getcwd()] = found


def _getcwd(call: Any) -> str:
    place = call()
    return _entered.get(place, place)


def _listdir(call: Any, path: Any = None) -> list[Any]:
    names = current[0].names(resolve(os.curdir if path is None else path))
    return list(map(os.fsencode, names)) if isinstance(path, bytes) else names


class _Listing(contextlib.AbstractContextManager, Iterator):  # type: ignore[type-arg]
    def __init__(self, call: Any, path: Any = None) -> None:
        given = os.curdir if path is None else _as_given(path)
        folder = resolve(given)
        self._entries = iter([_Entry(given, folder, name) for name in _listdir(call, given)])

    def __next__(self) -> "_Entry":
        return next(self._entries)

    def close(self, *error: object) -> None:
        self._entries = iter(())

    __exit__ = close


class _Entry:
    """It has the interface of `os.DirEntry`, which cannot be instantiated."""

    def __init__(self, given: Any, folder: str, name: Any) -> None:
        self.name, self.path = name, name if isinstance(given, int) else os.path.join(given, name)
        self._whole = os.path.join(folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) and (follow_symlinks or not self.is_symlink())


def read_place(place: str) -> Any:
    return _real_open(real.open(place, READ), "rb")


def place_to_open(path: str, flags: int) -> str:
    view = current[0]
    place = view.locate(path)
    if not flags & WRITING or view.is_private(path) or is_device(path):
        return filled(place)
    if flags & os.O_CREAT and (flags & os.O_EXCL or not kind(place)):
        return view.create(path)
    place = view.own(path)
    if flags & os.O_TRUNC and real.access(place, os.W_OK):
        return emptied(place)
    only_appends = flags & os.O_APPEND and flags & os.O_WRONLY
    return place if only_appends and real.lstat(place).st_size > _LARGE else filled(place)


def _open_descriptor(call: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    with lock:
        found = resolve(path, dir_fd, follow=not flags & (os.O_EXCL | getattr(os, "O_NOFOLLOW", 0)))
        place = _unless_device(path, place_to_open(found, flags))
        descriptor = call(place, flags, mode) if flags & os.O_CREAT else None
    if descriptor is None:
        descriptor = call(place, flags, mode)  # without the lock, since a named pipe waits for its other end
    opened[descriptor] = Opened(found, flags & ~_ONLY_ONCE, real.fstat(descriptor))
    return descriptor


def _close(call: Any, fd: int) -> None:
    opened.pop(fd, None)
    call(fd)


def _open_file(file: Any, mode: str = "r", *args: Any, opener: Any = None, **options: Any) -> Any:
    def open_in_view(_: str, flags: int) -> int:
        return opener(os.fspath(file), flags) if opener else os.open(file, flags, 0o666)

    stream: Any
    if isinstance(file, int):
        stream = _real_open(file, mode, *args, **options)
    else:
        # Given the real name, it would tell the audit hook of a write to the user's own file.
        try:
            stream = _real_open(os.devnull, mode, *args, opener=open_in_view, **options)
        except IsADirectoryError as error:
            error.filename = os.fspath(file)
            raise
        buffered = getattr(stream, "buffer", stream)
        getattr(buffered, "raw", buffered).name = os.fspath(file)
    if stream.fileno() in opened and options.get("closefd", True):
        opened[stream.fileno()].file = weakref.ref(stream)
    return stream
