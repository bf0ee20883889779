"""Rarer ways to reach a key. Each function's docstring lists the uses that the static reader should find in it."""

import enum
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from typing_extensions import TypedDict

from forensics.runner.child.lint import describe

CASES = []
PAIRS = (("a", "b"),)
NAMESPACE = ("users", "all")


class State(TypedDict, total=False):
    a: int
    b: int


class Form(BaseModel):
    a: int | None = None


@dataclass
class Record:
    a: int = 0
    b: int = 0


class Key(enum.Enum):
    A = "a"


class Picker:
    def __init__(self, key):
        self.key = key

    def __call__(self, state):
        return state[self.key]

    @staticmethod
    def second(state):
        return state["b"]


@tool
def peek(held: dict):
    """Look at a dict."""
    return held["a"]


READ_A = RunnableLambda(lambda state: state["a"])
BOTH = RunnableParallel(a=READ_A, b=lambda state: state["b"])
SAFE = READ_A.with_fallbacks([RunnableLambda(lambda state: state["b"])])


def case(function):
    CASES.append(function)
    return function


@case
def indexes_and_unpacks(state):
    """read a, write b"""
    for source, target in PAIRS:
        return {target: (None, state)[1][source]}
    return None


@case
def names_a_key_by_an_enum(state):
    """read a"""
    print(state[Key.A.value])


@case
def imports_inside(state):
    """write a"""
    import copy

    duplicate = copy.copy(state)
    duplicate["a"] = 1
    return duplicate


@case
def merges(state):
    """write a, write b"""
    return State(a=1) | {"b": 2}


@case
def returns_a_dataclass(state):
    """write a, write b"""
    return Record(a=1)


@case
def validates_a_copy(state):
    """read a"""
    print(Form.model_validate(state).a)


@case
def calls_an_object(state):
    """read a, read b"""
    picker = Picker("a")
    print(picker(state), picker.second(state))


@case
def runs_side_by_side(state):
    """read a, read b, write a, write b"""
    return BOTH.invoke(state)


@case
def falls_back(state):
    """read a, read b"""
    SAFE.with_retry().invoke(state)


@case
def passes_a_whole_tool_call(state):
    """read a"""
    peek.invoke({"name": "peek", "args": {"held": state}})


@case
def skips_absent_keys(state):
    """test a, test b"""
    for key in ("a", "b"):
        if key not in state:
            continue
        print(state[key])


@case
def searches_the_store(state):
    """default users/all/*"""
    get_store().search(NAMESPACE)


@case
def may_remove_a_key(state):
    """default b, unknown"""
    update = {"a": 1}
    if state.get("b"):
        del update["a"]
    return update


@case
def matches(state):
    """test a, write b"""
    match state:
        case {"a": 1}:
            return {"b": 2}


@case
def yields_its_update(state):
    """write a"""
    yield {"a": 1}


@case
def hands_a_job_to_a_pool(state):
    """read b"""
    with ThreadPoolExecutor() as pool:
        pool.submit(Picker.second, state)


@case
def sets_an_attribute_by_name(state: Form):
    """assign a"""
    setattr(state, Key.A.value, 1)


@case
def goes_through_every_key(state):
    """unknown"""
    for key, value in state.items():
        state[key] = json.dumps(value)


@pytest.fixture(scope="module")
def nodes():
    builder = StateGraph(State).add_sequence(CASES).add_edge(START, CASES[0].__name__)
    return {code["name"]: code for code in describe(builder.compile())["code"]}


@pytest.mark.parametrize("function", CASES)
def test_the_uses_of_keys_are_found(function, nodes):
    code = nodes[function.__name__]
    found = {f"{access['mode']} {access['key']}" for access in code["accesses"]}
    assert found | ({"unknown"} if code["unknown"] else set()) == set(function.__doc__.split(", ")), code["unknown"]


def test_a_pause_after_a_node_is_a_breakpoint_before_all_that_may_follow_it():
    builder = StateGraph(State)
    for name in ("first", "edge", "routed", "joined", "beside"):
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, "first").add_edge(START, "beside").add_edge("first", "edge")
    builder.add_edge(["first", "beside"], "joined").add_conditional_edges("first", lambda state: "routed", ["routed"])
    (schema,) = describe(builder.compile(interrupt_after=["first"]))["schemas"]
    assert schema["breakpoints"] == ["edge", "joined", "routed"]
