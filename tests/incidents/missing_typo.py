"""Code writes or reads a near miss of a declared key."""

from functools import partial
from typing import NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool
from langgraph.types import Command

from tests.incidents.kit import Call, Case, chain, on_words, result, say, unless_reply, unless_value

fault = partial(Case, check="missing-key", cause="typo")


class Pupil(AgentState):
    allergies: NotRequired[list[str]]


@tool("note_allergy")
def note_allergy_misspelt(food: str, runtime: ToolRuntime) -> Command:
    """Remember an allergy."""
    return Command(update={"alergies": [food], "messages": [result(runtime, "saved")]})


@tool("note_allergy")
def note_allergy_singular(food: str, runtime: ToolRuntime) -> Command:
    """Remember an allergy."""
    return Command(update={"allergy": [food], "messages": [result(runtime, "saved")]})


@tool
def note_allergy(food: str, runtime: ToolRuntime) -> Command:
    """Remember an allergy."""
    return Command(update={"allergies": [food], "messages": [result(runtime, "saved")]})


@tool
def pick_lunch(runtime: ToolRuntime) -> str:
    """Choose a safe lunch."""
    return "tomato soup" if "peanut" in runtime.state.get("allergies", []) else "satay noodles"


def canteen(note):
    model = on_words(allergic=("note_allergy", {"food": "peanut"}), lunch=("pick_lunch", {}))
    return create_agent(model, [note, pick_lunch], state_schema=Pupil)


canteen_broken = partial(canteen, note_allergy_misspelt)
canteen_fixed = partial(canteen, note_allergy)
canteen_singular = partial(canteen, note_allergy_singular)


class Frame(TypedDict):
    glazed: bool
    glass_thickness: int
    rebate_mm: int


def cut_rebate_misspelt(state):
    return {"rebate_mm": 4 + (state["glass_thicknes"] if state["glazed"] else 0)}


def cut_rebate_with_default(state):
    return {"rebate_mm": 4 + (state.get("glass_thicknes", 2) if state["glazed"] else 0)}


def cut_rebate(state):
    return {"rebate_mm": 4 + (state["glass_thickness"] if state["glazed"] else 0)}


def framer(cut):
    return chain(Frame, workshop=chain(Frame, cut_rebate=cut))


framer_broken = partial(framer, cut_rebate_misspelt)
framer_fixed = partial(framer, cut_rebate)
framer_default = partial(framer, cut_rebate_with_default)


class Scrutiny(TypedDict):
    vote: str
    votes: list[str]
    tally: dict


def cast(state):
    return {"votes": [*state.get("votes", []), state["vote"]]}


def count(state):
    row = {"voters": len(state["votes"]), "voted": state["vote"]}
    return {"tally": {"totally": row["voters"]}}


def ballot():
    return chain(Scrutiny, cast=cast, count=count)


CASES = [
    fault(
        "canteen-command-typo",
        "A tool's Command misspells allergies, so the next turn serves peanuts and nothing raises.",
        canteen_broken,
        [
            Call("pupil-1", say("What is for lunch?")),
            Call("pupil-2", say("I am allergic to peanuts")),
            Call("pupil-2", say("What is for lunch?")),
        ],
        unless_reply({"pupil-1": "satay", "pupil-2": "soup"}),
        key="allergies",
        failing=("pupil-2",),
        visible_in_db=False,
        fixed=canteen_fixed,
        wrong=(canteen_singular,),
        replay_key="allergies",
    ),
    fault(
        "framer-read-typo",
        "A node in a subgraph misspells the key it reads, on a branch that only glazed frames take.",
        framer_broken,
        [Call("frame-1", {"glazed": False}), Call("frame-2", {"glazed": True, "glass_thickness": 6})],
        unless_value("rebate_mm", {"frame-1": 4, "frame-2": 10}),
        key="glass_thickness",
        failing=("frame-2",),
        fixed=framer_fixed,
        wrong=(framer_default,),
    ),
    Case(
        "ballot-similar-names",
        "Both vote and votes are declared, and local and nested dicts use more look-alike names.",
        ballot,
        [Call("motion-1", {"vote": "aye"}), Call("motion-1", {"vote": "no"})],
        unless_value("tally", {"motion-1": {"totally": 2}}),
        resembles="missing-key",
    ),
]
