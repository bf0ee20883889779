"""A node's error handler is stored with no name, and runs in a namespace that it is not saved in."""

import runpy

import pytest

from forensics import Investigation, ReplayOptions
from tests.databases import run

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]

AGENT = """
import subprocess, sys
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

class State(TypedDict, total=False):
    price: int
    said: str

def quote(state):
    raise ValueError("no price")

def fall_back(state):
    %(lookup)s
    return Command(update={"price": 5}, goto="tell")

def tell(state):
    return {"said": f"It is {state['price']}."}

def make():
    return StateGraph(State).%(wiring)s.add_node(tell)

graph = make().compile()
"""
OWN = "add_node(quote, error_handler=fall_back).add_edge(START, 'quote')"
DEFAULT = "set_node_defaults(error_handler=fall_back).add_node(quote).add_edge(START, 'quote')"
SENT = "add_node(quote, error_handler=fall_back).add_conditional_edges(START, lambda state: [Send('quote', {})])"
OUTSIDE = "subprocess.run([sys.executable, '-c', ''])"


@pytest.mark.parametrize(
    ("wiring", "lookup", "handler", "once_edited"),
    [
        (OWN, "", "__error_handler__quote", "changed"),
        (SENT, "", "__error_handler__quote", "changed"),
        (DEFAULT, "", "__default_error_handler__", "changed"),
        (OWN, OUTSIDE, "__error_handler__quote", "unknown"),
    ],
    ids=["own", "after-a-send", "default", "reaches-outside"],
)
def test_it_is_replayed_as_any_node_is(tmp_path, wiring, lookup, handler, once_edited):
    (old := tmp_path / "old.py").write_text(AGENT % {"wiring": wiring, "lookup": lookup})
    (new := tmp_path / "new.py").write_text(old.read_text().replace('"price": 5', '"price": 6'))
    runs = Investigation(run(tmp_path / "runs.db", runpy.run_path(old)["make"](), {"price": 0}))
    assert [task.name for task in runs.history("t").checkpoint(0).tasks] == ["quote", handler]
    impacts = (runs.impact(ReplayOptions(graph=f"{code}:graph", baseline=f"{old}:graph")) for code in (old, new))
    assert [impact.threads[0].outcome for impact in impacts] == ["same", once_edited]
