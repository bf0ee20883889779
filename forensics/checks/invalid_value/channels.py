"""A reducer key whose channel does not behave as it is declared."""

from collections.abc import Iterable, Iterator
from functools import partial

from forensics.checks.invalid_value.schema import NAME
from forensics.core.values import as_list
from forensics.diagnosis.check import ThreadContext
from forensics.diagnosis.finding import Clue, Occurrence, Place
from forensics.diagnosis.graph_view import GraphView, runner
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.runner.facts import READS, Schema, StateKey

_UNSTABLE = {
    "varies": (
        "gives another result each time that it is given the same writes",
        "Make ids and times in the node that writes the item. The reducer must only combine.",
    ),
    "ids": (
        "makes up an id for each item that has none",
        "Give each item its id in the node that writes it.",
    ),
    "batches": (
        "gives one result for writes that come one by one, and another for the same writes at once",
        "Have the reducer go through every write in its list, in order, treating each alike.",
    ),
}


def observe(thread: ThreadContext) -> Iterator[Clue]:
    """Delta keys that were written an item with no id. LangGraph gives messages theirs."""
    keys = set(thread.history.delta_keys) - {"messages"}
    for checkpoint in thread.history.current if keys else ():
        for task in checkpoint.writers:
            for write in task.writes:
                if write.key in keys and any(type(i) is dict and not i.get("id") for i in as_list(write.value)):
                    keys.remove(write.key)
                    yield Clue(NAME, "no id", Place.of(checkpoint), task.name, write.key)


def judge(population: Population) -> Iterator[Occurrence]:
    graph = population.graph
    if graph is None:
        return
    seen = set()
    for schema in graph.facts.schemas:
        for key in schema.keys.values():
            if key.name not in seen and (key.ignored_default or key.unstable):
                seen.add(key.name)
                if key.ignored_default:
                    yield from _ignored_default(population, graph, schema, key)
                if key.unstable:
                    yield from _unstable(population, graph, schema, key)


def _ignored_default(population: Population, graph: GraphView, schema: Schema, key: StateKey) -> Iterator[Occurrence]:
    users = [runner(code) for code, _ in graph.uses(key.name, "write", *READS) if code.path == schema.path]
    report = partial(
        Occurrence,
        check=NAME,
        key=key.name,
        cause="default",
        fix=f"Send the starting value of `{key.name}` in a thread's first input, or drop its reducer.",
    )
    story = (
        f"`{schema.name}` gives `{key.name}` the default {key.ignored_default}, but LangGraph ignores the default of a "
        "key with a reducer"
    )
    threads: Iterable[Profile] = [] if schema.path else population.threads_of_graph()
    shown = False
    for profile in threads:
        if user := _ran_without(profile, key.name, users):
            shown = True
            summary = f"{story}. The caller did not send it, so `{user}` ran without that value."
            yield report(
                severity="warning",
                summary=summary,
                node=user,
                reader=user,
                thread_id=profile.thread_id,
                place=profile.first,
                from_turn=1,
            )
    if not shown:
        user = next(iter(users), None)
        yield report(severity="note" if threads else "warning", summary=f"{story}.", node=user, reader=user)


def _ran_without(profile: Profile, key: str, users: list[str]) -> str | None:
    """Name the first of the key's users that ran in a thread whose caller gave the key no starting value."""
    if not profile.has_input or (key in profile.keys and profile.keys[key].sent_first):
        return None
    return next((name for name in users if name in profile.ran), None)


def _unstable(population: Population, graph: GraphView, schema: Schema, key: StateKey) -> Iterator[Occurrence]:
    if key.unstable == "ids" and all(clue.key != key.name for _, clue in population.clues_of_graph(NAME, "no id")):
        return
    what, fix = _UNSTABLE[str(key.unstable)]
    writer = graph.writer_of(schema.path, key.name)
    yield Occurrence(
        check=NAME,
        severity="warning",
        key=key.name,
        cause="reducer",
        node=writer,
        writer=writer,
        from_turn=1,
        summary=f"`{key.reducer}`, the reducer of `{key.name}`, {what}. A delta channel stores only the writes, so "
        f"`{key.name}` changes each time that the thread is loaded.",
        fix=fix,
    )
