"""Re-runs a thread through old code and new: plan, run, verdict."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import GraphTimeoutError, SourceError
from forensics.core.model import History
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.trial import Run
from forensics.history import load_history
from forensics.replay.fault import choose_fault, refine_cause
from forensics.replay.job import Rows, make_job
from forensics.replay.options import ReplayOptions, baseline_ref, candidate_ref
from forensics.replay.plan import BatchPlan, Plan, make_plan
from forensics.replay.result import ReplayResult, masked, masker_for, with_masked_errors
from forensics.replay.run import run_graph
from forensics.replay.terms import Terms
from forensics.replay.verdict import decide, judge_regression
from forensics.runner import GraphRef, describe
from forensics.runner.facts import GraphFacts
from forensics.scan import Progress
from forensics.sources.rows import Source

__all__ = ["ReplayResult", "Replayer"]

T = TypeVar("T")


@dataclass
class Replayer:
    """Replays threads of one source with one set of options. It describes each graph only once."""

    source: Source
    options: ReplayOptions
    settings: Settings
    contract: Contract | None
    reveal: bool
    cancel: threading.Event | None

    def _both(self, work: Callable[[GraphRef, bool], T]) -> tuple[T | None, T]:
        """Do something for the baseline, if there is one, and for the candidate, side by side."""
        old = baseline_ref(self.options)
        with ThreadPoolExecutor(1) as pool:
            baseline = pool.submit(work, old, False) if old else None
            candidate = work(candidate_ref(self.options), True)
            return baseline.result() if baseline else None, candidate

    @cached_property
    def facts(self) -> tuple[GraphFacts | None, GraphFacts]:
        timeout = self.options.timeout
        return self._both(lambda ref, _: describe(ref, protect=self.source.path, timeout=timeout, cancel=self.cancel))

    def judged(self, profiles: list[Profile], facts: GraphFacts | None) -> Population:
        return checks.judge(profiles, self.settings, facts, self.contract)

    def fault(self, thread_id: str, profiles: list[Profile]) -> Occurrence | None:
        return choose_fault(thread_id, lambda facts: self.judged(profiles, facts), *self.facts, self.options)

    def plan(self, history: History, profiles: list[Profile], fault: Occurrence | None = None) -> Plan:
        if fault is None or self.options.key:
            fault = self.fault(history.thread_id, profiles)
        return make_plan(history, fault, self.facts[1], self.facts[0], self.options)

    def plan_many(self, faults: dict[str, Occurrence], healthy: list[str]) -> BatchPlan:
        """A thread that cannot be replayed costs only itself."""
        baseline, candidate = self.facts
        # The tools under suspicion elsewhere are the ones that could break a healthy thread.
        elsewhere = msgspec.structs.replace(next(iter(faults.values())), place=None, failed=None, from_checkpoint=None)
        plans, skipped = [], {}
        for thread_id in (*faults, *healthy):
            try:
                history = load_history(self.source, thread_id)
                plan = make_plan(history, faults.get(thread_id, elsewhere), candidate, baseline, self.options)
                plans.append(replace(plan, fault=faults.get(thread_id)))
            except SourceError as error:
                skipped[thread_id] = str(error)
        return BatchPlan(tuple(plans), skipped)

    def run(self, plan: Plan, known: list[Occurrence], *, was_healthy: bool = False) -> ReplayResult:
        """`known` is all that the checks found in the recorded thread."""
        options, history = self.options, plan._history
        rows = Rows(self.source, history, plan._line)

        def run_one(ref: GraphRef, is_candidate: bool) -> Run:
            facts = self.facts[is_candidate]
            assert facts
            supplied = msgspec.to_builtins(options.input) if is_candidate and not was_healthy else {}
            job = {**make_job(rows, plan, facts, options), "input": supplied}
            return run_graph(
                ref,
                facts,
                job,
                options,
                protect=self.source.path,
                settings=self.settings,
                contract=self.contract,
                cancel=self.cancel,
            )

        baseline, candidate = self._both(run_one)
        masker = None
        if not self.reveal:
            masker = masker_for([history, *(run.history for run in (baseline, candidate) if run)], options)
            baseline = baseline and with_masked_errors(baseline, masker)
            candidate = with_masked_errors(candidate, masker)
        sharper = None if was_healthy else refine_cause(plan.fault, baseline or candidate)
        fault = sharper if sharper and (plan.fault or not options.expect) else plan.fault
        terms = Terms(fault, history, tuple(known), options, self.settings, self.contract, masker)
        verdict, reason = (judge_regression if was_healthy else decide)(terms, baseline, candidate)
        cause = sharper.summary if sharper else None
        result = ReplayResult(
            history.thread_id, verdict, reason, plan, history, baseline, candidate, cause, was_healthy
        )
        return masked(result, masker) if masker else result

    def run_many(self, batch: BatchPlan, population: Population, progress: Progress | None) -> list[ReplayResult]:
        def one(plan: Plan) -> ReplayResult:
            was_healthy = plan.fault is None
            try:
                return self.run(plan, population.found.get(plan.thread_id, []), was_healthy=was_healthy)
            except (SourceError, GraphTimeoutError) as error:
                return ReplayResult(plan.thread_id, "inconclusive", str(error), None, was_healthy=was_healthy)

        processes_each = 2 if self.facts[0] else 1
        with ThreadPoolExecutor(max((os.cpu_count() or 2) // processes_each, 1)) as pool:
            futures = [pool.submit(one, plan) for plan in batch.plans]
            try:
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    if progress:
                        progress(done, len(futures))
            finally:
                for future in futures:
                    future.cancel()
        return [future.result() for future in futures]
