"""Has Linux refuse the writes that Python cannot see, those of native code and other programs, through Landlock."""

import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture but Alpha and MIPS
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# From linux/landlock.h: WRITE_FILE, then REMOVE_DIR to MAKE_SYM. Version 2 adds REFER, and version 3 TRUNCATE.
_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """It binds the calling thread and all that it starts later. Where there is no Landlock, nothing happens."""
    if sys.platform != "linux":
        return
    try:
        import ctypes
    except ImportError:  # some builds of Python have none
        return
    libc = ctypes.CDLL(None)

    def call(function: str, *args: int | bytes) -> int:
        return getattr(libc, function)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))

    version = call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    if version < 1:
        return
    rights = _RIGHTS[min(version, max(_RIGHTS))]
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
