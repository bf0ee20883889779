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
    """For a fault that makes a key large: whether the later one is that key's size, or an error about size."""
    if fault.failed:
        return fault.key is None and _TOO_LARGE.search(fault.summary) is not None
    return fault.measures and fault.key == cause.key


def link_consequences(found: dict[str | None, list[Occurrence]], checks: Mapping[str, Check]) -> None:
    """Sets `caused_by`. Each check says what its faults can lead to, and a cause cannot come after its effect."""
    for thread_id, faults in found.items():
        if thread_id is None or len(faults) < 2:
            continue
        firsts: dict[str, Occurrence] = {}
        for fault in faults:
            if fault.severity != "note" and fault.place and checks[fault.check].leads_to:
                firsts.setdefault(finding_id(fault), fault)
        links: dict[str, str] = {}
        for index, fault in enumerate(faults if firsts else ()):
            own = finding_id(fault)
            for name, cause in firsts.items():
                root = _root(name, links)
                if root != own and _follows(fault, cause, checks[cause.check]):
                    links.setdefault(own, root)
                    faults[index] = replace(fault, caused_by=root)
                    break
        faults[:] = [replace(f, caused_by=_root(f.caused_by, links)) if f.caused_by else f for f in faults]


def _root(name: str, links: dict[str, str]) -> str:
    while name in links:
        name = links[name]
    return name


def _follows(fault: Occurrence, cause: Occurrence, check: Check) -> bool:
    seen = fault.failed or fault.place
    if not (seen and cause.place and check.leads_to) or seen.checkpoint_id < cause.place.checkpoint_id:
        return False
    return check.leads_to(cause, fault)
