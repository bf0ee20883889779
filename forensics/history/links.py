"""Links checkpoints to their parents, to the tasks that produced them, and to the graphs that they ran under."""

from collections.abc import Container
from operator import attrgetter

from forensics.core.model import Checkpoint
from forensics.history import channels
from forensics.history.blobs import Envelope
from forensics.history.tasks import Bookkeeping

ById = dict[tuple[str, str], Checkpoint]


def link_parents(by_id: ById) -> tuple[list[Checkpoint], list[str]]:
    """Order checkpoints by id, but parents first: ids sort by time only within one process."""
    ordered: dict[Checkpoint, None] = {}
    notices = []
    gaps = 0
    for checkpoint in sorted(by_id.values(), key=attrgetter("id")):
        parent = by_id.get((checkpoint.namespace, checkpoint.parent_id or ""))
        if parent in ordered and checkpoint not in ordered:  # as nearly always
            checkpoint.parent, ordered[checkpoint] = parent, None
        elif checkpoint not in ordered:
            line, cut = _link_ancestors(checkpoint, by_id, ordered)
            ordered.update(dict.fromkeys(line))
            notices += [f"The parent links form a cycle, which was cut at checkpoint {cut.id}."] if cut else []
            gaps += line[0].parent is None and line[0].parent_id is not None and not cut
    if gaps:
        notices.append(f"{gaps} checkpoint{'s name' if gaps > 1 else ' names'} a parent that is not stored.")
    return list(ordered), notices


def _link_ancestors(
    checkpoint: Checkpoint, by_id: ById, linked: Container[Checkpoint]
) -> tuple[list[Checkpoint], Checkpoint | None]:
    """Link it and its ancestors up to a linked one. Returns them oldest first, and where a cycle was cut."""
    chain: dict[Checkpoint, None] = {}
    current: Checkpoint | None = checkpoint
    while current is not None and current not in linked:
        chain[current] = None
        current.parent = by_id.get((current.namespace, current.parent_id or ""))
        if current.parent and current.parent in chain:
            oldest = min(list(chain)[list(chain).index(current.parent) :], key=attrgetter("id"))
            oldest.parent = None
            return checkpoint.lineage(), oldest
        current = current.parent
    return list(reversed(chain)), None


def link_writers(checkpoint: Checkpoint, book: Bookkeeping, parent: Checkpoint, parent_book: Bookkeeping) -> None:
    """Work out which of the parent's tasks led to this child. A forked parent's writes do not say."""
    if checkpoint.source == "update":
        _link_update(checkpoint, parent, parent_book)
    elif checkpoint.source == "loop" or (checkpoint.source is None and checkpoint.step is None):
        # When a run is saved on exit, several steps lie between, and only the channels' versions tell what ran.
        checkpoint.nodes = _link_step(checkpoint, parent) or _nodes_that_moved(book, parent_book)
        parent_book.used += checkpoint.writers
        if book.envelope and "__interrupt__" in book.envelope.versions_seen:
            checkpoint.resumed = _was_resumed(book.envelope, parent_book.envelope)
        if parent.source == "update":
            _recover_before_repair(parent)
        if book.envelope and book.envelope.v < 4 and not book.sends:
            book.sends = _sends_written(checkpoint, parent_book)


def _link_update(checkpoint: Checkpoint, parent: Checkpoint, parent_book: Bookkeeping) -> None:
    updates = [task for task in parent.tasks if task.kind == "update"]
    # An update is stored under the id of a pending task, if there is one, and then looks like its output.
    checkpoint.writers = updates or [task for task in parent.tasks if task.finished and task not in parent_book.used]
    checkpoint.nodes = ("update_state",)


def _link_step(checkpoint: Checkpoint, parent: Checkpoint) -> tuple[str, ...]:
    """Take the parent's finished tasks as writers. Returns the nodes that ran, if this is the very next step."""
    is_next_step = checkpoint.step is None or parent.step is None or checkpoint.step == parent.step + 1
    ran = []
    for task in parent.tasks:
        if is_writer := task.finished and task.kind != "update":
            checkpoint.writers.append(task)
        if is_writer or is_next_step:
            task.recovered = task.error is not None
        if is_next_step and task.kind in ("node", "send"):
            ran.append(task.name)
    return tuple(ran)


def _was_resumed(envelope: Envelope, before: Envelope | None) -> bool:
    """LangGraph notes the channels' versions under `__interrupt__` each time that it resumes."""
    seen = envelope.versions_seen["__interrupt__"]
    return bool(before and seen and seen != before.versions_seen.get("__interrupt__"))


def _recover_before_repair(repair: Checkpoint) -> None:
    """Someone updated the state and the run went on, so the errors before the update no longer stand."""
    for task in repair.parent.tasks if repair.parent else ():
        task.recovered = task.error is not None


def _sends_written(checkpoint: Checkpoint, parent_book: Bookkeeping) -> list[channels.Send]:
    """Before format 4, Postgres keeps Sends only as the parent's writes."""
    stored = [parent_book.stored[task.id] for task in checkpoint.writers] if checkpoint.source == "loop" else []
    sent = [value for task in stored for _, channel, value, _ in task.writes if channel == channels.SENDS]
    return [send for value in sent for send in channels.as_sends(value)]


def _nodes_that_moved(book: Bookkeeping, parent_book: Bookkeeping) -> tuple[str, ...]:
    if isinstance(writes := book.metadata.writes, dict):
        return tuple(writes)
    if not (book.envelope and parent_book.envelope):
        return ()
    seen, before = book.envelope.versions_seen, parent_book.envelope.versions_seen
    return tuple(node for node in channels.nodes_seen(book.envelope) if seen[node] != before.get(node))


def number_turns(top_level: list[Checkpoint]) -> None:
    latest = 0
    for checkpoint in top_level:
        parent = checkpoint.parent
        # A run saved on exit has no input checkpoint, and shows as a jump in the steps.
        jumped = parent is None or (checkpoint.step or 0) > (parent.step or 0) + 1
        begins = checkpoint.source == "input" or (jumped and checkpoint.source == "loop")
        checkpoint.turn = latest = (parent.turn if parent else latest) + begins


def link_subgraphs(ordered: list[Checkpoint], books: dict[Checkpoint, Bookkeeping], by_id: ById) -> None:
    """Give each subgraph's checkpoint its `outer`, and that one's `turn`."""
    owners = {task.id: checkpoint for checkpoint in ordered for task in checkpoint.tasks}
    for checkpoint in sorted(filter(attrgetter("namespace"), ordered), key=_depth):
        parents = books[checkpoint].metadata.parents
        found = [by_id.get((ns, str(id_))) for ns, id_ in parents.items()] if isinstance(parents, dict) else []
        found.append(owners.get(checkpoint.namespace.rpartition(":")[2]))
        enclosing = [outer for outer in filter(None, found) if _depth(outer) < _depth(checkpoint)]
        checkpoint.outer = max(enclosing, key=_depth, default=None)
        checkpoint.turn = checkpoint.root.turn


def _depth(checkpoint: Checkpoint) -> int:
    return len(checkpoint.namespace)
