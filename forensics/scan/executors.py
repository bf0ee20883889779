"""Where batches of work run: here, in local processes, or on the user's Dask cluster."""

import atexit
import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from forensics.core.errors import CancelledError, ConfigError, ForensicsError
from forensics.sources.rows import Source

B = TypeVar("B")
R = TypeVar("R")

_MOST_PROCESSES = 8
_MOST_ON_A_CLUSTER = 200  # workers
_QUEUED = 3  # batches for each worker, so that none runs out while this process is busy
_SECONDS_BETWEEN_LOOKS = 0.2  # at `cancel`


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, _MOST_PROCESSES)


def map_batches(
    work: Callable[[Source, B], R],
    source: Source,
    batches: Iterable[B],
    *,
    workers: int,
    scheduler: str | None = None,
    here: Callable[[B], Iterable[R]] | None = None,
    cancel: threading.Event | None = None,
    forked: bool = False,
) -> Generator[R, None, None]:
    """Yield `work(source, batch)` for each batch as it ends. `work` must pickle. Batches are begun in order.

    With `here`, this thread is one of the local `workers`, and that generator gives the results of its batches.
    With `forked`, the others start as copies of this process.
    """
    if scheduler:
        with cluster(source, scheduler) as (remote, reachable):
            yield from _share_out(
                lambda batch: remote.submit(work, reachable, batch), batches, _MOST_ON_A_CLUSTER, cancel
            )
    elif here and workers == 1:
        for batch in batches:
            yield from here(batch)
    else:
        others = workers - 1 if here else workers
        with processes(others, forked=forked) as pool:
            yield from _share_out(lambda batch: pool.submit(work, source, batch), batches, others, cancel, here)


def _share_out(
    submit: Callable[[B], Future[R]],
    batches: Iterable[B],
    others: int,
    cancel: threading.Event | None,
    here: Callable[[B], Iterable[R]] | None = None,
) -> Iterator[R]:
    """The other workers are given a few batches at a time, so that this thread can take the rest."""
    left = deque(batches)
    waiting: set[Future[R]] = set()
    try:
        while left or waiting:
            own = here(left.popleft()) if here and left else None
            while left and len(waiting) < others * min(_QUEUED, len(left) + 1):  # fewer near the end
                waiting.add(submit(left.popleft()))
            yield from own or ()
            ended, waiting = wait(waiting, 0 if own else _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
            yield from (future.result() for future in ended)
            _stop_if_set(cancel)
    except BrokenExecutor:
        raise ForensicsError("A worker process died, perhaps for lack of memory. Run again with --workers 1.") from None
    finally:
        for future in waiting:
            future.cancel()


def _stop_if_set(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise CancelledError("The run was cancelled.")


@contextmanager
def processes(count: int, *, forked: bool = False) -> Iterator[Executor]:
    from multiprocessing import Pipe, get_context

    # Only this process keeps the writing end, so the pipe closes however this process ends.
    lifeline, held = Pipe(duplex=False)
    if forked:
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(count, get_context("fork"), _start, (lifeline, held))
    else:
        import loky

        pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=(lifeline,))
    with closing(lifeline), closing(held), pool:
        yield pool


def _start(lifeline: Any, inherited: Any = None) -> None:
    def end_with_the_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    if inherited:
        inherited.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches every process, and the parent answers it
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    gc.set_threshold(50_000, 20, 100)  # decoding makes many containers and no cycles
    atexit.register(gc.freeze)  # the parent waits for this process to end


@contextmanager
def cluster(source: Source, scheduler: str) -> Iterator[tuple[Executor, Source]]:
    address = getattr(source, "address", None)
    if address is None:
        raise ConfigError("--scheduler needs a Postgres source, which every worker can reach. Leave it out for a file.")
    try:
        from distributed import Client
    except ImportError:
        raise ConfigError(
            "--scheduler needs Dask, from the `dask` extra. Install it with: pip install distributed"
        ) from None
    # Tasks pass through the scheduler and its logs, so workers use their own PGPASSWORD or ~/.pgpass.
    remote = copy(source)
    vars(remote)["address"] = replace(address, password=None, ssl_password=None)
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check its address.") from None
    with client:
        if not client.nthreads():
            raise ConfigError(f"The Dask cluster at {scheduler} has no workers. Start some, then run this again.")
        yield client.get_executor(pure=False), remote
