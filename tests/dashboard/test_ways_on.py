"""No page misleads, ends in a dead end or loses what was typed. Under AppTest."""

import shutil
import threading

import pytest
from forensics_ui.loaders.check_inputs import keys_in, keys_text
from forensics_ui.loaders.jobs import Jobs, Question
from hypothesis import given, settings
from hypothesis import strategies as st

from forensics import Investigation
from forensics.bundled import SAMPLE_DATABASE
from tests.dashboard.stored import MISSPELLING_AGENT, Draft, record, record_draft


def test_growth_has_a_dot_only_where_the_field_changed_and_the_peak_opens_its_step(start):
    history = Investigation(SAMPLE_DATABASE).history("ticket-1030")
    dashboard = start(at="thread?thread=ticket-1030&tab=Growth")
    (dots,) = (one for one in dashboard.chart() if one.get("legendgroup") == "help_notes" and "customdata" in one)
    wrote = [checkpoint.id for checkpoint in history.main_line if checkpoint.written_by("help_notes")]
    assert dots["customdata"][-len(wrote) :] == wrote
    assert len(dots["customdata"]) <= len(wrote) + 1  # and where it first appears
    assert wrote[-1] in dashboard.link("step 94", "growth")


def test_an_absent_key_says_where_it_was_or_that_it_never_was(start, draft_database):
    dashboard = start(draft_database, at="thread?source=samples&thread=ticket-1038&tab=State&key=tenant_id")
    assert "It was never present in any checkpoint" in dashboard.text("state")
    assert "messages" in dashboard.go(dashboard.link("All keys")).text("state")
    first = Investigation(draft_database).history("draft").checkpoints[1]
    dashboard.go(f"thread?thread=draft&tab=State&key=later&checkpoint={first.id}")
    assert "It is first present later, at step 2" in dashboard.text("state")
    assert "now" in dashboard.go(dashboard.link("step 2", "state")).text("state")


def test_a_long_comparison_shows_its_newest_changes(start, tmp_path):
    add = {"add": lambda state: {"rows": [f"row-{state['text']}-{n}" for n in range(40)]}}
    path = record(tmp_path / "long.db", Draft, add, "long", {"text": "old", "rows": []}, {"text": "new"})
    first = Investigation(path).history("long").checkpoints[1]
    text = start(path, at=f"thread?thread=long&against={first.id}").text("changes")
    assert "The newest 60 of 81 changes" in text
    assert "rows[79] added by add at step 4 row-new-39" in text
    assert "row-old-0 " not in text


def test_a_search_that_finds_nothing_offers_the_stored_text(start):
    dashboard = start(at="threads?q=A-7312")
    assert "ticket-1042" in dashboard.go(dashboard.link("Search the stored text")).text("threads")
    assert "q=A-7312" in dashboard.go("thread?thread=A-7312").link("Search the stored text")


@pytest.mark.parametrize("typed", ["a_id b_id", "a_id,b_id", " a_id;\tb_id, ", '["a_id", "b_id"]', "`a_id` a_id b_id"])
def test_required_keys_are_split_however_they_are_typed(typed):
    assert keys_in(typed) == ("a_id", "b_id")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab ,;[`'", min_size=1), unique=True))
def test_required_keys_come_back_from_the_address(keys):
    assert keys_in(keys_text(keys)) == tuple(keys)


@pytest.mark.slow
def test_the_graph_and_keys_survive_a_reload_and_a_link_brings_no_code(start, tmp_path):
    agent, imported = tmp_path / "agent.py", "Checked against agent.py:graph"
    agent.write_text(MISSPELLING_AGENT)
    path = record_draft(tmp_path / "runs.db", words=40)
    dashboard = start(path)
    dashboard.widget("text_input", "Graph").set_value(f"{agent}:graph")
    dashboard.widget("text_input", "Required keys").set_value("region tenant")
    dashboard.widget("button", "Check again").click()
    address = dashboard.settle().address()
    assert "agent" not in address
    reloaded = type(dashboard)().go(f"./?{address}")
    assert f"{imported} as it is now, 2 required keys" in reloaded.text("heading")
    assert "checks=" in reloaded.link("Verify fix")
    for query in (address, f"checks={agent}:graph&graph={agent}:graph"):  # on a server that was never given it
        text = start(path, at=f"./?{query}").text()
        assert "that this server does not have" in text
        assert imported not in text


def test_a_link_waits_for_its_source_and_namesakes_are_told_apart(start, tmp_path):
    for folder in ("staging", "live"):
        (tmp_path / folder).mkdir()
        record_draft(tmp_path / folder / "runs.db", folder, words=40)
    dashboard = start(at="thread?source=runs.db&thread=live&tab=State")
    assert "not open here" in dashboard.text()
    dashboard.widget("text_input", "Open another source").set_value(str(tmp_path / "live/runs.db"))
    assert "Friday" in dashboard.settle().text("state")
    dashboard = start(tmp_path / "live/runs.db", tmp_path / "staging/runs.db")
    assert dashboard.widget("selectbox", "Source").options == ["live/runs.db", "staging/runs.db", "samples"]
    assert "in live/runs.db" in dashboard.text("heading")


def test_a_scan_can_be_cancelled_and_started_again(start, tmp_path, monkeypatch):
    real, release = Investigation.review, threading.Event()

    def slow(self, **options):
        while not release.wait(0.05):
            options["progress"](1, 2)
        return real(self, **options)

    monkeypatch.setattr(Investigation, "review", slow)
    dashboard = start(record_draft(tmp_path / "runs.db", words=40))
    dashboard.app.switch_page("forensics_ui/views/fields.py").run()
    dashboard.widget("button", "Cancel").click()
    assert "To start it again, press Refresh" in dashboard.settle().text()
    release.set()
    dashboard.widget("button", "Refresh").click()
    assert "Fields that cost most" in dashboard.settle().text()


@pytest.mark.slow
def test_the_review_compares_with_an_empty_side_in_words(start, tmp_path):
    dashboard = start(shutil.copy(SAMPLE_DATABASE, tmp_path / "desk.db"), at="fields?tab=Compare&split=2001-01-01")
    assert "The earlier side has no threads" in dashboard.text()
    assert "Upload it again" in dashboard.go("fields?tab=Compare&report=lost").text()


def test_a_scan_that_one_visitor_cancelled_starts_again_for_another():
    jobs, question = Jobs(), Question("source", "revision", "checks")
    first = jobs.start(question, lambda job: job.cancel.wait(120) and job.report(1, 2), "one")
    first.cancelled_by = "one"
    first.cancel.set()
    assert jobs.start(question, lambda _: "answer", "one") is first
    assert jobs.start(question, lambda _: "answer", "another").result(120) == "answer"
