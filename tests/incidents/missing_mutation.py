"""Code assigns into its view of the state and never returns the value."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langgraph.graph import END, START, StateGraph

from tests.incidents.kit import Call, Case, chain, on_words, say, unless_reply, unless_value

fault = partial(Case, check="missing-key", cause="mutation")


class Alert(TypedDict):
    error_rate: int
    level: str
    rota: str
    paged: str


def grade(state):
    return {"level": "high" if state["error_rate"] > 5 else "low"}


def grade_and_pick_rota(state):
    return {"level": "high" if state["error_rate"] > 5 else "low", "rota": "database"}


def route_and_pick_rota(state):
    if state["level"] == "low":
        return END
    state["rota"] = "database"
    return "page"


def route(state):
    return END if state["level"] == "low" else "page"


def page(state):
    return {"paged": state["rota"]}


def page_anyone(state):
    return {"paged": state.get("rota", "general")}


def on_call(grader, router, pager):
    builder = StateGraph(Alert).add_node("grade", grader).add_node("page", pager).add_edge(START, "grade")
    return builder.add_conditional_edges("grade", router, ["page", END]).compile()


on_call_broken = partial(on_call, grade, route_and_pick_rota, page)
on_call_fixed = partial(on_call, grade_and_pick_rota, route, page)
on_call_default = partial(on_call, grade, route_and_pick_rota, page_anyone)


@dataclass
class Stay:
    hours: int
    blue_badge: bool = False
    free_hours: int = 0
    checked: bool = False
    charge: int = 0


def check_permit(state):
    if state.blue_badge:
        state.free_hours = 3
    return {"checked": True}


def check_permit_and_return(state):
    return {"checked": True, "free_hours": 3 if state.blue_badge else 0}


def check_permit_on_copy(state):
    if state.blue_badge:
        state = replace(state, free_hours=3)
    return {"checked": True}


def bill(state):
    return {"charge": 2 * max(state.hours - state.free_hours, 0)}


def car_park(check):
    return chain(Stay, check_permit=check, bill=bill)


car_park_broken = partial(car_park, check_permit)
car_park_fixed = partial(car_park, check_permit_and_return)
car_park_copy = partial(car_park, check_permit_on_copy)


class Traveller(AgentState):
    utc_offset: NotRequired[int]


class Locate(AgentMiddleware):
    state_schema = Traveller

    def before_agent(self, state, runtime):
        if "Tokyo" in state["messages"][-1].text:
            state["utc_offset"] = 9


class LocateAndReturn(AgentMiddleware):
    state_schema = Traveller
    name = "Locate"

    def before_agent(self, state, runtime):
        return {"utc_offset": 9} if "Tokyo" in state["messages"][-1].text else None


class LocateByUpdate(AgentMiddleware):
    state_schema = Traveller
    name = "Locate"

    def before_agent(self, state, runtime):
        if "Tokyo" in state["messages"][-1].text:
            state.update(utc_offset=9)


@tool
def set_alarm(hour: int, runtime: ToolRuntime) -> str:
    """Set an alarm for a local hour."""
    return f"alarm at {hour - runtime.state['utc_offset']}:00 UTC"


@tool("set_alarm")
def set_alarm_in_utc(hour: int, runtime: ToolRuntime) -> str:
    """Set an alarm for a local hour."""
    return f"alarm at {hour - runtime.state.get('utc_offset', 0)}:00 UTC"


def alarms(locate, alarm):
    return create_agent(on_words(wake=("set_alarm", {"hour": 10})), [alarm], middleware=[locate()])


alarms_broken = partial(alarms, Locate, set_alarm)
alarms_fixed = partial(alarms, LocateAndReturn, set_alarm)
alarms_default = partial(alarms, LocateByUpdate, set_alarm_in_utc)


class Wash(TypedDict):
    fabric: str
    celsius: int
    programme: str


def pick_temperature(state):
    state["celsius"] = 30 if state["fabric"] == "wool" else 60
    return state


def name_programme(state):
    state["programme"] = f"{state['fabric']} {state['celsius']}"
    return {"programme": state["programme"]}


def laundry():
    return chain(Wash, pick_temperature=pick_temperature, name_programme=name_programme)


CASES = [
    fault(
        "on-call-router-assigns",
        "A routing function assigns rota, and routing functions cannot write state.",
        on_call_broken,
        [Call("alert-1", {"error_rate": 1}), Call("alert-2", {"error_rate": 40})],
        unless_value("paged", {"alert-1": None, "alert-2": "database"}),
        key="rota",
        failing=("alert-2",),
        fixed=on_call_fixed,
        wrong=(on_call_default,),
    ),
    fault(
        "car-park-dataclass-attribute",
        "A node sets an attribute on its dataclass state, so a badge holder pays in full and nothing raises.",
        car_park_broken,
        [Call("bay-1", {"hours": 4}), Call("bay-2", {"hours": 4, "blue_badge": True})],
        unless_value("charge", {"bay-1": 8, "bay-2": 2}),
        key="free_hours",
        failing=("bay-2",),
        visible_in_db=False,
        fixed=car_park_fixed,
        wrong=(car_park_copy,),
        replay_key="free_hours",
    ),
    fault(
        "alarm-middleware-assigns",
        "A before_agent hook assigns utc_offset and returns nothing, so the tool cannot read it.",
        alarms_broken,
        [Call("trip-1", say("Hello")), Call("trip-2", say("Wake me at ten in Tokyo"))],
        unless_reply({"trip-2": "at 1:00 UTC"}),
        key="utc_offset",
        failing=("trip-2",),
        fixed=alarms_fixed,
        wrong=(alarms_default,),
    ),
    Case(
        "laundry-assigns-and-returns",
        "Both nodes assign into the state, and both return what they assigned.",
        laundry,
        [Call("load-1", {"fabric": "wool"}), Call("load-2", {"fabric": "cotton"})],
        unless_value("programme", {"load-1": "wool 30", "load-2": "cotton 60"}),
        resembles="missing-key",
    ),
]
