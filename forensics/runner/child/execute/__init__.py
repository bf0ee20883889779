"""Re-runs recorded turns through the user's graph, on a scratch saver, and reports what happened.

It only observes. The parent process derives the verdict.
"""

from collections.abc import Callable
from typing import Any

from ..isolation.files import private_view
from ..isolation.refusals import on_blocked
from ..protocol import Job, Report
from ..schema.manifest import Units
from . import clock, models, probes, serializer, tasks, tools, tracing
from .artifacts import Artifacts
from .debugger import Debugger
from .driver import Driver
from .log import Log, active, on_progress
from .recording import Recording
from .running import Replay
from .scratch import ScratchSaver, ScratchStore, save_in_place


def install(progress: Callable[[str | None], None]) -> None:
    on_progress[:] = [progress]
    clock.install()
    serializer.install()
    save_in_place()
    tracing.install()
    tasks.install()
    models.install()
    tools.install()
    on_blocked.append(lambda what: active[0].log.halt("blocked", what) if active else None)


def replay(
    graph: Any, units: Units, job: Job, saver: ScratchSaver, store: ScratchStore, terminal: list[int] | None
) -> Report:
    log = Log()
    serializer.forget()
    saver.begin(log, job)
    store.begin(log, job["store"])
    debugger = Debugger(job["debug"], terminal) if job["debug"] and terminal else None
    tracer = tracing.Tracer([] if debugger else job["changed_lines"])
    clock.ahead[0] = job["clock_ahead"]
    graph = graph.copy({"checkpointer": saver, "store": store, "cache": None})
    recording = Recording(job, saver, Artifacts(units.all.values()))
    active[:] = [Replay(job, log, recording, units, saver, debugger)]
    try:
        with private_view() as files, tracer.running():
            is_async = Driver(graph, saver, log, job).run()
    finally:
        active.clear()
        probes.forget()
    stops = [*log.stops, *store.misses()]
    rows, unbuilt, lines = saver.rows(graph), sorted(saver.unbuilt), sorted(tracer.lines)
    calls, written = log.finished_calls(), files.writes()
    return Report(
        rows, log.tasks, calls, log.prompts, log.messages, stops, log.turns, unbuilt, lines, written, is_async
    )
