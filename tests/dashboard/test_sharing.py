"""Shared mode, secrets, and the command that starts the server."""

import socket

import pytest
import streamlit as st
from click.testing import CliRunner
from forensics_ui.startup import came_through_proxy

from forensics.bundled import DASHBOARD, SAMPLE_DATABASE
from forensics.cli import commands
from tests.dashboard.stored import SAMPLE_SECRET

SECRET_STATE = "thread?thread=ticket-1040&tab=State"


def labels(dashboard):
    return {one.label for kind in ("text_input", "toggle", "button") for one in dashboard.app.get(kind)}


@pytest.mark.parametrize(
    ("flags", "address"), [(["--shared"], "127.0.0.1"), ([], "0.0.0.0"), ([], None), ([], "dashboard.example")]
)
def test_shared_mode_is_on_when_asked_for_or_configured_beyond_loopback(start, draft_database, flags, address):
    dashboard = start(draft_database, *flags, address=address)
    offered = " ".join(labels(dashboard))
    assert "Required keys" in offered
    assert not any(word in offered for word in ("Reveal", "Open another", "Graph", "Contract file", "Python"))
    assert dashboard.widget("selectbox", "Source").options == ["draft.db"]
    assert "Replay is off" in dashboard.go("verify?thread=draft").text()
    assert "Run" not in labels(dashboard)
    for link in ("impact?", "thread?thread=draft&tab=State&edit=1"):
        assert "Replay is off" in dashboard.go(link).text()
        assert "Run" not in labels(dashboard)
    for source in ("samples", SAMPLE_DATABASE):
        assert "not open here" in dashboard.go(f"threads?source={source}").text()


@pytest.mark.parametrize(
    ("headers", "url", "is_proxied"),
    [
        ({"Host": "localhost:8501", "Origin": "http://localhost:8501"}, "http://localhost:8501/thread", False),
        ({"Host": "[::1]:9000", "Origin": "http://[::1]:9000"}, None, False),
        ({"Host": "127.0.0.1:8501", "X-Forwarded-For": "127.0.0.1"}, None, True),
        ({"Host": "localhost", "Forwarded": "for=192.0.2.7"}, None, True),
        ({"Host": "localhost", "Authorization": "Basic b246Y2FsbA=="}, None, True),
        ({"Host": "forensics.example"}, None, True),
        ({"Host": "127.0.0.1:8501", "Origin": "https://forensics.example"}, None, True),
        ({"Host": "127.0.0.1:8501"}, "https://forensics.example/", True),
        ({"Host": "[::1"}, None, True),
    ],
)
def test_a_proxy_shows_in_a_header_or_in_the_servers_name(headers, url, is_proxied):
    assert came_through_proxy(headers, url) == is_proxied


def test_a_visitor_behind_a_proxy_cannot_open_what_the_operator_typed(start, draft_database, monkeypatch):
    operator = start(at="thread?")
    operator.widget("text_input", "Open another source").set_value(str(draft_database))
    assert "in draft.db" in operator.settle().text("heading")
    monkeypatch.setattr(type(st.context), "headers", {"Via": "1.1 proxy"})
    assert "not open here" in type(operator)().go("threads?source=draft.db").text()


def test_secrets_are_masked_until_revealed(start):
    dashboard = start(at=SECRET_STATE)
    assert "Authorization Bearer [" in dashboard.text()
    assert SAMPLE_SECRET not in dashboard.text()
    dashboard.widget("toggle", "Reveal").set_value(True)
    assert SAMPLE_SECRET in dashboard.settle().text()
    assert "Secrets are revealed" in dashboard.text()
    assert SAMPLE_SECRET not in type(dashboard)().go(SECRET_STATE).text()  # another session, with the same caches


@pytest.mark.parametrize(("flags", "shows"), [([], False), (["--allow-reveal"], True)])
def test_a_shared_server_reveals_only_if_its_operator_allows(start, flags, shows):
    dashboard = start("--shared", *flags, at="thread?")
    dashboard.app.session_state["reveal"] = True
    assert (SAMPLE_SECRET in dashboard.go(SECRET_STATE).text()) == shows


def test_a_shared_server_keeps_to_the_graph_that_it_was_given(start, draft_database):
    dashboard = start(draft_database, "--shared", "--allow-replay", "--graph=nowhere.py:graph")
    assert not any(label.startswith("Graph") for label in labels(dashboard))
    assert dashboard.go("verify?thread=draft").widget("text_input", "Candidate").disabled


def test_a_password_reaches_neither_a_page_nor_a_link(start):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        dashboard = start(f"postgresql://app:hunter2-hunter2@127.0.0.1:{closed.getsockname()[1]}/runs")
    assert "That did not work" in dashboard.text()
    assert dashboard.widget("selectbox", "Source").options == ["runs", "samples"]
    assert "hunter2" not in dashboard.text()


def test_a_secret_that_is_searched_for_stays_out_of_the_address(start):
    dashboard = start(at="threads?in=Message+text")
    dashboard.app.text_input(key="threads-q").set_value(f"Bearer {SAMPLE_SECRET}")
    assert "No thread matches" in dashboard.settle().text()
    assert SAMPLE_SECRET not in str(dashboard.app.query_params)


@pytest.fixture
def ui(monkeypatch):
    """Runs `forensics ui` with Streamlit replaced, and returns the result and what Streamlit was given."""
    given = []
    monkeypatch.setattr("streamlit.web.cli.main", lambda arguments, **_: given.extend(arguments))
    return lambda *arguments: (CliRunner().invoke(commands, ["ui", *arguments]), given)


def test_ui_serves_on_loopback_and_hands_its_options_to_the_app(ui):
    result, given = ui(str(SAMPLE_DATABASE), "--graph", "agent.py:graph", "--port", "8600")
    assert result.exit_code == 0
    assert given[:4] == ["run", str(DASHBOARD), "--server.address=127.0.0.1", "--server.port=8600"]
    assert given[given.index("--") + 1 :] == ["--graph=agent.py:graph", str(SAMPLE_DATABASE)]


@pytest.mark.parametrize("flags", [["--host", "0.0.0.0"], ["--allowed-host", "forensics.example"]])
def test_ui_is_shared_when_others_can_reach_it(ui, flags):
    _, given = ui(*flags)
    assert "--shared" in given
    assert f"--server.allowedHosts={flags[1]}" in given


@pytest.mark.parametrize("flags", [[], ["--store"]])
def test_ui_reports_a_wrong_path_before_serving(ui, flags):
    result, given = ui(*flags, "missing.db")
    assert (result.exit_code, given) == (2, [])
    assert "There is no file missing.db" in result.stderr
