"""The warranty subgraph, which the `open_warranty_claim` tool runs."""

from typing import NotRequired, TypedDict

from desk_data import ORDERS
from langgraph.graph import END, START, StateGraph


class Claim(TypedDict):
    order_id: str
    covered: NotRequired[bool]
    remedy: NotRequired[str]


def check_cover(state: Claim) -> dict[str, bool]:
    return {"covered": ORDERS[state["order_id"]]["status"] == "delivered"}


def choose_remedy(state: Claim) -> dict[str, str]:
    if not state["covered"]:
        return {"remedy": "review by our team"}
    return {"remedy": "free repair" if ORDERS[state["order_id"]]["total"] > 200 else "replacement"}


_builder = StateGraph(Claim)
_builder.add_node(check_cover)
_builder.add_node(choose_remedy)
_builder.add_edge(START, "check_cover")
_builder.add_edge("check_cover", "choose_remedy")
_builder.add_edge("choose_remedy", END)
warranty_graph = _builder.compile(name="warranty")
