"""The static reader, which describes a graph without running it. It serves `check --graph` and `inventory`."""

from typing import Any

from ..schema import keeping
from .graph_walk import GraphWalk


def describe(graph: Any) -> dict[str, Any]:
    """The parts of `facts.GraphFacts` that come from the graph."""
    walk = GraphWalk(graph)
    return {
        "schemas": list(walk.schemas.values()),
        "code": list(walk.code.values()),
        "remarks": list(dict.fromkeys(walk.remarks)),
        "lossy_types": keeping.lossy_types(),
    }
