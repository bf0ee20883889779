"""Errors that no other check explains."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import RetryPolicy, Send

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_reply, unless_value

fault = partial(Case, check="node-error")

RETRY = RetryPolicy(max_attempts=3, initial_interval=0.001, jitter=False, retry_on=(ValueError, ConnectionError))


class Receipt(TypedDict):
    printed: str
    cents: int


def parse_total(state):
    return {"cents": round(100 * float(state["printed"]))}


def parse_either_decimal(state):
    return {"cents": round(100 * float(state["printed"].replace(",", ".")))}


def parse_or_zero(state):
    try:
        return {"cents": round(100 * float(state["printed"]))}
    except ValueError:
        return {"cents": 0}


def parse_if_plain(state):
    plain = state["printed"].replace(".", "").isdigit()
    return {"cents": round(100 * float(state["printed"])) if plain else 0}


def receipts(node):
    return StateGraph(Receipt).add_node("parse", node, retry_policy=RETRY).add_edge(START, "parse").compile()


receipts_broken = partial(receipts, parse_total)
receipts_fixed = partial(receipts, parse_either_decimal)
receipts_guarded = partial(receipts, parse_if_plain)
receipts_zero = partial(receipts, parse_or_zero)

GRAMS = {"kg": 1000, "lb": 454}


@tool("to_grams")
async def to_grams_exact(unit: str) -> str:
    """Convert one unit to grams."""
    return f"{GRAMS[unit]} g"


@tool
async def to_grams(unit: str) -> str:
    """Convert one unit to grams."""
    return f"{GRAMS[unit.removesuffix('s')]} g"


@tool("to_grams")
async def to_grams_or_zero(unit: str) -> str:
    """Convert one unit to grams."""
    return str(GRAMS.get(unit, 0))


def converter(convert):
    return create_agent(on_words(kilo=("to_grams", {"unit": "kg"}), pound=("to_grams", {"unit": "lbs"})), [convert])


converter_broken = partial(converter, to_grams_exact)
converter_zero = partial(converter, to_grams_or_zero)
converter_fixed = partial(converter, to_grams)


class Season(TypedDict):
    batters: list[dict]
    averages: Annotated[list[float], operator.add]


def each_batter(state):
    return [Send("average", batter) for batter in state["batters"]]


def average(batter):
    return {"averages": [batter["runs"] / batter["outs"]]}


def average_not_out(batter):
    return {"averages": [batter["runs"] / max(batter["outs"], 1)]}


def cricket(node):
    return StateGraph(Season).add_node("average", node).add_conditional_edges(START, each_batter, ["average"]).compile()


cricket_broken = partial(cricket, average)
cricket_fixed = partial(cricket, average_not_out)


class Marks(TypedDict):
    marks: list[int]
    mean: float


def school(divisor):
    return chain(Marks, mean=lambda state: {"mean": sum(state["marks"]) / divisor(len(state["marks"]))})


school_broken, school_fixed = partial(school, int), partial(school, partial(max, 1))


class Quote(TypedDict):
    pair: str
    rate: float


class Feed(TypedDict):
    failures: int


def fetch_rate(state, runtime: Runtime[Feed]):
    if runtime.execution_info.node_attempt <= runtime.context["failures"]:
        raise ConnectionError("the rate feed reset the connection")
    return {"rate": 1.17}


def bureau():
    builder = StateGraph(Quote, context_schema=Feed).add_node(fetch_rate, retry_policy=RETRY)
    return builder.add_edge(START, "fetch_rate").compile()


CASES = [
    fault(
        "receipts-retries-exhausted",
        "A decimal comma fails all three attempts of a RetryPolicy.",
        receipts_broken,
        [Call("receipt-1", {"printed": "4.20"}), Call("receipt-2", {"printed": "12,50"})],
        unless_value("cents", {"receipt-1": 420, "receipt-2": 1250}),
        failing=("receipt-2",),
        fixed=receipts_fixed,
        wrong=(receipts_zero, receipts_guarded),
    ),
    fault(
        "converter-lookup-keyerror",
        "An async tool raises KeyError on its own lookup table, which has nothing to do with state.",
        converter_broken,
        [Call("scale-1", say("One kilo?")), Call("scale-2", say("One pound?"))],
        unless_reply({"scale-1": "1000 g", "scale-2": "454 g"}),
        failing=("scale-2",),
        fixed=converter_fixed,
        wrong=(converter_zero,),
        is_async=True,
    ),
    fault(
        "cricket-send-error-exit",
        'One Send worker divides by zero in a run saved with durability="exit".',
        cricket_broken,
        [
            Call("club-1", {"batters": [{"runs": 90, "outs": 3}]}, durability="exit"),
            Call("club-2", {"batters": [{"runs": 80, "outs": 4}, {"runs": 12, "outs": 0}]}, durability="exit"),
        ],
        unless_value("averages", {"club-1": [30], "club-2": [20, 12]}),
        failing=("club-2",),
        fixed=cricket_fixed,
    ),
    fault(
        "school-mean-of-no-marks",
        "The mean of an empty list divides by zero, and zero is the right answer.",
        school_broken,
        [Call("pupil-1", {"marks": [4, 6]}), Call("pupil-2", {"marks": []})],
        unless_value("mean", {"pupil-1": 5, "pupil-2": 0}),
        failing=("pupil-2",),
        fixed=school_fixed,
    ),
    Case(
        "bureau-recovered-errors",
        "A RetryPolicy absorbs one outage, and the caller's own retry recovers from a longer one.",
        bureau,
        [
            Call("quote-1", {"pair": "GBPEUR"}, context={"failures": 2}),
            Call("quote-2", {"pair": "GBPEUR"}, context={"failures": 3}),
            Call("quote-2", None, context={"failures": 0}),
        ],
        lambda run: run.values.get("rate") != 1.17,
        resembles="node-error",
    ),
]
