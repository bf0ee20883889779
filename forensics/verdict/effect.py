"""What a change of code does to one recorded thread, whether or not the thread had a fault."""

from dataclasses import dataclass
from typing import Literal

from forensics.core.model import START, History
from forensics.replay.changes import Changes
from forensics.verdict import evidence
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference, Found
from forensics.verdict.explain import explained, is_accepted
from forensics.verdict.forms import ABSENT
from forensics.verdict.stops import describe_stop
from forensics.verdict.trouble import new_error

Outcome = Literal["same", "changed", "broke", "unknown"]


@dataclass(frozen=True)
class Effect:
    outcome: Outcome
    reason: str = ""
    differences: tuple[Difference, ...] = ()  # the first is the one that it is grouped by
    is_accepted: bool = False


def effect_of(c: Comparison) -> Effect:
    found = explained(c)
    seen = [one for one in found if one.kind != "request" and one.reason != "noise" and _shows(c, one)]
    if all(_is_handed_down(one) for one in seen):
        seen = []
    roots = [one for one in seen if one.reason != "follows"]
    if not roots and not any(one.reason == "noise" for one in found):
        roots = seen
    if setup := evidence.missing_setup(c, c.after) if roots or c.ran_changed_code else None:
        return Effect("unknown", f"In the candidate, {setup.reason}.")
    if broke := new_error(c, found):
        errors = [one for one in found if one.kind == "error"][:1]
        if broke.state == "present":
            return _effect(c, "broke", f"In the candidate, {broke.reason}.", [*errors, *roots], seen)
        if not roots and c.ran_changed_code:
            return Effect("unknown", f"In the candidate, {broke.reason}.")
    if roots:
        return _effect(c, "changed", "", roots, seen)
    if requests := [one for one in found if one.kind == "request" and one.reason not in ("noise", "follows")]:
        return _effect(c, "unknown", "Only a call to the model could tell what it answers now.", requests, requests)
    if doubt := evidence.unexercised(c) or (evidence.unfaithful(c) if c.ran_changed_code else None):
        return Effect("unknown", f"{doubt.reason[0].upper()}{doubt.reason[1:]}".rstrip(".?") + ".")
    old_stops = c.before.stops if c.before else ()
    if stop := next((one for one in c.after.stops if one not in old_stops and one.kind not in ("end", "store")), None):
        return Effect("unknown", f"The run stopped because {describe_stop(stop)}.")
    if stop := next((step.run.stop for step in c.steps(c.after).values() if step.run.changed and step.run.stop), None):
        return Effect("unknown", f"Changed code was stopped because {describe_stop(stop)}.")
    return Effect("same")


def effect_of_schema(changes: Changes, recorded: History, accept: tuple[str, ...]) -> Effect:
    """A key with a reducer shows an empty value before it is first written, though nothing is stored for it."""
    old, new = (manifest.keys.get("", {}) if manifest else {} for manifest in (changes.old, changes.new))
    end, found = recorded.latest, []
    for key in sorted(({*old} | {*new}) - end.values.keys()):
        before, after = (next(iter(keys[key].start), ABSENT) if key in keys else ABSENT for keys in (old, new))
        if before != after:
            found.append(Difference(key, None, before, after, None, "state", end.turn))
    found.sort(key=lambda one: is_accepted(one.path, accept))
    return Effect("changed", "", tuple(found), is_accepted(found[0].path, accept)) if found else Effect("same")


def _is_handed_down(found: Found) -> bool:
    """A subgraph takes one more key from the graph around it. That matters only if something comes of it."""
    is_input = found.pair is not None and found.pair.node == START and bool(found.pair.either.run.path)
    return is_input and found.reason == "restored"


def _shows(c: Comparison, found: Found) -> bool:
    """Two writes can differ and lead to the same state."""
    old, new = (found.pair.before, found.pair.after) if found.pair else (None, None)
    if found.kind == "write" and old and new and old.saved and new.saved and not found.key.startswith("__"):
        return c.held(old.saved, found.key) != c.held(new.saved, found.key)
    if found.kind == "write" and old and new and not (old.saved or new.saved):  # LangGraph may have refused the step
        ended = [turn for run in (c.before, c.after) if run for turn in run.turns if turn.turn == found.turn]
        has_failed = any(step.error for step in c.steps(c.after).values() if step.run.turn == found.turn)
        return has_failed or not all(turn.error for turn in ended)
    return True


def _effect(c: Comparison, outcome: Outcome, reason: str, roots: list[Found], seen: list[Found]) -> Effect:
    rest = [one for one in seen if one not in roots]
    parts = [part for one in dict.fromkeys([*roots, *rest]) for part in one.parts()]
    paths = [part.path for one in roots for part in one.parts()]
    left = [part for part in parts if part.path in paths and not is_accepted(part.path, c.options.accept)]
    # The one to show first is the first that the user has not yet admitted.
    ordered = [*left[:1], *(part for part in parts if part not in left[:1])]
    return Effect(outcome, reason, tuple(ordered), is_accepted=bool(paths) and not left)
