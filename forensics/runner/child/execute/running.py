"""One replay, and the tasks in it: each finds its recorded twin, and learns whether it is served or run."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from langgraph.errors import GraphBubbleUp

from ..protocol import PAYLOAD, Job, OldNode, RecordedTask, TaskRun, Unit
from ..schema.manifest import START, Units, channels_of, edges_of
from .debugger import Debugger
from .log import Frame, Log, frames
from .plain import plain
from .recording import ABSENT, Input, Recording
from .scratch import ScratchSaver
from .script import Script, Step

# `try` and `compare` run unchanged code, and serve it after all if it is stopped. `try` also serves it if all that
# differs is what a replay cannot give it, such as a random number. Nothing stands in for `run`.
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
        self._tried = {*self.policy["tried"], *self.policy["tried_tasks"]}
        self.compared = set(self.policy["compared_tasks"])

    def node_task(self, node: Any, state: Any, config: dict[str, Any]) -> Task:
        path, name, task_id = _place(config)
        unit = self.units.of(node, path)
        own: OldNode = {"node": name, "edges": list(edges_of(node)), "channels": list(channels_of(node))}
        old = self.policy["old"].get(unit.id, own) if unit else own
        is_sent = config["metadata"]["langgraph_path"][0] == "__pregel_push"
        channels = config["configurable"]["__pregel_read"].args[1]
        given = Input(channels, own["channels"], state if is_sent else ABSENT)
        keys = [PAYLOAD] if is_sent else []
        if not is_sent or hasattr(node.bound, "tools_by_name"):
            reads = unit.reads if unit else None
            keys += dict.fromkeys([*old["channels"], *own["channels"]]) if reads is None else reads

        def differences(twin: RecordedTask) -> list[str]:
            return self.recording.differing(twin, given, keys, old["channels"])

        task = self._open(task_id, path, name, old, unit, given, differences)
        task.mode = "run" if name == START else self._mode(task)
        if task.mode != "serve" and hasattr(node.bound, "tools_by_name"):
            task.mode = "run"  # each of its calls is decided on its own
        if self.policy["keep_inputs"] and task.mode != "serve" and name != START:
            wanted = task.run.differs if task.twin else keys
            task.run.inputs = {key: self.saver.encode_if_possible(given.value(key), ABSENT) for key in wanted}
        return task

    def call_task(self, function: Any, arguments: Any, position: str, config: dict[str, Any]) -> Task:
        """The old code tells which recorded `@task` had these arguments. Without it, only their order does."""
        path, name, task_id = _place(config)
        signature, known = f"{name}{plain(arguments)}", self.policy["signatures"]
        caller = self.log.here()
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
            twin, differs = self.recording.take((self.log.turn, recorded_path, old["node"]), outer_twin, differences)
            place = f"{self.log.turn}/{recorded_path}/{old['node'] or name}"
            self._counts[place] += twin is None
            run = TaskRun(
                label=twin["id"] if twin else f"{place}/{self._counts[place]}",
                task_id=task_id,
                turn=self.log.turn,
                path=path,
                node=name,
                unit=unit.id if unit else None,
                outer=outer.run.label if outer else None,
                is_recorded=twin is not None,
                # A graph that a node builds as it runs is part of that node's code.
                changed=unit.id in self.policy["changed"]
                if unit
                else bool(enclosing and enclosing[-1].task.run.changed),
                differs=tuple(differs),
            )
            self.log.tasks.append(run)
            task = self._tasks[task_id] = Task(run, unit, twin, given, old, outer)
            return task

    def _mode(self, task: Task) -> Mode:
        policy, run, twin = self.policy, task.run, task.twin
        if twin and twin["finished"] and run.node in policy["served_nodes"]:
            return "serve"
        if twin is None or run.changed or run.node in policy["asked_nodes"]:
            return "run"
        is_named = run.node in policy["named"]
        is_compared = run.label in self.compared or (is_named and not policy["has_baseline"])
        is_compared |= run.node in policy["replies"] or run.node in policy["live_model"]
        is_tried = bool(run.differs) or is_named or not policy["has_baseline"]
        is_tried |= not self._tried.isdisjoint((run.label, run.unit)) or (run.unit is None and task.outer is None)
        if twin["finished"]:
            return "compare" if is_compared else "try" if is_tried else "serve"
        ends_as_recorded = not policy["rerun_failures"] if twin["error"] else twin["question"] is not None
        return "serve" if ends_as_recorded and not (is_compared or is_tried) else "run"

    def attempt(self, frame: Frame, step: Step, mode: Mode, differs: tuple[str, ...], finish: Any) -> Script:
        """Run live code. The result is what `finish` makes of its return value, or else `RECORDED`."""
        result = None
        try:
            with self.log.inside(frame):
                result = finish((yield step))
        except BaseException as error:
            is_plain_error = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
            if frame.stop is None and not (is_plain_error and frame.shaky and mode != "run" and not frame.hosts):
                raise
            frame.call.cut_short = True
        if not frame.call.cut_short:
            read_news = bool(differs) and (
                frame.read_all or PAYLOAD in differs or not frame.touched.isdisjoint(differs)
            )
            is_incidental = mode == "try" and frame.shaky and not (frame.hosts or read_news)
            return RECORDED if is_incidental else result
        if frame.stop and (mode == "run" or frame.is_final or frame.hosts):
            self.log.give_up(frame)
        return RECORDED

    def note_served(self, frame: Frame, differs: tuple[str, ...]) -> None:
        """Say that recorded output stands in for an attempt, and how far that can be trusted."""
        run, stop, frame.is_served = frame.task.run, frame.stop, True
        run.outside = (stop.subject if stop.kind == "blocked" else f"a {stop.kind} call") if stop else frame.shaky
        if differs and frame.call.cut_short:
            run.how = "stale"
        elif not self.policy["has_baseline"]:
            run.how = "assumed"
        elif frame.call.kind == "node":
            run.how = "served"

    def frame(self, kind: str, name: str, task: Task, unit: Unit | None) -> Frame:
        frame = Frame(self.log.begin(kind, name, task.run), task)
        if unit and unit.volatile:
            frame.shaky, task.run.volatile = "the clock or a random source", True
        lacks_context = all(turn["context"] is None for turn in self.job["turns"])
        if unit and lacks_context and unit.reads_context:
            frame.shaky = "the context"
        return frame

    def overrides(self, task: Task) -> dict[str, Any]:
        """The input that the other code got here, so that both can be compared on it."""
        inputs = self.policy["inputs"].get(task.run.label, {})
        return {key: ABSENT if blob is None else self.saver.decode(blob) for key, blob in inputs.items()}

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


def _recorded_path(path: str, outer: Task | None) -> str:
    """The node that runs a subgraph may have been renamed."""
    if outer is None or outer.twin is None or not outer.old["node"]:
        return path
    return "|".join(filter(None, [outer.twin["path"], outer.twin["node"]]))


def _place(config: dict[str, Any]) -> tuple[str, str, str]:
    """The graph path, node and task id that a task's metadata names."""
    parts = [part for part in config["metadata"]["langgraph_checkpoint_ns"].split("|") if not part.isdigit()]
    node, _, task_id = parts[-1].rpartition(":")
    return "|".join(part.partition(":")[0] for part in parts[:-1]), node, task_id
