"""A tool call is left without a result, and the provider rejects every later prompt."""

from functools import partial

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model, wrap_model_call
from langchain.tools import tool
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from tests.incidents.kit import BadRequestError, Call, Case, on_words, say, tool_loop, unanswered, unless_reply

fault = partial(Case, check="orphan-tool-call", key="messages", live_model=True)


def left_unanswered(run):
    return bool(run.errors) or (bool(unanswered(run.values["messages"])) and not run.waiting)


@tool
def delete_zone(zone: str) -> str:
    """Delete a DNS zone."""
    return f"{zone} deleted"


@before_model
def close_open_calls(state, runtime):
    if not (open_calls := unanswered(state["messages"])):
        return None
    messages = []
    for message in state["messages"]:
        messages.append(message)
        for call in getattr(message, "tool_calls", []):
            if call in open_calls:
                messages.append(ToolMessage("Cancelled by the user.", tool_call_id=call["id"]))
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]}


@wrap_model_call
def apologise(request, handler):
    try:
        return handler(request)
    except BadRequestError:
        return AIMessage("Sorry, something went wrong.")


def dns_console(extra):
    model = on_words(delete=("delete_zone", {"zone": "old.example"}))
    return create_agent(model, [delete_zone], middleware=[HumanInTheLoopMiddleware({"delete_zone": True}), *extra])


dns_plain = partial(dns_console, ())
dns_fixed = partial(dns_console, (close_open_calls,))
dns_apology = partial(dns_console, (apologise,))


@tool
def pollen(city: str) -> str:
    """Give the pollen count."""
    return f"pollen in {city} is high"


@tool
def wind(city: str) -> str:
    """Give the wind speed."""
    return f"wind in {city} is light"


FORECASTER = on_words(pollen=("pollen", {"city": "Graz"}), wind=("wind", {"city": "Graz"}))
TOOLS = {"pollen": pollen, "wind": wind}


@before_model(name="trim")
def trim_old_results(state, runtime):
    return {"messages": [RemoveMessage(m.id) for m in state["messages"][:-4] if m.type == "tool"]}


@before_model(name="trim")
def trim_whole_turns(state, runtime):
    starts = [i for i, m in enumerate(state["messages"]) if m.type == "human"]
    return {"messages": [RemoveMessage(m.id) for m in state["messages"][: starts[-2:][0]]]}


def forecast(middleware):
    return create_agent(FORECASTER, [pollen, wind], middleware=middleware)


forecast_broken = partial(forecast, (trim_old_results,))
forecast_fixed = partial(forecast, (trim_whole_turns,))
forecast_apology = partial(forecast, (trim_old_results, apologise))


def ask_forecaster(state):
    return {"messages": [FORECASTER.invoke(state["messages"])]}


def run_first_call(state):
    call = state["messages"][-1].tool_calls[0]
    return {"messages": [TOOLS[call["name"]].invoke(call)]}


def run_every_call(state):
    return {"messages": [TOOLS[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]}


def wave_the_rest_through(state):
    rest = [ToolMessage("ok", tool_call_id=call["id"]) for call in state["messages"][-1].tool_calls[1:]]
    return {"messages": [*run_first_call(state)["messages"], *rest]}


def ask_and_drop_the_rest(state):
    reply = FORECASTER.invoke(state["messages"])
    return {"messages": [reply.model_copy(update={"tool_calls": reply.tool_calls[:1]})]}


dispatch_waved = partial(tool_loop, MessagesState, ask_forecaster, wave_the_rest_through)
dispatch_dropped = partial(tool_loop, MessagesState, ask_and_drop_the_rest, run_first_call)
dispatch_broken = partial(tool_loop, MessagesState, ask_forecaster, run_first_call)
dispatch_fixed = partial(tool_loop, MessagesState, ask_forecaster, run_every_call)

DELETE = say("Delete the old zone")

CASES = [
    fault(
        "dns-typed-over-approval",
        "The user types a new message while a tool call waits for approval.",
        dns_plain,
        [
            Call("admin-1", DELETE),
            Call("admin-1", Command(resume={"decisions": [{"type": "approve"}]})),
            Call("admin-2", DELETE),
            Call("admin-2", say("Actually, leave it")),
        ],
        left_unanswered,
        failing=("admin-2",),
        fixed=dns_fixed,
        wrong=(dns_apology,),
    ),
    fault(
        "forecast-trim-splits-call",
        "Trimming removes old tool results and keeps the calls that asked for them.",
        forecast_broken,
        [Call("walker-1", say("Any wind?")), *(Call("walker-2", say(t)) for t in ("Any pollen?", "Thanks", "Bye"))],
        left_unanswered,
        failing=("walker-2",),
        fixed=forecast_fixed,
        wrong=(forecast_apology,),
    ),
    fault(
        "dispatch-first-call-only",
        "A hand-written tool node answers only the first of two parallel calls.",
        dispatch_broken,
        [Call("rider-1", say("Any wind?")), Call("rider-2", say("Pollen and wind?")), Call("rider-2", say("Hello?"))],
        left_unanswered,
        failing=("rider-2",),
        fixed=dispatch_fixed,
        live_tools=("wind",),
    ),
    fault(
        "dispatch-refused-at-once",
        "The same tool node, in a thread that ends with the provider's refusal, which a replay cannot repeat.",
        dispatch_broken,
        [Call("rider-1", say("Any wind?")), Call("rider-2", say("Pollen and wind?"))],
        unless_reply({"rider-2": "pollen in Graz is high; wind in Graz is light"}),
        failing=("rider-2",),
        fixed=dispatch_fixed,
        wrong=(dispatch_waved, dispatch_dropped),
        live_tools=("wind",),
        live_model=False,
    ),
    Case(
        "dns-waiting-and-rejected",
        "One call still waits for approval, and another was rejected before the conversation went on.",
        dns_plain,
        [
            Call("admin-1", DELETE),
            Call("admin-2", DELETE),
            Call("admin-2", Command(resume={"decisions": [{"type": "reject", "message": "Still in use."}]})),
            Call("admin-2", say("Thanks")),
        ],
        left_unanswered,
        resembles="orphan-tool-call",
    ),
]
