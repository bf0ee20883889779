"""A support-desk agent for two online shops, with six planted faults. Each `fix_*.py` mends one."""

import operator
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from desk_data import CARRIER_TOKEN, ORDERS, read_file
from desk_model import ScriptedModel
from desk_tools import SHARED_TOOLS
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command

PROMPT = "You are the support desk of an online shop. Be brief and kind. Use the tools, and never guess an order."


class SupportState(AgentState[Any]):
    tenant_id: str
    customer_name: str
    order: NotRequired[dict[str, Any]]
    resolution: NotRequired[dict[str, Any]]
    verified_email: NotRequired[str]
    attachment: NotRequired[dict[str, Any]]
    carrier_request: NotRequired[dict[str, Any]]


class HelpNotesState(AgentState[Any]):
    help_notes: NotRequired[Annotated[list[str], operator.add]]


class HelpNotesMiddleware(AgentMiddleware[HelpNotesState, Any]):
    """Pastes the help articles found so far into the system prompt."""

    state_schema = HelpNotesState

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(self.with_notes(request))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(self.with_notes(request))

    def with_notes(self, request: Any) -> Any:
        return request.override(system_prompt="\n\n".join([PROMPT, *request.state.get("help_notes", [])]))


@tool
def lookup_order(order_id: str, runtime: ToolRuntime) -> Command[Any] | str:
    """Find one of this shop's orders."""
    tenant_id = runtime.state["tenant_id"]
    order = ORDERS.get(order_id)
    if order is None or order["shop"] != tenant_id:
        return f"There is no order {order_id} in this shop. Could you check the number?"
    text = f"Order {order_id} is the {order['item']} (€{order['total']:.2f}), and its status is {order['status']}."
    return Command(update={"order": order, "messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})


@tool
def upgrade_shipping(order_id: str, runtime: ToolRuntime) -> str:
    """Move an order to express delivery, at the price for the customer's tier."""
    tier = runtime.state["customer_tier"]
    price = "free" if tier == "gold" else "€4.50"
    return f"Order {order_id} now goes by express, which is {price} for {tier} members."


@tool
def verify_customer(email: str, runtime: ToolRuntime) -> Command[Any]:
    """Check the customer's email address. Needed before changing an order."""
    message = ToolMessage("That matches the account. Where should the order go?", tool_call_id=runtime.tool_call_id)
    runtime.state["verified_email"] = email
    return Command(update={"messages": [message]})


@tool
def change_address(order_id: str, address: str, runtime: ToolRuntime) -> str:
    """Send a verified customer's order to another address."""
    email = runtime.state["verified_email"]
    return f"Order {order_id} now goes to {address}. A confirmation was sent to {email}."


@tool
def read_attachment(name: str, runtime: ToolRuntime) -> Command[Any]:
    """Read a diagnostic log that the customer attached."""
    text = read_file(name)
    summary = f"The log shows error E17 {text.count('E17')} times, which means that the fan is stalling."
    attachment = {"name": name, "text": text}
    message = ToolMessage(summary, tool_call_id=runtime.tool_call_id)
    return Command(update={"attachment": attachment, "messages": [message]})


@tool
def book_collection(order_id: str, runtime: ToolRuntime) -> Command[Any]:
    """Have the carrier collect a bulky return."""
    request = {
        "url": "https://carrier.example/v2/collections",
        "headers": {"Authorization": f"Bearer {CARRIER_TOKEN}", "Accept": "application/json"},
        "body": {"reference": order_id, "window": "08:00-12:00"},
    }
    message = ToolMessage("The carrier will collect it on Friday morning.", tool_call_id=runtime.tool_call_id)
    return Command(update={"carrier_request": request, "messages": [message]})


def ticket_input(text: str, **fields: Any) -> dict[str, Any]:
    """What each channel's handler passes to the graph for one customer message."""
    return {"messages": [{"role": "user", "content": text}], **fields}


TOOLS = [lookup_order, upgrade_shipping, verify_customer, change_address, read_attachment, book_collection]


def build(*mended: BaseTool, state: Any = SupportState, notes: Any = HelpNotesMiddleware) -> Any:
    """The agent. Each of the `fix_*.py` files passes the one part that it mends."""
    tools = {one.name: one for one in (*TOOLS, *SHARED_TOOLS, *mended)}
    approval: Any = HumanInTheLoopMiddleware({"issue_refund": {"allowed_decisions": ["approve", "reject"]}})
    return create_agent(ScriptedModel(), list(tools.values()), state_schema=state, middleware=[notes(), approval])


graph = build()
