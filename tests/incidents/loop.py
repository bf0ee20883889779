"""Steps or tool calls repeat without progress until the recursion limit."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph

from tests.incidents.kit import Call, Case, Scripted, chain, say, unless_reply, unless_value

fault = partial(Case, check="loop")

STARS = {"vega": "Vega is in Lyra"}


@tool("find_star")
def find_star_exact(name: str) -> str:
    """Look a star up."""
    return STARS.get(name, "no match, try again")


@tool
def find_star(name: str) -> str:
    """Look a star up."""
    return STARS.get(name.lower(), "no match, try again")


def search_until_found(messages):
    if messages[-1].type == "tool" and "try again" not in messages[-1].text:
        return messages[-1].text
    return [("find_star", {"name": messages[0].text})]


def planetarium(find, middleware):
    return create_agent(Scripted(script=search_until_found), [find], middleware=middleware)


planetarium_broken = partial(planetarium, find_star_exact, ())
planetarium_fixed = partial(planetarium, find_star, ())
planetarium_capped = partial(planetarium, find_star_exact, (ModelCallLimitMiddleware(run_limit=4),))
planetarium_hasty = partial(planetarium, find_star_exact, (ModelCallLimitMiddleware(run_limit=2),))
planetarium_curt = partial(planetarium, find_star_exact, (ModelCallLimitMiddleware(run_limit=1),))


class Sync(TypedDict):
    pages: int
    cursor: int
    done: bool
    attempts: int


def fetch_same_page(state):
    return {"done": state["cursor"] + 1 >= state["pages"]}


def fetch_with_cap(state):
    attempts = state.get("attempts", 0) + 1
    return {"attempts": attempts, "done": state["cursor"] + 1 >= state["pages"] or attempts >= 5}


def fetch_next_page(state):
    return {"cursor": state["cursor"] + 1, "done": state["cursor"] + 1 >= state["pages"]}


def more(state):
    return END if state["done"] else "fetch"


def contact_sync(fetch):
    pager = StateGraph(Sync).add_node("fetch", fetch).add_edge(START, "fetch")
    return chain(Sync, download=pager.add_conditional_edges("fetch", more, ["fetch", END]).compile())


sync_broken = partial(contact_sync, fetch_same_page)
sync_fixed = partial(contact_sync, fetch_next_page)
sync_capped = partial(contact_sync, fetch_with_cap)


@tool
def render_status(job: str, runtime: ToolRuntime) -> str:
    """Report how far a render has got."""
    polls = 1 + sum(m.type == "tool" for m in runtime.state["messages"])
    return f"{job} is {20 * polls}% done"


def poll_until_done(messages):
    return "The render is ready." if "100%" in messages[-1].text else [("render_status", {"job": "intro"})]


def render_farm():
    return create_agent(Scripted(script=poll_until_done), [render_status])


class Draft(MessagesState):
    loop_step: int


class CountedDraft(MessagesState):
    loop_step: Annotated[int, operator.add]


SUBMITTER = Scripted(script=lambda messages: [("Submit", {"title": "Tides"})])


def draft(state):
    return {"messages": [SUBMITTER.invoke(state["messages"])], "loop_step": 1}


def review(state):
    call = state["messages"][-1].tool_calls[0]
    return {"messages": [ToolMessage("Too short.", name="Submit", tool_call_id=call["id"], status="error")]}


def until_the_limit(state):
    return "draft" if state["loop_step"] < 6 else END


def give_up_at_once(state):
    return "draft" if state["loop_step"] < 0 else END


def editor(state, route):
    builder = StateGraph(state).add_sequence([draft, review]).add_edge(START, "draft")
    return builder.add_conditional_edges("review", route, ["draft", END]).compile()


editor_broken = partial(editor, Draft, until_the_limit)
editor_fixed = partial(editor, CountedDraft, until_the_limit)
editor_gives_up = partial(editor, Draft, give_up_at_once)

CASES = [
    fault(
        "editor-counter-without-reducer",
        "A node writes 1 to a counter that has lost its reducer, so the agent's own limit is never reached.",
        editor_broken,
        [Call("essay-1", say("Write about tides"))],
        unless_value("loop_step", {"essay-1": 6}),
        key="loop_step",
        failing=("essay-1",),
        fixed=editor_fixed,
        wrong=(editor_gives_up,),
    ),
    fault(
        "planetarium-same-call",
        "A case-sensitive tool tells the model to try again, and it does, with the same arguments.",
        planetarium_broken,
        [Call("dome-1", say("vega")), Call("dome-2", say("Vega"))],
        unless_reply({"dome-1": "Lyra", "dome-2": "Lyra"}),
        failing=("dome-2",),
        fixed=planetarium_fixed,
        wrong=(planetarium_capped, planetarium_hasty, planetarium_curt),
        live_model=True,
    ),
    fault(
        "contact-sync-stuck-cursor",
        "A paging subgraph never advances its cursor, so any account with a second page runs to the limit.",
        sync_broken,
        [Call("account-1", {"pages": 1, "cursor": 0}), Call("account-2", {"pages": 3, "cursor": 0})],
        unless_value("cursor", {"account-2": 3}),
        failing=("account-2",),
        fixed=sync_fixed,
        wrong=(sync_capped,),
    ),
    Case(
        "contact-sync-many-pages",
        "One node runs twenty times in a row and advances each time.",
        sync_fixed,
        [Call("account-1", {"pages": 20, "cursor": 0})],
        unless_value("cursor", {"account-1": 20}),
        resembles="loop",
    ),
    Case(
        "render-farm-polling",
        "One tool is called five times with the same arguments, and each result shows progress.",
        render_farm,
        [Call("render-1", say("Tell me when the intro is ready"))],
        unless_reply({"render-1": "ready"}),
        resembles="loop",
    ),
]
