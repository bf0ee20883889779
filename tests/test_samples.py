"""Each planted fault shows when the broken agent runs, and is gone when the fixed one does."""

import importlib
import json
import select
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base.id import UUID
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from forensics import Investigation, ReplayOptions
from forensics.guard import MissingRuntimeState
from tests.replay.pairs import approved

SAMPLES = Path(__file__).parents[1] / "sample_checkpoints"
DATABASE = SAMPLES / "support_desk.sqlite"
LOANS = SAMPLES / "library/loans.sqlite"
CRASHES = {
    "ticket-1033": "verified_email",
    "ticket-1038": "tenant_id",
    "ticket-1042": "customer_tier",
    "ticket-1045": "customer_tier",
    "ticket-1047": "tenant_id",
    "ticket-1050": "customer_tier",
}
SILENT_FAULTS = {"ticket-1030", "ticket-1036", "ticket-1040"}


@pytest.fixture(scope="module")
def desk():
    names = ("broken", "fixed", "record", "desk_tickets")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SAMPLES)
        modules = SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    yield modules
    for name in names:  # such plain names could shadow another test's modules
        del sys.modules[name]


@pytest.fixture
def run(desk):
    """Play one ticket on one agent, and return the thread's snapshots, oldest first."""

    def run(agent, thread, make_input=None):
        ticket = next(t for t in desk.desk_tickets.TICKETS if t.thread_id == thread)
        graph = agent.graph.copy({"checkpointer": InMemorySaver()})
        desk.record.play(graph, ticket, make_input or agent.ticket_input, desk.record.Clock())
        return list(graph.get_state_history({"configurable": {"thread_id": thread}}))[::-1]

    return run


def tool_results(history):
    return [message for message in history[-1].values["messages"] if message.type == "tool"]


def query(sql, database=DATABASE):
    with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(sql).fetchall()


def stored(sql, database=DATABASE):
    """Rows whose last two columns are a serializer tag and its bytes, with those decoded."""
    return [(*row[:-2], JsonPlusSerializer().loads_typed(row[-2:])) for row in query(sql, database)]


@pytest.mark.parametrize(("thread", "key"), CRASHES.items())
def test_the_broken_agent_fails_on_the_missing_key(desk, run, thread, key):
    with pytest.raises(KeyError, match=key):
        run(desk.broken, thread)


@pytest.mark.parametrize(
    ("thread", "tier"), [("ticket-1042", "gold"), ("ticket-1045", "silver"), ("ticket-1050", "gold")]
)
def test_the_declared_tier_reaches_the_tool(desk, run, thread, tier):
    assert f"for {tier} members" in tool_results(run(desk.fixed, thread))[-1].text


@pytest.mark.parametrize(("thread", "tenant"), [("ticket-1038", "brightline-home"), ("ticket-1047", "alder-outdoor")])
def test_a_forgotten_tenant_is_refused_until_the_caller_sends_it(desk, run, thread, tenant):
    with pytest.raises(MissingRuntimeState, match=r"^missing_runtime_state: tenant_id$"):
        run(desk.fixed, thread)

    unguarded = tool_results(run(desk.fixed, thread, desk.broken.ticket_input))[-1]
    assert unguarded.status == "error"
    assert unguarded.text.startswith("missing_runtime_state: tenant_id (run ")

    history = run(desk.fixed, thread, lambda text, **fields: desk.fixed.ticket_input(text, tenant_id=tenant, **fields))
    assert history[-1].values["order"]["shop"] == tenant


def test_the_returned_email_survives_to_the_next_turn(desk, run):
    assert "sent to daniel.kim@example.com" in tool_results(run(desk.fixed, "ticket-1033"))[-1].text


def test_the_notes_and_the_prompt_grow_until_capped(desk, run):
    def lengths_and_last_prompt(agent):
        turns = [snapshot.values for snapshot in run(agent, "ticket-1030") if not snapshot.next]
        return [len(turn["help_notes"]) for turn in turns], turns[-1]["messages"][-1].usage_metadata["input_tokens"]

    broken_lengths, broken_prompt = lengths_and_last_prompt(desk.broken)
    fixed_lengths, fixed_prompt = lengths_and_last_prompt(desk.fixed)
    assert broken_lengths == list(range(1, 15))
    assert fixed_lengths == [1, 2] + [3] * 12
    assert fixed_prompt < broken_prompt - 500


def test_the_document_leaves_the_state(desk, run):
    assert len(json.dumps(run(desk.broken, "ticket-1036")[-1].values["attachment"])) > 50_000
    assert len(json.dumps(run(desk.fixed, "ticket-1036")[-1].values["attachment"])) < 500


def test_the_credential_leaves_the_state(desk, run):
    assert "not-a-real" in run(desk.broken, "ticket-1040")[-1].values["carrier_request"]["headers"]["Authorization"]
    history = run(desk.fixed, "ticket-1040")
    assert history[-1].values["carrier_request"]["body"]["reference"] == "B-2241"
    assert "not-a-real" not in repr(history)


