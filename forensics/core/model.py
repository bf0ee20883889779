"""A thread's history, as it happened. Recorded and replayed runs both take this form."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from forensics.core.errors import NotFoundError

Status = Literal["failed", "waiting", "unfinished", "finished"]
# Whether a thread's first steps are stored. "unclear" means that they were pruned, or ran with durability="exit".
Beginning = Literal["stored", "pruned", "unclear"]
StatusFilter = Literal[Status, "ever-failed"]  # the last also takes threads that went on after an error
START = "__start__"
UNKNOWN_NODE = "(unknown)"
ERROR_HANDLER = "error handler"  # the task of a node's `error_handler`, where its id does not tell its name
MENDED = "forensics_mend"  # a key in the metadata of the checkpoints that a script from `mend` makes
# What a store may be unable to give, worded to follow "The source does not give".
LACKS = {
    "writes": "each task's raw writes",
    "versions": "channel versions and trigger channels",
    "types": "the types of stored values",
    "error messages": "the messages of errors, only their classes",
}
NO_MESSAGE = "<message not stored>"  # as in KeyError(<message not stored>), where the saver kept only the class


@dataclass(slots=True, eq=False)
class Write:
    """What a task handed to one key's reducer. It is not the key's new value."""

    key: str
    value: Any
    size: int


@dataclass(slots=True, eq=False)
class Task:
    """One run of a node, starting from a checkpoint. Its writes show in that checkpoint's child.

    `kind` is `node`, `send`, `call` (a functional-API task), `update` (update_state) or `caller` (a Command
    given as input).
    """

    id: str
    name: str
    kind: Literal["node", "send", "call", "update", "caller"] = "node"
    writes: list[Write] = field(default_factory=list)
    goto: list[str] = field(default_factory=list)
    finished: bool = False
    error: str | None = None
    recovered: bool = False  # the error was followed by a successful retry, or was handled
    interrupts: list[Any] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    send_index: int | None = None
    payload: Any = None  # what a Send carried

    @property
    def failed(self) -> bool:
        return self.error is not None and not self.recovered

    @property
    def waiting(self) -> bool:
        return bool(self.interrupts) and not self.finished

    def wrote(self, key: str) -> bool:
        return any(write.key == key for write in self.writes)


def written(tasks: Iterable[Task], key: str) -> list[Any]:
    """The values that the tasks handed to one key's reducer, in order."""
    return [write.value for task in tasks for write in task.writes if write.key == key]


@dataclass(frozen=True, slots=True)
class OpenJoin:
    """An edge from several nodes, of which only some have run."""

    node: str
    arrived: tuple[str, ...]
    missing: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Checkpoint:
    """The state between two steps."""

    id: str
    parent_id: str | None
    namespace: str
    step: int | None
    source: str | None
    created_at: datetime | None
    values: dict[str, Any] = field(repr=False)
    sizes: dict[str, int] = field(repr=False)  # serialized bytes of each value
    metadata: dict[str, Any] = field(repr=False)  # the caller's own keys
    versions: dict[str, Any] = field(repr=False)
    input: Any = field(default=None, repr=False)  # what the caller sent, before the schema filtered it
    problem: str | None = None  # why the values cannot be shown
    inferred: tuple[str, ...] = ()  # keys whose values were rebuilt from writes
    next: tuple[str, ...] = ()
    tasks: list[Task] = field(default_factory=list, repr=False)
    nodes: tuple[str, ...] = ()  # the nodes that ran between the parent and this checkpoint
    writers: list[Task] = field(default_factory=list, repr=False)  # their tasks, where the writes are stored
    turn: int = 0
    resumed: bool = field(default=False, repr=False)  # the run had stopped at the parent, and a new call went on
    open_joins: tuple[OpenJoin, ...] = field(default=(), repr=False)  # set only where nothing is left to run
    parent: "Checkpoint | None" = field(default=None, repr=False)
    outer: "Checkpoint | None" = field(default=None, repr=False)  # where the enclosing graph was, in a subgraph
    stored_bytes: int = field(default=0, repr=False)  # of its row and its writes

    @property
    def graph_path(self) -> str:
        """The namespace without task ids, which is the same on every run of a subgraph."""
        return graph_path(self.namespace)

    @property
    def root(self) -> "Checkpoint":
        """The checkpoint of the top-level graph that this one ran under."""
        return self.outer.root if self.outer else self

    @property
    def label(self) -> str:
        """What produced this checkpoint, in a few words."""
        if self.source in ("input", "fork", "update"):
            return "update_state" if self.source == "update" else self.source
        counts = {name: self.nodes.count(name) for name in self.nodes}
        return ", ".join(name if n == 1 else f"{name} ×{n}" for name, n in counts.items()) or UNKNOWN_NODE

    @property
    def status(self) -> Status:
        """How the thread stands, if this is its latest checkpoint."""
        if any(task.failed for task in self.tasks):
            return "failed"
        if any(task.waiting for task in self.tasks):
            return "waiting"
        return "unfinished" if self.next else "finished"

    @property
    def still_due(self) -> tuple[str, ...]:
        """`next` without the tasks that have finished: what a resume would run, if this is the latest checkpoint."""
        finished = Counter(task.name for task in self.tasks if task.finished and not task.failed)
        return tuple((Counter(self.next) - finished).elements())

    def contents(self) -> list[Any]:
        """Every stored value that it holds, and those of the tasks that led to it or start from it."""
        in_tasks = (value for task in (*self.writers, *self.tasks) for *_, value in _task_values(self, task))
        return [self.values, self.input, self.metadata, *in_tasks]

    def lineage(self) -> list["Checkpoint"]:
        """Its ancestors, oldest first, and then itself."""
        chain = [self]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        return chain[::-1]

    def written_by(self, key: str) -> list[str]:
        """The nodes whose writes to `key` went into this checkpoint."""
        return list(dict.fromkeys(task.name for task in self.writers if task.wrote(key)))


