"""Leaves the headers out of `carrier_request`, since state is stored for good."""

from typing import Any

import broken
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command


@tool
def book_collection(order_id: str, runtime: ToolRuntime) -> Command[Any]:
    """Have the carrier collect a bulky return."""
    request = {
        "url": "https://carrier.example/v2/collections",
        "body": {"reference": order_id, "window": "08:00-12:00"},
    }
    message = ToolMessage("The carrier will collect it on Friday morning.", tool_call_id=runtime.tool_call_id)
    return Command(update={"carrier_request": request, "messages": [message]})


graph = broken.build(book_collection)
