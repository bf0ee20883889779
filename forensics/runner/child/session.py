"""One imported agent, and the three things that can be asked of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from . import execute
from .execute.module_state import ModuleState
from .execute.scratch import ScratchSaver, ScratchStore
from .isolation import files
from .loading import project, savers
from .loading.first_use import FirstUse
from .loading.loader import Loader
from .protocol import Manifest, Request, Start
from .schema import agents
from .schema.manifest import Units


class _Built:
    def __init__(self, graph: Any, given: Any) -> None:
        self.graph, self.given = graph, given

    @cached_property
    def units(self) -> Units:
        return Units(self.graph)


class Session:
    def __init__(self, start: Start, packages: Callable[[], dict[str, str]]) -> None:
        self._start, self._packages = start, packages
        self._saver, self._store = ScratchSaver(), ScratchStore()
        name = project.enter(start["target"], start["archive"])
        # Before the import, so that a module that calls a model or a tool as it loads reaches neither.
        execute.install()
        agents.watch()
        savers.install(self._saver, self._store)
        self._loader = Loader(name, start["target"], saver=self._saver, store=self._store)
        self._built: _Built | None = None
        self._module_state: ModuleState | None = None
        self._first_use: FirstUse | None = None

    def answer(self, request: Request) -> Any:
        job = request["job"]
        if job is None:
            built = self._build(request, fresh=False)
            return self._facts(built) if request["kind"] == "facts" else self._manifest(built)
        is_used = self._module_state is not None
        if self._module_state:
            self._module_state.restore()
        built = self._build(request, fresh=job["fresh"] and is_used)
        units = built.units
        self._module_state = self._module_state or ModuleState()
        self._first_use = self._first_use or FirstUse()
        savers.allow_project_types(self._saver, job["classes"])
        report = execute.replay(built.graph, units, job, self._saver, self._store, self._start["terminal"])
        if files.last_run_left_files():
            self._first_use.forget()
        return report

    def _build(self, request: Request, *, fresh: bool) -> _Built:
        given = request["config"], request["context"]
        if self._built is None or fresh or (self._loader.takes_config and given != self._built.given):
            files.begin_build()
            graph = self._loader.build(*given)
            if self._built is None or graph is not self._built.graph:
                self._built = _Built(graph, given)
        return self._built

    def _facts(self, built: _Built) -> dict[str, Any]:
        from .lint import describe  # a replay of many threads never needs the static reader

        has_checkpointer = self._start["target"]["served"] or bool(built.graph.checkpointer)
        more = {"has_checkpointer": has_checkpointer, "file": self._loader.file, "packages": self._packages()}
        return {**describe(built.graph), **more}

    def _manifest(self, built: _Built) -> Manifest:
        units = built.units
        used = {
            *(file for unit in units.all.values() for file in unit.files),
            *filter(None, map(project.file_of, project.modules())),
        }
        return Manifest(
            tuple(units.all.values()), units.keys, self._loader.file, tuple(sorted(used)), self._loader.takes_config
        )
