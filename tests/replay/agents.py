"""Small graphs whose replay takes an unusual path. In each pair, the old one does not declare `zone`."""

import asyncio
import json
import operator
import time
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from tests.databases import line
from tests.incidents.kit import Scripted, on_words, result, tool_loop

ECHO = Scripted(script=lambda messages: f"About {messages[-1].text}")


class Lacking(MessagesState):
    log: Annotated[list, operator.add]


class Whole(Lacking):
    zone: str


def price(state):
    return {"log": [state["zone"]]}


def priced_after(state, **nodes):
    return line(state, **nodes, price=lambda state: price(state))


def two_questions(state):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def asking(state):
    return priced_after(state, ask=two_questions)


def paused(state):
    return priced_after(state, draft=lambda state: {"log": ["draft"]}).compile(interrupt_before=["price"])


def routed(state):
    return priced_after(state, route=lambda state: {"log": [ECHO.invoke("which way?").text]})


def fanned(state):
    builder = StateGraph(state).add_node("quote", lambda topic: {"messages": [ECHO.invoke(topic)]})
    builder.add_node("price", RunnableLambda(lambda state: price(state))).add_edge("quote", "price")
    return builder.add_conditional_edges(START, lambda state: [Send("quote", topic) for topic in "abc"])


def renamed(state, name):
    return priced_after(state, **{name: lambda state: {"messages": [ECHO.invoke(state["messages"])]}})


@tool
def transfer(runtime: ToolRuntime) -> Command:
    """Hand over to pricing."""
    messages = [*runtime.state["messages"], result(runtime, "transferred")]
    return Command(goto="price", graph=Command.PARENT, update={"messages": messages, "log": ["handed over"]})


def handing_off(state):
    desk = create_agent(on_words(price=("transfer", {})), [transfer])
    builder = StateGraph(state).add_node("desk", desk, destinations=("price",)).add_edge(START, "desk")
    return builder.add_node("price", lambda state: price(state))


def remembering(state):
    def recall(state, runtime):
        return {"log": [runtime.store.get(("users",), "me").value["name"]]}

    return priced_after(state, recall=recall)


def sleepy(state):
    return priced_after(state, nap=lambda state: time.sleep(600))


class AsyncOnly(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await handler(request)


class Zoned(AgentState):
    zone: str


@tool
def zone_of(runtime: ToolRuntime) -> str:
    """Say the zone."""
    return dict(runtime.state)["zone"]


def awaiting(state):
    schema = Zoned if state is Whole else AgentState
    return create_agent(on_words(price=("zone_of", {})), [zone_of], state_schema=schema, middleware=[AsyncOnly()])


def _add_pairs(*makers):
    for make in makers:
        globals()[f"{make.__name__}_old"] = partial(make, Lacking)
        globals()[f"{make.__name__}_new"] = partial(make, Whole)


_add_pairs(asking, paused, routed, fanned, handing_off, remembering, sleepy, awaiting)
renamed_old, renamed_new = partial(renamed, Lacking, "chat"), partial(renamed, Whole, "talk")


@tool
def notify() -> str:
    """Send mail."""
    return "sent"


@tool
def divide() -> str:
    """Fail."""
    return str(1 // 0)


@tool("divide")
def divide_by_one() -> str:
    """Work."""
    return str(1 // 1)


@tool("divide")
def divide_and_catch() -> str:
    """Fail in silence."""
    try:
        return str(1 // 0)
    except ZeroDivisionError:
        return "0"


def slowly(divisor):
    @tool
    async def divide() -> str:
        """Divide, some time after the call beside it has ended."""
        await asyncio.sleep(0.2)
        return str(1 // divisor)

    return divide


def tool_pair(second=divide, **options):
    model = on_words(please=("notify", {}), price=("divide", {}))
    return tool_loop(
        Whole, lambda s: {"messages": [model.invoke(s["messages"])]}, ToolNode([notify, second], **options)
    )


tool_pair_old, tool_pair_new = tool_pair, partial(tool_pair, handle_tool_errors=True)
tool_pair_mended, tool_pair_caught = partial(tool_pair, divide_by_one), partial(tool_pair, divide_and_catch)
slow_pair_old, slow_pair_new = partial(tool_pair, slowly(0)), partial(tool_pair, slowly(1))
slow_pair_wrong = partial(tool_pair, slowly(0.0))


@tool
def stock(sku: str) -> dict:
    """Count what is left."""
    return {"sku": sku, "left": 3}


@tool
def shelf() -> str:
    """Say where it is."""
    return "12"


def with_tool_node(state, model, run_tool):
    """The tool node of LangGraph's quickstart, which builds each message itself."""

    def run_tools(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(run_tool(call), tool_call_id=call["id"]) for call in calls]}

    builder = StateGraph(state).add_node("ask", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", run_tools).add_node("price", price)
    return builder.add_edge(START, "ask").add_edge("ask", "tools").add_edge("tools", "price").compile()


def by_hand(state, word=json.dumps):
    model = on_words(price=("stock", {"sku": "a-1"}), please=("shelf", {}))
    named = {"stock": stock, "shelf": shelf}
    return with_tool_node(state, model, lambda call: word(named[call["name"]].invoke(call["args"])))


def printed(state):
    return by_hand(state, str)


def reworded(state):
    return by_hand(state, "Found {}".format)


def picked(state):
    return by_hand(state, lambda value: value if value == "12" else value["sku"])


def plain_function(state):
    return with_tool_node(state, on_words(price=("count", {})), lambda call: "3")


def answering_first(state):
    return line(state, chat=lambda state: {"messages": [ECHO.invoke(state["messages"])], **price(state)})


def naming_a_status(state):
    return priced_after(state, name=lambda state: {"log": [state["log"][0].name]})


_add_pairs(naming_a_status, by_hand, printed, reworded, picked, plain_function, answering_first)


class Order(TypedDict, total=False):
    item: str
    total: int


def computed_key():
    """Its key is computed, so only a run can show that the write is dropped."""
    return line(Order, add=lambda s: {"".join(reversed("llatot")): 5}, bill=lambda s: {"item": str(s["total"])})


def unrelated():
    return line(Order, alpha=lambda s: {}, beta=lambda s: {})


@task
def wage(job):
    return job["hours"] * job["rate"]


@entrypoint()
def payroll(job):
    return {"wage": wage(job).result()}
