"""Backs each row of docs/will-it-replay.md: recorded against a loopback provider, then replayed with no key."""

import asyncio
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from forensics import Investigation, ReplayOptions
from tests.conftest import ROOT
from tests.replay.provider import provider
from tests.stacks import python_for

pytestmark = pytest.mark.usefixtures("warm")

CODE = Path(__file__).with_name("constructs.py").read_text()
KEYS = {"OPENAI_API_KEY": "for-the-mock", "ANTHROPIC_API_KEY": "for-the-mock"}
BUILT = ["supervisor", "swarm", "deepagents"]
SERVED = ["summarization", "tool_selector", "edited_approval", "uuid_random_and_clock", "http_call", "embeddings"]
SERVED += ["long_term_store", "router_on_an_edge"]
LIVE = ["chat_completions", "responses_api", "responses_api_structured", "anthropic_structured", "forced_tool_choice"]
LIVE += ["stream", "astream_events", "router_in_a_node", "send_with_models", "tool_artifact", "stored_metadata"]
LIVE += ["own_messages", "functional_api"]
QUICK = ["router_in_a_node", "edited_approval", "http_call", "stream"]


def cases(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def made(result):
    """The differences that the code made, without the notices about what stood in for it."""
    return [one for one in result.differences if one.kind not in ("served", "reply")]


@pytest.fixture
def recorded(name, tmp_path, monkeypatch):
    """The recording, and options that compare the two versions. No replay may reach the provider."""
    old, new, database = tmp_path / "old.py", tmp_path / "new.py", str(tmp_path / "a.db")
    old.write_text(CODE)
    new.write_text(CODE.replace('SIGNATURE = "old"', 'SIGNATURE = "new"'))
    python = python_for("builders") if name in BUILT else None
    for key in KEYS:
        monkeypatch.delenv(key, raising=False)
    with provider() as server:
        monkeypatch.setenv("PROVIDER_URL", server.url)
        if python:
            subprocess.run([python, "-B", old, name, database], check=True, env={**os.environ, **KEYS})
        else:
            spec = importlib.util.spec_from_file_location("old", old)
            module = importlib.util.module_from_spec(spec)
            with mock.patch.dict(os.environ, KEYS):
                monkeypatch.setitem(sys.modules, "old", module)
                spec.loader.exec_module(module)
                asyncio.run(module.record(name, database))
        server.requests = 0
        yield Investigation(database), {"graph": f"{new}:{name}", "baseline": f"{old}:{name}", "python": python}
        assert server.requests == 0


@pytest.mark.parametrize("name", cases([*SERVED, *BUILT]))
def test_a_change_after_it_is_the_only_difference(name, recorded):
    investigation, versions = recorded
    result = investigation.replay("t", ReplayOptions(**versions))
    assert (result.baseline.stops, result.candidate.stops) == ((), ())
    assert {(one.path, one.before, one.after) for one in made(result)} == {("signed", "old", "new")}
    assert result.baseline.history.latest.values.keys() == result.recorded.latest.values.keys()


@pytest.mark.parametrize("name", cases(["deepagents", "summarization", "router_on_an_edge"]))
def test_it_comes_out_the_same_with_no_baseline(name, recorded):
    investigation, versions = recorded
    result = investigation.replay("t", ReplayOptions(graph=versions["baseline"], python=versions["python"]))
    assert "Nothing comes out otherwise" in result.reason, result.reason


@pytest.mark.parametrize("name", cases(LIVE))
def test_it_gives_the_recorded_result_when_its_node_really_runs(name, recorded):
    investigation, versions = recorded
    result = investigation.replay("t", ReplayOptions(**versions, live_nodes=["work"]))
    assert (result.baseline.stops, result.candidate.stops) == ((), ())
    assert {task.how for task in result.candidate.task_runs if task.node == "work"} == {"live"}
    assert {one.path.rpartition(".")[2] for one in made(result)} == {"signed"}
    then, now = (history.latest.values for history in (result.recorded, result.candidate.history))
    for key in ("topic", "found"):
        assert now.get(key) == then.get(key)
    assert [one["content"] for one in now.get("messages", ())] == [one["content"] for one in then.get("messages", ())]


def test_the_manual_names_exactly_the_constructs_that_are_tested():
    named = re.findall(r"<!-- (\w[\w ]*) -->", (ROOT / "docs/will-it-replay.md").read_text())
    assert sorted(" ".join(named).split()) == sorted([*SERVED, *BUILT, *LIVE])
