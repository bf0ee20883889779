"""A till that the tests record with some edits, and replay with more."""

import runpy
from contextlib import suppress
from pathlib import Path

from forensics import Investigation, ReplayOptions
from tests.databases import config, saver_at

TILL = """
import operator, time, uuid
from pathlib import Path
from typing import Annotated, TypedDict
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt

model = FakeListChatModel(responses=["Thank you."])

class Prices:
    ticket = 30

class State(MessagesState, total=False):
    tier: str
    total: int
    paid: bool
    log: Annotated[list, operator.add]

def price(state):
    return {"total": getattr(Prices, "tic" + "ket") - {"gold": 5, "plain": 0}[state["tier"]]}

def charge(state):
    return {"paid": True, "log": ["charged"]}

def refund(state):
    return {"log": ["refunded"]}

def notify(who):
    return {"log": [f"told {who}"]}

def thank(state):
    return {"messages": [model.invoke("Thank the buyer.")]}

def build():
    builder = StateGraph(State).add_node(price).add_node(charge).add_node(refund).add_node(notify).add_node(thank)
    builder.add_edge(START, "price").add_conditional_edges("price", lambda state: "charge")
    builder.add_conditional_edges("charge", lambda state: [Send("notify", who) for who in ("ada", "bo")])
    return builder.add_edge("notify", "thank").compile()
"""
TIER_FIX = '[state["tier"]]', '[state["tier"].lower()]'


class Till:
    def record(self, *changes, **threads):
        """The changes are part of the old code. Each thread is a list of what its caller sends."""
        Path("old.py").write_text(edited(TILL, changes))
        with saver_at("a.db") as saver:
            graph = runpy.run_path("old.py")["build"]().copy({"checkpointer": saver})
            for thread, calls in (threads or {"t": [{"tier": "gold"}]}).items():
                for sent in calls:
                    with suppress(KeyError, ConnectionError):
                        graph.invoke(sent, config(thread))

    def options(self, *changes, **more):
        Path("new.py").write_text(edited(Path("old.py").read_text(), changes))
        return ReplayOptions(**{"graph": "new.py:build", "baseline": "old.py:build", **more})

    def replay(self, *changes, **more):
        return Investigation("a.db").replay("t", self.options(*changes, **more))

    def arguments(self, command, *changes):
        self.options(*changes)
        thread = [] if command == "impact" else ["t"]
        return [command, "a.db", *thread, "--graph", "new.py:build", "--baseline", "old.py:build"]


def edited(code, changes):
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    return code


def leading(result):
    assert result.verdict == "needs-review", result.reason
    return {item.difference.path: (item.difference.before, item.difference.after) for item in result.review}
