"""The finding that a packet carries. It was judged against threads that the packet does not hold."""

from msgspec.structs import replace

from forensics.checks import CHECKS
from forensics.core.model import History
from forensics.diagnosis.finding import SEVERITIES, Occurrence, Place
from forensics.diagnosis.profile import Profile
from forensics.sources.packet import PacketFinding


def with_packet_finding(profile: Profile, history: History, finding: PacketFinding) -> Profile:
    places = {checkpoint.id: Place.of(checkpoint) for checkpoint in history.checkpoints}
    severity = next((known for known in SEVERITIES if known == finding.severity), None)
    # Where it names no cause, judging afresh can only do better: the reader may have the graph.
    if severity is None or finding.check not in CHECKS or finding.check == "node-error" or finding.cause == "unknown":
        return profile
    shows_here = any((found.check, found.key) == (finding.check, finding.key) for found in profile.observed)
    if shows_here or (finding.first_bad and finding.first_bad not in places):
        return profile
    start = places.get(finding.start or "")
    occurrence = Occurrence(
        **{
            name: getattr(finding, name)
            for name in ("check", "key", "cause", "node", "summary", "fix", "related", "reader", "writer")
        },
        severity=severity,
        thread_id=history.thread_id,
        place=places.get(finding.first_bad or ""),
        failed=places.get(finding.failed or ""),
        explains=tuple(
            n for n, failure in enumerate(profile.failures) if failure.place.checkpoint_id == finding.failed
        ),
        from_turn=start.turn if start else None,
        from_checkpoint=start.checkpoint_id if start and finding.check == "schema-drift" else None,
    )
    return replace(profile, packet_finding=occurrence)
