import json
from unittest.mock import Mock

import pytest
from forensics_ui.loaders.catalogue import safe_label

from forensics import Investigation
from forensics.runner import launcher
from tests.sources.servers import dev_project, dev_thread

KEY = "sk-proj-" + "a1B2c3D4" * 6


def test_a_projects_store_is_browsed_by_namespace(start, tmp_path):
    page = start(dev_project(tmp_path), at="store")
    assert "2 items" in page.text() and "veggie" in page.text()
    page.go(page.link("users.u-17.trips"))
    assert "東京" in page.text() and "veggie" not in page.text()


def test_a_store_that_is_kept_apart_can_be_named_and_is_masked(start, tmp_path):
    items = [{"namespace": ["users"], "key": "**login**", "value": {"note": f"use {KEY}"}}]
    (tmp_path / "items.json").write_text(json.dumps(items))
    page = start(at="store")
    assert "No long-term store here" in page.text()
    page.widget("text_input", "Open another store").set_value(str(tmp_path / "items.json"))
    assert "**login**" in page.settle().text() and KEY not in page.text()


def test_a_shared_server_opens_no_other_store(start, tmp_path):
    page = start("--shared", dev_project(tmp_path), at="store")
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


@pytest.mark.parametrize(
    ("location", "label"),
    [
        ("/srv/agent/memories.db", "memories.db"),
        ("postgresql://app:hunter2@127.0.0.1/memories", "postgresql://app@127.0.0.1/memories"),
        ("redis://:hunter2@x@127.0.0.1:6379/0?password=hunter2", "redis://127.0.0.1:6379/0"),
    ],
)
def test_a_store_is_named_without_its_folder_or_password(location, label):
    assert safe_label(location) == label


def test_expired_items_are_counted_and_can_be_shown(start, tmp_path):
    item = {"namespace": ["users"], "key": "coupon", "value": {}, "expires_at": "2020-01-01T00:00:00Z"}
    (tmp_path / "items.json").write_text(json.dumps([item]))
    page = start(f"--store={tmp_path / 'items.json'}", at="store")
    assert "1 expired item left out" in page.text() and "empty" not in page.text()
    assert "coupon" in page.go(page.link("Show expired")).text()
