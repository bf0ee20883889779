"""A router acted on a value that an earlier turn left behind."""

from collections import defaultdict
from collections.abc import Iterator

from forensics.core.model import START, Checkpoint, Task, graph_path
from forensics.core.values import is_conversation
from forensics.diagnosis.check import STOCK_KEYS, Check, ThreadContext
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.diagnosis.population import Population
from forensics.runner.facts import READS, Access, Code

NAME = "stale-value"
_MOST_PATHS = 4  # kept for each key of a thread


def observe(thread: ThreadContext) -> Iterator[Clue]:
    if thread.history.latest.turn < 2 or not thread.for_graph:
        return
    paths: dict[str | None, set[tuple[str, ...]]] = defaultdict(set)
    for clue in _values_from_earlier_turns(thread):
        known = paths[clue.key]
        if (path := (clue.cause, *clue.names)) not in known and len(known) < _MOST_PATHS:
            known.add(path)
            yield clue


def _values_from_earlier_turns(thread: ThreadContext) -> Iterator[Clue]:
    latest = thread.history.latest
    keys = {key for key, value in latest.values.items() if not (is_conversation(value) or STOCK_KEYS.fullmatch(key))}
    writers: dict[str, set[str]] = defaultdict(set)  # of the value that each key holds, and of its earlier ones
    loops: set[str] = set()  # keys that one turn wrote several times
    for run in thread.runs:
        if not run[0].namespace:
            writes = _writes_to(run, keys)
            first_writes = {key: checkpoint for checkpoint, _, key in reversed(writes)}
            for key in sorted(filter(run[0].values.get, writers)):
                yield from _carried(run, key, first_writes.get(key), writers[key], in_a_loop=key in loops)
            _note_writers(writes, writers, loops)


def _writes_to(run: list[Checkpoint], keys: set[str]) -> list[tuple[Checkpoint, Task, str]]:
    return [(c, task, write.key) for c in run for task in c.writers for write in task.writes if write.key in keys]


def _note_writers(writes: list[tuple[Checkpoint, Task, str]], writers: dict[str, set[str]], loops: set[str]) -> None:
    first_tasks: dict[tuple[str, str], Task] = {}
    for _, task, key in writes:
        if task.name != START:
            writers[key].add(task.name)
            if first_tasks.setdefault((key, task.name), task) is not task:
                loops.add(key)


def _carried(
    run: list[Checkpoint], key: str, first_write: Checkpoint | None, writers: set[str], *, in_a_loop: bool
) -> Iterator[Clue]:
    """Yield a clue for the nodes that ran in this turn before the key was written, and for a counter that went on."""
    ran: dict[str, Checkpoint] = {}
    version = run[0].versions.get(key)
    for checkpoint in run:
        if checkpoint is first_write or checkpoint.versions.get(key) != version:
            if in_a_loop and (by := _counted_up_by(checkpoint, key, run[0].values[key])):
                yield Clue(NAME, "counted on", Place.of(checkpoint), by[0], key)
            break
        for node in checkpoint.nodes:
            if node != START and node not in ran:
                ran[node] = checkpoint
    if ran:
        node = next(filter(writers.__contains__, ran), None) or next(iter(ran))
        yield Clue(NAME, "skipped", Place.of(ran[node]), None, key, tuple(ran))


def _counted_up_by(checkpoint: Checkpoint, key: str, old: object) -> list[str]:
    return checkpoint.written_by(key) if type(old) is int and checkpoint.values.get(key) == old + 1 else []


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    graph = population.graph
    for cause in ("skipped", "counted on") if graph else ():
        known: dict[tuple[object, ...], tuple[str, str] | None] = {}
        for profile, clue in population.clues_of_graph(NAME, cause):
            if (shape := (clue.key, clue.node, clue.names)) not in known and graph:
                known[shape] = (_skipped if cause == "skipped" else _counted_on)(graph, clue)
            if found := known[shape]:
                yield Occurrence(
                    check=NAME,
                    severity="note",
                    key=clue.key,
                    node=found[0],
                    writer=found[0],
                    thread_id=profile.thread_id,
                    place=clue.place,
                    from_turn=clue.place.turn,
                    summary=f"{found[1]} That is a fault unless the value is meant to last across turns.",
                    fix=f"Reset `{clue.key}` at the start of each turn, or write it on every path of `{found[0]}`.",
                )


def _routers(graph: GraphView, clue: Clue) -> list[tuple[Code, Access]]:
    path = graph_path(clue.place.namespace)
    readers = graph.uses(str(clue.key), *READS)
    return [(code, read) for code, read in readers if code.path == path and (code.kind == "router" or any(code.routes))]


def _skipped(graph: GraphView, clue: Clue) -> tuple[str, str] | None:
    key = str(clue.key)
    if key not in graph.root.keys or graph.root.keys[key].reducer == "operator.add":
        return None
    # A writer that looks at the key first is keeping it on purpose.
    careful = {id(code) for code, _ in graph.uses(key, *READS)}
    for writer, _ in graph.uses(key, "write"):
        if not writer.path and writer.kind != "tool" and writer.node in clue.names and id(writer) not in careful:
            later = clue.names[clue.names.index(writer.node) :]
            for router, read in _routers(graph, clue):
                if router.node in later:
                    return runner(writer), (
                        f"`{writer.name}` ran without writing `{key}`, so `{router.name}` ({where(read)}) routed on "
                        "the value from an earlier turn."
                    )
    return None


def _counted_on(graph: GraphView, clue: Clue) -> tuple[str, str] | None:
    for router, read in _routers(graph, clue):
        return str(clue.node), (
            f"`{clue.node}` counts the rounds of a loop in `{clue.key}`, and went on from an earlier turn's count, so "
            f"`{router.name}` ({where(read)}) reaches its limit early."
        )
    return None


CHECK = Check(
    name=NAME,
    priority=35,
    version=1,
    needs=frozenset({"history", "graph"}),
    detects="A router tested a key whose writer ran in this turn and skipped it, or a loop's counter went on from an "
    "earlier turn. Some values are meant to last, so it is a note.",
    hurts="The checkpointer keeps every key between turns. The agent gives the last question's answer, or gives up "
    "without trying.",
    fix="Reset each turn's results at the start of the turn.",
    example='def lookup(state):\n    return {"reading": LIVE.get(state["harbour"])}  # None on a miss, and not {}',
    observe=observe,
    judge=judge,
)
