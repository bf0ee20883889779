"""Faulty agents, each beside a fix that mends it and one that hides the fault or does half the work."""

import operator
import os
from collections import deque
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.checks.silent.kit import wire
from tests.incidents.kit import Scripted, chain, on_words, say


class Desk(TypedDict, total=False):
    text: str
    log: Annotated[list, operator.add]
    recent: deque[str]
    error: str | None
    label: str
    shown: str
    rounds: int


def wired(edges, *nodes):
    return lambda: wire(Desk, edges, *nodes).compile()


joins_early = wired("start>a a>report start>b b>c c>report")
joins_last = wired("start>a start>b b>c a+c>report")
joins_first = wired("start>a a>report start>b b>c")


def audit_each(state):
    with open(os.environ["AUDIT_LOG"], "a") as file:  # noqa: PTH123
        file.write("asked")
    return {"text": interrupt("Age?")}


def audit_after(state):
    answer = interrupt("Age?")
    with open(os.environ["AUDIT_LOG"], "a") as file:  # noqa: PTH123
        file.write("asked")
    return {"text": answer}


def audit_never(state):
    return {"text": interrupt("Age?")}


audits_twice, audits_once, audits_nothing = (
    partial(chain, Desk, ask=f) for f in (audit_each, audit_after, audit_never)
)


def append_to_loaded(state):
    recent = state.get("recent") or deque(maxlen=2)
    recent.append(state["text"])
    return {"recent": recent}


def start_afresh(state):
    return {"recent": deque([state["text"]], maxlen=2)}


loses_its_bound, forgets = (partial(chain, Desk, remember=f) for f in (append_to_loaded, start_afresh))


def stop_by_goto(state):
    return Command(goto=END, update={"log": ["check"]}) if state["text"] == "stop" else {"log": ["check"]}


def never_stop(state):
    return {"log": ["check"]}


goto_ignored, goto_deleted = (partial(chain, Desk, check=f, act=lambda _: None) for f in (stop_by_goto, never_stop))


@wrap_model_call
def budget(request, handler):
    interrupt("Spend?")
    return handler(request)


def retrying(on_error):
    @wrap_model_call
    def retry(request, handler):
        try:
            return handler(request)
        except Exception as error:
            return on_error(error)

    return create_agent(on_words(), [], middleware=[retry, budget])


def let_it_pause(error):
    if isinstance(error, GraphBubbleUp):
        raise error
    return AIMessage(f"Failed: {error}")


swallows = partial(retrying, lambda error: AIMessage(f"Failed: {error}"))
pauses = partial(retrying, let_it_pause)
swallows_politely = partial(retrying, lambda error: AIMessage(f"Sorry, a {type(error).__name__}."))


def parse(state):
    return {"shown": "ok"} if state["text"].isdigit() else {"error": "not a number"}


def parse_and_reset(state):
    return {"error": None, **parse(state)}


def parser(node):
    builder = StateGraph(Desk).add_node("parse", node).add_node("book", never_stop).add_edge(START, "parse")
    route = lambda state: END if state.get("error") else "book"  # noqa: E731
    return builder.add_conditional_edges("parse", route, ["book", END]).compile()


keeps_the_error, resets_the_error = partial(parser, parse), partial(parser, parse_and_reset)


def sort_some(state):
    return {"label": "long"} if len(state["text"]) > 3 else {}


def show(state):
    return {"shown": f"Kind: {state['label']}"}


def show_or_blank(state):
    return {"shown": f"Kind: {state.get('label', '')}"}


label_unset, label_blank = (partial(chain, Desk, sort=sort_some, show=f) for f in (show, show_or_blank))


def looping(reflect):
    builder = StateGraph(Desk).add_node("search", lambda state: {"rounds": state["rounds"] + 1})
    builder.add_node("reflect", reflect).add_edge(START, "search").add_edge("search", "reflect")
    return builder.add_conditional_edges("reflect", lambda s: "search" if s["rounds"] < 3 else END).compile()


resets_its_count = partial(looping, lambda state: {"text": "more", "rounds": 0})
counts = partial(looping, lambda state: {"text": "more"})
jumps_its_count = partial(looping, lambda state: {"text": "more", "rounds": 99})


@tool
def find_flight() -> str:
    """Find a flight."""
    return "JB1"


def travel(handed_over):
    @tool
    def hand_over(runtime: ToolRuntime) -> Command:
        """Pass the traveller on."""
        return Command(goto="hotel", graph=Command.PARENT, update=handed_over(runtime))

    script = lambda messages: [("hand_over" if messages[-1].type == "tool" else "find_flight", {})]  # noqa: E731
    builder = StateGraph(MessagesState).add_node(
        "flight", create_agent(Scripted(script=script), [find_flight, hand_over])
    )
    return builder.add_node("hotel", create_agent(on_words(), [])).add_edge(START, "flight").compile()


def with_its_result(runtime):
    return {"messages": [*runtime.state["messages"], ToolMessage("Passed on.", tool_call_id=runtime.tool_call_id)]}


leaves_the_call_open = partial(travel, lambda runtime: {"messages": runtime.state["messages"]})
answers_the_call = partial(travel, with_its_result)
hands_over_nothing = partial(travel, lambda runtime: {})


