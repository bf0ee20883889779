"""Whether the new code can take up a thread that is paused, from where it waits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from forensics.core.model import START, Checkpoint, History
from forensics.core.values import is_empty
from forensics.core.wording import names
from forensics.replay.changes import Changes
from forensics.runner.child.protocol import Unit
from forensics.runner.facts import GraphFacts
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.evidence import new_error
from forensics.verdict.forms import ABSENT
from forensics.verdict.trace import Step


@dataclass(frozen=True)
class Obstacle:
    stops_it: bool  # if not, the thread resumes, but otherwise
    sentence: str
    subject: str  # a node, a key or a class

    def as_difference(self, turn: int) -> Difference:
        return Difference(f"resume:{self.subject}", None, ABSENT, self.sentence, None, "resume", turn)


def obstacles(
    c: Comparison, history: History, facts: Callable[[], tuple[GraphFacts | None, GraphFacts]]
) -> list[Obstacle]:
    """The worst first. `c` compares the two runs from the thread's latest checkpoint."""
    found = [*_classes(c), *_questions(c)]
    for waiting in waiting_points(history):
        found += [*_nodes(c.changes, waiting), *_held_keys(c.changes, waiting)]
        found += _needed_keys(c.changes, waiting, *facts()) if c.changes.new_keys else ()
    if not any(one.stops_it for one in found) and (error := new_error(c)):
        found.append(Obstacle(True, f"When it is resumed, {error.reason}.", "error"))
    return sorted(found, key=lambda one: not one.stops_it)


def waiting_points(history: History) -> list[Checkpoint]:
    """Its latest checkpoint, and that of each subgraph that is paused under it."""
    inner = {one.namespace: one for one in history.checkpoints if one.outer and one.root is history.latest}
    return [history.latest, *(one for one in inner.values() if one.next)]


def nodes_ahead(changes: Changes, at: Checkpoint) -> set[str]:
    """The nodes, and the tools in them, that may yet run in this turn."""
    units = {unit.name: unit for unit in changes.new.units if unit.path == at.graph_path and unit.kind == "node"}
    ahead = _along_plain_edges(units, at.next) or _not_yet_run(changes, at, units)
    return {changes.units[name].name for node in ahead for name in (units[node].id, *units[node].inside)} - {START}


def _along_plain_edges(units: dict[str, Unit], due: Sequence[str]) -> list[str]:
    """Empty if a router, a Command or a join decides some of the way."""
    ahead = list(due)
    for name in ahead:
        unit = units.get(name)
        if unit is None or unit.routers or unit.inside or "Command" in unit.words:
            return []
        ahead += [edge for edge in unit.edges if edge not in ahead]
    return [] if any("join:" in str(unit.triggers) for unit in units.values()) else ahead


def _not_yet_run(changes: Changes, at: Checkpoint, units: dict[str, Unit]) -> list[str]:
    done = {task.name for one in at.lineage()[:-1] if one.turn == at.turn for task in one.tasks} - set(at.next)
    return [name for name in units if changes.old_names.get(name, name) not in done]


def _nodes(changes: Changes, at: Checkpoint) -> Iterator[Obstacle]:
    assert changes.old
    old, new = ({unit.name for unit in one.units if unit.path == at.graph_path} for one in (changes.old, changes.new))
    for node in sorted((old - new).intersection(at.next)):
        yield Obstacle(True, f"It waits at `{node}`, which the new graph lacks.", node)


def _held_keys(changes: Changes, at: Checkpoint) -> Iterator[Obstacle]:
    held = {key for key, value in at.values.items() if not is_empty(value)}
    renamed = f" Was it renamed to {names(sorted(changes.new_keys))}?" if changes.new_keys else ""
    for key in sorted(held & changes.removed_keys):
        may_be_renamed = bool(changes.new_keys)  # and then code ahead would look for it in vain
        yield Obstacle(may_be_renamed, f"It holds `{key}`, which the new graph drops.{renamed}", key)
    for key in sorted(held & changes.reducers):
        yield Obstacle(
            False, f"It holds a value of `{key}` that the old reducer made, and the reducer has changed.", key
        )


def _needed_keys(changes: Changes, at: Checkpoint, old: GraphFacts | None, new: GraphFacts) -> Iterator[Obstacle]:
    """No run gets past a question that has no answer yet, so this is read from the code."""
    ahead, declared = nodes_ahead(changes, at), changes.new.keys.get(at.graph_path, {})
    before, uses = _uses(old, at, ahead) if old else {}, _uses(new, at, ahead)
    for key in sorted(changes.new_keys.intersection(declared) - at.values.keys()):
        is_newly_read = ("read", key) in uses and ("read", key) not in before
        if is_newly_read and ("write", key) not in uses and not declared[key].reducer:
            yield Obstacle(True, f"`{uses['read', key]}` needs `{key}`, which this thread never got.", key)


def _uses(facts: GraphFacts, at: Checkpoint, nodes: set[str]) -> dict[tuple[str, str | None], str]:
    """The name of some code in those nodes, for each way in which they use a state key."""
    code = [one for one in facts.code if one.path == at.graph_path and one.node in nodes]
    return {(access.mode, access.key): one.name for one in code for access in one.accesses if access.scope == "state"}


def _classes(c: Comparison) -> Iterator[Obstacle]:
    assert c.before
    for name in sorted({*c.after.unbuilt} - {*c.before.unbuilt}):
        yield Obstacle(True, f"It holds a `{name}`, and the new code has no such class.", name)


def _questions(c: Comparison) -> Iterator[Obstacle]:
    """Answers are matched to questions by their order alone."""
    for one in c.differences:
        step = c.new.steps.get(one.task)
        if one.kind == "question" and one.before is not ABSENT and step and not step.error:
            is_lost = _goes_astray(c.changes, step, one.before, [] if one.after is ABSENT else one.after)
            what = "its answer would go to another question" if is_lost else "it now words its question otherwise"
            yield Obstacle(is_lost, f"It waits in `{step.run.node}`, and {what}.", step.run.node)


def _goes_astray(changes: Changes, step: Step, old: list[object], new: list[object]) -> bool:
    if len(old) != len(new):
        return True
    unit, was = changes.units.get(step.run.unit or ""), changes.was.get(step.run.unit or "")
    is_asked_later = unit is not None and old[0] in unit.words
    was_asked_later = new[0] in old[1:] or (was is not None and new[0] in was.words)
    return new[0] != old[0] and (is_asked_later or was_asked_later)
