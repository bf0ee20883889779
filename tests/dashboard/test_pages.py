"""What each page says, under AppTest."""

import json
import shutil

import pytest
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from forensics import Investigation
from forensics.bundled import SAMPLE_DATABASE, SAMPLES
from tests.checks.turn_agents import REFUSAL
from tests.dashboard.stored import MISSPELLING_AGENT, Draft, record, record_draft
from tests.databases import damaged_samples, line, run

DROPPED = "The caller sent customer_tier, and the graph dropped it on entry"


def checkpoints(thread, source=SAMPLE_DATABASE):
    return Investigation(source).history(thread).checkpoints


def test_with_no_source_it_opens_the_samples_and_says_so(start):
    text = start().text()
    assert "These are the samples" in text
    assert "10 of 41 threads need attention" in text
    assert "Why it hurts" in text


def test_a_finding_opens_its_first_bad_step(start):
    dashboard = start()
    dashboard.go(dashboard.link(DROPPED))
    assert DROPPED in dashboard.text("summary")
    assert "Step 0" in dashboard.text("step")
    assert "customer_tier dropped on entry" in dashboard.text("changes")


def test_typed_required_keys_become_findings(start):
    dashboard = start()
    assert "region" not in dashboard.text()
    dashboard.widget("text_input", "Required keys").set_value("region")
    dashboard.widget("button", "Check again").click()
    assert "region" in dashboard.settle().text("findings")


@pytest.mark.slow
def test_one_click_adds_the_sample_agent(start):
    dashboard = start()
    dashboard.widget("button", "Use the sample agent").click()
    assert "missing-key / mutation" in dashboard.settle().text("findings")


def test_a_long_list_of_threads_comes_a_page_at_a_time(start, tmp_path):
    for number in range(52):
        record(tmp_path / "many.db", Draft, {"write": lambda _: {"text": "done"}}, f"job-{number:02}", {"later": "x"})
    dashboard = start(tmp_path / "many.db", at="threads?")
    assert dashboard.text("threads").count("job-") == 50
    dashboard.app.session_state["threads_page-52-Latest first"] = 2
    assert [word for word in dashboard.settle().text("threads").split() if "job-" in word] == ["job-01", "job-00"]
    assert "51 to 52 of 52" in [caption.value for caption in dashboard.app.caption]


@pytest.mark.slow
def test_a_graph_sharpens_the_cause_and_answers_for_paused_threads(start):
    dashboard = start(SAMPLE_DATABASE, f"--graph={SAMPLES / 'broken.py'}:graph")
    assert "missing-key / mutation" in dashboard.text()
    text = dashboard.go("./?tab=Graph+inventory").text()
    assert "Will paused threads survive broken.py? Yes." in text
    assert "assigns in place verified_email" in text


def test_a_contract_file_is_named_and_its_faults_are_reported(start, tmp_path):
    def check_against(text):
        (tmp_path / "desk.toml").write_text(text)
        dashboard.widget("text_input", "Contract file").set_value(str(tmp_path / "desk.toml"))
        dashboard.widget("button", "Check again").click()
        return dashboard.settle().text()

    dashboard = start()
    assert "is not valid TOML" in check_against("version = [")
    text = check_against("version = 1\n[keys.help_notes]\nmax_tokens = 500\n")
    assert "Checked against desk.toml." in text
    assert "over its budget of 500" in text
    assert "passed its budget" in dashboard.open("fields").text()


