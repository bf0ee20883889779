"""Replays a batch of threads on both versions of the code. It runs here, in another process, or on a cluster."""

import threading
from collections import Counter
from dataclasses import replace

from forensics.core.errors import GraphError, GraphTimeoutError, SourceError
from forensics.core.model import History
from forensics.core.paths import covers
from forensics.core.wording import names
from forensics.replay import masking
from forensics.replay.fit import WrongGraphError, misfit
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan
from forensics.replay.replayer import Replayer
from forensics.replay.rows import Rows, read_history_and_rows
from forensics.replay.sides import Sides
from forensics.rerun.compare import compare
from forensics.rerun.impact import resume
from forensics.rerun.impact.choose import PAUSED
from forensics.rerun.impact.result import ThreadImpact
from forensics.rerun.lessons import ANOTHER_RELEASE
from forensics.sources.rows import Source
from forensics.verdict import evidence
from forensics.verdict.comparison import Comparison
from forensics.verdict.effect import Effect, Outcome, effect_of
from forensics.verdict.review import fold

_MOST_DIFFERENCES = 20
_MOST_HANGS = 3  # in one node, after which the threads that run it are not waited for
_IDLE_SECONDS = 10


class Worker:
    """It keeps one child process for each version, from one batch to the next."""

    def __init__(self, source: Source, options: ReplayOptions, reveal: bool, cancel: threading.Event | None) -> None:
        self._source, self._options, self._reveal = source, options, reveal
        self.replayer, self.cancel = Replayer(source, options, cancel), cancel
        self._hangs: Counter[str | None] = Counter()

    def run(self, thread_id: str) -> ThreadImpact:
        try:
            return self._thread(thread_id)
        except (SourceError, WrongGraphError) as error:
            return ThreadImpact(thread_id, "unknown", str(error))
        except GraphError as error:
            if self.replayer.sides.known is None and "as its config" not in str(error):
                raise  # the code does not load, which is no one thread's doing
            return self._failed(thread_id, error)

    def _failed(self, thread_id: str, error: GraphError) -> ThreadImpact:
        changes = self.replayer.sides.known
        if isinstance(error, GraphTimeoutError):
            self._hangs[error.running] += 1
        is_new = error.is_the_candidates and changes is not None and not changes.is_same_code
        reason = str(error) if self._reveal else masking.masker_for([], [], self.replayer.options).text(str(error))
        # How far its code ran is not known, and so none of it is called unreached.
        reached = frozenset(filter(None, [error.running]))
        outcome: Outcome = "broke" if is_new else "unknown"
        graph = self.replayer.options.graph
        return ThreadImpact(thread_id, outcome, reason, graph=graph, _reached=reached, _died_in=reached)

    def _thread(self, thread_id: str) -> ThreadImpact:
        history, rows = read_history_and_rows(self._source, thread_id)
        if not history.checkpoints:
            raise SourceError("It was deleted while the run went on.")
        # Of graphs that fit equally, those that do as recorded count, and of those the one that fares worst.
        tried = [self._on(sides, history, rows) for sides in self.replayer.writers(history)]
        return min(tried, key=lambda one: (one.graph is None, bool(one._departure), one.rank))

    def _on(self, sides: Sides, history: History, rows: Rows) -> ThreadImpact:
        thread_id, graph, is_paused = history.thread_id, sides.options.graph, history.latest.status in PAUSED
        plan = self.replayer.plan(history, None, sides=sides)
        if why := self._why_not(history):
            return ThreadImpact(thread_id, "unknown", why, paused=is_paused, graph=graph)
        c = self._compare(plan, rows)
        effect, departure = effect_of(c), _departure(c)
        signs = misfit(history, c.changes.old or c.changes.new, sides.options.baseline or graph)
        if not effect.differences and (why := signs.doubt(departs=bool(departure))):
            said = f"No named graph is known to have written this thread: {why}."
            return ThreadImpact(thread_id, "unknown", c.mask(said), paused=is_paused)
        found = self._impact(thread_id, effect, c)
        found = self._with_resume(found, history, rows) if is_paused else found
        return replace(found, graph=graph, _departure=departure and c.mask(departure))

    def _why_not(self, history: History) -> str | None:
        tasks = [task for checkpoint in history.current for task in checkpoint.tasks]
        if history.latest.status == "finished" and not any(task.finished for task in tasks):
            return "It stores no steps to replay. It was saved only on exit, or was pruned."
        hung = [task.name for task in tasks if self._hangs[task.name] >= _MOST_HANGS]
        return f"It was not replayed, since `{hung[0]}` hung on {_MOST_HANGS} other threads." if hung else None

    def _compare(self, plan: Plan, rows: Rows) -> Comparison:
        job = self.replayer.job(plan, rows)
        job["fresh"] = False  # building the graph anew for each run would take longer than the run
        return compare(
            self.replayer, plan, job=job, reveal=self._reveal, is_impatient=bool(self._hangs), any_release=True
        ).comparison

    def _impact(self, thread_id: str, effect: Effect, c: Comparison) -> ThreadImpact:
        leading = [item.difference for item in fold({thread_id: effect.differences})]
        causes = [
            one
            for one in effect.differences
            if one.reason is None or (one.kind == "error" and effect.outcome == "broke")
        ]
        admitted = [one for one in causes if any(covers(pattern, one.path) for pattern in self._options.accept)]
        is_accepted = bool(causes) and len(admitted) == len(causes)
        # What broke comes first, and then what the user has not yet admitted.
        leading.sort(key=lambda one: (effect.outcome == "broke" and one.kind != "error", one in admitted))
        shown = [*leading, *(one for one in effect.differences if one not in leading)][:_MOST_DIFFERENCES]
        raised = {call.task_id for call in c.after.calls if call.error}
        needy = (run for run in c.after.task_runs if run.outside == "the context" and run.task_id in raised)
        return ThreadImpact(
            thread_id,
            effect.outcome,
            c.mask(effect.reason) if effect.reason else "",
            tuple(one.masked(c.mask) for one in shown),
            is_accepted,
            _reached=frozenset({step.actor for step in c.new.steps.values()} | {call.name for call in c.after.calls}),
            _lines=c.after.lines,
            _lack_context=tuple(run.node for run in needy),
        )

    def _with_resume(self, found: ThreadImpact, history: History, rows: Rows) -> ThreadImpact:
        """A paused thread will go on from where it waits, so that run counts as much as the replay from its start."""
        sides = self.replayer.sides
        c = self._compare(self.replayer.plan(history, None, checkpoint=history.latest.id, sides=sides), rows)
        obstacles = resume.obstacles(c, history, lambda: self.replayer.facts(history, sides))
        can_resume = not any(one.stops_it for one in obstacles)
        effect = effect_of(c, has_recording=False)
        if obstacles:
            differences = tuple(one.as_difference(history.latest.turn) for one in obstacles)
            effect = Effect("changed" if can_resume else "broke", "", differences)
        elif effect.outcome == "same":
            effect = _doubt_about_what_is_ahead(c, history) or effect
        resumed = self._impact(found.thread_id, effect, c)
        worse = min((resumed, found), key=lambda one: one.rank)
        ahead = {name for at in resume.waiting_points(history) for name in resume.nodes_ahead(c.changes, at)}
        reached = found._reached | resumed._reached | (ahead if worse.outcome == "unknown" else set())
        return replace(worse, paused=True, can_resume=can_resume, _reached=reached, _lines=found._lines | c.after.lines)


