import shutil
from pathlib import Path

from tests.databases import execute
from tests.watch.production import Production, agent

TIER, TENANT = "3b0c6183b5", "4bb715e800"


def test_a_card_leads_to_the_rollout_of_the_release_that_ended_the_fault(start):
    dashboard = start()
    assert "3 of 7 exposed threads" in dashboard.text("findings")
    dashboard.go(dashboard.link("Rollout", "findings"))
    assert dashboard.text("rollout").startswith("Fixed It affected 0 of 4 exposed threads")
    affected, others = dashboard.chart()
    assert (sum(affected["y"]), sum(others["y"])) == (3, 4)


def test_an_alert_s_link_leads_to_the_entry_point_that_still_fails(start):
    dashboard = start(at=f"rollout?finding={TENANT}")
    assert dashboard.text("rollout").startswith("Still happening")
    dashboard.go(dashboard.link("See each"))
    assert "channel=email 2 of 2 1 of 1 0 of 1 run still-happening" in dashboard.text("rollout")
    assert "thread=ticket-1057" in dashboard.link("ticket-1057")


def test_what_does_not_exist_is_answered_with_what_does(start):
    dashboard = start(at="rollout?finding=nothing")
    assert TIER in dashboard.link("missing-key / schema")
    assert "runs from 2026-03-09" in dashboard.go(f"rollout?finding={TIER}&release=2030-01-01").text("rollout")
    assert dashboard.go(f"rollout?finding={TIER}&release=2026-03-13").text("rollout").startswith("Fixed")


def test_the_reader_can_say_that_no_thread_was_deleted(start, tmp_path):
    production = Production(tmp_path / "runs.db")
    for release, sent in [("v1", {}), ("v2", {"tenant": "acme"})]:
        production.deploy(release, agent())
        production.run("bill", 3, **sent)
    production.connection.execute("VACUUM")
    dashboard = start(production.path)
    dashboard.go(dashboard.link("Rollout", "findings"))
    assert "add “No thread was deleted”" in dashboard.text("rollout")
    dashboard.widget("checkbox", "No thread was deleted").check()
    assert dashboard.settle().text("rollout").startswith("Fixed")


def test_it_opens_on_the_release_that_ended_the_fault_and_unread_threads_are_never_clean(start, tmp_path):
    production = Production(tmp_path / "runs.db")
    for release, sent in [("v1", {}), ("v2", {"tenant": "acme"}), ("v3", {"tenant": "acme"})]:
        production.deploy(release, agent())
        production.run("bill", 3, **sent)
    production.connection.close()
    dashboard = start(production.path)
    assert "0 of 6 exposed threads" in dashboard.go(dashboard.link("Rollout", "findings")).text("rollout")

    unread = Path(shutil.copy(production.path, tmp_path / "unread.db"))
    execute(unread, "DELETE FROM checkpoints WHERE thread_id < 't4'")
    execute(unread, "UPDATE checkpoints SET type = 'custom' WHERE thread_id = 't4'")
    assert "1 thread could not be checked" in start(unread).text("heading")
