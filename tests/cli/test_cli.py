"""The command's contract: its JSON fields, its exit codes, and its errors."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from datetime import date
from typing import TypedDict

import pytest
from click.testing import CliRunner
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool

import forensics
from forensics.bundled import SAMPLE_DATABASE
from forensics.cli import commands
from forensics.guard import MissingRuntimeState, StateGuardMiddleware, require_state
from tests.dashboard.stored import record_research
from tests.databases import BROKEN, FIXED, config, line, run, saver_at
from tests.incidents.kit import all_cases, on_words, record, say

SAMPLE = str(SAMPLE_DATABASE)
FIRST = forensics.Investigation(SAMPLE).history("ticket-1038").checkpoints[0].id


def call(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def ask(*arguments, exit_code=0):
    result = call(*arguments, "--format", "json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("arguments", "name", "fields"),
    [
        (["threads"], "threads", "thread_id checkpoints status updated_at"),
        (
            ["history", "ticket-1042", "--values"],
            "checkpoints",
            "checkpoint_id parent_id namespace step source created_at next tasks values inferred",
        ),
        (["diff", "ticket-1038", "--from", FIRST], "changes", "path kind before after nodes"),
        (["growth", "ticket-1042"], "points", "checkpoint_id field tokens bytes"),
        (["check"], "findings", "id check severity key cause threads summary fix first_seen last_seen occurrences"),
        (["keys"], "keys", "key threads absent_from sent dropped writers"),
        (["keys", "ticket-1042"], "threads", "presence events"),
    ],
)
def test_json_has_the_promised_fields(arguments, name, fields):
    rows = ask(arguments[0], SAMPLE, *arguments[1:], exit_code=int(name == "findings"))[name]
    assert rows
    assert all(row.keys() >= set(fields.split()) for row in rows)


def test_the_samples_have_exactly_their_planted_faults(warm):
    findings = ask("check", SAMPLE, "--graph", BROKEN, exit_code=1)["findings"]
    assert {(f["check"], f["cause"], f["key"]): sorted(f["threads"]) for f in findings} == {
        ("missing-key", "schema", "customer_tier"): ["ticket-1042", "ticket-1045", "ticket-1050"],
        ("missing-key", "invocation", "tenant_id"): ["ticket-1038", "ticket-1047", "ticket-1057"],
        ("schema-drift", "key", "customer_tier"): ["ticket-1054", "ticket-1056", "ticket-1059", "ticket-1061"],
        ("missing-key", "mutation", "verified_email"): ["ticket-1033"],
        ("secret", None, "carrier_request"): ["ticket-1040"],
        ("oversized-value", None, "attachment"): ["ticket-1036"],
        ("unbounded-growth", None, "help_notes"): ["ticket-1030"],
    }
    assert ask("check", SAMPLE, "--thread", "ticket-1053")["findings"] == []


@tool
def balance(runtime: ToolRuntime) -> str:
    """Give the balance."""
    return str(require_state(runtime, "account", "region"))


@pytest.mark.parametrize("middleware", [[], [StateGuardMiddleware()]], ids=["raised", "told to the model"])
def test_the_guard_s_errors_are_recognised(middleware, tmp_path):
    with saver_at(tmp_path / "a.db") as saver, suppress(MissingRuntimeState):
        agent = create_agent(on_words(balance=("balance", {})), [balance], middleware=middleware, checkpointer=saver)
        agent.invoke(say("balance?"), config())
    findings = ask("check", tmp_path / "a.db", exit_code=1)["findings"]
    assert [(f["check"], f["key"], f["node"]) for f in findings] == [
        ("missing-key", "account", "balance"),
        ("missing-key", "region", "balance"),
    ]


def test_a_key_s_history_says_who_dropped_or_set_it():
    text = call("keys", SAMPLE, "ticket-1042", "--beside", "ticket-1028").stdout
    assert "dropped on entry at step 7 (caller)" in text
    assert "set at step 3 (tools)" in text
    assert "never set" in text


def test_replay_exits_by_its_verdict_and_takes_json_from_a_file(tmp_path, warm):
    (tmp_path / "input.json").write_text('{"tenant_id": "brightline-home"}', encoding="utf-16")
    replay = ["replay", SAMPLE, "ticket-1038", "--graph", FIXED]
    assert ask(*replay, exit_code=1)["verdict"] == "still-failing"
    assert (
        ask(*replay, "--input", f"@{tmp_path / 'input.json'}", "--expect", "tenant_id=brightline-home")["verdict"]
        == "passes"
    )
    assert ask(*replay, "--plan")["plan"]["live_tools"]["lookup_order"] == "its step failed"


def test_the_inventory_says_whether_paused_threads_survive(tmp_path, warm):
    found = ask("inventory", SAMPLE, "--graph", BROKEN)
    assert [(t["thread_id"], t["risks"]) for t in found["paused"]] == [("ticket-1053", [])]
    assert ("verify_customer", "assigns in place", "verified_email") in {
        (a["code"], a["action"], a["key"]) for a in found["accesses"]
    }
    case = next(case for case in all_cases() if "renamed-node" in case.name)
    record(case, tmp_path / "a.db")
    harmed = [
        t for t in ask("inventory", tmp_path / "a.db", "--graph", case.target(), exit_code=1)["paused"] if t["risks"]
    ]
    assert [thread["thread_id"] for thread in harmed] == list(case.failing)


@pytest.mark.parametrize("origin", [[SAMPLE], ["--graph", FIXED]], ids=["database", "graph"])
def test_a_written_contract_can_be_checked_against(origin, tmp_path, warm):
    (tmp_path / "c.toml").write_text(call("contract", *origin).stdout)
    assert forensics.Contract.load(tmp_path / "c.toml").keys["tenant_id"].required
    assert ask("check", SAMPLE, "--contract", tmp_path / "c.toml", "--thread", "ticket-1028")["findings"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["history", SAMPLE, "ticket-104"], "Did you mean ticket-1040"),
        (["check", SAMPLE, "--thread", "nope"], "has no thread 'nope'"),
        (["diff", SAMPLE, "ticket-1042", "--to", "1f"], "checkpoints that match"),
        (["threads", SAMPLE, "--since", "soon"], "is not a time"),
        (["check", SAMPLE, "--contract", "absent.toml"], "Cannot read the contract"),
        (["check", SAMPLE, "--settings", "absent.toml"], "Cannot read the settings"),
        (["check", SAMPLE, "--graph", "absent.py:graph"], "absent.py"),
        (["replay", SAMPLE, "ticket-1042", "--graph", FIXED, "--input", "{tenant: 1}"], "--input is not valid JSON"),
        (["replay", SAMPLE, "ticket-1042", "--graph", FIXED, "--context", "[1]"], "must be a JSON object"),
        (["keys", SAMPLE, "--key", "custmer_tier"], "Did you mean `customer_tier`?"),
        (["report", SAMPLE, "--output", "review.pdf"], "cannot be written as .pdf"),
        (["packet", SAMPLE, "ticket-1042", "--key", "nope", "--format", "markdown"], "no finding on `nope`"),
        (["verify", SAMPLE, "nope", "--graph", FIXED], "no finding 'nope'"),
    ],
)
def test_what_cannot_run_exits_2_and_says_why(arguments, message, warm):
    result = call(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_plan_for_a_finding_covers_every_thread_that_would_run(warm):
    finding = next(f for f in ask("check", SAMPLE, exit_code=1)["findings"] if f["key"] == "customer_tier")
    arguments = ("verify", SAMPLE, finding["id"], "--graph", FIXED, "--baseline", BROKEN, "--healthy", 1, "--plan")
    plans = ask(*arguments)["plans"]
    assert [plan["thread_id"] for plan in plans if plan["fault"]] == finding["threads"]
    assert len(plans) == len(finding["threads"]) + 1
    text = call(*arguments).stdout
    assert "3 affected threads" in text
    assert "VERDICT" not in text
    really_run = text.partition("These tools really run:")[2].partition(".")[0]
    called = {name for plan in plans for name in plan["live_tools"] if name not in plan["uncalled_tools"]}
    assert called
    assert all(f"`{name}`" in really_run for name in called)


class Note(TypedDict):
    text: str


@pytest.mark.parametrize("lead", ["", "many words " * 30], ids=["short", "long"])
def test_a_diff_shows_a_change_of_white_space(lead, tmp_path):
    run(tmp_path / "a.db", line(Note, join=lambda state: {"text": f"{lead}one two"}), {"text": f"{lead}one\ntwo"})
    assert "\\n" in call("diff", tmp_path / "a.db", "t").stdout


def test_keys_that_json_would_merge_stay_apart(tmp_path):
    run(tmp_path / "a.db", line(Note, keep=lambda state: {}), {"text": {1: "number", "1": "text"}})
    latest = ask("history", tmp_path / "a.db", "t", "--values")["checkpoints"][-1]
    assert latest["values"]["text"] == {"1 (integer)": "number", "1": "text"}


def test_the_library_takes_what_python_users_pass(tmp_path):
    run(tmp_path / "a.db", line(Note, keep=lambda state: {}), {"text": "x"}, thread="1042", vip=True)
    (tmp_path / "s.toml").write_text("growth_turns = 3")
    investigation = forensics.Investigation(tmp_path / "a.db", settings=tmp_path / "s.toml")
    assert investigation.settings.growth_turns == 3
    assert investigation.history(1042).thread_id == "1042"
    assert investigation.check(threads="1042").threads == 1
    assert len(investigation.threads(since=date(2020, 1, 1), metadata={"vip": "True"})) == 1
    with pytest.raises(forensics.ForensicsError, match="failed, waiting"):
        investigation.threads(status="error")


def test_stored_text_cannot_drive_the_terminal(tmp_path):
    run(tmp_path / "a.db", line(Note, copy=lambda state: {"text": "\x9b2J"}), {"text": "x"}, thread="\x1b]0;title\x07")
    for arguments in (["threads"], ["history", "\x1b]0;title\x07", "--values"]):
        result = CliRunner().invoke(commands, [arguments[0], str(tmp_path / "a.db"), *arguments[1:]], color=True)
        assert result.exit_code == 0
        assert not {"\x07", "\x9b"} & set(result.output)


def test_results_become_frames():
    investigation = forensics.Investigation(SAMPLE)
    assert forensics.frame(investigation.threads()).status.value_counts()["failed"] == 6
    assert (
        forensics.frame(investigation.growth("ticket-1030").points).groupby("field").tokens.max().idxmax()
        == "help_notes"
    )
    assert len(forensics.frame(investigation.check().findings)) == 6


def test_the_command_and_the_guard_load_nothing_heavy_that_they_do_not_use():
    script = (
        "import sys, forensics.cli.browse; print({'pandas', 'streamlit', 'langgraph', 'psycopg', "
        "'rs_bpe', 'forensics.checks'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    script = "import sys, forensics.guard; print(sorted(m for m in sys.modules if m.startswith('forensics')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['forensics', 'forensics.guard']\n"


def test_help_is_grouped_by_task_with_the_everyday_flags_first():
    def titles_and_flags(*command):
        text = CliRunner().invoke(commands, [*command, "--help"]).stdout
        return re.findall(r"(?m)^(?:[A-Z][\w ]+:$|  --[\w-]+)", text)

    listed = titles_and_flags("keys")
    assert listed[:4] == ["Options:", "  --key", "  --beside", "Large sources:"]
    assert listed.index("Output and settings:") < listed.index("  --settings")
    assert {"Start here:", "Look into a thread:"} <= set(titles_and_flags())


def test_failed_means_now_and_ever_failed_adds_threads_that_went_on(tmp_path):
    def listed(status):
        result = CliRunner().invoke(commands, ["threads", path, "--status", status, "--format", "json"])
        return [(thread["thread_id"], thread["status"]) for thread in json.loads(result.stdout)["threads"]]

    path = str(record_research(tmp_path / "runs.db"))
    assert listed("failed") == [("broken", "failed")]
    assert listed("ever-failed") == [("retried", "finished"), ("broken", "failed")]
