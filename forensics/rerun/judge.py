"""Gathers the evidence on one thread, takes it through the gates, and lists what is left to review."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.model import START
from forensics.core.wording import names
from forensics.diagnosis.finding import Occurrence
from forensics.replay.changes import Line
from forensics.replay.live import keys_of, nodes_of
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan, skips_steps
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run
from forensics.rerun.compare import Compared, compare
from forensics.rerun.fault import is_touched, refine_cause
from forensics.rerun.sightings import fault_in, new_finding, observed_in
from forensics.verdict import evidence, expectations, review
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.evidence import Sighting
from forensics.verdict.forms import ABSENT
from forensics.verdict.gates import Decision, Evidence, closed_gate, new_code_is_sound
from forensics.verdict.trace import Trace


@dataclass(frozen=True)
class Rules:
    settings: Settings
    contract: Contract | None


def try_thread(
    replayer: Replayer, plan: Plan, known: list[Occurrence], rules: Rules, *, is_healthy: bool, reveal: bool
) -> "Trial":
    """`known` is all that the checks found in the recorded thread."""
    supplied = {} if is_healthy else replayer.options.input_for(plan.thread_id)
    key = plan._aim.key if plan._aim and not supplied else None
    compared = compare(replayer, plan, {"input": supplied}, key=key, reveal=reveal)
    c = compared.comparison

    def observed(run: Run, facts: object) -> Run:
        run = replace(run, facts=facts)  # type: ignore[arg-type]
        return replace(run, observed=observed_in(run, plan.fault, rules.settings, rules.contract))

    old_facts, new_facts = replayer.facts(plan._history)
    c = replace(c, before=c.before and observed(c.before, old_facts), after=observed(c.after, new_facts))
    return Trial(plan, replace(compared, comparison=c), replayer.options, rules, known, is_healthy)


@dataclass(frozen=True, eq=False)
class Trial:
    """One thread's runs. A healthy thread is there only to catch a regression: the fault is in others."""

    plan: Plan
    compared: Compared
    options: ReplayOptions
    rules: Rules
    known: list[Occurrence]
    is_healthy: bool

    @property
    def c(self) -> Comparison:
        return self.compared.comparison

    @property
    def shows_the_fix(self) -> bool:
        """Whether it counts for the fix if it passes."""
        return not self.is_healthy

    @cached_property
    def refined(self) -> Occurrence | None:
        """The fault as the probes saw it. One that only they saw counts if the change has to do with it."""
        if self.is_healthy or self.options.finding:
            return None
        found = refine_cause(self.plan.fault, self.c.before or self.c.after)
        if found is None or self.plan.fault or found.cause == "save":
            return found
        is_meant = is_touched(found, self.c.changes) or not (self.c.differences or self.options.expect)
        return found if is_meant else None

    @property
    def fault(self) -> Occurrence | None:
        return self.refined or self.plan.fault

    @cached_property
    def decision(self) -> Decision | None:
        """That of the first gate that is closed, or None if the thread goes on to the review."""
        if not self.is_healthy:
            return closed_gate(self.evidence)
        if (departure := self.evidence.departure) and not self.c.differences:
            return Decision("inconclusive", f"In the baseline, {departure}.")
        return new_code_is_sound(self.evidence)

    @cached_property
    def evidence(self) -> Evidence:
        c, fault = self.c, self.fault
        place = (fault.failed or fault.place) if fault else None
        fault_before = self._fault_in(c.old, c.before) if c.old and c.before else None
        departure = self._departure(place.turn if place else None)
        return Evidence(
            has_baseline=c.old is not None,
            has_fault=fault is not None and fault.thread_id is not None,
            has_expectations=bool(self._expect),
            departure=departure or (evidence.goes_further(c, c.old) if c.old and fault and not fault_before else None),
            old_is_hindered=evidence.is_hindered(c) or skips_steps(self.plan._line),
            fault_before=fault_before,
            missing_setup=evidence.missing_setup(c, c.new, c.after),
            trouble=self._trouble(),
            stand_in=evidence.stand_in(c, nodes_of(fault)),
            unreached=self._unreached(),
            differs=bool(c.differences) or (c.old is None and self._is_set_up_otherwise()),
            is_all_recorded=keys_of(fault).isdisjoint(c.recorded.rebuilt_keys) and not evidence.departure(c),
            is_same_code=c.changes.is_same_code and not self._supplied,
        )

    def _unreached(self) -> str | None:
        c, fault = self.c, self.fault
        if fault is None or fault.failed is None:
            return evidence.unreached(c, None)
        return evidence.unreached(c, fault.failed.checkpoint_id) or evidence.unrun_suspect(c, fault.reader)

    def _departure(self, last_turn: int | None) -> str | None:
        c = self.c
        if c.old is None or c.before is None:
            return None
        if skips_steps(self.plan._line):
            return "later runs were saved only on exit, so their inputs cannot be replayed"
        departure = evidence.departure(c, last_turn)
        return departure and (evidence.missing_setup(c, c.old, c.before) or departure)

    def _is_set_up_otherwise(self) -> bool:
        """With no baseline, a fix may lie in the config, or in code whose fault no thread shows."""
        return bool(self.options.config) or (self.fault is not None and self.fault.thread_id is None)

    def _fault_in(self, trace: Trace, run: Run) -> Sighting | None:
        fault, contract = self.fault, self.rules.contract
        if fault is None:
            return None
        rule = contract.keys.get(str(fault.key)) if contract else None
        return fault_in(
            self.c, trace, run, fault, self.rules.settings, is_optional=rule is not None and not rule.required
        )

    def _trouble(self) -> Sighting | None:
        c = self.c
        known = [*self.known, *(c.before.observed if c.before else ())]
        trouble = (
            self._fault_in(c.new, c.after)
            or evidence.new_error(c)
            or new_finding(c.after, known, self.fault)
            or expectations.unmet(c, c.new, c.after, self._expect)
        )
        return trouble and evidence.past_the_failure(c, trouble)

    @property
    def _expect(self) -> dict[str, object]:
        return {} if self.is_healthy else self.options.expect

    @property
    def _supplied(self) -> dict[str, object]:
        return {} if self.is_healthy else self.options.input_for(self.plan.thread_id)

    def differences(self, ran: Set[Line]) -> list[Difference]:
        """All that differs, and all that stood in for the real thing. `ran` are the lines that any thread ran."""
        found = [*map(self._labelled, self.c.differences), *self._notices(ran)]
        stated = expectations.stated_paths(self._expect, self.c.new, self.c.differences)
        return review.with_stated(found, [*self.options.accept, *stated])

    def _notices(self, ran: Set[Line]) -> Iterator[Difference]:
        c = self.c
        yield from review.notices(c, c.changes.describe(c.changes.unrun(ran)))
        if self._may_stop_short:
            yield review.short_of_the_fault(c)
        if self.compared.is_pure_delivery and not self.is_healthy:
            yield from review.still_fails(c)

    @cached_property
    def _may_stop_short(self) -> bool:
        return self.c.old is None and evidence.may_stop_short(self.c, keys_of(self.fault))

    def _labelled(self, one: Difference) -> Difference:
        is_input = one.kind == "write" and one.node == START
        if one.key in self._supplied and (is_input or one.after == self._supplied[one.key]):
            return replace(one, reason="stated")
        is_lost_key = one.kind == "write" and one.before is ABSENT and one.key in keys_of(self.plan._aim)
        return replace(one, reason="restored") if is_lost_key and (is_input or self.compared.is_pure_delivery) else one

    def to_review(self, differences: list[Difference]) -> list[Difference]:
        left = [one for one in differences if one.reason != "stated"]
        if self.options.strict:
            return left
        if self.c.old is None:
            return [one for one in left if not review.is_unjudged(self.c, one, keys_of(self.plan._aim))]
        if self.compared.is_pure_delivery:  # which says nothing about code that did not run
            return [one for one in left if one.kind == "stop" or one.path == review.SERVED_BLINDLY]
        return left

    def summary(self) -> str:
        """What the gates found, in sentences, for a thread that has passed them."""
        if self.is_healthy:
            return "It comes out otherwise." if self.c.differences and not self.compared.is_pure_delivery else ""
        said = [self._about_the_fault()]
        if self.c.new.errors:
            turn, error = max(self.c.new.errors.items())
            said.append(f"But turn {turn} still raises {evidence.error_text(self.c, error)}, as it did before.")
        if self._expect:
            said.append(f"It ends as expected in {names(self._expect)}.")
        if self.compared.is_pure_delivery and self.fault:
            said.append(f"`{self.fault.key}` now arrives, and given it, the old code does just what the new code does.")
        if any(step.got_reply("given") for step in self.c.new.steps.values()):
            said.append("Some model replies were live or given, and not recorded.")
        if self.c.old is None:
            said.append("No baseline was given, so old code was not shown to fail.")
        return " ".join(said)

    def _about_the_fault(self) -> str:
        if before := self.evidence.fault_before:
            return f"In the baseline, {before.reason}. In the candidate, {self._what_became_of_it()}."
        if self._may_stop_short:
            return "The candidate was stopped in the task that failed, perhaps before the fault."
        if self.fault and self.c.old is None:
            return f"The candidate does not show the `{self.fault.check}` fault."
        if self.fault:
            return f"One replay cannot show this `{self.fault.check}` fault, so only you can say that it is fixed."
        return "No fault was tested, so only you can say what was wrong."

    def _what_became_of_it(self) -> str:
        if any(one.kind == "handled" and one.before is ABSENT for one in self.c.differences):
            return "an error is still raised, and is caught"
        if evidence.stopped_where_it_failed(self.c) and not self.compared.is_pure_delivery:
            return "that does not happen as far as the task ran, but it did not run to its end"
        return "that is gone"
