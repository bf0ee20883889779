"""Gives each difference its reason, or leaves it with none."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

from forensics.core.model import START
from forensics.core.values import Message, as_list, scalars
from forensics.diagnosis.repair import Shrink
from forensics.replay.run import Run, mark
from forensics.runner.child.protocol import Call
from forensics.verdict import repairs
from forensics.verdict.align import Pair, Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason, find_differences, part_of, stored_by
from forensics.verdict.forms import ABSENT, is_noise, same_but_for_ids


def explained(comparison: Comparison) -> list[Found]:
    explainer = _Explainer(comparison)
    for found in find_differences(comparison):
        found.reason = explainer.reason(found)
        explainer.earlier.append(found)
    return explainer.earlier


def is_accepted(path: str, patterns: tuple[str, ...]) -> bool:
    """A pattern covers its own path and all below it, and may hold `*`."""
    return any(fnmatchcase(path, p) or path == p or path.startswith((f"{p}.", f"{p}[")) for p in patterns)


class _Explainer:
    def __init__(self, comparison: Comparison) -> None:
        self._c = comparison
        self.earlier: list[Found] = []
        paths = [] if comparison.is_healthy else list(comparison.options.expect)
        keys = [re.split(r"[.\[]", path)[0] for path in paths]
        # A value inside the fault's key vouches for that key, and any other for itself alone.
        self._stated = (*comparison.options.accept, *paths, *(key for key in keys if key in comparison.keys))
        self._lists = {key for key, path in zip(keys, paths, strict=True) if "[" in path or re.search(r"\.-?\d", path)}
        old_stops = comparison.before.stops if comparison.before else ()
        old_errors = [turn.turn for turn in comparison.before.turns if turn.error] if comparison.before else []
        unfinished = [c.turn for c in comparison.turn_ends(None).values() if c.status in ("failed", "unfinished")]
        # Where the old run ended early, there is nothing to compare the rest of the turn with.
        self._crashed = {*old_errors, *(stop.turn for stop in old_stops if stop.kind != "store"), *unfinished}

    def reason(self, found: Found) -> Reason | None:
        reason = self._own_reason(found)
        may_not_stand = reason in (None, "unvouched") or (reason in ("repair", "follows") and self._c.is_healthy)
        if may_not_stand and self._is_stated(found):
            return "stated"
        return reason

    def _is_stated(self, found: Found) -> bool:
        if found.kind == "task" and found.pair and (keys := self._c.writes(found.pair.either).keys()):
            if all(is_accepted(key, self._stated) for key in keys):
                return True
        is_in_list = found.kind in ("write", "state") and found.key in self._lists
        return is_in_list or all(is_accepted(part.path, self._stated) for part in found.parts())

    def _own_reason(self, found: Found) -> Reason | None:
        c, pair = self._c, found.pair
        if found.kind == "error":
            is_cured = found.after is ABSENT
            return ("repair" if c.repair else "follows" if found.inputs else None) if is_cured else None
        if found.kind == "state":
            if found.key in c.supplied:
                return "stated"
            is_kept = found.before is ABSENT and found.after == c.held(c.line[0], found.key)
            return "restored" if is_kept else repairs.explains(c, found, None)
        assert pair
        if found.kind == "task":
            return self._task(found, pair)
        if found.kind == "send":
            return self._send(found, pair)
        assert pair.after
        if found.kind == "write" and (reason := self._restored(found, pair)):
            return reason
        if found.kind == "question" and found.before is ABSENT and _swallowed_a_question(pair.before):
            return "restored"
        if found.kind == "request" and found.key == "options" and (tools := _described(c, found)):
            return "repair" if tools <= c.nodes else None
        if self._is_noise(found, pair):
            return "noise"
        if self._follows(found, pair):
            # Less data is no reason for another result: it shows that something needed what was taken out.
            is_result = found.kind == "write" and found.key not in c.keys and not _is_reply(found.after)
            is_starved = isinstance(c.repair, Shrink) and is_result and not self._lacks_a_witness(pair)
            return None if is_starved and not c.keys.isdisjoint(found.inputs) else "follows"
        witness = self._witness(pair)
        if reason := repairs.explains(c, found, witness):
            return reason
        is_live = any(prompt.reply == "given" for prompt in pair.after.prompts)
        return "unvouched" if is_live or self._lacks_a_witness(pair) else None

    def _witness(self, pair: Pair) -> Step | None:
        """What the old code did with the new code's input, or failing that with its own."""
        crossed = pair.crossed
        if crossed and crossed.run.how == "live" and crossed.task.finished and not crossed.error:
            if not any(self._c.keys & (call.missed - call.found) for call in crossed.calls) or not pair.before:
                return crossed
        return pair.before if pair.before and pair.before.task.finished and not pair.before.error else None

    def _lacks_a_witness(self, pair: Pair) -> bool:
        if self._witness(pair) is not None:
            return False
        return pair.before is not None or pair.turn in self._crashed or self._after_an_error(pair.turn)

    def _after_an_error(self, turn: int) -> bool:
        return any(one.kind == "error" and one.turn == turn and one.after is ABSENT for one in self.earlier)

    def _is_changed(self, found: Found, step: Step) -> bool:
        changes, unit = self._c.changes, step.run.unit
        if changes.old is None:
            return False
        if found.kind == "route":
            own = changes.units.get(unit or "")
            may_goto = step.run.changed and (
                own is None or bool({"Command", "Send"} & set(own.words)) or own.runs_tools
            )
            return may_goto or unit in changes.rewired or unit in changes.moved
        if step.run.node == START:  # its code is the schema, which only decides which keys are taken
            assert found.pair
            old = found.pair.before
            was_sent = old and old.checkpoint and found.key in (old.checkpoint.input or ())
            return bool(was_sent) and (found.before is ABSENT or found.after is ABSENT)
        return step.run.changed or (found.kind == "request" and unit in changes.rewired)

    def _follows(self, found: Found, pair: Pair) -> bool:
        assert pair.after
        if pair.crossed and self._witness(pair) is pair.crossed:
            if self._output(found, pair.crossed) == found.after:
                return True
        if self._is_changed(found, pair.after):
            return False
        label = pair.after.run.label
        own = (one for one in reversed(self.earlier) if one.pair and one.kind != "state")
        has_cause = any(
            (one.pair is pair and one.kind in ("write", "request", "error") and found.kind == "route")
            or (one.pair is pair and one.kind == "request" and one.reason is not None)
            or (one.pair and one.pair.either.run.outer == label)
            for one in own
        )
        was_answered_live = any(prompt.reply == "given" for prompt in pair.after.prompts)
        is_subgraph_state = any(one.kind == "state" for one in self.earlier) and bool(
            self._c.inside(self._c.after, pair.after)
        )
        if self._c.changes.old is None and self._lacks_a_witness(pair):
            return False
        return bool(found.inputs) or pair.before is None or has_cause or was_answered_live or is_subgraph_state

    def _output(self, found: Found, step: Step | None) -> Any:
        """The same part of another run's task."""
        c = self._c
        if step is None:
            return ABSENT
        if found.kind == "request":
            asked = [part_of(prompt.request, found.key) for prompt in step.prompts]
            return found.after if found.after in asked else ABSENT if asked else None
        if found.kind == "store":
            return stored_by(step)
        if found.kind == "question":
            return list(step.run.questions) or ABSENT
        return c.route(step) if found.kind == "route" else c.writes(step).get(found.key, ABSENT)

    def _is_noise(self, found: Found, pair: Pair) -> bool:
        if not (pair.after and pair.recorded and self._c.before) or found.kind == "store":
            return False
        if found.kind in ("request", "question"):  # never stored, so what varies is not known
            return pair.after.run.volatile and same_but_for_ids(found.before, found.after)
        recorded = self._output(found, pair.recorded)
        may_vary = pair.after.run.volatile or same_but_for_ids(recorded, found.before)
        return may_vary and is_noise(recorded, found.before, found.after)

    def _restored(self, found: Found, pair: Pair) -> Reason | None:
        """The value is one that the old code was sent, or made, and lost."""
        new, key = pair.after, found.key
        assert new
        if found.after is ABSENT:
            return "stated" if key in self._c.supplied and pair.node == START else None
        if pair.node == START:
            if key in self._c.supplied and not new.run.path:
                return "stated"
            return "restored" if found.before is ABSENT else None
        returned = [call.marks[key] for call in self._calls(new, self._c.after) if key in call.marks]
        held = Counter(map(mark, scalars(new.saved.values.get(key)))) if new.saved else Counter[int]()
        for old, run in ((pair.crossed, self._c.crossed), (pair.before, self._c.before)):
            for call in self._calls(old, run) if old and run else ():
                for name in (*call.lost, *call.dropped):
                    if name == key or {name, key} <= self._c.keys or (key in self._c.keys and name in call.dropped):
                        lost = call.marks.get(name, ())
                        is_added = name in call.lost and any(Counter(one) <= Counter(lost) <= held for one in returned)
                        if lost in returned or is_added:
                            return "restored"
        return None

    def _calls(self, step: Step, run: Run) -> list[Call]:
        """Its own, and those in its subgraph that hand their update up to it."""
        inner = (call for one in self._c.inside(run, step) for call in one.calls if call.handed_up)
        return [*step.calls, *inner]

    def _task(self, found: Found, pair: Pair) -> Reason | None:
        """A task comes or goes because of a route, and that route has a reason of its own."""
        c = self._c
        same_turn = [one for one in self.earlier if one.turn == pair.turn]
        causes = {one.reason for one in same_turn if one.kind in ("route", "task", "error", "send")}
        waits_otherwise = pair.either.run.unit in c.changes.moved and not causes
        if pair.after and not waits_otherwise and (causes or pair.turn in self._crashed):
            return "follows"
        if pair.before and (pair.before.error or not pair.before.task.finished) and causes:
            return "follows"  # it did no work that could now be missing
        if pair.before and causes & {"follows", "stated", "noise"} and not causes & {"repair", "unvouched", None}:
            return "follows"
        host = next((one for one in c.pairs if one.either.run.label == pair.either.run.outer), None)
        if host and (host.before is None or host.after is None):
            return "follows"  # the task that runs its subgraph has come or gone, and answers for it
        return repairs.explains(c, found, None)

    def _send(self, found: Found, pair: Pair) -> Reason | None:
        c = self._c
        steps = c.steps(c.after).values()
        senders = [step for step in steps if step.run.turn == pair.turn and pair.node in step.task.goto]
        senders = senders or [step for step in steps if step.run.turn == pair.turn and step.run.signature is None]
        if self.earlier and not any(
            step.run.changed or step.run.unit in c.changes.rewired
            for step in senders
            if step.run.node != START or step.run.unit in c.changes.rewired
        ):
            return "follows"
        if (
            pair.crossed
            and c.forms.of(pair.crossed.task.payload) == found.after
            and pair.after
            and not pair.after.run.signature
        ):
            return "follows"
        return repairs.explains(c, found, None)


def _described(c: Comparison, found: Found) -> set[str]:
    """The tools that the model is told of in other words, if that is all that differs."""
    old, new = found.before["tools"], found.after["tools"]
    differing = {name for name in old.keys() & new.keys() & c.changes.described if old[name] != new[name]}
    return (
        differing
        if differing - c.nodes or {**found.before, "tools": old.keys()} == {**found.after, "tools": new.keys()}
        else set()
    )


def _swallowed_a_question(old: Step | None) -> bool:
    if old is None or not old.task.finished or old.run.stop:
        return False
    return any(call.cut_short for call in old.calls) or old.saved_an_interrupt


def _is_reply(value: Any) -> bool:
    return all(isinstance(item, Message) and item["type"] == "ai" for item in as_list(value))
