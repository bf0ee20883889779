import itertools
import logging
import operator
import sqlite3
import uuid
from decimal import Decimal
from typing import Annotated

from langchain.agents.middleware import after_model, wrap_tool_call
from langchain.tools import tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from typing_extensions import TypedDict

from tests.checks.silent.kit import create_agent, faulty, healthy, wire
from tests.incidents.kit import on_words, say, tool_loop


class Request(TypedDict, total=False):
    amount: int
    note: str
    status: str
    error: str
    log: Annotated[list[str], operator.add]


def never_pauses(sent):
    def traffic(app):
        assert "__interrupt__" not in app.send("bad", sent)

    return traffic


@faulty("broken-interrupt/swallowed", rows=True)
def a_node_saves_the_exception_as_its_error():
    def approve(request):
        try:
            return {"status": interrupt("Approve?")}
        except Exception as error:
            return {"error": repr(error)}

    return wire(Request, "start>approve approve>pay", approve).compile(), never_pauses({"amount": 5})


@faulty("broken-interrupt/swallowed", rows=True)
def a_tool_wraps_a_subagent_in_a_catch_all():
    """langgraph#8217, one level up."""

    def confirm(request):
        return {"status": interrupt({"question": "Delete it?"})}

    subagent = wire(Request, "start>confirm", confirm).compile()

    @tool
    def delete():
        """Delete the record."""
        try:
            return subagent.invoke({"amount": 1})["status"]
        except Exception as error:
            return f"The subagent could not finish: {error}"

    return create_agent(on_words(delete=("delete", {})), [delete]), never_pauses(say("delete it"))


@faulty("broken-interrupt/swallowed", threads=False)
def a_decorator_hides_the_error_text():
    def safely(function):
        def wrapper(request):
            try:
                return function(request)
            except Exception:
                logging.getLogger(__name__).debug("step failed")
                return {"status": "skipped"}

        wrapper.__name__ = function.__name__
        return wrapper

    @safely
    def approve(request):
        return {"status": interrupt("Approve?")}

    return wire(Request, "start>approve approve>pay", approve).compile(), never_pauses({"amount": 5})


@healthy("broken-interrupt/swallowed")
def a_wrapper_lets_the_interrupt_through():
    @tool
    def refund():
        """Refund, once someone agrees."""
        return interrupt("Refund?")

    @wrap_tool_call
    def soften(request, handler):
        try:
            return handler(request)
        except Exception as error:
            if isinstance(error, GraphBubbleUp):
                raise
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    def traffic(app):
        app.send("asked", say("refund"))
        assert app.resume("asked", "done")["messages"][-1].text == "Result: done"

    return create_agent(on_words(refund=("refund", {})), [refund], middleware=[soften]), traffic


@healthy("broken-interrupt/swallowed")
def a_search_tool_quotes_the_documentation():
    @tool
    def docs():
        """Search the documentation."""
        return "print(result['__interrupt__'])  # [Interrupt(value='Approve?', id='a0d9')]. It raises GraphInterrupt."

    def traffic(app):
        assert "Interrupt(value=" in app.send("reader", say("docs on pausing"))["messages"][-1].text

    return create_agent(on_words(docs=("docs", {})), [docs]), traffic


@healthy("broken-interrupt/swallowed")
def a_failed_test_run_quotes_an_interrupt():
    @tool
    def tests():
        """Run the tests."""
        return "FAILED test_pause.py - AssertionError: assert [Interrupt(value='ok?', id='9f1c')] == []"

    def traffic(app):
        assert "Interrupt(value=" in app.send("coder", say("tests please"))["messages"][-1].text

    return create_agent(on_words(tests=("tests", {})), [tests]), traffic


def resumed(sent, made, times, answers=("yes",)):
    """Traffic that pauses, answers, and counts the outside effects."""

    def traffic(app):
        thread = "bad" if times > 1 else "once"
        app.send(thread, sent)
        for answer in answers:
            app.resume(thread, answer)
        assert made() == times

    return traffic


@faulty("broken-interrupt/repeated-effect")
def a_row_is_inserted_before_the_question():
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.execute("CREATE TABLE claims (amount)")

    def file_claim(request):
        db.execute("INSERT INTO claims VALUES (?)", (request["amount"],))
        return {"status": interrupt("Approve?")}

    made = lambda: db.execute("SELECT count(*) FROM claims").fetchone()[0]  # noqa: E731
    return wire(Request, "start>file_claim", file_claim).compile(), resumed({"amount": 5}, made, 2)


