"""Shares the chosen threads out among workers, and gathers what they find."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from forensics.config.settings import Settings
from forensics.core.errors import CancelledError, ConfigError, GraphError, SourceError
from forensics.core.wording import count
from forensics.history import load_history
from forensics.replay.changes import Changes, Line
from forensics.replay.edits import differing_modules
from forensics.replay.fit import WrongGraphError
from forensics.replay.options import ReplayOptions, baseline_ref, candidate_ref
from forensics.replay.plan import BatchPlan, placeholders_in_words
from forensics.replay.replayer import Replayer
from forensics.replay.sides import Sides
from forensics.rerun.impact.choose import Choice
from forensics.rerun.impact.result import Impact, ThreadImpact
from forensics.rerun.impact.threads import Worker, work
from forensics.scan import Progress
from forensics.scan.executors import cores, map_batches
from forensics.sources.rows import Source
from forensics.verdict.review import SERVED_BLINDLY

_BATCH = 10
_FEWEST_FOR_PROCESSES = 150  # each further worker imports both versions again


@dataclass(frozen=True)
class Where:
    workers: int | None
    scheduler: str | None


def measure_impact(
    source: Source,
    options: ReplayOptions,
    settings: Settings,
    choice: Choice,
    reveal: bool,
    where: Where,
    progress: Progress | None,
    cancel: threading.Event | None,
) -> Impact:
    """Ctrl-C, or `cancel`, gives what is known so far."""
    _require_baseline(options)
    options = replace(options, accept=(*options.accept, *settings.accept))
    chosen, notices = choice.threads, tuple(filter(None, [choice.left_out]))
    found: list[ThreadImpact] = []
    own = Worker(source, options, reveal, cancel)
    with closing(own.replayer):
        try:
            for done in _run(own, source, partial(work, uuid.uuid4().hex, options, reveal), chosen, where):
                found += done
                if progress:
                    progress(len(found), len(chosen))
            _load_the_rest(own.replayer.graphs)
        except (KeyboardInterrupt, CancelledError):
            notices += (f"It was stopped after {len(found):,} of {len(chosen):,} threads.",)
    known = {sides.options.graph: sides.known for sides in own.replayer.graphs if sides.known}
    if known and all(changes.is_same_code for changes in known.values()):
        notices += (_same_code(known),)
    notices += tuple(dict.fromkeys(said for changes in known.values() for said in changes.untested_release))
    notices += tuple(placeholders_in_words(own.replayer.graphs))
    manifests = [one for changes in known.values() for one in (changes.old, changes.new) if one]
    order = {thread: number for number, thread in enumerate(chosen)}
    return Impact(
        threads=tuple(sorted(found, key=lambda thread: order[thread.thread_id])),
        matched=choice.matched,
        scope=_scope(options, choice, len(found)),
        not_reached=_for_each_graph(_not_reached, known, found),
        only_unknown=_for_each_graph(_only_unknown, known, found),
        notices=notices,
        strict=options.strict,
        is_partial=len(found) < len(chosen),
        files={file: checksum for manifest in manifests for file, checksum in manifest.files.items()},
    )


def _same_code(known: dict[str, Changes]) -> str:
    is_edited = any(one.old and differing_modules(one.old, one.new) for one in known.values())
    apart = ", apart from such things as comments and local names" if is_edited else ""
    return f"The baseline and the candidate are the same code{apart}."


def _load_the_rest(graphs: list[Sides]) -> None:
    """A graph that ran no thread in this process may still have changed, or may no longer load."""
    for sides in graphs:
        try:
            if sides.known is None:
                sides.changes({}, sides.options.context)
        except GraphError as error:
            if "as its config" not in str(error):
                raise


def _for_each_graph(
    describe: Callable[[Changes, list[ThreadImpact]], Iterator[str]],
    known: dict[str, Changes],
    threads: list[ThreadImpact],
) -> tuple[str, ...]:
    """Graphs may share code, so a line counts wherever it ran. A node is its own graph's, whatever its name."""
    said = {}
    for graph, changes in known.items():
        seen = [one if one.graph == graph else replace(one, _reached=frozenset(), differences=()) for one in threads]
        said[graph] = list(describe(changes, seen))
    of_all = {text for texts in said.values() for text in texts if all(text in other for other in said.values())}
    named = (text if text in of_all else f"{graph}: {text}" for graph, texts in said.items() for text in texts)
    return tuple(dict.fromkeys(named))


