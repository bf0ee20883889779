import operator
from typing import Annotated, Literal

from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from typing_extensions import TypedDict

from tests.checks.silent.kit import create_agent, faulty, healthy, wire
from tests.incidents.kit import on_words, result, say


class Job(TypedDict, total=False):
    big: bool
    items: list[int]
    log: Annotated[list[str], operator.add]


def ends_with(**logs):
    """Traffic that sends `big` to the bad thread or the second one, and checks which nodes ran."""

    def traffic(app):
        for number, (thread, expected) in enumerate(logs.items()):
            assert sorted(app.send(thread, {"big": bool(number)})["log"]) == sorted(expected.split())

    return traffic


@faulty("misrouted/starved-join", rows=True)
def either_or_into_a_list_edge():
    """langgraphjs#2666: a router picks one of the two nodes that the edge waits for."""
    builder = wire(Job, "post+courier>bill bill>thank")
    builder.add_conditional_edges(START, lambda job: "courier" if job["big"] else "post")
    return builder.compile(), ends_with(bad1="post", bad2="courier")


@faulty("misrouted/starved-join", rows=True)
def retry_reruns_one_branch():
    """langgraphjs#2685: the join fires once, and a retry goes back to only one of its branches."""
    builder = wire(Job, "start>text start>art text+art>review publish>file")
    again = lambda job: "art" if job["big"] and job["log"].count("art") < 2 else "publish"  # noqa: E731
    builder.add_conditional_edges("review", again)
    return builder.compile(), ends_with(ok="text art review publish file", bad="text art review art")


@faulty("misrouted/starved-join", rows=True)
def empty_fan_out_inside_a_subgraph():
    inner = wire(Job, "start>plan start>header page+header>bind")
    inner.add_conditional_edges("plan", lambda job: [Send("page", job) for _ in range(0 if job["big"] else 2)])
    outer = StateGraph(Job).add_node("print", inner.compile()).add_edge(START, "print")
    return outer.compile(), ends_with(ok="plan header page page bind", bad="plan header")


@healthy("misrouted/starved-join")
def join_gathers_over_two_turns():
    builder = wire(Job, "buyer+seller>close")
    builder.add_conditional_edges(START, lambda job: "seller" if job["big"] else "buyer")

    def traffic(app):
        app.send("sale", {"big": False})
        assert app.send("sale", {"big": True})["log"] == ["buyer", "seller", "close"]

    return builder.compile(), traffic


@healthy("misrouted/starved-join")
def join_bypassed_by_another_edge():
    builder = wire(Job, "quick+deep>report")
    builder.add_conditional_edges(START, lambda job: ["quick", "deep"] if job["big"] else ["quick"])
    builder.add_conditional_edges("quick", lambda job: END if job["big"] else "report")
    return builder.compile(), ends_with(small="quick report", large="quick deep report")


@healthy("misrouted/starved-join")
def join_waits_at_a_breakpoint():
    graph = wire(Job, "start>a start>b b>sign a+sign>close").compile(interrupt_before=["sign"])
    return graph, ends_with(waiting="a b")


@faulty("misrouted/early-join", rows=True)
def one_branch_has_an_extra_step():
    """langgraph#954."""
    builder = wire(Job, "start>flights start>hotels flights>offer visas>offer")
    builder.add_conditional_edges("hotels", lambda job: "visas" if job["big"] else "offer")
    return builder.compile(), ends_with(ok="flights hotels offer", bad="flights hotels offer visas offer")


@faulty("misrouted/early-join", rows=True)
def some_mapped_items_take_a_detour():
    """langgraph#2866, with the branches made by Send."""

    def scan(job):
        return Command(goto="retouch" if job["big"] else "collate", update={"log": ["scan"]})

    builder = wire(Job, "retouch>collate", scan)
    builder.add_conditional_edges(START, lambda job: [Send("scan", {"big": big}) for big in (False, job["big"])])
    return builder.compile(), ends_with(ok="scan scan collate", bad="scan scan collate retouch collate")


