"""The options with which a replay that has no baseline demands the outcome that was approved."""

from typing import Any

from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, find_differences
from forensics.verdict.evidence import stopped_where_it_failed
from forensics.verdict.expectations import OBSERVED_KINDS, pin, value_at
from forensics.verdict.forms import ABSENT
from forensics.verdict.review import SHORT_OF_THE_FAULT
from forensics.verdict.trace import Step

_MOST_PARTS = 6  # of one key, beyond which the whole is pinned
_WITHOUT_A_VALUE = ("route", "task", "send", "error")


def pins_of(c: Comparison) -> dict[str, Any]:
    """Values go in `expect`. What has no value to pin, such as a new route or a secret, goes in `accept`."""
    from_recording = find_differences(c.recorded, c.new, frozenset(c.changes.reducers))
    paths = _changed_paths(c, from_recording)
    secret = {path for path in paths if c.mask({path: value_at(path, c.new)}) != {path: value_at(path, c.new)}}
    expect = {path: pin(path, c.new) for path in paths if path not in secret}
    return {"expect": expect, "accept": sorted(secret | _without_a_value(c, from_recording)), **_must_run(c)}


def _renamed(c: Comparison) -> list[Step]:
    """With no baseline, such a node looks like one that has gone and another that has come."""
    old_names = c.changes.old_names
    return [step for step in c.new.steps.values() if old_names.get(step.run.node, step.run.node) != step.run.node]


def _changed_paths(c: Comparison, from_recording: list[Difference]) -> list[str]:
    keys = [one.key for one in (*c.differences, *from_recording)]
    keys += [key for step in _renamed(c) for kind, key in step.facts if kind == "write"]
    paths = [path for key in dict.fromkeys(filter(None, keys)) for path in _paths_in(c, key, from_recording)]
    return [*paths, *(one.path for one in c.differences if one.kind in OBSERVED_KINDS and one.reason is None)]


def _without_a_value(c: Comparison, from_recording: list[Difference]) -> set[str]:
    paths = {one.path for one in (*c.differences, *from_recording) if one.kind in _WITHOUT_A_VALUE}
    paths |= {f"stop:{stop.kind}" for stop in c.new.stops if stop.turn == c.cut_turn}
    if stopped_where_it_failed(c):
        paths.add(SHORT_OF_THE_FAULT)
    for step in _renamed(c):
        paths |= {f"node:{step.run.node}", f"node:{c.changes.old_names[step.run.node]}", "route:*"}
    return paths


def _paths_in(c: Comparison, key: str, differences: list[Difference]) -> list[str]:
    """The parts of a key that end otherwise, if they are few, still there and named by no secret. Else the key."""
    parts = [one for one in differences if one.is_ending and one.key == key]
    are_there = all(one.after is not ABSENT and c.mask(one.path) == one.path for one in parts)
    return [one.path for one in parts] if are_there and 0 < len(parts) <= _MOST_PARTS else [key]


def _must_run(c: Comparison) -> dict[str, list[str]]:
    """With no baseline nothing is known to have changed, so the changed code might otherwise be served."""
    calls = [call for step in c.new.steps.values() if step.run.changed for call in step.calls if not call.is_served]
    nodes = {call.name for call in calls if call.kind == "node"} & c.changes.changed_names
    return {"live_nodes": sorted(nodes), "live_tools": sorted({call.name for call in calls if call.kind == "tool"})}
