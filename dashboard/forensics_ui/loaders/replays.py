"""Plans and replays. A replay belongs to the session that started it."""

from dataclasses import dataclass
from datetime import UTC, datetime

import streamlit as st

from forensics.checks.finding import Finding
from forensics.errors import ConfigError
from forensics.replay import ReplayResult
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import Job, jobs
from forensics_ui.loaders.snapshot import Snapshot


@dataclass(frozen=True)
class Request:
    thread_id: str
    finding: Finding | None
    options: ReplayOptions
    whole_finding: bool = False
    limit: int | None = None
    healthy: int = 3

    @property
    def subject(self) -> tuple[str | None, str | None]:
        return None if self.whole_finding else self.thread_id, self.finding.id if self.finding else None


@dataclass(frozen=True)
class Replay:
    request: Request
    job: Job[list[ReplayResult]]
    started_at: datetime


def plan(source: Snapshot, request: Request) -> Job[Plan]:
    _require_permission()
    against, investigation = scans.standard(source), source.masked
    what = ("plan", request.thread_id, request.finding and request.finding.id, repr(request.options), against)

    def work(_: Job[Plan]) -> Plan:
        contract = against.contract()
        return investigation.plan(request.thread_id, request.options, finding=request.finding, contract=contract)

    return scans.ask(source, what, work, reads_code=True)


def plan_again(failed: Job[Plan]) -> None:
    jobs().forget(lambda _, job: job is failed)


def start(source: Snapshot, request: Request, shown: Plan) -> None:
    _require_permission()
    against, investigation, shared_jobs = scans.standard(source), source.investigation, jobs()

    def hold_to_plan(fresh: Plan) -> None:
        """The code may have been edited since the plan was read."""
        if fresh.live_tools.keys() - shown.live_tools.keys():
            shared_jobs.forget(lambda _, job: job.value is shown)
            raise ConfigError("The code has changed, and more tools would now really run. Read the new plan first.")

    def work(job: Job[list[ReplayResult]]) -> list[ReplayResult]:
        finding, options, contract = request.finding, request.options, against.contract()
        if finding and request.whole_finding:
            hold_to_plan(investigation.plan(request.thread_id, options, finding=finding, contract=contract))
            return investigation.verify(
                finding,
                options,
                healthy=request.healthy,
                limit=request.limit,
                contract=contract,
                progress=job.report,
                cancel=job.cancel,
            )
        return [
            investigation.replay(
                request.thread_id, options, finding=finding, contract=contract, cancel=job.cancel, on_plan=hold_to_plan
            )
        ]

    kept: dict[object, Replay] = st.session_state.setdefault("replays", {})
    key = (source.name, source.reveal, request.subject)
    kept.pop(key, None)
    kept[key] = Replay(request, Job(work), datetime.now(UTC))
    for old in list(kept)[:-4]:  # each holds three histories for every thread
        kept.pop(old).job.cancel.set()


def last(source: Snapshot, request: Request) -> Replay | None:
    """The latest replay of the same thread or finding, whatever its options were."""
    return st.session_state.get("replays", {}).get((source.name, source.reveal, request.subject))


def _require_permission() -> None:
    if not catalogue().start.may_replay:
        raise ConfigError("Replay is off on this shared server. Its operator can start it with --allow-replay.")
