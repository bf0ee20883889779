"""All that a verdict rests on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from forensics.core.model import START, Checkpoint, History, written
from forensics.core.values import preview
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.repair import Proceed, Repair
from forensics.replay.changes import Changes
from forensics.replay.live import nodes_of
from forensics.replay.options import ReplayOptions
from forensics.replay.run import Run
from forensics.verdict.align import Pair, Step, align, steps_of_recording, steps_of_run
from forensics.verdict.forms import ABSENT, Forms


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    recorded: History
    line: list[Checkpoint]  # the recorded checkpoints that were replayed
    before: Run | None  # without one, the recording stands in for it
    after: Run
    crossed: Run | None = None
    changes: Changes
    options: ReplayOptions
    fault: Occurrence | None = None
    repair: Repair | None = None
    is_healthy: bool = False  # the fault is in other threads, and this one must come out as it did
    known: tuple[Occurrence, ...] = ()  # all that the checks found in the recorded thread
    supplied: dict[str, Any] = field(default_factory=dict)  # input that only the new code got
    context: Any = None
    is_optional: bool | None = None  # whether a contract lets the fault's key be absent
    mask: Callable[[Any], Any] = lambda value: value  # for values that a reason quotes
    forms: Forms = field(default_factory=Forms)

    @cached_property
    def recorded_steps(self) -> dict[str, Step]:
        return steps_of_recording(self.recorded, self.line)

    @cached_property
    def _steps(self) -> dict[Run | None, dict[str, Step]]:
        return {run: steps_of_run(run) for run in (self.before, self.after, self.crossed) if run}

    def steps(self, run: Run | None) -> dict[str, Step]:
        return self._steps[run] if run else self.recorded_steps

    def inside(self, run: Run | None, step: Step) -> list[Step]:
        """The tasks of the subgraph that this one ran."""
        if run not in self._inner:
            self._inner[run] = {}
            for one in self.steps(run).values():
                self._inner[run].setdefault(one.run.outer, []).append(one)
        return self._inner[run].get(step.run.label, [])

    @cached_property
    def _inner(self) -> dict[Run | None, dict[str | None, list[Step]]]:
        return {}

    @cached_property
    def pairs(self) -> list[Pair]:
        crossed = self.steps(self.crossed) if self.crossed else {}
        return align(self.recorded_steps, self.steps(self.before), self.steps(self.after), crossed)

    @property
    def ran_changed_code(self) -> bool:
        return any(
            (task.changed and task.node != START) or (task.router == "live" and task.unit in self.changes.rewired)
            for task in self.after.task_runs
        )

    @property
    def turn(self) -> int | None:
        """The turn in which the fault did its harm."""
        place = (self.fault.failed or self.fault.place) if self.fault else None
        return place.turn if place else None

    @cached_property
    def first_bad(self) -> Checkpoint | None:
        place = self.fault.place if self.fault else None
        return self.recorded.checkpoint(place.checkpoint_id) if place else None

    @cached_property
    def keys(self) -> frozenset[str]:
        """The fault's key, with its misspellings and old names."""
        own = getattr(self.repair, "key", None)
        return frozenset(filter(None, (own, self.fault.key, *self.fault.related))) if self.fault else frozenset()

    @cached_property
    def nodes(self) -> frozenset[str]:
        """The nodes and tools at fault: those that the finding names, and those that wrote its key at that step."""
        if self.fault is None:
            return frozenset()
        writers = [t.name for t in (self.first_bad.tasks if self.first_bad else ()) if t.wrote(self.fault.key or "")]
        return nodes_of(self.fault) | frozenset(writers if len(writers) > 1 else ())

    @cached_property
    def repaired_nodes(self) -> frozenset[str]:
        """Those that a `Proceed` names."""
        assert isinstance(self.repair, Proceed)
        return frozenset((self.repair.node or "").split(", ")) - {""}

    def writes(self, step: Step | None) -> dict[str, Any]:
        """A task's writes by key, in comparable form. Several to one key make a list."""
        found = {}
        for key in dict.fromkeys(write.key for write in step.task.writes) if step else ():
            assert step
            forms = [self.forms.of_write(value, step.state.get(key)) for value in written([step.task], key)]
            are_lists = all(isinstance(form, list) for form in forms)
            found[key] = forms[0] if len(forms) == 1 else [item for f in forms for item in f] if are_lists else forms
        return found

    def held(self, checkpoint: Checkpoint | None, key: str) -> Any:
        return self.forms.of(checkpoint.values.get(key, ABSENT)) if checkpoint else ABSENT

    def route(self, step: Step | None) -> list[str]:
        """Where it went, by the old names."""
        is_new = step is not None and self.steps(self.after).get(step.run.label) is step
        names = self.changes.old_names if is_new else {}
        return sorted(names.get(name, name) for name in step.task.goto) if step else []

    def turn_ends(self, run: Run | None) -> dict[int, Checkpoint]:
        return {c.turn: c for c in (run.history.checkpoints if run else self.line) if not c.namespace}

    def quoted(self, value: Any, limit: int = 80) -> str:
        return "nothing" if value is ABSENT else preview(self.mask(value), limit)
