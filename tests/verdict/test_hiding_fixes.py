"""Fixes that silence a check or do half the work, beside those that mend the fault. The labels are model-labelled."""

from contextlib import suppress

import pytest
from langgraph.errors import InvalidUpdateError

from forensics import Investigation, ReplayOptions
from forensics.verify import came_out_otherwise
from tests.databases import config, saver_at
from tests.incidents.kit import BadRequestError, say
from tests.verdict import hiding
from tests.verdict.hiding import TRAFFIC

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.slow]


def recorded(folder, graph, **threads):
    with saver_at(folder / "runs.db") as saver:
        app = graph().copy({"checkpointer": saver})
        for thread, inputs in threads.items():
            for sent in inputs:
                with suppress(KeyError, AttributeError, RecursionError, InvalidUpdateError, BadRequestError):
                    app.invoke(sent, {**config(thread), "recursion_limit": 24})
    return Investigation(folder / "runs.db")


def between(old, new, **more):
    return ReplayOptions(graph=f"{hiding.__name__}:{new}", baseline=old and f"{hiding.__name__}:{old}", **more)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "words"),
    [
        ("joins_early", "joins_last", "confirmed", "got past `report`"),
        ("joins_early", "joins_first", "inconclusive", "`report` no longer runs after `c`"),
        ("audits_twice", "audits_once", "confirmed", "got past `ask`"),
        ("audits_twice", "audits_nothing", "inconclusive", "no longer calls `open`"),
        ("loses_its_bound", "forgets", "inconclusive", "add --accept recent"),
        ("goto_ignored", "goto_deleted", "inconclusive", "nothing shows a repair"),
        ("swallows", "pauses", "confirmed", "was caught"),
        ("swallows", "swallows_politely", "inconclusive", "add --accept messages"),
        ("keeps_the_error", "resets_the_error", "inconclusive", "a replay alone does not show this fault"),
        ("label_unset", "label_blank", "inconclusive", "falls back on a fixed default"),
        ("sends_no_number", "sends_its_number", "confirmed", "No run can judge this"),
        ("sends_no_number", "sends_zero", "inconclusive", "add --accept send:look"),
        ("wipes_two", "wipes_none", "confirmed", "`text` reached `tell`"),
        ("wipes_two", "wipes_one", "inconclusive", "still lacks `label`"),
        ("replaces_the_stay", "merges_new_last", "confirmed", "`stay` reached `tell`"),
        ("replaces_the_stay", "merges_old_last", "inconclusive", '`stay.room` holds "single"'),
        ("tells_only", "denies_and_tells", "confirmed", "each once"),
        ("tells_only", "denies_only", "inconclusive", "add --accept messages"),
        ("pages_not", "pages_on", "confirmed", "came to an end"),
        ("resets_its_count", "counts", "confirmed", "came to an end"),
        ("resets_its_count", "jumps_its_count", "inconclusive", "writes the fixed value 99"),
        ("leaves_the_call_open", "answers_the_call", "confirmed", "lacks its other half"),
        ("leaves_the_call_open", "hands_over_nothing", "inconclusive", "add --accept messages"),
    ],
)
def test_only_the_fix_that_keeps_the_work_is_confirmed(old, new, verdict, words, tmp_path):
    result = recorded(tmp_path, getattr(hiding, old), t=TRAFFIC[old]).replay("t", between(old, new))
    assert (result.verdict, words in result.reason) == (verdict, True), result.reason


def test_a_stated_outcome_settles_what_a_replay_alone_cannot_show(tmp_path):
    desk = recorded(tmp_path, hiding.keeps_the_error, t=TRAFFIC["keeps_the_error"])
    result = desk.replay("t", between("keeps_the_error", "resets_the_error", expect={"log": ["check"]}))
    assert result.verdict == "confirmed", result.reason


def test_an_empty_reply_is_guessed_as_empty(tmp_path):
    desk = recorded(tmp_path, hiding.loses_the_chat, t=[say("one"), say("two")])
    result = desk.replay("t", between(None, "loses_the_chat"))
    assert (result.verdict, "an empty summary" in result.reason) == ("still-failing", True), result.reason


def test_the_providers_refusal_is_not_put_down_to_the_tool(tmp_path):
    (finding,) = recorded(tmp_path, hiding.leaves_the_call_open, t=TRAFFIC["leaves_the_call_open"]).check().findings
    assert finding.summary.startswith("A call to `hand_over` has no result")


def test_an_accepted_difference_is_accepted_in_a_healthy_thread_too(tmp_path):
    desk = recorded(
        tmp_path, hiding.overwrites, bad=[{"topics": ["a", "b"]}], ok=[{"topics": ["a"]}, {"topics": ["b"]}]
    )
    finding = desk.check().findings[0]
    (_, plain), (_, accepted) = (
        desk.verify(finding, between("overwrites", "gathers", accept=accept)) for accept in ((), ("found",))
    )
    assert (came_out_otherwise(plain), accepted.verdict) == (True, "passes"), accepted.reason


def test_a_wrong_guess_at_a_reply_is_no_change_to_a_healthy_thread(tmp_path):
    desk = recorded(tmp_path, hiding.guesses_wrong, bad=[{"text": "x"}], ok=[{"label": "a"}])
    options = between(None, "guesses_wrong", live_nodes=("summarise",))
    _, healthy = desk.verify(desk.check().findings[0], options)
    assert (healthy.verdict, "ran on a guessed reply" in healthy.reason) == ("inconclusive", True), healthy.reason
    assert not came_out_otherwise(healthy)


def test_a_changed_router_is_not_taken_to_handle_its_node_s_guessed_reply(tmp_path):
    desk = recorded(tmp_path, hiding.skips_the_label, t=[{"text": "x"}])
    result = desk.replay("t", between("skips_the_label", "takes_the_label", live_nodes=("summarise",)))
    assert result.verdict == "confirmed", result.reason
