"""Fixes that silence a check or do half the work, beside those that mend the fault. The labels are model-labelled."""

from contextlib import suppress

import pytest
from langgraph.errors import InvalidUpdateError

from forensics import Investigation, ReplayOptions
from tests.databases import config, saver_at
from tests.incidents.kit import BadRequestError, say
from tests.replay.pairs import approved
from tests.rerun import hiding
from tests.rerun.hiding import TRAFFIC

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
    ("old", "right", "wrong"),
    [
        ("joins_early", "joins_last", "joins_first"),
        ("audits_twice", "audits_once", "audits_nothing"),
        ("loses_its_bound", None, "forgets"),
        ("goto_ignored", None, "goto_deleted"),
        ("swallows", "pauses", "swallows_politely"),
        ("keeps_the_error", "resets_the_error", None),
        ("label_unset", None, "label_blank"),
        ("sends_no_number", "sends_its_number", "sends_zero"),
        ("wipes_two", "wipes_none", "wipes_one"),
        ("replaces_the_stay", "merges_new_last", "merges_old_last"),
        ("tells_only", "denies_and_tells", "denies_only"),
        ("pages_not", "pages_on", None),
        ("resets_its_count", "counts", "jumps_its_count"),
        ("leaves_the_call_open", "answers_the_call", "hands_over_nothing"),
        ("skips_the_label", "takes_the_label", None),
    ],
)
def test_only_the_fix_that_was_approved_is_confirmed(old, right, wrong, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDIT_LOG", str(tmp_path / "audit.log"))
    desk, approval = recorded(tmp_path, getattr(hiding, old), t=TRAFFIC.get(old, [{"text": "x"}])), None
    if right:
        result = approved(desk.replay("t", between(old, right)))
        assert result.verdict == "confirmed", result.reason
        approval = result.approval
    if wrong:
        assert not desk.replay("t", between(old, wrong, approve=approval)).ok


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
    assert (plain.verdict, accepted.verdict) == ("needs-review", "passes"), accepted.reason
