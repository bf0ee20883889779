import json

import pytest

from forensics import ForensicsError, Investigation, Settings
from forensics.config.servers import Server
from forensics.sources import http_client, open_source
from forensics.sources.http_client import READING_ROUTES, Client
from forensics.sources.http_keys import login_for
from forensics.sources.server_url import ServerUrl
from tests.sources.servers import RecordedApi, dev_thread, serving

KEY = "lsv2-made-up-key"


def outline(history):
    def tasks(checkpoint):
        return [(t.id, t.name, t.error, t.interrupts, t.answers) for t in checkpoint.tasks if t.kind != "caller"]

    return [(c.id, c.parent_id, c.namespace, c.step, c.nodes, c.next, c.status, tasks(c)) for c in history.checkpoints]


@pytest.mark.parametrize(
    "name", ["error", "error-retried", "interrupt-waiting", "interrupt-resumed", "subgraph", "chat"]
)
def test_in_small_pages_it_tells_what_the_servers_files_tell(api, project, name):
    api.most, api.reports_storage = 3, False
    told, stored = (Investigation(place, reveal=True).history(dev_thread(name)) for place in (api.url, project))
    assert outline(told) == outline(stored)
    for ours, theirs in zip(told.checkpoints, stored.checkpoints, strict=True):
        assert {key: ours.values[key] for key in theirs.values} == theirs.values
    assert [c.input for c in told.main_line] == [c.input for c in stored.main_line]
    assert told.lacks >= {"writes"} and not stored.lacks


def test_it_finds_what_the_files_show_by_reading_routes_alone(api, project):
    api.most = 7
    investigation = Investigation(api.url)
    result, stored = investigation.check(), Investigation(project).check()
    assert len(investigation.threads()) == 22 and investigation.store().total == 2
    found = {(finding.check, finding.key, finding.threads) for finding in result.findings}
    assert ("missing-key", "card_token", (dev_thread("error"),)) in found
    assert found <= {(finding.check, finding.key, finding.threads) for finding in stored.findings}
    assert all(READING_ROUTES.fullmatch(f"{method} {route}") for method, route, *_ in api.requests)
    assert {body["refresh_ttl"] for _, route, body, _ in api.requests if "store" in route} == {False}


@pytest.mark.parametrize("request_line", ["POST /threads", f"DELETE /threads/{dev_thread('chat')}", "POST /runs/wait"])
def test_no_other_route_can_be_asked(api, request_line):
    with pytest.raises(ValueError, match="not a reading route"):
        Client(ServerUrl.parse(api.url), 5).ask(*request_line.split())
    assert api.requests == []


def test_a_second_scan_asks_only_for_threads_that_changed(api):
    investigation, chat = Investigation(api.url), dev_thread("chat")
    investigation.check()
    api.requests.clear()
    api.threads[chat]["updated_at"] = "2030-01-01T00:00:00+00:00"
    investigation.check()
    assert {route for _, route, *_ in api.requests if route.endswith("history")} == {f"/threads/{chat}/history"}


def test_the_key_comes_from_the_environment_and_is_never_shown(api, monkeypatch):
    api.key = KEY
    with pytest.raises(ForensicsError, match=r"wants a key \(403\). Set LANGGRAPH_API_KEY"):
        open_source(api.url)
    monkeypatch.setenv("LANGGRAPH_API_KEY", "lsv2-another-key")
    with pytest.raises(ForensicsError, match="refused the key in LANGGRAPH_API_KEY") as refusal:
        open_source(api.url)
    assert "another-key" not in str(refusal.value)
    monkeypatch.setenv("LANGGRAPH_API_KEY", f' "{KEY}"\n')
    assert len(open_source(f"{api.url}/docs").thread_ids()) == 22
    assert open_source(f"{api.url}/studio/?baseUrl={api.url}").label == api.url


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://desk-1a2b.us.langgraph.app", True),
        ("HTTPS://Desk.EU.LangGraph.app:443/docs", True),
        ("https://agents.example:443/desk/v2", True),
        ("http://desk.us.langgraph.app", False),
        ("https://desk.langgraph.app.example", False),
        ("https://desklanggraph.app", False),
        ("https://desk.langgraph.app@other.example", False),
        ("https://other.example/desk.langgraph.app", False),
        ("https://other.example#.langgraph.app", False),
        ("https://agents.example/desktop", False),
        ("https://agents.example:8443/desk", False),
        ("http://agents.example/desk", False),
        ("http://127.0.0.1:2024", False),
    ],
)
@pytest.mark.parametrize("variable", ["LANGSMITH_API_KEY", "LANGCHAIN_API_KEY", "LANGGRAPH_API_KEY"])
def test_a_langsmith_key_goes_only_to_langchain_or_where_the_settings_say(url, is_sent, variable):
    servers = [Server(url="https://agents.example/desk/", headers={"X-Api-Key": f"env:{variable}"})]
    login = login_for(ServerUrl.parse(url), servers, {variable: "lsv2_pt_made_up"})
    assert login.headers == ({"x-api-key": "lsv2_pt_made_up"} if is_sent else {})


