"""Which threads to replay: all that are paused, and a seeded sample that takes every path through the graph."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.model import History, ThreadSummary
from forensics.core.wording import count
from forensics.diagnosis.callers import pending_calls
from forensics.privacy.masker import mask
from forensics.scan import Scan

SAMPLE = 200
PAUSED = ("waiting", "unfinished")


@dataclass(frozen=True)
class PathTaken:
    """A mark of the steps and tools that a thread used, however often and in whatever order."""

    name = "paths"
    result_type = str
    may_abridge = True

    def __call__(self, history: History) -> str:
        moves = {
            (checkpoint.graph_path, task.name, target)
            for checkpoint in history.current
            for task in checkpoint.tasks
            for target in (
                *task.goto,
                *(str(call.get("name")) for call in pending_calls(checkpoint, task)),
                task.failed,
            )
        }
        return xxhash.xxh3_64_hexdigest(repr(sorted(moves, key=repr)).encode(errors="replace"))


@dataclass(frozen=True)
class Choice:
    threads: list[str]  # paused ones first
    matched: int
    left_out: str | None = None  # a sentence
    filters: str = ""  # as flags
    total: int = 0  # the threads in the source


def as_flags(filters: dict[str, Any]) -> str:
    """The filters as the command takes them, such as `--since 7d`."""
    metadata = [f"--metadata {name}={value}" for name, value in (filters.get("metadata") or {}).items()]
    given = {"id" if name == "contains" else name: value for name, value in filters.items() if name != "metadata"}
    return mask(" ".join([*(f"--{name} {value}" for name, value in given.items() if value), *metadata]))


def choose(
    threads: Sequence[ThreadSummary],
    sample: int | None,
    seed: int,
    paths: Callable[[list[str]], Scan[str]],
    coverage: Callable[[], object],
) -> Choice:
    """`sample=None` takes all."""
    if not threads:
        raise NotFoundError(f"No thread matches, so there is nothing to replay. {coverage()}")
    if sample is not None and sample < 1:
        raise ConfigError("`sample` must be 1 or more, or None for all threads.")
    paused = [thread.thread_id for thread in threads if thread.status in PAUSED]
    rest = [thread.thread_id for thread in threads if thread.status not in PAUSED]
    if sample is None or len(rest) <= sample:
        return Choice([*paused, *rest], len(threads))
    path_of = paths(rest).results
    shuffled = sorted(rest)
    random.Random(seed).shuffle(shuffled)
    one_of_each = {path_of.get(thread): thread for thread in reversed(shuffled)}.values()
    chosen = list(dict.fromkeys([*one_of_each, *shuffled]))[: max(sample, len(one_of_each))]
    left_out = (
        f"{len(rest) - len(chosen):,} of {count(len(threads), 'thread')} were left out. Every paused thread was taken, "
        f"and a sample (seed {seed}) that covers {count(len(one_of_each), 'distinct path')}."
    )
    return Choice([*paused, *chosen], len(threads), left_out)
