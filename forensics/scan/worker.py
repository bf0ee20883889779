"""What one worker does with one batch of threads."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
import xxhash

from forensics.core.errors import SourceError
from forensics.core.model import History
from forensics.history import build_history, read_again_if_changed
from forensics.sources.rows import Row, Source

T_co = TypeVar("T_co", covariant=True)


class Job(Protocol[T_co]):
    """What to work out for each thread. It must pickle, and its repr must change with anything that affects results.

    A job that never reads inside an encoded file may set `may_abridge`, so that thousands of them fit in memory.
    """

    @property
    def name(self) -> str | None:
        """The index to keep results in, or None to keep none. Results must hold no secrets."""

    @property
    def result_type(self) -> type[T_co]: ...

    def __call__(self, history: History) -> T_co: ...


class Done(NamedTuple):
    thread_revision: str
    data: bytes | None  # None when the thread's revision was the known one
    problem: str | None = None


def work(source: Source, job: Job[Any], known: dict[str, str | None]) -> dict[str, Done]:
    """`known` has each thread's revision from the index, or None."""
    return read_again_if_changed(lambda: _work_on(source, job, known))


class _RowHash:
    """Stamps a thread by its content, while its rows pass through."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = rows
        self._hash = xxhash.xxh3_128()

    def __iter__(self) -> Iterator[Row]:
        update, encode = self._hash.update, msgspec.msgpack.Encoder().encode
        for row in self._rows:
            if len(row.data) > 2**20:  # encoding would copy it
                update(row.data)
                update(encode(row._replace(data=b"")))
            else:
                update(encode(row))
            yield row

    def thread_revision(self) -> str:
        for _ in self:
            pass
        return self._hash.hexdigest()


def _work_on(source: Source, job: Job[Any], known: dict[str, str | None]) -> dict[str, Done]:
    thread_revisions = source.thread_revisions(list(known)) if job.name else {}
    current, abridge = thread_revisions or {}, getattr(job, "may_abridge", False)
    if thread_revisions is None and any(known.values()):
        for thread, rows in source.read([thread for thread, thread_revision in known.items() if thread_revision]):
            with suppress(SourceError):  # damage is reported below
                current[thread] = _RowHash(rows).thread_revision()
    done = {
        thread: Done(thread_revision, None)
        for thread, thread_revision in current.items()
        if thread_revision == known[thread]
    }
    for thread, rows in source.read([thread for thread in known if thread not in done]):
        row_hash, history = _RowHash(rows), None  # the last thread's is freed before this one's is built
        try:
            history = build_history(
                thread,
                row_hash if thread_revisions is None else rows,
                complete=source.keeps_history,
                lacks=source.lacks,
                abridge=abridge,
            )
            if history.checkpoints:  # else it was deleted since we listed it
                done[thread] = Done(
                    row_hash.thread_revision() if thread_revisions is None else thread_revisions.get(thread, ""),
                    _encode(job(history)),
                )
        except SourceError as error:
            done[thread] = Done("", None, str(error))
        except Exception as error:
            if os.environ.get("FORENSICS_DEBUG"):
                raise
            # One thread of a shape that we did not foresee must not hide the others. Its text may quote state.
            done[thread] = Done("", None, f"Analysing it raised {type(error).__name__}, which is a fault of ours.")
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
