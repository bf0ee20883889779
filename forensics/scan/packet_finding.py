"""The finding that a packet carries. It was judged against threads that the packet does not hold."""

from msgspec.structs import replace

from forensics.checks import CHECKS
from forensics.core.model import History
from forensics.diagnosis.finding import SEVERITIES, Occurrence, Place
from forensics.diagnosis.profile import Profile
from forensics.sources.packet import PacketFinding

_COPIED = ("check", "severity", "key", "cause", "node", "summary", "fix", "related", "reader", "writer")


def with_packet_finding(profile: Profile, history: History, finding: PacketFinding) -> Profile:
    places: dict[str | None, Place] = {checkpoint.id: Place.of(checkpoint) for checkpoint in history.checkpoints}
    if not _adds_something(finding, profile) or (finding.first_bad and finding.first_bad not in places):
        return profile
    start = places.get(finding.start)
    failures = enumerate(profile.failures)
    occurrence = Occurrence(
        **{name: getattr(finding, name) for name in _COPIED},
        thread_id=history.thread_id,
        place=places.get(finding.first_bad),
        failed=places.get(finding.failed),
        explains=tuple(n for n, failure in failures if failure.place.checkpoint_id == finding.failed),
        from_turn=start.turn if start else None,
        from_checkpoint=start.checkpoint_id if start and finding.check == "schema-drift" else None,
    )
    return replace(profile, packet_finding=occurrence)


def _adds_something(finding: PacketFinding, profile: Profile) -> bool:
    """Whether it names a cause that the packet's own rows do not show. Else judging afresh can only do better."""
    is_valid = finding.severity in SEVERITIES and finding.check in CHECKS
    names_a_cause = finding.check != "node-error" and finding.cause != "unknown"
    shown_here = {(found.check, found.key) for found in profile.observed}
    return is_valid and names_a_cause and (finding.check, finding.key) not in shown_here
