"""Keys across threads: who supplies each, where it is absent, and the contract that this suggests."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from forensics.config.contract import TYPES, Contract, KeyRule
from forensics.core.wording import count
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.population import Peers, Population
from forensics.diagnosis.profile import KeyUse
from forensics.runner.facts import GraphFacts
from forensics.scan.findings import CheckResult

_REQUIRED_SHARE = 0.9
_NEVER_HELD = KeyUse()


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


def summarise_checked(checked: CheckResult, on_notice: Callable[[str], None]) -> list[KeySummary]:
    population = checked._population
    damaged = {thread for thread, one in population.profiles.items() if one.unreadable or one.unreadable_values}
    for notice in sorted({profile.untested for profile in population.profiles.values() if profile.untested}):
        on_notice(notice)
    if unread := len(damaged.union(checked.skipped)):
        on_notice(f"{count(unread, 'thread')} could not be read whole. `forensics check` says why.")
    return [summary for peers in population.groups for summary in _summaries(peers)]


def _summaries(peers: Peers) -> list[KeySummary]:
    dropped: Counter[str] = Counter()
    presence: Counter[tuple[str, str]] = Counter()
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    absent: dict[str, list[str]] = {key: [] for key in peers.held}
    for profile in peers.threads:
        dropped.update({drop.key for drop in profile.dropped if not drop.path})
        for key, lacking in absent.items():
            use = profile.keys.get(key, _NEVER_HELD)
            presence[key, use.latest] += 1
            kinds[key].update(use.kinds)
            if use.latest == "absent":
                lacking.append(profile.thread_id)
    graph = _graph_name(peers)
    return [
        KeySummary(
            graph=graph,
            key=key,
            threads=len(peers.threads),
            value=presence[key, "value"],
            empty=presence[key, "empty"],
            none=presence[key, "none"],
            undecodable=presence[key, "undecodable"],
            absent_from=tuple(absent.get(key, peers.threads.thread_ids)),
            sent=peers.sent[key],
            dropped=dropped[key],
            writers=tuple(peers.writers.get(key, ())),
            types=tuple(filter(kinds[key].__contains__, TYPES)),
        )
        for key in sorted({*peers.held, *dropped})
    ]


def _graph_name(peers: Peers) -> str:
    nodes = ", ".join(sorted(peers.nodes)[:4]) + (", …" if len(peers.nodes) > 4 else "")
    return peers.threads[0].label or nodes or "(no node ran)"


def contract_from_threads(population: Population) -> Contract:
    """Write a contract for the graph with the most threads. A key is required if nearly every caller sent it."""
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
    """Require the keys that the schema requires of the input, unless code writes them or they may be None."""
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
