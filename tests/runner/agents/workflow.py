"""A hand-built graph with one node for each way of using state. It is described, never run."""

# ruff: noqa: C408, RET501, RUF019, SIM105

from __future__ import annotations

import asyncio
import contextlib
import copy
import enum
import functools
import json
import operator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NotRequired, Required

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import tool
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.config import get_config, get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command, Send
from pydantic import BaseModel
from typing_extensions import TypedDict

TENANT = "tenant"
NEEDED = ("a", "b")


class Key(enum.StrEnum):
    PLAN = "plan"


class Loose(TypedDict, total=False):
    a: int
    b: float | None
    must: Required[Literal["x", "y"]]


class State(Loose, MessagesState):
    tenant: str
    plan: NotRequired[str]
    items: Annotated[list[str], operator.add]
    flash: Annotated[str, EphemeralValue]
    client: Annotated[object, UntrackedValue]
    remaining: RemainingSteps


class Entry(TypedDict):
    tenant: str


class Forgotten(MessagesState):
    coupon: str


class Form(BaseModel):
    a: int = 0
    b: float | None = None
    tenant: str | None = None

    @property
    def double(self):
        return self.a * 2


@dataclass
class Record:
    a: int
    tenant: str = ""


@dataclass
class Context:
    region: str


def reads(state):
    return {"a": state[TENANT] + state.get(Key.PLAN, "") + state[f"{TENANT}_id"]}


def guarded(state):
    if "a" in state and state["a"]:
        print(state["a"])
    if state.get("b") is not None:
        print(state["b"])
    if "plan" not in state:
        return None
    print(state["plan"], state["tenant"])
    return None


def guard_ends_with_its_branch(state):
    if "a" in state:
        pass
    print(state["a"])


def catches(state):
    try:
        state["a"]
    except KeyError:
        pass
    with contextlib.suppress(LookupError):
        state["b"]
    try:
        state["plan"]
    except KeyError as error:
        raise ValueError from error
    try:
        state["tenant"]
    except ValueError:
        pass


def loops_over_constants(state):
    return {"items": [state[key] for key in NEEDED]}


def guards_in_a_loop(state):
    return {"items": [state[key] for key in NEEDED if state.get(key)]}


def assigns_for_a_subgraph(state):
    state["draft"] = "x"
    inner.invoke(state)


def assigns(state):
    alias = state
    alias["a"] = 1
    state["items"].append("x")
    return {"b": state["a"]}


def assigns_and_returns_state(state):
    state["a"] = 1
    state["items"].append("x")
    return state


def assigns_and_returns_key(state):
    state["a"] = 1
    items = state.get("items", [])
    items.append("x")
    return {"a": state["a"], "items": items}


def assigns_into_copies(state):
    for duplicate in (dict(state), {**state}, state.copy()):
        duplicate["a"] = 1
    copy.deepcopy(state)["items"].append("x")
    state = dict(state)
    state["b"] = 2
    items = list(state["items"])
    items.append("x")


def assigns_and_returns_unknown(state):
    state["a"] = 1
    return json.loads(json.dumps(state))


def builds_update(state):
    update = dict(a=1)
    update["scratch"] = 1
    if state:
        update.update({"b": 2}, plan="x")
    update |= {"tenant": {"nested": 1}}
    del update["scratch"]
    return update


def spreads(state):
    return {**state, "a": 1}


def tenant_of(given, key="tenant"):
    return given[key]


def make_update(value):
    return {"plan": value}


async def uses_helpers(state):
    await asyncio.to_thread(tenant_of, state, "a")
    return make_update(tenant_of(given=state))


def helper_dict_is_not_an_update(state):
    make_update(1)


def commands(state):
    return [Command(update={"a": 1}), Command[Literal["reads"]](update=[("b", 2)], goto="reads")]


def computed(state):
    return {state["plan"]: state[state["tenant"]]}


def surroundings(state, config: RunnableConfig, runtime: Runtime[Context]):
    print(runtime.context.region, getattr(get_runtime().context, "locale", None))
    print(config["configurable"]["user"], get_config().get("configurable", {}).get("model"))
    runtime.store.get(("users", state["tenant"]), "profile")
    get_store().put(("notes",), "last", {})


def optional_context(state, runtime):
    print(runtime.context.region if runtime.context else None)


def model_state(state: Form):
    state.model_dump()
    state.plan = getattr(state, "b", None)
    return Form(tenant=str(state.double))


def model_copy(state: Form):
    return state.model_copy(update={"b": 1})


def dataclass_state(state: Record):
    return replace(state, a=len(state.tenant))


def logged(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
@logged
def decorated(state):
    return {"a": state["b"]}


def keyed(key, state):
    return {key: state["a"]}


class Counter:
    def __init__(self, key):
        self.key = key

    def __call__(self, state):
        return self.update(state)

    def update(self, state):
        return {self.key: state[self.key] + 1}


class View:
    def __init__(self, state):
        self.state = state

    def plan(self):
        return self.state["plan"]


def local_object(state):
    def inner():
        return state["a"]

    return {"b": View(state).plan() + inner()}


def fan_out(state):
    return [Send("worker", {"item": item}) for item in state["items"]] + [Send("open_worker", state)]


def worker(state):
    return {"items": [state["item"]]}


class Inner(TypedDict):
    draft: str


def write_draft(state):
    return Command(update={"plan": state["draft"]}, graph=Command.PARENT)


inner = StateGraph(Inner).add_node(write_draft).add_edge(START, "write_draft").compile()


def calls_subgraph(state):
    return {"plan": inner.invoke({"draft": state["tenant"]})["draft"]}


@tool
def lookup(query: str, state: Annotated[dict, InjectedState]):
    """Look something up."""
    return {"found": state["plan"]}


TOOLS = {"lookup": lookup}


def runs_tools_by_hand(state):
    return {"items": [TOOLS[call["name"]].invoke(call["args"]) for call in state["messages"][-1].tool_calls]}


def passes_state_to_tool(state):
    return {"items": [lookup.invoke({"query": "x", "state": state})]}


builder = StateGraph(State, input_schema=Entry, context_schema=Context)
for node in (
    *(reads, guarded, guard_ends_with_its_branch, catches, loops_over_constants, assigns, assigns_and_returns_state),
    *(assigns_and_returns_key, assigns_into_copies, assigns_and_returns_unknown, builds_update, spreads, uses_helpers),
    *(helper_dict_is_not_an_update, commands, computed, surroundings, optional_context, model_state, model_copy),
    *(dataclass_state, local_object, worker, calls_subgraph, runs_tools_by_hand, passes_state_to_tool),
    *(guards_in_a_loop, assigns_for_a_subgraph),
):
    builder.add_node(node)
builder.add_node("decorated", decorated).add_node("partial", functools.partial(keyed, "b"))
builder.add_node("object", Counter("a")).add_node("open_worker", worker)
builder.add_node("first", lambda s: {"a": s["b"]}).add_node("second", lambda s: {"b": s["a"]})
builder.add_node("chain", ChatPromptTemplate([("user", "{plan}")]) | RunnableLambda(lambda text: {"a": text["x"]}))
builder.add_node("nested", inner).add_node("tools", ToolNode([lookup]))
builder.add_edge(START, "reads").add_conditional_edges("reads", fan_out, ["worker", "open_worker"])
graph = builder.compile()
