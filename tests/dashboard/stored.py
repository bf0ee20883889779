"""Databases for the dashboard's tests, written by real graphs through the real saver."""

import json
import operator
import sqlite3
import threading
from contextlib import closing, suppress
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Send

# Each would fetch /planted.png from the dashboard's own server, or make a link, if it were rendered.
MARKUP = '**bold** ![x](/planted.png) <img src=/planted.png> <a href="/planted.png">x</a> [x](/planted.png)'
HOSTILE_KEY = '=k` ![x](/planted.png) <a href="/planted.png">x</a>'
HOSTILE_NODE = 'n" ![x](/planted.png) <img src=/planted.png> \\'
HOSTILE_THREAD = "=1+1 & ![x](/planted.png) <img src=/planted.png>#?"
SAMPLE_SECRET = "not-a-real-token-4f9c2e71b8d05a36"


def record(path, schema, nodes, thread, *inputs):
    """Run the nodes in a row, once for each input. A KeyError is left in the database."""
    builder = StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        graph = builder.compile(checkpointer=SqliteSaver(connection))
        for given in inputs:
            with suppress(KeyError):
                graph.invoke(given, {"configurable": {"thread_id": thread, "note": MARKUP}}, durability="sync")
    return path


def record_hostile(path):
    schema = TypedDict("Hostile", {"messages": Annotated[list, add_messages], HOSTILE_KEY: str})

    def write(state):
        call = {"name": MARKUP, "args": {MARKUP: MARKUP}, "id": "c1"}
        image = {"type": "image_url", "image_url": {"url": "/planted.png"}}
        replies = [AIMessage(MARKUP, tool_calls=[call]), ToolMessage(MARKUP, tool_call_id="c1"), HumanMessage([image])]
        return {"messages": replies, HOSTILE_KEY: MARKUP}

    nodes = {HOSTILE_NODE: write, "read": lambda state: state[MARKUP]}
    return record(path, schema, nodes, HOSTILE_THREAD, {"messages": [("user", MARKUP)], MARKUP: MARKUP})


class Draft(TypedDict, total=False):
    text: str
    nothing: None
    blank: list
    later: str
    rows: Annotated[list, operator.add]


def record_draft(path, thread="draft", words=400_000):
    """A text of megabytes with one word edited, beside a None, an empty list and a key that comes late."""
    half = "lorem " * (words // 2)
    nodes = {
        "write": lambda _: {"text": f"{half}Tuesday {half}", "rows": [{"n": n} for n in range(words // 20)]},
        "edit": lambda state: {"text": state["text"].replace("Tuesday", "Friday"), "later": "now"},
    }
    return record(path, Draft, nodes, thread, {"nothing": None, "blank": []})


# Two parallel nodes write one key. Run as a script, it records the clash in the database that it is given.
CLASHING_AGENT = """
import operator, sys
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, StateGraph

class Loan(TypedDict, total=False):
    amount: int
    flags: list
    decision: str

graph = StateGraph(Loan)
graph.add_node("fraud", lambda state: {"flags": ["address"]}).add_edge(START, "fraud")
graph.add_node("income", lambda state: {"flags": ["income"]}).add_edge(START, "income")
graph.add_node("decide", lambda state: {"decision": "refer"}).add_edge(["fraud", "income"], "decide")

if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver, suppress(InvalidUpdateError):
        graph.compile(saver).invoke({"amount": 5}, {"configurable": {"thread_id": "loan"}}, durability="sync")
"""

MISSPELLING_AGENT = """
from typing import TypedDict

from langgraph.graph import START, StateGraph

class Draft(TypedDict, total=False):
    text: str
    later: str

def write(state):
    return {"latter": "now"}

graph = StateGraph(Draft).add_node(write).add_edge(START, "write")
"""


class Research(TypedDict, total=False):
    topic: str
    stage: str
    notes: Annotated[list, operator.add]


class Topic(TypedDict, total=False):
    subject: str
    notes: Annotated[list, operator.add]


def record_research(path):
    """`fanned` runs one subgraph three times side by side. `retried` failed and went on, and `broken` did not."""
    in_step, failures = threading.Barrier(3), ["retried", "broken"]

    def search(state):
        in_step.wait(60)  # so that the runs' checkpoints interleave
        return {"notes": [state["subject"]]}

    def finish(state):
        if state["topic"] in failures:
            failures.remove(state["topic"])
            raise TimeoutError("The archive did not answer")
        return {"stage": "done"}

    worker = StateGraph(Topic).add_sequence([search, ("read", lambda _: {})]).add_edge(START, "search").compile()
    builder = StateGraph(Research).add_node("plan", lambda _: {"stage": "planned"}).add_edge(START, "plan")
    builder.add_node("research", worker).add_node(finish).add_edge("research", "finish")
    builder.add_conditional_edges(
        "plan", lambda _: [Send("research", {"subject": one}) for one in ("tea", "oil", "tin")]
    )
    with SqliteSaver.from_conn_string(str(path)) as saver:
        for thread, given in [(one, {"topic": one}) for one in ("fanned", *failures)] + [("retried", None)]:
            with suppress(TimeoutError):
                builder.compile(saver).invoke(given, {"configurable": {"thread_id": thread}}, durability="sync")
    return path


def write_memories(path):
    """A store with a quoted phrase in the middle of an item that is too long for its row."""
    letter = f'{"filler " * 9000}she said "keep the receipt" twice {"padding " * 9000}'
    items = [
        {"namespace": ["users", "u-1"], "key": key, "value": {"text": text}}
        for key, text in (("letter", letter), ("note", "keep the receipt"))
    ]
    path.write_text(json.dumps(items))
    return path