@faulty("broken-interrupt/repeated-effect")
def a_sibling_tool_runs_again():
    """langgraph#3126: one ToolNode task runs both calls."""
    outbox = []

    @tool
    def email():
        """Send the notice."""
        outbox.append("notice")
        return "sent"

    @tool
    def cancel():
        """Cancel, once someone agrees."""
        return interrupt("Cancel?")

    model = on_words(email=("email", {}), cancel=("cancel", {}))
    assistant = lambda state: {"messages": [model.invoke(state["messages"])]}  # noqa: E731
    graph = tool_loop(MessagesState, assistant, ToolNode([email, cancel]))
    return graph, resumed(say("email them and cancel"), lambda: len(outbox), 2)


@faulty("broken-interrupt/repeated-effect", note=True)
def each_item_is_approved_and_then_done_in_one_loop():
    """rancher-ai-agent#136."""

    class Cluster:
        created = 0

        def create(self, name):
            self.created += 1

    cluster = Cluster()

    def apply(request):
        for name in ("pod", "service"):
            if interrupt(f"Create {name}?") == "yes":
                cluster.create(name)
        return {"status": "applied"}

    graph = wire(Request, "start>apply", apply).compile()
    return graph, resumed({"amount": 1}, lambda: cluster.created, 3, ("yes", "yes"))


@faulty("broken-interrupt/repeated-effect")
def the_parent_node_runs_again_for_its_subgraph():
    """langgraph#4796."""
    store = InMemoryStore()

    def ask(request):
        return {"status": interrupt("Go on?")}

    inner = wire(Request, "start>ask", ask).compile()

    def open_case(request):
        store.put(("cases",), str(uuid.uuid4()), {"amount": request["amount"]})
        return {"status": inner.invoke({"amount": 1})["status"]}

    graph = wire(Request, "start>open_case", open_case).compile()
    return graph, resumed({"amount": 5}, lambda: len(store.search(("cases",))), 2)


@faulty("broken-interrupt/repeated-effect")
def an_entrypoint_acts_outside_a_task():
    sent = []

    @entrypoint(checkpointer=InMemorySaver())
    def onboard(request):
        sent.append(request["amount"])
        return interrupt("Activate?")

    return onboard, resumed({"amount": 5}, lambda: len(sent), 2)


@faulty("broken-interrupt/repeated-effect")
def a_ticket_number_is_drawn_before_the_question():
    numbers = itertools.count()

    @tool
    def book():
        """Book a table, once someone agrees."""
        number = next(numbers)
        return f"{interrupt(f'Book as {number}?')} {number}"

    return create_agent(on_words(book=("book", {})), [book]), resumed(say("book"), lambda: next(numbers), 2)


@faulty("broken-interrupt/repeated-effect")
def a_hook_takes_stock_before_it_asks():
    stock = {"seats": 10}

    @after_model
    def hold_a_seat(state, runtime):
        stock["seats"] -= 1
        interrupt("Keep the seat?")

    return create_agent(on_words(), [], middleware=[hold_a_seat]), resumed(say("hi"), lambda: 10 - stock["seats"], 2)


@healthy("broken-interrupt/repeated-effect")
def the_effect_is_guarded_by_the_service():
    charged = []

    def charge(amount):
        if amount not in charged:
            charged.append(amount)

    def review(request):
        charge(request["amount"])
        return {"status": interrupt("Approve?")}

    return wire(Request, "start>review", review).compile(), resumed({"amount": 5}, lambda: len(charged), 1)


@healthy("broken-interrupt/repeated-effect")
def sums_and_a_cache_come_before_the_question():
    zero, paid = Decimal(0), []

    class Cache(dict):
        put = dict.__setitem__

    cache = Cache()

    def review(request):
        total, lines = zero, 0

        def count():
            nonlocal lines
            lines += 1

        count()
        total += request["amount"]
        cache.put("total", total)
        answer = interrupt(f"Approve {lines} line for {total}?")
        paid.append(total)
        return {"status": answer}

    return wire(Request, "start>review", review).compile(), resumed({"amount": 5}, lambda: len(paid), 1)


@healthy("broken-interrupt/repeated-effect")
def the_effect_is_in_a_task():
    sent = []

    @task
    def notify(amount):
        sent.append(amount)

    def review(request):
        notify(request["amount"]).result()
        return {"status": interrupt("Approve?")}

    return wire(Request, "start>review", review).compile(), resumed({"amount": 5}, lambda: len(sent), 1)


@healthy("broken-interrupt/repeated-effect")
def an_upsert_before_and_the_payment_after():
    drafts, paid = {}, []

    def review(request):
        if request["amount"] < 3:
            paid.append(request["amount"])
            return {"status": "paid"}
        drafts["claim"] = request["amount"]
        lines = ["Approve?"]
        lines.append(f"It is {request['amount']}.")
        while (answer := interrupt(" ".join(lines))) != "yes":
            lines.append("Say yes.")
        paid.append(request["amount"])
        return {"status": answer}

    graph = wire(Request, "start>review", review).compile()
    return graph, resumed({"amount": 5}, lambda: len(paid), 1, ("what?", "yes"))


