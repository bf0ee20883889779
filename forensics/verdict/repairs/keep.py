"""`Keep(key)`: the key holds its old entries and all that is written to it, each once."""

from collections import Counter
from typing import Any

from forensics.core.model import START, Checkpoint
from forensics.core.values import TYPE, Message, as_list, compact, is_conversation, overwrite_of
from forensics.core.wording import actor, count
from forensics.diagnosis.repair import Keep
from forensics.replay.run import Run
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason
from forensics.verdict.forms import ABSENT, is_removal
from forensics.verdict.outcome import Outcome, gone, never_ran, present
from forensics.verdict.repairs import pairs
from forensics.verdict.repairs.parallel import judge_parallel_writes


def _repair(c: Comparison) -> Keep:
    assert isinstance(c.repair, Keep)
    return c.repair


def obeyed_in(c: Comparison, run: Run) -> Outcome:
    key = _repair(c).key
    if not _got_past_the_fault(c, run):
        return never_ran(c.fault.writer if c.fault else None)
    if broken := judge_parallel_writes(c, run, key) or pairs.sent_broken(c, run):
        return broken
    writers: dict[Checkpoint, list[Step]] = {}
    for step in c.steps(run).values():
        if step.saved and step.task.wrote(key):
            writers.setdefault(step.saved, []).append(step)
    for checkpoint, together in writers.items():
        who = actor(together[0].run.node)
        if _is_held_twice(c, checkpoint, together):
            return present(f"`{key}` holds its earlier items twice after {who} writes")
        if lost := _lost_at(c, checkpoint, together):
            return present(f"`{key}` loses {count(lost, 'item')} when {who} writes")
    kept = gone(f"`{key}` keeps what it held and all that was written to it, each once")
    return pairs.answered_with_fixed_words(c, run) or kept


def _got_past_the_fault(c: Comparison, run: Run) -> bool:
    bad, steps = c.first_bad, c.steps(run)
    if bad is None:
        return bool(run.new)
    if any(task.id in steps and steps[task.id].saved for task in bad.writers):
        return True
    end = c.turn_ends(run).get(bad.turn)
    return end is not None and end.id not in run.seeded and (run.ran_to_the_end or end.turn < run.history.latest.turn)


def _news(write: Counter[str], held: Counter[str]) -> Counter[str]:
    """A write that carries all that was held along adds only the rest."""
    return write - held if write.keys() >= held.keys() else write


def _is_held_twice(c: Comparison, checkpoint: Checkpoint, together: list[Step]) -> bool:
    """The writer at fault still hands back all that the key held, with more, and the reducer adds it again."""
    key = _repair(c).key
    held, now = c.forms.entries(together[0].state.get(key)), c.forms.entries(checkpoint.values.get(key))
    writes = [c.forms.entries(c.writes(step)[key]) for step in together if step.is_part_of(c.nodes)]
    return bool(held) and now >= held + held and any(write > held for write in writes)


def _lost_at(c: Comparison, checkpoint: Checkpoint, together: list[Step]) -> int:
    """How many items were held or written before this checkpoint, are not in it, and were not meant to go."""
    key, entries = _repair(c).key, c.forms.entries
    was, value = together[0].state.get(key), checkpoint.values.get(key)
    writes = [overwrite_of(c.writes(step)[key])[1] for step in together]
    held, now = entries(was), entries(value)
    if isinstance(value, dict) and TYPE not in value:  # an entry of a dict may be replaced, and must not go
        lost = {str(name) for one in (was, *writes) if isinstance(one, dict) for name in one.keys() - value.keys()}
    elif is_conversation(value) or is_conversation(was):  # a reducer may turn plain text into a message
        written = (entries([one for one in as_list(write) if isinstance(one, Message)]) for write in writes)
        lost = sum(written, held).keys() - now.keys()
    elif isinstance(value, list):
        lost = set(sum((_news(entries(write), held) for write in writes), Counter(held.keys())) - now)
    else:
        return 0
    if not lost or all(_means_to_drop(c, step) for step in together):
        return 0
    return len(lost - _may_be_trimmed(c, checkpoint, as_list(was)) if _repair(c).may_trim else lost)


