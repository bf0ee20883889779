"""Small agents that go wrong without an error, and healthy ones that look like them. The labels are model-labelled.

Each is a function that returns a graph and its traffic. The traffic asserts what really happened, with none of the
product. Threads whose id starts with "bad" are the ones that went wrong.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import langchain.agents
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from forensics.runner.child.schema import agents

AGENTS = []


@dataclass(frozen=True)
class Agent:
    build: Callable
    kind: str  # the check and cause that it shows, or that it resembles
    is_faulty: bool
    key: str | None = None
    rows: bool = False  # the rows alone show it
    threads: bool = True  # the finding can name the threads, and not only the code
    note: bool = False  # the evidence is circumstantial

    @property
    def name(self):
        return self.build.__name__


def faulty(kind, **more):
    return lambda build: AGENTS.append(Agent(build, kind, True, **more)) or build


def healthy(resembles):
    return lambda build: AGENTS.append(Agent(build, resembles, False)) or build


_factory = SimpleNamespace(create_agent=langchain.agents.create_agent, AgentState=langchain.agents.AgentState)
agents._wrap(_factory, name="create_agent")  # as the child process does, to remember the middleware
create_agent = _factory.create_agent


def wire(state, edges, *nodes, deferred=()):
    """A builder. `edges` is such as "start>a a>b a+b>c", and a node that is not given only logs its name."""
    given = {node.__name__: node for node in nodes}
    pairs = [edge.split(">") for edge in edges.split()]
    builder = StateGraph(state)
    for name in dict.fromkeys([*given, *(n for pair in pairs for part in pair for n in part.split("+"))]):
        if name != "start":
            builder.add_node(name, given.get(name) or _logs(name), defer=name in deferred)
    for sources, target in pairs:
        builder.add_edge(sources.split("+") if "+" in sources else sources.replace("start", START), target)
    return builder


def _logs(name):
    return lambda state: {"log": [name]}


class App:
    """What calls the graph."""

    def __init__(self, graph):
        self.graph = graph

    def config(self, thread, **more):
        return {"configurable": {"thread_id": thread, **more}, "recursion_limit": 40}

    def send(self, thread, sent, **more):
        return self.graph.invoke(sent, self.config(thread, **more))

    def resume(self, thread, answer, **more):
        return self.send(thread, Command(resume=answer), **more)

    def values(self, thread):
        return self.graph.get_state(self.config(thread)).values


def record(build, path):
    """Send the agent's traffic through a SQLite saver, and return its graph."""
    graph, traffic = build()
    with closing(sqlite3.connect(path, check_same_thread=False)) as db:
        db.execute("PRAGMA synchronous=OFF")
        traffic(App(graph.copy({"checkpointer": SqliteSaver(db)})))
    return graph
