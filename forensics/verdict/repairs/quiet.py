"""`Proceed`, for a fault that raised nothing.

A check falls silent when the work is deleted, just as when it is mended. But the old run got through, so it shows what
work there is to do.
"""

from forensics.core.wording import names
from forensics.diagnosis.repair import Proceed
from forensics.replay.run import Run
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found
from forensics.verdict.outcome import Outcome, unknown


def applies(c: Comparison) -> bool:
    """Whether the turn at fault was recorded to its end, with no error in it."""
    if not isinstance(c.repair, Proceed) or c.repair.judges_values:
        return False
    end = c.turn_ends(None).get(c.turn or c.line[-1].turn)
    if c.fault is None or end is None or end.status not in ("finished", "waiting"):
        return False
    steps = [step for run in (None, c.before) for step in c.steps(run).values() if c.turn in (None, step.run.turn)]
    has_error = bool(c.fault.explains) or any(step.error for step in steps)
    return not has_error or any(step.saved_an_interrupt for step in steps)


def _runs_of(c: Comparison, run: Run | None, nodes: frozenset[str]) -> list[Step]:
    return [step for step in c.steps(run).values() if c.turn in (None, step.run.turn) and step.is_part_of(nodes)]


def work_left_undone(c: Comparison, *, differs: bool) -> Outcome | None:
    effects = _effects(c, c.before, c.nodes)
    edited = (c.changes.units[name] for name in c.changes.changed)
    kept = {*_effects(c, c.after, None), *(word for unit in edited for word in unit.words)}
    if lost := sorted(call for call in effects if kept.isdisjoint((call, call.rpartition(".")[2]))):
        return unknown(f"the code no longer calls {names(lost)} at all", expectable=True)
    if c.before and not (differs or effects):  # how often an effect happens is in no state
        return unknown("the check is silent, but the run is the same as the old one, so nothing shows a repair")
    return next(filter(None, (_runs_too_early(c, node) for node in sorted(c.nodes))), None)


def _effects(c: Comparison, run: Run | None, nodes: frozenset[str] | None) -> set[str]:
    code = run.facts.code if run and run.facts else ()
    chosen = (one for one in code if nodes is None or {one.node, one.name} & nodes)
    return {effect.call for one in chosen for effect in one.effects if effect.call}


def _runs_too_early(c: Comparison, node: str) -> Outcome | None:
    """Of several runs, the one to keep is the last, which had all its input."""
    old, new = ([s for s in _runs_of(c, run, frozenset([node])) if s.run.node == node] for run in (c.before, c.after))
    if not 0 < len(new) < len(old):
        return None
    still_run = {step.run.node for step in c.steps(c.after).values() if step.run.turn == new[-1].run.turn}
    if late := (_ran_before(c, c.before, old[-1]) & still_run) - _ran_before(c, c.after, new[-1]) - {node}:
        return unknown(f"`{node}` no longer runs after {names(sorted(late))}", expectable=True)
    return None


def _ran_before(c: Comparison, run: Run | None, step: Step) -> set[str]:
    earlier = set(step.checkpoint.lineage()) if step.checkpoint else set()
    return {one.run.node for one in c.steps(run).values() if one.saved in earlier and one.run.turn == step.run.turn}


def is_input_of_its_last_run(c: Comparison, found: Found) -> bool:
    """The node at fault runs once now, and is given what it was given the last time."""
    if found.pair is None or found.pair.node not in c.nodes:
        return False
    old = _runs_of(c, c.before, frozenset([found.pair.node]))
    return len(old) > 1 and c.held(old[-1].checkpoint, found.key) == found.after
