"""Verifies a fix: plan, run the old code and the new, judge, mask."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError, GraphError, SourceError
from forensics.core.model import History
from forensics.core.wording import count, names
from forensics.diagnosis.finding import Finding, Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.repair import Proceed, Repair
from forensics.diagnosis.symptoms import error_type
from forensics.history import load_history
from forensics.replay import masking
from forensics.replay.fault import choose_fault, observed_in, occurrence_of, refine_cause
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import BatchPlan, Plan
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run
from forensics.scan import Progress, Scan
from forensics.scan.findings import Observe, conclude
from forensics.sources.rows import Source
from forensics.verdict.comparison import Comparison
from forensics.verdict.decide import Verdict, decide
from forensics.verdict.differences import Difference
from forensics.verdict.untested import not_tested, with_stale_replies


@dataclass(frozen=True)
class ReplayResult:
    thread_id: str
    verdict: Verdict
    reason: str
    plan: Plan | None  # None, like the runs, when a thread of a batch could not be replayed
    recorded: History | None = field(default=None, repr=False)
    baseline: Run | None = field(default=None, repr=False)
    candidate: Run | None = field(default=None, repr=False)
    cause: str | None = None  # what the probes added to the finding
    was_healthy: bool = False  # it was replayed only to catch a regression
    differences: tuple[Difference, ...] = field(default=(), repr=False)
    not_tested: tuple[str, ...] = field(default=(), repr=False)
    _is_objection: bool = field(default=False, repr=False)

    @property
    def ok(self) -> bool:
        return self.verdict in ("confirmed", "passes")

    @property
    def fails_verify(self) -> bool:
        """A healthy thread that could not be replayed proves nothing, and is no evidence against the fix either."""
        return self._is_objection if self.was_healthy else not self.ok


@dataclass
class Verifier:
    """Replays threads of one source with one set of options. Each version of the code is imported once."""

    source: Source
    options: ReplayOptions
    settings: Settings
    contract: Contract | None
    reveal: bool
    cancel: threading.Event | None
    observe: Observe
    profiles: Callable[[list[str]], Scan[Profile]]  # of some threads, and of enough others to judge them against

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._replayer.close()

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self.source, self.options, self.cancel)

    def plan(self, thread_id: str, finding: Finding | None) -> Plan:
        return self._prepare(thread_id, finding)[0]

    def replay(self, thread_id: str, finding: Finding | None, on_plan: Callable[[Plan], None] | None) -> ReplayResult:
        plan, population = self._prepare(thread_id, finding)
        if on_plan:
            on_plan(plan)
        return self._run(plan, population)

    def plan_many(self, finding: Finding, healthy: int, limit: int | None) -> BatchPlan:
        return self._prepare_many(finding, healthy, limit)[0]

    def verify(
        self,
        finding: Finding,
        healthy: int,
        limit: int | None,
        progress: Progress | None,
        on_plan: Callable[[BatchPlan], None] | None,
    ) -> list[ReplayResult]:
        batch, population = self._prepare_many(finding, healthy, limit)
        if on_plan:
            on_plan(batch)
        results = []
        for plan in batch.plans:
            try:
                results.append(self._run(plan, population, was_healthy=plan.fault is None))
            except (SourceError, GraphError) as error:  # a thread that hangs or crashes costs only itself
                is_codes_doing = isinstance(error, GraphError)
                failed = ReplayResult(plan.thread_id, "inconclusive", str(error), None, was_healthy=plan.fault is None)
                results.append(replace(failed, _is_objection=is_codes_doing))
            if progress:
                progress(len(results), len(batch.plans))
        for thread, why in batch.skipped.items():
            results.append(ReplayResult(thread, "inconclusive", why, None, was_healthy=thread not in finding.threads))
        return sorted(results, key=lambda result: result.was_healthy)

    def _repair(self, fault: Occurrence | None) -> Repair | None:
        return checks.in_use(self.settings)[fault.check].repair(fault) if fault else None

    def _prepare(self, thread_id: str, finding: Finding | None) -> tuple[Plan, Population]:
        history = load_history(self.source, thread_id)
        # From this very history, in case a writer has added to the thread since the scan.
        profiles = list({**self.profiles([thread_id]).results, history.thread_id: self.observe(history)}.values())
        fault = occurrence_of(finding, history.thread_id)
        if fault is None or self.options.key:
            facts = self._replayer.facts(history)
            fault = choose_fault(history.thread_id, profiles, self.settings, self.contract, *facts, self.options)
        population = checks.judge(profiles, self.settings, None, self.contract)
        return self._replayer.plan(history, fault, self._repair(fault)), population

    def _prepare_many(self, finding: Finding, healthy: int, limit: int | None) -> tuple[BatchPlan, Population]:
        if not finding.threads:
            raise ConfigError(self._how_to_test(finding))
        if self.options.checkpoint:
            raise ConfigError("A checkpoint belongs to one thread. Leave it out, or replay that thread alone.")
        if healthy < 0 or (limit is not None and limit < 1):
            raise ConfigError("`limit` must be 1 or more, and `healthy` 0 or more.")
        faults = dict(zip(finding.threads[:limit], finding.occurrences, strict=False))
        result = conclude(self.source.label, self.profiles(list(faults)), self.settings, None, self.contract)
        population = result._population
        peers = [thread for thread in result.healthy_peers(finding.threads[0]) if thread not in finding.threads]
        example = finding.occurrences[0]
        elsewhere = msgspec.structs.replace(example, place=None, failed=None, from_checkpoint=None, from_turn=None)
        plans, skipped = [], {}
        for thread in (*faults, *_most_varied(peers, population, healthy)):
            try:
                history, fault = load_history(self.source, thread), faults.get(thread, elsewhere)
                plans.append(self._replayer.plan(history, fault, self._repair(fault), is_healthy=thread not in faults))
            except SourceError as error:
                skipped[thread] = str(error)
        cautions = []
        if self.options.input and len(faults) > 1:
            cautions.append(f"The same --input goes to each of the {count(len(faults), 'affected thread')}.")
        if healthy and not peers:
            cautions.append("There is no healthy thread of this graph, so nothing shows what else the fix changes.")
        return BatchPlan(tuple(plans), skipped, tuple(cautions)), population

    def _how_to_test(self, finding: Finding) -> str:
        code = {name for one in finding.occurrences for name in (one.reader, one.writer, one.node)}
        ran = [thread for thread, profile in self.profiles([]).results.items() if not code.isdisjoint(profile.ran)]
        example = f", such as {names(ran[:3])}" if ran else ""
        key = f"--key {finding.key}" if finding.key else "--expect"
        return f"This finding was seen only in code. Replay a thread that ran that code{example}, with {key}."

    def _run(self, plan: Plan, population: Population, *, was_healthy: bool = False) -> ReplayResult:
        options, history, fault = self.options, plan._history, plan._aim
        supplied = {} if was_healthy else msgspec.to_builtins(options.input)
        failing = history.checkpoint(fault.failed.checkpoint_id).tasks if fault and fault.failed else []
        error = next((task.error for task in failing if task.error), None)
        watched = error_type(error) if error and isinstance(plan._repair, Proceed) else None
        runs = self._replayer.run(plan, supplied=supplied, watch_error=watched)
        old_facts, new_facts = self._replayer.facts(history)
        before = runs.before and self._observed(replace(runs.before, facts=old_facts), fault)
        after = self._observed(replace(runs.after, facts=new_facts), fault)
        masker = None if self.reveal else masking.masker_for([history], [before, after], options)
        if masker:
            before, after = (
                before and masking.with_masked_errors(before, masker),
                masking.with_masked_errors(after, masker),
            )
        refined = None if was_healthy else refine_cause(fault, before or after)
        fault = refined if refined and (fault or not options.expect) else fault
        rule = self.contract.keys.get(str(fault.key)) if self.contract and fault else None
        comparison = Comparison(
            recorded=history,
            line=plan._line,
            before=before,
            after=after,
            crossed=runs.crossed,
            changes=plan._changes,
            options=options,
            fault=fault,
            repair=self._repair(fault),
            is_healthy=was_healthy,
            known=tuple(population.found.get(history.thread_id, ())),
            supplied=supplied,
            context=self._replayer.context(history),
            is_optional=not rule.required if rule else None,
            mask=masking.value_masker(masker),
        )
        decision = decide(comparison)
        text = masker.text if masker else str
        return ReplayResult(
            thread_id=history.thread_id,
            verdict=decision.verdict,
            reason=text(decision.reason),
            plan=plan,
            recorded=masker.history(history) if masker else history,
            baseline=before and masking.to_show(before, masker),
            candidate=masking.to_show(with_stale_replies(comparison), masker),
            cause=text(refined.summary) if refined else None,
            was_healthy=was_healthy,
            differences=tuple(one.masked(comparison.mask) for one in decision.differences),
            not_tested=tuple(map(text, not_tested(comparison, self._replayer.changed_files))),
            _is_objection=decision.is_objection,
        )

    def _observed(self, run: Run, fault: Occurrence | None) -> Run:
        return replace(run, observed=observed_in(run, fault, self.settings, self.contract))


def came_out_otherwise(result: ReplayResult) -> bool:
    """Whether a healthy thread was seen to change. One also fails `verify` if its changed code could not run."""
    asks_otherwise = any(one.kind == "request" and one.reason is None for one in result.differences)
    return result.fails_verify and (result.verdict == "still-failing" or asks_otherwise)


def untested_in_all(results: list[ReplayResult]) -> list[str]:
    """What none of the threads tested."""
    each = [result.not_tested for result in results if result.candidate]
    return [sentence for sentence in each[0] if all(sentence in other for other in each)] if each else []


def _most_varied(peers: list[str], population: Population, wanted: int) -> list[str]:
    """The one most like the failing thread, and then those that add most nodes and tools to what is covered."""
    chosen: list[str] = []
    covered: set[str] = set()
    for _ in range(min(wanted, len(peers))):
        left = (peer for peer in peers if peer not in chosen)
        best = max(left, key=lambda peer: len(population.profiles[peer].ran.keys() - covered)) if chosen else peers[0]
        chosen.append(best)
        covered.update(population.profiles[best].ran)
    return chosen