def greet(request):
    return {"status": "greeted"}


def _intake(prepared):
    def prepare(request):
        prepared.append(1)
        return {"status": "prepared"}

    def ask(request):
        return {"status": interrupt("Which size?")}

    return wire(Request, "start>prepare prepare>ask", prepare, ask).compile()


def _edited_while_paused(prepared, times, edit):
    def traffic(app):
        thread = "bad" if times > 1 else "edited"
        app.send(thread, {"amount": 1})
        edit(app, thread)
        assert len(prepared) == times

    return traffic


def _update_the_parent(app, thread):
    app.graph.update_state(app.config(thread), {"note": "urgent"})
    app.resume(thread, "large")


@faulty("broken-interrupt/restarted", rows=True)
def the_parent_is_updated_before_the_resume():
    """langgraph#4748."""
    prepared = []
    builder = wire(Request, "start>greet", greet).add_node("intake", _intake(prepared)).add_edge("greet", "intake")
    return builder.compile(), _edited_while_paused(prepared, 2, _update_the_parent)


@faulty("broken-interrupt/restarted", rows=True)
def a_subgraph_at_a_breakpoint_is_given_its_answer_by_update():
    """langgraph#1222."""
    prepared = []

    def prepare(request):
        prepared.append(1)

    inner = wire(Request, "start>prepare prepare>finish", prepare).compile(interrupt_before=["finish"])

    def intake(request):
        return {"status": str(inner.invoke({"amount": 1}).get("log"))}

    def edit(app, thread):
        for note in ("first", "second"):
            app.graph.update_state(app.config(thread), {"note": note}, as_node="greet")
        app.send(thread, None)

    graph = wire(Request, "start>greet greet>intake", greet, intake).compile()
    return graph, _edited_while_paused(prepared, 2, edit)


@faulty("broken-interrupt/restarted")
def a_subgraph_keeps_no_checkpoints():
    """langgraph#4796, where the subgraph cannot remember how far it had got."""
    prepared = []
    inner = _intake(prepared).builder.compile(checkpointer=False)
    builder = StateGraph(Request).add_node("intake", inner).add_edge(START, "intake")
    return builder.compile(), _edited_while_paused(prepared, 2, lambda app, thread: app.resume(thread, "large"))


@faulty("broken-interrupt/restarted", rows=True)
def a_subagent_in_a_tool_is_restarted():
    prepared = []
    inner = _intake(prepared)

    @tool
    def order():
        """Take an order."""
        return inner.invoke({"amount": 1})["status"]

    def traffic(app):
        app.send("bad", say("order"))
        app.graph.update_state(app.config("bad"), {"messages": []}, as_node="model")
        app.resume("bad", "large")
        assert len(prepared) == 2

    return create_agent(on_words(order=("order", {})), [order]), traffic


@faulty("broken-interrupt/restarted", rows=True, note=True)
def the_answer_is_sent_as_a_new_input():
    """langgraph#1569."""
    prepared = []
    builder = StateGraph(Request).add_node("intake", _intake(prepared)).add_edge(START, "intake")

    def answer(app, thread):
        app.send(thread, {"note": "large"})
        app.resume(thread, "large")

    return builder.compile(), _edited_while_paused(prepared, 2, answer)


@healthy("broken-interrupt/restarted")
def the_subgraph_itself_is_updated():
    prepared = []
    builder = StateGraph(Request).add_node("intake", _intake(prepared)).add_edge(START, "intake")

    def edit(app, thread):
        inner = app.graph.get_state(app.config(thread), subgraphs=True).tasks[0].state.config
        app.graph.update_state(inner, {"note": "urgent"})
        app.resume(thread, "large")

    return builder.compile(), _edited_while_paused(prepared, 1, edit)


@healthy("broken-interrupt/restarted")
def the_update_travels_with_the_answer():
    prepared = []
    builder = StateGraph(Request).add_node("intake", _intake(prepared)).add_edge(START, "intake")
    edit = lambda app, thread: app.send(thread, Command(resume="large", update={"note": "urgent"}))  # noqa: E731
    return builder.compile(), _edited_while_paused(prepared, 1, edit)


@healthy("broken-interrupt/restarted")
def the_subgraph_finished_before_the_update():
    prepared = []
    builder = wire(Request, "start>greet", greet).add_node("intake", _intake(prepared)).add_edge("greet", "intake")

    def traffic(app):
        app.send("again", {"amount": 1})
        app.resume("again", "large")
        app.graph.update_state(app.config("again"), {"note": "one more"}, as_node="greet")
        app.send("again", None)
        assert len(prepared) == 2

    return builder.compile(), traffic
