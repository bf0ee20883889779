"""The half of `Investigation` that replays nothing: it opens the source, scans it and checks it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from forensics.analysis.commit import RECORDED, recorded_commit
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError
from forensics.core.model import Checkpoint, History, StatusFilter, ThreadSummary
from forensics.core.times import parse_time, parse_until
from forensics.history import load_for, load_history
from forensics.history.blobs import check_key
from forensics.history.channels import is_internal
from forensics.scan.threads import Coverage, coverage_of, find_threads, recent_configs, with_peers
from forensics.sources import open_source
from forensics.sources.rows import ThreadFilter

if TYPE_CHECKING:
    from pandas import DataFrame

    from forensics.analysis.diff import Diff
    from forensics.analysis.origin import Mention
    from forensics.diagnosis.finding import Finding
    from forensics.diagnosis.profile import Profile
    from forensics.query.answer import Answer
    from forensics.runner.facts import GraphFacts
    from forensics.scan import Job, Progress, Scan
    from forensics.scan.findings import CheckResult, Observe
    from forensics.scan.inventory import Inventory
    from forensics.scan.keys import KeySummary
    from forensics.scan.long_term import StorePage
    from forensics.scan.unusual import Unusual
    from forensics.sizes.prune.plan import PrunePlan
    from forensics.watch.timeline import Timeline

T = TypeVar("T")
When = str | date | None


class Reader:
    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        reveal: bool = False,
        settings: Settings | str | os.PathLike[str] | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        on_unread: Callable[[Mapping[str, str]], None] = lambda unread: None,
    ) -> None:
        self.settings = settings if isinstance(settings, Settings) else Settings.load(settings)
        self._source = open_source(
            source, timeout_seconds=self.settings.statement_timeout_seconds, servers=self.settings.servers
        )
        self._reveal, self._workers, self._scheduler = reveal, workers, scheduler
        self._on_unread = on_unread
        self.label = self._source.label
        self.path = self._source.path  # None for a server
        needs_key = check_key(self.label, self._source.encrypted_sample())
        self.notices: tuple[str, ...] = (*filter(None, [needs_key]), *self._source.notices)

    def __repr__(self) -> str:
        return f"Investigation({self.label!r})"

    def revision(self) -> str:
        """A cheap mark that changes whenever the source may have."""
        return self._source.revision()

    def threads(
        self,
        *,
        status: StatusFilter | None = None,
        since: When = None,
        until: When = None,
        contains: str = "",
        metadata: Mapping[str, str] | None = None,
        key: str | None = None,
        text: str | None = None,
        progress: Progress | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> list[ThreadSummary]:
        """Threads, latest first. `contains` matches the id. `key` and `text` read whole histories, so take longer.

        So does the status `ever-failed`, which adds to the `failed` threads those that went on after an error.
        `on_notice` is told of threads that these could not search, and of a format newer than we have tested.
        """
        return find_threads(
            self._source,
            ThreadFilter(contains, parse_time(since), parse_until(until), dict(metadata or {})),
            status=status,
            key=key,
            text=text,
            reveal=self._reveal,
            observer=lambda: self._observer(None, for_graph=False),
            scan=lambda job, thread_ids: self._scan(job, thread_ids, progress),
            on_notice=on_notice or (lambda notice: None),
        )

    def coverage(self) -> Coverage:
        """How many threads there are, and over what time. As text, it explains a filter that matches none."""
        return coverage_of(self._source)

    def store(
        self,
        *,
        namespace: str | Sequence[str] = (),
        contains: str = "",
        limit: int | None = 50,
        offset: int = 0,
        expired: bool = False,
    ) -> StorePage:
        """A page of the long-term store that this source holds. `browse_store` opens one that is kept apart."""
        from forensics.scan.long_term import browse_store

        return browse_store(
            self._source,
            namespace=namespace,
            contains=contains,
            limit=limit,
            offset=offset,
            expired=expired,
            reveal=self._reveal,
            timeout_seconds=self.settings.statement_timeout_seconds,
        )

    def history(
        self, thread_id: str, *, abridge: bool = False, needed: Callable[[History], Any] = lambda history: None
    ) -> History:
        """With `abridge`, a thread with many images or encoded files keeps only the ends of the later ones.

        Those in the value that `needed` picks from the history stay whole.
        """
        from forensics.privacy.masker import Masker

        history = load_for(self._source, thread_id, needed) if abridge else load_history(self._source, thread_id)
        return history if self._reveal else Masker.for_history(history).history(history)

    def diff(self, thread_id: str, *, from_id: str | None = None, to_id: str | None = None) -> Diff:
        """By default, the latest checkpoint against its parent."""
        from forensics.analysis.diff import diff_in

        def ends(history: History) -> tuple[Checkpoint | None, Checkpoint]:
            after = history.checkpoint(to_id) if to_id else history.latest
            return history.checkpoint(from_id) if from_id else after.parent, after

        history = self.history(thread_id, abridge=True, needed=lambda read: [c.contents() for c in ends(read) if c])
        return diff_in(history, *ends(history))

    def origin(self, thread_id: str, value: Any) -> list[Mention]:
        """Each step and writer that brought a value or a phrase into the thread, the first one first."""
        from forensics.analysis.encoded import skips_files
        from forensics.analysis.origin import find_mentions, wanted_text

        return find_mentions(self.history(thread_id, abridge=skips_files(wanted_text(value))), value)

    def check(
        self,
        *,
        graph: str | None = None,
        graph_ref: str | None = None,
        python: str | None = None,
        allow_writes: bool = False,
        contract: Contract | None = None,
        since: When = None,
        threads: Sequence[str] = (),
        progress: Progress | None = None,
        on_partial: Callable[[CheckResult], None] | None = None,
        also: Sequence[Literal["timeline", "review"]] = (),
    ) -> CheckResult:
        """Run every check. `graph` is imported in a child process, and none of its steps run.

        `graph_ref` takes the graph as it was at that git ref, such as the release that wrote the threads.
        During a long scan, `on_partial` gets the result so far a few times. Failed and recent threads come first.
        `also` names the methods that you will call next. Their work is then done in the same read.
        """
        from forensics.scan import reporting
        from forensics.scan.findings import conclude

        threads = [threads] if isinstance(threads, str) else threads
        facts = self._facts(graph, graph_ref, python, allow_writes, next(iter(threads), None))
        start, only = parse_time(since), list(threads) or None
        if start:
            only = [t.thread_id for t in self.threads(since=start) if only is None or t.thread_id in only]

        def judge(scanned: Scan[Profile]) -> CheckResult:
            return conclude(self.label, scanned, self.settings, facts, contract, only, start)

        report = on_partial and reporting(judge, on_partial)
        jobs = [self._job_of(method) for method in also]
        result = judge(
            self._profiles(only, contract, progress, threads, report, for_graph=facts is not None, also=jobs)
        )
        self._on_unread(result.skipped)
        return result

    def timeline(self, checked: CheckResult | None = None, *, progress: Progress | None = None) -> Timeline:
        """Findings over time, with `trend` and `rollout`. `checked` covers every thread; by default it is new."""
        from forensics.watch.timeline import Timeline

        checked = checked or self.check(progress=progress, also=["timeline"])
        activity = self._scan(self._job_of("timeline"), None, progress, as_of=checked._scan)
        return Timeline(checked, activity, self._source, self._observer(None))

    def unusual(self, thread_id: str, checked: CheckResult | None = None) -> Unusual:
        """How a thread differs from the latest others of its graph. `checked` covers it; by default it is new."""
        from forensics.scan.unusual import ReadTraits, find_unusual

        scan = partial(self._scan, ReadTraits(), progress=None, needed=[thread_id])
        return find_unusual(thread_id, checked or self.check(threads=[thread_id]), scan)

    def keys(
        self, *, progress: Progress | None = None, on_notice: Callable[[str], None] | None = None
    ) -> list[KeySummary]:
        """For each key: who supplies it, and which threads lack it. `on_notice` is told what could not be read."""
        from forensics.scan.keys import summarise_checked

        return summarise_checked(self.check(progress=progress), on_notice or (lambda notice: None))

    def suggest_contract(self, *, progress: Progress | None = None) -> Contract:
        """A starting contract, from what is usual among the threads."""
        from forensics.scan.keys import contract_from_threads

        return contract_from_threads(self.check(progress=progress)._population)

    def inventory(
        self, graph: str, *, python: str | None = None, allow_writes: bool = False, progress: Progress | None = None
    ) -> Inventory:
        """What the graph's code reads and writes, and whether the threads now paused would survive it."""
        from forensics import checks
        from forensics.scan.inventory import take_inventory

        facts = self._describe(graph, python, None, allow_writes)
        profiles = list(self._profiles(None, None, progress).results.values())
        return take_inventory(facts, checks.judge(profiles, self.settings, facts))

    def query(self, sql: str, *, progress: Progress | None = None, **filters: Any) -> DataFrame:
        """Run SQL, or a ready question by its name, over the threads that pass the `filters` of `threads`.

        Values are masked, even with `reveal`. The frame's `attrs["notices"]` says what the tables lack.
        """
        return self.answer(sql, progress=progress, **filters).frame()

    def answer(
        self, sql: str, *, most_rows: int | None = None, progress: Progress | None = None, **filters: Any
    ) -> Answer:
        """As `query`, before the result has become a frame."""
        from forensics.query.process import ask
        from forensics.query.tables import Tables

        notices: list[str] = []
        only = None
        if any(filters.values()):
            only = [t.thread_id for t in self.threads(progress=progress, on_notice=notices.append, **filters)]
        scan = partial(self._scan, thread_ids=only, progress=progress)
        check = partial(self.check, threads=only or (), progress=progress)
        return ask(sql, Tables(self._source, self.settings, only, scan, check, notices), most_rows)

    def plan_prune(
        self,
        *,
        keep: int | None = None,
        older_than: When = None,
        include_errors: bool = False,
        graph: str | None = None,
        graph_ref: str | None = None,
        python: str | None = None,
        allow_writes: bool = False,
        contract: Contract | None = None,
        progress: Progress | None = None,
    ) -> PrunePlan:
        """What can be deleted safely, with a script that does it. This deletes nothing.

        Threads stay whole if `check`, with the same graph and contract, finds an error in them.
        """
        from forensics.scan.findings import conclude
        from forensics.sizes.prune.plan import plan_prune

        facts = self._facts(graph, graph_ref, python, allow_writes)
        observe = self._observer(contract, for_graph=facts is not None)
        scan = partial(self._scan, thread_ids=None, progress=progress)
        judge = partial(conclude, self.label, settings=self.settings, facts=facts, contract=contract)
        return plan_prune(self._source, observe, scan, judge, keep, older_than, include_errors)

    def disk_usage(self) -> dict[str, int] | None:
        """Stored bytes by field, with "" for bookkeeping, added up inside a Postgres server. None for a file."""
        sizes = self._source.field_sizes()
        if sizes is None:
            return None
        fields = {key: size for key, size in sizes.items() if key and not is_internal(key)}
        return {**fields, "": sum(sizes.values()) - sum(fields.values())}

    def _git_ref(self, ref: str | None, thread_id: str | None = None, finding: Finding | None = None) -> str | None:
        """`recorded` is the commit in the metadata of the thread, else of the finding's latest, else of the latest."""
        if ref != RECORDED:
            return ref
        faults = [o for o in (finding.occurrences if finding else ()) if o.place and thread_id in (None, o.thread_id)]
        thread_id = thread_id or (faults[0].thread_id if faults else next((t.thread_id for t in self.threads()), None))
        if thread_id is None:
            raise ConfigError(f"{self.label} has no threads, so it names no commit. Give a git ref.")
        began = faults[0].place if faults else None
        history = load_history(self._source, thread_id)
        return recorded_commit(history, self.settings.release_keys, began.checkpoint_id if began else None)

    def _observer(self, contract: Contract | None, *, for_graph: bool = True) -> Observe:
        from forensics.scan.findings import Observe
        from forensics.sources.packet import PacketSource

        packet_finding = self._source.finding if isinstance(self._source, PacketSource) else None
        return replace(Observe.under(self.settings, contract), packet_finding=packet_finding, for_graph=for_graph)

    def _activities(self, thread_ids: Sequence[str]) -> Mapping[str, Any]:
        """Of a few threads that a check has just put in the index, so that more processes would not pay."""
        from forensics.scan import scan

        return scan(self._source, self._job_of("timeline"), thread_ids=thread_ids, workers=1).results

    def _job_of(self, method: Literal["timeline", "review"]) -> Job[Any]:
        if method == "timeline":
            from forensics.watch.activity import ReadActivity

            return ReadActivity(self.settings.user_keys)
        from forensics.sizes.measure import Measure
        from forensics.sizes.prune.stores import store_of

        return Measure(self.settings, store_of(self._source))

    def _facts(
        self, graph: str | None, ref: str | None, python: str | None, allow_writes: bool, thread_id: str | None = None
    ) -> GraphFacts | None:
        if ref and not graph:
            raise ConfigError("--graph-ref needs --graph, to name the code to take from that ref.")
        return self._describe(graph, python, self._git_ref(ref, thread_id), allow_writes) if graph else None

    def _describe(self, graph: str, python: str | None, git_ref: str | None, allow_writes: bool) -> GraphFacts:
        from forensics.replay.from_settings import graph_to_read
        from forensics.runner import describe

        return describe(
            graph_to_read(graph, python, git_ref, self.settings),
            protect=self.path,
            allow_writes=allow_writes,
            configs=lambda: recent_configs(self._source),
        )

    def _scan(
        self,
        job: Job[T],
        thread_ids: Sequence[str] | None,
        progress: Progress | None,
        on_partial: Callable[[Scan[T]], None] | None = None,
        needed: Sequence[str] | None = None,
        also: Sequence[Job[Any]] = (),
        as_of: Scan[Profile] | None = None,
    ) -> Scan[T]:
        """If `needed` is given, the other threads are only there for comparison, and may go unread."""
        from forensics.scan import scan

        scanned = scan(
            self._source,
            job,
            thread_ids=thread_ids,
            progress=progress,
            on_partial=on_partial,
            workers=self._workers,
            scheduler=self._scheduler,
            also=also,
            as_of=as_of.versions if as_of else None,
        )
        unread = scanned.skipped.keys() if needed is None else scanned.skipped.keys() & needed
        ignored = self.settings.ignores_thread
        self._on_unread({thread: scanned.skipped[thread] for thread in sorted(unread) if not ignored(thread)})
        return scanned

    def _profiles(
        self,
        only: list[str] | None,
        contract: Contract | None,
        progress: Progress | None,
        must_exist: Sequence[str] = (),
        on_partial: Callable[[Scan[Profile]], None] | None = None,
        *,
        for_graph: bool = True,
        also: Sequence[Job[Any]] = (),
    ) -> Scan[Profile]:
        """Those of the threads in `only`, and enough others to judge them against."""
        chosen = None if only is None else with_peers(self._source, only, must_exist)
        return self._scan(self._observer(contract, for_graph=for_graph), chosen, progress, on_partial, only, also)
