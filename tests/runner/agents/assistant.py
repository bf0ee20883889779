"""An agent from create_agent, with middleware and agents as tools. It is described, never run."""

from __future__ import annotations

from typing import Annotated, NotRequired

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelCallLimitMiddleware,
    before_model,
    dynamic_prompt,
    wrap_tool_call,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.types import Command
from typing_extensions import TypedDict

from forensics.guard import StateGuardMiddleware, require_state

model = ChatOpenAI(base_url="http://127.0.0.1:1")


class Shop(AgentState, total=False):
    basket: list[str]


class Desk(Shop):
    tenant: str
    voucher: NotRequired[str]


class Counted(AgentState):
    calls: NotRequired[Annotated[int, PrivateStateAttr]]


class Context(TypedDict):
    user: str


class Replaced(TypedDict):
    messages: list
    topic: str


class Counter(AgentMiddleware):
    state_schema = Counted

    def after_model(self, state, runtime):
        return {"calls": state.get("calls", 0) + 1}

    async def awrap_model_call(self, request, handler):
        request.state["voucher"] = request.runtime.context["user"]
        return await handler(request)


@before_model
def check(state, runtime):
    return {"voucher": state["tenant"]}


@dynamic_prompt
def prompt(request):
    return request.state["tenant"]


@wrap_tool_call
def audit(request, handler):
    request.state["voucher"] = request.state["tenant"]
    return handler(request)


@tool
def guarded(runtime: ToolRuntime):
    """Read through the guard."""
    _, basket = require_state(runtime, "tenant", "basket")
    basket.append("x")
    return {"not_a_key": 1}


@tool
async def hand_off(runtime: ToolRuntime[Context, Desk]):
    """Write and leave."""
    runtime.state["voucher"] = runtime.config["configurable"].get("code")
    return Command(update={"voucher": runtime.state["voucher"]}, goto="model")


@tool
def inner(runtime: ToolRuntime):
    """Only ever called by another tool."""
    return runtime.state["basket"]


@tool
def outer():
    """Forgets to pass the runtime on."""
    return inner.invoke({})


@tool
def topic(runtime: ToolRuntime):
    """Read the helper agent's own state."""
    return runtime.state["topic"]


def as_tool(name, agent):
    @tool(name, description="Ask another agent.")
    def ask(question: str):
        return agent.invoke({"messages": [question]})

    return ask


helpers = [
    as_tool("research", create_agent(model, [topic], state_schema=Replaced)),
    as_tool("shop", create_agent(model, [], state_schema=Shop)),
]
graph = create_agent(
    model,
    [guarded, hand_off, outer, *helpers],
    middleware=[Counter(), check, prompt, audit, ModelCallLimitMiddleware(run_limit=5), StateGuardMiddleware()],
    state_schema=Desk,
    context_schema=Context,
)
