"""The shape of a check."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from forensics.config.settings import Settings
from forensics.core.model import Checkpoint, History
from forensics.core.values import Message, as_message, content_key
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence, Place, Severity
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Repair
from forensics.diagnosis.trial import Outcome, Trial, unknown
from forensics.privacy.masker import Masker

# LangChain's own middleware keeps these, and replaces, clears or grows them on purpose.
STOCK_KEYS = re.compile(r"todos|structured_response|jump_to|tool_search_loaded|pii_\w+|hitl_\w+|\w+_call_count")


@dataclass(frozen=True)
class ThreadContext:
    """One thread, unmasked, as a check observes it."""

    history: History
    settings: Settings
    masker: Masker
    failures: list[Failure]

    def occurrence(self, check: str, severity: Severity, at: Checkpoint, summary: str, **more: Any) -> Occurrence:
        summary = self.masker.text(summary)
        return Occurrence(
            check=check,
            severity=severity,
            summary=summary,
            thread_id=self.history.thread_id,
            place=Place.of(at),
            **more,
        )


def _nothing(thread: ThreadContext) -> Iterable[Occurrence]:
    return ()


def _as_observed(population: Population, observed: list[Occurrence]) -> Iterable[Occurrence]:
    return observed


def _callers_to_fix(trial: Trial) -> Outcome:
    return unknown(f"a replay sends what the caller sent, so it cannot show a fix for `{trial.fault.check}`")


@dataclass(frozen=True, kw_only=True)
class Check:
    """The explanation here is the only one: the command, the dashboard and the manual all show it."""

    name: str
    detects: str
    hurts: str
    fix: str
    example: str
    observe: Callable[[ThreadContext], Iterable[Occurrence]] = _nothing  # one thread; its results are indexed
    judge: Callable[[Population, list[Occurrence]], Iterable[Occurrence]] = _as_observed  # all threads, and the graph
    # None where the fix lies with the caller, which a replay cannot show.
    repair: Callable[[Occurrence], Repair | None] = lambda fault: None
    gone: Callable[[Trial], Outcome] = _callers_to_fix


def author(checkpoint: Checkpoint, key: str) -> str | None:
    """The tool, or else the node, that wrote a key into this checkpoint."""
    return next((tool_or_node(task) for task in checkpoint.writers if task.wrote(key)), None)


def same_item(first: Any, second: Any) -> bool:
    """Equal apart from message ids, which a message gets anew each time that it is sent."""
    if first is second:
        return True
    if isinstance(first, Message) or isinstance(second, Message):
        a, b = as_message(first), as_message(second)
        if a is None or b is None or a["type"] != b["type"] or a["content"] != b["content"]:
            return False
        return bool(a["content"]) or a.get("tool_calls") == b.get("tool_calls")
    return bool(first == second)


def falls_behind(trial: Trial, key: str, turn: int, wanted: list[Any]) -> Outcome | None:
    """A list can be right at the first bad step, and still lose items later: a window or a cap does that."""
    lists = (c.values.get(key) for c in trial.run.new if c.turn == turn and not c.namespace)
    held = max((len(set(map(content_key, items))) for items in lists if isinstance(items, list)), default=None)
    due = len(set(map(content_key, wanted)))
    if held is None or held >= due or not trial.run.ran_to_the_end:
        return None
    return unknown(f"`{key}` is right at first, but has only {held} of its {due} items in turn {turn}", expectable=True)
