"""We read what each LangGraph release itself reads from the database that it wrote."""

import pytest

from forensics import Investigation
from forensics.core.values import to_json
from tests.databases import AES_KEY, expected, restore, unpack

SQLITE = ["py-0.1", "py-0.2.14", "py-0.2.76", "py-0.4.5", "py-1.0.5", "py-1.3.6", "py-1.3.6-encrypted", "js-1.7.5"]
SQLITE += ["deepagents-0.7.32"]
POSTGRES = ["pg-0.2.76", "pg-1.3.6", "pg-1.3.6-shallow", "pg-js-1.0.7", "pg-js-1.7.5"]


def assert_agrees(investigation, release):
    stores_edges = not any(old in release for old in ("-0.1", "-0.2."))
    threads = expected(release)
    counts = {thread: sum(map(len, spaces.values())) for thread, spaces in threads.items()}
    assert {thread.thread_id: thread.checkpoints for thread in investigation.threads()} == counts
    for thread, spaces in threads.items():
        history = investigation.history(thread)
        for want in (checkpoint for checkpoints in spaces.values() for checkpoint in checkpoints):
            got = history.checkpoint(want["checkpoint_id"])
            assert (got.parent_id, got.step, got.source) == (want["parent_id"], want["step"], want["source"])
            assert sorted(got.inferred) == want["rebuilt_keys"] or "ephemeral" in thread or not stores_edges
            if stores_edges:
                assert sorted(got.next) == sorted(want["next"])
                named = {task.id: (task.name, bool(task.error)) for task in got.tasks}
                assert all(named[task["id"]] == (task["name"], bool(task["error"])) for task in want["tasks"])
            # The library shows a resuming caller's update as already applied, and `last_two` cannot be guessed.
            resumed = any(task["interrupts"] and task["result_keys"] for task in want["tasks"])
            for key in () if resumed else want["values"].keys() - {*want["default_keys"], "last_two"}:
                assert to_json(got.values[key]) == want["values"][key], (thread, want["step"], key)
            for key, messages in want["messages"].items():
                assert [[m["type"], m["id"], m["content"]] for m in got.values[key]] == messages


@pytest.mark.parametrize("release", SQLITE)
def test_sqlite_reads_as_its_writer_reads_it_and_is_left_alone(release, tmp_path, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY)
    path = unpack(release, tmp_path)
    before = path.read_bytes()
    investigation = Investigation(path, reveal=True)
    assert_agrees(investigation, release)
    assert investigation.check().skipped == {}
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("release", POSTGRES)
def test_postgres_reads_as_its_writer_reads_it(release, postgres):
    investigation = Investigation(restore(release, postgres), reveal=True)
    assert_agrees(investigation, release)
    assert investigation.check().skipped == {}
    # The listing fetches only what tells the status, and must agree with the whole history.
    assert all(t.status == investigation.history(t.thread_id).latest.status for t in investigation.threads())


@pytest.fixture(params=["py-1.0.5", "py-1.3.6"])
def recent(request, tmp_path):
    """With and without `task_path`."""
    return Investigation(unpack(request.param, tmp_path))


def test_statuses(recent):
    statuses = {thread.thread_id: thread.status for thread in recent.threads()}
    wanted = {"error": "failed", "error-retried": "finished", "interrupt-waiting": "waiting"}
    wanted |= {"interrupt-resumed": "finished", "breakpoint": "unfinished", "recursion-limit": "unfinished"}
    assert statuses.items() >= wanted.items()


def test_a_recovered_error_is_kept_but_does_not_stand(recent):
    for thread, recovered in (("error", False), ("error-retried", True)):
        (task,) = (t for c in recent.history(thread).checkpoints for t in c.tasks if t.error)
        assert (task.name, task.error, task.recovered) == ("charge", "KeyError('card_token')", recovered)
    assert [f.threads for f in recent.check().findings if f.key == "card_token"] == [("error",)]


def test_a_finished_sibling_of_a_failed_task_has_pending_writes(recent):
    (email,) = (task for task in recent.history("error").latest.tasks if task.finished)
    assert [(write.key, write.value) for write in email.writes] == [("log", ["email"])]


def test_an_interrupt_shows_with_its_answer(recent):
    (task,) = (t for c in recent.history("interrupt-resumed").checkpoints for t in c.tasks if t.interrupts)
    assert (task.name, task.interrupts, task.answers) == ("approve", [{"question": "Pay 120 €?"}], ["yes"])


def test_subgraphs_hang_under_the_task_that_ran_them(recent):
    deepest = max(recent.history("subgraph").checkpoints, key=lambda checkpoint: len(checkpoint.namespace))
    assert deepest.graph_path == "research|verify"
    assert (deepest.outer.next, deepest.root.next) == (("verify",), ("research",))


def test_a_fork_is_a_tree_and_only_one_branch_is_current(recent):
    history = recent.history("fork")
    assert max(len(history.children(checkpoint)) for checkpoint in history.checkpoints) == 3
    assert [c.label for c in history.main_line] == ["input", "__start__", "outline", "update_state", "draft"]


def test_each_parallel_item_is_credited_to_its_own_node(recent):
    step = next(c for c in recent.history("fanout").checkpoints if "review" in c.nodes)
    changes = recent.diff("fanout", to_id=step.id).changes
    assert {c.after: c.nodes for c in changes} == {
        "quote rail": ("quote",),
        "review hotel": ("review",),
        "quote air": ("quote",),
    }


@pytest.mark.parametrize("release", ["py-0.2.14", "py-1.3.6"])
def test_typed_values_are_readable_in_json_and_in_msgpack(release, tmp_path):
    values = Investigation(unpack(release, tmp_path)).history("types").latest.values
    shown = {key: values[key]["value"] for key in ("day", "layover", "booking", "receipt", "cabin", "price")}
    assert shown == {
        "day": "2025-03-04",
        "layover": "2:00:05",
        "booking": "12345678-1234-5678-1234-567812345678",
        "receipt": "receipts/march.pdf",
        "cabin": "economy",
        "price": "999.99",
    }
    assert (values["traveller"]["__type__"], values["ticket"]) == ("travel_agent_models.Traveller", b"\x00\xff\x89PNG")


def test_a_reducer_that_cannot_be_guessed_is_admitted(tmp_path):
    (notice,) = Investigation(unpack("py-1.3.6", tmp_path)).history("delta").notices
    assert notice.startswith("`last_two` has a reducer that we cannot guess")


def test_a_format_without_edges_admits_that_finished_may_mean_paused(tmp_path):
    assert "stores no edges" in Investigation(unpack("py-0.1", tmp_path)).history("breakpoint").notices[0]
