"""A replay as checks see it: another history, plus what the probes observed."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.values import shorten
from forensics.diagnosis.callers import entrypoint_input
from forensics.diagnosis.finding import Occurrence
from forensics.runner.facts import GraphFacts


def mark(scalar: Any) -> int:
    """The child reports values that were never stored only by these checksums."""
    return zlib.crc32(ascii(scalar).encode())


def brief(error: str | None) -> str:
    return shorten(" ".join((error or "").split()), 200)


class Read(Struct, frozen=True):
    scope: Literal["state", "context", "config"]
    key: str
    found: bool  # it was there, and was not None


class Call(Struct, frozen=True, kw_only=True):
    """One run of a node, router or tool."""

    kind: Literal["node", "router", "tool"]
    name: str
    node: str
    path: str
    task_id: str
    turn: int
    live: bool = True  # False for a tool whose recorded result was served
    state_keys: tuple[str, ...] | None = None  # None when no state reached it
    context_type: str | None = None
    reads: tuple[Read, ...] = ()
    copied: bool = False  # it copied or walked the whole state, so later reads were not seen
    returned: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()  # keys that it changed in place and did not return
    dropped: tuple[str, ...] = ()  # keys that it returned and the graph did not take
    handed_up: tuple[str, ...] = ()  # keys that it returned to the enclosing graph, through Command.PARENT
    marks: dict[str, tuple[int, ...]] = {}  # of the values that it returned or changed; see `mark`
    lacks_runtime: bool = False
    error: str | None = None
    traceback: str | None = None
    caught: tuple[str, ...] = ()  # errors like the recorded one that were raised inside it
    cut_short: bool = False  # by us: a blocked connection, the end of the recording, or an interrupt

    @property
    def failed(self) -> bool:
        """Whether it raised of its own accord, and not because we stopped it."""
        return bool(self.error) and not self.cut_short

    @property
    def found(self) -> set[str]:
        """The keys that it looked for and got."""
        return {read.key for read in self.reads if read.found}

    @property
    def missed(self) -> set[str]:
        """The keys that it looked for in vain. It may have found one of them in another scope."""
        return {read.key for read in self.reads if not read.found}

    @property
    def asked(self) -> set[str]:
        return {read.key for read in self.reads}

    def is_part_of(self, name: str | None) -> bool:
        """Whether it is the named tool or node, or ran inside that node."""
        return name in (self.name, self.node)


class Prompt(Struct, frozen=True):
    """One call to a chat model."""

    node: str
    turn: int
    human_messages: int
    broken_pairs: int  # tool calls without results, and results without calls
    served: bool


class Divergence(Struct, frozen=True):
    """A point where the run could not follow the recording."""

    kind: Literal["end", "model", "tool", "blocked", "limit", "unanswered", "node", "save", "store"]
    turn: int
    subject: str  # the node, tool, address or key
    detail: str = ""


class TurnResult(Struct, frozen=True):
    turn: int
    error: str | None = None  # one that the user's code raised, not one of our stops
    traceback: str | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """One graph's replay. Its history begins with the recorded checkpoints that it started from."""

    graph: str
    facts: GraphFacts = field(repr=False)
    history: History = field(repr=False)
    start_id: str
    seeded: frozenset[str] = field(repr=False)
    calls: tuple[Call, ...] = field(repr=False)
    prompts: tuple[Prompt, ...] = field(repr=False)
    stops: tuple[Divergence, ...]
    turns: tuple[TurnResult, ...]
    unbuilt: tuple[str, ...]  # stored classes that the run got as plain data
    observed: tuple[Occurrence, ...] = field(repr=False)  # what the checks find in the new checkpoints

    @cached_property
    def new(self) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self.history.checkpoints if checkpoint.id not in self.seeded]

    def tasks(self) -> Iterator[tuple[Checkpoint, Task]]:
        """The tasks that this run executed."""
        for checkpoint in self.history.checkpoints:
            if checkpoint.id == self.start_id or checkpoint.id not in self.seeded:
                yield from ((checkpoint, task) for task in checkpoint.tasks)

    def calls_of(self, name: str | None, turn: int | None = None) -> list[Call]:
        return [c for c in self.calls if c.is_part_of(name) and turn in (None, c.turn)]

    def state_of(self, call: Call) -> dict[str, Any]:
        """What was really stored for a call to read. A schema's default is not."""
        for checkpoint, task in self.tasks():
            if task.id == call.task_id:
                sent = task.payload if isinstance(task.payload, dict) and call.kind == "node" else {}
                own = {write.key: write.value for write in task.writes} if call.kind == "router" else {}
                return {**checkpoint.values, **(entrypoint_input(checkpoint) or {}), **sent, **own}
        return {}

    def saved_after(self, name: str | None, turn: int | None = None) -> list[Checkpoint]:
        """The checkpoints that hold the effect of a node or tool."""
        tasks = {call.task_id for call in self.calls_of(name, turn)}
        return [
            checkpoint
            for checkpoint in self.new
            if any(
                task.id in tasks or (task.name == name and turn in (None, checkpoint.turn))
                for task in checkpoint.writers
            )
        ]

    def shows(self, check: str, key: str | None = None) -> Occurrence | None:
        return next((found for found in self.observed if found.check == check and key in (None, found.key)), None)

    def stop(self, kind: str) -> Divergence | None:
        return next((stop for stop in self.stops if stop.kind == kind), None)

    def found(self, key: str) -> bool:
        """Whether any code read the key and got a value."""
        return any(key in call.found for call in self.calls)

    def has(self, name: str) -> bool:
        nodes = (node for schema in self.facts.schemas for node in schema.nodes)
        return name in nodes or any(code.name == name for code in self.facts.code)

    @property
    def ran_to_the_end(self) -> bool:
        """Whether it got as far as the recording did."""
        return all(stop.kind in ("end", "store") for stop in self.stops)


