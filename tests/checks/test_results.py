"""What a result says besides the faults: their order, where they began, and what was not checked."""

import json
import operator
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from click.testing import CliRunner
from langchain.agents import AgentState
from langchain.tools import tool
from langgraph.graph import START
from langgraph.types import Send
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from forensics import Contract, Investigation, KeyRule, Settings, checks
from forensics.bundled import SAMPLE_DATABASE
from forensics.cli import commands
from forensics.config.settings import Ignore
from forensics.diagnosis.finding import root_first
from forensics.diagnosis.validation import unmet_demand
from forensics.scan import Scan
from forensics.scan.findings import conclude
from tests.checks.silent import conversations, routes
from tests.checks.silent.kit import create_agent, record, wire
from tests.databases import restore, unpack
from tests.incidents.kit import Scripted, on_words, say


class RateLimitError(Exception):
    pass


def run(*arguments):
    return CliRunner().invoke(commands, [*map(str, arguments)])


@pytest.fixture
def recorded(tmp_path):
    def investigation(build, **options):
        record(build, tmp_path / "runs.db")
        return Investigation(tmp_path / "runs.db", **options)

    return investigation


def loops_until_refused(*threads):
    @tool
    def search():
        """Search."""
        return "nothing"

    def script(messages):
        if len(messages) > 11 or messages[0].text == "unlucky":
            raise RateLimitError("429")
        return [("search", {})]

    def traffic(app):
        for thread in threads:
            with suppress(RateLimitError):
                app.send(thread, say(thread))

    return lambda: (create_agent(Scripted(script=script), [search]), traffic)


def test_a_loop_stands_above_the_error_that_it_ended_in(recorded):
    investigation = recorded(loops_until_refused("looping"))
    loop, error = investigation.check().findings
    assert (loop.title, error.title, error.caused_by) == ("loop/tool", "node-error/RateLimitError", loop.id)
    assert min([*error.occurrences, *loop.occurrences], key=root_first).check == "loop"
    assert "which led to: error  node-error/RateLimitError" in run("check", investigation.path).stdout


def test_an_error_that_also_happens_alone_is_not_blamed_on_the_loop(recorded):
    loop, error = recorded(loops_until_refused("looping", "unlucky")).check().findings
    assert (loop.check, len(error.threads), error.caused_by) == ("loop", 2, None)


def test_a_consequence_is_still_listed_when_its_cause_is_ignored(recorded):
    settings = Settings(ignore=(Ignore(check="loop"),))
    (error,) = recorded(loops_until_refused("looping"), settings=settings).check().findings
    assert (error.check, error.caused_by) == ("node-error", None)


@pytest.mark.slow
@pytest.mark.parametrize(("thread", "began", "failed"), [("ticket-1033", 14, 20), ("ticket-1038", 0, 2)])
def test_a_fault_begins_before_its_crash(thread, began, failed, sample_result):
    (found,) = [o for finding in sample_result.findings for o in finding.occurrences if o.thread_id == thread]
    assert (found.place.step, found.failed.step) == (began, failed)
    assert sample_result.skipped_checks == {}


@pytest.fixture(scope="module")
def sample_result():
    return Investigation(SAMPLE_DATABASE).check(graph="sample_checkpoints/broken.py:graph")


def test_a_breakpoint_is_stalled_and_keeps_the_id_that_users_have_stored(recorded):
    path = recorded(routes.join_waits_at_a_breakpoint).path
    (finding,) = json.loads(run("check", path, "--format", "json").stdout)["findings"]
    assert [finding[name] for name in ("title", "check", "cause", "id")] == [
        "stalled",
        "stalled",
        "stalled",
        "833313eabe",
    ]
    assert not Investigation(path, settings=Settings(ignore=(Ignore(check="stalled"),))).check().findings


def test_a_packet_that_filed_a_stall_under_unserializable_opens_as_stalled(recorded, tmp_path):
    investigation = Investigation(recorded(routes.join_waits_at_a_breakpoint).path)
    (finding,) = investigation.check().findings
    packet = json.loads(investigation.packet(finding.threads[0]).to_json())
    packet["finding"]["check"] = "unserializable"
    (tmp_path / "old.json").write_text(json.dumps(packet))
    assert [(f.check, f.id) for f in Investigation(tmp_path / "old.json").check().findings] == [("stalled", finding.id)]


def test_a_filter_that_leaves_no_thread_is_not_a_clean_result():
    done = run("check", SAMPLE_DATABASE, "--since", "2099-01-01")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "No thread matches, so nothing was checked" in done.stderr
    assert "last updated from 2026-03" in done.stderr
    assert not Investigation(SAMPLE_DATABASE).check(since="2099-01-01").clean


def test_an_empty_database_is_not_a_clean_result(recorded):
    graph, _ = routes.one_branch_has_an_extra_step()
    done = run("check", recorded(lambda: (graph, lambda app: app.graph.checkpointer.setup())).path)
    assert done.exit_code == 2
    assert "has no threads" in done.stderr


def test_values_that_cannot_be_read_are_counted(recorded):
    investigation = recorded(routes.uneven_branches_meet_at_a_deferred_node)
    with closing(sqlite3.connect(investigation.path)) as db, db:
        db.execute("UPDATE writes SET value = x'c1' WHERE channel = 'big'")
    result = investigation.check()
    assert result.unreadable_values == 1
    assert "1 stored value in 1 thread could not be read, and went unchecked." in result.notices


