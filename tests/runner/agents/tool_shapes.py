"""Every way of declaring a tool that wants the state. Run as a script, it reports which of them really get it."""

import functools
import json
from typing import Annotated

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, tool
from pydantic import BaseModel, ConfigDict

try:
    from langchain.agents import AgentState, create_agent
    from langchain.tools import InjectedState, ToolRuntime
except ImportError:  # LangGraph 0.6
    from langgraph.prebuilt import InjectedState
    from langgraph.prebuilt import create_react_agent as create_agent
    from langgraph.prebuilt.chat_agent_executor import AgentState

    ToolRuntime = None


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


class State(AgentState):
    tenant: str


class Query(BaseModel):
    query: str


class Empty(BaseModel):
    pass


class Strict(Query):
    model_config = ConfigDict(extra="forbid")


JSON_SCHEMA = {"type": "object", "title": "Query", "properties": {"query": {"type": "string"}}}
SEEN = []


def with_wraps(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def without_wraps(function):
    def wrapper(**kwargs):
        return function(**kwargs)

    return wrapper


def dropping(function):
    @functools.wraps(function)
    def wrapper(**kwargs):
        return function(query=kwargs["query"])

    return wrapper


def by_state(state: Annotated[dict, InjectedState], query: str = ""):
    SEEN.append(state["tenant"])


def by_key(tenant: Annotated[str, InjectedState("tenant")], query: str = ""):
    SEEN.append(tenant)


def by_runtime(runtime: ToolRuntime, query: str = ""):
    SEEN.append(runtime.state["tenant"])


def shapes(function):
    for name, body, schema in (
        ("plain", function, None),
        ("wraps", with_wraps(function), None),
        ("dropped", dropping(function), None),
        ("schema", function, Query),
        ("schema_wraps", with_wraps(function), Query),
        ("schema_no_wraps", without_wraps(function), Query),
        ("json_schema", function, JSON_SCHEMA),
        ("no_fields", function, Empty),
        ("forbid", function, Strict),
    ):
        yield StructuredTool.from_function(
            body, name=f"{function.__name__}_{name}", description="-", args_schema=schema
        )


tools = [*shapes(by_state), *shapes(by_key)]
if ToolRuntime:

    class Subclass(BaseTool):
        description: str = "-"

        def _run(self, query: str, runtime: ToolRuntime):
            SEEN.append(runtime.state["tenant"])

    @tool(args_schema=Query, description="-")
    def optional(query: str, runtime: ToolRuntime | None = None):
        if runtime:
            SEEN.append(runtime.state["tenant"])

    tools += [*shapes(by_runtime), optional, Subclass(name="subclass_schema", args_schema=Query)]
    tools.append(Subclass(name="subclass"))

graph = create_agent(Model(messages=iter([])), tools, state_schema=State)


def gets_state(each):
    call = AIMessage("", tool_calls=[{"name": each.name, "args": {"query": "q"}, "id": "1"}])
    agent = create_agent(Model(messages=iter([call, "done"])), [each], state_schema=State)
    SEEN.clear()
    try:
        agent.invoke({"messages": ["hi"], "tenant": "acme"})
    except (TypeError, ValueError):
        return False
    return SEEN == ["acme"]


if __name__ == "__main__":
    print(json.dumps({each.name: gets_state(each) for each in tools}))
