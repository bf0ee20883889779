import random
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from forensics.core.values import Message
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT, Forms, fits_recording
from forensics.verdict.review import approval_of

TOTAL = Difference("total", "price", ABSENT, 30, None, "write", 1, "total", "task-1")
ROUTE = Difference("route:price", "price", ["ship"], ["charge"], None, "route", 1, task="task-1")


def test_nothing_to_review_has_no_digest():
    assert approval_of({"t": []}, "a change") is None


def test_the_change_counts_and_the_order_of_the_items_does_not():
    assert approval_of({"t": [TOTAL, ROUTE]}, "a change") == approval_of({"t": [ROUTE, TOTAL]}, "a change")
    assert approval_of({"t": [TOTAL]}, "a change") != approval_of({"t": [TOTAL]}, "another change")


def test_every_other_outcome_has_another_digest():
    changes = [{"after": value} for value in (30, 31, 30.0, "30", [30], None, ABSENT, 1, True)]
    changes += [{"before": 0}, {"path": "sum"}, {"turn": 2}, {"task": "task-2"}, {"kind": "state"}]
    outcomes = [{"t": [replace(TOTAL, **change)]} for change in changes]
    outcomes += [{"u": [TOTAL]}, {"t": [TOTAL, TOTAL]}, {"t": [TOTAL, ROUTE]}, {"t": [TOTAL], "u": [TOTAL]}]
    assert len({approval_of(one, "") for one in outcomes}) == len(outcomes)


def digest_of_two_runs(write, seed=0):
    forms, rng = Forms(), random.Random(seed)
    now = datetime.fromtimestamp(rng.randrange(10**9), UTC)
    times = now, now + timedelta(seconds=61)
    first, second = (forms.of(write(str(uuid.UUID(int=rng.getrandbits(128))), time)) for time in times)
    return approval_of({"t": [replace(TOTAL, after=forms.steady(first, second))]}, "a change")


@pytest.mark.parametrize(
    "write",
    [
        lambda fresh, time, total=30: {"id": fresh, "at": time.timestamp(), "total": total},
        lambda fresh, time, total=30: f"Order {fresh} of {time} comes to {total}",
        lambda fresh, time, total=30: {fresh: [time.isoformat(), total]},
    ],
    ids=["fields", "text", "key"],
)
def test_fresh_ids_and_times_keep_the_digest_and_hide_nothing_beside_them(write):
    assert len({digest_of_two_runs(write, seed) for seed in range(20)}) == 1
    assert digest_of_two_runs(write) != digest_of_two_runs(lambda *given: write(*given, total=31))


def reply(**fields):
    return Message({"type": "ai", "id": str(uuid.uuid4()), "content": "Yes.", **fields})


@pytest.mark.parametrize("field", [{"name": "bo"}, {"tool_call_id": "7"}, {"additional_kwargs": {"refusal": "no"}}])
def test_a_message_is_compared_whole_apart_from_its_id(field):
    forms = Forms()
    assert forms.of(reply(**field)) is forms.of(reply(**field))
    assert forms.of(reply(**field)) is not forms.of(reply())


def some_value(rng, depth=0):
    if depth == 2 or rng.random() < 0.4:
        return rng.choice([0, 1, True, False, 1.0, "1", "", None])
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else dict(zip("ab", items, strict=False))


def test_two_values_have_one_form_only_if_they_read_the_same():
    rng, forms = random.Random(3), Forms()
    values = [some_value(rng) for _ in range(150)]
    for one in values:
        for other in values:
            is_same = repr(one) == repr(other)
            assert (forms.of(one) is forms.of(other)) == is_same
            assert fits_recording(forms.of(one), forms.of(other)) == is_same
            assert fits_recording(forms.of(other), forms.steady(forms.of(one), forms.of(other)))
