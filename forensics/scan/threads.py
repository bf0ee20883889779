"""Lists a source's threads, filtered and masked."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, get_args

from forensics.config.convert import refuse_unknown
from forensics.core.errors import ForensicsError
from forensics.core.model import Status, ThreadSummary
from forensics.core.times import NEVER, show_time
from forensics.core.wording import count, names
from forensics.history import list_threads, load_history, unknown_thread
from forensics.scan import Job, Scan
from forensics.sources.rows import Source, ThreadFilter

_PEERS = 300  # recent threads that a chosen few are compared with, to tell what is usual


def find_threads(
    source: Source,
    thread_filter: ThreadFilter,
    *,
    status: Status | None,
    key: str | None,
    text: str | None,
    reveal: bool,
    observer: Callable[[], Job[Any]],
    scan: Callable[[Job[Any], list[str]], Scan[Any]],
    on_notice: Callable[[str], None] | None,
) -> list[ThreadSummary]:
    """Latest first. `key` and `text` need a `scan`, and `key` the job that `observer` makes."""
    if status is not None:
        refuse_unknown([status], get_args(Status), "The filter", "status")
    found = list_threads(source, thread_filter)
    if status is not None:
        found = [thread for thread in found if thread.status == status]
    if not reveal:  # before the metadata filter, or a masked secret could be guessed
        found = _masked(source, found)
    if thread_filter != ThreadFilter():
        found = [thread for thread in found if _within(thread, thread_filter)]
    unsure: set[str] = set()  # left out, although what could not be read may have matched
    if key:
        scanned = scan(observer(), _ids(found))
        holders = {t for t, p in scanned.results.items() if key in p.keys or any(d.key == key for d in p.dropped)}
        unsure |= {*scanned.skipped, *(t for t, p in scanned.results.items() if p.unreadable)} - holders
        found = [thread for thread in found if thread.thread_id in holders]
    if text:
        from forensics.scan.search import Mentions

        scanned = scan(Mentions(text, reveal), _ids(found))
        hits = {thread for thread, search in scanned.results.items() if search.found}
        unsure |= {*scanned.skipped, *(t for t, search in scanned.results.items() if not search.read_all)} - hits
        found = [thread for thread in found if thread.thread_id in hits]
    if unsure and on_notice:
        on_notice(
            f"{count(len(unsure), 'thread')} could not be read whole, and may match too: {names(sorted(unsure))}."
        )
    return _latest_first(found)


def with_peers(source: Source, chosen: Sequence[str], must_exist: Sequence[str] = ()) -> list[str]:
    """The chosen threads, and enough recent ones to judge them against."""
    known = source.thread_ids()
    for thread_id in set(must_exist).difference(known):
        raise unknown_thread(source, thread_id)
    if len(known) > _PEERS:
        known = source.failed_and_recent(_PEERS)[1] or _ids(_latest_first(list_threads(source, ThreadFilter())))
    return list({*chosen, *known[:_PEERS]})


def recent_configs(source: Source) -> list[dict[str, Any]]:
    """The stored metadata of the latest threads, unmasked, for a graph's factory. Each set of keys comes once."""
    threads = _latest_first(list_threads(source, ThreadFilter()))
    return list({frozenset(thread.metadata): thread.metadata for thread in threads[::-1] if thread.metadata}.values())[
        :5
    ]


@dataclass(frozen=True)
class Coverage:
    """How many threads a source has, and when the oldest and the newest were last updated."""

    label: str
    threads: int
    oldest: datetime | None
    newest: datetime | None

    def __str__(self) -> str:
        if not self.threads:
            return f"{self.label} has no threads."
        when = f", last updated from {show_time(self.oldest)} to {show_time(self.newest)} UTC" if self.newest else ""
        return f"{self.label} has {count(self.threads, 'thread')}{when}."


def coverage_of(source: Source) -> Coverage:
    threads = list_threads(source, ThreadFilter())
    times = [thread.updated_at for thread in threads if thread.updated_at]
    return Coverage(source.label, len(threads), min(times, default=None), max(times, default=None))


def _ids(threads: list[ThreadSummary]) -> list[str]:
    return [thread.thread_id for thread in threads]


def _latest_first(threads: list[ThreadSummary]) -> list[ThreadSummary]:
    return sorted(threads, key=lambda thread: (thread.updated_at or NEVER, thread.thread_id), reverse=True)


def _masked(source: Source, threads: list[ThreadSummary]) -> list[ThreadSummary]:
    shown = [[thread.metadata, thread.error] for thread in threads if thread.metadata or thread.error]
    if not shown:
        return threads
    from forensics.privacy.masker import Masker, may_quote_a_secret  # slow to load

    any_secret = Masker.for_values(shown).secrets

    def mask(thread: ThreadSummary) -> ThreadSummary:
        masker = Masker.for_values([thread.metadata, thread.error])
        if may_quote_a_secret(thread.error):  # one that only the thread's state shows to be a secret
            with suppress(ForensicsError):
                masker = Masker.for_history(load_history(source, thread.thread_id))
        return replace(thread, metadata=masker.value(thread.metadata), error=masker.value(thread.error))

    return [mask(thread) if thread.error or (any_secret and thread.metadata) else thread for thread in threads]


def _within(thread: ThreadSummary, thread_filter: ThreadFilter) -> bool:
    when = thread.updated_at
    if thread_filter.since and (when is None or when < thread_filter.since):
        return False
    if thread_filter.until and (when is None or when > thread_filter.until):
        return False
    for name, wanted in thread_filter.metadata.items():
        value = thread.metadata.get(name)
        spellings = [value] if isinstance(value, str) else [json.dumps(value, default=str), str(value)]
        if value is None or wanted not in spellings:
            return False
    return thread_filter.contains.lower() in thread.thread_id.lower()