def test_a_withheld_key_is_named_with_the_settings_that_send_it(api, monkeypatch, tmp_path):
    api.key = KEY
    monkeypatch.setenv("LANGSMITH_API_KEY", KEY)
    with pytest.raises(ForensicsError, match="LANGSMITH_API_KEY was not sent") as refusal:
        Investigation(api.url)
    assert KEY not in str([headers.items() for *_, headers in api.requests])
    advised = str(refusal.value).partition("\n")[2].replace(" }", ', x-auth-scheme = "langsmith-api-key" }')
    (tmp_path / "settings.toml").write_text(f"version = 1\n{advised}")
    api.requests.clear()
    assert Investigation(api.url, settings=tmp_path / "settings.toml").store().total == 2
    assert {headers["x-auth-scheme"] for *_, headers in api.requests} == {"langsmith-api-key"}
    monkeypatch.delenv("LANGSMITH_API_KEY")
    with pytest.raises(ForensicsError, match="LANGSMITH_API_KEY, which is not set"):
        Investigation(api.url, settings=tmp_path / "settings.toml")


def test_a_redirect_is_not_followed(api, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_API_KEY", KEY)
    with serving(other := RecordedApi()):
        api.first.append((307, {"location": f"{other.url}/threads/search"}, {}))
        with pytest.raises(ForensicsError, match=f"redirects to {other.url}"):
            open_source(api.url)
    assert other.requests == []


def test_it_waits_as_long_as_it_is_asked_to_but_not_past_the_timeout(api, monkeypatch):
    waits = []
    monkeypatch.setattr(http_client, "sleep", waits.append)
    api.first += [
        (429, {"retry-after": "7"}, {}),
        (429, {"retry-after": "Mon, 09 Mar 2020 14:30:00 GMT"}, {}),
        (429, {}, {}),
    ]
    open_source(api.url)
    assert waits == [7, 0, 2]
    api.first.append((429, {"retry-after": "3600"}, {}))
    with pytest.raises(ForensicsError, match=r"is busy \(429\), and asks to wait 3600 s"):
        open_source(api.url)


def test_a_thread_whose_graph_is_gone_is_skipped_and_said_to_be(api):
    del api.histories[dev_thread("error"), ""]
    ((thread, why),) = Investigation(api.url).check().skipped.items()
    assert thread == dev_thread("error") and "no longer be deployed" in why


def test_a_thread_whose_failed_node_is_gone_does_not_look_finished(api):
    api.histories[dev_thread("error"), ""][0] |= {"next": [], "tasks": []}
    latest = Investigation(api.url).history(dev_thread("error")).latest
    assert latest.status == "failed" and latest.tasks[0].error.startswith("KeyError(")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, {}, b"<html>"), "does not answer /threads/search as an Agent Server does"),
        ((404, {}, b"nothing"), "404: Not Found. Pass an Agent Server's URL"),
        ((200, {}, json.dumps([]).encode()), "has no threads"),
    ],
)
def test_another_kind_of_server_or_an_empty_one_is_refused(api, reply, said):
    api.first.append(reply)
    with pytest.raises(ForensicsError, match=said):
        open_source(api.url)


def test_silence_and_a_lost_connection_each_end_the_scan(api, relay):
    between = relay(api.url)
    investigation = Investigation(between.url, settings=Settings(statement_timeout_seconds=1))
    between.silent = True
    with pytest.raises(ForensicsError, match="timed out"):
        investigation.check()
    between.silent = False
    source = open_source(between.url)
    threads = source.read(source.thread_ids())
    next(threads)
    between.hang_up()
    with pytest.raises(ForensicsError, match="that the server is up"):
        list(threads)
