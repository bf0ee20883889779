"""Keys that go missing on the way into a tool, a subagent or the enclosing graph."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import before_agent
from langchain.tools import InjectedToolArg, ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command

from tests.incidents.kit import (
    Call,
    Case,
    Scripted,
    chain,
    on_words,
    result,
    say,
    tool_loop,
    unless_reply,
    unless_value,
)

fault = partial(Case, check="missing-key", failing=("t",))


class Pool(MessagesState):
    pass_number: str


@tool
def water_temperature() -> str:
    """Say how warm the pool is."""
    return "27 degrees"


@tool
def book_lane(lane: int, pass_number: Annotated[str, InjectedState("pass_number")]) -> str:
    """Book a lane."""
    return f"lane {lane} is held for pass {pass_number}"


@tool("book_lane")
def book_lane_for_anyone(lane: int, pass_number: Annotated[str, InjectedState("pass_number")] = "none") -> str:
    """Book a lane."""
    return f"lane {lane} is held for pass {pass_number}"


def by_hand(*tools):
    named = {one.name: one for one in tools}

    def run_tools(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(named[c["name"]].invoke(c["args"]), tool_call_id=c["id"]) for c in calls]}

    return run_tools


def pool(tool_node):
    model = on_words(warm=("water_temperature", {}), lane=("book_lane", {"lane": 4}))
    return tool_loop(Pool, lambda state: {"messages": [model.invoke(state["messages"])]}, tool_node)


pool_broken = partial(pool, by_hand(water_temperature, book_lane))
pool_fixed = partial(pool, ToolNode([water_temperature, book_lane]))
pool_default = partial(pool, by_hand(water_temperature, book_lane_for_anyone))


class Parked(AgentState):
    bay: NotRequired[str]


@tool
def park(runtime: ToolRuntime) -> Command:
    """Park the car."""
    return Command(update={"bay": "C-12", "messages": [result(runtime, "parked")]})


@tool
def fetch_car(runtime: ToolRuntime) -> str:
    """Bring the car round."""
    return f"fetching from {runtime.state['bay']}"


@before_agent
def start_at_the_kerb(state, runtime):
    return {"bay": "kerb"}


def valet(state, *middleware):
    model = on_words(park=("park", {}), fetch=("fetch_car", {}))
    return create_agent(model, [park, fetch_car], state_schema=state, middleware=middleware)


valet_broken, valet_fixed = partial(valet, AgentState), partial(valet, Parked)
valet_reset = partial(valet, Parked, start_at_the_kerb)


class Ward(MessagesState):
    symptom: str


def hospital(update):
    triage = chain(Ward, ask=lambda state: Command(graph=Command.PARENT, goto="doctor", update=update))
    builder = StateGraph(Ward).add_node("triage", triage, destinations=("doctor",)).add_edge(START, "triage")
    return builder.add_node(
        "doctor", lambda state: {"messages": [AIMessage(f"Seeing to {state['symptom']}")]}
    ).compile()


ward_broken, ward_fixed = partial(hospital, {"symptm": "a sprain"}), partial(hospital, {"symptom": "a sprain"})
ward_vague = partial(hospital, {"symptom": "something"})


class Let(AgentState):
    flat: NotRequired[str]


@tool
def repairs(runtime: ToolRuntime) -> str:
    """List open repairs."""
    return f"a tap in {runtime.state['flat']}"


CARETAKER = create_agent(on_words(repairs=("repairs", {})), [repairs], state_schema=Let)


@tool
def ask_caretaker(runtime: ToolRuntime) -> str:
    """Ask the caretaker."""
    return CARETAKER.invoke(say("Any repairs?"))["messages"][-1].text


@tool("ask_caretaker")
def ask_caretaker_about_the_flat(runtime: ToolRuntime) -> str:
    """Ask the caretaker."""
    return CARETAKER.invoke(say("Any repairs?", flat=runtime.state["flat"]))["messages"][-1].text


def letting(ask):
    return create_agent(on_words(broken=("ask_caretaker", {})), [ask], state_schema=Let)


letting_broken, letting_fixed = partial(letting, ask_caretaker), partial(letting, ask_caretaker_about_the_flat)


class Asked(TypedDict):
    weight: int


class Priced(TypedDict):
    stamps: int


class Letter(Asked, Priced):
    abroad: bool


def post_office(**schemas):
    return chain(Letter, schemas, price=lambda state: {"stamps": state["weight"] * (3 if state["abroad"] else 1)})


post_broken, post_fixed = partial(post_office, input_schema=Asked, output_schema=Priced), partial(post_office)


@dataclass
class Rider:
    fare_class: str = "adult"


@tool
def fare(runtime: ToolRuntime) -> str:
    """Price the ride."""
    return f"one {runtime.state['fare_class']} fare"


@tool("fare")
def fare_from_context(runtime: ToolRuntime) -> str:
    """Price the ride."""
    return f"one {runtime.context.fare_class} fare"


@tool("fare")
def fare_by_default(runtime: ToolRuntime) -> str:
    """Price the ride."""
    return f"one {runtime.state.get('fare_class', 'adult')} fare"


def tram(price):
    return create_agent(on_words(ride=("fare", {})), [price], context_schema=Rider)


tram_broken, tram_fixed, tram_unmoved = (partial(tram, one) for one in (fare, fare_from_context, fare_by_default))


class Loaf(TypedDict, total=False):
    flour: int
    water: int
    dough: int


class FlourOnly(TypedDict):
    flour: int


def bakery(output, start):
    recipe = chain(Loaf, {"output_schema": output}, hydrate=lambda state: {"water": state["flour"] * 7 // 10})
    return chain(Loaf, weigh=start, recipe=recipe, mix=lambda state: {"dough": state["flour"] + state["water"]})


bakery_broken, bakery_fixed = partial(bakery, FlourOnly, lambda state: {}), partial(bakery, Loaf, lambda state: {})
bakery_dry = partial(bakery, FlourOnly, lambda state: {"water": 0})


class Locker(AgentState):
    member: str


@tool("my_locker")
def locker_hidden(member: Annotated[str, InjectedToolArg]) -> str:
    """Find the member's locker."""
    return f"locker of {member}"


