"""One imported agent, and the things that can be asked of it."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from . import execute
from .execute import tracing
from .execute.module_state import ModuleState
from .execute.scratch import ScratchSaver, ScratchStore
from .isolation import files
from .loading import keys, project, savers
from .loading.first_use import FirstUse
from .loading.loader import Loader
from .protocol import Found, Manifest, Request, Start, Statement
from .refusal import Refusal
from .schema import agents
from .schema.manifest import Units
from .schema.text import statements_in

T = TypeVar("T")


class _Built:
    def __init__(self, graph: Any, given: Any) -> None:
        self.graph, self.given = graph, given

    @cached_property
    def units(self) -> Units:
        return Units(self.graph)


class Session:
    def __init__(self, start: Start, packages: Callable[[], dict[str, str]], progress: Callable[[Any], None]) -> None:
        """`progress` is told the node or tool that is running."""
        self._start, self._packages = start, packages
        self._saver, self._store = ScratchSaver(), ScratchStore()
        self._name = project.enter(start["target"], start["archive"])
        # Before the import, so that a module that calls a model or a tool as it loads reaches neither.
        self._folders = str(Path.cwd()), sys.path[0]
        execute.install(progress)
        agents.watch()
        savers.install(self._saver, self._store)
        self._forget_the_graph()

    def _forget_the_graph(self) -> None:
        vars(self).pop("_loader", None)
        self._built: _Built | None = None
        self._module_state: ModuleState | None = None
        self._first_use: FirstUse | None = None

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self._name, self._start["target"], saver=self._saver, store=self._store)

    def answer(self, request: Request) -> Any:
        """Code that fails for want of an API key gets a placeholder, and is imported and tried again.

        After a run, the answer is then empty, and the parent sends the job again.
        """
        if request["kind"] == "search":
            return self._search(request)
        job = request["job"]
        if request["kind"] == "statements":
            return self._statements(request["modules"])
        if job is None:
            built = self._with_keys(lambda: self._build(request, fresh=False))
            return self._facts(built) if request["kind"] == "facts" else self._manifest(built)
        is_used = self._module_state is not None
        if self._module_state:
            self._module_state.restore()
        built = self._with_keys(lambda: self._build(request, fresh=job["fresh"] and is_used))
        units = built.units
        self._module_state = self._module_state or ModuleState()
        self._first_use = self._first_use or FirstUse()
        savers.allow_project_types(self._saver, job["classes"])
        report = execute.replay(built.graph, units, job, self._saver, self._store, self._start["terminal"])
        if files.last_run_left_files():
            self._first_use.forget()
        errors = "\n".join(str(call.error) for call in report.calls if call.failed)
        may_repeat = not self._start["allow_writes"]  # or real files would change twice
        return {} if may_repeat and self._supply_key(errors, may_guess=False) else report

    def _supply_key(self, failure: str, *, may_guess: bool) -> bool:
        if is_supplied := keys.supply_for(failure, may_guess=may_guess):
            project.forget_modules()
            self._forget_the_graph()
        return is_supplied

    def _with_keys(self, load: Callable[[], T]) -> T:
        while True:
            try:
                return load()
            except Refusal as refusal:
                if not self._supply_key(str(refusal), may_guess=True):
                    raise

    def _search(self, request: Request) -> list[Found]:
        self._with_keys(lambda: self._loader)
        imported = {str(Path(str(project.file_of(module))).resolve()) for module in project.modules()}
        found = []
        for number, (file, expressions) in enumerate(request["leads"].items()):
            if file in imported:
                found.append(Found(number, {}, {}))
                for text in expressions:
                    try:
                        graphs = self._with_keys(lambda: self._loader.search(file, text, request["config"]))  # noqa: B023
                        found[-1].graphs.update({name: self._manifest(_Built(graph, None)) for name, graph in graphs})
                    except Refusal as refusal:
                        found[-1].failures[text] = str(refusal)
        return found

    def _build(self, request: Request, *, fresh: bool) -> _Built:
        given = request["config"], request["context"]
        loader = self._loader  # the import comes first, since what it writes outlasts each build
        fresh = fresh and not loader.has_started_an_app  # a server runs its lifespan once
        if self._built is None or fresh or (loader.takes_config and given != self._built.given):
            files.begin_build()
            with tracing.loading():
                graph = loader.build(*given)
            if self._built is None or graph is not self._built.graph:
                self._built = _Built(graph, given)
        return self._built

    def _facts(self, built: _Built) -> dict[str, Any]:
        from .lint import describe  # a replay of many threads never needs the static reader

        has_checkpointer = self._start["target"]["served"] or bool(built.graph.checkpointer)
        more = {"has_checkpointer": has_checkpointer, "file": self._loader.file, "packages": self._packages()}
        return {**describe(built.graph), **more}

    def _manifest(self, built: _Built) -> Manifest:
        units, modules = built.units, self._modules()  # in this order: the units may import more of the project
        used = {*modules.values(), *(file for unit in units.all.values() for file in unit.files)}
        return Manifest(
            units=tuple(units.all.values()),
            keys=units.keys,
            file=self._loader.file,
            files={file: _checksum_of(file) for file in sorted(used) if Path(file).is_file()},
            takes_config=self._loader.takes_config,
            modules=modules,
            release=self._packages().get("langgraph", ""),
            folders=self._folders,
            opened=tuple(sorted(file for file, line in tracing.loaded if not line)),
        )

    def _modules(self) -> dict[str, str]:
        """The file of each module. The graph's own has no name, since old and new code may be in files of two names."""
        own = self._loader.file
        found = {module.__name__: str(project.file_of(module)) for module in project.modules()}
        return {"" if file == own else name: file for name, file in found.items()}

    def _statements(self, names: list[str]) -> dict[str, list[Statement]]:
        files = self._modules()
        return {name: statements_in(files[name], tracing.loaded) for name in names if name in files}


@cache
def _checksum_of(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()
