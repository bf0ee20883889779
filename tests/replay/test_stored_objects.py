"""Which of the classes that rows name a replay builds."""

import subprocess
import sys
from dataclasses import replace
from http import HTTPStatus

import pytest

from forensics import Investigation, ReplayOptions
from tests.replay.pairs import ASK, pair

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]


def test_an_error_from_a_class_that_the_replay_would_not_build_is_not_held_against_the_fix(record):
    investigation = record("naming_a_status_old", {**ASK, "log": [HTTPStatus.GONE]})
    result = investigation.replay("t", replace(pair("naming_a_status"), baseline=None))
    assert (result.verdict, "`http.HTTPStatus` as plain data" in result.reason) == ("inconclusive", True), result.reason


SHIPPING = """
from dataclasses import dataclass
from typing import TypedDict
from langgraph.graph import START, StateGraph

@dataclass
class Parcel:
    kg: int

class State(TypedDict, total=False):
    kg: int
    parcel: Parcel
    price: int
    # zone: int

def step(state):
    if "parcel" not in state:
        return {"parcel": Parcel(state["kg"])}
    return {"price": state["parcel"].kg * state["zone"]}

builder = StateGraph(State).add_node(step).add_edge(START, "step")

if __name__ == "__main__":
    from langgraph.checkpoint.sqlite import SqliteSaver
    import old as module
    with SqliteSaver.from_conn_string("a.db") as saver:
        graph = RECORDER.compile(checkpointer=saver)
        for sent in ({"kg": 2}, {"zone": 3}):
            graph.invoke(sent, {"configurable": {"thread_id": "t"}})
"""


@pytest.mark.parametrize("recorder", ["builder", "module.builder"], ids=["as a script", "as a module"])
def test_a_stored_object_gets_the_class_of_the_copy_under_test(recorder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = SHIPPING.replace("RECORDER", recorder)
    (tmp_path / "old.py").write_text(code)
    (tmp_path / "new.py").write_text(code.replace("# zone", "zone"))
    assert "KeyError: 'zone'" in subprocess.run([sys.executable, "old.py"], capture_output=True, text=True).stderr
    result = Investigation("a.db").replay("t", ReplayOptions(graph="new.py:builder", baseline="old.py:builder"))
    assert result.verdict == "confirmed", result.reason
    assert result.candidate.history.latest.values["price"] == 6
