"""Finds which of the named graphs wrote a thread, when several agents share a database."""

from collections.abc import Callable
from typing import Any

from forensics.config.project import NamedGraph
from forensics.config.settings import Settings
from forensics.core.errors import GraphError
from forensics.core.model import History
from forensics.core.wording import names
from forensics.replay.fit import WrongGraphError, best_fits, misfit
from forensics.replay.from_settings import entries_for, named_graphs
from forensics.replay.options import ReplayOptions
from forensics.replay.sides import Sides

Given = Callable[[ReplayOptions], tuple[dict[str, Any], Any]]  # the thread's config and context, for a factory


def writers_of(history: History, graphs: list[Sides], given: Given) -> list[Sides]:
    """Return those that fit the thread best. A graph is imported only if the settings leave a choice."""
    named = claimants(history, [one for sides in graphs for one in sides.options._graphs])
    possible = [sides for sides in graphs if all(one in named for one in sides.options._graphs)]
    if not possible:
        raise WrongGraphError("No named graph wrote this thread: no `threads` or `metadata` setting fits it.")
    if len(possible) == 1:
        return possible
    misfits, failure = {}, None
    for sides in possible:
        try:
            misfits[sides] = misfit(history, sides.recorder(*given(sides.options)), sides.options.graph)
        except GraphError as error:
            if "as its config" not in str(error):
                raise
            failure = error  # its factory needs what this thread does not have
    if failure and not misfits:
        raise failure
    best = best_fits(misfits)
    if misfits[best[0]].shares_no_node:
        raise WrongGraphError(f"No named graph wrote this thread: it ran {names(misfits[best[0]].nodes)}.")
    return best


def claimants(history: History, graphs: list[NamedGraph]) -> list[NamedGraph]:
    """Those that the settings give the thread to, or else those of which the settings say nothing."""
    claims = [(one, one.claims(history.thread_id, history.latest.metadata)) for one in graphs]
    return [one for one, claim in claims if claim] or [one for one, claim in claims if claim is None]


def refuse_if_claimed(history: History, spec: str, settings: Settings) -> None:
    """Raise if the settings give the thread to another graph, or say that it is not this one's."""
    owners, own = claimants(history, list(named_graphs(settings))), entries_for(spec, settings)
    if any(one in owners for one in own):
        return
    if own or any(one.threads or one.metadata for one in owners):
        owner = names(one.graph for one in owners) or "no graph"
        raise WrongGraphError(
            f"The settings give this thread to {owner}, and not to `{spec}`. Name its own graph, "
            "or correct `threads` and `metadata` there."
        )


def only_one(writers: list[Sides]) -> Sides:
    if len(writers) > 1:
        raise WrongGraphError(
            f"This thread fits {names(sides.options.graph for sides in writers)} equally. Choose with --graph, "
            "or give each of them `threads` or `metadata` in the settings."
        )
    return writers[0]
