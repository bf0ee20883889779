"""Deleting healthy threads never makes a fault look fixed, and a real outage still ends in `fixed`."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from unittest.mock import patch

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from forensics import Investigation
from tests.watch.production import agent
from tests.watch.test_rollout import two_graphs


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def site(request, production):
    if request.param == "sqlite":
        yield production
        return
    production.path = request.getfixturevalue("postgres")
    with PostgresSaver.from_conn_string(production.path) as production.saver:
        production.saver.setup()
        yield production


def serve(site, release, pattern, *, every=timedelta(hours=1), **metadata):
    """In the pattern, `x` is a thread that fails, and `.` is a healthy one."""
    site.deploy(release, agent())
    for mark in pattern:
        site.time += every
        site.run("bill", metadata=metadata, **({"tenant": "acme"} if mark == "." else {}))


def rollout(site, **how):
    timeline = site.timeline()
    return timeline.rollout(timeline.findings[0], release="release=v2", **how)


def prune(site, older_than=None):
    script = Investigation(site.path).plan_prune(older_than=older_than or site.time + timedelta(seconds=1)).script()
    if isinstance(site.saver, PostgresSaver):
        site.saver.conn.execute(script, prepare=False)
    else:
        site.connection.executescript(script)


@pytest.mark.parametrize("before", ["x....x....x..", "xxx.........."], ids=["scattered", "burst"])
def test_a_prune_of_every_healthy_thread_earns_no_fixed(site, before):
    serve(site, "v1", before)
    prune(site)
    serve(site, "v2", "....")
    found = rollout(site)
    assert (found.outcome, found.before.exposed, found.needed) == ("too-early", 3, 55)
    assert "leaves out 3 affected threads" in found.unproven[0]


def test_nor_does_a_restored_dump_after_traffic_has_slowed(production, tmp_path):
    serve(production, "v1", "x....x....x", every=timedelta(0))
    prune(production)
    serve(production, "v2", "....")
    production.path = tmp_path / "restored.db"
    with closing(sqlite3.connect(production.path)) as restored:
        restored.executescript("\n".join(production.connection.iterdump()))
    assert rollout(production).outcome == "too-early"


def test_nor_does_a_deletion_of_the_newest_rows_whose_pages_were_used_again(production):
    serve(production, "v1", "xxx......")
    prune(production)
    serve(production, "v2", "." * 8)
    assert production.connection.execute("PRAGMA freelist_count").fetchone() == (0,)
    assert rollout(production).outcome == "too-early"


def test_a_file_that_shows_no_deletion_needs_no_flag(production):
    serve(production, "v1", "xxxx")
    serve(production, "v2", "...")
    assert rollout(production).outcome == "fixed"


def test_a_healthy_thread_that_was_spared_does_not_hide_the_deletion_of_later_ones(production):
    serve(production, "v1", ".x....x....x")
    serve(production, "v2", "......")
    for number in {*range(3, 13)} - {7, 12}:
        production.saver.delete_thread(f"t{number}")
    assert (rollout(production).outcome, rollout(production, none_deleted=True).outcome) == ("too-early", "fixed")


def test_the_rate_is_taken_from_the_threads_that_retention_has_not_reached(production):
    serve(production, "v1", "x..x..x..x..x..")
    prune(production)
    serve(production, "v1", "..x..x")
    serve(production, "v2", ".....")
    assert (rollout(production).needed, rollout(production, none_deleted=True).outcome) == (14, "fixed")  # 2 of 6


def test_a_failed_thread_that_was_tried_again_is_as_old_as_its_fault(production):
    serve(production, "v1", "x..x..x..")
    prune(production)
    serve(production, "v2", "....")
    for thread in ("t1", "t4", "t7"):
        production.run("bill", thread=thread, tenant="acme")
    assert rollout(production).needed == 52


@pytest.mark.slow
def test_a_healthy_thread_that_was_spared_vouches_only_for_later_ones(site):
    serve(site, "v1", "x....x....x..")
    prune(site)
    serve(site, "v1", ".")
    serve(site, "v2", "......")
    assert rollout(site).outcome == "too-early"


@pytest.mark.slow
def test_another_graph_s_old_thread_vouches_for_nothing(site):
    site.deploy("v1", two_graphs()[1])
    site.run(claim={"amount": 1})
    serve(site, "v1", "x....x....x..")
    for number in {*range(2, 15)} - {2, 7, 12}:
        site.saver.delete_thread(f"t{number}")
    serve(site, "v2", ".......")
    assert rollout(site).outcome == "too-early"


@pytest.mark.slow
def test_an_entry_point_that_failed_only_long_ago_has_no_rate(production):
    serve(production, "v1", "x....x....x", assistant_id="email")
    prune(production)
    serve(production, "v1", ".xxxxx", assistant_id="web")
    serve(production, "v2", "...", assistant_id="email")
    serve(production, "v2", "......", assistant_id="web")
    entries = [(entry.name, entry.needed) for entry in rollout(production).entry_points]
    assert entries == [("assistant_id=email", 56), ("assistant_id=web", 0)]


@pytest.mark.slow
def test_an_outage_from_the_first_thread_on_takes_enough_threads_and_enough_time(production):
    production.connection.execute("VACUUM")  # so that the file cannot show that nothing was deleted
    serve(production, "v1", "xxxxxxxxxx")
    serve(production, "v2", "." * 59, every=timedelta(0))
    early = rollout(production)
    assert (early.outcome, early.needed) == ("too-early", 1)
    assert "one must run after 2026-03-03 04:" in early.reason
    assert rollout(production, none_deleted=True).outcome == "fixed"
    serve(production, "v2", ".", every=timedelta(hours=10))
    assert rollout(production).outcome == "fixed"


@pytest.mark.slow
def test_a_prune_of_threads_older_than_the_fault_changes_nothing(site):
    serve(site, "v1", ".....")
    prune(site)
    serve(site, "v1", ".xxxx")
    serve(site, "v2", "....", every=timedelta(0))
    assert (rollout(site).outcome, rollout(site).unproven) == ("fixed", ())


@pytest.mark.slow
def test_a_thread_that_prune_spares_for_its_paused_fork_vouches_for_nothing(site):
    site.deploy("v1", agent())
    site.run("approve", thread="forked", tenant="acme")
    first = list(site.graph.get_state_history({"configurable": {"thread_id": "forked"}}))[-1]
    with patch("langgraph.pregel._checkpoint.datetime", site):
        site.graph.invoke({"ask": "bill", "tenant": "acme"}, first.config)
    serve(site, "v1", "x....x....x..")
    prune(site)
    serve(site, "v2", ".......")
    assert Investigation(site.path).history("forked").latest.status == "finished"
    assert rollout(site).outcome == "too-early"
