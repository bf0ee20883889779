"""Slow work on a background thread, so that pages stay usable and a rerun does not start it again."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import streamlit as st

from forensics.core.errors import CancelledError

T = TypeVar("T")
_MOST_KEPT, _MOST_REVISIONS = 24, 2


class Job(Generic[T]):
    """`work` is given the job, for its `report` and `cancel`. It must not call Streamlit.

    `restarted_by` names the button that starts the work again after it has been cancelled.
    """

    def __init__(self, work: "Callable[[Job[T]], T]", restarted_by: str) -> None:
        self._restarted_by = restarted_by
        self.cancel = threading.Event()
        self.cancelled_by: object = None  # the session whose Cancel was pressed
        self.done, self.total = 0, 0
        self.value: T | None = None
        self.partial: T | None = None  # the answer so far, where the work gives one
        self.notices: list[str] = []  # what the work says that it could not read
        self.error: Exception | None = None
        self._finished = threading.Event()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _run(self, work: "Callable[[Job[T]], T]") -> None:
        try:
            self.value = work(self)
        except CancelledError:
            said = f"It was stopped before there was an answer. To start it again, press {self._restarted_by}."
            self.error = CancelledError(said)
        except Exception as error:
            self.error = error
        finally:
            self._finished.set()

    def report_partial(self, so_far: T) -> None:
        self.partial = so_far

    def report(self, done: int, total: int) -> None:
        if self.cancel.is_set():
            raise CancelledError("Cancelled.")
        self.done, self.total = done, total

    @property
    def running(self) -> bool:
        return not self._finished.is_set()

    def result(self, wait: float = 0) -> T | None:
        """None while it runs. Raises what the work raised."""
        if self._finished.wait(wait) and self.error:
            raise self.error
        return self.value


class Question(NamedTuple):
    source: str
    revision: str
    what: Hashable
    reads_code: bool = False


class Jobs:
    """Jobs that every session shares, so that two people on one source cause one scan."""

    def __init__(self) -> None:
        self._jobs: dict[Question, Job[Any]] = {}
        self._lock = threading.Lock()

    def start(self, key: Question, work: Callable[[Job[T]], T], session: object = None) -> Job[T]:
        """Return the job for a question, new if need be. It stays cancelled only for the session that cancelled it."""
        with self._lock:
            job = self._jobs.pop(key, None)
            if job is None or (job.value is None and job.cancelled_by not in (None, session)):
                job = Job(work, "Refresh in the sidebar")
            self._jobs[key] = job  # at the end, so that the least recently asked for go first
            finished = [old for old, one in self._jobs.items() if not one.running]
            # A followed source asks the same question at every revision, and each answer can be large.
            repeats = [old for old in finished if (old.source, old.what) == (key.source, key.what)]
            for old in {*finished[:-_MOST_KEPT], *repeats[:-_MOST_REVISIONS]}:
                del self._jobs[old]
            return job

    def find(self, key: Question) -> Job[Any] | None:
        return self._jobs.get(key)

    def abandon(self, unwanted: Job[Any]) -> None:
        """End a job, and drop its answer. A session that still wants the answer starts it afresh."""
        unwanted.cancel.set()
        with self._lock:
            self._jobs = {key: job for key, job in self._jobs.items() if job is not unwanted}

    def forget(self, unwanted: Callable[[Question, Job[Any]], bool]) -> None:
        with self._lock:
            self._jobs = {key: job for key, job in self._jobs.items() if job.running or not unwanted(key, job)}


def this_session() -> object:
    return st.session_state.setdefault("session", object())


def cancel(job: Job[Any]) -> None:
    job.cancelled_by = this_session()
    job.cancel.set()


@st.cache_resource(show_spinner=False)
def jobs() -> Jobs:
    return Jobs()
