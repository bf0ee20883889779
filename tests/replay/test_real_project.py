"""Replay against a project as users have it, each run in a freshly started interpreter."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from forensics import ForensicsError, Investigation, ReplayOptions
from tests.replay.pairs import approved
from tests.stacks import RELEASES, python_for

pytestmark = pytest.mark.slow

BROKEN = Path(__file__).with_name("shop.py").read_text()
FIXED = BROKEN.replace("STATE = MessagesState", "STATE = Shopper")


class Model(BaseHTTPRequestHandler):
    """Speaks OpenAI's protocol: calls one tool, then the other, then answers."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.requests += 1
        name = {1: "send_receipt", 3: "tax_rate"}.get(len(messages))
        calls = [
            {"id": f"call_{self.server.requests}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        ]
        message = {"role": "assistant", **({"content": None, "tool_calls": calls} if name else {"content": "Done."})}
        body = json.dumps(
            {"id": f"r{self.server.requests}", "model": "any", "choices": [{"index": 0, "message": message}]}
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


class Project:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    def record(self, python=sys.executable):
        (self.folder / "old.py").write_text(BROKEN)
        (self.folder / "shop.py").write_text(FIXED)
        subprocess.run([python, "-B", "old.py"], check=True, env={**os.environ, "OPENAI_API_KEY": "for-the-mock"})
        self.server.requests, self.stored = 0, (self.folder / "prod.db").read_bytes()

    def replay(self, graph="shop.py:graph", **options):
        # With writes allowed, the outbox shows whether the tool ran.
        result = Investigation("prod.db").replay("t", ReplayOptions(graph=graph, allow_writes=True, **options))
        assert (self.folder / "prod.db").read_bytes() == self.stored
        assert (self.folder / "outbox").read_text() == "sent\n", "the innocent tool ran again"
        assert self.server.requests == 0 or options.get("live_model")
        return result


@pytest.fixture
def project(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("SHOP_MODEL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SHOP_DB", str(tmp_path / "prod.db"))
        monkeypatch.setenv("SHOP_OUTBOX", str(tmp_path / "outbox"))
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.delenv(name, raising=False)
        yield Project(tmp_path, server)
        server.shutdown()


@pytest.mark.parametrize("stack", RELEASES)
def test_a_fix_is_confirmed_with_no_key_no_model_call_and_no_side_effect(stack, project):
    python = python_for(stack)
    project.record(python)
    result = approved(project.replay("shop:graph", baseline="old.py:builder", python=python))
    assert result.verdict == "confirmed", result.reason
    (failed,) = (call for call in result.baseline.calls if call.kind == "tool" and call.live)
    assert (failed.name, failed.state_keys) == ("tax_rate", ("messages",))
    assert 'region = state["region"]' in failed.traceback


def test_an_anthropic_client_is_served_too(project, monkeypatch):
    project.record()
    monkeypatch.setenv("SHOP_PROVIDER", "anthropic")
    Path("langgraph.json").write_text('{"dependencies": ["."], "graphs": {"shop": "./shop.py:graph"}}')
    assert project.replay("langgraph.json").verdict == "passes"


def test_a_release_that_lacks_what_replay_leans_on_is_refused(project, monkeypatch):
    project.record()
    Path("moved").mkdir()
    Path("moved/sitecustomize.py").write_text(
        "from langchain_core.tools import BaseTool; del BaseTool._to_args_and_kwargs"
    )
    monkeypatch.setenv("PYTHONPATH", "moved")
    with pytest.raises(ForensicsError, match=r"not supported: it has no BaseTool\._to_args_and_kwargs"):
        project.replay()


def test_the_baseline_from_git_is_the_committed_code(project):
    project.record()
    Path("shop.py").write_text(BROKEN)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "shop.py"], ["commit", "-qm", "Old"]):
        subprocess.run([*git, *command], check=True)
    Path("shop.py").write_text(FIXED)
    result = approved(project.replay(baseline_ref="HEAD"))
    assert result.verdict == "confirmed", result.reason
    assert result.plan.baseline_file.startswith("HEAD:shop.py")
    check = Investigation("prod.db").check
    then, now = (check(graph="shop.py:graph", graph_ref=ref).findings[0].fix for ref in ("HEAD", None))
    assert ("already takes" in then, "already takes" in now) == (False, True)


def test_a_key_read_before_a_refused_connection_counts_and_a_live_model_opens_no_door_for_tools(project, monkeypatch):
    project.record()
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-mock")
    with socket.create_server(("127.0.0.1", 0)) as service:
        service.setblocking(False)
        monkeypatch.setenv("SHOP_TAX_PORT", str(service.getsockname()[1]))
        result = project.replay(live_model=True)
        assert (result.verdict, project.server.requests) == ("passes", 2)
        assert "the replay blocked a connection" in str(result.not_tested)
        with pytest.raises(BlockingIOError):
            service.accept()
        assert "blocked" not in str(project.replay(allow_network=True, live_model=True).not_tested)
        service.accept()[0].close()
