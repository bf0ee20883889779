"""What one thread would have stored under each change, had the same steps run."""

from itertools import accumulate
from typing import Any

from forensics.core.model import Checkpoint, written
from forensics.core.values import Message, Unreadable, is_conversation, overwrite_of
from forensics.sizes.storage import Storage, Version, weigh
from forensics.sizes.thread_sizes import CAPS, KEEPS

ID_BYTES = 38  # a UUID as text
# DeltaChannel's defaults, and the counters that it adds to the metadata of each checkpoint.
SNAPSHOT_UPDATES = 100
_SNAPSHOT_STEPS = 5000
_COUNTERS = len(', "counters_since_delta_snapshot": {}')
_COUNTER = len('"": [, ]')


def cap_savings(storage: Storage, key: str) -> tuple[int, ...]:
    """With a reducer that keeps the last N items. The writes stay as they are."""
    saved: list[int] = []
    last: list[Any] = []
    sums = [0]
    for version in storage.versions[key]:
        items = version.value
        if type(items) is not list or len(items) <= CAPS[0] or not (copies := version.copies):
            continue
        if items[: len(last)] != last:
            last, sums = [], [0]
        sums += accumulate(map(storage.weight, items[len(last) :]), initial=sums.pop())
        last = items
        # What the weights leave out is the class name, of about the same length for each item.
        spare = version.size - _header(len(items)) - sums[-1]
        for rung, cap in enumerate(CAPS):
            dropped = len(items) - cap
            if dropped <= 0:
                break
            part = dropped / len(items) if spare >= 0 else sums[dropped] / sums[-1]
            if rung == len(saved):
                saved.append(0)
            saved[rung] += copies * (round(sums[dropped] + spare * part) + _header(len(items)) - _header(cap))
    return tuple(saved)


def _header(items: int) -> int:
    """The bytes in which msgpack states a list's length."""
    if items < 16:
        return 1
    return 3 if items < 65_536 else 5


def reference_saving(storage: Storage, key: str, limit: int) -> int:
    """With an id in the place of each document of `limit` bytes or more, in state and in writes."""
    versions = storage.versions.get(key, [])
    stored = [(v.value, v.size, v.copies) for v in versions if v.size >= limit and v.holders]
    stored += [(write.value, write.size, 1) for _, write in storage.writes.get(key, ()) if write.size >= limit]
    if not stored:
        return 0
    whole = _is_one_document(versions, key, limit)
    saved = 0
    for value, size, copies in stored:
        entire = whole or isinstance(value, str | bytes | Unreadable)
        saved += copies * (size - ID_BYTES if entire else min(_documents_in(storage, value, limit), size))
    return max(saved, 0)


def _is_one_document(versions: list[Version], key: str, limit: int) -> bool:
    """Whether the field is always written whole, and got large in one step."""
    sudden = False
    for version in versions:
        parent = version.first.parent
        sizes = [write.size for task in version.first.writers for write in task.writes if write.key == key]
        if is_conversation(version.value) or (sizes and version.size not in sizes):
            return False
        sudden |= bool(sizes) and version.size - (parent.sizes.get(key, 0) if parent else 0) >= limit
    return sudden


def _documents_in(storage: Storage, value: Any, limit: int) -> int:
    if isinstance(value, str | bytes):
        return storage.weight(value) - ID_BYTES
    if not isinstance(value, list | dict):
        return 0
    parts = value.values() if isinstance(value, dict) else value
    # A large record in a list is a document. A message has to stay, so only what it carries is one.
    return sum(
        storage.weight(part) - ID_BYTES
        if isinstance(value, list) and not isinstance(part, Message)
        else _documents_in(storage, part, limit)
        for part in parts
        if storage.weight(part) >= limit
    )


def delta_saving(storage: Storage, key: str) -> int:
    """As a DeltaChannel: the writes stay, and the copies give way to occasional snapshots and a counter."""
    history = storage.history
    spaces = {version.first.namespace for version in storage.versions[key]}
    counter = _COUNTER + len(key) + (2 if history.delta_keys else _COUNTERS)
    name = 0 if storage.layout == "versioned" else len(key) + 1  # beside each copy
    counts: dict[Checkpoint | None, tuple[int, int]] = {}
    cost = 0
    for checkpoint in history.checkpoints:
        if checkpoint.namespace not in spaces:
            continue
        parent, size = checkpoint.parent, checkpoint.sizes.get(key, 0)
        updates, steps = counts.get(parent, (0, 0))
        snapshot = False
        if size and (parent is None or checkpoint.versions.get(key) != parent.versions.get(key)):
            updates += 1
            values = written(checkpoint.writers, key)
            snapshot = any(type(value) is not list and overwrite_of(value)[0] for value in values)
            if not values:  # saved on exit, without the writes that a delta channel would need
                cost += max(size - (parent.sizes.get(key, 0) if parent else 0), 0)
        if parent and history.children(parent)[0] is not checkpoint:  # a fork must not replay its sibling's writes
            snapshot |= any(task.wrote(key) for task in parent.tasks)
        if size and (snapshot or updates >= SNAPSHOT_UPDATES or steps + 1 >= _SNAPSHOT_STEPS):
            cost += size
            counts[checkpoint] = 0, 0
        else:
            cost += counter + len(f"{updates}{steps + 1}") - (name if size else 0)
            counts[checkpoint] = updates, steps + 1
    return sum(version.size * version.copies for version in storage.versions[key]) - cost


def keep_savings(storage: Storage) -> tuple[int, ...]:
    """With only the last N checkpoints of the main line, their writes, and the subgraphs that ran under them."""
    history = storage.history
    line = history.main_line
    ages = {checkpoint: age for age, checkpoint in enumerate(reversed(line))}
    oldest = len(line)  # abandoned forks go first
    if len(line) < len(history.checkpoints):
        # A subgraph that we cannot place might belong to the latest step, so it stays.
        ages = {c: 0 if c.root.namespace else ages.get(c.root, oldest) for c in history.checkpoints}
    freed = [0.0] * (oldest + 1)
    for versions in storage.versions.values():
        for version in versions:
            if version.shared and version.holders:
                freed[min(map(ages.__getitem__, version.holders))] += version.size
            else:
                for holder in version.holders:
                    freed[ages[holder]] += version.size
    for writes in storage.writes.values():
        for checkpoint, write in writes:
            freed[ages[checkpoint] if checkpoint else 0] += write.size
    # Bookkeeping is known only for the whole thread. Inputs can be weighed, and the rest is spread evenly.
    bookkeeping = history.disk.get("", 0)
    inputs = {c: weigh(c.input) for c in history.checkpoints if c.input is not None}
    scale = min(1.0, bookkeeping / (sum(inputs.values()) or 1))
    each = (bookkeeping - scale * sum(inputs.values())) / len(ages)
    for checkpoint, age in ages.items():
        freed[age] += each + scale * inputs.get(checkpoint, 0)
    return tuple(round(sum(freed[_needed(line, keep) :])) for keep in KEEPS)


def _needed(line: list[Checkpoint], keep: int) -> int:
    """A delta field is rebuilt from its last snapshot, so everything since that has to stay too."""
    start = max(len(line) - keep, 0)
    waiting = set(line[start].inferred)
    while waiting and start:
        start -= 1
        waiting.intersection_update(line[start].inferred)
    return len(line) - start