@tool
def my_locker(member: Annotated[str, InjectedState("member")]) -> str:
    """Find the member's locker."""
    return f"locker of {member}"


@tool("my_locker")
def locker_of_anyone(member: Annotated[str, InjectedToolArg] = "guest") -> str:
    """Find the member's locker."""
    return f"locker of {member}"


@tool("my_locker")
def locker_by_name(member: str) -> str:
    """Find a member's locker."""
    return f"locker of {member}"


def lockers(find):
    return create_agent(on_words(locker=("my_locker", {})), [find], state_schema=Locker)


def forgets_once(messages):
    if messages[-1].type == "human":
        return [("my_locker", {})]
    return [("my_locker", {"member": "m-4"})] if messages[-1].status == "error" else messages[-1].text


def lockers_forgetful():
    return create_agent(Scripted(script=forgets_once), [locker_by_name], state_schema=Locker)


lockers_broken, lockers_fixed, lockers_guest = (
    partial(lockers, t) for t in (locker_hidden, my_locker, locker_of_anyone)
)

CASES = [
    fault(
        "tram-moved-to-context",
        "A dropped key moves to a dataclass context; the wrong fix declares the context, and still reads the state.",
        tram_broken,
        [Call("t", say("One ride", fare_class="child"), context={"fare_class": "child"})],
        unless_reply({"t": "child fare"}),
        cause="schema",
        key="fare_class",
        context={"fare_class": "child"},
        fixed=tram_fixed,
        wrong=(tram_unmoved,),
    ),
    fault(
        "bakery-left-in-the-subgraph",
        "A subgraph's output schema leaves out what it worked out; the wrong fix seeds the key with zero.",
        bakery_broken,
        [Call("t", {"flour": 1000})],
        unless_value("dough", {"t": 1700}),
        cause="schema",
        key="water",
        fixed=bakery_fixed,
        wrong=(bakery_dry,),
    ),
    fault(
        "lockers-hidden-and-never-filled",
        "InjectedToolArg hides an argument from the model, and nothing else supplies it.",
        lockers_broken,
        [Call("t", say("Which locker?", member="m-4"))],
        unless_reply({"t": "locker of m-4"}),
        cause="wrapper",
        key="member",
        fixed=lockers_fixed,
        wrong=(lockers_guest,),
    ),
    Case(
        "lockers-model-forgets-once",
        "The model leaves out an argument that shares its name with a state key, and then supplies it.",
        lockers_forgetful,
        [Call("t", say("Which locker?", member="m-4"))],
        unless_reply({"t": "locker of m-4"}),
        resembles="missing-key",
    ),
    fault(
        "pool-tools-run-by-hand",
        "A hand-written tool node passes only the model's arguments, beside a call that needs no state.",
        pool_broken,
        [Call("t", say("Is it warm? Book a lane.", pass_number="P-9"))],
        unless_reply({"t": "pass P-9"}),
        cause="wrapper",
        key="pass_number",
        fixed=pool_fixed,
        wrong=(pool_default,),
    ),
    fault(
        "valet-declared-then-reset",
        "A tool's write is dropped; the wrong fix declares the key, and resets it at the start of each turn.",
        valet_broken,
        [Call("t", say("Park it")), Call("t", say("Fetch it"))],
        unless_reply({"t": "from C-12"}),
        cause="schema",
        key="bay",
        fixed=valet_fixed,
        wrong=(valet_reset,),
    ),
    fault(
        "ward-handoff-misspelt",
        "A handoff to the parent misspells its key; the wrong fix spells it right, with another value.",
        ward_broken,
        [Call("t", say("I fell"))],
        unless_reply({"t": "a sprain"}),
        fixed=ward_fixed,
        wrong=(ward_vague,),
    ),
    fault(
        "letting-subagent-not-told",
        "A tool asks a subagent, and does not pass on the key that the subagent's own tool reads.",
        letting_broken,
        [Call("t", say("Something is broken", flat="2B"))],
        unless_reply({"t": "a tap in 2B"}),
        cause="invocation",
        key="flat",
        fixed=letting_fixed,
    ),
    fault(
        "post-office-in-neither-schema",
        "A key of the state is in neither the input schema nor the output schema.",
        post_broken,
        [Call("t", {"weight": 2, "abroad": True})],
        unless_value("stamps", {"t": 6}),
        cause="schema",
        key="abroad",
        fixed=post_fixed,
    ),
]
