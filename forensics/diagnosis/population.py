"""All that is known when threads are judged together."""

from collections import Counter
from dataclasses import dataclass, field

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.profile import Profile


@dataclass
class Peers:
    """The threads of one graph. A thread is judged against these alone."""

    threads: list[Profile] = field(default_factory=list)
    nodes: set[str] = field(default_factory=set)
    sent: Counter[str] = field(default_factory=Counter)
    held: Counter[str] = field(default_factory=Counter)
    configured: Counter[str] = field(default_factory=Counter)
    given: Counter[str] = field(default_factory=Counter)  # to an `@entrypoint`
    writers: dict[str, dict[str, None]] = field(default_factory=dict)
    merged: set[str] = field(default_factory=set)
    graph: GraphView | None = None  # set if the graph that the user named is this one

    def add(self, profile: Profile) -> None:
        self.threads.append(profile)
        self.nodes.update(profile.nodes)
        for key in profile.config_keys:
            self.configured[key] += 1
        for key in profile.input_keys:
            self.given[key] += 1
        for key, use in profile.keys.items():
            self.held[key] += 1
            self.sent[key] += use.sent
            if use.writers:
                self.writers.setdefault(key, {}).update(dict.fromkeys(use.writers))
            if use.merged:
                self.merged.add(key)


class Population:
    def __init__(
        self, profiles: list[Profile], settings: Settings, graph: GraphView | None, contract: Contract | None
    ) -> None:
        self.profiles = {profile.thread_id: profile for profile in profiles}
        self.settings = settings
        self.graph = graph
        self.contract = contract
        self.found: dict[str | None, list[Occurrence]] = {}
        self.groups = _by_graph(profiles)
        self._peers = {profile.thread_id: peers for peers in self.groups for profile in peers.threads}
        for peers in self.groups:
            if graph and any(graph.runs(nodes) for nodes in {p.nodes for p in peers.threads if p.nodes} or [()]):
                peers.graph = graph

    def peers(self, profile: Profile) -> Peers:
        return self._peers[profile.thread_id]

    def thread_of(self, occurrence: Occurrence) -> Profile:
        return self.profiles[occurrence.thread_id or ""]

    def graph_of(self, occurrence: Occurrence) -> GraphView | None:
        """The graph that the user named, if it is the one that ran the occurrence's thread."""
        return self.peers(self.thread_of(occurrence)).graph

    def record(self, occurrence: Occurrence) -> None:
        self.found.setdefault(occurrence.thread_id, []).append(occurrence)

    def unexplained(self, profile: Profile) -> list[tuple[int, Failure]]:
        """The thread's failures that no earlier check has accounted for, with their positions."""
        if not profile.failures:
            return []
        explained = {index for found in self.found.get(profile.thread_id, ()) for index in found.explains}
        return [(index, failure) for index, failure in enumerate(profile.failures) if index not in explained]


def _by_graph(profiles: list[Profile]) -> list[Peers]:
    """No row names the graph, so threads belong together when they ran mostly the same nodes."""
    shapes = Counter((profile.label, profile.nodes) for profile in profiles)
    groups: list[tuple[str, set[str], Peers]] = []
    chosen: dict[tuple[str, tuple[str, ...]], Peers] = {}
    for label, nodes in sorted(shapes, key=lambda shape: (-len(shape[1]), shape)):
        same = [group for group in groups if group[0] == label]
        best = max(same, key=lambda group: len(group[1].intersection(nodes)), default=None)
        # `tools` is in most agents, so sharing it says nothing.
        telling = set(nodes) - {"tools"}
        if best is None or 2 * len(best[1] & telling) < len(telling):
            groups.append(best := (label, set(), Peers()))
        best[1].update(nodes)
        chosen[label, nodes] = best[2]
    for profile in profiles:
        chosen[profile.label, profile.nodes].add(profile)
    return [peers for _, _, peers in groups]
