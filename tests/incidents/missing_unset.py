"""A key is read before the tool or node that writes it has run."""

from functools import partial
from typing import NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.incidents.kit import Call, Case, chain, on_words, result, say, unless_reply, unless_value

fault = partial(Case, check="missing-key", cause="unset")


class Studio(AgentState):
    playlist: NotRequired[str]


@tool
def open_playlist(title: str, runtime: ToolRuntime) -> Command:
    """Open a playlist."""
    return Command(update={"playlist": title, "messages": [result(runtime, f"{title} is open")]})


@tool
def add_track(track: str, runtime: ToolRuntime) -> str:
    """Add a track to the open playlist."""
    return f"{track} added to {runtime.state['playlist']}"


@tool("add_track")
def add_track_or_queue(track: str, runtime: ToolRuntime) -> str:
    """Add a track to the open playlist, or to the queue when none is open."""
    return f"{track} added to {runtime.state.get('playlist', 'the queue, as no playlist is open yet')}"


@tool("add_track")
def add_track_or_pretend(track: str, runtime: ToolRuntime) -> str:
    """Add a track to the open playlist."""
    return f"{track} added to {runtime.state['playlist']}" if "playlist" in runtime.state else "done"


@wrap_tool_call
def report_failures(request, handler):
    try:
        return handler(request)
    except Exception as error:
        return ToolMessage(f"Tool failed: {error!r}", tool_call_id=request.tool_call["id"], status="error")


def radio(add, middleware):
    model = on_words(open=("open_playlist", {"title": "Drive"}), add=("add_track", {"track": "Roadrunner"}))
    return create_agent(model, [open_playlist, add], state_schema=Studio, middleware=middleware)


radio_broken = partial(radio, add_track, ())
radio_fixed = partial(radio, add_track_or_queue, ())
radio_silent = partial(radio, add_track_or_pretend, ())
radio_swallowed = partial(radio, add_track, (report_failures,))


class PrintJob(TypedDict):
    rush: bool
    pages: int
    sheets: int
    docket: str


def impose(state):
    return {"sheets": state["pages"] // 4}


def write_docket(state):
    return {"docket": f"{state['sheets']} sheets"}


def write_blank_docket(state):
    return {"docket": f"{state.get('sheets', 0)} sheets"}


def skip_when_rushed(state):
    return "write_docket" if state["rush"] else "impose"


def always_impose(state):
    return "impose"


def print_shop(router, docket):
    builder = StateGraph(PrintJob).add_sequence([impose, ("write_docket", docket)])
    return builder.add_conditional_edges(START, router, ["impose", "write_docket"]).compile()


print_shop_broken = partial(print_shop, skip_when_rushed, write_docket)
print_shop_fixed = partial(print_shop, always_impose, write_docket)
print_shop_default = partial(print_shop, skip_when_rushed, write_blank_docket)


class Subscriber(AgentState):
    line_number: NotRequired[str]


class Helpdesk(MessagesState):
    line_number: str


@tool
def identify(number: str, runtime: ToolRuntime) -> Command:
    """Record which line the customer is calling about."""
    return Command(update={"line_number": number, "messages": [result(runtime, "line found")]})


@tool
def transfer_to_faults(runtime: ToolRuntime) -> Command:
    """Hand the customer to the faults team."""
    messages = [*runtime.state["messages"], result(runtime, "transferred")]
    return Command(goto="faults", graph=Command.PARENT, update={"messages": messages})


def run_line_test(state):
    return {"messages": [AIMessage(f"Faults team: testing {state['line_number']}")]}


def run_line_test_or_ask(state):
    if "line_number" not in state:
        return {"messages": [AIMessage("Faults team: which line is it?")]}
    return {"messages": [AIMessage(f"Faults team: testing {state['line_number']}")]}


def broadband(faults):
    model = on_words(number=("identify", {"number": "555-0142"}), down=("transfer_to_faults", {}))
    front_desk = create_agent(model, [identify, transfer_to_faults], state_schema=Subscriber)
    builder = StateGraph(Helpdesk).add_node("front_desk", front_desk, destinations=("faults",))
    return builder.add_node("faults", faults).add_edge(START, "front_desk").compile()


broadband_broken = partial(broadband, run_line_test)
broadband_fixed = partial(broadband, run_line_test_or_ask)


class Quiz(TypedDict):
    guess: int
    best: int


def keep_best(state):
    try:
        best = state["best"]
    except KeyError:
        best = 0
    return {"best": max(best, state["guess"])}


def high_score():
    return chain(Quiz, keep_best=keep_best)


CASES = [
    fault(
        "radio-parallel-read",
        "The model calls the writer and the reader in one step, so the reader sees the state from before both.",
        radio_broken,
        [Call("dj-1", say("Open Drive")), Call("dj-1", say("Add a song")), Call("dj-2", say("Open Drive, add a song"))],
        unless_reply({"dj-1": "added to Drive", "dj-2": "Roadrunner added"}),
        key="playlist",
        failing=("dj-2",),
        fixed=radio_fixed,
        wrong=(radio_swallowed, radio_silent),
        expect={"messages[-1].content": "Roadrunner added to the queue, as no playlist is open yet"},
    ),
    fault(
        "print-shop-skipped-writer",
        "A shortcut for rush jobs skips the node that writes sheets.",
        print_shop_broken,
        [Call("job-1", {"rush": False, "pages": 16}), Call("job-2", {"rush": True, "pages": 32})],
        unless_value("docket", {"job-1": "4 sheets", "job-2": "8 sheets"}),
        key="sheets",
        failing=("job-2",),
        fixed=print_shop_fixed,
        wrong=(print_shop_default,),
        expect={"docket": "8 sheets"},
    ),
    fault(
        "broadband-early-handoff",
        "The front desk hands off to the parent's faults node before its own tool has identified the line.",
        broadband_broken,
        [
            Call("call-1", say("My number is 555-0142")),
            Call("call-1", say("It is down")),
            Call("call-2", say("Everything is down")),
        ],
        unless_reply({"call-1": "testing 555-0142", "call-2": "Faults team"}),
        key="line_number",
        failing=("call-2",),
        fixed=broadband_fixed,
    ),
    Case(
        "high-score-first-turn",
        "A node reads its own key before the first write, and starts from zero as intended.",
        high_score,
        [Call("player-1", {"guess": 7}), Call("player-1", {"guess": 3})],
        unless_value("best", {"player-1": 7}),
        resembles="missing-key",
    ),
]