def _means_to_drop(c: Comparison, step: Step) -> bool:
    """Code that is neither changed nor at fault empties or trims the key, as it did in the recording."""
    key, changes = _repair(c).key, c.changes
    write, twin = c.writes(step)[key], c.recorded_steps.get(step.run.label)
    is_explicit = not write or overwrite_of(write)[0] or any(map(is_removal, as_list(write)))
    if is_explicit and step.run.changed and step.run.node != START:
        return False
    if twin is None or twin.saved is None:
        return is_explicit and changes.old is not None
    due = c.forms.entries(twin.state.get(key)) + c.forms.entries(c.writes(twin).get(key))
    if due.keys() <= c.forms.entries(twin.saved.values.get(key)).keys():
        return False
    is_at_fault = step.is_part_of(c.nodes) or twin.saved is c.first_bad
    if is_explicit:
        return not is_at_fault
    declared = changes.new.keys.get(step.run.path, {}).get(key)
    if declared and declared.reducer:  # it has a cap of its own
        return key not in changes.reducers and (
            changes.old is not None or c.held(step.saved, key) == c.held(twin.saved, key)
        )
    return not is_at_fault and step.run.node != START


def _may_be_trimmed(c: Comparison, checkpoint: Checkpoint, held: list[Any]) -> set[str]:
    """What the old code dropped too, with the rest of that exchange, and calls and results that lack their pair."""
    end = c.turn_ends(c.before).get(checkpoint.turn)
    kept = c.forms.entries(end.values.get(_repair(c).key)) if end else Counter()
    messages = [one for one in held if isinstance(one, Message)]
    entries = [compact(c.forms.of(message)) for message in messages]
    written = {
        entry for step in c.steps(c.before).values() for entry in c.forms.entries(c.writes(step).get(_repair(c).key))
    }
    written |= c.forms.entries(c.line[0].values.get(_repair(c).key)).keys()
    last = max((n for n, entry in enumerate(entries) if entry not in kept and entry in written), default=-1)
    humans = (n for n, message in enumerate(messages) if n > last and message["type"] == "human")
    cut = next(humans, last + 1) if last >= 0 else 0
    return {
        *entries[:cut],
        *(entry for entry, one in zip(entries, messages, strict=True) if one in pairs.unpaired(messages)),
    }


def explains(c: Comparison, found: Found, witness: Step | None) -> Reason | None:
    repair, pair = _repair(c), found.pair
    if found.kind == "state":
        return "repair" if found.key == repair.key else None
    if pair is None or pair.after is None:
        return None
    if pairs.skipper(c):
        return "unvouched" if pairs.adds_results(c, found) else None
    if (
        found.kind == "request"
        and repair.may_trim
        and found.key == "messages"
        and ABSENT not in (found.before, found.after)
    ):
        return "repair" if pairs.mends(c, c.forms.entries(found.before), c.forms.entries(found.after), found) else None
    if found.kind != "write":
        return None
    new, old = pair.after, witness or pair.before
    old_writes, new_writes = c.writes(old), c.writes(new)
    if found.key != repair.key:
        has_moved = (
            found.before is ABSENT and found.after == old_writes.get(repair.key) and repair.key not in new_writes
        )
        was_handed_back = found.after is ABSENT and found.before == c.held(new.checkpoint, found.key)
        return "repair" if has_moved or was_handed_back or _is_unused_input(c, found, new) else None
    if found.after is ABSENT and (new.run.node == START or found.before in new_writes.values()):
        return "repair"
    held = c.forms.entries(new.state.get(repair.key))
    old_held = c.forms.entries(old.state.get(repair.key)) if old and old is pair.before else held
    due, written = _news(c.forms.entries(old_writes.get(repair.key)), old_held), c.forms.entries(found.after)
    if due in (written, _news(written, held)):
        return "repair"
    is_mended = repair.may_trim and pairs.mends(c, due, written - held, found)
    return "repair" if is_mended else None


def _is_unused_input(c: Comparison, found: Found, step: Step) -> bool:
    """A subgraph may stop taking the fault's key, and with it any key that none of its code names."""
    inside = [unit for unit in c.changes.new.units if unit.path.startswith(step.run.path)]
    is_narrowed = step.run.node == START and bool(step.run.path) and found.after is ABSENT
    is_read = any(
        found.key in call.asked for call in (c.before.calls if c.before else ()) if call.path == step.run.path
    )
    return is_narrowed and not is_read and not any(found.key in unit.words for unit in inside)
