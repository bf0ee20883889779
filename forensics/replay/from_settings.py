"""Fills in from the settings whatever the caller has left out. Every front end comes through here."""

import os
from dataclasses import replace
from pathlib import Path

from forensics.config.project import FROM_SETTINGS, NamedGraph
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError
from forensics.privacy.masker import mask
from forensics.replay.options import ReplayOptions, candidate_ref
from forensics.runner.ref import GraphRef, names_path, place_of, split_spec
from forensics.runner.variables import read_env_file


def with_settings(options: ReplayOptions, settings: Settings, *, with_baseline: bool = False) -> ReplayOptions:
    """Return the options, with what they lack taken from the settings. Doing so twice changes nothing.

    Options that name a graph get the baseline only `with_baseline`: an exported test must go on having none.
    """
    if options._graphs:
        return options
    shared, graphs = settings.replay, _graphs(options.graph, settings)
    _refuse_unfit(options.baseline, graphs)
    lacks_baseline = options.baseline is None and options.baseline_ref is None and (with_baseline or not options.graph)
    is_theirs = from_here(graphs[0].graph, Path()) in (one.graph for one in named_graphs(settings))
    filled = replace(
        options,
        graph=graphs[0].graph,
        baseline_ref=shared.baseline_ref if lacks_baseline else options.baseline_ref,
        python=options.python or _python(settings),
        config=options.config or shared.config,
        store=options.store or (shared.store and str(_in_project(shared.store, settings))),
        _env=_variables(settings),
        _graphs=graphs,
        _folder=settings.folder if is_theirs else None,
        _stand_ins=frozenset({"config"} if shared.config and not options.config else ()),
    )
    return filled.for_graph(graphs[0]) if len(graphs) == 1 else filled


def _refuse_unfit(baseline: str | None, graphs: tuple[NamedGraph, ...]) -> None:
    calls = [spec for spec in (baseline or "", *(one.graph for one in graphs)) if "(" in spec]
    if mask(calls) != calls:  # a graph's name is printed, and is written in tests and settings
        raise ConfigError("The graph's name holds a secret. Use a dummy value there, or a name from its module.")
    if baseline and len(graphs) > 1:
        raise ConfigError(f"--baseline is one graph, and the settings name several. {_choose_from(graphs)}")


def _python(settings: Settings) -> str | None:
    python = settings.replay.python
    if python and (names_path(python) or _in_project(python, settings).exists()):
        return str(_in_project(python, settings))
    return python  # a command, if anything


def _variables(settings: Settings) -> dict[str, str]:
    shared = settings.replay
    from_file = read_env_file(str(_in_project(shared.env_file, settings))) if shared.env_file else {}
    return {**{name: str(value) for name, value in shared.env.items()}, **from_file}


def graph_to_read(graph: str, python: str | None, git_ref: str | None, settings: Settings) -> GraphRef:
    """For a command that imports one graph to read it, and replays nothing."""
    options = with_settings(ReplayOptions(graph=graph or FROM_SETTINGS, python=python, graph_ref=git_ref), settings)
    if len(options._graphs) > 1:
        raise ConfigError(f"This reads one graph, and the settings name several. {_choose_from(options._graphs)}")
    return candidate_ref(options)


def named_graphs(settings: Settings) -> tuple[NamedGraph, ...]:
    """The graphs of the settings, each named as from the working folder."""
    return tuple(replace(one, graph=from_here(one.graph, settings.folder)) for one in settings.graphs)


def entries_for(spec: str, settings: Settings) -> list[NamedGraph]:
    """Those of `named_graphs` that are spelt as the spec is, or else those that lead to the same file and name."""
    known = named_graphs(settings)
    if spelt_alike := [one for one in known if one.graph == from_here(spec, Path())]:
        return spelt_alike
    place = place_of(spec, Path()) if known else None
    pairs = zip(known, settings.graphs, strict=True)
    return [one for one, written in pairs if place and place_of(written.graph, settings.folder) == place]


def _graphs(given: str, settings: Settings) -> tuple[NamedGraph, ...]:
    known = named_graphs(settings)
    if given and given != FROM_SETTINGS:
        same = (one.context for one in entries_for(given, settings))
        return (NamedGraph(graph=given, context=next(same, None)),)
    if not known:
        raise ConfigError(
            "Name the code with --graph, such as --graph agent.py:graph. "
            "Or run `forensics init SOURCE` in the project's folder, and no command will need it."
        )
    return known


def _choose_from(graphs: tuple[NamedGraph, ...]) -> str:
    return f"Give --graph one of: {', '.join(one.graph for one in graphs)}."


def _in_project(path: str, settings: Settings) -> Path:
    return settings.folder / os.path.expanduser(path)  # noqa: PTH111 (Path's raises on ~nobody)


def from_here(spec: str, folder: Path, here: Path = Path()) -> str:
    """Rename a graph or a path that starts from `folder`, so that it starts from `here`."""
    where, attr = split_spec(spec)
    if names_path(where):
        where = Path(os.path.relpath(folder / os.path.expanduser(where), here)).as_posix()  # noqa: PTH111
        where = where if names_path(where) else f"./{where}"  # a bare folder would be taken for a module
    return f"{where}:{attr}" if attr else where
