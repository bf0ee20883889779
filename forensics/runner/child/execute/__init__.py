"""Re-runs recorded turns through the user's graph, on a scratch saver, and reports what happened.

It only observes. The parent process derives the verdict.
"""

import asyncio
from typing import Any

from . import models, nodes, tools
from .driver import Driver, needs_async
from .log import Log
from .scratch import ScratchSaver, ScratchStore


class Session:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._log = Log(job["recorded_error"])
        self.saver = ScratchSaver(self._log, whole=job["whole_checkpoints"])
        self.store = ScratchStore(self._log)
        # Before the import, so that a module that calls a model or tool as it loads reaches neither.
        models.install(self._log, job)
        tools.install(self._log, job, self.saver)

    def run(self, graph: Any) -> dict[str, Any]:
        job, log = self._job, self._log
        nodes.install(log)
        graph = graph.copy({"checkpointer": self.saver, "store": self.store, "cache": None})
        use_async = needs_async(graph) if job["use_async"] is None else job["use_async"]
        self.saver.seed(job)
        driver = Driver(graph, self.saver, log, job)
        if use_async:
            asyncio.run(driver.run_async())
        else:
            driver.run()
        if driver.wrong_style and job["use_async"] is None:
            return {"retry_with_async": not use_async}
        return {**log.report(self.store.misses()), "rows": self.saver.rows(graph)}


def prepare(job: dict[str, Any]) -> Session:
    return Session(job)