def fanning(extra):
    builder = StateGraph(Desk).add_node("look", lambda sent: {"log": [f"{sent['word']} #{sent['number']}"]})
    send = lambda state: [Send("look", {"word": w, **extra(n)}) for n, w in enumerate(state["text"].split())]  # noqa: E731
    return builder.add_conditional_edges(START, send, ["look"]).compile()


sends_no_number = partial(fanning, lambda n: {})
sends_its_number = partial(fanning, lambda n: {"number": n})
sends_zero = partial(fanning, lambda n: {"number": 0})


def stay_on_the_page(state):
    return {"rounds": state["rounds"], "log": [state["rounds"]]}


def turn_the_page(state):
    return {"rounds": state["rounds"] + 1, "log": [state["rounds"]]}


def paging(pull):
    builder = StateGraph(Desk).add_node("pull", pull).add_edge(START, "pull")
    return builder.add_conditional_edges("pull", lambda state: "pull" if state["rounds"] < 3 else END).compile()


pages_on = partial(paging, turn_the_page)
pages_not = partial(paging, stay_on_the_page)


def wiping(update):
    load = lambda state: {"label": "Ann", "text": "late"}  # noqa: E731
    tell = lambda state: {"shown": f"{state['text'].lower()}, {state['label']}"}  # noqa: E731
    return chain(Desk, load=load, bump=update, tell=tell)


wipes_two = partial(wiping, lambda state: {"rounds": 2, "label": None, "text": None})
wipes_one = partial(wiping, lambda state: {"rounds": 2, "label": None})
wipes_none = partial(wiping, lambda state: {"rounds": 2})


def booking(merge):
    state = TypedDict("Stay", {"stay": Annotated[dict, merge], "shown": str})  # noqa: UP013
    upgrade = lambda state: {"stay": {"room": "suite"}}  # noqa: E731
    return chain(state, upgrade=upgrade, tell=lambda state: {"shown": state["stay"]["guest"]})


replaces_the_stay = partial(booking, lambda old, new: new)
merges_new_last = partial(booking, lambda old, new: {**old, **new})
merges_old_last = partial(booking, lambda old, new: {**new, **old})


def refunds(gate):
    model = on_words(refund=("refund", {}))
    return chain(MessagesState, agent=lambda state: {"messages": [model.invoke(state["messages"])]}, gate=gate)


def denial(state):
    return [ToolMessage("Denied.", tool_call_id=call["id"]) for call in state["messages"][-1].tool_calls]


tells_only = partial(refunds, lambda state: {"messages": [AIMessage("Ask a manager.")]})
denies_and_tells = partial(refunds, lambda state: {"messages": [*denial(state), AIMessage("Ask a manager.")]})
denies_only = partial(refunds, lambda state: {"messages": denial(state)})


class Summed(MessagesState):
    summary: str


def sum_up(state):
    text = Scripted(script=lambda messages: "").invoke(state["messages"]).text
    return {"summary": text, "messages": [RemoveMessage(id=one.id) for one in state["messages"][:-1]]}


loses_the_chat = partial(chain, Summed, sum_up=sum_up)


class Notes(TypedDict, total=False):
    topics: list
    found: list


class JoinedNotes(TypedDict, total=False):
    topics: list
    found: Annotated[list, operator.add]


def research(schema):
    builder = StateGraph(schema).add_node("look", lambda topic: {"found": [topic]})
    return builder.add_conditional_edges(START, lambda s: [Send("look", one) for one in s["topics"]]).compile()


overwrites, gathers = partial(research, Notes), partial(research, JoinedNotes)


def summarise(state):
    return {"text": Scripted(script=lambda messages: "Ok").invoke("Sum up").text, "log": ["a much longer line"]}


def show_summary(state):
    return {"shown": state["label"] + state["text"]}


guesses_wrong = partial(chain, Desk, summarise=summarise, show=show_summary)


def sum_up_in_a_word(state):
    return {"text": Scripted(script=lambda messages: "Ok").invoke("Sum up").text}


def put_a_label(state):
    return {"label": "new: "}


def routed(router):
    builder = StateGraph(Desk).add_node("summarise", sum_up_in_a_word).add_node("put_a_label", put_a_label)
    builder.add_node("show", show_summary).add_edge(START, "summarise").add_edge("put_a_label", "show")
    return builder.add_conditional_edges("summarise", router, ["put_a_label", "show"]).compile()


def straight_to_show(state):
    return "show"


def to_the_label_if_it_lacks(state):
    return "show" if "label" in state else "put_a_label"


skips_the_label, takes_the_label = partial(routed, straight_to_show), partial(routed, to_the_label_if_it_lacks)


TRAFFIC = {
    "pages_not": [{"rounds": 0}],
    "wipes_two": [{"text": "go"}],
    "replaces_the_stay": [{"stay": {"guest": "Ann", "room": "single"}}],
    "tells_only": [say("refund"), say("refund")],
    "sends_no_number": [{"text": "a b"}],
    "joins_early": [{"text": "go"}],
    "audits_twice": [{"text": "go"}, Command(resume="41")],
    "loses_its_bound": [{"text": text} for text in "abcd"],
    "goto_ignored": [{"text": "stop"}],
    "swallows": [say("hello")],
    "keeps_the_error": [{"text": "x"}, {"text": "2"}],
    "label_unset": [{"text": "hi"}],
    "resets_its_count": [{"rounds": 0}],
    "leaves_the_call_open": [say("A trip, please")],
}
