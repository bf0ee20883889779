"""Plans and replays."""

from dataclasses import dataclass, field, replace

import streamlit as st

from forensics.core.errors import ConfigError
from forensics.diagnosis.finding import Finding
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import BatchPlan, Plan
from forensics.rerun.result import ReplayResult
from forensics_ui.loaders import runs, scans
from forensics_ui.loaders.check_inputs import CheckInputs
from forensics_ui.loaders.jobs import Job, jobs
from forensics_ui.loaders.snapshot import Snapshot

AnyPlan = Plan | BatchPlan


@dataclass(frozen=True)
class Request:
    thread_id: str
    finding: Finding | None = field(compare=False)  # it gains threads as more are checked, and is still the same
    options: ReplayOptions
    against: CheckInputs
    whole_finding: bool = False
    limit: int | None = None
    healthy: int = 3

    @property
    def subject(self) -> tuple[str | None, str | None]:
        """What is being verified, whatever the options: a thread and its finding, or a finding alone."""
        finding_id = self.finding.id if self.finding else None
        return (None, finding_id) if self.whole_finding else (self.thread_id, finding_id)


Replay = runs.Started[Request, list[ReplayResult]]


def why_outdated(replay: Replay, request: Request) -> str | None:
    return replay.why_outdated(request, _files_of(replay), "verdict")


def _files_of(replay: Replay) -> dict[str, str]:
    ran = [run for result in replay.job.value or () for run in (result.baseline, result.candidate) if run]
    return {file: checksum for run in ran for file, checksum in run.manifest.files.items()}


def results_of(replay: Replay) -> list[ReplayResult]:
    """They are empty until it has ended. An approval applies to the very results that were read, with no new run."""
    results = replay.job.result() or []
    return [one.approved(one.approval) if one.approval and one.approval in replay.approvals else one for one in results]


def accepted_result(source: Snapshot, request: Request) -> ReplayResult | None:
    """That of the thread's last replay, if it is confirmed or passes, and its code has not changed since."""
    replay = runs.last(source, request.subject)
    if (
        replay is None
        or replay.job.value is None
        or why_outdated(replay, replace(replay.request, options=request.options))
    ):
        return None
    return next((one for one in results_of(replay) if one.ok and one.thread_id == request.thread_id), None)


def _live(plan: AnyPlan) -> set[str]:
    plans = plan.plans if isinstance(plan, BatchPlan) else [plan]
    return {name for one in plans for name in (*one.live_tools, *one.live_code)}


def plan(source: Snapshot, request: Request) -> Job[AnyPlan]:
    runs.require_permission()
    investigation, finding, options = source.masked, request.finding, request.options

    def work(job: Job[AnyPlan]) -> AnyPlan:
        contract = request.against.contract()
        if finding and request.whole_finding:
            return investigation.plan_verify(
                finding, options, healthy=request.healthy, limit=request.limit, contract=contract, cancel=job.cancel
            )
        return investigation.plan(request.thread_id, options, finding=finding, contract=contract, cancel=job.cancel)

    what = ("plan", request.subject, request.limit, request.healthy, repr(options), request.against)
    job = scans.ask(source, what, work, reads_code=True)
    # Each change to the form asks for another plan. An old one may still be importing, or hold many histories.
    earlier = st.session_state.get("planning")
    if earlier and earlier is not job and (earlier.running or isinstance(earlier.value, BatchPlan)):
        jobs().abandon(earlier)
    st.session_state["planning"] = job
    return job


def plan_again(failed: Job[AnyPlan]) -> None:
    jobs().abandon(failed)


def start(source: Snapshot, request: Request, shown: AnyPlan) -> None:
    investigation, finding, options = source.investigation, request.finding, request.options
    shared_jobs = jobs()

    def hold_to_plan(fresh: AnyPlan) -> None:
        """The code may have been edited since the plan was read."""
        if _live(fresh) - _live(shown):
            shared_jobs.forget(lambda _, job: job.value is shown)
            raise ConfigError("The code has changed, and more of it would now really run. Read the new plan first.")

    def work(job: Job[list[ReplayResult]]) -> list[ReplayResult]:
        contract = request.against.contract()
        if finding and request.whole_finding:
            return investigation.verify(
                finding,
                options,
                healthy=request.healthy,
                limit=request.limit,
                contract=contract,
                progress=job.report,
                cancel=job.cancel,
                on_plan=hold_to_plan,
            )
        result = investigation.replay(
            request.thread_id, options, finding=finding, contract=contract, cancel=job.cancel, on_plan=hold_to_plan
        )
        return [result]

    runs.start(source, request.subject, request, work)