@faulty("misrouted/early-join", rows=True)
def a_list_edge_and_a_plain_edge_into_one_node():
    """langgraph#7727."""
    graph = wire(Job, "start>a start>b b>b2 a>total a+b2>total").compile()
    return graph, ends_with(bad="a b b2 total total")


@healthy("misrouted/early-join")
def a_loop_entered_from_two_branches():
    builder = wire(Job, "start>a start>b a+b>judge polish>judge")
    builder.add_conditional_edges("judge", lambda job: END if "polish" in job["log"] else "polish")
    return builder.compile(), ends_with(twice="a b judge polish judge")


@healthy("misrouted/early-join")
def uneven_branches_meet_at_a_deferred_node():
    graph = wire(Job, "start>a start>b b>b2 b2>b3 a>total b3>total", deferred=["total"]).compile()
    return graph, ends_with(once="a b b2 b3 total")


@healthy("misrouted/early-join")
def every_stage_reports_its_progress():
    graph = wire(Job, "start>cut cut>sew cut>progress sew>press sew>progress").compile()
    return graph, ends_with(shirt="cut sew progress press progress")


@faulty("misrouted/double-route")
def every_path_has_a_goto_and_the_old_edge_stayed():
    """langgraph#5829."""

    def triage(job) -> Command[Literal["escalate", "answer"]]:
        target = "escalate" if job["big"] else "answer"
        return Command(goto=target)

    builder = wire(Job, "start>triage triage>answer escalate>page", triage)
    return builder.compile(), ends_with(ok="answer", bad="answer escalate page")


@faulty("misrouted/double-route", threads=False)
def goto_end_does_not_stop_the_edge():
    """SHI-Labs/T2I-Copilot#3."""

    def screen(job):
        if job["big"]:
            return Command(goto=END, update={"log": ["blocked"]})
        return {"log": ["passed"]}

    return wire(Job, "start>screen screen>send", screen).compile(), ends_with(ok="passed send", bad="blocked send")


