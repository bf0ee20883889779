"""Where a scan's batches run: here, in local processes, or on the user's Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

from forensics.core.errors import ConfigError
from forensics.sources.rows import Source

# Starting processes takes about as long as reading this many ordinary threads.
_FEWEST_FOR_PROCESSES = 400
_MOST_PROCESSES = 8


@contextmanager
def executor_for(
    source: Source, threads: int, workers: int | None, scheduler: str | None
) -> Iterator[tuple[Executor, Source]]:
    """An executor, and the source as its workers should be given it."""
    if scheduler:
        with _cluster(source, scheduler) as remote:
            yield remote
        return
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores, _MOST_PROCESSES) if threads >= _FEWEST_FOR_PROCESSES else 1
    if workers > 1:
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(workers)
    else:
        pool = ThreadPoolExecutor(1)
    try:
        yield pool, source
    finally:
        pool.shutdown()


@contextmanager
def _cluster(source: Source, scheduler: str) -> Iterator[tuple[Executor, Source]]:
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
