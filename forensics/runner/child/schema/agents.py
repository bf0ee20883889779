"""Remember what the prebuilt agents were made from.

`create_agent` merges its schemas into one and hides its middleware in closures, so afterwards is too late to ask.
"""

import functools
import inspect
from typing import Any

from ..hooks import after_import

_RECIPE = "_forensics_recipe"


def watch() -> None:
    after_import("langchain.agents.factory", functools.partial(_wrap, name="create_agent"))
    after_import("langgraph.prebuilt.chat_agent_executor", functools.partial(_wrap, name="create_react_agent"))


def recipe(graph: Any) -> dict[str, Any]:
    """The arguments of the call that made this graph, with its name as `maker`. Empty for a hand-built graph."""
    return getattr(getattr(graph, "builder", None), _RECIPE, {})


def _wrap(module: Any, *, name: str) -> None:
    create = getattr(module, name, None)
    if create is None:
        return

    @functools.wraps(create)
    def create_and_remember(*args: Any, **kwargs: Any) -> Any:
        graph = create(*args, **kwargs)
        given = inspect.signature(create).bind(*args, **kwargs).arguments
        # On the builder, which every copy of the graph shares.
        setattr(graph.builder, _RECIPE, {**given, "maker": name, "default_state": getattr(module, "AgentState", None)})
        return graph

    setattr(module, name, create_and_remember)
