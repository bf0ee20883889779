"""A fault that only goes on is told from a few threads, with the result that counting all of them gives."""

import random
from datetime import timedelta

import pytest

from forensics import Investigation, Settings
from forensics.watch import repeats
from forensics.watch.state import StateFile
from forensics.watch.watcher import Watcher
from tests.watch.production import agent


def watcher(production, file):
    return Watcher(
        load_settings=Settings,
        open_source=lambda settings: Investigation(production.path),
        file=StateFile(file),
        show=lambda alert: None,
        now=lambda: production.time,
    )


def test_a_repeat_reads_only_the_failed_threads_and_the_latest(production, tmp_path, monkeypatch):
    watch, asked, read = watcher(production, tmp_path / "state.json"), set(), Investigation._activities
    for _ in range(3):
        production.run("bill")
        production.run("bill", 5, tenant="acme")
    production.run("bill")
    assert [alert.event for alert in watch.poll().alerts] == ["new"]
    # After four failures and nothing else, this many healthy threads would be a quiet spell.
    production.run("bill", 6, tenant="acme")
    production.run("bill")
    monkeypatch.setattr(Investigation, "timeline", None)
    monkeypatch.setattr(Investigation, "_activities", lambda self, ids: asked.update(ids) or read(self, ids))
    assert watch.poll().alerts == []
    assert len(asked) == 5 + 6


@pytest.mark.slow
def test_the_alerts_are_those_of_a_watch_that_counts_every_thread(production, tmp_path, monkeypatch):
    rng, events = random.Random(0), []
    quick, thorough = (watcher(production, tmp_path / name) for name in ("quick.json", "thorough.json"))
    for _ in range(20):
        production.time += timedelta(minutes=rng.choice([1, 30, 200]))
        for _ in range(rng.choice([0, 0, 1, 2, 4, 14])):
            production.run(rng.choice(["bill", "bill", "greet"]), tenant="acme", thread=f"old-{rng.randrange(40)}")
        production.run("bill", rng.choice([1, 1, 2]))
        alerts = quick.poll().alerts
        with monkeypatch.context() as patch:
            patch.setattr(repeats, "mere_repeats", lambda *given: {})
            assert thorough.poll().alerts == alerts
        assert quick._state.reported == thorough._state.reported
        events += [alert.event for alert in alerts]
    assert "returned" in events


def test_a_timeline_takes_the_check_s_word_for_what_has_changed(production, monkeypatch):
    production.run("bill", 2)
    production.timeline()
    production.run("bill", thread="t1", tenant="acme")
    production.run("bill", tenant="acme")
    with production.connection:  # an edit in place changes no mark
        edit = """CAST(replace(CAST(metadata AS TEXT), '"step"', '"release": "v1", "step"') AS BLOB)"""
        production.connection.execute(f"UPDATE checkpoints SET metadata = {edit} WHERE thread_id = 't2'")
    source = Investigation(production.path)
    checked = source.check()
    timeline = source.timeline(checked)
    assert (timeline.trend(checked.findings[0]).exposed, list(map(str, timeline.releases))) == (3, ["release=v1"])
    for method in ("read", "thread_ids", "thread_revisions", "all_thread_revisions"):
        monkeypatch.setattr(source._source, method, None)
    monkeypatch.setattr(source._source, "encrypted_sample", list)
    assert source.timeline(checked).releases == timeline.releases


def test_an_alert_counts_as_the_trend_does_and_names_the_release(production, tmp_path):
    production.deploy("v1", agent())
    production.run("bill", 3, tenant="acme")
    production.run("greet")
    production.deploy("v2", agent())
    production.run("bill", 2)
    (alert,) = watcher(production, tmp_path / "state.json").poll().alerts
    trend = production.timeline().trend(alert.id)
    assert (alert.exposed, alert.remark) == (trend.exposed, trend.remark)
    assert (alert.exposed, "0 of 3 exposed threads had it before" in alert.remark) == (5, True)
