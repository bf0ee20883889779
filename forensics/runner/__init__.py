"""Load, inspect and run the user's graph, always in a child process."""

from forensics.runner.agent import Agent, describe
from forensics.runner.ref import GraphRef

__all__ = ["Agent", "GraphRef", "describe"]
