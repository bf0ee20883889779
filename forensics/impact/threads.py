"""Replays a batch of threads on both versions of the code. It runs here, in another process, or on a cluster."""

import threading
from dataclasses import dataclass, field, replace

from forensics.core.errors import GraphError, SourceError
from forensics.core.model import START, History
from forensics.history import build_history, load_rows
from forensics.impact.choose import PAUSED
from forensics.impact.result import ThreadImpact
from forensics.replay import masking
from forensics.replay.changes import Changes
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run
from forensics.replay.sides import Runs
from forensics.runner.child.protocol import Job
from forensics.sources.rows import Row, Source
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import find_differences
from forensics.verdict.effect import Effect, effect_of, effect_of_schema
from forensics.verdict.explain import is_accepted
from forensics.verdict.resume import obstacle

_MOST_DIFFERENCES = 20
_IDLE_SECONDS = 10


@dataclass
class Batch:
    threads: list[ThreadImpact] = field(default_factory=list)
    ran: set[str] = field(default_factory=set)  # the names of the code that ran live
    lines: set[tuple[str, int]] = field(default_factory=set)  # the changed lines that ran

    def add(self, other: "Batch") -> None:
        self.threads += other.threads
        self.ran |= other.ran
        self.lines |= other.lines


class Worker:
    """It keeps one child process for each version, from one batch to the next."""

    def __init__(self, source: Source, options: ReplayOptions, reveal: bool, cancel: threading.Event | None) -> None:
        self._source, self._options, self._reveal = source, options, reveal
        self.replayer = Replayer(source, options, cancel)
        self.changes: Changes | None = None
        self._seen = Batch()

    def run(self, thread_ids: list[str], into: Batch) -> Batch:
        for thread_id in thread_ids:
            try:
                into.threads.append(self._thread(thread_id))
            except SourceError as error:
                into.threads.append(ThreadImpact(thread_id, "unknown", str(error)))
            except GraphError as error:
                if self.replayer.sides.known is None and "as its config" not in str(error):
                    raise  # the code does not load, which is no one thread's doing
                reason = str(error) if self._reveal else masking.masker_for([], [], self._options).text(str(error))
                into.threads.append(ThreadImpact(thread_id, "unknown", reason))
        into.ran |= self._seen.ran
        into.lines |= self._seen.lines
        return into

    def _thread(self, thread_id: str) -> ThreadImpact:
        source = self._source
        rows = load_rows(source, thread_id, lambda row: True)
        history = build_history(thread_id, rows, complete=source.keeps_history, lacks=source.lacks)
        if not history.checkpoints:
            raise SourceError("It was deleted while the run went on.")
        plan = self.replayer.plan(history, None, None, trusts_baseline=True)
        self.changes = plan._changes
        effect, runs = self._replay(plan, rows)
        if effect.outcome == "same":
            effect = effect_of_schema(plan._changes, history, self._options.accept)
        is_paused, can_resume = history.latest.status in PAUSED, None
        if is_paused:
            resumed = self._resume(history, rows)
            can_resume = resumed is None or resumed.outcome != "broke"
            if resumed and (not can_resume or effect.outcome in ("same", "unknown")):
                is_met = resumed.is_accepted and (effect.is_accepted or effect.outcome in ("same", "unknown"))
                effect = effect if resumed.is_accepted and not is_met else resumed
        reason, differences = effect.reason, effect.differences[:_MOST_DIFFERENCES]
        if not self._reveal and (reason or differences):
            masker = masking.masker_for([history], runs, self._options)
            reason = masker.text(reason)
            differences = tuple(one.masked(masking.value_masker(masker)) for one in differences)
        return ThreadImpact(thread_id, effect.outcome, reason, differences, effect.is_accepted, is_paused, can_resume)

    def _replay(self, plan: Plan, rows: list[Row]) -> tuple[Effect, list[Run | None]]:
        changes, sides = plan._changes, self.replayer.sides
        job = self._job(plan, rows)
        if not any(task["finished"] for task in job["tasks"]) and plan._history.latest.status == "finished":
            return Effect("unknown", "It stores no steps to replay. It was saved only on exit, or was pruned."), []

        def is_as_recorded(after: Run) -> bool:
            """Unchanged code did all that the recording shows, so the old code has nothing to add."""
            if (
                any((t.how != "served" and t.node != START) or t.router == "live" for t in after.task_runs)
                or after.stops
            ):
                return False
            return not find_differences(self._compare(plan, Runs(after))) and not any(t.error for t in after.turns)

        unreached = [line for line in changes.lines if line not in self._seen.lines]
        try:
            runs = sides.run(
                job, changes, {"watch_lines": unreached}, is_enough=is_as_recorded, crosses=bool(self._options.accept)
            )
        except GraphError as error:
            if not sides.old_code_gets_through(job, changes):
                raise
            return Effect("broke", str(error)), []
        self._seen.lines |= runs.after.lines
        self._seen.ran |= runs.after.live_names
        if runs.before is None:
            return Effect("same"), []
        if not self._reveal and any(call.error for call in runs.after.calls):
            masker = masking.masker_for([plan._history], [runs.before, runs.after], self._options)
            runs = replace(
                runs,
                after=masking.with_masked_errors(runs.after, masker),
                before=masking.with_masked_errors(runs.before, masker),
            )
        return effect_of(self._compare(plan, runs)), [runs.before, runs.after]

    def _resume(self, history: History, rows: list[Row]) -> Effect | None:
        """None if nothing stands in the way."""
        plan = self.replayer.plan(history, None, None, checkpoint=history.latest.id, trusts_baseline=True)
        runs = self.replayer.sides.run(self._job(plan, rows), plan._changes, {}, crosses=False)
        found = obstacle(self._compare(plan, runs))
        if found is None:
            return None
        stops, sentence, difference = found
        return Effect(
            "broke" if stops else "changed", sentence, (difference,), is_accepted(difference.path, self._options.accept)
        )

    def _job(self, plan: Plan, rows: list[Row]) -> Job:
        job = self.replayer.job(plan, rows, rerun_failures=False)
        job["fresh"] = False
        job["policy"]["keep_inputs"] &= bool(self._options.accept)
        return job

    def _compare(self, plan: Plan, runs: Runs) -> Comparison:
        return Comparison(
            recorded=plan._history,
            line=plan._line,
            before=runs.before,
            after=runs.after,
            crossed=runs.crossed,
            changes=plan._changes,
            options=self._options,
            is_healthy=True,
            context=self.replayer.context(plan._history),
        )


_local = threading.local()


def work(run_id: str, source: Source, options: ReplayOptions, reveal: bool, thread_ids: list[str]) -> Batch:
    """For a worker that is not told when the run is over, and so closes its children once it has been idle a while."""
    timer, known_id, worker = getattr(_local, "kept", (None, None, None))
    if timer:
        timer.cancel()
        timer.join()
    if worker is None or known_id != run_id:
        if worker:
            worker.replayer.close()
        worker = Worker(source, options, reveal, None)
    try:
        return worker.run(thread_ids, Batch())
    finally:
        timer = threading.Timer(_IDLE_SECONDS, worker.replayer.close)
        timer.daemon = True
        timer.start()
        _local.kept = timer, run_id, worker
