"""Runs Python that is meant for production on a scratch copy of one thread, and checks that it loses nothing."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.values import is_empty, overwrite_of
from forensics.core.wording import names
from forensics.replay.plan import Plan
from forensics.replay.replayer import Replayer
from forensics.replay.rows import blob, read_rows
from forensics.replay.run import Run, read_run
from forensics.replay.start import with_needed_ancestors
from forensics.rerun.mend.edits import Edits, LeftOutError, edited, is_same
from forensics.rerun.mend.repairs import ONCE_SAVED, open_ends
from forensics.runner.child.protocol import Job, Manifest, Program, Seed, SeedTask
from forensics.sources.rows import Source, WriteRow


@dataclass(frozen=True)
class Rehearsal:
    run: Run
    values: dict[str, Any]  # the state in which it ended, with all that is pending
    is_async: bool

    @property
    def error(self) -> str | None:
        return self.run.turns[0].error

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(task.node for task in self.run.task_runs if task.node != START))


class ScratchCopy:
    """The checkpoints that a resume of the thread, or a fork at the plan's start, would read."""

    def __init__(self, source: Source, replayer: Replayer, plan: Plan) -> None:
        self._replayer, self._plan, self.history = replayer, plan, plan._history
        self.ends = open_ends(self.history)
        self._rows = read_rows(source, self.history.thread_id)
        self.job = self._job(replayer.job(plan, self._rows))

    def position(self) -> dict[str, tuple[str, int]]:
        """Return what the code must find in production: each open end, and the number of its pending writes."""
        return {end.namespace: (end.id, len(self._writes(end))) for end in self.ends}

    def check_room(self, edits: Edits) -> None:
        """Raise if an earlier update's writes are numbered with a gap, so that a saver would ignore the next one.

        The copy numbers them anew, so a rehearsal cannot show that.
        """
        for end in edits:
            callers = {task.id for task in end.tasks if task.kind == "caller"}
            taken = [row.idx for row in self._writes(end) if row.task_id in callers and row.idx >= 0]
            if taken and max(taken) >= len(taken):
                raise LeftOutError(f"An update is pending, and is stored so that a second would be lost. {ONCE_SAVED}")

    def _job(self, job: Job) -> Job:
        start = self._plan._line[0]
        last = {one.namespace: one for one in self.history.checkpoints}
        # A namespace with no task id in it belongs to a subgraph that keeps its state between calls.
        inner = [one for name, one in last.items() if name and (one.root is self.history.latest or ":" not in name)]
        needed = {one for end in (*inner, self.history.latest, start) for one in with_needed_ancestors(end)}
        ordered = sorted(needed, key=lambda one: (one is start, one.id))
        # Only a task that is taken up again has a recorded twin. An earlier one's reply would prove nothing.
        due = {task.id for end in self.ends for task in end.tasks if not task.finished}
        return {
            **job,
            "seed": [self._seed(one, is_first=one.parent not in needed) for one in ordered],
            "tasks": [task for task in job["tasks"] if task["id"] in due],
            "policy": {**job["policy"], "asked_nodes": [unit.name for unit in self._plan._changes.new.units]},
        }

    def _writes(self, checkpoint: Checkpoint) -> list[WriteRow]:
        return [row for task in checkpoint.tasks for row in self._rows.writes(checkpoint, task.id)]

    def _seed(self, checkpoint: Checkpoint, *, is_first: bool) -> Seed:
        """Unlike a replay's, it has the errors, questions and answers too."""
        tasks: dict[str, SeedTask] = {}
        for row in sorted(self._writes(checkpoint), key=lambda row: (row.idx < 0, row.idx)):
            task = tasks.setdefault(row.task_id, {"id": row.task_id, "path": row.task_path, "writes": []})
            task["writes"].append((row.channel, blob((row.type, row.data))))
        return {**self._rows.seed(checkpoint, is_first=is_first, with_writes=False), "tasks": list(tasks.values())}

    def rehearse(self, program: Program) -> Rehearsal:
        agent, job = self._replayer.sides.new, self.job.copy()
        job["program"] = program
        report = agent.replay(job)
        whole = run = read_run(agent.ref.label, self._plan._changes.new, job, report)
        if not report.turns[0].error:  # the child has added a checkpoint, to show the state with all that is pending
            rows = replace(report.rows, checkpoints=report.rows.checkpoints[:-1])
            run = read_run(agent.ref.label, run.manifest, job, replace(report, rows=rows))
        return Rehearsal(run, whole.history.latest.values, report.is_async)

    def check_progress(self, rehearsal: Rehearsal) -> None:
        """Raise unless the thread's turns, finished tasks, answers and subgraphs are all kept."""
        run = rehearsal.run
        for end in self.ends:
            copy = run.history.checkpoint(end.id)
            last = max((one for one in run.history.checkpoints if one.namespace == end.namespace), key=lambda c: c.id)
            if copy not in last.lineage() or any(one.source == "input" for one in run.history.children(copy)):
                raise LeftOutError(f"It would start `{end.graph_path or 'the thread'}` again, and lose its progress.")
            _check_tasks(end, copy, run)


