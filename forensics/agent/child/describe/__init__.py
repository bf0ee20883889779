"""The job that describes a graph without running it."""

from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore


class Session:
    def __init__(self, *, served: bool) -> None:
        self.saver = InMemorySaver()
        self.store = InMemoryStore()
        self.served = served

    def run(self, graph: Any) -> dict[str, Any]:
        return {"schemas": [], "code": [], "has_checkpointer": self.served or bool(graph.checkpointer)}


def prepare(job: dict[str, Any]) -> Session:
    return Session(served=job["served"])