@dataclass(frozen=True)
class Trial:
    """Asks whether one fault shows in one run."""

    fault: Occurrence
    recorded: History
    run: Run
    baseline: Run | None  # when `run` is the candidate and there is old code to compare with
    settings: Settings
    contract: Contract | None
    supplied: dict[str, Any]  # input that this run was given beyond the recording
    context: Any
    expected: frozenset[str]  # keys whose final value the user has stated

    @property
    def turn(self) -> int | None:
        """The turn in which the fault did its harm."""
        place = self.fault.failed or self.fault.place
        return place.turn if place else None

    @property
    def first_bad(self) -> Checkpoint | None:
        return self.recorded.checkpoint(self.fault.place.checkpoint_id) if self.fault.place else None

    def old_calls_of(self, name: str | None, turn: int | None = None) -> list[Call]:
        """Those of the baseline, if there is one."""
        return self.baseline.calls_of(name, turn) if self.baseline else []

    def after(self, name: str | None, turn: int | None = None) -> list[Checkpoint]:
        """Where to look for a node's effect. If the fix removed or renamed it, that is the end of its turn."""
        if name and (name == START or self.run.has(name)):
            saved = self.run.saved_after(name, turn)
            if saved or not self.run.ran_to_the_end or self.run.calls_of(name, turn):
                return saved
        ends = [c for c in self.run.new if not c.namespace and turn in (None, c.turn)][-1:]
        return [end for end in ends if end.status == "finished" and self.run.calls]


@dataclass(frozen=True)
class Outcome:
    state: Literal["present", "gone", "unknown"]
    reason: str  # a clause, to follow "the candidate:" or "the baseline:"
    expectable: bool = False  # unknown, but a stated final value would settle it


def present(reason: str) -> Outcome:
    return Outcome("present", reason)


def shows_again(found: Occurrence) -> Outcome:
    """The check that found the fault in the recording finds it in the replay too."""
    return present(re.sub(r"^(?:The|A) ", lambda word: word[0].lower(), found.summary).rstrip("."))


def still_raises(calls: list[Call]) -> Outcome | None:
    return next((present(f"`{call.name}` raised {brief(call.error)}") for call in calls if call.failed), None)


def starves(call: Call, key: str | None) -> Outcome:
    """The fix removed a value from the state, and with it from code that needs it."""
    return present(f"`{key}` is no longer stored, and `{call.name}` goes without it")


def gone(reason: str) -> Outcome:
    return Outcome("gone", reason)


def unknown(reason: str, *, expectable: bool = False) -> Outcome:
    return Outcome("unknown", reason, expectable=expectable)


def never_ran(name: str | None) -> Outcome:
    return unknown(f"the run never got through `{name}`" if name else "the run never reached the step at fault")
