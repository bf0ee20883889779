"""A node whose model's reply was never stored cannot be tested, so only its code can show that it is the same."""

import runpy
from pathlib import Path

import pytest

from forensics import Investigation, ReplayOptions
from tests.databases import config, saver_at

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]

AGENT = """
import sys
from typing import TypedDict
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, StateGraph

model = FakeListChatModel(responses=["yes, 3"])

class State(TypedDict):
    question: str
    score: int

def rate(state):
    answer, bonus = model.invoke(state["question"]).content, 1
    if answer.startswith("yes"):
        return {"score": weigh(answer) + bonus}
    return {"score": 0}

def weigh(text):
    return int(text[-1])

graph = StateGraph(State).add_node(rate).add_edge(START, "rate").compile()
"""
PEEKING = AGENT.replace("int(text[-1])", "int(sys._getframe(1).f_locals.get('answer', '0')[-1])")


def outcome(old, new):
    Path("old.py").write_text(old)
    Path("new.py").write_text(new)
    with saver_at("runs.db") as saver:
        runpy.run_path("old.py")["graph"].copy({"checkpointer": saver}).invoke({"question": "Well?"}, config())
    found = Investigation("runs.db").impact(ReplayOptions(graph="new.py:graph", baseline="old.py:graph"))
    return found.threads[0].outcome, found.ok


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        (AGENT, AGENT.replace("answer", "said"), ("same", True)),
        (AGENT, AGENT.replace("answer", "said").replace("weigh(said)", "weigh(answer)"), ("unknown", False)),
        (AGENT, AGENT.replace("answer", "said").replace("+ bonus", "- bonus"), ("unknown", False)),
        (PEEKING, PEEKING.replace("answer", "said").replace("'said'", "'answer'"), ("unknown", False)),
    ],
    ids=["renamed", "one use missed", "and a sign changed", "a helper reads it by name"],
)
def test_only_a_rename_that_cannot_matter_is_the_same(tmp_path, monkeypatch, old, new, wanted):
    monkeypatch.chdir(tmp_path)
    assert outcome(old, new) == wanted
