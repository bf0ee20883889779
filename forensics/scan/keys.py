"""Keys across threads: who supplies each, where it is absent, and the contract that this suggests."""

from collections import Counter
from dataclasses import dataclass

from forensics.config.contract import TYPES, Contract, KeyRule
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.population import Peers, Population
from forensics.runner.facts import GraphFacts

_REQUIRED_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class KeySummary:
    """One key in the threads of one graph, as their latest checkpoints have it."""

    graph: str  # its name if the metadata gives one, else its nodes
    key: str
    threads: int  # of that graph
    value: int
    empty: int
    none: int
    undecodable: int
    absent_from: tuple[str, ...]
    sent: int  # threads whose caller supplied it, and whose graph took it
    dropped: int  # threads whose caller supplied it in vain
    writers: tuple[str, ...]
    types: tuple[str, ...]


def summarise_keys(population: Population) -> list[KeySummary]:
    return [summary for peers in population.groups for summary in _summaries(peers)]


def _summaries(peers: Peers) -> list[KeySummary]:
    label = peers.threads[0].label or ", ".join(sorted(peers.nodes)[:4]) + (", …" if len(peers.nodes) > 4 else "")
    dropped = Counter(key for profile in peers.threads for key in {d.key for d in profile.dropped if not d.path})
    summaries = []
    for key in sorted({*peers.held, *dropped}):
        uses = [profile.keys[key] for profile in peers.threads if key in profile.keys]
        states = Counter(use.latest for use in uses)
        absent = (p.thread_id for p in peers.threads if key not in p.keys or p.keys[key].latest == "absent")
        summaries.append(
            KeySummary(
                graph=label or "(no node ran)",
                key=key,
                threads=len(peers.threads),
                value=states["value"],
                empty=states["empty"],
                none=states["none"],
                undecodable=states["undecodable"],
                absent_from=tuple(absent),
                sent=peers.sent[key],
                dropped=dropped[key],
                writers=tuple(peers.writers.get(key, ())),
                types=tuple(kind for kind in TYPES if any(kind in use.kinds for use in uses)),
            )
        )
    return summaries


def contract_from_threads(population: Population) -> Contract:
    """For the graph with the most threads. A key is required if nearly every caller sent it."""
    peers = max(population.groups, key=lambda peers: len(peers.threads), default=None)
    if peers is None:
        return Contract()
    keys = {
        summary.key: KeyRule(
            required=summary.sent >= _REQUIRED_SHARE * summary.threads,
            type=tuple(kind for kind in summary.types if kind != "null"),
        )
        for summary in _summaries(peers)
        if summary.types
    }
    others = {node for other in population.groups if other is not peers for node in other.nodes}
    return Contract(keys, tuple(sorted(peers.nodes - others)) if others else ())


def contract_from_graph(facts: GraphFacts) -> Contract:
    """A key that the code writes is left optional, because it is often set on some paths only.

    So is one that may be None, which a contract counts as absent.
    """
    graph = GraphView(facts)
    return Contract(
        {
            name: KeyRule(
                required=key.required
                and key.in_input
                and "null" not in key.json_types
                and not any(graph.uses(name, "write")),
                type=tuple(kind for kind in key.json_types if kind != "null"),
            )
            for name, key in graph.root.keys.items()
            if (not key.builtin or name == "messages") and key.channel not in ("ephemeral", "untracked", "managed")
        }
    )