def _departure(c: Comparison) -> str | None:
    """A sentence on where the old code does not do as recorded, even if it was then given its recorded writes."""
    if served := [run.node for run in c.after.task_runs if run.outside == ANOTHER_RELEASE]:
        return f"{names(served)} did not do as recorded. Another release ran it, or it lacks a variable or context."
    said = evidence.departure(c)
    return said and f"In the baseline, {said}."


def _doubt_about_what_is_ahead(c: Comparison, history: History) -> Effect | None:
    """No run gets past a question that has no answer yet."""
    if c.after.history.latest.status == "finished":
        return None
    ahead = {name for at in resume.waiting_points(history) for name in resume.nodes_ahead(c.changes, at)}
    unrun = {name for edit in c.changes.unrun(c.after.lines) for name in c.changes.owners(edit)}
    finished = {step.actor for step in c.new.steps.values() if step.finished}
    moved = {c.changes.units[name].name for name in c.changes.moved}
    changed = sorted(ahead & (unrun | (c.changes.changed_names | moved) - finished))
    said = f"It may go on to {names(changed)}, which changed. Only its answer can show what happens then."
    return Effect("unknown", said) if changed else None


_local = threading.local()


def work(
    run_id: str, options: ReplayOptions, reveal: bool, source: Source, thread_ids: list[str]
) -> list[ThreadImpact]:
    """For a worker that is not told when the run is over, and so closes its children once it has been idle a while."""
    timer, known_id, worker = getattr(_local, "kept", (None, None, None))
    if timer:
        timer.cancel()
        timer.join()
    if worker is None or known_id != run_id:
        if worker:
            worker.replayer.close()
        worker = Worker(source, options, reveal, None)
    try:
        return list(map(worker.run, thread_ids))
    finally:
        timer = threading.Timer(_IDLE_SECONDS, worker.replayer.close)
        timer.daemon = True
        timer.start()
        _local.kept = timer, run_id, worker
