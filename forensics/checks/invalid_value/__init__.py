"""A value that its schema, its serializer or its reducer will not keep as it was meant."""

from collections.abc import Iterator

from forensics.checks.invalid_value import channels, classes, schema
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Clue, Occurrence
from forensics.diagnosis.population import Population


def observe(thread: ThreadContext) -> Iterator[Occurrence | Clue]:
    yield from schema.observe(thread)
    yield from classes.observe(thread)
    yield from channels.observe(thread)


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    yield from schema.judge(population)
    yield from classes.judge(population, observed)
    yield from channels.judge(population)


CHECK = Check(
    name=schema.NAME,
    priority=28,
    version=1,
    cause_needs={"default": "graph", "reducer": "graph", "type": "types"},
    detects="A value is not kept as the code means it. The cause is `schema` (it was saved unchecked, and the next "
    "node's Pydantic class refuses it), `type` (a Counter, defaultdict, tuple or bounded deque comes back from the "
    "database as something else), `default` (LangGraph ignores the default of a key with a reducer) or `reducer` (a "
    "delta channel's reducer gives another result on each load).",
    hurts="It works in a test with one turn. In production the thread cannot be loaded, or its values quietly differ.",
    fix="Check a value in the node that makes it. Store plain lists and dicts, send starting values in the first "
    "input, and keep reducers pure.",
    example='def tally(state):\n    counts = Counter(state.get("counts", {}))  # a plain dict after a reload\n'
    '    counts[state["word"]] += 1\n    return {"counts": dict(counts)}',
    observe=observe,
    judge=judge,
    leads_to=lambda cause, fault: fault.key == cause.key and fault.check != cause.check,
)
