"""A kiosk with its bug already fixed. The tests put the bug back to record, and then try many fixes."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

RATES = {"north": 20, "south": 10}


class Sale(TypedDict, total=False):
    prices: list[int]
    region: str
    net: int
    tax: float
    receipt: str
    log: Annotated[list[str], operator.add]


def add_up(state):
    net = sum(state["prices"]) - 2 * (len(state["prices"]) > 2)
    return {"net": net, "log": [f"added up {len(state['prices'])} items"]}


def tax(state):
    rate = RATES[state["region"].lower()]
    return {"tax": state["net"] * rate / 100, "log": ["tax is added"]}


def route(state):
    return "wrap" if state["net"] > 50 else "receipt"


def wrap(state):
    return {"net": state["net"] + 3, "log": ["gift wrap added"]}


def receipt(state):
    return {"receipt": f"You pay {state['net'] + state['tax']}"}


builder = StateGraph(Sale).add_sequence([add_up, tax]).add_node(wrap).add_node(receipt)
builder.add_edge(START, "add_up").add_conditional_edges("tax", route).add_edge("wrap", "receipt")
graph = builder.compile()