def test_healthy_tickets_go_the_same_way_on_both_agents(desk, run):
    def conversation(agent, thread):
        messages = run(agent, thread)[-1].values["messages"]
        assert all(getattr(message, "status", "success") == "success" for message in messages)
        return [(message.type, message.text, getattr(message, "tool_calls", None)) for message in messages]

    healthy = [t for t in desk.desk_tickets.TICKETS if t.thread_id not in {*CRASHES, *SILENT_FAULTS}]
    assert len(healthy) == 24
    for ticket in healthy:
        assert set(ticket.fields) == {"tenant_id", "customer_name"}
        assert conversation(desk.broken, ticket.thread_id) == conversation(desk.fixed, ticket.thread_id)


def test_both_agents_offer_the_same_tools(desk):
    def signatures(agent):
        return {name: tool.args for name, tool in agent.graph.nodes["tools"].bound.tools_by_name.items()}

    assert signatures(desk.broken) == signatures(desk.fixed)


def test_the_database_holds_what_its_readme_lists():
    errors = stored("SELECT thread_id, type, value FROM writes WHERE channel = '__error__'")
    assert dict(errors) == {thread: f"KeyError({key!r})" for thread, key in CRASHES.items()}

    def threads(clause):
        return {thread for (thread,) in query(f"SELECT thread_id FROM {clause}")}

    assert threads("checkpoints WHERE checkpoint_ns != ''") == {"ticket-1026", "ticket-1035", "ticket-1043"}
    forked = "checkpoints GROUP BY thread_id, checkpoint_ns, parent_checkpoint_id HAVING count(*) > 1"
    assert threads(forked) == {"ticket-1035"}
    assert threads("writes WHERE channel = '__interrupt__'") == {"ticket-1028", "ticket-1053"}
    assert threads("writes WHERE channel = '__resume__'") == {"ticket-1028"}
    assert threads("checkpoints WHERE instr(checkpoint, CAST('not-a-real' AS BLOB))") == {"ticket-1040"}
    assert threads("checkpoints WHERE length(checkpoint) > 50000") == {"ticket-1036"}


def test_the_database_is_one_small_portable_file():
    data = DATABASE.read_bytes()
    assert len(data) < 5_000_000
    assert data[18:20] == b"\x01\x01"  # the header's mark for a rollback journal; WAL is 2
    assert b"site-packages" not in data
    assert b"sample_checkpoints" not in data


def test_ids_and_times_agree_and_span_several_days():
    checkpoints = [row[0] for row in stored("SELECT type, checkpoint FROM checkpoints ORDER BY checkpoint_id")]
    times = [datetime.fromisoformat(checkpoint["ts"]) for checkpoint in checkpoints]
    seconds_from_1582_to_1970 = 12_219_292_800
    for checkpoint, time in zip(checkpoints, times, strict=True):
        assert UUID(checkpoint["id"]).time / 1e7 - seconds_from_1582_to_1970 == pytest.approx(time.timestamp(), abs=1)
    assert all(earlier <= later for earlier, later in pairwise(times))
    assert len({time.date() for time in times}) == 5


@pytest.mark.slow
def test_recording_again_gives_the_committed_history(tmp_path):
    def outline(database):
        sql = "SELECT thread_id, type, checkpoint FROM checkpoints ORDER BY checkpoint_id"
        return [
            (thread, [m.text.partition(" (run ")[0] for m in c["channel_values"].get("messages", [])])
            for thread, c in stored(sql, database)
        ]

    out = tmp_path / "again.sqlite"
    subprocess.run([sys.executable, SAMPLES / "record.py", out], cwd=tmp_path, check=True, capture_output=True)
    assert list(tmp_path.iterdir()) == [out]
    assert outline(out) == outline(DATABASE)


def test_the_library_s_router_wipes_the_title():
    (finding,) = Investigation(LOANS).check().findings
    assert (finding.title, finding.key, finding.node) == ("key-lost/none", "title", "route")
    assert sorted(finding.threads) == ["loan-2", "loan-5"]


@pytest.mark.slow
def test_recording_the_library_again_gives_the_committed_history(tmp_path):
    def outline(database):
        sql = "SELECT thread_id, type, checkpoint FROM checkpoints ORDER BY checkpoint_id"
        return [(thread, c["channel_values"].get("title")) for thread, c in stored(sql, database)]

    out = tmp_path / "again.sqlite"
    subprocess.run([sys.executable, LOANS.with_name("loans_record.py"), out], check=True, capture_output=True)
    assert outline(out) == outline(LOANS)


@pytest.mark.slow
def test_the_library_s_fix_is_confirmed_with_no_key_and_no_network(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    old, new = (f"{LOANS.with_name(name)}:graph" for name in ("loans_broken.py", "loans_fixed.py"))
    library = Investigation(LOANS)
    with socket.create_server(("127.0.0.1", 0)) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{model.getsockname()[1]}/v1")
        results = library.verify(library.check().findings[0], ReplayOptions(graph=new, baseline=old))
        assert not select.select([model], [], [], 0)[0], "the replay called the model"
    assert [approved(result).verdict for result in results] == ["confirmed"] * 2 + ["passes"] * 3
    assert results[0].candidate.history.latest.values["messages"][-1]["content"].startswith("Dracula will be waiting")
