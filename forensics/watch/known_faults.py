"""Knows a fault again after pruning has deleted the step that named its cause, and so changed its finding's id."""

from collections.abc import Collection

import xxhash

from forensics.diagnosis.finding import Occurrence, finding_id
from forensics.diagnosis.profile import Profile
from forensics.scan.findings import CheckResult


def sort_faults(
    checked: CheckResult, earlier: dict[str, list[str]], settled: Collection[str]
) -> tuple[dict[str, list[str]], set[str]]:
    """The digests of each finding's occurrences, and the ids of the findings that may be news.

    An occurrence in a pruned thread stays with the finding that had it in `earlier`, if that one is `settled`: reported
    or muted. A finding that has only such occurrences is no news.
    """
    owners = {digest: owner for owner in earlier.keys() & settled for digest in earlier[owner]}
    population = checked._population
    faults: dict[str, list[str]] = {}
    fresh = {finding.id for finding in checked.findings if not finding.threads}
    for thread in {thread for finding in checked.findings for thread in finding.threads}:
        profile = population.profiles[thread]
        for fault in population.found[thread]:
            digest = _digest(fault, profile)
            owner = owners.get(digest) if profile.beginning != "stored" else None
            if owner is None:
                fresh.add(owner := finding_id(fault))
            faults.setdefault(owner, []).append(digest)
    return {owner: sorted(set(digests)) for owner, digests in sorted(faults.items())}, fresh


def _digest(fault: Occurrence, profile: Profile) -> str:
    """Made of what pruning leaves: the checkpoint of the failure, or else the check and the key."""
    failures = [profile.failures[index] for index in fault.explains]
    what = (failures[-1].place.checkpoint_id, failures[-1].node) if failures else (fault.check, fault.key or fault.node)
    is_cut = fault.cause == "pruned"  # damage that pruning itself did
    return xxhash.xxh3_64_hexdigest(repr((profile.thread_id, what, is_cut)).encode(errors="replace"))
