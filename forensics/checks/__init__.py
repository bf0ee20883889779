"""Every check, and the two steps that run them: observe each thread, then judge all threads together."""

from collections.abc import Collection

from msgspec.structs import replace

from forensics.checks import (
    contract_breach,
    duplicated_items,
    key_lost,
    loop,
    missing_key,
    node_error,
    orphan_tool_call,
    oversized_value,
    overwritten_list,
    parallel_write,
    schema_drift,
    secret,
    stuck_interrupt,
    thread_churn,
    unbounded_growth,
    unserializable,
)
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.model import History
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.failures import find_failures
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile, profile_of
from forensics.privacy.masker import Masker
from forensics.runner.facts import GraphFacts

# The first check that explains an error keeps it, so causes come before their symptoms.
_MODULES = (
    schema_drift,
    key_lost,
    missing_key,
    parallel_write,
    duplicated_items,
    overwritten_list,
    loop,
    stuck_interrupt,
    orphan_tool_call,
    thread_churn,
    unbounded_growth,
    oversized_value,
    secret,
    contract_breach,
    unserializable,
    node_error,
)
CHECKS: dict[str, Check] = {module.CHECK.name: module.CHECK for module in _MODULES}


def observe(history: History, settings: Settings, budgeted: Collection[str] = ()) -> Profile:
    """`budgeted` are the keys whose tokens must be counted."""
    masker = Masker.for_history(history)
    thread = ThreadContext(history, settings, masker, find_failures(history, masker))
    observed = tuple(found for check in CHECKS.values() for found in check.observe(thread))
    return replace(
        profile_of(masker.history(history), settings, budgeted), failures=tuple(thread.failures), observed=observed
    )


def judge(
    profiles: list[Profile], settings: Settings, facts: GraphFacts | None = None, contract: Contract | None = None
) -> Population:
    """The result's `found` has the occurrences of each thread, and under None those seen only in code."""
    population = Population(profiles, settings, GraphView(facts) if facts else None, contract)
    observed: dict[str, list[Occurrence]] = {name: [] for name in CHECKS}
    for profile in profiles:
        if profile.packet_finding:
            population.record(profile.packet_finding)
        for found in profile.observed:
            observed[found.check].append(found)
    for name, check in CHECKS.items():
        for found in list(check.judge(population, observed[name])):
            population.record(found)
    return population
