"""The parts of the verdict that need no run."""

import random

import pytest

from forensics.replay.changes import Changes
from forensics.runner.child.protocol import Manifest, StateKey, Unit
from forensics.verdict.differences import contrast, narrow
from forensics.verdict.explain import is_accepted
from forensics.verdict.forms import ABSENT, is_noise


@pytest.mark.parametrize(
    ("recorded", "before", "after", "expected"),
    [
        ("order a1 shipped", "order b2 shipped", "order c3 shipped", True),
        ("order a1 shipped", "order b2 shipped", "order c3 lost", False),
        ({"at": 1.0, "total": 5}, {"at": 2.0, "total": 5}, {"at": 3.0, "total": 5}, True),
        ({"at": 1.0, "total": 5}, {"at": 2.0, "total": 5}, {"at": 3.0, "total": 6}, False),
        (["a1"], ["b2"], ["c3", "d4"], False),
        (5, 5, 6, False),
    ],
)
def test_only_what_varies_between_two_runs_of_the_old_code_is_noise(recorded, before, after, expected):
    assert is_noise(recorded, before, after) is expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [("cart", True), ("cart.total", True), ("cart[0]", True), ("carts", False), ("route:a", True), ("node:a", False)],
)
def test_a_pattern_covers_its_own_path_and_those_below(path, expected):
    assert is_accepted(path, ("cart", "route:*")) is expected


def test_a_time_that_differs_too_does_not_hide_the_change():
    old, new = contrast(f"{'a' * 200} OLD {'z' * 200} at 10:00:01", f"{'a' * 200} NEW {'z' * 200} at 10:00:02")
    assert ("OLD" in old, "NEW" in new) == (True, True)


def test_two_long_values_are_shown_where_they_differ():
    old, new = contrast(*([{"text": f"{'a' * 200}{word}{'z' * 200}"}] for word in ("OLD", "NEW")))
    assert ("OLD" in old, "NEW" in new, old.startswith("text=")) == (True, True, True)


def nested(chance, depth=3):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice([0, 1, "a", None, [1]])
    return {key: nested(chance, depth - 1) for key in chance.sample("abc", chance.randint(0, 3))}


def test_the_narrowed_paths_turn_the_old_value_into_the_new():
    chance = random.Random(3)
    for _ in range(500):
        patched, new = {"top": nested(chance)}, nested(chance)
        for path, before, after in list(narrow("top", patched["top"], new, into_dicts=True)):
            *above, last = path.split(".")
            holder = patched
            for key in above:
                holder = holder[key]
            assert holder.pop(last, ABSENT) == before
            if after is not ABSENT:
                holder[last] = after
        assert patched["top"] == new


def manifest(bodies, reducer=""):
    units = tuple(Unit(name, "node", "", name, body, "") for name, body in bodies.items())
    return Manifest(units, {"": {"log": StateKey(reducer, "")}}, "agent.py", (), False)


def test_changes_tell_an_edit_from_a_new_name_and_a_removal():
    old = manifest({"same": "1", "edited": "2", "renamed": "3", "removed": "4"})
    changes = Changes(old, manifest({"same": "1", "edited": "5", "other": "3"}, reducer="add"))
    assert (changes.changed, changes.old_names["other"], changes.reducers) == ({"edited"}, "renamed", {"log"})
    assert [unit.name for unit in changes.removed] == ["removed"]
    assert (Changes(old, old).is_same_code, Changes(None, old).is_same_code) == (True, False)
