"""A real `langgraph dev`: its API while it runs, and its files once it has stopped."""

import json
import subprocess

import httpx
import pytest
from click.testing import CliRunner

from forensics import ForensicsError, Investigation
from forensics.cli import commands
from forensics.sources import http, open_source
from tests.sources.servers import langgraph_dev

pytestmark = pytest.mark.slow

AGENT = """
from dataclasses import dataclass

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt

@dataclass
class Context:
    user_id: str

class State(MessagesState):
    tier: str
    approved: bool

def look_up(state: State, runtime: Runtime[Context]):
    return {"tier": runtime.store.get(("users", runtime.context.user_id), "profile").value["tier"]}

def approve(state: State):
    return {"approved": interrupt("Refund?") == "yes"}

def answer(state: State, runtime: Runtime[Context]):
    said = f"{runtime.context.user_id} is {state['teir']}" if state["approved"] else "No refund."
    return {"messages": [AIMessage(said)]}

builder = StateGraph(State, context_schema=Context).add_sequence([look_up, approve, answer])
graph = builder.add_edge(START, "look_up").compile()
"""


def make_project(folder):
    (folder / "agent.py").write_text(AGENT)
    (folder / "langgraph.json").write_text('{"dependencies": ["."], "graphs": {"desk": "./agent.py:graph"}}')
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)


def converse(server, answer):
    thread = server.post("/threads", json={}).json()["thread_id"]
    for sent in ({"input": {"messages": [["user", "A refund, please"]]}}, {"command": {"resume": answer}}):
        server.post(
            f"/threads/{thread}/runs/wait", json={"assistant_id": "desk", "context": {"user_id": "u-17"}, **sent}
        )
    return thread


def forensics(*arguments):
    return json.loads(CliRunner().invoke(commands, [*arguments, "--format=json"], catch_exceptions=False).stdout)


def verdicts(place, finding):
    code = "--graph=langgraph.json", "--baseline-ref=HEAD"
    answer = forensics("verify", place, finding["id"], *code, f"--store={place}")
    return {one["thread_id"]: one["verdict"] for one in answer["results"]}


def outline(place, thread):
    checkpoints = Investigation(place).history(thread).checkpoints
    return [
        (c.id, c.nodes, c.next, c.values.get("tier"), [(t.error, t.answers) for t in c.tasks if t.kind == "node"])
        for c in checkpoints
    ]


def test_an_agent_goes_from_check_to_a_confirmed_fix(tmp_path, monkeypatch):
    make_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(http, "PAGE", 2)
    with langgraph_dev(tmp_path) as url, httpx.Client(base_url=url, timeout=120, trust_env=False) as server:
        server.put("/store/items", json={"namespace": ["users", "u-17"], "key": "profile", "value": {"tier": "gold"}})
        failed, healthy = converse(server, "yes"), converse(server, "no")
        server.post("/threads", json={})  # made, and never run

        def contents():
            items = server.post("/store/items/search", json={"namespace_prefix": [], "refresh_ttl": False})
            return items.json(), server.post("/threads/search", json={}).json()

        before = contents()
        live = Investigation(url)
        assert {thread.thread_id: thread.status for thread in live.threads()} == {failed: "failed", healthy: "finished"}
        (told,) = forensics("check", url)["findings"]
        assert (told["check"], told["key"]) == ("missing-key", "tier")
        assert [item.value for item in live.store(namespace="users").items] == [{"tier": "gold"}]
        assert list(open_source(url).run_contexts(failed).values()) == [{"user_id": "u-17"}] * 2
        assert live.revision() == live.revision()
        through_the_api = outline(url, failed)
        (tmp_path / "agent.py").write_text(AGENT.replace("teir", "tier"))
        assert verdicts(url, told) == {failed: "confirmed", healthy: "passes"}
        assert contents() == before
        with pytest.raises(ForensicsError, match="saves them when it stops"):
            Investigation(".")

    assert Investigation(".").notices == ()
    assert outline(".", failed) == through_the_api
    (finding,) = forensics("check", ".")["findings"]
    assert finding["id"] == told["id"]
    assert verdicts(".", finding) == {failed: "confirmed", healthy: "passes"}
