"""Whether the new code can take up a thread that is paused, from where it waits."""

from forensics.core.model import START, Checkpoint
from forensics.core.values import is_empty
from forensics.core.wording import names
from forensics.replay.run import brief
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT

Obstacle = tuple[bool, str, Difference]  # whether it stops the resume, a sentence, and the difference to group by


def obstacle(c: Comparison) -> Obstacle | None:
    """`c` compares the two runs from the thread's latest checkpoint."""
    latest = c.line[0]
    inner = {one.namespace: one for one in c.recorded.checkpoints if one.outer and one.root is latest}
    waiting = [latest, *(one for one in inner.values() if one.next)]
    found = [
        *(one for checkpoint in waiting for one in _missing_nodes(c, checkpoint)),
        *(one for checkpoint in waiting for one in _keys(c, checkpoint)),
        *_failures(c, latest),
        *_questions(c, latest),
    ]
    return max(found, key=lambda one: one[0], default=None)


def _about(path: str, node: str | None, before: object, after: object, at: Checkpoint) -> Difference:
    return Difference(f"resume:{path}", node, before, after, None, "state", at.turn)


def _missing_nodes(c: Comparison, at: Checkpoint) -> list[Obstacle]:
    assert c.changes.old
    old, new = ({u.name for u in one.units if u.path == at.graph_path} for one in (c.changes.old, c.changes.new))
    return [
        (True, f"It waits at `{node}`, which the new graph lacks.", _about(node, node, "a node", ABSENT, at))
        for node in at.next
        if node != START and node in old - new
    ]


def _keys(c: Comparison, at: Checkpoint) -> list[Obstacle]:
    changes, found = c.changes, []
    held = {key: value for key, value in at.values.items() if not is_empty(value)}
    for key in sorted(held.keys() & changes.removed_keys):
        renamed = f" Was it renamed to {names(sorted(changes.new_keys))}?" if changes.new_keys else ""
        sentence = f"It holds `{key}`, which the new graph drops.{renamed}"
        found.append((bool(renamed), sentence, _about(key, None, c.held(at, key), ABSENT, at)))
    units = [unit for unit in changes.new.units if unit.path == at.graph_path]
    done = {task.name for one in at.lineage()[:-1] if one.turn == at.turn for task in one.tasks} - set(at.next)
    ahead = [unit for unit in units if changes.old_names.get(unit.name, unit.name) not in done]
    for key in sorted(changes.new_keys - at.values.keys()):
        has_start = any(spec.reducer for name, spec in changes.new.keys.get(at.graph_path, {}).items() if name == key)
        writers = [unit for unit in ahead if key in unit.stores and key not in unit.needs]
        if (reader := next((unit for unit in ahead if key in unit.needs), None)) and not (writers or has_start):
            sentence = f"`{reader.name}` needs `{key}`, which this thread never got."
            found.append((True, sentence, _about(key, reader.name, ABSENT, "required", at)))
    for key in sorted(held.keys() & changes.reducers):
        sentence = f"It holds a value of `{key}` that the old reducer made, and the reducer has changed."
        found.append((False, sentence, _about(key, None, "old reducer", "new reducer", at)))
    return found


def _failures(c: Comparison, at: Checkpoint) -> list[Obstacle]:
    assert c.before
    found = [
        (True, f"It holds a `{name}`, and the new code has no such class.", _about(name, None, "a class", ABSENT, at))
        for name in c.after.unbuilt
        if name not in c.before.unbuilt
    ]
    error = next((turn.error for turn in c.after.turns if turn.error), None)
    if error and not any(turn.error for turn in c.before.turns):
        found.append((True, f"Resuming it raises {brief(error)}.", _about("error", None, ABSENT, brief(error), at)))
    return found


def _questions(c: Comparison, at: Checkpoint) -> list[Obstacle]:
    """Answers are matched to questions by their order alone."""
    found = []
    for pair in c.pairs:
        if not (pair.before and pair.after and pair.before.run.questions and pair.after.run.how == "live"):
            continue
        old, new = list(pair.before.run.questions), list(pair.after.run.questions)
        if old != new and not pair.after.is_cut_short:
            was = c.changes.was.get(pair.after.run.unit or "")
            is_moved = any(one in old or (was and repr(one) in was.literals) for one in new if one not in old[:1])
            unit = c.changes.units.get(pair.after.run.unit or "")
            is_moved |= unit is not None and repr(old[0]) in unit.literals  # it is still asked, only later
            is_lost = not new or (is_moved and new[0] != old[0]) or len(new) != len(old)
            sentence = "its answer would go to another question" if is_lost else "it now words its question otherwise"
            found.append(
                (is_lost, f"It waits in `{pair.node}`, and {sentence}.", _about(pair.node, pair.node, old, new, at))
            )
    return found
