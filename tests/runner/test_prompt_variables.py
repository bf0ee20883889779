"""A prompt takes from the state even those variables that it has a value of its own for."""

import runpy

import pytest

from forensics import Investigation
from tests.databases import run

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]

AGENT = """
from typing import TypedDict
from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import START, StateGraph

class State(TypedDict, total=False):
    question: str
    asked: str

prompt = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{question} Reply in {language}. It is {time}.")])
prompt = prompt.partial(language="English", time="noon")

def ask(state):
    return {"asked": prompt.invoke(state).to_string()}

builder = StateGraph(State).add_node(ask).add_edge(START, "ask")
graph = builder.compile()
"""


def test_dropping_one_is_a_warning_and_one_that_nobody_sends_is_no_finding(tmp_path):
    (code := tmp_path / "agent.py").write_text(AGENT)
    sent = {"question": "Well?", "language": "German", "history": [], "trace": "abc"}
    path = run(tmp_path / "runs.db", runpy.run_path(code)["builder"], sent)
    found = Investigation(path).check(graph=f"{code}:graph").findings
    assert {one.key: one.severity for one in found} == {"language": "warning", "history": "warning", "trace": "note"}
