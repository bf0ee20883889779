"""Stored threads that no longer fit the graph."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from forensics.core.model import START, Checkpoint
from forensics.core.wording import names
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence, Severity
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.history.channels import GOTO

NAME = "schema-drift"
_KEEP_KEY = "Keep `{}` in the state schema, and read it as a fallback, until the threads that hold it have finished."
_KEEP_NODE = (
    "Add the node under its old name, `{}`, too, with the same function and edges, until no thread waits there."
)


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    paused = set(thread.pauses)
    for checkpoint in thread.history.current:
        parent = checkpoint.parent
        if parent and not (parent.problem or checkpoint.problem):
            if not checkpoint.values.keys() >= parent.values.keys():
                yield from _vanished(thread, parent, checkpoint)
            if checkpoint.source == "loop" and checkpoint.writers != parent.tasks:
                yield from _skipped(thread, parent, checkpoint)
        if checkpoint in paused and any(task.kind == "caller" and task.answers for task in checkpoint.tasks):
            yield from _answered_in_vain(thread, checkpoint)


def _vanished(thread: ThreadContext, parent: Checkpoint, checkpoint: Checkpoint) -> Iterator[Occurrence]:
    for key, value in parent.values.items():
        # Clearing a channel gives it a new version. One that the graph no longer has just stops being saved.
        unmoved = key in parent.versions and checkpoint.versions.get(key, parent.versions[key]) == parent.versions[key]
        if key not in checkpoint.values and value is not None and unmoved and key not in thread.history.delta_keys:
            yield thread.occurrence(
                NAME,
                "note",
                checkpoint,
                f"`{key}` vanished from the state with no write, as it does when a release removes or renames a key",
                key=key,
                cause="key",
                fix=_KEEP_KEY.format(key),
                from_checkpoint=parent.root.id,
            )


def _skipped(thread: ThreadContext, parent: Checkpoint, checkpoint: Checkpoint) -> Iterator[Occurrence]:
    """A node that was due, and whose trigger disappeared although nothing consumed it."""
    for task in parent.tasks:
        version = parent.versions.get(GOTO + task.name) if not task.finished and task.kind == "node" else None
        if version is not None and checkpoint.versions.get(GOTO + task.name, version) == version:
            if task.name not in checkpoint.next:
                yield _lost_node(thread, parent, task.name, "and the run went on without it")


def _answered_in_vain(thread: ThreadContext, checkpoint: Checkpoint) -> Iterator[Occurrence]:
    asked = [task for task in checkpoint.tasks if task.interrupts]
    subgraph_ran = any(inner.outer is checkpoint for inner in thread.history.checkpoints)
    if asked and not subgraph_ran and not any(task.finished or task.answers or task.error for task in asked):
        yield _lost_node(thread, checkpoint, asked[0].name, "and an answer was sent, but the node never took it")


def _lost_node(thread: ThreadContext, checkpoint: Checkpoint, node: str, how: str) -> Occurrence:
    return thread.occurrence(
        NAME,
        "warning",
        checkpoint,
        f"The thread was paused at `{node}` {how}, as happens when a release removes or renames that node.",
        cause="node",
        node=node,
        reader=node,
        fix=_KEEP_NODE.format(node),
        from_checkpoint=checkpoint.root.id,
    )


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        if found.cause == "key":
            yield _with_consequence(found, population.thread_of(found))
        else:
            yield _with_graph(found, population.graph_of(found))
    if population.graph:
        seen = {_subject(found) for found in observed}
        risks = (risk for profile in population.threads_of_graph() for risk in at_risk(profile, population.graph))
        yield from (risk for risk in risks if _subject(risk) not in seen)


def _subject(found: Occurrence) -> tuple[str | None, str | None]:
    return found.thread_id, found.key or found.node


def _with_graph(found: Occurrence, graph: GraphView | None) -> Occurrence:
    if graph and found.place and not found.place.namespace and found.node not in graph.root.nodes:
        return replace(found, summary=_no_such_node(str(found.node)) + " Its answer was lost.", severity="error")
    return found


def _with_consequence(found: Occurrence, profile: Profile) -> Occurrence:
    assert found.place and found.key
    harmed = [(i, f) for i, f in enumerate(profile.failures) if _follows_from(f, found, profile)]
    if not harmed:
        ending = ", and the thread is still paused without it." if profile.paused else "."
        return replace(found, severity="warning" if profile.paused else "note", summary=found.summary + ending)
    failure = harmed[0][1]
    missed: tuple[str, ...] = ()
    how = f"with {failure.brief}"
    if failure.symptom != "none":
        missed = tuple(key for key in failure.wanted if key != found.key)
        how = f"reading {names(missed or [found.key])}"
    return replace(
        found,
        severity="error",
        summary=f"{found.summary}; `{failure.actor}` then failed {how}.",
        explains=tuple(index for index, _ in harmed),
        related=missed,
        node=failure.actor,
        reader=failure.actor,
        failed=failure.place,
    )


def _follows_from(failure: Failure, found: Occurrence, profile: Profile) -> bool:
    assert found.place
    if failure.place.checkpoint_id < found.place.checkpoint_id or failure.is_data:
        return False
    if failure.symptom == "none":
        return not failure.none and failure.place.turn == found.place.turn
    dropped = {drop.key for drop in profile.dropped if not drop.path}
    missing = [key for key in failure.wanted if key not in failure.present and key not in dropped]
    return bool(missing) and failure.symptom in ("key", "guard", "attribute", "field")


def _no_such_node(node: str) -> str:
    return f"The thread is paused at `{node}`, and the graph has no such node, so resuming it runs nothing."


def at_risk(profile: Profile, graph: GraphView) -> Iterator[Occurrence]:
    """What this thread would lose if the graph resumed it now."""
    here = profile.latest
    occurrence = partial(
        Occurrence, check=NAME, thread_id=profile.thread_id, place=here, from_checkpoint=here.checkpoint_id
    )
    for node in profile.pending:
        if node != START and node not in graph.root.nodes:
            summary, fix = _no_such_node(node), _KEEP_NODE.format(node)
            yield occurrence(severity="warning", cause="node", node=node, reader=node, summary=summary, fix=fix)
    if not graph.schema(""):
        return
    state = "paused" if profile.paused else profile.status
    severity: Severity = "warning" if profile.paused else "note"
    for key, use in profile.keys.items():
        if use.latest == "value" and key not in graph.root.keys and not key.startswith("__"):
            summary = (
                f"A {state} thread holds `{key}`, which the graph no longer declares, so its next run drops the value."
            )
            yield occurrence(severity=severity, cause="key", key=key, summary=summary, fix=_KEEP_KEY.format(key))


CHECK = Check(
    name=NAME,
    priority=10,
    version=1,
    stops_runs=True,
    detects="Stored threads hold keys or pending nodes that the graph no longer has. Without `--graph` it shows as a "
    "value that vanishes with no write. It is an error if the thread then failed, a warning if it is paused, and "
    "a note if it finished.",
    hurts="LangGraph drops what the new graph does not declare, without a word. A paused thread resumes without its "
    "data, or into nothing at all.",
    fix="Keep the old key or node until the threads that use it have finished.",
    example="class State(TypedDict, total=False):\n    shipping_address: str\n    address: str  # the old name\n\n"
    'def ship(state):\n    address = state.get("shipping_address") or state["address"]',
    observe=observe,
    judge=judge,
)
