"""`Shrink(key)`: only what was flagged leaves the key, and the newest part stays."""

import re
from itertools import pairwise

from forensics.core.model import START, Checkpoint, written
from forensics.core.values import compact, is_conversation, is_empty, scalars
from forensics.core.wording import actor
from forensics.replay.run import Run, brief
from forensics.runner.child.protocol import Call
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome, gone, never_ran, present, unknown

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_FEWEST_TURNS = 4  # in which a key must have climbed, for its growth to be the fault


def obeyed_in(c: Comparison, run: Run) -> Outcome:
    assert c.fault
    key, writer = c.fault.key or "", c.fault.writer
    if refused := run.stop("save"):
        return present(f"`{refused.subject}` cannot be saved: {refused.detail}")
    if c.first_bad and c.first_bad.status == "unfinished" and not c.recorded.children(c.first_bad):
        if error := next((turn.error for turn in run.turns if turn.turn == c.turn), None):
            return present(f"the turn raised {brief(error)}")
    end = c.turn_ends(run).get(c.turn or run.history.latest.turn)
    has_ended = end is not None and end.id not in run.seeded and run.ran_to_the_end
    if not (run.saved_after(writer, c.turn) or (has_ended and end and (end.status != "unfinished" or not writer))):
        return never_ran(writer)
    if starved := next((call for call in run.calls if _goes_without(c, run, call, key)), None):
        return present(f"`{key}` is no longer stored, and `{starved.name}` goes without it")
    said = f"nothing like it is stored after {actor(writer)}" if writer else "nothing like it is stored"
    return _thrown_away(c, run, key) or _newest_lost(c, run, key) or _still_climbs(c, run, key) or gone(said)


def _goes_without(c: Comparison, run: Run, call: Call, key: str) -> bool:
    if key not in call.missed - call.found or call.is_part_of(c.fault.writer if c.fault else None) or run.found(key):
        return False
    old = c.before.calls_of(call.name, call.turn) if c.before else []
    was_always_absent = bool(old) and not any(key in one.found for one in old)
    return not was_always_absent and not any(read.found and read.scope == "context" for read in call.reads)


def _thrown_away(c: Comparison, run: Run, key: str) -> Outcome | None:
    """A value that could not be saved must be saved in another form, and not as nothing."""
    if not (c.before and c.before.stop("save")) and any(key in one.values for one in c.recorded.current):
        return None
    assert c.fault
    writes = [value for one in run.saved_after(c.fault.writer, c.turn) for value in written(one.writers, key)]
    if any(isinstance(leaf, str) and _ADDRESS.search(leaf) for leaf in scalars(writes)):
        return present(f"`{key}` is saved, but as an object's address and not its data")
    if writes and all(map(is_empty, writes)):
        return present(f"`{key}` is saved, but only because its content is thrown away")
    return None


def _newest_lost(c: Comparison, run: Run, key: str) -> Outcome | None:
    """A cap that keeps the oldest items, as `[:20]` does, throws each new one away."""
    for pair in c.pairs if run is c.after else ():
        step = pair.after
        if not (step and step.saved and step.task.wrote(key) and isinstance(step.saved.values.get(key), list)):
            continue
        old = c.forms.entries(pair.before.saved.values.get(key)) if pair.before and pair.before.saved else None
        news = c.forms.entries(c.writes(step)[key]) - c.forms.entries(step.state.get(key))
        is_idle = c.held(step.saved, key) == c.held(step.checkpoint, key)
        grew_before = pair.before is not None and old != c.forms.entries(pair.before.state.get(key))
        if is_idle and (news or (grew_before and step.run.changed)):
            return unknown(f"`{key}` stopped growing, but what is written to it no longer lands", expectable=True)
    return None


def _sizes(c: Comparison, run: Run | None, key: str) -> list[int]:
    return [end.sizes.get(key, 0) for end in _rests(c, run)]


def _climbed(c: Comparison, key: str) -> bool:
    sizes = _sizes(c, None, key)
    return len(sizes) >= _FEWEST_TURNS and all(a <= b for a, b in pairwise(sizes)) and sizes[-1] > sizes[-3]


