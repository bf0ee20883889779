"""All that is known when threads are judged together."""

from collections import Counter
from dataclasses import dataclass, field

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Clue, Occurrence
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.grouping import by_graph, ran_on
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
    passed: set[str] = field(default_factory=set)  # nodes and tools that started in some thread
    breakpoints: set[str] = field(default_factory=set)  # nodes that some thread was resumed at, unasked
    graph: GraphView | None = None  # set if the graph that the user named is this one

    def is_bound_by(self, contract: Contract) -> bool:
        return not contract.nodes or not self.nodes.isdisjoint(contract.nodes)

    def add(self, profile: Profile) -> None:
        self.threads.append(profile)
        self.nodes.update(profile.nodes)
        self.passed.update(profile.ran)
        self.breakpoints.update(profile.breakpoints)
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
        self.groups: list[Peers] = []
        for threads in by_graph(profiles, graph):
            self.groups.append(peers := Peers(graph=graph if graph and ran_on(graph, threads) else None))
            for profile in threads:
                peers.add(profile)
        self._peers = {profile.thread_id: peers for peers in self.groups for profile in peers.threads}
        self._clues: dict[tuple[str, str], list[tuple[Profile, Clue]]] = {}
        for profile in profiles:
            for clue in profile.clues:
                self._clues.setdefault((clue.check, clue.cause), []).append((profile, clue))

    def clues(self, check: str, cause: str) -> list[tuple[Profile, Clue]]:
        return self._clues.get((check, cause), [])

    def clues_of_graph(self, check: str, cause: str) -> list[tuple[Profile, Clue]]:
        """Those in the threads of the graph that the user named."""
        return [pair for pair in self.clues(check, cause) if self.peers(pair[0]).graph] if self.graph else []

    def threads_of_graph(self) -> list[Profile]:
        return [profile for peers in self.groups if peers.graph for profile in peers.threads]

    def peers(self, profile: Profile) -> Peers:
        return self._peers[profile.thread_id]

    def thread_of(self, occurrence: Occurrence) -> Profile:
        return self.profiles[occurrence.thread_id or ""]

    def graph_of(self, occurrence: Occurrence) -> GraphView | None:
        """The graph that the user named, if it is the one that ran the occurrence's thread."""
        return self.peers(self.thread_of(occurrence)).graph

    def contract_of(self, profile: Profile) -> Contract | None:
        return self.contract if self.contract and self.peers(profile).is_bound_by(self.contract) else None

    def record(self, occurrence: Occurrence) -> None:
        self.found.setdefault(occurrence.thread_id, []).append(occurrence)

    def unexplained(self, profile: Profile) -> list[tuple[int, Failure]]:
        """The thread's failures that no earlier check has accounted for, with their positions."""
        if not profile.failures:
            return []
        explained = {index for found in self.found.get(profile.thread_id, ()) for index in found.explains}
        return [(index, failure) for index, failure in enumerate(profile.failures) if index not in explained]
