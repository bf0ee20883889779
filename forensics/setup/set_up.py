"""`init`: finds how to replay a project, proves it on a few threads, and writes it down. Run again, it only checks."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from forensics.analysis.commit import RECORDED
from forensics.config.project import NamedGraph
from forensics.config.settings import Settings
from forensics.core.errors import CancelledError, ConfigError, GraphError
from forensics.core.wording import count, names
from forensics.privacy.masker import mask
from forensics.replay.from_settings import from_here, with_settings
from forensics.replay.options import ReplayOptions
from forensics.rerun.impact.choose import Choice
from forensics.rerun.impact.result import Impact
from forensics.rerun.impact.run import Where, measure_impact
from forensics.runner.archive import has_commits
from forensics.setup.environment import find_env_file, find_python
from forensics.setup.leads import find_leads
from forensics.setup.search import Search
from forensics.setup.settings_file import write_settings
from forensics.sources.rows import Source

_MOST_MATCHED, _PROVEN_ON, _MOST_FAILURES = 300, 3, 5


@dataclass(frozen=True)
class FoundGraph:
    graph: str
    threads: int  # of those that were looked at
    replayed: int
    as_recorded: int


@dataclass(frozen=True)
class Setup:
    file: str
    written: bool
    python: str | None
    env_file: str | None
    baseline_ref: str | None
    threads: int  # that were looked at
    graphs: tuple[FoundGraph, ...]
    unclaimed: tuple[str, ...]  # the threads that none of the graphs wrote
    problems: tuple[str, ...]  # each says what to add or change
    notes: tuple[str, ...]
    _settings: Settings = field(repr=False)
    _has_ties: bool = field(repr=False)  # some thread fits two graphs

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        name = Path(self.file).name
        done = (
            f"Wrote {name}." if self.written else f"{name} was not changed." if self.graphs else "Nothing was written."
        )
        if self.problems:
            return f"{done} See to the list above, and run this again."
        if self._has_ties:
            return f"{done} `replay` and `verify` still need --graph for a thread that fits two graphs."
        return f"{done} `replay`, `verify` and `impact` now need no --graph."


def plan_set_up(settings: Settings, graphs: Sequence[str], *, force: bool) -> list[str]:
    """Return the graphs and files that `set_up` may import."""
    if graphs:
        return list(graphs)
    leads, named = find_leads(settings.folder), [one.graph for one in settings.graphs if not force]
    return list(dict.fromkeys([*named, *leads.served, *leads.held, *leads.called]))


def set_up(
    source: Source,
    settings: Settings,
    choice: Choice,
    graphs: Sequence[str],
    python: str | None,
    *,
    force: bool,
    timeout: float,
    cancel: threading.Event | None,
    say: Callable[[str], None],
) -> Setup:
    may_write = force or not settings.graphs
    asked = [from_here(graph, Path(), settings.folder) for graph in graphs]
    named = asked if may_write else [one.graph for one in settings.graphs]
    python = python and _as_a_setting(python, settings.folder)
    if not may_write and ({*asked} - {*named} or (python and python != settings.replay.python)):
        raise ConfigError(f"{settings.file} already names the graphs. Edit it, or add --force to replace them.")
    settings = _with_environment(settings, python) if may_write else settings
    search = Search(source, settings, choice.threads[-_MOST_MATCHED:], cancel, say, timeout)
    report = _Report(search, named, may_search=not graphs)
    found = [report.prove(one) for one in report.graphs if one.graph in search.manifests]
    settings = search.settings.with_project(report.graphs, search.settings.replay)
    if written := may_write and bool(found):
        write_settings(settings)
    return Setup(
        file=str(settings.file),
        written=written,
        python=settings.replay.python,
        env_file=settings.replay.env_file,
        baseline_ref=settings.replay.baseline_ref,
        threads=len(search.thread_ids),
        graphs=tuple(found),
        unclaimed=tuple(report.match.strays),
        problems=tuple(dict.fromkeys(map(mask, report.problems))),
        notes=tuple(dict.fromkeys(map(mask, report.notes))),
        _settings=settings,
        _has_ties=bool(report.match.shared),
    )


def _with_environment(settings: Settings, python: str | None) -> Settings:
    """What the user has already put in the file stays."""
    known, folder = settings.replay, settings.folder
    shared = replace(
        known,
        python=python or known.python or find_python(folder),
        env_file=known.env_file or find_env_file(folder),
        baseline_ref=known.baseline_ref or ("HEAD" if has_commits(folder) else None),
    )
    return settings.with_project(settings.graphs, shared)


def _as_a_setting(python: str, folder: Path) -> str:
    is_relative = Path(python).exists() and not Path(python).is_absolute()
    return from_here(f"./{python}", Path(), folder) if is_relative else python


class _Report:
    """Chooses the graphs, and gathers what there is to say about them."""

    def __init__(self, search: Search, named: list[str], *, may_search: bool) -> None:
        self._search = search
        self.notes: list[str] = []
        search.load(named)
        self.problems = list(search.failures.values())
        leads = None if named else find_leads(search.settings.folder)
        if leads:
            search.follow(leads)
        self.match = search.match()
        known = {one.graph: one for one in search.settings.graphs}
        chosen = named or [graph for graph in search.manifests if graph in self.match.threads]
        self.graphs = tuple(known.get(graph) or NamedGraph(graph=graph) for graph in chosen)
        if self.match.strays and not self.problems:
            suggestions = self._suggestions(chosen) if named and may_search else []
            self._explain_strays(leads.hints if leads else suggestions)
        self.notes += [
            f"{count(len(threads), 'thread')}, such as {threads[0]}, could be from {names(tied, 9)}. `impact` tries "
            "each. To settle it, remove a graph from the settings, or give it `threads` or `metadata`."
            for tied, threads in self.match.shared.items()
        ]
        if self.graphs and not search.settings.replay.baseline_ref:
            self.notes.append('There is no old code to compare with. Commit it, and set baseline_ref = "HEAD".')

    def _suggestions(self, chosen: list[str]) -> list[str]:
        """The project may have gained an agent since the settings were written."""
        wider = replace(self._search, manifests=dict(self._search.manifests), failures={})
        wider.follow(find_leads(wider.settings.folder))
        strays = self.match.strays.keys()
        more = [
            graph for graph, threads in wider.match().threads.items() if graph not in chosen and strays & {*threads}
        ]
        return [f'`{graph}` wrote some of them. Add a [[graphs]] table with graph = "{graph}".' for graph in more]

    def _explain_strays(self, hints: list[str]) -> None:
        """An agent that is gone leaves threads too, so they are a problem only if something may be done about it."""
        search, strays = self._search, self.match.strays
        thread, why = next(iter(strays.items()))
        example = f"{thread}: {why}" if why else thread
        said = f"None of the graphs wrote {count(len(strays), 'thread')}, such as {example}."
        failures = list(dict.fromkeys(search.failures.values()))[:_MOST_FAILURES]
        if self.graphs and not (failures or hints):
            self.notes.append(said)
            return
        self.problems += [
            said if search.manifests else "No graph could be loaded.",
            *failures,
            *list(dict.fromkeys(hints))[:_MOST_FAILURES],
        ]
        settings = search.settings
        if failures and not settings.replay.env_file and (settings.folder / ".env.example").is_file():
            self.problems.append("There is no .env. Copy .env.example to it; dummy keys will do.")
        if not (failures or hints):
            self.problems.append("Run this in the project's folder, or name the graph with --graph.")

    def prove(self, named: NamedGraph) -> FoundGraph:
        """Replay a few of its threads, as `impact` will."""
        threads = self.match.threads.get(named.graph, [])
        if not threads:
            self.problems.append(f"`{named.graph}` wrote none of these threads, so nothing shows that it replays.")
            return FoundGraph(named.graph, 0, 0, 0)
        self._search.say(f"Replaying {named.graph}")
        try:
            impact = self._replay(named, threads[:_PROVEN_ON])
        except GraphError as error:
            self.problems.append(str(error))
            return FoundGraph(named.graph, len(threads), 0, 0)
        if impact.is_partial:
            raise CancelledError("It was stopped, and nothing was written.")
        failed = [one for one in impact.threads if one._departure or (one.outcome == "unknown" and not one.differences)]
        said = [f"Thread {one.thread_id} on `{named.graph}`: {one._departure or one.reason}" for one in failed]
        # An earlier release may have written some, so one that does replay proves the set-up.
        (self.problems if len(failed) == len(impact.threads) else self.notes).extend(said[:1])
        self.notes += [notice for notice in impact.notices if "the same code" not in notice]
        self._note_what_is_not_stored(named, impact)
        proven = sum(one not in failed and not one._lack_context for one in impact.threads)
        return FoundGraph(named.graph, len(threads), len(impact.threads), proven)

    def _note_what_is_not_stored(self, named: NamedGraph, impact: Impact) -> None:
        manifest = self._search.manifests[named.graph]
        if lacking := sorted({node for one in impact.threads for node in one._lack_context}):
            self.problems.append(f"{names(lacking)} could not run without the run's context. {_add_context(named)}")
        elif named.context is None and (readers := [unit.name for unit in manifest.units if unit.reads_context]):
            self.notes.append(f"{names(readers)} may read the run's context. {_add_context(named)}")
        users = [unit.name for unit in manifest.units if unit.uses_store]
        if users and not self._search.settings.replay.store:
            self.notes.append(f"{names(users)} may use the long-term store, which starts empty. Fill it with --store.")

    def _replay(self, named: NamedGraph, threads: list[str]) -> Impact:
        search = self._search
        settings = search.settings.with_project((named,), search.settings.replay)
        options = with_settings(ReplayOptions(timeout=search.timeout), settings)
        if options.baseline_ref in (None, "", RECORDED):
            options = replace(options, baseline=options.graph, baseline_ref=None)
        chosen, here = Choice(threads, len(threads)), Where(1, None)
        return measure_impact(search.source, options, settings, chosen, False, here, None, search.cancel)


def _add_context(named: NamedGraph) -> str:
    return f'It is never stored, so add context = {{ name = "value" }} to the [[graphs]] table of `{named.graph}`.'
