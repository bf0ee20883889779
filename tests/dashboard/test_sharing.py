"""Shared mode, secrets, and the command that starts the server."""

import socket

import pytest
from click.testing import CliRunner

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
    dashboard = start("--shared", *flags)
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


def test_ui_reports_a_wrong_path_before_serving(ui):
    result, given = ui("missing.db")
    assert (result.exit_code, given) == (2, [])
    assert "There is no file missing.db" in result.stderr
