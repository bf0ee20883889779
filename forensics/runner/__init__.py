"""Load, inspect and run the user's graph, always in a child process."""

from forensics.runner.launcher import describe, run_job
from forensics.runner.ref import GraphRef

__all__ = ["GraphRef", "describe", "run_job"]
