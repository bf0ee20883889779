"""One replay, and the tasks in it: each finds its recorded twin, and learns whether it is served or run."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from langgraph.errors import GraphBubbleUp

from ..protocol import PAYLOAD, Job, OldNode, RecordedTask, TaskRun, Unit
from ..schema.fingerprint import fingerprint
from ..schema.manifest import START, Units, channels_of, edges_of
from .debugger import Debugger
from .log import Frame, Log, frames
from .plain import plain
from .recording import ABSENT, Input, Recording
from .scratch import ScratchSaver
from .script import Script, Step

# What may stand in for code that runs. With `try`, its recorded output does if it reaches outside in any way, as for a
# random number. With `compare`, only if it is stopped, as at a connection. With `run`, nothing does.
Mode = Literal["serve", "try", "compare", "run"]
RECORDED = object()  # the outcome of an attempt that gave way to the recording


@dataclass(eq=False)
class Task:
    run: TaskRun
    unit: Unit | None
    twin: RecordedTask | None
    given: Input
    old: OldNode
    outer: "Task | None"
    mode: Mode = "run"
    replies_given: int = 0
    notes: dict[str, Any] = field(default_factory=dict)  # what the model and tool hooks keep for one attempt


class Replay:
    def __init__(
        self, job: Job, log: Log, recording: Recording, units: Units, saver: ScratchSaver, debugger: Debugger | None
    ) -> None:
        self.job, self.log, self.recording, self.units = job, log, recording, units
        self.saver, self.debugger, self.policy = saver, debugger, job["policy"]
        self.lock = threading.RLock()
        self.used_results: set[Any] = set()
        self._tasks: dict[str, Task] = {}
        self._counts: Counter[str] = Counter()
        self.user_replies: Counter[str] = Counter()
        self.live_replies = {label: list(replies) for label, replies in self.policy["live_replies"].items()}
        self._marks: dict[int, tuple[Any, str]] = {}
        self._compared = set(self.policy["compared"])

    def node_task(self, node: Any, state: Any, config: dict[str, Any]) -> Task:
        path, name, task_id = _place(config)
        unit = self.units.of(node, path)
        own: OldNode = {"node": name, "edges": list(edges_of(node)), "channels": list(channels_of(node))}
        old = self.policy["old"].get(unit.id, own) if unit else own
        started_by, index, *_ = config["metadata"]["langgraph_path"]
        channels = config["configurable"]["__pregel_read"].args[1]
        given, keys = Input(channels, own["channels"]), list(dict.fromkeys([*old["channels"], *own["channels"]]))
        runs_tools = hasattr(node.bound, "tools_by_name")
        if started_by == "__pregel_push":
            given = Input(channels, own["channels"], state, index if isinstance(index, int) else None)
            keys = [PAYLOAD, *keys] if runs_tools else [PAYLOAD]  # a tool node fetches the state for itself

        def differences(twin: RecordedTask) -> list[str]:
            return self.recording.differing(twin, given, keys, old["channels"])

        task = self._open(task_id, path, name, old, unit, given, differences)
        task.mode = "run" if name == START else self._mode(task)
        if task.mode != "serve" and runs_tools:
            task.mode = "run"  # each of its calls is decided on its own
        if key := self.policy["key"]:
            task.run.key_input = self.saver.encode_if_possible(given.value(key), ABSENT)
        return task

    def call_task(self, function: Any, arguments: Any, position: str, config: dict[str, Any]) -> Task:
        """The old code tells which recorded `@task` had these arguments. Without it, only their order does."""
        path, name, task_id = _place(config)
        signature, known = f"{name}{plain(arguments)}", self.policy["signatures"]
        caller = self.log.here()
        if caller:  # its namespace lies under its caller's, yet it is saved in the caller's own graph
            path = caller.task.run.path
        is_in_step = caller is None or not caller.task.run.differs

        def differences(twin: RecordedTask) -> list[str]:
            if known.get(twin["id"]) == signature:
                return []
            if twin["position"] != position:
                return [PAYLOAD]
            return [] if is_in_step and twin["id"] not in known else ["arguments"]

        old: OldNode = {"node": "", "edges": [], "channels": []}
        task = self._open(task_id, path, name, old, self.units.of(function, path), Input({}, ()), differences)
        task.run.signature = signature
        task.mode = "run" if PAYLOAD in task.run.differs else self._mode(task)
        return task

    def _open(
        self, task_id: str, path: str, name: str, old: OldNode, unit: Unit | None, given: Input, differences: Any
    ) -> Task:
        with self.lock:
            enclosing = frames.get()
            for frame in enclosing:
                frame.hosts = True
            if again := self._tasks.get(task_id):  # a retry, or a resume after an interrupt
                again.given, again.replies_given, again.notes, again.run.stop = given, 0, {}, None
                return again
            outer = next((frame.task for frame in reversed(enclosing) if frame.task.run.path != path), None)
            recorded_path = _recorded_path(path, outer)
            outer_twin = outer.twin["id"] if outer and outer.twin else None
            place = self.log.turn, recorded_path, old["node"]
            twin, differs = self.recording.take(place, outer_twin, given.index, differences)
            run = TaskRun(
                label=twin["id"] if twin else self._new_label(outer, old["node"] or name, given.index),
                task_id=task_id,
                turn=self.log.turn,
                path=path,
                node=name,
                unit=unit.id if unit else None,
                outer=outer.run.label if outer else None,
                is_recorded=twin is not None,
                is_sent=given.payload is not ABSENT,
                changed=self._is_changed(unit, enclosing),
                differs=tuple(differs),
            )
            self.log.tasks.append(run)
            task = self._tasks[task_id] = Task(run, unit, twin, given, old, outer)
            return task

    def _new_label(self, outer: Task | None, node: str, index: int | None) -> str:
        """For a task that is not in the recording. It does not depend on the order in which parallel tasks start."""
        place = f"{outer.run.label if outer else self.log.turn}/{node}/{index or 0:06}"
        self._counts[place] += 1
        return f"{place}/{self._counts[place]}"

    def _is_changed(self, unit: Unit | None, enclosing: tuple[Frame, ...]) -> bool:
        if unit is None:  # a graph that a node builds as it runs is part of that node's code
            return bool(enclosing and enclosing[-1].task.run.changed)
        return unit.id in self.policy["changed"] and unit.name != START

    def is_compared(self, task: Task, unit: Unit | None) -> bool:
        """Whether the other side runs changed code here, or the user has to see what this code really makes."""
        if not self._compared.isdisjoint((task.run.label, unit.id if unit else "")):
            return True
        return unit is not None and unit.name in self.policy["named"] and not self.policy["has_baseline"]

    def is_touched(self, task: Task) -> bool:
        """Whether anything gives a reason to think that it may not do as recorded."""
        is_new = task.run.changed or task.twin is None or not task.twin["finished"] or bool(task.run.differs)
        return is_new or task.run.unit in self.policy["tried"] or not self.policy["has_baseline"]

    def _mode(self, task: Task) -> Mode:
        policy, run, twin = self.policy, task.run, task.twin
        if twin and twin["finished"] and run.node in policy["served_nodes"]:
            run.how = "stale" if run.differs else "served"
            run.outside = policy["outside"].get(run.node, "a run, which --serve forbids")
            return "serve"
        if twin is None or run.changed or run.node in policy["asked_nodes"]:
            return "run"
        is_compared = self.is_compared(task, task.unit) or run.node in (*policy["replies"], *policy["live_model"])
        if not twin["finished"]:
            return "try" if self._may_end_as_recorded(task, twin) and not is_compared else "run"
        if is_compared:
            return "compare"
        is_tried = run.unit in policy["tried"] or self.may_try(task.unit, run.differs)
        if run.differs and not is_tried:
            run.how, run.outside = "stale", "its side effects to happen again"
        return "try" if is_tried else "serve"

    def may_try(self, unit: Unit | None, differs: tuple[str, ...]) -> bool:
        """Where side effects are real, code that seems unchanged runs only if it names a key that differs."""
        if self.policy["tries_all"]:
            return True
        is_unread = unit is None or not unit.spans  # a library's own node, for one
        return bool(differs) and (
            is_unread or PAYLOAD in differs or not set(unit.words if unit else ()).isdisjoint(differs)
        )

    def _may_end_as_recorded(self, task: Task, twin: RecordedTask) -> bool:
        """A task that failed or paused may be made to do so again, unless that is the very thing in question."""
        has_ending = bool(twin["error"]) or twin["question"] is not None
        return has_ending and not task.run.differs and task.run.node not in self.policy["named"]

    def attempt(self, frame: Frame, step: Step, mode: Mode, differs: tuple[str, ...], finish: Any) -> Script:
        """Run live code. The result is what `finish` makes of its return value, or else `RECORDED`."""
        result = None
        try:
            with self.log.inside(frame):
                result = finish((yield step))
        except BaseException as error:
            is_excused = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
            if frame.stop is None and not (is_excused and _may_give_way(frame, mode) and frame.outside_input):
                raise
            frame.call.cut_short = True
        if not frame.call.cut_short:
            is_incidental = mode == "try" and frame.outside_input and not _read_any(frame, differs)
            return RECORDED if is_incidental and _may_give_way(frame, mode) else result
        if frame.stop and (frame.is_final or not _may_give_way(frame, mode)):
            self.log.give_up(frame)
        return RECORDED

    def note_served(self, frame: Frame, differs: tuple[str, ...]) -> None:
        """Say that recorded output stands in for an attempt, and how far that can be trusted."""
        run, stop, frame.call.is_served = frame.task.run, frame.stop, True
        run.outside = (
            (stop.subject if stop.kind == "blocked" else f"a {stop.kind} call") if stop else frame.outside_input
        )
        if differs and frame.call.cut_short:
            run.how = "stale"
        elif not self.policy["has_baseline"]:
            run.how = "assumed"
        elif frame.call.kind == "node":
            run.how = "served"

    def frame(self, kind: str, name: str, task: Task, unit: Unit | None) -> Frame:
        frame = Frame(self.log.begin(kind, name, task.run), task)
        if unit and unit.volatile:
            frame.outside_input, task.run.volatile = "the clock or a random source", True
        lacks_context = all(turn["context"] is None for turn in self.job["turns"])
        if unit and lacks_context and unit.reads_context:
            frame.outside_input = "the context"
        frame.outside_input = self.policy["outside"].get(name, frame.outside_input)
        return frame

    def overrides(self, task: Task) -> dict[str, Any]:
        """The fault's key as the new code got it here, so that the old code can be tried on the same input."""
        blob = self.policy["inputs"].get(task.run.label)
        return {str(self.policy["key"]): self.saver.decode(blob)} if blob else {}

    def mark_of(self, model: Any) -> str:
        """A short fingerprint of a model's settings."""
        if id(model) not in self._marks:
            self._marks[id(model)] = model, fingerprint(model)[:8]
        return self._marks[id(model)][1]

    def renamed(self, path: str) -> dict[str, str]:
        """The new names of a graph's nodes, by their recorded ones."""
        pairs = ((old["node"], self.units.all.get(unit)) for unit, old in self.policy["old"].items())
        return {name: unit.name for name, unit in pairs if unit and unit.path == path and unit.name != name}

    def source_of(self, task: Task) -> RecordedTask | None:
        """Where its replies and results are. A subgraph that saves nothing leaves them with the task that ran it."""
        if task.twin or task.outer is None:
            return task.twin
        outer = self.source_of(task.outer)
        return outer if outer and outer["id"] not in self.recording.hosts else None


def _may_give_way(frame: Frame, mode: Mode) -> bool:
    """Recorded output never takes the place of a changed line's work, or of live code that ran inside."""
    return mode != "run" and not (frame.ran_a_change or frame.hosts)


def _read_any(frame: Frame, keys: tuple[str, ...]) -> bool:
    return bool(keys) and (frame.read_all or PAYLOAD in keys or not frame.touched.isdisjoint(keys))


def _recorded_path(path: str, outer: Task | None) -> str:
    """The node that runs a subgraph may have been renamed."""
    if outer is None or outer.twin is None or not outer.old["node"]:
        return path
    return "|".join(filter(None, [outer.twin["path"], outer.twin["node"]]))


def _place(config: dict[str, Any]) -> tuple[str, str, str]:
    """The graph path, node and task id that a task's metadata names."""
    parts = [part for part in config["metadata"]["langgraph_checkpoint_ns"].split("|") if not part.isdigit()]
    node, _, task_id = parts[-1].rpartition(":")
    if "node_error_handler" in config["metadata"]["langgraph_path"][2:]:
        parts.pop()  # its namespace lies under the failed task's, yet it is saved beside that one
    return "|".join(part.partition(":")[0] for part in parts[:-1]), node, task_id
