"""The Verify fix page, under AppTest. Replays are real."""

import time

from forensics.bundled import SAMPLE_DATABASE, SAMPLES


def run(dashboard):
    dashboard.widget("button", "Run").click()
    return dashboard.settle()


def test_a_whole_finding_gets_a_table_of_verdicts(start):
    dashboard = start().go("verify?thread=ticket-1042&scope=all")
    dashboard.widget("number_input", "Latest threads").set_value(2)
    dashboard.widget("number_input", "Healthy threads").set_value(1)
    text = run(dashboard.settle()).text("verdicts")
    assert "Fixed in 2 of 2 affected threads 0 of 1 healthy thread broke. 1 more" in text
    assert "ticket-1045 affected confirmed" in text
    dashboard.go(dashboard.link("ticket-1045", "verdicts"))
    assert "Recorded ticket-1045" in dashboard.text("verdict")


def test_a_callers_fix_is_given_as_input_and_an_old_verdict_is_marked(start):
    dashboard = start().go("verify?thread=ticket-1038")
    dashboard.widget("text_input", "Add to the candidate").set_value('{"tenant_id": "brightline-home"}')
    text = run(dashboard.settle()).text("verdict")
    assert text.startswith("confirmed")
    assert "did not find tenant_id" in text
    assert "Traceback (most recent call last)" in text
    assert "tenant_id" not in str(dashboard.app.query_params)
    dashboard.widget("text_input", "Add to the candidate").set_value("")
    assert "options as they were before" in dashboard.settle().text()


def test_bad_json_is_reported_without_repeating_it(start):
    dashboard = start().go("verify?thread=ticket-1042")
    dashboard.widget("text_input", "Context").set_value("{token: hunter2}")
    assert "The context is not valid JSON" in dashboard.settle().text()
    assert "hunter2" not in dashboard.text()


def test_a_link_cannot_name_a_graph(start, draft_database):
    dashboard = start(draft_database).go(f"verify?thread=draft&graph={SAMPLES / 'fixed.py'}:graph")
    assert "Name the graph that has your fix" in dashboard.text()


def test_a_run_is_refused_if_edited_code_would_run_more_tools_than_the_plan_said(start, tmp_path):
    def write_agent(module):
        (tmp_path / "agent.py").write_text(
            f"import sys\nsys.path.insert(0, {str(SAMPLES)!r})\nfrom {module} import graph"
        )

    write_agent("broken")
    dashboard = start(SAMPLE_DATABASE)
    dashboard.app.session_state["replay-graph-samples"] = f"{tmp_path / 'agent.py'}:graph"
    assert "its code changed" not in dashboard.go("verify?thread=ticket-1042").text("plan")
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
    dashboard.settle()
    flag.touch()
    dashboard.widget("button", "Run").click().run()
    deadline = time.monotonic() + 120
    while not flag.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    dashboard.widget("button", "Cancel").click()
    assert "Cancelled" in dashboard.settle().text()
    assert not dashboard.widget("button", "Run").disabled
