"""A whole source at once: map a job over batches of threads, reusing what the index still holds."""

import gc
import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from forensics.errors import ForensicsError, SourceError
from forensics.history import build_history, read_again_if_changed
from forensics.history.blobs import KEY_VARIABLE
from forensics.model import History
from forensics.scan.executors import executor_for
from forensics.scan.index import Entry, Index
from forensics.sources.rows import Source, SourceChangedError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Progress = Callable[[int, int], None]
"""Called with the threads done and the threads in all. It may raise, to stop the work."""

_BATCH = 50


class Job(Protocol[T_co]):
    """What to work out for each thread. It must pickle, and its repr must change with anything that affects results."""

    @property
    def name(self) -> str | None:
        """The index to keep results in, or None to keep none. Results must hold no secrets."""

    @property
    def result_type(self) -> type[T_co]: ...

    def __call__(self, history: History) -> T_co: ...


@dataclass
class Scan(Generic[T]):
    results: dict[str, T] = field(default_factory=dict)  # by thread id, in a fixed order
    skipped: dict[str, str] = field(default_factory=dict)  # threads that could not be read, and why
    reused: int = 0


class _Done(NamedTuple):
    stamp: str
    data: bytes | None  # None when the stamp was the known one
    problem: str | None = None


def scan(
    source: Source,
    job: Job[T],
    *,
    thread_ids: Sequence[str] | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scan[T]:
    revision = source.revision()
    wanted = sorted(read_again_if_changed(source.thread_ids) if thread_ids is None else thread_ids)
    # What was encrypted at rest must not reappear in clear in a cache.
    identity = source.identity if job.name and not source.encrypted_sample() else None
    decode = msgspec.msgpack.Decoder(job.result_type).decode
    with closing(Index(identity, job.name or "", f"{job!r} {bool(os.environ.get(KEY_VARIABLE))}")) as index:
        entries = index.entries()
        if thread_ids is None:
            index.forget(entries.keys() - set(wanted))
        known = _decodable(entries, wanted, decode)
        done = Scan({thread: known[thread] for thread in known if entries[thread].revision == revision})
        done.reused = len(done.results)
        stale = [thread for thread in wanted if thread not in done.results]
        batches = [
            {thread: entries[thread].stamp if thread in known else None for thread in stale[start : start + _BATCH]}
            for start in range(0, len(stale), _BATCH)
        ]

        def take(batch: dict[str, _Done]) -> None:
            fresh = {}
            for thread, (stamp, data, problem) in batch.items():
                if problem:
                    done.skipped[thread] = problem
                    continue
                done.reused += data is None
                done.results[thread] = known[thread] if data is None else decode(data)
                fresh[thread] = Entry(revision, stamp, data or entries[thread].data)
            index.store(fresh)
            if progress:
                progress(len(done.results) + len(done.skipped), len(wanted))

        if batches:
            _run(source, job, batches, take, len(stale), workers, scheduler)
    done.results = {thread: done.results[thread] for thread in wanted if thread in done.results}
    done.skipped = dict(sorted(done.skipped.items()))
    return done


def _decodable(entries: dict[str, Entry], wanted: list[str], decode: Callable[[bytes], T]) -> dict[str, T]:
    known = {}
    for thread in wanted:
        if thread in entries:
            try:
                known[thread] = decode(entries[thread].data)
            except (msgspec.MsgspecError, TypeError):
                continue  # a damaged entry is worked out again
    return known


def _run(
    source: Source,
    job: Job[Any],
    batches: list[dict[str, str | None]],
    take: Callable[[dict[str, _Done]], None],
    threads: int,
    workers: int | None,
    scheduler: str | None,
) -> None:
    with executor_for(source, threads, workers, scheduler) as (executor, reachable):
        futures = [executor.submit(_work, reachable, job, batch, os.getpid()) for batch in batches]
        try:
            for future in as_completed(futures):
                take(future.result())
        except BrokenExecutor:
            raise ForensicsError(
                "A scan process died, perhaps for lack of memory. Run again with --workers 1."
            ) from None
        finally:
            for future in futures:
                future.cancel()


def _work(source: Source, job: Job[Any], known: dict[str, str | None], caller: int) -> dict[str, _Done]:
    if os.getpid() != caller:
        gc.set_threshold(50_000, 20, 100)  # decoding makes many containers and no cycles
    return read_again_if_changed(lambda: _work_on(source, job, known))


def _work_on(source: Source, job: Job[Any], known: dict[str, str | None]) -> dict[str, _Done]:
    stamps = source.stamps(list(known)) if job.name else {}
    done = {thread: _Done(stamp, None) for thread, stamp in stamps.items() if stamp == known[thread]}
    for thread, rows in source.read([thread for thread in known if thread not in done]):
        try:
            history = build_history(thread, rows, complete=source.keeps_history)
            if history.checkpoints:  # else it was deleted since we listed it
                done[thread] = _Done(stamps.get(thread, ""), _encode(job(history)))
        except SourceChangedError:
            raise
        except SourceError as error:
            done[thread] = _Done("", None, str(error))
        except Exception as error:
            # One thread of a shape that we did not foresee must not hide the others. Its text may quote state.
            done[thread] = _Done("", None, f"Analysing it raised {type(error).__name__}, which is a fault of ours.")
    return done


def _encode(result: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(result)
    except UnicodeEncodeError:  # a lone surrogate in a key or an error
        return msgspec.msgpack.encode(_without_surrogates(msgspec.to_builtins(result)))


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
