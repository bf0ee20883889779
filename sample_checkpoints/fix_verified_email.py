"""Returns `verified_email`. `runtime.state` is a copy, so a value that is assigned there is not saved."""

from typing import Any

import broken
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command


@tool
def verify_customer(email: str, runtime: ToolRuntime) -> Command[Any]:
    """Check the customer's email address. Needed before changing an order."""
    message = ToolMessage("That matches the account. Where should the order go?", tool_call_id=runtime.tool_call_id)
    return Command(update={"verified_email": email, "messages": [message]})


graph = broken.build(verify_customer)
