import textwrap
from pathlib import Path

import pytest

GRAPH = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    n: int

builder = StateGraph(State).add_node("step", lambda state: {"n": 1}).add_edge(START, "step")
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in a project that is the current folder. `{builder}` stands for a small graph."""
    monkeypatch.chdir(tmp_path)

    def write(name: str, text: str = "") -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n").replace("{builder}", GRAPH))
        return path

    return write
