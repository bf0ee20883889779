"""Tells whether a thread's earliest checkpoints were deleted.

A plain DELETE leaves a link to a missing parent. Postgres's `prune` clears that link, and the oldest checkpoint then
looks like the end of a run with `durability="exit"`, unless it shows that an earlier call was made.
"""

from forensics.core.model import START, Beginning, Checkpoint
from forensics.history.blobs import Envelope


def beginning_of(checkpoints: list[Checkpoint], envelope: Envelope | None) -> Beginning:
    """`checkpoints` are those of one namespace, oldest first, and `envelope` is that of the oldest."""
    first = checkpoints[0]
    if first.step is None or first.step < 0 or envelope is None:
        return "stored"
    if first.parent_id and envelope.v >= 4:  # some older releases name parents that they never stored
        return "pruned"
    if first.source != "loop":  # an update can start a thread, at step 0
        return "pruned" if first.step > 0 else "stored"
    if _follows_a_call(envelope):
        return "pruned"
    saved_on_exit = any(c.source == "loop" and (c.step or 0) > first.step + 1 for c in checkpoints[1:2])
    return "stored" if saved_on_exit else "unclear"


def _follows_a_call(envelope: Envelope) -> bool:
    """Every call stores a checkpoint. The first one writes the input at version 1, and clears it at version 2."""
    number = str(envelope.channel_versions.get(START)).partition(".")[0]
    was_resumed = bool(envelope.versions_seen.get("__interrupt__"))
    return was_resumed or (number.isdecimal() and int(number[-40:]) > 2)
