"""A list meant to accumulate has no reducer."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langgraph.graph import MessagesState

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_value

fault = partial(Case, check="overwritten-list")

NARRATOR = on_words()


class Tale(TypedDict):
    messages: list


def last_message(old, new):
    return [*old, *new][-1:]


class ShortTale(TypedDict):
    messages: Annotated[list, last_message]


def narrate(state):
    return {"messages": [*state["messages"], NARRATOR.invoke(state["messages"])]}


def narrate_reply(state):
    return {"messages": [NARRATOR.invoke(state["messages"])]}


def adventure(state, node):
    return chain(state, narrate=node)


adventure_broken = partial(adventure, Tale, narrate)
adventure_fixed = partial(adventure, MessagesState, narrate_reply)
adventure_window = partial(adventure, ShortTale, narrate_reply)


class Inspection(TypedDict):
    gas: bool
    defects: list[str]


class AddedInspection(TypedDict):
    gas: bool
    defects: Annotated[list[str], operator.add]


def check_hull(state):
    return {"defects": ["blistered keel", "worn anode"]}


def check_rigging(state):
    return {"defects": [*state["defects"], "frayed shroud"]}


def check_rigging_alone(state):
    return {"defects": ["frayed shroud"]}


def check_gas(state):
    return {"defects": ["perished hose"]} if state["gas"] else {}


def check_gas_keeping_last(state):
    return {"defects": [state["defects"][-1], "perished hose"]} if state["gas"] else {}


def boat_survey(state, rigging, gas):
    return chain(state, check_hull=check_hull, check_rigging=rigging, check_gas=gas)


boat_broken = partial(boat_survey, Inspection, check_rigging, check_gas)
boat_fixed = partial(boat_survey, AddedInspection, check_rigging_alone, check_gas)
boat_partial = partial(boat_survey, Inspection, check_rigging, check_gas_keeping_last)

DEFECTS = ["blistered keel", "worn anode", "frayed shroud"]


class Search(TypedDict):
    query: str
    results: list[str]


def retrieve(state):
    return {"results": [f"{state['query']} recipe {rank}" for rank in range(5)]}


def rerank(state):
    return {"results": state["results"][:2]}


def cookbook():
    return chain(Search, retrieve=retrieve, rerank=rerank)


CASES = [
    fault(
        "adventure-input-replaces-history",
        "The messages key has no reducer, so each turn's input replaces the story so far.",
        adventure_broken,
        [Call("tale-1", say("Look")), *(Call("tale-2", say(move)) for move in ("Take lamp", "Go north", "Light it"))],
        lambda run: run.thread == "tale-2" and len(run.values["messages"]) != 6,
        key="messages",
        failing=("tale-2",),
        fixed=adventure_fixed,
        wrong=(adventure_window,),
    ),
    fault(
        "boat-survey-last-check-wins",
        "Two checks build up the defects by hand, and a third, added later, returns only its own.",
        boat_broken,
        [Call("boat-1", {"gas": False}), Call("boat-2", {"gas": True})],
        unless_value("defects", {"boat-1": DEFECTS, "boat-2": [*DEFECTS, "perished hose"]}),
        key="defects",
        failing=("boat-2",),
        fixed=boat_fixed,
        wrong=(boat_partial,),
    ),
    Case(
        "cookbook-fresh-results",
        "Each query's results replace the last query's and are then cut to the best two, as intended.",
        cookbook,
        [Call("cook-1", {"query": query}) for query in ("leek", "plum", "rye")],
        unless_value("results", {"cook-1": ["rye recipe 0", "rye recipe 1"]}),
        resembles="overwritten-list",
    ),
]
