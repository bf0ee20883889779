"""The shape of a check."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from forensics.config.settings import Settings
from forensics.core.changes import Changes
from forensics.core.model import Checkpoint, History, Task, Write
from forensics.core.values import Message, as_message, compact, content_key
from forensics.diagnosis.callers import enclosing_task, tool_or_node
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import SEVERITIES, Clue, Occurrence, Place, Severity
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.privacy.masker import Masker

# LangChain's own middleware keeps these, and replaces, clears or grows them on purpose.
STOCK_KEYS = re.compile(r"todos|structured_response|jump_to|tool_search_loaded|pii_\w+|hitl_\w+|\w+_call_count")


@dataclass(frozen=True)
class ThreadContext:
    """One thread, unmasked, as a check observes it."""

    history: History
    changes: Changes
    settings: Settings
    masker: Masker
    masked: History
    profile: Profile  # without what the checks add to it
    failures: list[Failure]
    constant: Collection[str] = ()  # the keys that the contract says must not change
    for_graph: bool = True  # False when no graph will be judged, so clues that only a graph can use may be left out

    # Most steps are ordinary. Checks start from the lists below, so that each does not walk every step by itself.

    @cached_property
    def writes(self) -> list[tuple[Checkpoint, Task, Write]]:
        """Each write, with its task and the current checkpoint that it went into."""
        return [(c, task, write) for c in self.history.current for task in c.writers for write in task.writes]

    @cached_property
    def replaced(self) -> list[tuple[Checkpoint, str, Any, Any]]:
        """Each changed key, with its checkpoint, old value and new value. Lists that only grew are left out."""
        changes = self.changes.of(self.history.current)
        return [
            (c, key, old, new) for c, key, old, new, added in changes if added is None and old is not new and c.parent
        ]

    @cached_property
    def pauses(self) -> list[Checkpoint]:
        """The current checkpoints at which a task asked something, or was answered."""
        asking = [c for c in self.history.current for task in c.tasks if task.interrupts or task.answers]
        return list(dict.fromkeys(asking))

    @cached_property
    def runs(self) -> list[list[Checkpoint]]:
        """The current checkpoints of each graph and subgraph, from one input to the next."""
        runs: list[list[Checkpoint]] = []
        latest: dict[str, list[Checkpoint]] = {}
        for checkpoint in self.history.current:
            run = latest.get(checkpoint.namespace)
            if run is None or checkpoint.source == "input" or checkpoint.turn != run[0].turn:
                runs.append(run := [])
                latest[checkpoint.namespace] = run
            run.append(checkpoint)
        return runs

    @cached_property
    def dead_ends(self) -> list[Checkpoint]:
        """The checkpoints at which a run stopped with work still due. Only a new input followed, if anything did."""
        ends = (run[-1] for run in self.runs if self.history.complete and run[-1].next and not run[-1].problem)
        return [
            end
            for end in ends
            if end.status == "unfinished" and all(child.source == "input" for child in self.history.children(end))
            # A handoff to the enclosing graph leaves its subgraph in mid-step.
            if not ((task := enclosing_task(end)) and task.finished)
        ]

    def occurrence(self, check: str, severity: Severity, at: Checkpoint, summary: str, **more: Any) -> Occurrence:
        if severity not in SEVERITIES:
            raise ValueError(f"{severity!r} is no severity. Use one of {', '.join(SEVERITIES)}.")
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


@dataclass(frozen=True, kw_only=True)
class Check:
    """A kind of fault: how to find it, and the explanation that the command, the dashboard and the manual show."""

    name: str
    priority: int  # lower runs first, and the first check that explains an error keeps it
    version: int = 1  # raise it when `observe` changes, so that indexed results are worked out again
    detects: str
    hurts: str
    fix: str
    example: str
    needs: frozenset[str] = frozenset()  # keys of `LACKS`, "history" or "graph"; without one, it is skipped
    cause_needs: Mapping[str, str] = field(default_factory=dict)  # the same, for single causes
    observe: Callable[[ThreadContext], Iterable[Occurrence | Clue]] = _nothing  # one thread; its results are indexed
    judge: Callable[[Population, list[Occurrence]], Iterable[Occurrence]] = _as_observed  # all threads, and the graph
    # True of a fault that is often there from the first step, and would hide the one that really broke the run.
    aside: Callable[[Occurrence], bool] = lambda fault: False
    leads_to: Callable[[Occurrence, Occurrence], bool] | None = None  # whether a later fault follows from this one
    stops_runs: bool = False  # its faults account for a run that ended with work still due, and no error
    # For judging a fix. If a cap is the cure: the most that a thread holds in a key, as only a long one meets the cap.
    extent: Callable[[History, str], int] | None = None
    # Takes a fault and a finding of the new code. If that is the fault in disguise, it names the harm that is left.
    harm_left: Callable[[Occurrence, Occurrence], str | None] = lambda fault, found: None
    origin: str = ""  # a mark of the code, for a check that is not ours

    def can_tell(self, cause: str | None, lacks: Collection[str]) -> bool:
        return not lacks or self.cause_needs.get(cause or "") not in lacks

    def label(self, fault: Occurrence) -> Occurrence:
        """The fault, with what this check declares about it."""
        if self.stops_runs:
            fault = replace(fault, stops_run=True)
        return replace(fault, aside=True) if self.aside(fault) else fault


def same_turn(cause: Occurrence, fault: Occurrence) -> bool:
    seen = fault.failed or fault.place
    return bool(cause.place and seen and cause.place.turn == seen.turn)


def author(checkpoint: Checkpoint, key: str) -> str | None:
    """The tool, or else the node, that wrote a key into this checkpoint."""
    return next((tool_or_node(task) for task in checkpoint.writers if task.wrote(key)), None)


def input_key(sent: Any) -> str:
    """What an input says, apart from the ids of its messages."""
    return compact(_without_ids(sent))


def _without_ids(sent: Any) -> Any:
    if isinstance(sent, dict) and not isinstance(sent, Message):
        return [[key, _without_ids(sent[key])] for key in sorted(sent, key=str)]
    return list(map(content_key, sent)) if isinstance(sent, list) else content_key(sent)


def same_item(first: Any, second: Any) -> bool:
    """Whether two items are equal apart from message ids, which are new each time that a message is sent."""
    if first is second:
        return True
    if type(first) is type(second) is Message and first["content"] != second["content"]:
        return False
    if isinstance(first, Message) or isinstance(second, Message):
        return _same_message(as_message(first), as_message(second))
    return bool(first == second)


def _same_message(a: Message | None, b: Message | None) -> bool:
    if a is None or b is None or (a["type"], a["content"]) != (b["type"], b["content"]):
        return False
    if a.get("name") and b.get("name") and a["name"] != b["name"]:  # two speakers
        return False
    return bool(a["content"]) or a.get("tool_calls") == b.get("tool_calls")
