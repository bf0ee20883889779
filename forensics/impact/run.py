"""Shares the chosen threads out among workers, and gathers what they find."""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from forensics.config.settings import Settings
from forensics.core.errors import CancelledError, ConfigError
from forensics.impact.choose import Choice
from forensics.impact.result import Impact
from forensics.impact.threads import Batch, Worker, work
from forensics.replay.options import ReplayOptions
from forensics.scan import Progress
from forensics.scan.executors import cluster, cores, processes
from forensics.sources.rows import Source
from forensics.verdict.untested import unreached

_BATCH = 10
_FEWEST_FOR_PROCESSES = 150  # each further worker imports both versions again


@dataclass(frozen=True)
class Where:
    workers: int | None
    scheduler: str | None


def measure_impact(
    source: Source,
    options: ReplayOptions,
    settings: Settings,
    choice: Choice,
    reveal: bool,
    where: Where,
    progress: Progress | None,
    cancel: threading.Event | None,
) -> Impact:
    """Ctrl-C, or `cancel`, gives what is known so far."""
    if not (options.baseline or options.baseline_ref):
        raise ConfigError("Name the code that runs today, with --baseline G or --baseline-ref REF.")
    options = replace(options, accept=(*options.accept, *settings.accept))
    chosen, notices = choice.threads, tuple(filter(None, [choice.left_out]))
    found, own = Batch(), Worker(source, options, reveal, cancel)
    with closing(own.replayer):
        try:
            for _ in _run(own, found, source, options, reveal, chosen, where, cancel):
                if progress:
                    progress(len(found.threads), len(chosen))
        except (KeyboardInterrupt, CancelledError):
            notices += (f"It was stopped after {len(found.threads):,} of {len(chosen):,} threads.",)
        changes = own.changes
        missed = unreached(changes, found.ran, found.lines, own.replayer.changed_files) if changes else []
    if changes and changes.is_same_code:
        notices += ("No difference was found between the code of the baseline and that of the candidate.",)
    order = {thread: number for number, thread in enumerate(chosen)}
    threads = tuple(sorted(found.threads, key=lambda thread: order[thread.thread_id]))
    files = changes.new.files if changes else ()
    return Impact(threads, choice.matched, tuple(missed), notices, options.strict, len(threads) < len(chosen), files)


def _run(
    own: Worker,
    found: Batch,
    source: Source,
    options: ReplayOptions,
    reveal: bool,
    chosen: list[str],
    where: Where,
    cancel: threading.Event | None,
) -> Iterator[None]:
    """Yields as threads are done. The first runs here, so that code which does not load is reported once."""
    own.run(chosen[:1], found)
    batches = [chosen[start : start + _BATCH] for start in range(1, len(chosen), _BATCH)]
    others = (where.workers or (cores() if len(chosen) >= _FEWEST_FOR_PROCESSES else 1)) - 1
    with ExitStack() as stack:
        executor: Executor | None = None
        reachable = source
        if where.scheduler:
            executor, reachable = stack.enter_context(cluster(source, where.scheduler))
        elif others and batches:
            executor = stack.enter_context(processes(others))
        run_id, waiting = uuid.uuid4().hex, set[Future[Batch]]()
        # A cluster takes them all. Local workers get a few at a time, so that this process can take the rest.
        ahead = len(batches) if where.scheduler else 2 * others if executor else 0
        try:
            while batches or waiting:
                while executor and batches and len(waiting) < ahead:
                    waiting.add(executor.submit(work, run_id, reachable, options, reveal, batches.pop()))
                for thread in batches.pop(0) if batches else ():
                    own.run([thread], found)
                    yield
                done, waiting = wait(waiting, timeout=0 if batches else 0.2)
                for future in done:
                    found.add(future.result())
                if cancel and cancel.is_set():
                    raise CancelledError("The run was cancelled.")
                yield
        finally:
            for future in waiting:
                future.cancel()
