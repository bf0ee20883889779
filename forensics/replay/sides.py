"""The old code and the new, each in a child process of its own, and the runs that compare them."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from forensics.core.errors import GraphError
from forensics.core.model import START
from forensics.core.values import scalars
from forensics.replay.changes import Changes
from forensics.replay.job import class_names
from forensics.replay.live import for_baseline
from forensics.replay.options import ReplayOptions, baseline_ref, candidate_ref
from forensics.replay.run import Run, read_run
from forensics.runner import Agent
from forensics.runner.child.protocol import Job, Policy, Report
from forensics.runner.facts import GraphFacts
from forensics.runner.launcher import Permissions

T = TypeVar("T")
_NOTHING = Report({}, [], [], [], [], [], [], [])


@dataclass(frozen=True)
class Runs:
    after: Run
    before: Run | None = None
    # The old code, given at each task the input that the new code had there. Where both the code and its input
    # differ, only this tells which of the two made the output differ.
    crossed: Run | None = None


class Sides:
    def __init__(
        self,
        options: ReplayOptions,
        protect: Path | None,
        cancel: threading.Event | None,
        *,
        against_itself: bool = False,
    ) -> None:
        self._options = options
        keys = options.calls_a_model or options.allow_network
        old, timeout = baseline_ref(options), options.timeout
        debugged = Permissions(protect, options.allow_network, keys, options.debug is not None, options.allow_writes)
        self.new = Agent(candidate_ref(options), debugged, timeout=timeout, cancel=cancel)
        self.old = Agent(old, replace(debugged, terminal=False), timeout=timeout, cancel=cancel) if old else None
        if against_itself:
            self.old = self.new
        self.known: Changes | None = None

    def close(self) -> None:
        for agent in filter(None, (self.old, self.new)):
            agent.close()

    def _both(self, work: Callable[[Agent], T]) -> tuple[T | None, T]:
        if self.old is None or self.old is self.new:
            result = work(self.new)
            return result if self.old else None, result
        pool = ThreadPoolExecutor(1)
        try:
            old = pool.submit(work, self.old)
            new = work(self.new)
            return old.result(), new
        finally:
            pool.shutdown()

    def facts(self, config: dict[str, Any], context: Any) -> tuple[GraphFacts | None, GraphFacts]:
        self.changes(config, context)  # which tells whether the graph depends on its config
        return self._both(lambda agent: agent.facts(config, context))

    def changes(self, config: dict[str, Any], context: Any) -> Changes:
        known = self.known
        if known is None or known.new.takes_config or (known.old and known.old.takes_config):
            old, new = self._both(lambda agent: agent.manifest(config, context))
            if known is None or (old, new) != (known.old, known.new):
                self.known = known = Changes(old, new)
        return known

    def run(
        self,
        job: Job,
        changes: Changes,
        only_new: dict[str, Any],
        *,
        is_enough: Callable[[Run], bool] = lambda after: False,
        crosses: bool = True,
    ) -> Runs:
        """The new code runs first, since it decides what runs live. `only_new` holds the fields that it alone gets.

        The old code does not run if the new run `is_enough`.
        """
        if self.old and changes.old and not changes.is_same_code and any(t["position"] for t in job["tasks"]):
            job = _with(job, signatures=self._signatures(job, changes))
        new_job: Job = {**job, **only_new}  # type: ignore[typeddict-item]
        report = self.new.replay(new_job)
        after = read_run(self.new.ref.label, changes.new, new_job, report)
        if self.old is None or changes.old is None or is_enough(after):
            return Runs(after)
        old_job = _with(job, **for_baseline(job["policy"], report, changes))
        before = self._run_old(old_job, changes)
        if self._options.allow_network or self._options.allow_writes or self._options.debug:
            return Runs(after, before)  # a further run would repeat real side effects
        if not job["policy"]["texts"] and not self._options.calls_a_model and (texts := _texts(before)):
            return self.run(_with(job, texts=texts), changes, only_new, crosses=crosses)
        tasks = [task for task in after.task_runs if task.how == "live" and task.node != START]
        if not crosses or not any(task.inputs and (task.changed or task.unit in changes.rewired) for task in tasks):
            return Runs(after, before)
        inputs = {task.label: task.inputs for task in tasks if task.inputs}
        crossed_job = _with(old_job, inputs=inputs, compared_tasks=list(inputs), live_model=[])
        crossed_job["classes"] = sorted({*job["classes"], *class_names(after.history)})
        return Runs(after, before, self._run_old(crossed_job, changes))

    def old_code_gets_through(self, job: Job, changes: Changes) -> bool:
        """For a thread on which a process hung or died: whether that was the new code's doing."""
        assert self.old
        policy = for_baseline(job["policy"], _NOTHING, changes)
        policy["tried"] += [changes.was[unit].id for unit in changes.changed if unit in changes.was]
        policy["routed_tasks"] = [task["id"] for task in job["tasks"]] if changes.rewired else []
        try:
            self.old.replay(_with(job, **policy))
        except GraphError:
            return False
        return not changes.is_same_code

    def _run_old(self, job: Job, changes: Changes) -> Run:
        assert self.old and changes.old
        return read_run(self.old.ref.label, changes.old, job, self.old.replay(job))

    def _signatures(self, job: Job, changes: Changes) -> dict[str, str]:
        """The rows of a `@task` hold neither its name nor its arguments, so the old code is asked what they were."""
        assert self.old
        policy: Policy = for_baseline(job["policy"], _NOTHING, changes)
        callers = [task["id"] for task in job["tasks"] if task["position"] is None]
        quiet = dict.fromkeys(("tried", "named", "tools", "asked_nodes", "asked_tools", "live_model"), ())
        report = self.old.replay(_with(job, **{**policy, **quiet, "tried_tasks": callers, "rerun_failures": False}))
        return {task.label: task.signature for task in report.tasks if task.signature and task.is_recorded}


def _with(job: Job, **policy: Any) -> Job:
    return {**job, "policy": {**job["policy"], **policy}}  # type: ignore[typeddict-item]


def _texts(before: Run) -> dict[str, str]:
    """A written text was taken for a model's reply. If the old code wraps it in more words, the reply lacked them."""
    labels = {task.task_id: task.label for task in before.task_runs if task.how == "live"}
    tasks = {task.id: task for _, task in before.tasks()}
    found = {}
    for prompt in before.prompts:
        guess, task = prompt.guess, tasks.get(prompt.task_id)
        if not (guess and task and prompt.task_id in labels):
            continue
        for text in scalars([write.value for write in task.writes]):
            if isinstance(text, str) and guess in text and text != guess:
                head, _, tail = text.partition(guess)
                if guess.startswith(head) and guess.endswith(tail) and len(guess) > len(head + tail):
                    found[labels[prompt.task_id]] = guess[len(head) : len(guess) - len(tail)]
    return found
