"""The Verify fix page, under AppTest. Replays are real."""

import shutil
import subprocess
import sys
import time

import pytest
import streamlit as st
from forensics_ui.loaders.jobs import Jobs, Question

from forensics import Investigation
from forensics.bundled import SAMPLE_DATABASE, SAMPLES
from forensics.core.errors import CancelledError
from forensics.replay.plan import BatchPlan
from forensics.rerun.result import ReplayResult
from tests.dashboard.stored import CLASHING_AGENT

pytestmark = pytest.mark.slow


def run(dashboard):
    dashboard.widget("button", "Run").click()
    return dashboard.settle()


def test_a_whole_finding_gets_a_table_of_verdicts(start):
    dashboard = start().go("verify?thread=ticket-1042&scope=all")
    dashboard.widget("number_input", "Latest threads").set_value(2)
    dashboard.widget("number_input", "Healthy threads").set_value(1)
    text = run(dashboard.settle()).text("verdicts")
    assert "Fixed in 2 of 2 affected threads; 0 of 1 healthy thread changed. 1 more" in text
    assert "ticket-1045 affected confirmed" in text
    dashboard.go(dashboard.link("ticket-1045", "verdicts"))
    assert "Recorded ticket-1045" in dashboard.text("verdict")


def test_a_whole_findings_plan_covers_every_thread(start):
    dashboard = start().go("verify?thread=ticket-1042&scope=all")
    assert dashboard.text("heading").startswith("Is it fixed in 3 threads?")
    summary, by_thread = dashboard.text("plan").split("Thread by thread")
    assert "3 affected threads" in summary
    assert "3 healthy threads" in summary
    assert "ticket-1045 affected -1 1 upgrade_shipping" in by_thread
    assert "ticket-1042 affected -1 2 upgrade_shipping and lookup_order" in by_thread
    assert by_thread.count(" healthy ") == 3
    assert not any(box.label.startswith("Judge this key") for box in dashboard.app.text_input)


def test_an_abandoned_job_ends_and_is_started_afresh_for_whoever_still_wants_it():
    def work(job):
        job.cancel.wait(120)
        job.report(1, 2)

    jobs, question = Jobs(), Question("source", "revision", "plan")
    first = jobs.start(question, work)
    jobs.abandon(first)
    with pytest.raises(CancelledError):
        first.result(120)
    assert jobs.start(question, lambda _: "answer").result(120) == "answer"


@pytest.mark.parametrize(
    ("affected", "healthy", "tone", "says"),
    [
        ("confirmed", "inconclusive", "orange", "and 1 proved nothing"),
        ("confirmed", "still-failing", "red", "1 of 1 healthy thread changed"),
        ("passes", "passes", "green", "Add a baseline to prove"),
    ],
)
def test_a_whole_findings_verdict_claims_only_what_was_shown(start, monkeypatch, affected, healthy, tone, says):
    results = [ReplayResult("bad", affected, "", None), ReplayResult("good", healthy, "", None, was_healthy=True)]
    monkeypatch.setattr(Investigation, "plan_verify", lambda *_, **__: BatchPlan((), {}))
    monkeypatch.setattr(Investigation, "verify", lambda *_, **__: results)
    dashboard = run(start().go("verify?thread=ticket-1042&scope=all"))
    assert says in dashboard.text("verdicts")
    assert dashboard.trees("verdicts")[0]["class"] == f"banner {tone}"


def test_the_plan_names_the_fault_when_no_finding_does(start):
    dashboard = start().go("verify?thread=ticket-1043")
    assert "No fault is tested in this thread" in dashboard.text("plan")
    dashboard.widget("text_input", "Judge this key").set_value("tenant_id")
    assert "The fault to judge: tenant_id should reach" in dashboard.settle().text("plan")


def test_a_callers_fix_is_given_as_input_and_an_old_verdict_is_marked(start):
    dashboard = start().go("verify?thread=ticket-1038")
    dashboard.widget("text_input", "Input").set_value('{"tenant_id": "brightline-home"}')
    assert "first input is changed at tenant_id" in dashboard.settle().text("plan")
    assert run(dashboard).text("verdict").startswith("needs-review")
    text = dashboard.text("runs")
    assert "did not find tenant_id" in text
    assert "Traceback (most recent call last)" in text
    assert "tenant_id" not in str(dashboard.app.query_params)
    dashboard.widget("text_input", "Input").set_value("")
    assert "options as they were before" in dashboard.settle().text()
    assert [part["tag"] for part in dashboard.trees("verdict")] == ["div", "details"]  # the notice, and the fold


def test_a_verdict_stands_when_its_finding_turns_up_in_more_threads(start):
    dashboard = start()
    st.cache_resource.clear()  # as if the whole source had not been scanned yet
    assert run(dashboard.go("verify?thread=ticket-1045")).text("verdict").startswith("confirmed")
    dashboard.go("./?")
    assert dashboard.go("verify?thread=ticket-1045").text("verdict").startswith("confirmed")