def _check_tasks(end: Checkpoint, copy: Checkpoint, run: Run) -> None:
    ran = {task.task_id for task in run.task_runs}
    tasks = [task for task in end.tasks if task.kind in ("node", "send", "call")]
    if again := [task.name for task in tasks if task.finished and not task.failed and task.id in ran]:
        raise LeftOutError(f"{names(again)} had finished, and would run again.")
    if any(one.source != "loop" for one in run.history.children(copy)):
        if kept := [task.name for task in tasks if task.finished or task.interrupts]:
            raise LeftOutError(f"It would lose the result or the question of {names(kept)}.")
    _check_answers(tasks, copy, run)


def _check_answers(tasks: list[Task], copy: Checkpoint, run: Run) -> None:
    ran, now = {task.task_id: task for task in run.task_runs}, {task.id: task for task in copy.tasks}
    for task in tasks:
        answers = len(now[task.id].answers) if task.id in now else 0
        if answers > len(task.answers):
            raise LeftOutError(f"LangGraph would give an earlier answer to a new question of `{task.name}`.")
        if task.failed and task.answers and task.id in ran and ran[task.id].questions:
            if is_same(now[task.id].interrupts, task.interrupts):
                raise LeftOutError(f"`{task.name}` would lose its answer, and ask again.")


def check_keys_are_kept(history: History, manifest: Manifest) -> None:
    """Raise if the graph lacks a key that holds a value. LangGraph leaves that out of the next checkpoint."""
    stateful = {one.namespace: one for one in history.checkpoints if one.namespace and ":" not in one.namespace}
    for end in (*open_ends(history), *stateful.values()):
        if not (declared := manifest.keys.get(end.graph_path)):
            continue  # the functional API has no keys, and a subgraph that is built as a node runs is not known
        held = [*end.values.items(), *((write.key, write.value) for task in end.tasks for write in task.writes)]
        kept = {key for key, spec in declared.items() if spec.stored}
        lost = sorted({key for key, value in held if not is_empty(value) and not key.startswith("__")} - kept)
        if lost:
            owner = f"the subgraph `{end.graph_path}`" if end.graph_path else "this graph"
            raise LeftOutError(
                f"It would lose {names(lost, 20)}, which {owner} does not store. Name the graph that wrote it "
                "or, if your fix removed or renamed a key, keep declaring the old one."
            )


def check_taken_up(end: Checkpoint, run: Run) -> None:
    """Raise if work that was due is not run. LangGraph passes over a node that it lacks without a word."""
    started = Counter(task.node for task in run.task_runs if task.path == end.graph_path)
    if dropped := Counter(end.still_due) - started:
        raise LeftOutError(f"{names(dropped)} was due, and this graph does not run it.")


def check_edits(edits: Edits, rehearsal: Rehearsal) -> None:
    """Raise unless the updates hold just the edited values, and a thread that was not run has just the edited state."""
    history = rehearsal.run.history
    for end, some in edits.items():
        wanted = edited(end.values, some)
        tasks = history.checkpoint(end.id).tasks
        sent = {w.key: overwrite_of(w.value)[1] for task in tasks if task.kind == "caller" for w in task.writes}
        wrong = [edit.key for edit in some if edit.key not in sent or not is_same(sent[edit.key], wanted[edit.key])]
        if not (end.namespace or rehearsal.nodes):
            pending = {write.key for task in end.tasks for write in task.writes}
            wrong += differing(wanted, rehearsal.values, {edit.key for edit in some}, but=pending)
        if wrong:
            raise LeftOutError(f"{names(wrong)} would not come out as planned.")


def differing(wanted: dict[str, Any], got: dict[str, Any], edits: set[str], *, but: set[str]) -> list[str]:
    """Name the keys that are not as wanted. LangGraph itself clears short-lived keys, and those that it lacks."""
    keys = (key for key in wanted if key not in but and (key in got or key in edits))
    return [key for key in keys if key not in got or not is_same(wanted[key], got[key])]
