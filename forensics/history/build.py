"""Builds a thread's history from its stored rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import Raw

from forensics.core.model import START, Beginning, Checkpoint, History, Task
from forensics.core.values import TYPE, Typed, Unreadable
from forensics.core.wording import count
from forensics.history import channels, delta, formats, links, pruning
from forensics.history.blobs import Envelope, UnreadableError, format_of, slice_checkpoint
from forensics.history.decoder import Decoder
from forensics.history.disk import bytes_by_key
from forensics.history.metadata import UNDECODABLE, read_metadata
from forensics.history.objects import SNAPSHOT
from forensics.history.states import StateReader
from forensics.history.tasks import Bookkeeping, StoredTask, Wiring, attach_tasks, build_task
from forensics.sources.rows import CHECKPOINTS_NOT_GIVEN, CheckpointRow, Row, ValueRow, WriteRow, not_given_notice

_LARGE_ROW = 2**20  # bytes; two such rows are not held at once
_NO_EDGES = "This old format stores no edges, so a run that stopped before a plain edge looks finished."
_PRUNED = "Its history was pruned: the earliest checkpoints are no longer stored."
_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)

# glibc hands freed memory back to the system at once, unless a larger block was freed before. Rows that grow one
# after another then spend more time in page faults than in being read. This block is never touched, and costs nothing.
bytes(2**23)


def build_history(
    thread_id: str,
    rows: Iterable[Row],
    *,
    state: bool = True,
    complete: bool = True,
    lacks: frozenset[str] = frozenset(),
    abridge: bool = False,
    keep: Collection[str] = (),
) -> History:
    """Decode one thread. A bad row costs that row alone.

    Without `state`, only what tells the status is decoded. `complete` is False when the rows are known to be
    only the end of the thread, so that missing ones are no news. With `abridge`, a thread with many encoded files
    keeps only the ends of the later ones, apart from those whose digests are in `keep`.
    """
    builder = _Builder(state, Decoder(abridge=abridge, keep=keep))
    add: dict[type, Callable[..., None]]
    add = {WriteRow: builder.add_writes, CheckpointRow: builder.add_checkpoints, ValueRow: builder.add_values}
    for kind, same_kind in groupby(rows, type):
        add[kind](same_kind)
    history = builder.finish(thread_id, complete)
    history.lacks = lacks
    if lacks and history.checkpoints:
        _note_not_given(history)
    return history


def _note_not_given(history: History) -> None:
    missing = history.latest.metadata.pop(CHECKPOINTS_NOT_GIVEN, None)
    if type(missing) is int:
        history.not_given = missing
        history.notices += (not_given_notice(missing),)


class _Builder:
    def __init__(self, state: bool, decoder: Decoder) -> None:
        self.state = state
        self.decoder, self.metadata_decoder = decoder, Decoder()
        self.states = StateReader(self.decoder)
        self.books: dict[Checkpoint, Bookkeeping] = {}
        self.by_id: dict[tuple[str, str], Checkpoint] = {}
        self.apart: dict[tuple[str, str, str | None], tuple[Any, int]] = {}
        self.unsaved: dict[str, dict[str, StoredTask]] = {}  # by the id of a checkpoint that is not stored
        self.delta_keys: dict[str, set[str]] = {}
        self.in_checkpoints = 0  # bytes
        self.in_other_rows: defaultdict[str, int] = defaultdict(int)  # by channel
        self.notices: list[str] = []
        self.newest_format, self.oldest_format = 0, formats.NEWEST_FORMAT
        self.from_js = False
        self.write_rows = 0
        self.value_bytes: dict[tuple[str, str, str | None], int] = {}

    def add_values(self, rows: Iterable[ValueRow]) -> None:
        for namespace, channel, version, kind, data in rows:
            self.in_other_rows[channel] += len(data)
            self.value_bytes[namespace, channel, version] = len(data)
            if kind != "empty":
                self.apart[namespace, channel, version] = self.decoder.blob(kind, data, channel), len(data)

    def add_checkpoints(self, rows: Iterable[CheckpointRow]) -> None:
        for namespace, checkpoint_id, parent_id, kind, data, stored_metadata in rows:
            metadata = read_metadata(stored_metadata, self.metadata_decoder)
            if metadata is UNDECODABLE:
                self.notices.append(
                    f"The metadata of checkpoint {checkpoint_id} is undecodable, so its step is unknown."
                )
            elif metadata.delta_keys is not None:
                self.delta_keys.setdefault(namespace, set()).update(metadata.delta_keys)
            envelope = problem = None
            try:
                kind, envelope = slice_checkpoint(kind, data)
            except UnreadableError as error:
                problem = _why(error.value)
                self.newest_format = max(self.newest_format, format_of(kind, data))
            checkpoint = self.by_id[namespace, checkpoint_id] = Checkpoint(
                checkpoint_id,
                parent_id,
                namespace,
                metadata.step,
                metadata.source,
                time_of(envelope.ts if envelope else "", checkpoint_id),
                {},
                {},
                metadata.callers.copy(),
                envelope.channel_versions if envelope else {},
                None,
                problem,
            )
            checkpoint.stored_bytes = len(data) + len(stored_metadata)
            self.in_checkpoints += checkpoint.stored_bytes
            book = self.books[checkpoint] = Bookkeeping(envelope, metadata, {}, [], {}, [])
            if envelope:
                self._fill(checkpoint, book, kind, envelope)
            if len(data) > _LARGE_ROW:
                self.states.let_go()

    def _fill(self, checkpoint: Checkpoint, book: Bookkeeping, kind: str, envelope: Envelope) -> None:
        if envelope.v > self.newest_format:
            self.newest_format = envelope.v
        if envelope.v < self.oldest_format:
            self.oldest_format = envelope.v
        stored = envelope.channel_values if self.state else _bookkeeping_channels(envelope)
        checkpoint.values, checkpoint.sizes, book.triggers = self.states.read(kind, stored)
        for key in self.states.keys_of_objects:
            self._open_snapshot(checkpoint, key)
        if self.apart:
            self._fill_from_apart(checkpoint, book, envelope)
        if envelope.v < 3:
            _move_node_channels(checkpoint, book)
        checkpoint.input = book.triggers.get(START)
        if envelope.pending_sends:
            book.sends = channels.as_sends([self.decoder.value(kind, raw) for raw in envelope.pending_sends])
        elif channels.SENDS in book.triggers:
            book.sends = channels.as_sends(book.triggers[channels.SENDS])
        # The slices keep the whole blob alive.
        envelope.channel_values, envelope.pending_sends = {}, None

    def _fill_from_apart(self, checkpoint: Checkpoint, book: Bookkeeping, envelope: Envelope) -> None:
        for channel, version in envelope.channel_versions.items():
            found = self.apart.get((checkpoint.namespace, channel, str(version)))
            if found := found or self.apart.get((checkpoint.namespace, channel, None)):
                if channels.is_internal(channel):
                    book.triggers[channel] = found[0]
                else:
                    checkpoint.values[channel], checkpoint.sizes[channel] = found
                    self._open_snapshot(checkpoint, channel)

    def _open_snapshot(self, checkpoint: Checkpoint, channel: str) -> None:
        if type(stored := checkpoint.values.get(channel)) is Typed and stored[TYPE] == SNAPSHOT:
            checkpoint.values[channel] = stored.get("value")
            self.delta_keys.setdefault(checkpoint.namespace, set()).add(channel)

    def add_writes(self, rows: Iterable[WriteRow]) -> None:
        sizes, decode, stored, last = self.in_other_rows, self.decoder.blob, StoredTask("", []), None
        for namespace, checkpoint_id, task_id, path, idx, channel, kind, data in rows:
            if (place := (task_id, checkpoint_id, namespace)) != last:
                checkpoint, last = self.by_id.get((namespace, checkpoint_id)), place
                tasks = self.books[checkpoint].stored if checkpoint else self.unsaved.setdefault(checkpoint_id, {})
                stored = tasks.setdefault(task_id, StoredTask(path, []))
            if not stored.path:
                stored.path = path
            size = len(data)
            sizes[channel] += size
            self.write_rows += 1
            if checkpoint:
                checkpoint.stored_bytes += size
            if kind != "null" and (self.state or channel.startswith("__") or size < 100):
                stored.writes.append((idx, channel, decode(kind, data), size))
            else:
                stored.writes.append((idx, channel, None, size))

    def finish(self, thread_id: str, complete: bool) -> History:
        ordered, link_notices = links.link_parents(self.by_id)
        spaces: dict[str, list[Checkpoint]] = {}
        for checkpoint in ordered:
            spaces.setdefault(checkpoint.namespace, []).append(checkpoint)
        node_channels: set[str] = set()
        doubts = delta.Doubts({}, set())
        for namespace, checkpoints in spaces.items():
            node_channels |= self._add_tasks(checkpoints)
            if self.state and namespace in self.delta_keys:
                delta.rebuild(checkpoints, self.delta_keys[namespace], self.decoder.size, doubts)
        if node_channels and ordered[-1].status == "finished":
            self.notices.append(_NO_EDGES)
        links.number_turns(spaces.get("", []))
        if any(spaces):
            links.link_subgraphs(ordered, self.books, self.by_id)
        beginning = self._beginning(spaces) if complete else "stored"
        if complete:
            self.notices += [_PRUNED] if beginning == "pruned" else link_notices
        untested = self._untested(ordered)
        notices = [untested, *self._unreadable(ordered), *self.notices, *doubts.notices.values()]
        return History(
            thread_id,
            ordered,
            unsaved=self._unsaved_tasks(),
            complete=complete,
            delta_keys=frozenset().union(*self.delta_keys.values()),
            notices=tuple(dict.fromkeys(filter(None, notices))),
            _count_disk=partial(
                bytes_by_key, self.states.sizes, self.in_checkpoints, self.in_other_rows, node_channels
            ),
            doubtful_keys=frozenset(doubts.notices),
            unreadable_values=len(self.decoder.unreadable),
            is_locked=any(value[TYPE] == "encrypted" for value in self.decoder.unreadable.values()),
            is_abridged=self.decoder.is_abridging,
            beginning=beginning,
            cut_keys=frozenset(doubts.cut),
            untested=untested,
            oldest_format=self.oldest_format,
            from_js=self.from_js,
            write_rows=self.write_rows,
            value_bytes=self.value_bytes,
        )

    def _add_tasks(self, checkpoints: list[Checkpoint]) -> set[str]:
        """Give one namespace's checkpoints their tasks. Returns the channels that an old format names after nodes."""
        wiring = Wiring([self.books[checkpoint] for checkpoint in checkpoints])
        self.from_js |= wiring.from_js
        for checkpoint in checkpoints:
            book = self.books[checkpoint]
            if checkpoint.parent:
                links.link_writers(checkpoint, book, checkpoint.parent, self.books[checkpoint.parent])
            attach_tasks(checkpoint, book, wiring)
        if not wiring.node_channels:
            return set()
        return wiring.node_channels | {task.name for checkpoint in checkpoints for task in checkpoint.tasks}

    def _unsaved_tasks(self) -> list[tuple[str, Task]]:
        return [
            (lost, build_task(task_id, tasks[task_id], []))
            for lost, tasks in sorted(self.unsaved.items())
            for task_id in sorted(tasks)
        ]

    def _beginning(self, spaces: dict[str, list[Checkpoint]]) -> Beginning:
        found = {name: pruning.beginning_of(line, self.books[line[0]].envelope) for name, line in spaces.items()}
        return "pruned" if "pruned" in found.values() else found.get("", "unclear")

    def _untested(self, ordered: list[Checkpoint]) -> str | None:
        if self.newest_format > formats.NEWEST_FORMAT:
            return formats.newer_format(self.newest_format)
        release = self.books[ordered[-1]].metadata.release if ordered else None
        return formats.newer_release(release) if release else None

    def _unreadable(self, ordered: list[Checkpoint]) -> Iterator[str]:
        if problems := [checkpoint.problem for checkpoint in ordered if checkpoint.problem]:
            for why, n in Counter(problems).items():
                yield f"{n} of {len(ordered)} checkpoints cannot be read ({why})"
        if self.decoder.unreadable:
            for why, n in Counter(map(_why, self.decoder.unreadable.values())).items():
                yield f"{count(n, 'stored value')} cannot be read ({why})"


def _bookkeeping_channels(envelope: Envelope) -> dict[str, Raw]:
    nodes = envelope.versions_seen if envelope.v < 3 else ()
    return {key: raw for key, raw in envelope.channel_values.items() if channels.is_internal(key) or key in nodes}


def _move_node_channels(checkpoint: Checkpoint, book: Bookkeeping) -> None:
    """Before format 3, each node has a channel that holds its name. Those are triggers, and not state."""
    for channel in [channel for channel, value in checkpoint.values.items() if value == channel]:
        book.triggers[channel] = checkpoint.values.pop(channel)
        del checkpoint.sizes[channel]


def _why(value: Unreadable) -> str:
    return f"{value[TYPE]}: {value['reason']}"


def time_of(stamp: str, checkpoint_id: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(stamp)
        if time.tzinfo is UTC:
            return time
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        digits = checkpoint_id.replace("-", "")
    try:  # the id is a UUIDv6, which holds the time too
        ticks = int(digits[:12] + digits[13:16], 16)
        return _UUID_EPOCH + timedelta(microseconds=ticks // 10) if digits[12:13] == "6" else None
    except (ValueError, OverflowError):
        return None