def plan_impact(source: Source, options: ReplayOptions, choice: Choice) -> BatchPlan:
    _require_baseline(options)
    plans, skipped = [], {}
    with closing(Replayer(source, options, None)) as replayer:
        for thread in choice.threads:
            try:
                history = load_history(source, thread)
                plans += [replayer.plan(history, None, sides=sides) for sides in replayer.writers(history)]
            except (SourceError, WrongGraphError) as error:
                skipped[thread] = str(error)
            except GraphError as error:
                if replayer.sides.known is None:
                    raise  # the code does not load
                skipped[thread] = str(error)
    return BatchPlan(tuple(plans), skipped, 0, tuple(filter(None, [choice.left_out])))


def _require_baseline(options: ReplayOptions) -> None:
    if baseline_ref(options) is None:
        raise ConfigError("Name the code that runs today, with --baseline G or --baseline-ref REF.")


def _scope(options: ReplayOptions, choice: Choice, replayed: int) -> str:
    old = baseline_ref(options)
    assert old
    filtered = f", of which {choice.matched:,} match `{choice.filters}`" if choice.filters else ""
    new = candidate_ref(options)
    ours, theirs = (new.spec, old.spec) if new.label == old.label else (new.label, old.label)
    code = f"`{ours}` against `{theirs}`"
    if len(options._graphs) > 1:
        code = f"The {len(options._graphs)} graphs of the settings against their code at `{old.git_ref}`"
    return f"{code}, on {count(replayed, 'thread')}. The source has {choice.total:,}{filtered}."


def _not_reached(changes: Changes, threads: list[ThreadImpact]) -> Iterator[str]:
    reached = {name for thread in threads for name in thread._reached}
    missed = changes.changed_names - reached
    yield from (f"`{name}` changed, and never ran." for name in sorted(missed))
    accounted_for = missed.union(*(thread._died_in for thread in threads))
    if unrun := [edit for edit in changes.unrun(_lines(threads)) if accounted_for.isdisjoint(changes.owners(edit))]:
        yield f"This changed code never ran: {changes.describe(unrun)}."


def _only_unknown(changes: Changes, threads: list[ThreadImpact]) -> Iterator[str]:
    unknown = [thread for thread in threads if thread.outcome == "unknown" and not thread.accepted]
    known = [thread for thread in threads if thread.outcome != "unknown" or thread.accepted]
    units = {name for thread in unknown for name in thread._reached}.difference(*(one._reached for one in known))
    yield from (f"`{name}`" for name in sorted(units & changes.changed_names))
    unrun = changes.unrun(_lines(known))
    doubtful = {*unrun} - {*changes.unrun(_lines(threads))}
    if any(one.path == SERVED_BLINDLY for thread in unknown for one in thread.differences):
        doubtful.update(changes.unplaced(_lines(known)))
    if edits := [edit for edit in unrun if edit in doubtful and units.isdisjoint(changes.owners(edit))]:
        yield changes.describe(edits)


def _lines(threads: list[ThreadImpact]) -> set[Line]:
    return {line for thread in threads for line in thread._lines}


def _run(own: Worker, source: Source, work_on: Any, chosen: list[str], where: Where) -> Iterator[list[ThreadImpact]]:
    """Yields threads as they are done. The first runs here, so that code which does not load is reported once."""

    def here(batch: list[str]) -> Iterator[list[ThreadImpact]]:
        return ([own.run(thread)] for thread in batch)

    yield from here(chosen[:1])
    batches = [chosen[start : start + _BATCH] for start in range(1, len(chosen), _BATCH)]
    workers = where.workers or (cores() if len(chosen) >= _FEWEST_FOR_PROCESSES else 1)
    yield from map_batches(
        work_on,
        source,
        batches,
        workers=workers if batches else 1,
        scheduler=where.scheduler,
        here=here,
        cancel=own.cancel,
    )