@faulty("misrouted/double-route")
def a_tool_hands_over_and_the_model_goes_on():
    @tool
    def to_person(runtime: ToolRuntime):
        """Hand over."""
        return Command(goto="person", update={"messages": [result(runtime, "handed over")]})

    model = on_words(human=("to_person", {}))
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([to_person]))
    builder.add_node("assistant", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("person", lambda state: {"messages": [AIMessage("Hello, a person here.")]})
    builder.add_edge(START, "assistant").add_edge("tools", "assistant")
    builder.add_conditional_edges("assistant", tools_condition)

    def traffic(app):
        app.send("ok", say("hello"))
        assert [m.type for m in app.send("bad", say("a human please"))["messages"]][-2:] == ["ai", "ai"]

    return builder.compile(), traffic


@faulty("misrouted/double-route")
def a_subgraph_hands_off_beside_its_edge():
    def vet(job):
        return Command(goto="refuse", graph=Command.PARENT) if job["big"] else {}

    builder = wire(Job, "accept>file refuse>file").add_node("intake", wire(Job, "start>vet", vet).compile())
    builder.add_edge(START, "intake").add_edge("intake", "accept")
    return builder.compile(), ends_with(ok="accept file", bad="accept refuse file")


@faulty("misrouted/double-route")
def a_goto_beside_a_router():
    def check(job):
        if job["big"]:
            return Command(goto="hold")
        return {"log": ["fine"]}

    builder = wire(Job, "start>check hold>file ship>file", check)
    builder.add_conditional_edges("check", lambda job: "ship")
    return builder.compile(), ends_with(ok="fine ship file", bad="hold ship file")


@faulty("misrouted/double-route")
def a_skip_ahead_makes_the_tail_run_twice():
    """langchain-ai/docs#1239, as it was reported."""

    def a(job):
        return Command(goto="c") if job["big"] else None

    return wire(Job, "start>a a>b b>c c>d", a).compile(), ends_with(ok="b c d", bad="b c c d d")


@healthy("misrouted/early-join")
def a_supervisor_hears_from_workers_of_unequal_length():
    def boss(job):
        return Command(goto=END if job["log"] else ["short", "long"], update={"log": ["boss"]})

    graph = wire(Job, "start>boss long>longer short+longer>boss", boss).compile()
    return graph, ends_with(round="boss short long longer boss")


@healthy("misrouted/early-join")
def a_loop_beside_a_join_runs_three_rounds():
    builder = wire(Job, "start>plan plan>a plan>b a>merge b>merge")
    builder.add_conditional_edges("merge", lambda job: "plan" if job["log"].count("merge") < 3 else END)
    return builder.compile(), ends_with(rounds="plan a b merge " * 3)


@healthy("misrouted/double-route")
def a_choice_beside_an_edge_that_always_runs():
    def sort(job):
        return Command(goto="freight" if job["big"] else "letter")

    builder = wire(Job, "start>sort sort>record freight>load letter>stamp", sort)
    return builder.compile(), ends_with(small="record letter stamp", large="record freight load")


@healthy("misrouted/double-route")
def optional_sends_beside_an_edge():
    def split(job):
        return Command(goto=[Send("part", job)]) if job["big"] else {}

    builder = wire(Job, "start>split split>index part>store", split)
    return builder.compile(), ends_with(small="index", large="index part store")


@healthy("misrouted/double-route")
def a_router_that_stands_back_for_a_goto():
    def check(job):
        return Command(goto="hold") if job["big"] else {"log": ["fine"]}

    builder = wire(Job, "start>check hold>file ship>file", check)
    builder.add_conditional_edges("check", lambda job: END if job["big"] else "ship")
    return builder.compile(), ends_with(small="fine ship file", large="hold file")


class Order(TypedDict, total=False):
    total: int
    vip: bool
    log: Annotated[list[str], operator.add]


class Totals(TypedDict, total=False):
    total: int


def _only_vips_skip(app):
    assert app.send("bad", {"total": 5, "vip": True})["log"] == ["queue", "serve"]


@faulty("missing-key/schema", key="vip", threads=False)
def a_router_inherits_its_nodes_narrow_state():
    """langgraph#2504."""

    def add_up(order: Totals):
        return {"total": order["total"] + 1}

    builder = wire(Order, "start>add_up queue>serve", add_up)
    builder.add_conditional_edges("add_up", lambda order: "serve" if order.get("vip") else "queue")
    return builder.compile(), _only_vips_skip


@faulty("missing-key/schema", key="vip", threads=False)
def a_router_narrows_its_own_state():
    """langgraph#2516."""

    def lane(order: Totals):
        return "serve" if order.get("vip") else "queue"

    return wire(Order, "queue>serve").add_conditional_edges(START, lane).compile(), _only_vips_skip


@healthy("missing-key/schema")
def a_router_widens_its_nodes_narrow_state():
    def add_up(order: Totals):
        return {"total": order["total"] + 1}

    def lane(order: Order):
        return "serve" if order.get("vip") else "queue"

    def traffic(app):
        assert app.send("vip", {"total": 5, "vip": True})["log"] == ["serve"]

    return wire(Order, "start>add_up queue>serve", add_up).add_conditional_edges("add_up", lane).compile(), traffic


@healthy("missing-key/mutation")
def a_list_extended_only_to_build_a_prompt():
    class Chat(MessagesState):
        answer: str

    model = on_words()

    def reply(state):
        prompt = state["messages"]
        prompt.append(AIMessage("Be brief."))
        return {"answer": model.invoke(prompt).text}

    def traffic(app):
        assert app.send("chat", say("hello"))["answer"] == "Noted: Be brief."

    return wire(Chat, "start>reply", reply).compile(), traffic


@healthy("misrouted/double-route")
def a_tool_that_returns_directly():
    @tool(return_direct=True)
    def hang_up(runtime: ToolRuntime):
        """End the call."""
        return Command(goto=END, update={"messages": [result(runtime, interrupt("Sure?"))]})

    def traffic(app):
        assert "__interrupt__" in app.send("call", say("bye"))

    return create_agent(on_words(bye=("hang_up", {})), [hang_up]), traffic
