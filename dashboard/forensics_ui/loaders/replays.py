"""Plans and replays. A replay belongs to the session that started it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from forensics.core.errors import ConfigError
from forensics.core.wording import names
from forensics.diagnosis.finding import Finding
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import BatchPlan, Plan
from forensics.verify import ReplayResult
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.check_inputs import CheckInputs
from forensics_ui.loaders.jobs import Job, jobs
from forensics_ui.loaders.snapshot import Snapshot

AnyPlan = Plan | BatchPlan
_MOST_KEPT = 4  # replays in a session; each holds three histories for every thread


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


@dataclass(frozen=True)
class Replay:
    request: Request
    job: Job[list[ReplayResult]]
    started_at: datetime

    def why_outdated(self, request: Request) -> str | None:
        """Why its verdict says nothing about the request as it now stands."""
        if request != self.request:
            return "The last verdict is for the options as they were before. Run again for the new ones."
        runs = [run for result in self.job.value or () for run in (result.baseline, result.candidate) if run]
        files = {file for run in runs for file in run.manifest.files}
        if edited := sorted(Path(file).name for file in files if _edited_since(Path(file), self.started_at)):
            return f"The last verdict is for the code as it was before an edit to {names(edited)}. Run again."
        return None


def _edited_since(file: Path, when: datetime) -> bool:
    try:
        modified = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    except OSError:  # a git baseline's files are gone once it has run
        return False
    return when < modified <= datetime.now(UTC)  # a time in the future is another machine's clock, and no edit


def plan(source: Snapshot, request: Request) -> Job[AnyPlan]:
    _require_permission()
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
    _require_permission()
    investigation, finding, options = source.investigation, request.finding, request.options
    shared_jobs = jobs()

    def hold_to_plan(fresh: AnyPlan) -> None:
        """The code may have been edited since the plan was read."""
        if fresh.live_tools.keys() - shown.live_tools.keys():
            shared_jobs.forget(lambda _, job: job.value is shown)
            raise ConfigError("The code has changed, and more tools would now really run. Read the new plan first.")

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

    kept: dict[object, Replay] = st.session_state.setdefault("replays", {})
    key = (source.name, source.reveal, request.subject)
    kept.pop(key, None)
    kept[key] = Replay(request, Job(work), datetime.now(UTC))
    for old in list(kept)[:-_MOST_KEPT]:
        kept.pop(old).job.cancel.set()


def last(source: Snapshot, request: Request) -> Replay | None:
    """The latest replay of the same thread or finding, whatever its options were."""
    return st.session_state.get("replays", {}).get((source.name, source.reveal, request.subject))


def _require_permission() -> None:
    if not catalogue().start.may_replay:
        raise ConfigError("Replay is off on this shared server. Its operator can start it with --allow-replay.")
