"""Has Linux refuse what Python cannot see, the writes and connections of native code, through Landlock.

A rule binds the calling thread and all that it starts later. Where there is no Landlock, nothing happens.
"""

import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture but Alpha and MIPS
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# From linux/landlock.h: WRITE_FILE, then REMOVE_DIR to MAKE_SYM. Version 2 adds REFER, and version 3 TRUNCATE.
_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}
_CONNECT_TCP, _FIRST_WITH_TCP = 2, 4


def allow_writes_only_in(folders: Iterable[str]) -> None:
    version = _version()
    if version < 1:
        return
    rights = _RIGHTS[min(version, max(_RIGHTS))]
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    _enforce(ruleset)


def refuse_connections() -> None:
    if _version() >= _FIRST_WITH_TCP:
        _enforce(_call("syscall", _CREATE_RULESET, struct.pack("=QQ", 0, _CONNECT_TCP), 16, 0))


def _version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except ImportError:  # some builds of Python have no ctypes
        return 0


def _enforce(ruleset: int) -> None:
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _call(function: str, *args: int | bytes) -> int:
    import ctypes

    return getattr(ctypes.CDLL(None), function)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
