"""A cause is named, and a warning given, only as far as the rows and the code bear it out."""

import runpy
from typing import TypedDict

import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool

from tests.incidents.kit import chain, on_words, say

PRICES = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class Order(TypedDict):
    item: str
    currency: str
    price: str

def quote(state):
    return {"price": state.get("currency", "EUR")}

graph = StateGraph(Order).add_node(quote).add_edge(START, "quote").compile()
"""


class Shop(AgentState, total=False):
    cart_id: str


class Desk(TypedDict, total=False):
    n: int
    kept: object


def shop(returned):
    @tool
    def open_cart():
        """Open a cart."""
        return returned

    @tool
    def checkout(runtime: ToolRuntime) -> str:
        """Pay."""
        return runtime.state["cart_id"]

    model = on_words(open=("open_cart", {}), pay=("checkout", {}))
    return create_agent(model, [open_cart, checkout], state_schema=Shop)


@pytest.mark.parametrize(
    ("returned", "cause", "begins"),
    [
        ({"cart_id": "c-1"}, "unknown", "`open_cart` returned `cart_id` only in its result"),
        ({"cart_id": "c-1", "items": set()}, "unknown", "`open_cart` returned `cart_id` only in its result"),
        ({"old": [{"cart_id": "c-0"}]}, "invocation", "The caller never sent `cart_id`"),
        ("Ask for a cart_id.", "invocation", "The caller never sent `cart_id`"),
    ],
    ids=["json", "not-json", "nested", "prose"],
)
def test_the_caller_alone_is_not_blamed_for_a_key_that_a_tool_returned(app, returned, cause, begins):
    graph = shop(returned)
    app.send(graph, say("pay", cart_id="c-web"), thread="web")
    app.send(graph, say("open"))
    app.fail(graph, say("pay"))
    (found,) = app.source.check().findings
    assert (found.cause, found.threads) == (cause, ("t",)) and found.summary.startswith(begins)


def prices(app, tmp_path, inputs):
    (code := tmp_path / "prices.py").write_text(PRICES)
    graph = runpy.run_path(code)["graph"]
    for number, sent in enumerate(inputs):
        app.send(graph, {"item": "tea", **sent}, thread=f"t{number}")
    return [(one.severity, one.key) for one in app.source.check(graph=f"{code}:graph").findings]


@pytest.mark.slow
@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize("senders", [0, 1])
def test_a_default_for_a_required_key_is_a_warning_however_few_callers_send_it(app, tmp_path, senders):
    assert prices(app, tmp_path, [{"currency": "GBP"}] * senders + [{}] * 2) == [("warning", "currency")]


def test_a_large_result_is_a_note_until_a_thread_goes_on_with_it(app):
    graph = chain(Desk, bind=lambda state: {"kept": "word " * state["n"]})
    app.send(graph, {"n": 6000}, thread="one")
    assert app.found() == ["note oversized-value"]
    app.send(graph, {"n": 6000}, {"n": 1}, thread="two")
    (found,) = app.source.check().findings
    assert (found.severity, sorted(found.threads)) == ("warning", ["one", "two"])


def test_a_very_large_result_is_a_warning(app):
    app.send(chain(Desk, bind=lambda state: {"kept": "word " * 30_000}), {"n": 1})
    assert app.found() == ["warning oversized-value"]


def add(state):
    return {"kept": [*state.get("kept", []), f"event {state['n']}"]}


def start_again(state):
    return {"kept": ["digest"]} if state["n"] == 3 else {}


@pytest.mark.parametrize(
    "nodes",
    [{"log": lambda state: start_again(state) or add(state)}, {"log": add, "close": start_again}],
    ids=["by-its-own-writer", "by-another"],
)
def test_a_growing_list_that_is_replaced_is_a_warning(app, nodes):
    app.send(chain(Desk, **nodes), *({"n": n} for n in range(4)))
    assert app.found() == ["warning overwritten-list"]
