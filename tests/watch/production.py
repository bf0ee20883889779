"""A real graph and saver, run on a clock that the test moves."""

import operator
import sqlite3
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict
from unittest.mock import patch

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from forensics import Investigation

MONDAY = datetime(2026, 3, 2, 9, tzinfo=UTC)


class Undeclared(TypedDict, total=False):
    ask: str
    answer: str
    upload: str
    notes: Annotated[list[str], operator.add]


class Declared(Undeclared, total=False):
    tenant: str


def agent(schema=Declared, *, default=False, large=False):
    """`ask` names the node to run. `bill` needs the key `tenant`."""

    def bill(state):
        return {"answer": state.get("tenant", "someone") if default else state["tenant"]}

    def approve(state):
        interrupt("Go on?")
        return bill(state)

    def store(state):
        return {"upload": state.get("upload", "") + ("lorem ipsum " * 2500 if large else "id-1")}

    def crash(state):
        raise ValueError(state["answer"])

    nodes = {"bill": bill, "approve": approve, "store": store, "crash": crash, "greet": lambda state: {"answer": "hi"}}
    nodes["note"] = lambda state: {"notes": [f"note {len(state['notes'])} " * 10]}
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(name, END)
    builder.add_conditional_edges(START, lambda state: state["ask"], list(nodes))
    return builder.compile()


class Production:
    def __init__(self, path):
        self.path, self.time, self.started = path, MONDAY, 0
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self.connection.execute("PRAGMA synchronous = OFF")
        self.saver = SqliteSaver(self.connection)
        self.saver.setup()
        self.deploy(None, agent())

    def now(self, tz=None):
        self.time += timedelta(milliseconds=10)
        return self.time

    def deploy(self, release, graph):
        """Returns the time of the release."""
        self.release, self.graph = release, graph.copy({"checkpointer": self.saver})
        self.time += timedelta(minutes=2)
        return self.time - timedelta(minutes=1)

    def run(self, ask="bill", times=1, *, thread=None, metadata=None, durability=None, **sent):
        for _ in range(times):
            self.started += 1
            self.time += timedelta(seconds=5)
            config = {
                "configurable": {"thread_id": thread or f"t{self.started}"},
                "metadata": {**({"release": self.release} if self.release else {}), **(metadata or {})},
            }
            given = Command(resume=True) if ask == "resume" else {"ask": ask, **sent}
            with patch("langgraph.pregel._checkpoint.datetime", self):
                try:
                    self.graph.invoke(given, config, durability=durability)
                except (KeyError, ValueError):
                    continue

    def timeline(self):
        return Investigation(self.path).timeline()
