"""All that a verdict on one thread rests on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forensics.core.values import preview
from forensics.replay.changes import Changes
from forensics.replay.run import Run
from forensics.verdict.differences import Difference, cut_turn, find_differences
from forensics.verdict.forms import ABSENT
from forensics.verdict.trace import Step, Trace


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    recorded: Trace
    old: Trace | None  # without a baseline, the recording stands in for it
    new: Trace
    before: Run | None
    after: Run
    changes: Changes
    unfinished_turns: frozenset[int] = frozenset()  # those that the recording does not see to their end
    has_context: bool = False
    mask: Callable[[Any], Any] = lambda value: value  # for values that a reason quotes, before they are cut

    @property
    def reference(self) -> Trace:
        return self.old or self.recorded

    @cached_property
    def differences(self) -> list[Difference]:
        return [*find_differences(self.reference, self.new, frozenset(self.changes.reducers)), *self._outputs()]

    def _outputs(self) -> Iterator[Difference]:
        turn = max(self.new.ends, default=0)
        for key, is_returned in sorted(self.changes.outputs.items()):
            if (value := self.new.ends.get(turn, {}).get(key, ABSENT)) is not ABSENT:
                before, after = (ABSENT, value) if is_returned else (value, ABSENT)
                yield Difference(f"output:{key}", None, before, after, None, "output", turn)

    @cached_property
    def cut_turn(self) -> int | None:
        return cut_turn(self.reference, self.new)

    @property
    def ran_changed_code(self) -> bool:
        return any(step.run.changed or step.run.rerouted for step in self.new.steps.values())

    @cached_property
    def stale_steps(self) -> list[Step]:
        """The tasks that were carried on by a reply or a result which was recorded for other input."""
        return [step for step in self.new.steps.values() if step.run.how == "stale" or self.got_stale_reply(step)]

    def got_stale_reply(self, step: Step) -> bool:
        numbers = [str(n) for n, prompt in enumerate(step.prompts, 1) if prompt.reply in ("recorded", "inferred")]
        twin = self.old.steps.get(step.run.label) if self.old else None
        if twin is None or not twin.prompts:  # then only its input tells
            return bool(numbers) and not {"messages", "__send__"}.isdisjoint(step.run.differs)
        asked = [value for (kind, _), value in twin.facts.items() if kind == "request"]
        return not all(any(step.facts["request", number] is one for one in asked) for number in numbers)

    def quoted(self, value: Any, limit: int = 80) -> str:
        return "nothing" if value is ABSENT else preview(self.mask(value), limit)