def graph_path(namespace: str) -> str:
    if not namespace:
        return ""
    # A bare number counts repeated calls of one subgraph within a task.
    return "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())


@dataclass(eq=False)
class History:
    """Every stored checkpoint of one thread, in all namespaces and forks. Parents come before their children."""

    thread_id: str
    checkpoints: list[Checkpoint] = field(repr=False)
    unsaved: list[tuple[str, Task]] = field(default_factory=list, repr=False)  # by the id of a checkpoint not stored
    complete: bool = True  # False when the saver keeps only the latest checkpoint
    delta_keys: frozenset[str] = frozenset()
    notices: tuple[str, ...] = ()  # what is missing or doubtful, in whole sentences
    _count_disk: Callable[[], dict[str, int]] = field(default=dict, repr=False)
    doubtful_keys: frozenset[str] = frozenset()  # delta keys whose inferred values are known to be unreliable
    not_given: int = 0  # checkpoints that the store holds and does not give
    lacks: frozenset[str] = frozenset()  # keys of LACKS; a check that needs one of them is skipped
    unreadable_values: int = 0  # distinct stored values that could not be decoded
    is_locked: bool = False  # it has encrypted values that could not be opened
    is_abridged: bool = False  # some of its encoded files may have been shortened
    beginning: Beginning = "stored"
    cut_keys: frozenset[str] = frozenset()  # delta keys whose latest value has lost writes that it is rebuilt from
    untested: str | None = None  # the notice that its format or langgraph release is newer than we have tested
    oldest_format: int = 4  # among its readable checkpoints
    from_js: bool = False  # LangGraph.js wrote some of it
    write_rows: int = 0
    # The size of each value that is stored apart, by its namespace, channel and version.
    value_bytes: dict[tuple[str, str, str | None], int] = field(default_factory=dict, repr=False)

    @cached_property
    def disk(self) -> dict[str, int]:
        """The stored bytes by key. "" is everything else."""
        return self._count_disk()

    @cached_property
    def latest(self) -> Checkpoint:
        """Where LangGraph would resume the thread."""
        top = [checkpoint for checkpoint in self.checkpoints if not checkpoint.namespace]
        return max(top or self.checkpoints, key=attrgetter("id"))

    @cached_property
    def main_line(self) -> list[Checkpoint]:
        """The top-level checkpoints that lead to the latest one, across any gap in the parent links."""
        line = self.latest.lineage()
        while line[0].parent_id:
            earlier = [c for c in self.checkpoints if c.namespace == line[0].namespace and c.id < line[0].id]
            earlier = [c for c in earlier if c not in line]
            before = max(earlier, key=attrgetter("id"), default=None)
            if before is None or before.still_due or self.children(before):  # another branch, which pruning kept
                break
            line = before.lineage() + line
        return line

    @cached_property
    def current(self) -> list[Checkpoint]:
        """The main line and the subgraphs that ran under it, without abandoned forks."""
        if len(self.main_line) == len(self.checkpoints):
            return list(self.checkpoints)
        line = set(self.main_line)
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.root in line]

    @cached_property
    def _children(self) -> dict[Checkpoint | None, list[Checkpoint]]:
        children: dict[Checkpoint | None, list[Checkpoint]] = {}
        for checkpoint in self.checkpoints:
            children.setdefault(checkpoint.parent, []).append(checkpoint)
        return children

    def children(self, checkpoint: Checkpoint) -> list[Checkpoint]:
        """Return the checkpoints that follow it. More than one is a fork."""
        return self._children.get(checkpoint, [])

    def next_at(self, checkpoint: Checkpoint) -> tuple[str, ...]:
        """What was due at an earlier checkpoint, or is still due where a line ends."""
        return checkpoint.next if self.children(checkpoint) else checkpoint.still_due

    def checkpoint(self, checkpoint_id: str | int) -> Checkpoint:
        """Find a checkpoint by its id, its step in the top-level graph, or a start or end of its id that only one has.

        A number that could be a step or part of an id is a step. `step:2` and `id:2` leave no doubt.
        """
        wanted = str(checkpoint_id).strip()
        if exact := self._by_id.get(wanted):
            return exact
        at_step, by_id = self._matching(wanted)
        found = at_step or by_id
        if len(found) == 1:
            return found[0]
        if at_step:
            problem = f"{len(found)} checkpoints at step {found[0].step}, on branches that it left"
        else:
            problem = f"{f'{len(found)} checkpoints that match' if found else 'no step or checkpoint'} {wanted!r}"
        steps = f"Its steps run from {self.main_line[0].step} to {self.latest.step}"
        raise NotFoundError(f"Thread {self.thread_id} has {problem}. {steps}, and its history lists the ids.")

    def checkpoint_note(self, checkpoint_id: str | int) -> str | None:
        """Say how `checkpoint` read a short number, if the user may have meant something else by it."""
        wanted = str(checkpoint_id).strip()
        if wanted in self._by_id or not re.fullmatch(r"-?\d{1,4}", wanted):
            return None
        taken, (at_step, by_id) = self.checkpoint(wanted), self._matching(wanted)
        if not at_step:
            return f"There is no step {wanted}, so it was taken as part of the id {taken.id} (step {taken.step})."
        if taken not in self.main_line:
            return f"Step {wanted} is on a branch that the thread left."
        if len(by_id) == 1 and by_id[0] is not taken:
            return f"{wanted} was taken as step {wanted}. For the checkpoint {by_id[0].id}, write id:{wanted}."
        return None

    @cached_property
    def _by_id(self) -> dict[str, Checkpoint]:
        return {checkpoint.id: checkpoint for checkpoint in reversed(self.checkpoints)}

    def _matching(self, wanted: str) -> tuple[list[Checkpoint], list[Checkpoint]]:
        """Return the checkpoints that the text could name as a step, and those that it could name by id."""
        at_step = []
        if step := re.fullmatch(r"(?i)(?:step[ :=]*)?(-1|0|[1-9]\d{0,8})", wanted):
            at_step = [c for c in self.main_line if c.step == int(step[1])][-1:]
            at_step = at_step or [c for c in self.checkpoints if c.step == int(step[1]) and not c.namespace]
        part = wanted.removeprefix("id:")
        return at_step, [c for c in self.checkpoints if part and (c.id.startswith(part) or c.id.endswith(part))]

    def stored_values(self) -> Iterator[tuple[Checkpoint, str, str | None, str | None, Any]]:
        """Everything the thread stores, as (checkpoint, place, key, node, value), skipping unchanged state."""
        for checkpoint in self.checkpoints:
            parent = checkpoint.parent
            if checkpoint.metadata and (parent is None or checkpoint.metadata != parent.metadata):
                for key, value in checkpoint.metadata.items():
                    yield checkpoint, "metadata", key, None, value
            if checkpoint.input is not None:
                sent = checkpoint.input if isinstance(checkpoint.input, dict) else {START: checkpoint.input}
                for name, value in sent.items():
                    yield checkpoint, "input", str(name), None, value
            for key, value in checkpoint.values.items():
                if parent is None or parent.values.get(key) is not value:
                    yield checkpoint, "state", key, None, value
            for task in checkpoint.tasks:
                yield from _task_values(checkpoint, task)
        for _, task in self.unsaved:
            yield from _task_values(self.latest, task)


def _task_values(checkpoint: Checkpoint, task: Task) -> Iterator[tuple[Checkpoint, str, str | None, str | None, Any]]:
    for write in task.writes:
        yield checkpoint, "write", write.key, task.name, write.value
    if task.error or task.interrupts or task.answers or task.payload is not None:
        parts = {"error": task.error, "interrupt": task.interrupts, "answer": task.answers, "Send": task.payload}
        for place, value in parts.items():
            if value:
                yield checkpoint, place, None, task.name, value


@dataclass(frozen=True, slots=True)
class ThreadSummary:
    """A thread as its latest checkpoint shows it."""

    thread_id: str
    checkpoints: int
    status: Status
    updated_at: datetime | None
    step: int | None
    next: tuple[str, ...]
    error: str | None
    metadata: dict[str, Any]
    problem: str | None  # set when the latest checkpoint is unreadable, so the status rests on writes alone
    untested: str | None = None  # as in `History`
