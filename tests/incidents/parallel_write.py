"""Tasks of one step write the same key, which has no reducer."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from tests.incidents.kit import Call, Case, on_words, result, say, unless_value

fault = partial(Case, check="parallel-write")


def newest(old, new):
    return new


def oldest(old, new):
    return old or new


class Survey(TypedDict):
    hives: list[str]
    mite_counts: dict


class MergedSurvey(TypedDict):
    hives: list[str]
    mite_counts: Annotated[dict, operator.or_]


class NewestSurvey(TypedDict):
    hives: list[str]
    mite_counts: Annotated[dict, newest]


def each_hive(state):
    return [Send("inspect_hive", {"hive": hive}) for hive in state["hives"]]


async def inspect_hive(job):
    return {"mite_counts": {job["hive"]: len(job["hive"])}}


def apiary(state):
    return StateGraph(state).add_node(inspect_hive).add_conditional_edges(START, each_hive, ["inspect_hive"]).compile()


apiary_broken = partial(apiary, Survey)
apiary_fixed = partial(apiary, MergedSurvey)
apiary_newest = partial(apiary, NewestSurvey)


class Pizza(AgentState):
    toppings: list[str]


class AddedPizza(AgentState):
    toppings: Annotated[list[str], operator.add]


class OldestPizza(AgentState):
    toppings: Annotated[list[str], oldest]


@tool
def add_topping(name: str, runtime: ToolRuntime) -> Command:
    """Put a topping on the pizza."""
    return Command(update={"toppings": [name], "messages": [result(runtime, f"{name} added")]})


def pizzeria(state):
    model = on_words(olives=("add_topping", {"name": "olives"}), basil=("add_topping", {"name": "basil"}))
    return create_agent(model, [add_topping], state_schema=state)


pizzeria_broken = partial(pizzeria, Pizza)
pizzeria_fixed = partial(pizzeria, AddedPizza)
pizzeria_oldest = partial(pizzeria, OldestPizza)


class Tide(TypedDict):
    harbour: str
    peak_cm: Annotated[int, newest]
    posted: int


def read_gauge(state):
    return {"peak_cm": 410}


def read_buoy(state):
    return {"peak_cm": 410}


def post(state):
    return {"posted": state["peak_cm"]}


def tides():
    builder = StateGraph(Tide).add_node(read_gauge).add_node(read_buoy).add_node(post)
    builder.add_edge(START, "read_gauge").add_edge(START, "read_buoy").add_edge(["read_gauge", "read_buoy"], "post")
    return builder.compile(interrupt_before=["post"])


CASES = [
    fault(
        "apiary-send-fan-out",
        "Every async Send worker writes mite_counts, which works only for a keeper with one hive.",
        apiary_broken,
        [Call("keeper-1", {"hives": ["oak"]}), Call("keeper-2", {"hives": ["elm", "birch", "willow"]})],
        unless_value("mite_counts", {"keeper-1": {"oak": 3}, "keeper-2": {"elm": 3, "birch": 5, "willow": 6}}),
        key="mite_counts",
        failing=("keeper-2",),
        fixed=apiary_fixed,
        wrong=(apiary_newest,),
        is_async=True,
    ),
    fault(
        "pizzeria-parallel-commands",
        "The model calls one tool twice in a step, and both Commands update toppings.",
        pizzeria_broken,
        [Call("table-1", say("Olives, please")), Call("table-2", say("Olives and basil"))],
        unless_value("toppings", {"table-1": ["olives"], "table-2": ["olives", "basil"]}),
        key="toppings",
        failing=("table-2",),
        fixed=pizzeria_fixed,
        wrong=(pizzeria_oldest,),
    ),
    Case(
        "tides-scalar-reducer",
        "Two branches write one number through a reducer, and one thread then rests at a static breakpoint.",
        tides,
        [Call("port-1", {"harbour": "Looe"}), Call("port-1", None), Call("port-2", {"harbour": "Par"})],
        unless_value("posted", {"port-1": 410, "port-2": None}),
        resembles="parallel-write",
    ),
]
