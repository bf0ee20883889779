"""Adds up a thread's stored bytes by key. Only questions of size ask for it."""

from collections import Counter
from collections.abc import Container

from forensics.history.channels import is_internal


def bytes_by_key(
    states: list[dict[str, int]], in_checkpoints: int, in_other_rows: dict[str, int], node_channels: Container[str]
) -> dict[str, int]:
    """`states` has the sizes of the values in each checkpoint's own row. "" is all that belongs to no key."""
    totals: Counter[str] = Counter()
    for sizes in (*states, in_other_rows):
        totals.update(sizes)
    disk = {key: size for key, size in totals.items() if not is_internal(key) and key not in node_channels}
    return disk | {"": in_checkpoints + sum(in_other_rows.values()) - sum(disk.values())}
