"""Pure delivery, the one change that needs no review: a key that was lost now arrives, and nothing else is new."""

from itertools import groupby

from forensics.core.model import START
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, find_differences
from forensics.verdict.forms import ABSENT, is_noisy
from forensics.verdict.trace import Trace


def delivers(differences: list[Difference], key: str) -> bool:
    """Whether the key is written where it was not. Only then is it worth asking if the delivery is pure."""
    return any(one.kind == "write" and one.key == key and one.before is ABSENT for one in differences)


def is_pure_delivery(c: Comparison, crossed: Trace, key: str) -> bool:
    """`crossed` is the old code's run, with each task handed the value that the key had there in the new run."""
    if {(stop.kind, stop.subject) for stop in crossed.stops} != {(stop.kind, stop.subject) for stop in c.new.stops}:
        return False
    left = find_differences(crossed, c.new)
    if any(one.key != key for one in left) or c.changes.outputs or _changed_code_varies(c.new):
        return False
    # The old graph cannot store the key, so its writes still differ. Each must be the value that was lost.
    writes = [one for one in left if one.kind == "write"]
    return _holds_its_latest_write(c.new, key) and all(_is_the_lost_value(one, crossed, c.new) for one in writes)


def _changed_code_varies(trace: Trace) -> bool:
    """What varies cannot be compared, so it may hide a change."""
    return any(is_noisy(list(step.facts.values())) for step in trace.steps.values() if step.run.changed)


def _holds_its_latest_write(trace: Trace, key: str) -> bool:
    """A reducer that keeps or makes any other value is more than delivery."""
    latest = ABSENT
    for turn, steps in groupby(trace.steps.values(), lambda step: step.run.turn):
        for step in steps:
            if step.state.get(key, latest) is not latest:
                return False
            latest = step.facts.get(("write", key), latest)
        if trace.ends.get(turn, {}).get(key, latest) is not latest:
            return False
    return True


def _is_the_lost_value(write: Difference, crossed: Trace, new: Trace) -> bool:
    if write.before is not ABSENT:
        return False
    if write.node == START:  # it has no code, and can only take what the caller sent
        return True
    old_returned, new_returned = (
        [call.key_value for call in trace.steps[write.task].calls] for trace in (crossed, new)
    )
    return any(old_returned) and old_returned == new_returned
