"""One caller leaves out something that the others supply."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Send

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_reply, unless_value

fault = partial(Case, check="missing-key", cause="invocation", caller_fix=True)


@dataclass
class Farm:
    soil: str


class Watering(TypedDict):
    plot: str
    litres: int


def plan_watering(state, runtime: Runtime[Farm]):
    return {"litres": 900 if runtime.context.soil == "sand" else 300}


def plan_watering_for_clay(state, runtime: Runtime[Farm]):
    soil = runtime.context.soil if runtime.context else "clay"
    return {"litres": 900 if soil == "sand" else 300}


def irrigation(node):
    return chain(Watering, {"context_schema": Farm}, plan_watering=node)


irrigation_graph = partial(irrigation, plan_watering)
irrigation_default = partial(irrigation, plan_watering_for_clay)


@tool
def list_loans(config: RunnableConfig) -> str:
    """List the reader's loans."""
    return f"loans on card {config['configurable']['card_number']}"


@tool("list_loans")
def list_guest_loans(config: RunnableConfig) -> str:
    """List the reader's loans."""
    return f"loans on card {config['configurable'].get('card_number', 'guest')}"


def library(loans):
    return create_agent(on_words(borrowed=("list_loans", {})), [loans])


library_graph = partial(library, list_loans)
library_default = partial(library, list_guest_loans)


class Subtitles(TypedDict):
    cues: list[str]
    target_language: str
    translated: Annotated[list[str], operator.add]


def split(state):
    return {"cues": [cue.strip() for cue in state["cues"]]}


def fan_out(state):
    return [Send("translate", {"cue": cue, "language": state["target_language"]}) for cue in state["cues"]]


def fan_out_in_english(state):
    return [Send("translate", {"cue": cue, "language": state.get("target_language", "en")}) for cue in state["cues"]]


def translate(job):
    return {"translated": [f"[{job['language']}] {job['cue']}"]}


def subtitles(router):
    builder = StateGraph(Subtitles).add_node(split).add_node(translate).add_edge(START, "split")
    return builder.add_conditional_edges("split", router, ["translate"]).compile()


subtitles_graph = partial(subtitles, fan_out)
subtitles_default = partial(subtitles, fan_out_in_english)


class Ride(TypedDict, total=False):
    km: int
    promo_percent: int
    fare: int


def price_ride(state):
    fare = 200 * state["km"]
    if "promo_percent" in state:
        fare -= fare * state["promo_percent"] // 100
    return {"fare": fare}


def taxi():
    return chain(Ride, price_ride=price_ride)


CASES = [
    fault(
        "irrigation-no-context",
        "The app passes a context and the nightly job does not, so runtime.context is None.",
        irrigation_graph,
        [Call("app-1", {"plot": "north"}, context={"soil": "clay"}), Call("nightly-1", {"plot": "dunes"})],
        unless_value("litres", {"app-1": 300, "nightly-1": 900}),
        key="soil",
        failing=("nightly-1",),
        fixed=irrigation_graph,
        wrong=(irrigation_default,),
        context={"soil": "sand"},
    ),
    fault(
        "library-no-configurable",
        "The website puts card_number in configurable and the kiosk does not.",
        library_graph,
        [
            Call("web-1", say("What have I borrowed?"), config={"card_number": "L-100"}),
            Call("web-2", say("What have I borrowed?"), config={"card_number": "L-200"}),
            Call("kiosk-1", say("What have I borrowed?")),
        ],
        unless_reply({"web-1": "L-100", "web-2": "L-200", "kiosk-1": "L-300"}),
        key="card_number",
        failing=("kiosk-1",),
        fixed=library_graph,
        wrong=(library_default,),
        config={"card_number": "L-300"},
    ),
    fault(
        "subtitles-router-input",
        "A bulk upload omits target_language, and the router that builds the Sends fails after its node has written.",
        subtitles_graph,
        [
            Call("film-1", {"cues": ["Run", "Now"], "target_language": "de"}),
            Call("film-2", {"cues": ["Wait"], "target_language": "es"}),
            Call("bulk-1", {"cues": ["Stop", "Look"]}),
        ],
        unless_value("translated", {"film-2": ["[es] Wait"], "bulk-1": ["[fr] Stop", "[fr] Look"]}),
        key="target_language",
        failing=("bulk-1",),
        fixed=subtitles_graph,
        wrong=(subtitles_default,),
        input={"target_language": "fr"},
    ),
    Case(
        "taxi-guarded-subscript",
        "All riders but one send a promotion, and the subscript that reads it sits behind an `in` test.",
        taxi,
        [*(Call(f"ride-{i}", {"km": 5, "promo_percent": 10}) for i in range(4)), Call("ride-4", {"km": 5})],
        unless_value("fare", {"ride-0": 900, "ride-4": 1000}),
        resembles="missing-key",
    ),
]
