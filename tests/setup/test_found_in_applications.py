"""Constructs that public applications use, and that must replay as recorded for `init` to pass."""

import pytest
from langgraph.types import Command

ASKS_TWICE = """
from langgraph.types import interrupt

class Form(TypedDict, total=False):
    answers: list

builder = StateGraph(Form).add_node("ask", lambda state: {"answers": [interrupt("Name?"), interrupt("Age?")]})
graph = builder.add_edge(START, "ask").compile()
"""
# As an extraction library does: it builds a graph of its own as the node runs, and that saves nothing.
EXTRACTS = """
from langchain_core.language_models.fake_chat_models import FakeListChatModel

class Form(TypedDict, total=False):
    job: str

def extract(state):
    model = FakeListChatModel(responses=["nurse"])
    inner = StateGraph(Form).add_node("ask", lambda _: {"job": model.invoke("Job?").text})
    return {"job": inner.add_edge(START, "ask").compile(checkpointer=False).invoke({})["job"][::-1]}

builder = StateGraph(Form).add_node(extract).add_edge(START, "extract")
graph = builder.compile()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "sent"),
    [(ASKS_TWICE, [{"answers": []}, Command(resume="Ann")]), (EXTRACTS, [{}])],
    ids=["asks", "extracts"],
)
def test_it_replays_as_recorded(project, agent, sent):
    project.write("agent.py", agent)
    for one in sent:
        project.record("agent.py", "t", one)
    found = project.ask("init", "runs.db")
    assert (found["problems"], found["graphs"][0]["as_recorded"]) == ([], 1)


REMEMBERS = """
from types import SimpleNamespace
from langgraph.config import get_store
from langgraph.store.base import BaseStore

class Form(TypedDict, total=False):
    job: str

index = SimpleNamespace(store={"store": "north"})

def shelf(store: str):
    return index.store["store"] + store

def search(state):
    return {"job": shelf("1")}

def by_name(state, *, store: BaseStore):
    return {}

def by_runtime(state, runtime):
    return {"job": str(runtime.store is None)} if not state["job"] else {}

def by_call(state):
    return {"job": str(get_store())} if not state["job"] else {}

builder = StateGraph(Form).add_sequence([search, by_name, by_runtime, by_call]).add_edge(START, "search")
graph = builder.compile()
"""


@pytest.mark.slow
def test_only_code_that_asks_for_the_long_term_store_is_said_to_use_it(project):
    project.write("agent.py", REMEMBERS)
    project.record("agent.py", "t", {})
    (note,) = [note for note in project.ask("init", "runs.db")["notes"] if "long-term store" in note]
    assert note.startswith("`by_name`, `by_runtime` and `by_call` may use")