@pytest.mark.slow
def test_a_clean_database_does_not_vouch_for_the_code(start, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(MISSPELLING_AGENT)
    record(tmp_path / "runs.db", Draft, {"write": lambda _: {"latter": "now"}}, "quiet", {"text": "hello"})
    dashboard = start(tmp_path / "runs.db")
    assert "only the graph's code shows those" in dashboard.text("findings")
    assert "only the graph's code shows those" in dashboard.go("thread?thread=quiet").text("summary")
    assert dashboard.trees("summary")[0]["class"] == "notice gray"

    dashboard.widget("text_input", "Graph").set_value(f"{agent}:graph")
    dashboard.widget("button", "Check again").click()
    text = dashboard.settle().text("summary")
    assert "the graph's code does" in text
    assert "write returns latter" in text
    text = dashboard.open("findings").text("heading")
    assert "Checked against agent.py:graph as it is now." in text
    assert "Click one" not in text


def test_a_graph_that_does_not_load_is_reported_and_can_be_changed(start):
    dashboard = start(SAMPLE_DATABASE, "--graph=nowhere.py:graph")
    assert "There is no file" in dashboard.text()
    dashboard.widget("text_input", "Graph").set_value("")
    dashboard.widget("button", "Check again").click()
    assert DROPPED in dashboard.settle().text()


@pytest.mark.parametrize(
    ("query", "listed", "left_out"),
    [
        ("status=waiting", "ticket-1053", "ticket-1042"),
        ("q=104", "ticket-1042", "ticket-1053"),
        ("in=State+key&q=attachment", "ticket-1036", "ticket-1042"),
        ("in=Message+text&q=my+jacket", "ticket-1042", "ticket-1030"),
        ("since=2026-03-12", "ticket-1053", "ticket-1042"),
        ("until=2026-03-11", "ticket-1042", "ticket-1053"),  # the day itself is included
    ],
)
def test_threads_are_filtered_by_the_link(start, query, listed, left_out):
    text = start(at=f"threads?{query}").text("threads")
    assert listed in text
    assert left_out not in text


def test_a_finding_lists_only_its_threads(start):
    dashboard = start()
    text = dashboard.go(dashboard.link("3 threads")).text("threads")
    assert [word for word in text.split() if word.startswith("ticket-")] == [f"ticket-10{n}" for n in (50, 45, 42)]


def test_a_link_with_a_findings_earlier_id_still_opens_it(start, tmp_path):
    def refuse(state):
        raise type("BadRequestError", (Exception,), {})(REFUSAL)

    path = run(tmp_path / "runs.db", line(MessagesState, ask=lambda state: {}), {"messages": []}, thread="healthy")
    with pytest.raises(Exception, match="Too long"):
        run(path, line(MessagesState, ask=refuse), {"messages": []}, thread="refused")
    (finding,) = Investigation(path).check().findings
    (earlier,) = finding.ids - {finding.id}
    dashboard = start(path, at=f"threads?finding={earlier}")
    assert ("refused" in dashboard.text("threads"), "healthy" in dashboard.text("threads")) == (True, False)
    assert "Too long" in dashboard.go(f"verify?thread=refused&finding={earlier}").text("heading")


@pytest.mark.parametrize(
    ("link", "says"),
    [
        ("thread?thread=ticket-1O42", "Did you mean ticket-1042"),
        ("thread?thread=ticket-1042&checkpoint=nothing", "has no step or checkpoint 'nothing'"),
        ("thread?thread=ticket-1042&against=nothing", "has no step or checkpoint 'nothing'"),
        ("thread?thread=ticket-1042&tab=Nothing", "There is no tab 'Nothing'"),
        ("thread?thread=ticket-1042&source=other.db", "'other.db', which is not open here"),
        ("threads?finding=0000", "There is no finding '0000'"),
        ("fields?field=nothing", "holds a field 'nothing'"),
        ("verify?thread=ticket-1042&finding=0000", "has no finding '0000'"),
        ("verify?finding=0000", "There is no finding '0000'"),
    ],
)
def test_a_link_to_nothing_says_not_found(start, link, says):
    dashboard = start(at=link)
    assert "Not found" in dashboard.text()
    assert says in dashboard.text()
    assert dashboard.text("-changes") == ""


def test_the_timeline_shows_turns_forks_and_subgraphs(start):
    text = start(at="thread?thread=ticket-1035").text("timeline")
    assert "Turn 3" in text
    assert "abandoned fork from step 5" in text
    assert "tools › check_cover" in text


def test_only_the_last_question_is_still_waiting(start, tmp_path):
    record(tmp_path / "asks.db", Draft, {"ask": lambda _: interrupt("Send it?")}, "mail", {"text": "a"}, {"text": "b"})
    first, last = (c for c in checkpoints("mail", tmp_path / "asks.db") if c.next == ("ask",))
    dashboard = start(tmp_path / "asks.db", at=f"thread?thread=mail&checkpoint={first.id}")
    assert "ask asked, and the thread went on with no answer" in dashboard.text("changes")
    assert dashboard.text("timeline").count("never answered") == 1
    assert dashboard.text("timeline").count("waiting for an answer") == 1
    assert "ask asked, and is waiting" in dashboard.go(f"thread?thread=mail&checkpoint={last.id}").text("changes")


def test_next_and_previous_move_the_address(start):
    dashboard, ids = start(at="thread?thread=ticket-1042"), [c.id for c in checkpoints("ticket-1042")]
    assert "Step 1: model" in dashboard.go(dashboard.link("Next")).text("step")
    assert ids[2] in dashboard.app.query_params["checkpoint"]
    assert "Step 0" in dashboard.go(dashboard.link("Previous")).text("step")


@pytest.mark.parametrize(("selected", "against"), [(-1, 1), (1, -1)])
def test_any_two_checkpoints_are_compared_forward_in_time(start, selected, against):
    steps = checkpoints("ticket-1042")
    text = start(at=f"thread?thread=ticket-1042&checkpoint={steps[selected].id}&against={steps[against].id}").text(
        "changes"
    )
    assert "From step 0 (input applied) to step 9" in text
    assert "order added by tools at step 3" in text
    assert "KeyError('customer_tier')" in text


def test_an_edit_inside_a_long_text_shows_as_that_edit(start, draft_database):
    edited = checkpoints("draft", draft_database)[-1]
    text = start(draft_database, at=f"thread?thread=draft&checkpoint={edited.id}").text("changes")
    assert "lorem Tuesday Friday lorem" in text
    assert "text changed by edit" in text


def test_state_tells_absent_none_and_empty_apart_and_cuts_what_is_large(start, draft_database):
    written = checkpoints("draft", draft_database)[-2]
    dashboard = start(draft_database, at=f"thread?thread=draft&tab=State&checkpoint={written.id}")
    text = dashboard.text("state")
    assert "later absent" in text
    assert "Open None" in text
    assert "empty list" in text
    assert "of 2,400,008 characters" in text
    assert "19,994 more items" in text
    assert len(json.dumps(dashboard.trees())) < 100_000


def test_tool_calls_are_paired_with_their_results(start):
    last = checkpoints("ticket-1042")[-1]
    text = start(at=f"thread?thread=ticket-1042&tab=Messages&checkpoint={last.id}").text("messages")
    assert 'lookup_order(order_id="A-7312") Order A-7312' in text
    assert 'upgrade_shipping(order_id="A-7312") no result' in text


def test_a_conversation_says_when_it_goes_on_after_the_step(start):
    dashboard = start(at="thread?thread=ticket-1042&tab=Messages")
    assert "upgrade_shipping" not in dashboard.text("messages")
    text = dashboard.go(dashboard.link("See how it ended")).text("messages")
    assert "upgrade_shipping" in text
    assert "See how it ended" not in text


def test_a_rebuilt_conversation_is_marked_outside_its_scrolling_list(start, monkeypatch):
    history = Investigation(SAMPLE_DATABASE).history("ticket-1043")
    object.__setattr__(history.latest, "inferred", ("messages",))
    monkeypatch.setattr(Investigation, "history", lambda *_, **__: history)
    dashboard = start(at="thread?thread=ticket-1043&tab=Messages")
    assert dashboard.text("messages").startswith("rebuilt from writes")
    assert "rebuilt" not in json.dumps(dashboard.trees("messages")[-1])


def test_growth_overlays_billed_input_on_tokens_only(start):
    def series(query):
        dashboard.go(f"thread?thread=ticket-1030&tab=Growth&{query}")
        return {one["name"]: one["y"] for one in dashboard.chart() if "name" in one}

    dashboard = start(at="thread?")
    tokens, other, stored = series(""), series("tokenizer=cl100k_base"), series("unit=bytes")
    assert "billed input" in tokens
    assert "billed input" not in stored
    assert stored["help_notes"][-1] > tokens["help_notes"][-1] != other["help_notes"][-1]


def test_keys_stand_beside_a_healthy_thread(start):
    text = start(at="thread?thread=ticket-1042&tab=Keys").text("keys")
    assert "Healthy: ticket-" in text
    assert 'History of customer_tier When What By Value step 0 dropped on entry the caller "gold"' in text


def test_fields_shows_cost_presence_and_a_comparison(start):
    dashboard = start(at="fields?")
    assert dashboard.text("heading").startswith("messages is ")
    assert "What would cost less" in dashboard.text()
    assert "ticket-1036" in dashboard.go(dashboard.link("attachment")).text("review")
    assert dashboard.text("heading").startswith("attachment is 13.4% of")
    assert "3 dropped" in dashboard.go("fields?tab=Presence").text()
    assert "0 3 dropped" not in dashboard.text()  # which read as if no caller had sent it
    assert "Fields that grew most" in dashboard.go("fields?tab=Compare&split=2026-03-11").text()


def test_a_folder_offers_its_databases(start, tmp_path):
    shutil.copy(SAMPLE_DATABASE, tmp_path / "desk.db")
    record_draft(tmp_path / "notes.db", words=40)
    dashboard = start(tmp_path)
    assert "Choose a database" in dashboard.text()
    assert DROPPED in dashboard.go(dashboard.link("desk.db")).text()


def test_a_source_is_switched_without_a_restart(start, draft_database):
    dashboard = start()
    dashboard.widget("text_input", "Open another source").set_value("missing.db")
    dashboard.app.run()
    assert "There is no file missing.db" in dashboard.text()
    dashboard.widget("text_input", "Open another source").set_value(f' "{draft_database}" ')
    assert "in draft.db" in dashboard.settle().text("heading")
    assert dashboard.app.query_params["source"] in ("draft.db", ["draft.db"])


def test_a_packet_opens_as_a_source(start, tmp_path):
    packet = tmp_path / "incident.json"
    packet.write_text(Investigation(SAMPLE_DATABASE).packet("ticket-1042").to_json(), encoding="utf-8")
    dashboard = start(packet)
    assert "customer_tier dropped on entry" in dashboard.go(dashboard.link(DROPPED)).text("changes")


def test_a_page_holds_still_until_refresh(start, tmp_path):
    live = record_draft(tmp_path / "live.db", "first", words=40)
    dashboard = start(live, at="threads?")
    record_draft(live, "second", words=40)
    assert "second" not in dashboard.settle().text("threads")
    dashboard.widget("button", "Refresh").click()
    assert "second" in dashboard.settle().text("threads")


def test_a_thread_newer_than_the_scan_is_checked_and_not_called_healthy(start, tmp_path):
    live = record_draft(tmp_path / "live.db", "first", words=40)
    dashboard = start(live)
    assert "No faults found" in dashboard.text()
    record(live, Draft, {"read": lambda state: state["text"]}, "second", {"later": "now"})
    assert "read then failed" in dashboard.go("thread?thread=second").text("summary")


def test_a_fault_of_ours_shows_no_traceback_and_no_secret(start, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("postgresql://app:hunter2-hunter2@127.0.0.1/runs")

    dashboard = start()
    monkeypatch.setattr(Investigation, "history", fail)
    monkeypatch.delenv("FORENSICS_DEBUG")
    with pytest.raises(AssertionError, match="A fault of ours"):
        dashboard.go("thread?thread=ticket-1042")
    assert not dashboard.app.exception
    assert "RuntimeError" in dashboard.text()
    assert "hunter2" not in dashboard.text()


def test_a_search_and_the_key_table_say_what_they_could_not_read(start, tmp_path):
    dashboard = start(damaged_samples(tmp_path), at="threads?q=nowhere&in=Message+text")
    assert "may match too: ticket-1030" in dashboard.text()
    assert "1 thread could not be read whole" in dashboard.go("fields?tab=Presence").text()
