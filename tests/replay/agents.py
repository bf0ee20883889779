"""Small graphs whose replay takes an unusual path. In each pair, the old one does not declare `zone`."""

import operator
import time
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.runnables import RunnableLambda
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


for _make in (asking, paused, routed, fanned, handing_off, remembering, sleepy, awaiting):
    globals()[f"{_make.__name__}_old"], globals()[f"{_make.__name__}_new"] = (
        partial(_make, Lacking),
        partial(_make, Whole),
    )
renamed_old, renamed_new = partial(renamed, Lacking, "chat"), partial(renamed, Whole, "talk")


@tool
def notify() -> str:
    """Send mail."""
    return "sent"


@tool
def divide() -> str:
    """Fail."""
    return str(1 // 0)


def tool_pair(**options):
    model = on_words(price=("divide", {}), please=("notify", {}))
    return tool_loop(
        Whole, lambda s: {"messages": [model.invoke(s["messages"])]}, ToolNode([notify, divide], **options)
    )


tool_pair_old, tool_pair_new = tool_pair, partial(tool_pair, handle_tool_errors=True)


class Order(TypedDict, total=False):
    item: str
    total: int


def computed_key():
    """Its key is computed, so only a run can show that the write is dropped."""
    return line(Order, add=lambda s: {"".join(reversed("llatot")): 5}, bill=lambda s: {"item": str(s["total"])})


def unrelated():
    return line(Order, alpha=lambda s: {}, beta=lambda s: {})
