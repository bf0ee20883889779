"""What checks report: occurrences in single threads, and findings that group them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import xxhash
from msgspec import Struct

from forensics.core.model import Checkpoint
from forensics.core.times import NEVER

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Place(Struct, frozen=True, array_like=True, gc=False):
    checkpoint_id: str
    namespace: str
    step: int | None
    turn: int
    at: datetime | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Place":
        return cls(checkpoint.id, checkpoint.namespace, checkpoint.step, checkpoint.turn, checkpoint.created_at)


class Occurrence(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One fault in one thread, or in the code alone. Its text is already masked."""

    check: str
    severity: Severity
    summary: str
    fix: str = ""
    key: str | None = None
    cause: str | None = None
    node: str | None = None
    thread_id: str | None = None
    place: Place | None = None  # the first bad checkpoint
    explains: tuple[int, ...] = ()  # positions in the thread's failures

    # What a replay needs in order to judge it.
    related: tuple[str, ...] = ()  # other keys concerned, such as a misspelling or an old name
    reader: str | None = None  # the node or tool that needed the key, or that failed
    writer: str | None = None  # the node or tool that did the damage
    failed: Place | None = None
    from_turn: int | None = None  # when the fault began before the turn of `place`
    from_checkpoint: str | None = None  # when only this very checkpoint can show a fix


@dataclass(frozen=True, slots=True)
class Finding:
    """Occurrences that share a check, severity, key, cause and node."""

    id: str  # stays the same from one scan to the next
    check: str
    severity: Severity
    key: str | None
    cause: str | None
    node: str | None
    summary: str  # of the latest occurrence
    fix: str
    threads: tuple[str, ...]  # latest first; empty for a fault seen only in code
    first_seen: datetime | None
    last_seen: datetime | None
    occurrences: tuple[Occurrence, ...]  # the first in each thread, in the order of `threads`


def root_first(fault: Occurrence) -> tuple[int, bool, bool, str]:
    """Orders one thread's faults: the worst, and of equals the earliest."""
    # These are often there from the first step, and would hide the fault that really broke the run.
    only_required = fault.check == "missing-key" and fault.severity == "error" and not fault.failed
    is_aside = only_required or fault.check == "contract" or (fault.check == "secret" and fault.key is not None)
    return SEVERITIES.index(fault.severity), is_aside, not fault.place, fault.place.checkpoint_id if fault.place else ""


def group(occurrences: Iterable[Occurrence]) -> list[Finding]:
    """Worst first, then the most widespread."""
    groups: dict[tuple[str | None, ...], list[Occurrence]] = {}
    for found in occurrences:
        groups.setdefault((found.check, found.severity, found.key, found.cause, found.node), []).append(found)
    findings = [_finding(repr(fingerprint), members) for fingerprint, members in groups.items()]
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), -len(f.threads), f.check, f.key or "", f.id))


def _finding(fingerprint: str, members: list[Occurrence]) -> Finding:
    def when(occurrence: Occurrence) -> tuple[datetime, str]:
        return (occurrence.place and occurrence.place.at) or NEVER, occurrence.thread_id or ""

    firsts: dict[str | None, Occurrence] = {}
    for member in sorted(members, key=when):
        firsts.setdefault(member.thread_id, member)
    ordered = sorted(firsts.values(), key=when, reverse=True)
    times = [place.at for member in members for place in (member.place, member.failed) if place and place.at]
    example = ordered[0]
    return Finding(
        id=xxhash.xxh3_64_hexdigest(fingerprint.encode(errors="replace"))[:10],
        check=example.check,
        severity=example.severity,
        key=example.key,
        cause=example.cause,
        node=example.node,
        summary=example.summary,
        fix=example.fix,
        threads=tuple(member.thread_id for member in ordered if member.thread_id is not None),
        first_seen=min(times, default=None),
        last_seen=max(times, default=None),
        occurrences=tuple(ordered),
    )
