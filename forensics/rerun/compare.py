"""Replays one thread on the old code and the new, as often as it takes to compare like with like."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from forensics.core.errors import GraphError
from forensics.privacy.masker import Masker
from forensics.replay.job import class_names
from forensics.replay.live import policy_for_old
from forensics.replay.masking import masker_for, value_masker
from forensics.replay.plan import Plan
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run, read_run
from forensics.rerun import lessons
from forensics.runner import Agent
from forensics.runner.child.protocol import Job, Manifest, Policy
from forensics.verdict import delivery, evidence
from forensics.verdict.comparison import Comparison
from forensics.verdict.forms import Forms
from forensics.verdict.noise import LATER
from forensics.verdict.trace import Trace, steadied, trace_of_recording, trace_of_run

_MOST_SURVEYS = 12
_SHORTEST_LIMIT = 5  # seconds


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    secrets: "Secrets"
    is_pure_delivery: bool = False


@dataclass
class Secrets:
    """The masker for a thread and its runs. Most threads of an `impact` show nothing, so it is made on first use."""

    replayer: Replayer
    plan: Plan
    reveal: bool
    runs: list[Run | None] = field(default_factory=list)

    @cached_property
    def masker(self) -> Masker | None:
        return None if self.reveal else masker_for([self.plan._history], self.runs, self.replayer.options)

    def mask(self, value: Any) -> Any:
        return value_masker(self.masker)(value)


def compare(
    replayer: Replayer,
    plan: Plan,
    edits: dict[str, Any] | None = None,
    *,
    job: Job | None = None,
    key: str | None = None,
    reveal: bool = False,
    is_impatient: bool = False,
    any_release: bool = False,
) -> Compared:
    """`edits` are the fields of the job that only the new code gets. `key` is the one whose delivery is in question.

    With `is_impatient`, the new code gets only ten times as long as the old code took. With `any_release`, the thread
    may have been written by neither version.
    """
    thread = _Thread(replayer, plan, job or replayer.job(plan), edits or {}, key, is_impatient)
    before, after = thread.first_runs()
    if any_release and before and thread.learn_of_another_release(before, after):
        before, after = thread.first_runs()
    secrets = Secrets(replayer, plan, reveal, [before, after])
    comparison = Comparison(
        recorded=thread.recorded,
        old=thread.old.trace(before) if before else None,
        new=thread.new.trace(after),
        before=before,
        after=after,
        changes=plan._changes,
        unfinished_turns=_unfinished_turns(plan),
        has_context=replayer.context(plan._history) is not None,
        mask=secrets.mask,
    )
    if not thread.may_repeat or not (comparison.differences or evidence.departure(replace(comparison, mask=str))):
        return Compared(comparison, secrets)
    old = comparison.old and thread.old.without_noise(comparison.old)
    comparison = replace(comparison, old=old, new=thread.new.without_noise(comparison.new))
    if not (key and before and delivery.delivers(comparison.differences, key)):
        return Compared(comparison, secrets)
    return Compared(comparison, secrets, delivery.is_pure_delivery(comparison, thread.crossed(after), key))


def _unfinished_turns(plan: Plan) -> frozenset[int]:
    ends = {checkpoint.turn: checkpoint for checkpoint in plan._line}
    return frozenset(turn for turn, end in ends.items() if end.status in ("failed", "unfinished"))


@dataclass
class _Side:
    agent: Agent
    manifest: Manifest
    job: Job
    forms: Forms
    old_names: dict[str, str]
    timeout: float | None = None
    seconds: float = 0  # that its latest run took
    _traced: tuple[Run, Trace] | None = None

    @property
    def policy(self) -> Policy:
        return self.job["policy"]

    def run(self, **fields: Any) -> Run:
        job: Any = {**self.job, **fields}
        began = time.monotonic()
        run = read_run(self.agent.ref.label, self.manifest, job, self.agent.replay(job, self.timeout))
        self.seconds = time.monotonic() - began
        self.tell({"live_replies": {**lessons.live_replies(run), **self.policy["live_replies"]}})
        return run

    def tell(self, policy: dict[str, Any]) -> None:
        self.job = {**self.job, "policy": {**self.policy, **policy}}  # type: ignore[typeddict-item]

    def trace(self, run: Run) -> Trace:
        if self._traced is None or self._traced[0] is not run:
            self._traced = run, trace_of_run(run, self.forms, self.old_names)
        return self._traced[1]

    def without_noise(self, trace: Trace) -> Trace:
        """Noise is only what is seen to differ between two runs of the same code."""
        self.forms.now = time.time() + LATER
        return steadied(trace, self.trace(self.run(clock_ahead=LATER)), self.forms)


class _Thread:
    def __init__(
        self, replayer: Replayer, plan: Plan, job: Job, edits: dict[str, Any], key: str | None, is_impatient: bool
    ) -> None:
        changes, sides, options = plan._changes, replayer.sides, replayer.options
        manifest, self._is_impatient = changes.old or changes.new, is_impatient
        self.may_repeat = not (options.has_side_effects or options.debug)
        self._forms = Forms([*changes.new.folders, *manifest.folders])
        self.recorded = trace_of_recording(plan._history, plan._line, self._forms, manifest)
        failed = [task["id"] for task in job["tasks"] if task["error"]]
        policy: Policy = {**job["policy"], "key": key, "invented": failed}
        new_job: Any = {**job, "policy": policy, "changed_lines": changes.lines, "debug": options.debug, **edits}
        self.new = _Side(sides.new, changes.new, new_job, self._forms, changes.old_names)
        self.old = self.new  # with no baseline, the new code is all that there is to learn from
        if sides.old:
            self.old = _Side(sides.old, manifest, {**job, "policy": policy_for_old(policy, changes)}, self._forms, {})

    def first_runs(self) -> tuple[Run | None, Run]:
        before = self._survey()
        if self.old is self.new:
            return None, before
        self.new.tell({"signatures": lessons.signatures(before)})
        if self._is_impatient:
            self.new.timeout = max(_SHORTEST_LIMIT, round(10 * self.old.seconds))
        try:
            after = self.new.run()
        except GraphError as error:
            error.is_the_candidates = True
            raise
        if self.may_repeat and self.new.policy["model_errors"]:
            after = self._with_errors_for_equal_requests(before, after)
        return self._mirrored(before, after)

    def _mirrored(self, before: Run, after: Run) -> tuple[Run, Run]:
        for _ in range(_MOST_SURVEYS if self.may_repeat else 0):
            for_old, for_new = lessons.to_mirror(before, after, self.old.policy, self.new.policy)
            if not (for_old or for_new):
                break
            self.old.tell(for_old)
            self.new.tell(for_new)
            before = self.old.run() if for_old else before
            after = self.new.run() if for_new else after
        return before, after

    def learn_of_another_release(self, before: Run, after: Run) -> bool:
        traces = self.recorded, self.old.trace(before), self.new.trace(after)
        learnt = lessons.of_another_release(*traces, self.old.policy) if self.may_repeat else {}
        for side in (self.old, self.new):
            side.tell(learnt)
        return bool(learnt)

    def _survey(self) -> Run:
        """Run the old code until it has no more to teach about what the rows leave out."""
        run = self.old.run()
        for _ in range(_MOST_SURVEYS if self.may_repeat else 0):
            trace = self.old.trace(run)
            learnt = lessons.learn(self.recorded, trace, self.old.policy, lambda: self.old.trace(self.old.run()))
            if not learnt:
                break
            for side in (self.old, self.new):
                side.tell(learnt)
            run = self.old.run()
        return run

    def _with_errors_for_equal_requests(self, before: Run, after: Run) -> Run:
        """A model's recorded error says nothing about another request."""
        old, new = self.old.without_noise(self.old.trace(before)), self.new.without_noise(self.new.trace(after))
        labels = self.new.policy["model_errors"]
        kept = [label for label in labels if lessons.asks_the_same(old.steps.get(label), new.steps.get(label))]
        if kept == labels:
            return after
        self.new.tell({"model_errors": kept})
        return self.new.run()

    def crossed(self, after: Run) -> Trace:
        """The old code, handed at each task the value that the fault's key had there in the new run."""
        self.old.tell({"inputs": {task.label: task.key_input for task in after.task_runs if task.key_input}})
        self.old.tell({"live_model": [], "model_errors": self.new.policy["model_errors"]})
        self.old.job["classes"] = sorted({*self.old.job["classes"], *class_names(after.history)})
        return self.old.without_noise(self.old.trace(self.old.run()))
