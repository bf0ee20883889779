"""A node's error handler is stored under no name of the graph's, and is no sign of another graph."""

import runpy

import pytest

from forensics import Investigation, ReplayOptions
from tests.databases import run

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]

AGENT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    price: int

def quote(state):
    raise ValueError("no price")

builder = StateGraph(State).add_node(quote, error_handler=lambda state: {"price": 5}).add_edge(START, "quote")
graph = builder.compile()
"""


def test_its_thread_is_not_given_to_another_graph(tmp_path):
    (code := tmp_path / "agent.py").write_text(AGENT)
    path = run(tmp_path / "runs.db", runpy.run_path(code)["builder"], {"price": 0})
    (thread,) = Investigation(path).impact(ReplayOptions(graph=f"{code}:graph", baseline=f"{code}:graph")).threads
    assert thread.graph == f"{code}:graph"
    assert "No named graph" not in thread.reason
