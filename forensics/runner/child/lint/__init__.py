"""The job that describes a graph without running it. Its result has the shape of `facts.GraphFacts`."""

from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from ..schema import agents, keeping
from .graph_walk import GraphWalk


class Session:
    def __init__(self, *, served: bool) -> None:
        self.saver = InMemorySaver()
        self.store = InMemoryStore()
        self._served = served

    def run(self, graph: Any) -> dict[str, Any]:
        walk = GraphWalk(graph)
        return {
            "schemas": list(walk.schemas.values()),
            "code": list(walk.code.values()),
            "has_checkpointer": self._served or bool(graph.checkpointer),
            "remarks": list(dict.fromkeys(walk.remarks)),
            "lossy_types": keeping.lossy_types(),
        }


def prepare(job: dict[str, Any]) -> Session:
    agents.watch()
    return Session(served=job["served"])
