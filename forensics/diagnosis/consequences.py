"""Marks the faults that only follow from another fault in the same thread."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import Occurrence, finding_id

_TOO_LARGE = re.compile(
    r"context.?(?:length|window|overflow)|too (?:long|large|many tokens)|maximum context|\b413\b|MemoryError", re.I
)


def is_about_size(cause: Occurrence, fault: Occurrence) -> bool:
    """Whether the later fault is the size of the cause's key, or an error about size."""
    if fault.failed:
        return fault.key is None and _TOO_LARGE.search(fault.summary) is not None
    return fault.measures and fault.key == cause.key


def link_consequences(found: dict[str | None, list[Occurrence]], checks: Mapping[str, Check]) -> None:
    """Set `caused_by`. Each check says what its faults can lead to, and a cause cannot come after its effect."""
    for thread_id, faults in found.items():
        if thread_id is not None and len(faults) > 1 and (causes := _possible_causes(faults, checks)):
            faults[:] = _linked(faults, causes, checks)


def _possible_causes(faults: list[Occurrence], checks: Mapping[str, Check]) -> dict[str, Occurrence]:
    """Return the first occurrence of each finding that can lead to others, by its id."""
    causes: dict[str, Occurrence] = {}
    for fault in faults:
        if fault.severity != "note" and fault.place and checks[fault.check].leads_to:
            causes.setdefault(finding_id(fault), fault)
    return causes


def _linked(faults: list[Occurrence], causes: dict[str, Occurrence], checks: Mapping[str, Check]) -> list[Occurrence]:
    links: dict[str, str] = {}  # from a finding's id to that of its cause
    linked = list(faults)
    for index, fault in enumerate(faults):
        own = finding_id(fault)
        for name, cause in causes.items():
            root = _root(name, links)
            if root != own and _follows(fault, cause, checks[cause.check]):
                links.setdefault(own, root)
                linked[index] = replace(fault, caused_by=root)
                break
    return [replace(fault, caused_by=_root(fault.caused_by, links)) if fault.caused_by else fault for fault in linked]


def _root(name: str, links: dict[str, str]) -> str:
    while name in links:
        name = links[name]
    return name


def _follows(fault: Occurrence, cause: Occurrence, check: Check) -> bool:
    seen = fault.failed or fault.place
    if not (seen and cause.place and check.leads_to) or seen.checkpoint_id < cause.place.checkpoint_id:
        return False
    return check.leads_to(cause, fault)
