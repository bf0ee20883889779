"""Keeps a fault under its finding after the step where it began was pruned.

A finding's id depends on its cause and its node, and only that step showed them.
"""

from msgspec.structs import replace

from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population


def rejoin_pruned(population: Population) -> None:
    """Give such a fault the cause and node that whole threads show for it, if they all show the same."""
    found = {thread: faults for thread, faults in population.found.items() if thread is not None}
    partial = {thread for thread in found if population.profiles[thread].beginning != "stored"}
    examples: dict[tuple[str, str, str | None], dict[tuple[str | None, str | None], Occurrence]] = {}
    for thread in sorted(found.keys() - partial) if partial else ():
        for fault in found[thread]:
            examples.setdefault((fault.check, fault.severity, fault.key), {})[fault.cause, fault.node] = fault
    for thread in partial:
        for position, fault in enumerate(found[thread]):
            if _lost_its_origin(fault, population):
                same_key = examples.get((fault.check, fault.severity, fault.key), {})
                found[thread][position] = _rejoined(fault, list(same_key.values()))


def _lost_its_origin(fault: Occurrence, population: Population) -> bool:
    if fault.key is None:
        return False
    if fault.check == "missing-key":  # a key that was sent and dropped now looks as if nobody had sent it
        return fault.cause in ("unknown", "invocation") and fault.failed is not None
    return fault.node is None and fault.place == population.thread_of(fault).first


def _rejoined(fault: Occurrence, examples: list[Occurrence]) -> Occurrence:
    alike = [one for one in examples if fault.node in (None, one.node)]
    if len(alike) != 1 or (alike[0].cause, alike[0].node) == (fault.cause, fault.node):
        return fault
    (example,) = alike
    summary = f"The step where it began is not stored. In {example.thread_id}, which has the same fault: "
    return replace(fault, cause=example.cause, node=example.node, summary=summary + example.summary, fix=example.fix)
