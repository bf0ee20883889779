import json
from unittest.mock import Mock

from forensics import Investigation
from forensics.runner import launcher
from tests.sources.servers import dev_project, dev_thread

KEY = "sk-proj-" + "a1B2c3D4" * 6


def test_a_projects_store_is_browsed_by_namespace(start, tmp_path):
    page = start(dev_project(tmp_path)).go("store")
    assert "2 items" in page.text() and "veggie" in page.text()
    page.go(page.link("users.u-17.trips"))
    assert "東京" in page.text() and "veggie" not in page.text()


def test_a_store_that_is_kept_apart_can_be_named_and_is_masked(start, tmp_path):
    items = [{"namespace": ["users"], "key": "**login**", "value": {"note": f"use {KEY}"}}]
    (tmp_path / "items.json").write_text(json.dumps(items))
    page = start().go("store")
    assert "No long-term store here" in page.text()
    page.widget("text_input", "Open another store").set_value(str(tmp_path / "items.json"))
    assert "**login**" in page.settle().text() and KEY not in page.text()


def test_a_shared_server_opens_no_other_store(start, tmp_path):
    page = start("--shared", dev_project(tmp_path)).go("store")
    assert "veggie" in page.text()
    assert "Open another store" not in [box.label for box in page.app.text_input]


def test_a_projects_graphs_are_offered_and_not_loaded_unasked(start, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "_start", started := Mock(wraps=launcher._start))
    (tmp_path / "langgraph.json").write_text('{"graphs": {"desk": "./agent.py:graph"}}')
    (tmp_path / "agent.py").touch()
    page = start(dev_project(tmp_path))
    assert page.widget("button", "Use `desk`")
    page.go(f"verify?thread={dev_thread('error')}")
    assert not started.called
    page.widget("button", "Use `desk`").click().run()
    assert page.widget("text_input", "Candidate").value == f"{tmp_path / 'langgraph.json'}:desk"


def test_every_reading_page_works_on_a_langgraph_dev_project(start, tmp_path):
    project = dev_project(tmp_path)
    threads = Investigation(project).threads()
    dashboard = start(project)
    assert f"{len(threads)} threads" in dashboard.text("heading")
    longest = max(threads, key=lambda thread: thread.checkpoints).thread_id
    link = dashboard.go("threads?").link(longest)
    assert "Turn 1" in dashboard.go(link).text("timeline")
    for tab in ("State", "Messages", "Growth", "Keys", "Path"):
        assert "That did not work" not in dashboard.go(f"{link}&tab={tab}").text()
    assert "Fields that cost most" in dashboard.go("fields?").text()
