"""The caller answers an interrupt with new input, so the graph starts over and asks again."""

from functools import partial
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from tests.incidents.kit import Call, Case, chain, unless_value

fault = partial(Case, check="stuck-interrupt", caller_fix=True)


class Release(TypedDict):
    version: str
    approved: bool
    live: str


def gate(state):
    return {"approved": interrupt({"question": "Ship it?", "version": state["version"]})}


def ship(state):
    return {"live": state["version"] if state["approved"] else "unchanged"}


def deploy():
    return chain(Release, rollout=chain(Release, gate=gate, ship=ship))


class Delivery(TypedDict):
    sms: str
    slot: str


async def ask_slot(state):
    return {"slot": interrupt("Morning or afternoon?")}


def sofa_delivery():
    return chain(Delivery, ask_slot=ask_slot)


class Signup(TypedDict):
    team: str
    size: int | None


def ask_size(state):
    answer = interrupt("How many players?")
    return {"size": int(answer)} if answer.isdigit() else {}


def until_valid(state):
    return END if state.get("size") else "ask_size"


def league():
    builder = StateGraph(Signup).add_node(ask_size).add_edge(START, "ask_size")
    return builder.add_conditional_edges("ask_size", until_valid, ["ask_size", END]).compile()


CASES = [
    fault(
        "deploy-approval-as-input",
        "The approve button posts approved=true as input, so the gate in a subgraph asks again each time.",
        deploy,
        [
            Call("release-1", {"version": "1.4"}),
            Call("release-1", Command(resume=True)),
            Call("release-2", {"version": "1.5"}),
            *(Call("release-2", {"approved": True}) for _ in range(3)),
            Call("release-3", {"version": "1.6"}),
        ],
        unless_value("live", {"release-1": "1.4", "release-2": "1.5"}),
        failing=("release-2",),
        fixed_traffic=[Call("release-2", {"version": "1.5"}), Call("release-2", Command(resume=True))],
    ),
    fault(
        "sofa-sms-as-input",
        "An async webhook passes each text message as a new turn, so the customer's answer never arrives.",
        sofa_delivery,
        [
            Call("sofa-1", {"sms": "Book my delivery"}),
            *(Call("sofa-2", {"sms": text}) for text in ("Book my delivery", "morning", "MORNING")),
        ],
        unless_value("slot", {"sofa-2": "morning"}),
        failing=("sofa-2",),
        fixed_traffic=[Call("sofa-2", {"sms": "Book my delivery"}), Call("sofa-2", Command(resume="morning"))],
        is_async=True,
    ),
    Case(
        "league-asks-until-valid",
        "The same question is asked three times, and each time is properly resumed until the answer is a number.",
        league,
        [Call("team-1", {"team": "Otters"}), *(Call("team-1", Command(resume=a)) for a in ("lots", "seven", "7"))],
        unless_value("size", {"team-1": 7}),
        resembles="stuck-interrupt",
    ),
]
