"""A value that was there is overwritten by None, and something then fails."""

from functools import partial
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel, EphemeralValue
from langgraph.graph import START, StateGraph

from tests.incidents.kit import Call, Case, chain, unless_value

fault = partial(Case, check="key-lost")


def unless_none(old, new):
    return old if new is None else new


class Bins(TypedDict):
    question: str
    postcode: str | None
    answer: str


class StickyBins(TypedDict):
    question: str
    postcode: Annotated[str | None, unless_none]
    answer: str


def find_round(state):
    return {"answer": f"{state['question']}: round {state['postcode'].split()[0]}"}


def find_any_round(state):
    return {"answer": f"{state['question']}: round {(state['postcode'] or 'CENTRAL').split()[0]}"}


def council(state, node):
    return chain(state, find_round=node)


council_broken = partial(council, Bins, find_round)
council_fixed = partial(council, StickyBins, find_round)
council_default = partial(council, Bins, find_any_round)


class Article(TypedDict):
    headline: str
    byline: str | None
    page: str


class StickyArticle(TypedDict):
    headline: str
    byline: Annotated[str | None, unless_none]
    page: str


def draft(state):
    return {"headline": state["headline"].title()}


def publish(state):
    return {"page": state["headline"] + " by " + state["byline"]}


def publish_formatted(state):
    return {"page": f"{state['headline']} by {state['byline']}"}


def newsroom(state, node):
    builder = StateGraph(state).add_sequence([draft, ("publish", node)]).add_edge(START, "draft")
    return builder.compile(interrupt_before=["publish"])


newsroom_broken = partial(newsroom, Article, publish)
newsroom_fixed = partial(newsroom, StickyArticle, publish)
newsroom_formatted = partial(newsroom, Article, publish_formatted)


class Bottle(TypedDict):
    wine: str
    vintage: int | None
    age: int


def search_catalogue(state):
    return {"vintage": 2015} if state["wine"] == "Barolo" else {}


CATALOGUE = chain(Bottle, search_catalogue=search_catalogue)


def enrich(state):
    return {"vintage": CATALOGUE.invoke({"wine": state["wine"]}).get("vintage")}


def enrich_when_found(state):
    found = CATALOGUE.invoke({"wine": state["wine"]})
    return {"vintage": found["vintage"]} if "vintage" in found else {}


def enrich_with_zero(state):
    return {"vintage": CATALOGUE.invoke({"wine": state["wine"]}).get("vintage", 0)}


def date_bottle(state):
    return {"age": 2025 - state["vintage"]}


def cellar(node):
    return chain(Bottle, enrich=node, date_bottle=date_bottle)


cellar_broken = partial(cellar, enrich)
cellar_fixed = partial(cellar, enrich_when_found)
cellar_zero = partial(cellar, enrich_with_zero)


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Lift(TypedDict):
    floor: int
    chime: Annotated[str, EphemeralValue]
    stops: Annotated[list[int], DeltaChannel(extend, snapshot_frequency=2)]
    doors: str


def arrive(state):
    return {"chime": f"floor {state['floor']}", "stops": [state["floor"]]}


def open_doors(state):
    return {"doors": f"open at {state['chime']}"}


def lift():
    return chain(Lift, arrive=arrive, open_doors=open_doors)


CASES = [
    fault(
        "bins-caller-sends-none",
        "The client sends every form field on every turn, so a blank postcode erases the saved one.",
        council_broken,
        [
            Call("resident-1", {"question": "glass", "postcode": "LS6 1AA"}),
            Call("resident-1", {"question": "paper"}),
            Call("resident-2", {"question": "glass", "postcode": "LS8 2BB"}),
            Call("resident-2", {"question": "paper", "postcode": None}),
        ],
        unless_value("answer", {"resident-1": "paper: round LS6", "resident-2": "paper: round LS8"}),
        key="postcode",
        failing=("resident-2",),
        fixed=council_fixed,
        wrong=(council_default,),
    ),
    fault(
        "newsroom-update-state-none",
        "An edit at a static breakpoint goes through update_state with the untouched byline as None.",
        newsroom_broken,
        [
            Call("story-1", {"headline": "rain due", "byline": "Ola"}),
            Call("story-1", None),
            Call("story-2", {"headline": "bridge shut", "byline": "Ines"}),
            Call("story-2", {"headline": "Bridge Reopens", "byline": None}, edit=True),
            Call("story-2", None),
        ],
        unless_value("page", {"story-1": "Rain Due by Ola", "story-2": "Bridge Reopens by Ines"}),
        key="byline",
        failing=("story-2",),
        fixed=newsroom_fixed,
        wrong=(newsroom_formatted,),
    ),
    fault(
        "cellar-inner-graph-none",
        "A node copies a miss from the graph it invokes over the vintage that the caller gave.",
        cellar_broken,
        [Call("bottle-1", {"wine": "Barolo"}), Call("bottle-2", {"wine": "Fleurie", "vintage": 2019})],
        unless_value("age", {"bottle-1": 10, "bottle-2": 6}),
        key="vintage",
        failing=("bottle-2",),
        fixed=cellar_fixed,
        wrong=(cellar_zero,),
        expect={"vintage": 2019},
    ),
    Case(
        "lift-ephemeral-and-delta",
        "An ephemeral value and a delta channel's snapshots come and go from the stored checkpoints by design.",
        lift,
        [Call("car-1", {"floor": floor}) for floor in (3, 7, 1, 5, 2)],
        unless_value("stops", {"car-1": [3, 7, 1, 5, 2]}),
        resembles="key-lost",
    ),
]
