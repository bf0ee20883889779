"""A release changes the graph under threads that an older one started."""

from functools import partial
from typing import NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_reply, unless_value

fault = partial(Case, check="schema-drift")


class Grant(TypedDict):
    amount: int
    band: str
    decision: str
    notified: NotRequired[bool]


def assess(state):
    return {"band": "large" if state["amount"] > 1000 else "small"}


def decide(state):
    return {"decision": interrupt(f"Fund this {state['band']} grant?")}


def retired(state):
    return {}


def notify(state):
    return {"notified": True}


def grants_old():
    return chain(Grant, assess=assess, review=decide)


def grants_renamed():
    return chain(Grant, assess=assess, panel_review=decide)


def grants_with_alias(review):
    builder = StateGraph(Grant).add_sequence([assess, ("panel_review", decide)]).add_edge(START, "assess")
    return builder.add_node("review", review).compile()


def grants_extended():
    return chain(Grant, assess=assess, review=decide, notify=notify)


grants_fixed = partial(grants_with_alias, decide)
grants_stub = partial(grants_with_alias, retired)


class OldRunner(AgentState):
    pace: NotRequired[int]


class Runner(AgentState):
    minutes_per_km: NotRequired[int]


class MigratingRunner(Runner, OldRunner):
    pass


@tool("predict_time")
def predict_from_pace(km: int, runtime: ToolRuntime) -> str:
    """Predict a race time."""
    return f"{km * runtime.state['pace']} minutes"


@tool
def predict_time(km: int, runtime: ToolRuntime) -> str:
    """Predict a race time."""
    return f"{km * runtime.state['minutes_per_km']} minutes"


@tool("predict_time")
def predict_from_either(km: int, runtime: ToolRuntime) -> str:
    """Predict a race time."""
    return f"{km * (runtime.state.get('minutes_per_km') or runtime.state.get('pace', 6))} minutes"


def coach(state, predict):
    return create_agent(on_words(race=("predict_time", {"km": 10})), [predict], state_schema=state)


coach_old = partial(coach, OldRunner, predict_from_pace)
coach_broken = partial(coach, Runner, predict_time)
coach_fixed = partial(coach, MigratingRunner, predict_from_either)
coach_undeclared = partial(coach, Runner, predict_from_either)

APPLICATIONS = [
    Call("grant-1", {"amount": 5000}, release=grants_old),
    Call("grant-2", {"amount": 300}),
    Call("grant-2", Command(resume="fund")),
    Call("grant-1", Command(resume="fund")),
]

CASES = [
    fault(
        "grants-renamed-node",
        "A node is renamed while a thread waits in it, so the resume runs nothing and returns normally.",
        grants_renamed,
        APPLICATIONS,
        unless_value("decision", {"grant-1": "fund", "grant-2": "fund"}),
        failing=("grant-1",),
        visible_in_db=False,
        fixed=grants_fixed,
        wrong=(grants_stub,),
        expect={"decision": "fund"},
    ),
    fault(
        "coach-renamed-key",
        "A state key is renamed between two turns of a conversation, and the tool misses the new name.",
        coach_broken,
        [
            Call("runner-1", say("Hello", pace=5), release=coach_old),
            Call("runner-1", say("How long will my race take?")),
            Call("runner-2", say("How long will my race take?", minutes_per_km=7)),
        ],
        unless_reply({"runner-1": "50 minutes", "runner-2": "70 minutes"}),
        key="minutes_per_km",
        failing=("runner-1",),
        fixed=coach_fixed,
        wrong=(coach_undeclared,),
    ),
    Case(
        "grants-added-node",
        "A release adds a node while a thread waits, and the thread resumes into it.",
        grants_extended,
        APPLICATIONS,
        unless_value("notified", {"grant-1": True, "grant-2": True}),
        resembles="schema-drift",
    ),
]
