"""Pairs the tasks of two runs. Each knows the recorded task that it stands for, and that makes the pair."""

from dataclasses import dataclass, field
from typing import Any

from forensics.core.model import Checkpoint, History, Task
from forensics.diagnosis.callers import enclosing_task
from forensics.replay.recording import recorded_tasks
from forensics.replay.run import Run
from forensics.runner.child.protocol import Call, Prompt, TaskRun


@dataclass(eq=False)
class Step:
    """One task of one history."""

    run: TaskRun
    task: Task
    checkpoint: Checkpoint | None  # None in a subgraph that saves nothing
    saved: Checkpoint | None  # the checkpoint that took its writes
    calls: list[Call] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)

    @property
    def state(self) -> dict[str, Any]:
        return self.checkpoint.values if self.checkpoint else {}

    @property
    def error(self) -> str | None:
        """One that it raised, or that a tool in it raised and middleware turned into a message."""
        tools = {call.name: call for call in self.calls if call.kind == "tool"}
        swallowed = next((call.error for call in tools.values() if call.failed), None)
        return self.task.error if self.task.failed and not self.is_handoff else swallowed

    @property
    def saved_an_interrupt(self) -> bool:
        """It caught one, and wrote it down as if it were an error."""
        return self.task.finished and "Interrupt(value=" in str([write.value for write in self.task.writes])

    @property
    def is_handoff(self) -> bool:
        return (self.task.error or "").startswith("ParentCommand(")

    @property
    def is_cut_short(self) -> bool:
        return self.run.stop is not None

    def is_part_of(self, names: frozenset[str]) -> bool:
        return self.run.node in names or any(call.name in names for call in self.calls)


@dataclass(eq=False)
class Pair:
    before: Step | None
    after: Step | None
    recorded: Step | None
    crossed: Step | None

    @property
    def either(self) -> Step:
        step = self.after or self.before
        assert step
        return step

    @property
    def node(self) -> str:
        return self.either.run.node

    @property
    def actor(self) -> str:
        """The tool, where the task ran just one. Otherwise the node."""
        tools = {call.name for call in self.either.calls if call.kind == "tool"}
        return tools.pop() if len(tools) == 1 and self.either.task.kind == "send" else self.node

    @property
    def turn(self) -> int:
        return self.either.run.turn


def steps_of_run(run: Run) -> dict[str, Step]:
    """By label. The tasks of a subgraph come before the task that ran it."""
    stored = {task.id: (checkpoint, task) for checkpoint, task in run.tasks()}
    saved = _saved(run.history)
    steps = {}
    for one in run.task_runs:
        checkpoint, task = stored.get(one.task_id) or (None, Task(one.task_id, one.node))
        steps[one.task_id] = Step(one, task, checkpoint, saved.get(task))
    for call in run.calls:
        steps[call.task_id].calls.append(call)
    for prompt in run.prompts:
        steps[prompt.task_id].prompts.append(prompt)
    return _inner_first(list(steps.values()))


def steps_of_recording(history: History, line: list[Checkpoint]) -> dict[str, Step]:
    saved, steps = _saved(history), []
    for checkpoint, task in recorded_tasks(history, line):
        outer = enclosing_task(checkpoint)
        run = TaskRun(task.id, task.id, checkpoint.turn, checkpoint.graph_path, task.name, is_recorded=True)
        run.outer = outer.id if outer else None
        steps.append(Step(run, task, checkpoint, saved.get(task)))
    return _inner_first(steps)


def _saved(history: History) -> dict[Task, Checkpoint]:
    return {task: checkpoint for checkpoint in history.checkpoints for task in checkpoint.writers}


def _inner_first(steps: list[Step]) -> dict[str, Step]:
    labels = {step.run.label for step in steps}
    inside: dict[str | None, list[Step]] = {}
    for step in steps:
        inside.setdefault(step.run.outer if step.run.outer in labels else None, []).append(step)

    def within(outer: str | None) -> list[Step]:
        return [one for step in inside.get(outer, ()) for one in (*within(step.run.label), step)]

    return {step.run.label: step for step in within(None)}


def align(
    recorded: dict[str, Step], before: dict[str, Step], after: dict[str, Step], crossed: dict[str, Step]
) -> list[Pair]:
    """In the order of the new run. A task that no longer runs comes at the end of its turn."""

    def is_hidden(step: Step, other: dict[str, Step]) -> bool:
        """The other run served the whole subgraph, and so it did what the recording shows."""
        outer = other.get(step.run.outer or "")
        if outer is None:
            host = recorded.get(step.run.outer or "")
            return host is not None and is_hidden(host, other)
        if any(call.kind == "tool" and not (call.live or call.cut_short) for call in outer.calls):
            return all(one.run.outer != outer.run.label for one in other.values())  # it served the tool that ran it
        return outer.run.how != "live" and outer is not recorded.get(outer.run.label)

    pairs = []
    for label, step in after.items():
        old = before.get(label) or (recorded.get(label) if is_hidden(step, before) else None)
        pairs.append(Pair(old, step, recorded.get(label), crossed.get(label)))
    for label, step in before.items():
        never_started = not (step.task.finished or step.task.error or step.task.interrupts or step.calls)
        if label not in after and not never_started and not is_hidden(step, after):
            pairs.append(Pair(step, None, recorded.get(label), None))
    return sorted(pairs, key=lambda pair: pair.turn)
