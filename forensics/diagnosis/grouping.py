"""Which threads ran the same graph. No row names it, so the nodes, the tools and the keys have to tell."""

from collections import Counter
from dataclasses import dataclass, field

from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.profile import Profile

_MODEL_NODES = {"model", "agent"}
_ALWAYS_RUN = (".before_agent", ".before_model")
_ENOUGH = 5  # threads on each side, for two sets of tools that never meet to be two agents


def by_graph(profiles: list[Profile], graph: GraphView | None) -> list[list[Profile]]:
    return [agent for threads in _by_nodes(profiles) for agent in _by_tools(threads, graph)]


def ran_on(graph: GraphView, threads: list[Profile]) -> bool:
    """Whether threads of one graph are this one's, perhaps from before a rename."""
    if not any(graph.runs(nodes) for nodes in {profile.nodes for profile in threads if profile.nodes} or [()]):
        return False
    called = {tool for profile in threads for tool in profile.tools}
    if not (called and graph.root.tools and called.isdisjoint(graph.root.tools)):
        return True
    # Another agent's tools, or this one's under their old names. Its keys tell which.
    held = {key for profile in threads for key in profile.keys}
    return not held.isdisjoint(set(graph.custom_keys(graph.root)) - {"messages"})


def _by_nodes(profiles: list[Profile]) -> list[list[Profile]]:
    shapes = Counter((profile.label, profile.nodes) for profile in profiles)
    groups: list[tuple[str, set[str], list[Profile]]] = []
    chosen: dict[tuple[str, tuple[str, ...]], list[Profile]] = {}
    for label, nodes in sorted(shapes, key=lambda shape: (-len(shape[1]), shape)):
        same = [group for group in groups if group[0] == label]
        best = max(same, key=lambda group: len(group[1].intersection(nodes)), default=None)
        # `tools` is in most agents, so sharing it says nothing.
        telling = set(nodes) - {"tools"}
        if best is None or 2 * len(best[1] & telling) < len(telling):
            groups.append(best := (label, set(), []))
        best[1].update(nodes)
        chosen[label, nodes] = best[2]
    for profile in profiles:
        chosen[profile.label, profile.nodes].append(profile)
    return [threads for _, _, threads in groups]


@dataclass
class _Agent:
    """Threads that are linked by the tools that they called."""

    tools: set[str]
    hooks: set[str] = field(default_factory=set)
    sent: set[str] = field(default_factory=set)
    threads: list[Profile] = field(default_factory=list)

    def add(self, profile: Profile) -> None:
        self.threads.append(profile)
        self.hooks.update(_hooks(profile))
        self.sent.update(_sent(profile))

    def absorb(self, other: "_Agent") -> None:
        self.tools |= other.tools
        self.hooks |= other.hooks
        self.sent |= other.sent
        self.threads += other.threads


def _hooks(profile: Profile) -> set[str]:
    return {node for node in profile.nodes if node.endswith(_ALWAYS_RUN)}


def _sent(profile: Profile) -> set[str]:
    return {key for key, use in profile.keys.items() if use.sent}


def _by_tools(threads: list[Profile], graph: GraphView | None) -> list[list[Profile]]:
    """Unnamed prebuilt agents all have the same nodes. One agent's threads may call different tools too, so tools
    that never meet are two agents only with a second sign.
    """
    called = {profile.tools for profile in threads} - {()}
    if threads[0].label or len(called) < 2 or all(_MODEL_NODES.isdisjoint(p.nodes) for p in threads):
        return [threads]
    linked: list[_Agent] = []
    for tools in sorted(called):
        met = [agent for agent in linked if not agent.tools.isdisjoint(tools)]
        linked = [agent for agent in linked if agent.tools.isdisjoint(tools)]
        linked.append(_Agent(set(tools).union(*(agent.tools for agent in met))))
    owners = {tool: agent for agent in linked for tool in agent.tools}
    for profile in threads:
        if profile.tools:
            owners[profile.tools[0]].add(profile)
    agents: list[_Agent] = []
    for agent in sorted(linked, key=lambda agent: -len(agent.threads)):
        if same := next((other for other in agents if not _differ(agent, other, graph)), None):
            same.absorb(agent)
        else:
            agents.append(agent)
    if len(agents) == 1:
        return [threads]
    for profile in threads:
        if not profile.tools:
            hooks, sent = _hooks(profile), _sent(profile)
            min(agents, key=lambda agent: (len(agent.hooks ^ hooks), len(agent.sent ^ sent))).threads.append(profile)
    return [agent.threads for agent in agents]


def _differ(first: _Agent, second: _Agent, graph: GraphView | None) -> bool:
    if graph and any(known := [not agent.tools.isdisjoint(graph.root.tools) for agent in (first, second)]):
        return not all(known)
    if first.hooks != second.hooks or (first.sent - second.sent and second.sent - first.sent):
        return True
    return all(len(agent.threads) >= _ENOUGH and len(agent.tools) > 1 for agent in (first, second))
