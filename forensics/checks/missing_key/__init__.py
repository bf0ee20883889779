"""Code or contract needed a key that was not there."""

from collections.abc import Iterator
from itertools import chain

from forensics.checks.missing_key import in_code, out_of_reach, silent
from forensics.checks.missing_key.causes import NAME
from forensics.checks.missing_key.failed import diagnose
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    faults = list(in_code.faults(population.graph)) if population.graph else []
    shown: set[tuple[str | None, str | None]] = set()
    in_threads = list(_in_threads(population, faults))
    if population.graph:
        covered = {(found.thread_id, key) for found in in_threads for key in _keys(found)}
        unseen = out_of_reach.faults(population, population.graph)
        in_threads += [found for found in unseen if (found.thread_id, found.key) not in covered]
    for found in in_threads:
        shown.update((found.cause, key) for key in (*_keys(found), found.reader))
        yield found
    yield from (fault for fault in faults if (fault.cause, fault.key or fault.reader) not in shown)


def _in_threads(population: Population, faults: list[Occurrence]) -> Iterator[Occurrence]:
    for peers in population.groups:
        expectations = silent.Expectations(peers, population.contract)
        doubtful = (
            alike for one, alike in peers.threads.alike() if one.failures or any(expectations.unmet(one, set()))
        )
        for profile in peers.threads.only(chain.from_iterable(doubtful)):
            found: list[Occurrence] = []
            for index, failure in population.unexplained(profile):
                found += diagnose(index, failure, profile, peers, faults)
            known = (*found, *population.found.get(profile.thread_id, ()))
            yield from found
            yield from expectations.unmet(profile, {key for one in known for key in _keys(one)} if known else set())


def _keys(occurrence: Occurrence) -> tuple[str | None, ...]:
    return (occurrence.key, *occurrence.related) if occurrence.severity != "note" else ()


CHECK = Check(
    name=NAME,
    priority=40,
    version=3,
    stops_runs=True,
    cause_needs={"mutation": "graph"},
    aside=lambda fault: fault.severity == "error" and not fault.failed,  # only the contract asks for it
    detects="Code or contract needed a key that was not there. The cause is `schema` (sent or written, but not "
    "declared, so dropped), `invocation` (the caller never supplied it), `wrapper` (the runtime never reached the "
    "tool), `mutation` (assigned in place, never returned), `typo` (a near miss of a declared key), `unset` (read "
    "before its writer ran) or `unknown`. A key that is merely absent is no fault.",
    hurts="LangGraph drops an undeclared key without a word. The tool then raises, or worse, falls back to a default "
    "and answers wrongly.",
    fix="Declare the key, send it, and write it by returning it. `forensics.guard` makes the next lapse fail early.",
    example="class DeskState(AgentState):\n    tenant_id: str\n\nagent = create_agent(model, tools, "
    "state_schema=DeskState)",
    observe=out_of_reach.observe,
    judge=judge,
)
