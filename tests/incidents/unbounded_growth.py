"""A custom field grows on every turn and nothing ever trims it."""

import json
from functools import partial
from typing import Annotated, NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import after_agent
from langgraph.channels import DeltaChannel

from tests.incidents.kit import Call, Case, chain, on_words, say

fault = partial(Case, check="unbounded-growth")

TURNS = range(10, 24)


def paragraph(topic):
    return " ".join(f"Point {i} on {topic} was discussed at length and carried over." for i in range(12))


def remembers_the_first_turn(key):
    """An oracle: the last turn's topic is in the field, and so is the topic from thirteen turns before."""
    return lambda run: bool(run.errors) or all(f"item {n}" in json.dumps(run.values[key]) for n in (10, 23))


class Meeting(TypedDict):
    topic: str
    minutes: str


def append_minutes(state):
    return {"minutes": state.get("minutes", "") + paragraph(state["topic"]) + "\n"}


def keep_recent_minutes(state):
    return {"minutes": "\n".join([*state.get("minutes", "").splitlines()[-2:], paragraph(state["topic"])])}


def append_shorter_minutes(state):
    return {"minutes": state.get("minutes", "") + paragraph(state["topic"])[:300] + "\n"}


def clerk(node):
    return chain(Meeting, take_minutes=node)


clerk_broken = partial(clerk, append_minutes)
clerk_fixed = partial(clerk, keep_recent_minutes)
clerk_shorter = partial(clerk, append_shorter_minutes)


class Cached(AgentState):
    answers: NotRequired[dict[str, str]]


@after_agent(state_schema=Cached, name="remember")
def remember_all(state, runtime):
    question = state["messages"][-2].text
    return {"answers": {**state.get("answers", {}), question: paragraph(question)}}


@after_agent(state_schema=Cached, name="remember")
def remember_three(state, runtime):
    question = state["messages"][-2].text
    return {"answers": {**dict(list(state.get("answers", {}).items())[-2:]), question: paragraph(question)}}


@after_agent(state_schema=Cached, name="remember")
def remember_nonempty(state, runtime):
    question = state["messages"][-2].text
    kept = {asked: answer for asked, answer in state.get("answers", {}).items() if answer}
    return {"answers": {**kept, question: paragraph(question)}}


def faq(remember):
    return create_agent(on_words(), [], middleware=[remember])


faq_broken = partial(faq, remember_all)
faq_fixed = partial(faq, remember_three)
faq_pruned = partial(faq, remember_nonempty)


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


def extend_last_three(items, batches):
    return extend(items, batches)[-3:]


class Patrol(TypedDict):
    topic: str
    sightings: Annotated[list[str], DeltaChannel(extend)]


class RecentPatrol(TypedDict):
    topic: str
    sightings: Annotated[list[str], DeltaChannel(extend_last_three)]


def observe(state):
    return {"sightings": [paragraph(state["topic"])]}


def ranger(state):
    return chain(state, observe=observe)


ranger_broken = partial(ranger, Patrol)
ranger_fixed = partial(ranger, RecentPatrol)

CASES = [
    fault(
        "clerk-growing-string-exit",
        'A string gains a paragraph on every turn of a thread saved with durability="exit".',
        clerk_broken,
        [
            Call("board-1", {"topic": "item 10"}, durability="exit"),
            *(Call("board-2", {"topic": f"item {n}"}, durability="exit") for n in TURNS),
        ],
        remembers_the_first_turn("minutes"),
        key="minutes",
        failing=("board-2",),
        fixed=clerk_fixed,
    ),
    fault(
        "clerk-growing-string",
        "A string gains a paragraph on every turn.",
        clerk_broken,
        [Call("board-1", {"topic": "item 10"}), *(Call("board-2", {"topic": f"item {n}"}) for n in TURNS)],
        remembers_the_first_turn("minutes"),
        key="minutes",
        failing=("board-2",),
        fixed=clerk_fixed,
        wrong=(clerk_shorter,),
    ),
    fault(
        "faq-growing-dict",
        "Middleware caches every answer in a dict and never evicts one.",
        faq_broken,
        [Call("visitor-1", say("item 10")), *(Call("visitor-2", say(f"item {n}")) for n in TURNS)],
        remembers_the_first_turn("answers"),
        key="answers",
        failing=("visitor-2",),
        fixed=faq_fixed,
        wrong=(faq_pruned,),
    ),
    fault(
        "ranger-growing-delta",
        "A delta channel grows on every turn, though no stored checkpoint holds its value.",
        ranger_broken,
        [Call("patrol-1", {"topic": "item 10"}), *(Call("patrol-2", {"topic": f"item {n}"}) for n in TURNS)],
        remembers_the_first_turn("sightings"),
        key="sightings",
        failing=("patrol-2",),
        visible_in_db=False,  # until its first snapshot, the rows cannot show that its reducer has no cap
        fixed=ranger_fixed,
    ),
    Case(
        "faq-bounded-cache",
        "A long conversation's messages grow as they should, and its cache levels off at three entries.",
        faq_fixed,
        [Call("visitor-1", say(f"item {n}")) for n in TURNS],
        remembers_the_first_turn("answers"),
        resembles="unbounded-growth",
    ),
]
