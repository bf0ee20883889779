"""A run that stopped with work still due, and stored no error."""

from collections.abc import Iterator

from msgspec.structs import replace

from forensics.core.wording import actor, names
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population

NAME = "stalled"
_FIX = "If it should have finished, replay the thread: a failed save or validation shows there with its cause."


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    history = thread.history
    hosts = {checkpoint.outer for checkpoint in history.current} if thread.dead_ends else set()
    for checkpoint in thread.dead_ends:
        waiting = next((task for task in checkpoint.tasks if not task.finished), None)
        if waiting and checkpoint not in hosts and not any(lost > checkpoint.id for lost, _ in history.unsaved):
            node = tool_or_node(waiting)
            summary = (
                f"The run stopped at {actor(node)} and stored no error. It is at a breakpoint or still running, "
                "or it hit the recursion limit, its process ended, or the save failed."
            )
            yield thread.occurrence(NAME, "note", checkpoint, summary, cause=NAME, node=node, writer=node, fix=_FIX)


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        profile, graph = population.thread_of(found), population.graph_of(found)
        due = profile.pending if found.place == profile.latest else (found.node,)
        explained = any(other.stops_run for other in population.found.get(found.thread_id, ()))
        if explained or (graph and not set(due).isdisjoint(graph.root.breakpoints)):
            continue
        keys = graph.keys_written_by(found.writer) if graph else []
        yield replace(found, summary=f"{found.summary} `{found.writer}` writes {names(keys, 8)}.") if keys else found


CHECK = Check(
    name=NAME,
    priority=170,
    version=1,
    needs=frozenset({"history"}),
    detects="A run stopped with work still due, and stored no error. A breakpoint, the recursion limit, a killed "
    "process and a failed save all look like this, so it is a note.",
    hurts="If nobody resumes the thread, the user never gets an answer.",
    fix=_FIX,
    example="graph.invoke(None, config)  # goes on from where it stopped",
    observe=observe,
    judge=judge,
)
