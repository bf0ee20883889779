"""Plans and replays. A replay belongs to the session that started it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from forensics.checks.finding import Finding
from forensics.errors import ConfigError, SourceError
from forensics.replay import ReplayResult
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan
from forensics.wording import names
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import Job, jobs
from forensics_ui.loaders.snapshot import Snapshot


@dataclass(frozen=True)
class Request:
    thread_id: str
    finding: Finding | None = field(compare=False)  # it gains threads as more are checked, and is still the same
    options: ReplayOptions
    against: scans.Standard
    whole_finding: bool = False
    limit: int | None = None
    healthy: int = 3

    @property
    def subject(self) -> tuple[str | None, str | None]:
        return None if self.whole_finding else self.thread_id, self.finding.id if self.finding else None

    @property
    def thread_ids(self) -> tuple[str, ...]:
        """The threads whose fault is judged. Healthy ones are chosen when the run starts."""
        if self.finding and self.whole_finding:
            return self.finding.threads[: self.limit]
        return (self.thread_id,)


@dataclass(frozen=True)
class Plans:
    made: list[Plan]  # never empty, and in the order of the request's threads
    impossible: dict[str, str]  # threads that cannot be replayed, and why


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
        files = {run.facts.file for run in runs} | {code.file for run in runs for code in run.facts.code}
        if edited := sorted(Path(file).name for file in files if _edited_since(Path(file), self.started_at)):
            return f"The last verdict is for the code as it was before an edit to {names(edited)}. Run again."
        return None


def _edited_since(file: Path, when: datetime) -> bool:
    try:
        modified = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    except OSError:  # a git baseline's files are gone once it has run
        return False
    return when < modified <= datetime.now(UTC)  # a time in the future is another machine's clock, and no edit


def plan(source: Snapshot, request: Request) -> Job[Plans]:
    """A plan for each thread, because a tool that failed in only one of them really runs there."""
    _require_permission()
    investigation = source.masked

    def work(job: Job[Plans]) -> Plans:
        contract = request.against.contract()
        made: list[Plan] = []
        impossible = {}
        for done, thread_id in enumerate(request.thread_ids):
            if request.whole_finding:
                job.report(done, len(request.thread_ids))
            try:
                made.append(investigation.plan(thread_id, request.options, finding=request.finding, contract=contract))
            except SourceError as error:
                if not made:  # the first thread's fault also decides which tools run in the healthy ones
                    raise
                impossible[thread_id] = str(error)
        return Plans(made, impossible)

    what = ("plan", request.subject, request.thread_ids, repr(request.options), request.against)
    job = scans.ask(source, what, work, reads_code=True)
    # Planning many threads is slow, and each change to the form would otherwise leave one more at work.
    earlier = st.session_state.get("planning")
    if earlier and earlier is not job and earlier.running:
        jobs().abandon(earlier)
    st.session_state["planning"] = job
    return job


def plan_again(failed: Job[Plans]) -> None:
    jobs().abandon(failed)


def start(source: Snapshot, request: Request, shown: Plans) -> None:
    _require_permission()
    investigation, shared_jobs = source.investigation, jobs()

    def hold_to_plan(fresh: Plan) -> None:
        """The code may have been edited since the plan was read."""
        if fresh.live_tools.keys() - shown.made[0].live_tools.keys():
            shared_jobs.forget(lambda _, job: job.value is shown)
            raise ConfigError("The code has changed, and more tools would now really run. Read the new plan first.")

    def work(job: Job[list[ReplayResult]]) -> list[ReplayResult]:
        finding, options, contract = request.finding, request.options, request.against.contract()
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
