"""Every way in which the new run differs from the old one, in the order in which it came about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal

from forensics.core.model import START, Checkpoint
from forensics.core.values import TYPE, Message, preview
from forensics.core.wording import count
from forensics.diagnosis.symptoms import error_type
from forensics.replay.run import brief
from forensics.verdict.align import Pair, Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.forms import ABSENT, same_but_for_ids, steadied

Kind = Literal["write", "state", "route", "send", "task", "request", "question", "store", "error"]
Reason = Literal["restored", "follows", "repair", "noise", "stated", "unvouched"]
_MOST_PARTS = 8  # of one dict, beyond which the whole is shown


@dataclass(frozen=True)
class Difference:
    path: str  # a state key such as `cart.total`, or `route:NODE`, `node:NODE`, `request:NODE` and so on
    node: str | None
    before: Any
    after: Any
    reason: Reason | None  # None when nothing explains it
    kind: Kind
    turn: int

    def masked(self, mask: Callable[[Any], Any]) -> "Difference":
        """A value goes with its key, because a name such as `api_key` is evidence too."""
        name = self.path.rpartition(".")[2]
        before, after = (next(iter(mask({name: value}).values())) for value in (self.before, self.after))
        return replace(self, path=mask(self.path), before=before, after=after)

    def sentence(self, limit: int = 80) -> str:
        node = f"`{self.node}`" if self.node else "the turn"
        old, new = contrast(self.before, self.after, limit)
        is_gone, is_new = self.after == ABSENT, self.before == ABSENT
        if self.kind == "write" and self.node == START and is_new:
            return f"the graph now takes `{self.path}` from its input: {new}"
        if self.kind == "write" and is_gone:
            return f"{node} no longer writes {old} to `{self.path}`"
        raised = "" if is_new else f", where it raised {self.before}"
        return {
            "write": f"{node} writes {new} to `{self.path}`, where it wrote {old}",
            "state": _dropped(self, limit) or f"`{self.path}` holds {new}, where it held {old}",
            "route": f"{node} goes to {new}, where it went to {old}",
            "send": f"{node} is sent {new}, where it was sent {old}",
            "task": f"{node} no longer runs" if is_gone else f"{node} now runs",
            "request": f"{node} asks the model {new}, where it asked {old}",
            "question": f"{node} asks {new}, where it asked {old}",
            "store": f"{node} puts {new} in the store, where it put {old}",
            "error": f"{node} no longer raises {self.before}" if is_gone else f"{node} raises {self.after}{raised}",
        }[self.kind]


@dataclass(eq=False)
class Found:
    """A difference, with all that is needed to explain it."""

    kind: Kind
    turn: int
    pair: Pair | None  # for a state, the task that is given it
    before: Any
    after: Any
    key: str = ""
    inputs: list[str] = field(default_factory=list)  # the keys in which the task's input differs
    reason: Reason | None = None

    @property
    def path(self) -> str:
        if self.kind in ("write", "state"):
            return self.key
        return f"{'node' if self.kind == 'task' else self.kind}:{self.pair.actor if self.pair else 'graph'}"

    def parts(self) -> list[Difference]:
        """As they are shown: down to the fields and items that differ."""
        node = self.pair.actor if self.pair and self.kind != "state" else None
        narrowed = list(narrow(self.path, self.before, self.after, into_dicts=self.kind in ("write", "state")))
        return [Difference(path, node, old, new, self.reason, self.kind, self.turn) for path, old, new in narrowed]


def _dropped(one: Difference, limit: int) -> str | None:
    """For a list that has only lost items."""
    old, new = one.before, one.after
    if not (one.kind == "state" and isinstance(old, list) and isinstance(new, list) and len(new) < len(old)):
        return None
    if not new or old[-len(new) :] != new:
        return None
    return f"`{one.path}` has lost {count(len(old) - len(new), 'older item')}, from {preview(old[0], limit)} on"


def contrast(before: Any, after: Any, limit: int = 80) -> tuple[str, str]:
    """Both on one line each. Where that would hide how they differ, only the part that differs."""
    old, new = ("nothing" if value == ABSENT else preview(value, limit) for value in (before, after))
    # A conversation is shown by its last message, which need not be the one that differs.
    are_chats = all(isinstance(one, list) and one and isinstance(one[0], Message) for one in (before, after))
    hides_the_rest = same_but_for_ids(old, new) and not same_but_for_ids(before, after)
    if hides_the_rest:  # a time or an id differs too, and is not the news
        before, after = (steadied(one, has_clock=False) for one in (before, after))
    hides_the_rest |= are_chats and len(before) == len(after) > 1 and before[0] != after[0]
    is_misleading = old == new or hides_the_rest
    if not is_misleading or before == after or type(before) is not type(after):
        return old, new
    if isinstance(before, str):
        same = next(n for n, (a, b) in enumerate(zip_longest(before, after)) if a != b)
        start = max(0, same - limit // 4)
        return preview(f"…{before[start:][:limit]}", limit), preview(f"…{after[start:][:limit]}", limit)
    if isinstance(before, list):
        return contrast(
            *next(pair for pair in zip_longest(before, after, fillvalue=ABSENT) if pair[0] != pair[1]), limit
        )
    if isinstance(before, dict):
        key = next(key for key in {**before, **after} if before.get(key, ABSENT) != after.get(key, ABSENT))
        old, new = contrast(before.get(key, ABSENT), after.get(key, ABSENT), limit)
        return f"{key}={old}", f"{key}={new}"
    return old, new


def narrow(path: str, before: Any, after: Any, *, into_dicts: bool) -> Iterator[tuple[str, Any, Any]]:
    are_dicts = all(type(one) is dict for one in (before, after)) and before.get(TYPE) == after.get(TYPE)
    if are_dicts:
        keys = [key for key in {**before, **after} if before.get(key, ABSENT) != after.get(key, ABSENT)]
        inner = (narrow(f"{path}.{k}", before.get(k, ABSENT), after.get(k, ABSENT), into_dicts=True) for k in keys)
        parts = [part for each in inner for part in each]
        if not into_dicts:
            names = [name.removeprefix(f"{path}.") for name, _, _ in parts]
            named = list(zip(names, parts, strict=True))
            old, new = ({name: part[side] for name, part in named if part[side] is not ABSENT} for side in (1, 2))
            yield path, old, new
            return
        if 0 < len(parts) <= _MOST_PARTS:
            yield from parts
            return
    if isinstance(before, list) and isinstance(after, list) and min(len(before), len(after)) > 1:
        start = next((n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None)
        start = min(len(before), len(after)) if start is None else start
        is_long = len(before) > 4 or isinstance(before[0], Message) or "content" in str(before[0])[:40]
        before, after = (before[start:], after[start:]) if is_long else (before, after)
    yield path, before, after


def part_of(request: dict[str, Any], part: str) -> Any:
    if part == "messages":
        return [Message(message, id=None) for message in request["messages"]]
    tools = {
        str(tool.get("function", tool).get("name")): tool for tool in request.get("tools", ()) if isinstance(tool, dict)
    }
    return {**{name: value for name, value in request.items() if name != "messages"}, "tools": tools}


def stored_by(step: Step) -> Any:
    return sorted(steadied(step.run.stored, has_clock=step.run.volatile), key=str) or ABSENT


def find_differences(comparison: Comparison) -> list[Found]:
    return _Finder(comparison).found


class _Finder:
    def __init__(self, comparison: Comparison) -> None:
        self._c = comparison
        self.found: list[Found] = []
        self._moved: set[str] = set()  # keys that a difference has already reached
        self._reported: set[str] = set()
        stopped = {stop.turn for stop in comparison.after.stops if stop.kind != "store"}
        old_ends, new_ends = comparison.turn_ends(comparison.before), comparison.turn_ends(comparison.after)
        by_turn: dict[int, list[Pair]] = {turn.turn: [] for turn in comparison.after.turns}
        for pair in comparison.pairs:
            by_turn.setdefault(pair.turn, []).append(pair)
        for turn, pairs in sorted(by_turn.items()):
            for pair in (pair for pair in pairs if pair.after is None and turn not in stopped):
                self._moved.update(comparison.writes(pair.before))  # that it no longer runs answers for these
            for pair in pairs:
                self._pair(pair, is_stopped=turn in stopped)
            self._turn_error(turn, pairs)
            if turn in old_ends and turn in new_ends and turn not in stopped:
                self._states(turn, None, old_ends[turn], new_ends[turn])

    def _add(self, kind: Kind, pair: Pair, before: Any, after: Any, inputs: list[str], key: str = "") -> None:
        if before != after:
            self.found.append(Found(kind, pair.turn, pair, before, after, key, inputs))

    def _pair(self, pair: Pair, *, is_stopped: bool) -> None:
        c, old, new = self._c, pair.before, pair.after
        inputs = self._inputs(pair, old, new) if old and new else []
        before, after = c.writes(old), c.writes(new)
        if new is None or new.is_cut_short or (old and old.task.finished and not (new.task.finished or new.error)):
            self._moved.update(before)
        if old and old.saved is None:  # the step died, so what it wrote never reached the state
            self._moved.update(before)
        if new is None:
            if not is_stopped:
                self._add("task", pair, "runs", ABSENT, inputs)
            return
        if old is None:
            self._add("task", pair, ABSENT, "runs", inputs)
        errors = [brief(step.error) if step and step.error else ABSENT for step in (old, new)]
        if errors[0] is ABSENT or errors[1] is ABSENT or error_type(errors[0]) != error_type(errors[1]):
            self._add("error", pair, errors[0], errors[1], inputs)
        if c.before is not None and old and old.run.how == "live" and new.run.how == "live":
            self._requests(pair, old, new, inputs)
        if new.is_cut_short or not (new.task.finished or (old and old.task.finished and not is_stopped)):
            return
        for key in {**before, **after}:
            if not self._is_idle(pair, key, before.get(key, ABSENT), after.get(key, ABSENT)):
                self._add("write", pair, before.get(key, ABSENT), after.get(key, ABSENT), inputs, key)
                self._moved.add(key)
        if old and old.task.finished:
            self._add("route", pair, c.route(old), c.route(new), inputs)
        if old and old.saved and new.saved and not (old.task.goto or new.task.goto) and new.run.path:
            self._states(pair.turn, None, old.saved, new.saved)  # the end of a subgraph

    def _is_idle(self, pair: Pair, key: str, before: Any, after: Any) -> bool:
        """Writing back the value that a plain key already holds is the same as not writing it."""
        if before == after or (before is not ABSENT and after is not ABSENT):
            return before == after
        step, manifest = (pair.after, self._c.changes.new) if before is ABSENT else (pair.before, self._c.changes.old)
        assert step
        declared = (manifest or self._c.changes.new).keys.get(step.run.path, {}).get(key)
        is_plain = declared is not None and not declared.reducer
        return is_plain and self._c.held(step.checkpoint, key) == (after if before is ABSENT else before)

    def _inputs(self, pair: Pair, old: Step, new: Step) -> list[str]:
        forms = self._c.forms
        inputs = self._states(pair.turn, pair, old.checkpoint, new.checkpoint)
        if pair.node == START and old.checkpoint and new.checkpoint:
            inputs += [START] * (forms.of(old.checkpoint.input) != forms.of(new.checkpoint.input))
        sent = [forms.of(step.task.payload) for step in (old, new)]
        if sent[0] != sent[1] or old.run.signature not in (None, new.run.signature):
            inputs.append("(argument)")
            if not any(call.kind == "tool" for call in (*old.calls, *new.calls)):  # its arguments are in a message
                both = (old.run.signature, new.run.signature) if new.run.signature else sent
                self._add("send", pair, both[0], both[1], inputs)
        return inputs

    def _states(self, turn: int, pair: Pair | None, old: Checkpoint | None, new: Checkpoint | None) -> list[str]:
        """The keys that differ. One that no write accounts for is a difference of its own, as after a new reducer."""
        if old is None or new is None:
            return []
        c = self._c
        keys = [key for key in {**old.values, **new.values} if c.held(old, key) != c.held(new, key)]
        # A reducer's key is absent until it is written, and is then read as empty.
        keys = [
            key
            for key in keys
            if any(one.values.get(key) not in (None, [], {}) for one in (old, new)) or key in self._moved
        ]
        for key in keys:
            if key not in self._moved or (key in c.changes.reducers and key not in self._reported):
                self.found.append(Found("state", turn, pair, c.held(old, key), c.held(new, key), key))
                self._moved.add(key)
                self._reported.add(key)
        return keys

    def _requests(self, pair: Pair, old: Step, new: Step, inputs: list[str]) -> None:
        is_whole = not (new.is_cut_short or old.is_cut_short or old.error)
        for number in range(max(len(old.prompts), len(new.prompts))):
            asked = [step.prompts[number].request if number < len(step.prompts) else ABSENT for step in (old, new)]
            if is_whole or ABSENT not in asked:
                for part in ("messages", "options"):
                    then, now = (ABSENT if one is ABSENT else part_of(one, part) for one in asked)
                    if part == "messages" or ABSENT not in asked:
                        self._add("request", pair, then, now, inputs, part)
        if not (new.is_cut_short or old.is_cut_short or new.error):
            self._add("store", pair, stored_by(old), stored_by(new), inputs)
        if old.run.questions and new.run.questions and not new.is_cut_short:
            self._add("question", pair, list(old.run.questions), list(new.run.questions), inputs)
        elif is_whole or (old.error and new.run.questions):
            self._add("question", pair, list(old.run.questions) or ABSENT, list(new.run.questions) or ABSENT, inputs)

    def _turn_error(self, turn: int, pairs: list[Pair]) -> None:
        """What LangGraph raises between steps belongs to no task."""
        c = self._c
        if c.before is None:
            return
        errors = [next((one.error for one in run.turns if one.turn == turn), None) for run in (c.before, c.after)]
        known = {step.task.error for pair in pairs for step in (pair.before, pair.after) if step}
        old, new = (ABSENT if error is None or error in known else brief(error) for error in errors)
        if old is ABSENT or new is ABSENT or error_type(old) != error_type(new):
            if old is not new:
                self.found.append(Found("error", turn, None, old, new))
