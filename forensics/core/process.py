"""Whether this process may be forked. A worker that starts so has nothing to import."""

from pathlib import Path

_THREADS = Path("/proc/self/task")
_is_only_ours = False


def note_only_ours(is_so: bool) -> None:
    """Say whether only our code has run here. A fork would share another's connections, and its locks on the source."""
    global _is_only_ours
    _is_only_ours = is_so


def may_fork() -> bool:
    """Only on Linux, and with no other thread, since a lock that one holds would never be released in the copy."""
    return _is_only_ours and _THREADS.exists() and len(list(_THREADS.iterdir())) == 1
