"""The rule of each `Repair`: whether a run obeys it, and which differences it accounts for."""

from forensics.diagnosis.repair import Deliver, Keep, Proceed, Shrink
from forensics.replay.run import Run
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome
from forensics.verdict.repairs import deliver, keep, proceed, shrink

_RULES = {Deliver: deliver, Keep: keep, Shrink: shrink, Proceed: proceed}


def obeyed_in(comparison: Comparison, run: Run) -> Outcome:
    assert comparison.repair
    return _RULES[type(comparison.repair)].obeyed_in(comparison, run)


def explains(comparison: Comparison, found: Found, witness: Step | None) -> Reason | None:
    """`witness` is the old code's run of the same task, on the nearest input."""
    if comparison.repair is None:
        return None
    if found.kind == "route" and _is_rewiring(comparison, found):
        return "repair"
    if found.kind == "task" and found.pair and found.after is ABSENT and _gave_way(comparison, found):
        return "repair"
    return _RULES[type(comparison.repair)].explains(comparison, found, witness)


def _is_rewiring(comparison: Comparison, found: Found) -> bool:
    """A fix may add a node, or move one that is at fault. What then runs, or does not, needs its own reason."""
    assert found.pair
    moved = set(found.before) ^ set(found.after)
    touched = {found.pair.node, *moved}
    return any(map(comparison.changes.is_new, touched)) or not comparison.nodes.isdisjoint(touched)


def _gave_way(comparison: Comparison, found: Found) -> bool:
    """The node at fault is gone from the graph, and all that it wrote was the fault's key."""
    assert found.pair and found.pair.before
    is_removed = found.pair.node in comparison.nodes and not comparison.after.has(found.pair.node)
    return is_removed and comparison.writes(found.pair.before).keys() <= comparison.keys
