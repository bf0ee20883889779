"""What a graph's code does with state, and whether the threads now paused would survive it."""

from dataclasses import dataclass

from forensics import checks
from forensics.checks.schema_drift import at_risk
from forensics.config.settings import Settings
from forensics.diagnosis.finding import Finding, group
from forensics.diagnosis.graph_view import GraphView, where
from forensics.diagnosis.population import Population
from forensics.runner.facts import GraphFacts

_NO_CHECKPOINTER = "The graph was compiled without a checkpointer, so it keeps no state unless its caller adds one."
_MODES = {
    "read": "reads",
    "default": "reads, with a silent default",
    "test": "tests for",
    "write": "writes",
    "assign": "assigns in place",
    "mutate": "changes in place",
}


@dataclass(frozen=True, slots=True)
class DeclaredKey:
    graph: str  # "" for the top-level graph
    key: str
    type: str
    required: bool
    reducer: str | None
    channel: str
    in_input: bool
    private: bool

    def traits(self) -> list[str]:
        """The ways in which it differs from a plain, optional key."""
        traits = {
            "required": self.required,
            f"reducer {self.reducer}": bool(self.reducer),
            self.channel: self.channel not in ("plain", "reducer"),
            "private": self.private,
            "not in the input": not self.in_input,
        }
        return [trait for trait, holds in traits.items() if holds]


@dataclass(frozen=True, slots=True)
class KeyAccess:
    code: str
    kind: str
    action: str
    scope: str
    key: str
    where: str


@dataclass(frozen=True, slots=True)
class PausedThread:
    thread_id: str
    at: tuple[str, ...]
    risks: tuple[str, ...]  # empty if the graph still has its pending nodes and stored keys


@dataclass(frozen=True)
class Inventory:
    file: str
    packages: dict[str, str]
    keys: list[DeclaredKey]
    accesses: list[KeyAccess]
    faults: list[Finding]  # certain from the code alone
    remarks: list[str]
    unknown: list[str]  # what could not be read without running it
    paused: list[PausedThread] | None  # None when no source was given


def take_inventory(facts: GraphFacts, population: Population | None) -> Inventory:
    accesses = (
        KeyAccess(code.name, code.kind, _MODES[access.mode], access.scope, access.key, where(access))
        for code in facts.code
        for access in code.accesses
    )
    unknown = (f"`{code.name}` ({where(code)}): {what}" for code in facts.code for what in code.unknown)
    return Inventory(
        file=facts.file,
        packages=facts.packages,
        keys=_declared_keys(facts),
        accesses=list(dict.fromkeys(accesses)),
        faults=group(checks.judge([], Settings(), facts).found.get(None, ())),
        remarks=[*facts.remarks, *([] if facts.has_checkpointer else [_NO_CHECKPOINTER])],
        unknown=list(dict.fromkeys(unknown)),
        paused=_paused_threads(population, GraphView(facts)) if population else None,
    )


def _declared_keys(facts: GraphFacts) -> list[DeclaredKey]:
    return [
        DeclaredKey(schema.path, key.name, key.type, key.required, key.reducer, key.channel, key.in_input, key.private)
        for schema in facts.schemas
        for key in schema.keys.values()
        if not key.builtin or key.name == "messages"
    ]


def _paused_threads(population: Population, graph: GraphView) -> list[PausedThread]:
    return [
        PausedThread(profile.thread_id, profile.pending, tuple(risk.summary for risk in at_risk(profile, graph)))
        for profile in population.threads_of_graph()
        if profile.paused
    ]
