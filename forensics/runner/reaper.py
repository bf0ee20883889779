"""Ends a child process and removes its folder when the parent goes, even if that was killed.

It runs as a small process of its own, because a child that is stuck in native code, such as a regex, runs no thread.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys


def end(process_id: int) -> None:
    """End the child and whatever it started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process_id)], capture_output=True, check=False)
        else:
            os.killpg(process_id, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.buffer.read()  # the parent holds the other end, and writes nothing
    end(int(sys.argv[1]))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
