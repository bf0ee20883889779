"""The verdict on each thread, with the one review and approval that cover them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from forensics.core.model import History
from forensics.core.wording import names
from forensics.replay import masking
from forensics.replay.changes import Line
from forensics.replay.plan import Plan, placeholders_in_words
from forensics.replay.run import Run
from forensics.rerun.caps import with_caps
from forensics.rerun.judge import Trial
from forensics.rerun.pins import pins_of
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.gates import Decision, Verdict
from forensics.verdict.review import ReviewItem, approval_of, fold
from forensics.verdict.stops import describe_stop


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
    approval: str | None = None  # the digest of the review. In `verify`, of all the threads' together
    _to_review: tuple[Difference, ...] = field(default=(), repr=False)
    _once_approved: Decision | None = field(default=None, repr=False)
    _pins: dict[str, Any] = field(
        default_factory=dict, repr=False
    )  # the options with which a test demands this outcome
    _is_objection: bool = field(default=True, repr=False)

    @property
    def ok(self) -> bool:
        return self.verdict in ("confirmed", "passes")

    @property
    def fails_verify(self) -> bool:
        """A healthy thread that could not be replayed proves nothing, and is no evidence against the fix either."""
        return not self.ok and (self._is_objection or not self.was_healthy)

    @property
    def review(self) -> tuple[ReviewItem, ...]:
        return review_of([self])

    def approved(self, digest: str) -> "ReplayResult":
        """The result once the user has approved that digest. It is unchanged unless that is its own `approval`."""
        if self.verdict != "needs-review" or self._once_approved is None:
            return self
        if digest.strip().lower() != self.approval:
            return replace(self, reason=f"{self.reason} The approval that was given is for another outcome.")
        return replace(self, verdict=self._once_approved.verdict, reason=self._once_approved.reason)


def review_of(results: Sequence[ReplayResult]) -> tuple[ReviewItem, ...]:
    return fold({result.thread_id: result._to_review for result in results})


def approval_in(results: Sequence[ReplayResult]) -> str | None:
    return next((result.approval for result in results), None)


def verdict_of(results: Sequence[ReplayResult]) -> Verdict:
    """The one word for a whole `verify`: the worst of those that count."""
    counted = {result.verdict for result in results if result.fails_verify or not result.was_healthy}
    worst_first: tuple[Verdict, ...] = ("still-failing", "not-reproduced", "inconclusive", "needs-review")
    otherwise: Verdict = "passes" if counted == {"passes"} else "confirmed"
    return next((verdict for verdict in worst_first if verdict in counted), otherwise)


def results_of(trials: Sequence[Trial], unreplayed: Sequence[ReplayResult] = ()) -> list[ReplayResult]:
    """An approval is offered only when no thread is held up at a gate, since it could not change the answer."""
    ran = frozenset[Line]().union(*(trial.c.after.lines for trial in trials))
    trials = with_caps(trials, ran)
    differences = {trial: trial.differences(ran) for trial in trials}
    items = {trial: trial.to_review(differences[trial]) for trial in trials}
    results = [*(_result(trial, differences[trial], items[trial], ran) for trial in trials), *unreplayed]
    if not trials or any(result.fails_verify and result.verdict != "needs-review" for result in results):
        return results
    open_items = {trial.plan.thread_id: items[trial] for trial in trials if trial.decision is None}
    approval, given = approval_of(open_items, trials[0].c.changes.mark), trials[0].options.approve
    results = [replace(result, approval=approval) for result in results]
    return [result.approved(given) for result in results] if given else results


def _result(trial: Trial, differences: list[Difference], items: list[Difference], ran: frozenset[Line]) -> ReplayResult:
    c, masker = trial.c, trial.compared.secrets.masker
    passed = _passed(trial, bool(items))
    decision = trial.decision or (
        Decision("needs-review", f"{trial.summary()} The differences need your review.".strip()) if items else passed
    )
    masked = {id(one): one.masked(c.mask) for one in differences}
    history = trial.plan._history
    return ReplayResult(
        thread_id=history.thread_id,
        verdict=decision.verdict,
        reason=c.mask(decision.reason),
        plan=trial.plan,
        recorded=masker.history(history) if masker else history,
        baseline=c.before and masking.to_show(c.before, masker),
        candidate=masking.to_show(_with_stale_replies(c), masker),
        cause=c.mask(trial.refined.summary) if trial.refined else None,
        was_healthy=trial.is_healthy,
        differences=tuple(masked.values()),
        not_tested=tuple(map(c.mask, not_tested(c, ran) + placeholders_in_words([trial.plan._sides]))),
        _to_review=tuple(masked[id(one)] for one in items),
        _once_approved=replace(passed, reason=c.mask(passed.reason)),
        _pins=pins_of(c) if trial.shows_the_fix and not trial.decision else {},
        _is_objection=decision.verdict != "inconclusive" or c.ran_changed_code,
    )


def _passed(trial: Trial, was_reviewed: bool) -> Decision:
    approved = "You approved every difference." if was_reviewed else ""
    verdict: Verdict = "confirmed" if trial.c.old and trial.shows_the_fix else "passes"
    return Decision(verdict, f"{trial.summary()} {approved}".strip() or _as_it_was(trial))


def _as_it_was(trial: Trial) -> str:
    keys = [one.key for one in trial.c.differences if one.kind == "write"]
    return f"It comes out the same, apart from {names(keys)}." if keys else "It comes out the same."


def _with_stale_replies(c: Comparison) -> Run:
    """The new run, in which each reply that was recorded for another request says so."""
    steps = filter(c.got_stale_reply, c.new.steps.values())
    stale = {id(prompt) for step in steps for prompt in step.prompts if prompt.reply in ("recorded", "inferred")}
    prompts = (replace(prompt, reply="stale") if id(prompt) in stale else prompt for prompt in c.after.prompts)
    return replace(c.after, prompts=tuple(prompts))


def not_tested(c: Comparison, ran: frozenset[Line]) -> list[str]:
    """What the runs did not show, in whole sentences."""
    said, steps = c.changes.untested_release, c.new.steps.values()
    if unrun := c.changes.unrun(ran):
        said.append(f"This changed code never ran: {c.changes.describe(unrun)}.")
    if asked := [step.run.node for step in steps if c.got_stale_reply(step)]:
        said.append(f"The request to the model changed in {names(asked)}. It got its old reply, to carry the run on.")
    served = {step.actor: step.run.outside for step in steps if step.run.outside and step.served_names}
    for need in dict.fromkeys(served.values()):
        actors = names(actor for actor in served if served[actor] == need)
        said.append(f"{actors} gave recorded output, for want of {need}.")
    said += [f"The run stopped because {describe_stop(stop)}." for stop in c.new.stops if stop.kind != "store"]
    return list(dict.fromkeys(said))
