"""One user's data can reach another."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from forensics.core.model import Checkpoint
from forensics.core.values import Unreadable, compact
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.diagnosis.population import Population
from forensics.runner.facts import Code, ValueUse

NAME = "shared-state"
_SOMEONE = re.compile(
    r"(?:^|[_-])(?:user|tenant|customer|member|account|org|organi[sz]ation|owner|patient|student)"
    r"[_-]?(?:id|uuid|email)$|^(?:user|username|tenant)$",
    re.IGNORECASE,
)
_A_CONVERSATION = re.compile(r"session|chat|conversation", re.IGNORECASE)


@lru_cache(maxsize=1024)
def _names_someone(key: str, user_keys: tuple[str, ...]) -> bool:
    return bool(_SOMEONE.search(key)) or (key in user_keys and not _A_CONVERSATION.search(key))


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    if thread.history.latest.turn < 2 and not thread.constant:
        return
    first: dict[str, tuple[str, Checkpoint]] = {}
    reported = set()
    for checkpoint, key, value in _identities(thread):
        if value is None or value == "" or key in reported or isinstance(value, Unreadable):
            continue
        text = value if isinstance(value, str) else compact(value)  # one entry point may send 7, and another "7"
        was, since = first.setdefault(key, (text, checkpoint))
        if was != text:
            reported.add(key)
            yield thread.occurrence(
                NAME,
                "note",
                checkpoint,
                f"`{key}` changed between turn {since.turn} and turn {checkpoint.turn} of one thread, so the second "
                "user was given the first one's state",
                key=key,
                cause="users",
                fix="Put the user's id in the `thread_id`, and check who owns a thread before running it.",
            )


def _identities(thread: ThreadContext) -> Iterator[tuple[Checkpoint, str, Any]]:
    """Yield who each turn was for. Only its start counts, since someone else may answer an interrupt."""
    turn = None
    for checkpoint in thread.history.main_line:
        if checkpoint.turn != turn:
            turn, sent = checkpoint.turn, checkpoint.input if type(checkpoint.input) is dict else {}
            for key, value in {**sent, **checkpoint.metadata}.items():
                if isinstance(value, str | int) and _names_someone(str(key), thread.settings.user_keys):
                    yield checkpoint, key, value
        for key in thread.constant:
            yield checkpoint, key, checkpoint.metadata.get(key, checkpoint.values.get(key))


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        contract = population.contract_of(population.thread_of(found))
        rule = contract.keys.get(str(found.key)) if contract else None
        if rule and rule.constant:
            summary = f"`{found.key}` changed within one thread, and the contract says that it is constant."
            yield replace(found, severity="error", summary=summary)
        elif _names_someone(str(found.key), population.settings.user_keys):
            yield replace(found, summary=f"{found.summary}. That is a fault unless the thread is meant to be shared.")
    if population.graph:
        yield from _shared_objects(population.graph)


def _shared_objects(graph: GraphView) -> Iterator[Occurrence]:
    seen = set()
    for code, shared in graph.values("shares"):
        for changer, change in graph.values("changes"):
            if (code.path, shared.key) not in seen and _reaches(graph, code, shared, changer, change):
                seen.add((code.path, shared.key))
                what = (
                    f"`{shared.detail}`, a module-level object," if shared.detail else "an object that outlives the run"
                )
                yield Occurrence(
                    check=NAME,
                    severity="warning",
                    key=shared.key,
                    cause="module",
                    node=runner(code),
                    writer=runner(code),
                    reader=runner(changer),
                    summary=f"`{code.name}` puts {what} into `{shared.key}` ({where(shared)}), and `{changer.name}` "
                    f"changes it in place ({where(change)}), so one thread's change shows in every later thread.",
                    fix=f"Return a copy from `{code.name}`, with `copy.deepcopy`. LangGraph does not copy values.",
                )


def _reaches(graph: GraphView, code: Code, shared: ValueUse, changer: Code, change: ValueUse) -> bool:
    """Whether the change is made to the shared object itself, and not to a copy."""
    if (changer.path, change.key) != (code.path, shared.key) or len(change.path) < len(shared.path):
        return False
    if not all("*" in steps or steps[0] == steps[1] for steps in zip(shared.path, change.path, strict=False)):
        return False
    if change.detail == "itself":
        return changer is code
    return changer is not code and (bool(change.path) or _is_handed_over_as_it_is(graph, changer, shared.key))


def _is_handed_over_as_it_is(graph: GraphView, code: Code, key: str) -> bool:
    """Whether the code gets the very object that was written. A reducer and Pydantic each build a new container."""
    schema = graph.schema(code.path)
    if schema is None or key not in schema.keys:
        return False
    return schema.keys[key].channel == "plain" and code.node not in schema.validation


CHECK = Check(
    name=NAME,
    priority=105,
    version=1,
    cause_needs={"module": "graph", "users": "history"},
    detects="State passes from one user to another. The cause is `users` (a user or tenant id changes within a thread; "
    "a note, unless the contract says `constant = true`) or `module` (a node returns a module-level list or dict, and "
    "code then changes it in place).",
    hurts="One person is shown another's data, and every answer looks plausible.",
    fix="Give each user their own threads. Copy a default before it goes into the state.",
    example='config = {"configurable": {"thread_id": f"{user_id}:{session_id}"}}\n\ndef start(state):\n'
    '    return {"contents": list(BASICS)}  # not BASICS itself',
    observe=observe,
    judge=judge,
)
