"""The options with which a replay that has no baseline demands the outcome that was approved."""

from typing import Any

from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, find_differences
from forensics.verdict.expectations import OBSERVED_KINDS, pin, value_at
from forensics.verdict.forms import ABSENT

_MOST_PARTS = 6  # of one key, beyond which the whole is pinned
_WITHOUT_A_VALUE = ("route", "task", "send", "error")


def pins_of(c: Comparison) -> dict[str, Any]:
    """Values go in `expect`. What has no value to pin, such as a new route or a secret, goes in `accept`."""
    from_recording = find_differences(c.recorded, c.new, frozenset(c.changes.reducers))
    every = [*c.differences, *from_recording]
    renamed = [
        step for step in c.new.steps.values() if c.changes.old_names.get(step.run.node, "") not in ("", step.run.node)
    ]
    keys = [*(one.key for one in every), *(key for step in renamed for kind, key in step.facts if kind == "write")]
    paths = [path for key in dict.fromkeys(filter(None, keys)) for path in _paths_in(key, from_recording)]
    paths += [one.path for one in c.differences if one.kind in OBSERVED_KINDS and one.reason is None]
    secret = {path for path in paths if c.mask({path: value_at(path, c.new)}) != {path: value_at(path, c.new)}}
    accept = {*secret, *(one.path for one in every if one.kind in _WITHOUT_A_VALUE)}
    accept |= {f"stop:{stop.kind}" for stop in c.new.stops if stop.turn == c.cut_turn}
    for step in renamed:  # with no baseline it looks like one node that has gone, and another that has come
        accept |= {f"node:{step.run.node}", f"node:{c.changes.old_names[step.run.node]}", "route:*"}
    expect = {path: pin(path, c.new) for path in paths if path not in secret}
    return {"expect": expect, "accept": sorted(accept), **_must_run(c)}


def _paths_in(key: str, differences: list[Difference]) -> list[str]:
    """The parts of a key that end otherwise, if they are few and all still there. Otherwise the whole key."""
    parts = [one for one in differences if one.is_ending and one.key == key]
    are_there = all(one.after is not ABSENT for one in parts)
    return [one.path for one in parts] if are_there and 0 < len(parts) <= _MOST_PARTS else [key]


def _must_run(c: Comparison) -> dict[str, list[str]]:
    """With no baseline nothing is known to have changed, so the changed code might otherwise be served."""
    calls = [call for step in c.new.steps.values() if step.run.changed for call in step.calls if not call.is_served]
    nodes = {call.name for call in calls if call.kind == "node"} & c.changes.changed_names
    return {"live_nodes": sorted(nodes), "live_tools": sorted({call.name for call in calls if call.kind == "tool"})}
