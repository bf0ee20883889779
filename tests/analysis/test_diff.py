import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forensics import Investigation
from forensics.analysis.diff import diff_checkpoints, diff_values, text_edits
from forensics.bundled import SAMPLE_DATABASE
from forensics.core.model import Checkpoint, Task, Write
from tests.databases import unpack

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
# Few distinct values, so that two draws have much in common.
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, "", "a", "b"])


def containers(inner):
    records = st.fixed_dictionaries({"id": st.integers(0, 4), "v": inner})
    return st.lists(inner | records, max_size=6) | st.dictionaries(st.sampled_from("xyz"), inner)


states = st.fixed_dictionaries({}, optional=dict.fromkeys("pq", st.recursive(scalars, containers, max_leaves=12)))


def apply(before, changes):
    if any(change.path == () for change in changes):
        return changes[0].after
    here = [c for c in changes if len(c.path) == 1 and c.kind != "changed"]
    result = copy.copy(before)
    if isinstance(before, list):
        leaving = {c.path[0] if c.kind == "removed" else c.before for c in here if c.kind != "added"}
        result = [item for n, item in enumerate(before) if n not in leaving]
        for change in sorted((c for c in here if c.kind != "removed"), key=lambda c: c.path):
            result.insert(change.path[0], change.after if change.kind == "added" else before[change.before])
    else:
        result = {k: v for k, v in before.items() if not any(c.path == (k,) for c in here)}
        result |= {c.path[0]: c.after for c in here if c.kind == "added"}
    deeper = [change for change in changes if not any(change is c for c in here)]
    for part in {change.path[0] for change in deeper}:
        inner = [type(c)(c.path[1:], c.kind, c.before, c.after) for c in deeper if c.path[0] == part]
        result[part] = apply(result[part], inner)
    return result


def exactly(value):
    """Python says 1 == True == 1.0, and a diff must not."""
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return [exactly(item) for item in value] if isinstance(value, list) else repr(value)


@seeded
@given(states, states)
def test_the_changes_turn_before_into_after(before, after):
    assert exactly(apply(before, diff_values(before, after))) == exactly(after)


@seeded
@given(states)
def test_equal_values_have_no_changes(state):
    assert diff_values(state, copy.deepcopy(state)) == []


@seeded
@given(*[st.text("ab .\n", max_size=80)] * 2)
def test_text_edits_turn_before_into_after(before, after):
    text = before
    for edit in reversed(text_edits(before, after)):
        assert before[edit.offset :].startswith(edit.removed)
        text = text[: edit.offset] + edit.added + text[edit.offset + len(edit.removed) :]
    assert text == after


def test_an_edit_in_a_long_text_shows_whole_words_and_nothing_else():
    filler = "Lorem ipsum dolor. " * 50_000
    (edit,) = text_edits(f"{filler}Pay invoice 114 now. {filler}", f"{filler}Pay invoice 115 now. {filler}")
    assert (edit.removed, edit.added) == ("114", "115")
    assert edit.lead.endswith("Pay invoice ")


def test_items_pair_by_id_so_a_trim_is_not_a_rewrite():
    items = [{"id": n, "text": f"item {n}"} for n in range(500)]
    changes = diff_values(items, [*items[2:499], {"id": 499, "text": "edited"}])
    assert [(c.kind, c.path) for c in changes] == [("removed", (0,)), ("removed", (1,)), ("changed", (497, "text"))]


def test_a_reordered_item_moves():
    (change,) = diff_values([{"id": n} for n in "abc"], [{"id": n} for n in "cab"])
    assert (change.kind, change.before, change.after) == ("moved", 2, 0)


def test_by_default_the_latest_is_compared_with_its_parent(tmp_path):
    changes = Investigation(unpack("py-1.3.6", tmp_path)).diff("chat").changes
    assert {change.nodes for change in changes} == {("tidy",)}
    edited = {c.path[-1]: (c.before, c.after) for c in changes if c.kind == "changed"}
    assert edited["content"] == ("Both are sunny ☀️", "Both are sunny (edited)")
    assert edited["summary"] == (None, "Weather checked.")
    assert [c.before["type"] for c in changes if c.kind == "removed"] == ["ai", "tool", "tool"]


def test_a_span_of_steps_names_who_wrote_each_change():
    investigation = Investigation(SAMPLE_DATABASE)
    first = investigation.history("ticket-1042").checkpoints[0]
    nodes = {
        change.path[0]: change.nodes for change in investigation.diff("ticket-1042", from_id=first.id[-12:]).changes
    }
    assert (nodes["tenant_id"], nodes["order"]) == (("__start__",), ("tools",))


