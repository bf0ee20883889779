"""Questions about a whole source. Each is a background job, keyed on the revision that it was asked of."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import streamlit as st

from forensics.checks.finding import Finding, Occurrence
from forensics.contract import Contract, KeyRule
from forensics.model import History, ThreadSummary
from forensics.replay.options import ReplayOptions
from forensics.report.packet import Packet
from forensics.report.review import Review
from forensics.scan.findings import CheckResult
from forensics.scan.inventory import Inventory
from forensics.scan.keys import KeySummary
from forensics.wording import count
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import Job, Question, jobs
from forensics_ui.loaders.snapshot import Snapshot

T = TypeVar("T")


@dataclass(frozen=True)
class Standard:
    """What the threads are checked against, besides one another."""

    graph: str | None = None
    python: str | None = None
    contract_file: str | None = None
    required: tuple[str, ...] = ()

    def in_words(self) -> str:
        """Files go by their names alone, since a shared server keeps its paths to itself."""
        parts = []
        if self.graph:
            parts.append(f"{Path(self.graph).name} as it is now")
        if self.contract_file:
            parts.append(Path(self.contract_file).name)
        if self.required:
            parts.append(count(len(self.required), "required key"))
        return ", ".join(parts)

    def contract(self) -> Contract | None:
        if not self.contract_file:
            return Contract.requiring(self.required) if self.required else None
        loaded = Contract.load(self.contract_file)
        typed = {key: replace(loaded.keys.get(key, KeyRule()), required=True) for key in self.required}
        return replace(loaded, keys=loaded.keys | typed)


def standard(source: Snapshot) -> Standard:
    """The old code wrote the threads, so it is the one that explains them."""
    start = catalogue().start
    given = Standard(start.baseline or start.graph, start.python, start.contract)
    if catalogue().holds_samples(source.name) and start.sources and source.name != catalogue().names[0]:
        given = Standard()  # the operator's graph is about their own sources
    return st.session_state.get("standards", {}).get(source.name, given)


def set_standard(source: Snapshot, chosen: Standard) -> None:
    st.session_state.setdefault("standards", {})[source.name] = chosen
    jobs().forget(lambda key, _: key.source == source.name and key.reads_code)


def ask(source: Snapshot, what: Hashable, work: Callable[[Job[T]], T], *, reads_code: bool = False) -> Job[T]:
    job = jobs().start(Question(source.name, source.revision, what, reads_code), work)
    st.session_state["asked"] = [one for one in st.session_state.get("asked", []) if one.running and one is not job]
    st.session_state["asked"].append(job)
    return job


def is_busy() -> bool:
    """Whether this session still waits for an answer. Following a source meanwhile would never let one arrive."""
    return any(job.running for job in st.session_state.get("asked", []))


def checks(source: Snapshot, history: History | None = None) -> Job[CheckResult]:
    """For one thread, the whole scan serves if it is done. Otherwise that thread is checked alone, which is quick."""
    against, investigation = standard(source), source.masked
    reads_code = bool(against.graph or against.contract_file)
    whole = jobs().find(Question(source.name, source.revision, ("checks", against, None), reads_code))
    if history and whole and whole.value and _covers(source, whole.value, history):
        history = None
    thread_id = history.thread_id if history else None

    def work(job: Job[CheckResult]) -> CheckResult:
        return investigation.check(
            graph=against.graph,
            python=against.python,
            contract=against.contract(),
            threads=[thread_id] if thread_id else (),
            progress=job.report,
        )

    scope = (thread_id, len(history.checkpoints)) if history else None
    return ask(source, ("checks", against, scope), work, reads_code=reads_code)


def _covers(source: Snapshot, result: CheckResult, history: History) -> bool:
    """A thread that was skipped, or has begun or moved on since the scan, must not pass for healthy."""
    now = (history.thread_id, len(history.checkpoints), history.latest.status)
    listed = any((thread.thread_id, thread.checkpoints, thread.status) == now for thread in source.threads())
    return listed and history.thread_id not in result.skipped


def latest(source: Snapshot, what: Hashable, job: Job[T], wait: float) -> T | None:
    """The job's answer, or while it runs the one from the revision before, so that a followed page does not blink."""
    earlier: dict[Hashable, Any] = st.session_state.setdefault("earlier_answers", {})
    key = (source.name, standard(source), what)
    answer = job.result(0.05 if key in earlier else wait)
    if answer is not None:
        earlier.pop(key, None)
        earlier[key] = answer
        for old in list(earlier)[:-6]:
            del earlier[old]
    return earlier.get(key)


def findings_in(result: CheckResult, thread_id: str) -> list[tuple[Finding, Occurrence]]:
    """Worst first, and of equals the earliest."""
    found = [(f, f.occurrences[f.threads.index(thread_id)]) for f in result.findings if thread_id in f.threads]
    ranks = list(dict.fromkeys(finding.severity for finding, _ in found))
    return sorted(found, key=lambda pair: (ranks.index(pair[0].severity), getattr(pair[1].place, "checkpoint_id", "")))


def inventory(source: Snapshot, graph: str, python: str | None) -> Job[Inventory]:
    investigation = source.masked
    return ask(
        source,
        ("inventory", graph, python),
        lambda job: investigation.inventory(graph, python=python, progress=job.report),
        reads_code=True,
    )


def keys(source: Snapshot) -> Job[list[KeySummary]]:
    investigation = source.masked
    return ask(source, "keys", lambda job: investigation.keys(progress=job.report))


def review(source: Snapshot, *, since: str | None = None, until: str | None = None) -> Job[Review]:
    against, investigation = standard(source), source.masked

    def work(job: Job[Review]) -> Review:
        # Only a file can set budgets, and the review would remark on a contract that has none.
        contract = against.contract() if against.contract_file else None
        return investigation.review(since=since, until=until, contract=contract, progress=job.report)

    return ask(source, ("review", since, until, against.contract_file), work, reads_code=bool(against.contract_file))


def packet(
    source: Snapshot, thread_id: str, finding: Finding | None, shapes_only: bool, options: ReplayOptions | None
) -> Job[Packet]:
    investigation = source.masked
    return ask(
        source,
        ("packet", thread_id, finding.id if finding else None, shapes_only, repr(options)),
        lambda _: investigation.packet(thread_id, finding=finding, shapes_only=shapes_only, options=options),
        reads_code=options is not None,
    )


def search(source: Snapshot, **filters: Any) -> Job[list[ThreadSummary]]:
    what = ("search", source.reveal, repr(filters))
    return ask(source, what, lambda job: source.investigation.threads(progress=job.report, **filters))