def test_checks_that_could_not_run_are_named_with_the_reason(recorded):
    history = replace(recorded(routes.one_branch_has_an_extra_step).history("ok"), lacks=frozenset({"writes"}))
    result = conclude("runs.db", Scan({"ok": checks.observe(history, Settings())}), Settings(), None, None)
    assert result.skipped_checks["parallel-write"] == "The source does not give each task's raw writes."
    assert "no graph was given" in result.skipped_checks["misrouted/double-route"]


def test_a_key_that_the_contract_calls_constant_must_not_change(recorded):
    investigation = recorded(conversations.each_turn_has_its_own_request_and_session)
    rules = {key: KeyRule(constant=True) for key in ("user_id", "session_id")}
    (finding,) = investigation.check(contract=Contract(rules)).findings
    assert (finding.title, finding.severity, finding.key) == ("shared-state/users", "error", "session_id")


def test_unnamed_agents_in_one_database_are_told_apart(tmp_path):
    def agent(name, key, size):
        state = TypedDict(name, {**AgentState.__annotations__, key: str}, total=False)
        action = tool(name, description="Act.")(lambda: "done")
        graph = create_agent(on_words(go=(name, {})), [action], state_schema=state)
        return lambda: (graph, lambda app: [app.send(f"{name}-{n}", say("go", **{key: "x"})) for n in range(size)])

    for name, key, size in (("book", "hotel", 10), ("water", "garden", 1)):
        record(agent(name, key, size), tmp_path / "runs.db")
    result = Investigation(tmp_path / "runs.db").check()
    assert result.findings == []  # and not that one thread lacks the `hotel` that the others were sent
    assert result.healthy_peers("water-0") == []
    assert len(result.healthy_peers("book-0")) == 9


class Batch(TypedDict, total=False):
    width: int
    log: Annotated[list[str], operator.add]


def fan_out(width):
    """Two rounds of tasks that all write the same item."""

    def work(job):
        return {"log": ["ok"]}

    def split(batch):
        done = len(batch["log"])
        return [Send("work", {}) for _ in range(width)] if done <= width else []

    def traffic(app):
        app.send("wide", {"width": width})

    builder = wire(Batch, "work>gather", work).add_conditional_edges(START, split)
    return lambda: (builder.add_conditional_edges("gather", lambda b: split({"log": b["log"][1:]})).compile(), traffic)


def calls_to_check(history):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        checks.judge([checks.observe(history, Settings())], Settings())
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("failing", [False, True])
def test_the_work_grows_in_step_with_a_fan_out(failing, tmp_path):
    calls = []
    for width in (10, 50, 200):  # the first fills the caches
        record(fan_out(width), path := tmp_path / f"{width}.db")
        history = Investigation(path).history("wide")
        widest = [checkpoint for checkpoint in history.checkpoints if len(checkpoint.tasks) == width][-1]
        for task in widest.tasks[::2] if failing else ():
            task.error, task.writes = "KeyError('price')", []
        calls.append(calls_to_check(history))
    assert calls[2] < 4.4 * calls[1]


@pytest.mark.parametrize(
    ("annotation", "fits", "refused"),
    [
        (int, [3, "3", 3.0, True], [None, "three", 3.5, [3]]),
        (float | None, [None, 1, "1.5"], ["many", {}]),
        (bool, [True, "yes", 0], [None, "maybe", 2]),
        (Annotated[str, Field(min_length=2, pattern="^a")], ["ab"], ["a", "ba", 12]),
        (Annotated[int, Field(gt=0, le=5)], [5, "1"], [0, 6]),
        (Literal["a", "b"], ["a"], ["c", None]),
        (list[int], [[], [1, "2"]], [None, "1", [None]]),
        (dict[str, int], [{"a": 1}], [[], {"a": "x"}]),
        (Batch, [{}, {"width": 1}], [{"width": []}, "batch"]),
    ],
)
def test_a_value_is_refused_exactly_when_pydantic_refuses_it(annotation, fits, refused):
    adapter = TypeAdapter(annotation)
    for value in fits:
        adapter.validate_python(value)
        assert unmet_demand(value, adapter.json_schema()) is None
    for value in refused:
        with pytest.raises(ValidationError):
            adapter.validate_python(value)
        assert unmet_demand(value, adapter.json_schema())


SILENT = {"misrouted", "broken-interrupt", "history-lost", "shared-state", "stale-value", "invalid-value"}


@pytest.mark.parametrize("release", ["py-0.1", "py-0.2.76", "py-0.4.5", "py-1.3.6", "js-1.7.5", "deepagents-0.7.32"])
def test_the_forks_joins_and_resumes_of_other_releases_are_no_silent_faults(release, tmp_path):
    assert not [f.summary for f in Investigation(unpack(release, tmp_path)).check().findings if f.check in SILENT]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["pg-0.2.76", "pg-1.3.6", "pg-1.3.6-shallow", "pg-js-1.0.7", "pg-js-1.7.5"])
def test_nor_are_they_in_postgres(release, postgres):
    assert not [f.summary for f in Investigation(restore(release, postgres)).check().findings if f.check in SILENT]