def line_of(*steps):
    """Checkpoints in a row. Each step is a node's name and the value that it leaves in `items`."""
    line = []
    for number, (node, value) in enumerate(steps):
        wrote = [Task(node, node, writes=[Write("items", value, 0)])]
        parent = line[-1] if line else None
        about = {"writers": wrote, "parent": parent}
        line.append(Checkpoint(str(number), None, "", number, "loop", None, {"items": value}, {}, {}, {}, **about))
    return line


def blamed(before, after):
    return [(c.kind, [(*a.nodes, a.step) for a in c.authors]) for c in diff_checkpoints(before, after).changes]


def test_a_removal_is_put_down_to_the_node_that_removed_it(tmp_path):
    steps = {c.step: c for c in Investigation(unpack("py-1.3.6", tmp_path)).history("chat").main_line}
    removed = [by for kind, by in blamed(steps[2], steps[8]) if kind == "removed"]
    assert removed == [[("tidy", 8)]] * len(removed) != []


def test_equal_items_and_later_edits_each_have_their_own_author():
    line = line_of(("a", []), ("b", ["ok"]), ("c", ["ok", "ok"]), ("d", ["ok", "ok", {"id": 1}]))
    assert blamed(line[0], line[3]) == [("added", [("b", 1)]), ("added", [("c", 2)]), ("added", [("d", 3)])]
    line = line_of(("a", [{"x": 0, "y": 0}]), ("b", [{"x": 1, "y": 0}]), ("c", [{"x": 1, "y": 1}]))
    assert blamed(line[0], line[2]) == [("changed", [("b", 1)]), ("changed", [("c", 2)])]
    line = line_of(("a", []), ("b", [{"id": 1}]), ("c", [{"id": 1}, 5]), ("d", [{"id": 1, "seen": True}, 5]))
    assert blamed(line[0], line[3]) == [("added", [("b", 1), ("d", 3)]), ("added", [("c", 2)])]


@pytest.mark.parametrize(
    ("values", "authors"),
    [
        ([{}, {"tier": "gold"}, {"tier": "gold"}, {"tier": "basic"}], [1, 3]),
        ([{}, {"tier": "gold"}, {}, {"tier": None}, {"tier": "basic"}], [3, 4]),
        ([{}, None, {"tier": "gold"}, {"tier": "basic"}], [2, 3]),
        ([[], ["draft"], ["final"]], [1, 2]),
    ],
)
def test_a_new_value_is_added_by_its_first_writer_and_changed_by_later_ones(values, authors):
    line = line_of(*(("node", value) for value in values))
    assert blamed(line[0], line[-1]) == [("added", [("node", step) for step in authors])]


@seeded
@given(st.lists(st.lists(st.integers(0, 5), unique=True), min_size=3, max_size=6))
def test_an_item_is_put_down_to_the_last_step_that_added_or_removed_it(lists):
    line = line_of(*(("node", [{"id": n} for n in sorted(ids)]) for ids in lists))
    for change in diff_checkpoints(line[0], line[-1]).changes:
        item = (change.after or change.before)["id"]
        last = max(n for n in range(1, len(lists)) if (item in lists[n]) != (item in lists[n - 1]))
        assert [author.step for author in change.authors] == [last]


@settings(seeded, max_examples=100)
@given(st.lists(states, min_size=3, max_size=5))
def test_every_change_has_an_author_in_either_direction(values):
    line = line_of(*(("node", value) for value in values))
    assert all(by for _, by in blamed(line[0], line[-1]) + blamed(line[-1], line[0]))


def test_steps_on_different_branches_are_said_to_be():
    history = Investigation(SAMPLE_DATABASE).history("ticket-1035")
    abandoned = [c for c in history.checkpoints if not c.namespace and c not in history.main_line][-1]
    diff = diff_checkpoints(abandoned, history.latest)
    assert "different branches, which part after step 5" in diff.notice
    said = Investigation(SAMPLE_DATABASE).diff("ticket-1035", from_id=abandoned.id).notice
    assert "The first is step 12 on the abandoned fork, and the second is step 16 on the main line" in said
    sides = {c.kind: {a.undone for a in c.authors} for c in diff.changes if c.path[0] == "messages"}
    assert (sides["removed"], sides["added"]) == ({True}, {False})
