import json
import os
import subprocess
import sys
from typing import TypedDict

import pytest
from click.testing import CliRunner

from forensics import ForensicsError, Investigation, ReplayOptions
from forensics.bundled import SAMPLE_DATABASE
from forensics.cli import commands
from forensics.core.values import to_json
from tests.databases import BROKEN, FIXTURES, TIER_FIX, line, restore, run, sample_copy, unpack
from tests.incidents.kit import all_cases, record
from tests.replay.pairs import approved
from tests.rerun.test_incidents import options_for


def repacked(investigation, thread, folder, **options):
    (folder / "p.json").write_text(investigation.packet(thread, **options).to_json(), encoding="utf-8")
    return Investigation(folder / "p.json", reveal=True)


def outline(checkpoint):
    tasks = [(task.name, task.error, to_json([write.value for write in task.writes])) for task in checkpoint.tasks]
    return checkpoint.step, checkpoint.next, to_json(checkpoint.values), tasks


@pytest.mark.parametrize(
    "release", ["py-0.2.14", "py-1.3.6", "js-1.7.5", "deepagents-0.7.32", "pg-1.3.6", "pg-js-1.7.5"]
)
def test_a_packet_reads_as_its_database_does(release, tmp_path, request):
    source = restore(release, request.getfixturevalue("postgres")) if "pg" in release else unpack(release, tmp_path)
    investigation = Investigation(source)
    for thread in (summary.thread_id for summary in investigation.threads()):
        original = investigation.history(thread)
        for checkpoint in repacked(investigation, thread, tmp_path).history(thread).checkpoints:
            assert outline(checkpoint) == outline(original.checkpoint(checkpoint.id)), thread


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")  # it would print a traceback
@pytest.mark.parametrize("limit", ["packet_history.MAX_BYTES", "packet.MAX_BYTES", "packet.MAX_UNPACKED_BYTES"])
def test_one_that_could_not_be_opened_is_not_written_and_still_has_a_summary(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(f"forensics.incident.{limit}", 500)
    export = ["packet", str(SAMPLE_DATABASE), "ticket-1042"]
    refused = CliRunner().invoke(commands, [*export, "-o", str(tmp_path / "p.json")])
    assert (refused.exit_code, list(tmp_path.glob("*.json"))) == (2, [])
    assert "ticket-1042 is too large for a packet" in refused.stderr
    assert "customer_tier" in CliRunner().invoke(commands, [*export, "--format", "markdown"]).stdout


def test_it_carries_a_cause_that_took_other_threads_to_tell(tmp_path):
    (finding,) = repacked(Investigation(SAMPLE_DATABASE), "ticket-1038", tmp_path).check().findings
    assert (finding.key, finding.cause) == ("tenant_id", "invocation")
    assert "38 other threads" in finding.summary


def test_it_holds_no_secret_even_when_revealed(tmp_path):
    packed = repacked(Investigation(SAMPLE_DATABASE, reveal=True), "ticket-1040", tmp_path)
    assert "not-a-real" not in (tmp_path / "p.json").read_text()
    assert (
        packed.history("ticket-1040")
        .latest.values["carrier_request"]["headers"]["Authorization"]
        .startswith("Bearer [masked")
    )


def test_shapes_only_holds_no_value_and_does_not_open(tmp_path):
    investigation = Investigation(SAMPLE_DATABASE)
    packet = investigation.packet("ticket-1042", shapes_only=True)
    text = packet.to_json() + packet.to_markdown()
    state = investigation.history("ticket-1042").latest.values
    for value in ("ticket-1042", "A-7312", state["tenant_id"], state["customer_name"], state["messages"][0]["content"]):
        assert value not in text
    assert json.loads(packet.to_json())["tool_calls"] == [
        {"name": "upgrade_shipping", "arguments": {"order_id": "string"}}
    ]
    with pytest.raises(ForensicsError, match="shapes-only"):
        repacked(investigation, "ticket-1042", tmp_path, shapes_only=True)


# A secret that the caller sent is masked in the packet, and a pickle is left out, so neither can be shown again.
REPLAYABLE = {case.check: case for case in all_cases() if case.fixed and case.visible_in_db and not case.caller_fix}
REPLAYABLE = [case for case in REPLAYABLE.values() if not case.pickle_fallback]


@pytest.mark.slow
@pytest.mark.parametrize("case", REPLAYABLE, ids=lambda case: case.name)
def test_a_fix_is_confirmed_from_the_packet_alone(case, tmp_path, warm):
    record(case, tmp_path / "a.db")
    packed = repacked(Investigation(tmp_path / "a.db"), case.failing[0], tmp_path)
    result = approved(packed.replay(case.failing[0], options_for(case, "fixed")))
    assert result.verdict == "confirmed", result.reason


@pytest.mark.slow
def test_the_exported_test_fails_on_the_old_code_and_passes_on_the_fix(tmp_path, warm):
    arguments = [
        "ticket-1042",
        "-o",
        str(tmp_path / "tier.packet.json"),
        "--test",
        "--graph",
        TIER_FIX,
        "--baseline",
        BROKEN,
    ]
    result = CliRunner().invoke(commands, ["packet", str(SAMPLE_DATABASE), *arguments])
    assert result.exit_code == 0, result.output
    assert "fails on the baseline" in result.output

    def pytest_on(**environment):
        command = [sys.executable, "-m", "pytest", "-q", "test_tier.py"]
        return subprocess.run(
            command, cwd=tmp_path, env={**os.environ, **environment}, capture_output=True, text=True
        ).stdout

    assert "1 passed" in pytest_on()
    failure = pytest_on(FORENSICS_GRAPH=BROKEN)
    assert "1 failed" in failure
    assert "KeyError('customer_tier')" in failure


class Anything(TypedDict):
    n: int


def test_stored_text_stays_text_in_the_test_and_the_ticket(tmp_path):
    odd = '"""\n\'); import os\r![x](http://127.0.0.1/x) <b> `'

    def fail(state):
        raise ValueError(odd)

    with pytest.raises(ValueError, match="import os"):
        run(tmp_path / "a.db", line(Anything, fail=fail), {"n": 1}, thread=odd)
    packet = Investigation(tmp_path / "a.db").packet(odd)
    code = compile(packet.regression_test(ReplayOptions(graph=odd, expect={odd: odd}), "p.json"), "test", "exec")
    assert odd in next(part for part in code.co_consts if isinstance(part, type(code))).co_consts
    summary = packet.to_markdown().split("\n")[2]
    assert r"\!\[x\]" in summary
    assert "<b>" not in summary


def test_a_database_is_never_overwritten(tmp_path):
    path = sample_copy(tmp_path)
    result = CliRunner().invoke(commands, ["packet", str(path), "ticket-1042", "-o", str(path), "--force"])
    assert (result.exit_code, path.read_bytes()) == (2, SAMPLE_DATABASE.read_bytes())


def test_a_packet_of_version_1_still_opens_and_replays(warm):
    result = Investigation(FIXTURES / "packet-v1.json").replay(
        "ticket-1042", ReplayOptions(graph=TIER_FIX, baseline=BROKEN)
    )
    assert result.verdict == "confirmed", result.reason