def test_the_input_box_is_in_view_only_when_the_fix_is_the_callers(start, tmp_path):
    def folded_boxes():
        return " ".join(box.label for box in dashboard.app.get("expander")[0].text_input)

    dashboard = start(shutil.copy(SAMPLE_DATABASE, tmp_path / "desk.db")).go("verify?thread=ticket-1038")
    assert "give tenant_id here" in dashboard.text()
    assert "Input" not in folded_boxes()
    dashboard.go("verify?thread=ticket-1042")
    assert "Input" in folded_boxes()


def test_a_fix_is_confirmed_against_a_git_ref_until_the_code_is_edited_again(start, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    agent = tmp_path / "agent.py"
    agent.write_text(CLASHING_AGENT)
    subprocess.run([sys.executable, agent, tmp_path / "runs.db"], check=True)
    git("init")
    git("add", "agent.py")
    git("commit", "-m", "Add the agent")
    agent.write_text(CLASHING_AGENT.replace("flags: list", "flags: Annotated[list, operator.add]"))

    dashboard = start(tmp_path / "runs.db", f"--graph={agent}:graph", "--baseline-ref=HEAD").go("verify?thread=loan")
    assert run(dashboard).text("verdict").startswith("needs-review")
    text = dashboard.text("runs")
    assert "Baseline agent.py:graph at HEAD failed InvalidUpdateError" in text
    assert text.count("flags pending write") == 4  # the two that clashed, as recorded and in the baseline
    assert text.index("decision added") < text.rindex("amount added")  # what the fix changed comes first
    assert "No missed read" not in text.split("Traceback")[0]

    agent.write_text(CLASHING_AGENT)
    assert dashboard.settle().text("verdict").startswith("The last verdict is for the code as it was before an edit")


def test_a_link_to_a_finding_alone_opens_its_latest_thread(start, tmp_path):
    dashboard = start(shutil.copy(SAMPLE_DATABASE, tmp_path / "desk.db"))
    finding = Investigation(SAMPLE_DATABASE).check().findings[0]
    assert dashboard.go(f"verify?finding={finding.id}").text("heading").startswith("Is ticket-1050 fixed?")


def test_bad_json_is_reported_without_repeating_it(start):
    dashboard = start().go("verify?thread=ticket-1042")
    dashboard.widget("text_input", "Context").set_value("{token: hunter2}")
    assert "The context box is not valid JSON" in dashboard.settle().text()
    assert "hunter2" not in dashboard.text()


def test_a_link_cannot_name_a_graph(start, draft_database):
    dashboard = start(draft_database).go(f"verify?thread=draft&graph={SAMPLES / 'fixed.py'}:graph")
    assert "Name the graph that has your fix" in dashboard.text()


@pytest.mark.parametrize("scope", ["thread", "all"])
def test_a_run_is_refused_if_edited_code_would_run_more_tools_than_the_plan_said(start, tmp_path, scope):
    def write_agent(module):
        (tmp_path / "agent.py").write_text(
            f"import sys\nsys.path.insert(0, {str(SAMPLES)!r})\nfrom {module} import graph"
        )

    write_agent("broken")
    dashboard = start(SAMPLE_DATABASE)
    dashboard.app.session_state["box-graph-samples"] = f"{tmp_path / 'agent.py'}:graph"
    assert "its code changed" not in dashboard.go(f"verify?thread=ticket-1042&scope={scope}").text("plan")
    write_agent("fixed")
    assert "Read the new plan first" in run(dashboard).text()
    assert "its code changed" in dashboard.text("plan")


def test_cancel_ends_a_replay(start, tmp_path):
    flag = tmp_path / "hang"
    (tmp_path / "slow.py").write_text(
        f"import os, sys, time\nsys.path.insert(0, {str(SAMPLES)!r})\nfrom fixed import graph\n"
        f"if os.path.exists({str(flag)!r}):\n    open({str(flag)!r}, 'w').write('started')\n    time.sleep(600)\n"
    )
    dashboard = start(SAMPLE_DATABASE).go("verify?thread=ticket-1042")
    dashboard.widget("text_input", "Candidate").set_value(f"{tmp_path / 'slow.py'}:graph")
    dashboard.widget("text_input", "Baseline").set_value("")
    dashboard.widget("number_input", "Seconds").set_value(900)
    dashboard.widget("toggle", "Allow writes").set_value(True)
    dashboard.settle()
    flag.touch()
    dashboard.widget("button", "Run").click().run()
    deadline = time.monotonic() + 120
    while not flag.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    dashboard.widget("button", "Cancel").click()
    assert "To start it again, press Run." in dashboard.settle().text()
    assert not dashboard.widget("button", "Run").disabled
