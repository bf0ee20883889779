"""A node's output is saved unchecked. Pydantic refuses it when the next node starts, and no error is stored."""

import json
import re
from collections.abc import Iterator
from functools import partial

from forensics.core.model import START, Checkpoint, graph_path
from forensics.core.values import compact, is_conversation, kind_of, preview, to_json
from forensics.core.wording import actor
from forensics.diagnosis.check import ThreadContext, author
from forensics.diagnosis.finding import Clue, Occurrence, Place, Severity
from forensics.diagnosis.population import Peers, Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.validation import unmet_demand

NAME = "invalid-value"
_MOST_BYTES = 2000  # of a value that is kept to be judged
_REFUSED = re.compile(
    r"validation errors? for (\w+)(?:\n|\\n)(\w+)[\w.\[\]]*(?:\n|\\n)\s+(?!Field required)([^\[]+) \["
)
_KINDS = {"null": "None", "string": "text", "integer": "a number", "number": "a number", "boolean": "a boolean"}
_KINDS |= {"list": "a list", "object": "an object", "bytes": "bytes"}


def observe(thread: ThreadContext) -> Iterator[Clue]:
    """What the last step wrote, where a run stopped before any of its next nodes had started."""
    seen = set()
    for end in thread.dead_ends:
        if any(task.finished or task.error for task in end.tasks):
            continue
        nodes = tuple(dict.fromkeys(end.next))
        for key, at in _unread_writes(end).items():
            value = end.values.get(key)
            if key in end.values and not is_conversation(value) and (key, at.root) not in seen:
                seen.add((key, at.root))
                text = compact(to_json(thread.masker.value(value))) if end.sizes[key] <= _MOST_BYTES else None
                yield Clue(NAME, "stopped", Place.of(at), author(at, key), key, nodes, (kind_of(value), text))


def _unread_writes(end: Checkpoint) -> dict[str, Checkpoint]:
    """Return the keys that no node has been given since they were written, each with the step that wrote it."""
    written: dict[str, Checkpoint] = {}
    at: Checkpoint | None = end
    while at:
        written = {write.key: at for task in at.writers for write in task.writes} | written
        at = at.parent if at.source != "loop" or at.nodes == (START,) else None
    return written


def judge(population: Population) -> Iterator[Occurrence]:
    clues = population.clues(NAME, "stopped")
    stops = {(profile.thread_id, clue.key, clue.place.checkpoint_id) for profile, clue in clues}
    usual: dict[tuple[int, str | None], set[str]] = {}
    for profile, clue in clues:
        peers = population.peers(profile)
        if peers.graph:
            found = _by_schema(profile, clue, peers)
        else:
            if (id(peers), clue.key) not in usual:
                usual[id(peers), clue.key] = _kinds_that_ran(peers, str(clue.key), stops)
            found = _by_habit(profile, clue, peers, usual[id(peers), clue.key])
        if found:
            yield found
    for profile in population.with_failures:
        yield from _raised(population, profile)


def _by_schema(profile: Profile, clue: Clue, peers: Peers) -> Occurrence | None:
    schema = peers.graph.schema(graph_path(clue.place.namespace)) if peers.graph else None
    if schema is None or not set(clue.names).isdisjoint(schema.breakpoints):
        return None
    key, (kind, text) = str(clue.key), clue.detail
    for node in clue.names:
        if (rules := schema.validation.get(node)) is None:
            continue
        shown = _KINDS[kind] if text is None or kind == "null" else preview(json.loads(text), 60)
        report = partial(_occurrence, profile, clue, node, shown)
        if text is not None and (demand := unmet_demand(json.loads(text), rules.keys.get(key, {}))):
            return report("error", f"`{rules.name}` needs {demand} there, so `{node}` could not start")
        if key in rules.coded:
            why = f"the run stopped before `{node}`, most likely because a validator of `{rules.name}` refuses it"
            return report("warning" if profile.has_stopped else "note", why)
    return None


def _kinds_that_ran(peers: Peers, key: str, stops: set[tuple[str, str | None, str]]) -> set[str]:
    return {
        _KINDS[kind]
        for peer in peers.threads
        if key in peer.keys
        for kind, first in peer.keys[key].kinds.items()
        if (peer.thread_id, key, first.checkpoint_id) not in stops
    }


def _by_habit(profile: Profile, clue: Clue, peers: Peers, usual: set[str]) -> Occurrence | None:
    """Report a stop on a type of value that no run has gone on from, unless runs pause at the next node."""
    kind, node = _KINDS[clue.detail[0]], clue.names[0]
    if clue.place.namespace or not usual or kind in usual or not peers.breakpoints.isdisjoint(clue.names):
        return None
    if node not in peers.passed or "versions" in profile.lacks:  # without them, no breakpoint can be seen
        return None
    why = (
        f"the run stopped before `{node}` with no error, as it does when a Pydantic state refuses a value. Every run "
        f"that went on had {' or '.join(sorted(usual))} there"
    )
    return _occurrence(profile, clue, node, kind, "warning", why)


def _occurrence(profile: Profile, clue: Clue, reader: str, shown: str, severity: Severity, why: str) -> Occurrence:
    return Occurrence(
        check=NAME,
        severity=severity,
        key=clue.key,
        cause="schema",
        node=clue.node,
        writer=clue.node,
        reader=reader,
        thread_id=profile.thread_id,
        place=clue.place,
        failed=clue.place,
        stops_run=True,
        summary=f"{actor(clue.node, capital=True)} set `{clue.key}` to {shown}, and {why}.",
        fix=_fix(str(clue.key)),
    )


def _fix(key: str) -> str:
    return (
        f"Check `{key}` where it is set, or widen its type: LangGraph validates only a node's input. To revive this "
        "thread, give it a valid value with `update_state`."
    )


def _raised(population: Population, profile: Profile) -> Iterator[Occurrence]:
    """Find refusals that were stored as a node's error. That happens when its router reads the state."""
    graph = population.peers(profile).graph
    for index, failure in population.unexplained(profile):
        if failure.tool or failure.swallowed or not (refused := _REFUSED.search(failure.error)):
            continue
        model, key, demand = refused.groups()
        schema = graph.schema(failure.path) if graph else None
        if model in {rules.name for rules in schema.validation.values()} if schema else model.endswith("State"):
            yield Occurrence(
                check=NAME,
                severity="error",
                key=key,
                cause="schema",
                node=failure.node,
                writer=failure.node,
                reader=failure.node,
                thread_id=profile.thread_id,
                place=failure.place,
                failed=failure.place,
                explains=(index,),
                summary=f"`{failure.node}` failed because `{model}` refuses the value of `{key}`: {demand[:160]}.",
                fix=f"Check `{key}` where it is set, or widen its type.",
            )
