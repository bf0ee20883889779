"""Whether this process may be forked, which starts a worker in a hundredth of the time."""

from pathlib import Path

_THREADS = Path("/proc/self/task")
_is_the_command = False


def mark_as_the_command() -> None:
    """A user's own program is never forked: a copy would share its connections, and its locks on the source."""
    global _is_the_command
    _is_the_command = True


def may_fork() -> bool:
    """Only on Linux, and with no other thread, since a lock that one holds would never be released in the copy."""
    return _is_the_command and _THREADS.exists() and len(list(_THREADS.iterdir())) == 1