def _still_climbs(c: Comparison, run: Run, key: str) -> Outcome | None:
    """Growth that is now too slow or too uneven for the check itself to fire."""
    if not _climbed(c, key):
        return None
    sizes = _sizes(c, run, key)
    if len(sizes) < len(_rests(c, None)) or not run.ran_to_the_end:
        return unknown(f"the run ended too soon to tell whether `{key}` levels off")
    values = [end.values.get(key) for end in _rests(c, run)]
    if not any(values):
        is_declared = key in run.manifest.keys.get("", {}) and run.manifest.keys[""][key].stored
        is_elsewhere = any({"store", "get_store"} & set(unit.words) for unit in run.manifest.units)
        if is_declared and not is_elsewhere and not any(one.written_by(key) for one in run.new):
            return unknown(f"`{key}` is still declared, and nothing fills it now", expectable=True)
        return None
    extents = [len(value) if isinstance(value, list | dict | str) else 0 for value in values]
    half, shrank = len(extents) // 2, any(b < a for a, b in pairwise(extents))
    if not shrank and extents[-1] > extents[-2] > extents[-3]:
        return present(f"`{key}` was still growing on the last turn")
    if not shrank and extents[-1] > extents[-3]:
        return unknown(f"`{key}` grew in the last turns, so it may not level off", expectable=True)
    if shrank and min(extents[half:]) > max(extents[:half]) and extents[-1] > 1.2 * max(extents[: half + 2]):
        return present(f"`{key}` shrinks now and then, but still climbs")
    if len(sizes) > 4 and len(set(extents[-5:])) == 1 and sizes[-1] > 1.1 * sizes[-3] > 1.21 * sizes[-5]:
        return present(f"`{key}` has a fixed number of items, but they keep getting larger")
    return None


def _rests(c: Comparison, run: Run | None) -> list[Checkpoint]:
    """Where the thread rested: the end of each turn, and each pause for an answer."""
    steps = c.steps(run).values()
    pauses = [step.checkpoint for step in steps if step.checkpoint and not step.run.path and _paused(c, step)]
    return sorted({*c.turn_ends(run).values(), *pauses} - {c.line[0]}, key=lambda one: one.id)


def _paused(c: Comparison, step: Step) -> bool:
    twin = c.recorded_steps.get(step.run.label)
    return bool(twin and twin.task.interrupts)


def explains(c: Comparison, found: Found, witness: Step | None) -> Reason | None:
    new = found.pair.after if found.pair else None
    if found.kind == "state":
        return "repair" if found.key in c.keys else None
    if found.kind == "store":  # a good place for what leaves the state
        return "repair" if found.before is ABSENT else None
    if found.kind == "request":
        return "unvouched" if len(compact(found.after)) < len(compact(found.before)) else None
    if found.kind != "write" or new is None:
        return None
    old = c.writes(witness) if witness else {}
    flagged = [old[key] for key in c.keys if key in old]
    if found.key in c.keys and (found.after is ABSENT or new.run.node == START):
        return "repair"
    if found.key in c.keys:
        was = old.get(found.key, ABSENT)
        known = c.forms.entries(was) + c.forms.entries(new.state.get(found.key))
        if c.forms.entries(found.after).keys() <= known.keys():
            return "repair"  # it only takes entries out
        is_summary = was is ABSENT and (is_conversation(found.after) or not flagged)
        is_cap = new.is_part_of(c.nodes) and _climbed(c, found.key)  # at first it has nothing to cut
        return "unvouched" if is_summary or is_cap or len(compact(found.after)) < len(compact(was)) else None
    # What stands in for the value, such as a reference to it, may be under a new key.
    if (
        flagged
        and found.before is ABSENT
        and found.key in c.changes.new_keys | (set() if c.changes.old else {found.key})
    ):
        others = [value for key, value in c.writes(new).items() if key not in old or key in c.keys]
        return "unvouched" if len(compact(others)) < len(compact(flagged)) else None
    return None
