"""Links checkpoints to their parents, to the tasks that produced them, and to the graphs that they ran under."""

from operator import attrgetter

from forensics.core.model import Checkpoint
from forensics.history import channels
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
            continue
        waiting: dict[Checkpoint, None] = {}
        current: Checkpoint | None = checkpoint
        while current is not None and current not in ordered:
            waiting[current] = None
            parent = by_id.get((current.namespace, current.parent_id or ""))
            if parent is not None and parent in waiting:
                cycle = list(waiting)[list(waiting).index(parent) :]
                oldest = min(cycle, key=lambda checkpoint: checkpoint.id)
                notices.append(f"The parent links form a cycle, which was cut at checkpoint {oldest.id}.")
                current.parent = parent
                oldest.parent = None
                waiting = dict.fromkeys(reversed(checkpoint.lineage()))
                break
            gaps += parent is None and current.parent_id is not None
            current.parent = parent
            current = parent
        ordered.update(dict.fromkeys(reversed(waiting)))
    if gaps:
        notices.append(f"{gaps} checkpoint{'s name' if gaps > 1 else ' names'} a parent that is not stored.")
    return list(ordered), notices


def link_writers(checkpoint: Checkpoint, book: Bookkeeping, parent: Checkpoint, parent_book: Bookkeeping) -> None:
    """Work out which of the parent's tasks led to this child. A forked parent's writes do not say."""
    if checkpoint.source == "update":
        updates = [task for task in parent.tasks if task.kind == "update"]
        # An update is stored under the id of a pending task, if there is one, and then looks like its output.
        own = [task for task in parent.tasks if task.finished and task not in parent_book.used]
        checkpoint.writers = updates or own
        checkpoint.nodes = ("update_state",)
    elif checkpoint.source == "loop" or (checkpoint.source is None and checkpoint.step is None):
        is_next_step = checkpoint.step is None or parent.step is None or checkpoint.step == parent.step + 1
        writers, ran = checkpoint.writers, []
        for task in parent.tasks:
            if task.finished and task.kind != "update":
                writers.append(task)
                task.recovered = task.error is not None
            elif is_next_step:
                task.recovered = task.error is not None
            if is_next_step and task.kind in ("node", "send"):
                ran.append(task.name)
        # When a run is saved on exit, several steps lie between.
        checkpoint.nodes = tuple(ran) or _nodes_that_moved(book, parent_book)
        parent_book.used += writers
        # LangGraph notes the channels' versions under this name each time that it resumes.
        if book.envelope and parent_book.envelope and (seen := book.envelope.versions_seen.get("__interrupt__")):
            checkpoint.resumed = seen != parent_book.envelope.versions_seen.get("__interrupt__")
        if parent.source == "update" and parent.parent:  # someone repaired the state, and the run went on
            for task in parent.parent.tasks:
                task.recovered = task.error is not None
    if book.envelope and book.envelope.v < 4 and not book.sends and checkpoint.source == "loop":
        # Postgres keeps these formats' Sends only as the parent's writes.
        stored = [parent_book.stored[task.id] for task in checkpoint.writers]
        sent = [value for task in stored for _, channel, value, _ in task.writes if channel == channels.SENDS]
        book.sends = [send for value in sent for send in channels.as_sends(value)]


def _nodes_that_moved(book: Bookkeeping, parent_book: Bookkeeping) -> tuple[str, ...]:
    if isinstance(writes := book.metadata.writes, dict):
        return tuple(writes)
    if not (book.envelope and parent_book.envelope):
        return ()
    seen, before = book.envelope.versions_seen, parent_book.envelope.versions_seen
    return tuple(node for node in channels.nodes_seen(book.envelope) if seen[node] != before.get(node))


def link_subgraphs(ordered: list[Checkpoint], books: dict[Checkpoint, Bookkeeping], by_id: ById) -> None:
    """Set `outer` and `turn`."""
    inner = sorted([c for c in ordered if c.namespace], key=lambda checkpoint: len(checkpoint.namespace))
    latest_turn = 0
    for checkpoint in ordered:
        if not checkpoint.namespace:
            parent = checkpoint.parent
            # A run saved on exit has no input checkpoint, and shows as a jump in the steps.
            jumped = parent is None or (checkpoint.step or 0) > (parent.step or 0) + 1
            begins = checkpoint.source == "input" or (jumped and checkpoint.source == "loop")
            checkpoint.turn = latest_turn = (parent.turn if parent else latest_turn) + begins
    owners = {task.id: checkpoint for checkpoint in ordered for task in checkpoint.tasks} if inner else {}
    for checkpoint in inner:
        parents = books[checkpoint].metadata.parents
        places = [(ns, str(id_)) for ns, id_ in parents.items()] if isinstance(parents, dict) else []
        found = [by_id[place] for place in places if place in by_id]
        found += filter(None, [owners.get(checkpoint.namespace.rpartition(":")[2])])
        found = [outer for outer in found if len(outer.namespace) < len(checkpoint.namespace)]
        checkpoint.outer = max(found, key=lambda outer: len(outer.namespace), default=None)
        checkpoint.turn = checkpoint.root.turn
