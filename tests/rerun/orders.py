"""An order desk that the tests record once, and then edit in many small ways."""

import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

model = FakeListChatModel(responses=["Thank you."])


class Order(TypedDict, total=False):
    prices: list[int]
    cart: dict
    approved: bool
    log: Annotated[list[str], operator.add]
    letter: object


def price(state):
    total = sum(state["prices"])
    return {"cart": {"total": total, "count": len(state["prices"])}, "log": ["priced"]}


def route(state):
    if state["cart"]["total"] < 0:
        return "refund"
    return "approve" if state["cart"]["total"] > 100 else "ship"


def approve(state):
    answer = interrupt("Approve?")
    return {"approved": answer == "yes"}


def refund(state):
    return {"log": ["refunded"]}


def ship(state):
    return {"log": [f"shipped {state['cart']['total']}"], "letter": model.invoke("Thank the buyer.")}


builder = StateGraph(Order).add_node(price).add_node("approve", approve).add_node(refund).add_node(ship)
builder.add_edge(START, "price").add_conditional_edges("price", route).add_edge("approve", "ship")
graph = builder.compile()
