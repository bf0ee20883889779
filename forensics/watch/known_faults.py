"""Knows a fault again after pruning has deleted the step that named its cause, and so changed its finding's id."""

from collections.abc import Collection, Iterator

import xxhash

from forensics.diagnosis.finding import Occurrence, finding_id
from forensics.diagnosis.profile import Profile
from forensics.scan.findings import CheckResult


def sort_faults(
    checked: CheckResult, earlier: dict[str, list[str]], settled: Collection[str]
) -> tuple[dict[str, list[str]], set[str]]:
    """The digests of each finding's occurrences, and the ids of the findings that may be news.

    An occurrence stays with the finding that had it in `earlier`, if that one is `settled`: reported or muted.
    """
    owners: dict[str, set[str]] = {}
    for owner in earlier.keys() & settled:
        for digest in earlier[owner]:
            owners.setdefault(digest, set()).add(owner)
    faults: dict[str, set[str]] = {}
    fresh = {finding.id for finding in checked.findings if not finding.threads}
    for profile, fault in _occurrences(checked):
        own, failures, subject = finding_id(fault), _failure_digests(fault, profile), _subject_digest(fault)
        telling = failures if profile.beginning == "stored" else [*failures, subject]
        known = set().union(*(owners.get(digest, ()) for digest in telling))
        faults.setdefault(own if own in known else min(known, default=own), set()).update([*failures, subject])
        # A value that stays in a pruned thread seems to begin at its oldest checkpoint, which keeps moving on.
        if not known or (own in known and failures):
            fresh.add(own)
    return {owner: sorted(faults[owner]) for owner in sorted(faults)}, fresh


def _occurrences(checked: CheckResult) -> Iterator[tuple[Profile, Occurrence]]:
    population = checked._population
    for thread in {thread for finding in checked.findings for thread in finding.threads}:
        profile = population.profiles[thread]
        yield from ((profile, fault) for fault in population.found[thread])


def _failure_digests(fault: Occurrence, profile: Profile) -> list[str]:
    failures = (profile.failures[index] for index in fault.explains)
    return [_digest(profile.thread_id, failure.place.checkpoint_id, failure.node) for failure in failures]


def _subject_digest(fault: Occurrence) -> str:
    """The thread, the check and the key. Damage that pruning itself did is a subject of its own."""
    return _digest(fault.thread_id, fault.check, fault.key or (fault.node, fault.cause), fault.cause == "pruned")


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode(errors="replace"))
