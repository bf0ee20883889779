"""A reducer is handed items that the list already holds."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_value

fault = partial(Case, check="duplicated-items")


def pen_pal():
    return create_agent(on_words(), [])


def resend_as_text(text, values):
    past = [{"role": m.type, "content": m.text} for m in values.get("messages", [])]
    return {"messages": [*past, {"role": "user", "content": text}]}


def resend_with_ids(text, values):
    return {"messages": [*values.get("messages", []), {"role": "user", "content": text}]}


def not_six_messages(run):
    return len(run.values["messages"]) != 6


LINES = ("Bonjour", "Il pleut ici", "A demain")


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Logbook(TypedDict):
    leg: str
    legs: Annotated[list[str], DeltaChannel(extend)]
    flown: int


def log_whole_book(state):
    return {"legs": [*state["legs"], state["leg"]]}


def log_leg(state):
    return {"legs": [state["leg"]]}


def total(state):
    return {"flown": len(state["legs"])}


def total_distinct(state):
    return {"flown": len(set(state["legs"]))}


def logbook(log, count):
    return chain(Logbook, log_leg=log, total=count)


logbook_broken = partial(logbook, log_whole_book, total)
logbook_fixed = partial(logbook, log_leg, total)
logbook_hidden = partial(logbook, log_whole_book, total_distinct)


class Claim(TypedDict):
    parts: Annotated[list[str], operator.add]
    needs_bodywork: bool


def hand_off_everything(state):
    if state["needs_bodywork"]:
        return Command(graph=Command.PARENT, goto="body_shop", update={"parts": [*state["parts"], "bumper"]})
    return Command(graph=Command.PARENT, goto="valet")


def hand_off_distinct(state):
    if state["needs_bodywork"]:
        parts = list(dict.fromkeys([*state["parts"], "bumper"]))
        return Command(graph=Command.PARENT, goto="body_shop", update={"parts": parts})
    return Command(graph=Command.PARENT, goto="valet")


def hand_off_new(state):
    if state["needs_bodywork"]:
        return Command(graph=Command.PARENT, goto="body_shop", update={"parts": ["bumper"]})
    return Command(graph=Command.PARENT, goto="valet")


def body_shop(state):
    return {"parts": ["paint"]}


def valet(state):
    return {"parts": ["wax"]}


def garage(hand_off):
    builder = StateGraph(Claim).add_node(body_shop).add_node(valet)
    builder.add_node("mechanic", chain(Claim, hand_off=hand_off), destinations=("body_shop", "valet"))
    return builder.add_edge(START, "mechanic").compile()


garage_broken = partial(garage, hand_off_everything)
garage_fixed = partial(garage, hand_off_new)
garage_distinct = partial(garage, hand_off_distinct)


class Tab(TypedDict):
    order: list[str]
    drinks: Annotated[list[str], operator.add]


def pour(state):
    return {"drinks": state["order"]}


def bar():
    return chain(Tab, pour=pour)


CASES = [
    fault(
        "pen-pal-resent-history",
        "A client built for a stateless API resends the whole conversation, without ids, on every turn.",
        pen_pal,
        [
            *(Call("app-1", say(line)) for line in LINES),
            *(Call("widget-1", partial(resend_as_text, line)) for line in LINES),
        ],
        not_six_messages,
        key="messages",
        failing=("widget-1",),
        caller_fix=True,
        fixed_traffic=[Call("widget-1", say(line)) for line in LINES],
    ),
    fault(
        "logbook-delta-whole-list",
        "A node returns the old list plus one item to a delta channel that appends.",
        logbook_broken,
        [Call("pilot-1", {"leg": "EDI-INV"}), *(Call("pilot-2", {"leg": leg}) for leg in ("A-B", "B-C", "C-D"))],
        unless_value("legs", {"pilot-1": ["EDI-INV"], "pilot-2": ["A-B", "B-C", "C-D"]}),
        key="legs",
        failing=("pilot-2",),
        fixed=logbook_fixed,
        wrong=(logbook_hidden,),
    ),
    fault(
        "garage-handoff-whole-list",
        "A handoff to the parent graph carries the whole parts list, which the parent appends to its own.",
        garage_broken,
        [
            Call("car-1", {"parts": ["oil", "filter"], "needs_bodywork": False}),
            Call("car-2", {"parts": ["lamp", "grille"], "needs_bodywork": True}),
        ],
        unless_value("parts", {"car-1": ["oil", "filter", "wax"], "car-2": ["lamp", "grille", "bumper", "paint"]}),
        key="parts",
        failing=("car-2",),
        fixed=garage_fixed,
        wrong=(garage_distinct,),
    ),
    Case(
        "pen-pal-resent-with-ids",
        "A client resends the whole conversation with its ids, so add_messages keeps one of each.",
        pen_pal,
        [Call("widget-1", partial(resend_with_ids, line)) for line in LINES],
        not_six_messages,
        resembles="duplicated-items",
    ),
    Case(
        "bar-same-again",
        "A customer orders the same drink three times, and each is rightly added to the tab.",
        bar,
        [Call("tab-1", {"order": ["stout"]}) for _ in range(3)],
        unless_value("drinks", {"tab-1": ["stout"] * 3}),
        resembles="duplicated-items",
    ),
]
