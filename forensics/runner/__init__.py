"""Load, inspect and run the user's graph, always in a child process."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forensics.runner.agent import Agent, describe
    from forensics.runner.ref import GraphRef

__all__ = ["Agent", "GraphRef", "describe"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: every scan imports `facts` from here, and most start no child process.
    if name not in __all__:
        raise AttributeError(f"module 'forensics.runner' has no attribute {name!r}")
    return getattr(import_module(f"forensics.runner.{'ref' if name == 'GraphRef' else 'agent'}"), name)
