"""The tools that have nothing wrong with them, shared by both versions of the agent."""

from typing import Any

from desk_data import ARTICLES, ORDERS
from desk_warranty import warranty_graph
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command


@tool
def track_parcel(order_id: str) -> str:
    """Ask the carrier where an order is."""
    places = {
        "packing": "has not left our warehouse yet, and should arrive in four days",
        "shipped": "is at the local depot and should arrive tomorrow before 18:00",
        "delivered": "was delivered and signed for at the front door",
    }
    return f"Parcel {order_id} {places[ORDERS[order_id]['status']]}."


@tool
def search_help(topic: str, runtime: ToolRuntime) -> Command[Any]:
    """Find the help article on a topic, and keep it for later answers."""
    article = ARTICLES[topic]
    message = ToolMessage(article.partition(". ")[0] + ".", tool_call_id=runtime.tool_call_id)
    return Command(update={"help_notes": [f"{topic.capitalize()}: {article}"], "messages": [message]})


@tool
def start_return(order_id: str, runtime: ToolRuntime) -> Command[Any]:
    """Open a return and email the customer a label."""
    reference = f"RMA-{order_id[2:]}"
    text = f"Return {reference} is open for the {ORDERS[order_id]['item']}, and a prepaid label is in your inbox."
    resolution = {"kind": "return", "order_id": order_id, "reference": reference}
    message = ToolMessage(text, tool_call_id=runtime.tool_call_id)
    return Command(update={"resolution": resolution, "messages": [message]})


@tool
def issue_refund(order_id: str, runtime: ToolRuntime) -> Command[Any]:
    """Refund an order in full. A supervisor approves each refund first."""
    amount = ORDERS[order_id]["total"]
    resolution = {"kind": "refund", "order_id": order_id, "amount": amount}
    message = ToolMessage(f"€{amount:.2f} is on its way back to your card.", tool_call_id=runtime.tool_call_id)
    return Command(update={"resolution": resolution, "messages": [message]})


@tool
def open_warranty_claim(order_id: str, runtime: ToolRuntime) -> Command[Any]:
    """Check an order's warranty and choose a remedy."""
    remedy = warranty_graph.invoke({"order_id": order_id})["remedy"]
    resolution = {"kind": "warranty", "order_id": order_id, "remedy": remedy}
    message = ToolMessage(
        f"The {ORDERS[order_id]['item']} qualifies for a {remedy}.", tool_call_id=runtime.tool_call_id
    )
    return Command(update={"resolution": resolution, "messages": [message]})


SHARED_TOOLS = [track_parcel, search_help, start_return, issue_refund, open_warranty_claim]
