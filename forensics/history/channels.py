"""LangGraph's bookkeeping channels: which they are, and which nodes they make due."""

from functools import lru_cache
from typing import Any, NamedTuple

from forensics.core.model import START, OpenJoin
from forensics.core.values import Typed, as_list
from forensics.history.blobs import Envelope

SENDS = "__pregel_tasks"
GOTO = "branch:to:"
NULL_TASK = "00000000-0000-0000-0000-000000000000"
_TRIGGER_PREFIXES = ("branch:", "start:", "join:")
_MARKERS = {START, "__error__", "__error_source_node__", "__interrupt__", "__resume__", "__no_writes__"}
_MARKERS |= {"__return__", "__scheduled__"}
_NOT_NODES = ("__input__", "__interrupt__", "__snapshot_bumps__")


class Send(NamedTuple):
    node: str
    payload: Any


@lru_cache(maxsize=4096)
def is_internal(channel: str) -> bool:
    return channel.startswith((*_TRIGGER_PREFIXES, "__pregel_")) or channel in _MARKERS


def nodes_seen(envelope: Envelope) -> list[str]:
    return [name for name in envelope.versions_seen if name not in _NOT_NODES]


@lru_cache(maxsize=4096)
def target_of(channel: str) -> str | None:
    """The node that a trigger channel starts."""
    if channel.startswith(GOTO):
        return channel[len(GOTO) :]
    return channel.rpartition(":")[2] if channel.startswith(_TRIGGER_PREFIXES) else None


def as_sends(value: Any) -> list[Send]:
    if isinstance(value, list) and len(value) == 2 and all(isinstance(part, list) for part in value):
        value = value[1]  # some JS releases store a topic as the values seen, and then the values due
    return [
        Send(item["node"], item.get("arg", item.get("args")))  # JS calls it `args`
        for item in as_list(value)
        if isinstance(item, dict) and isinstance(item.get("node"), str)
    ]


def due_nodes(envelope: Envelope, triggers: dict[str, Any], listeners: dict[str, list[str]]) -> dict[str, list[str]]:
    """The nodes that edges make due, each with the channels that fired.

    `listeners` gives the nodes known to follow a channel whose name does not say: the input, and before
    format 3 each node's own channel.
    """
    due: dict[str, list[str]] = {}
    for channel, value in triggers.items():
        if channel == SENDS or not (value is None or _is_ready(channel, value)):
            continue
        target = target_of(channel)
        version = envelope.channel_versions.get(channel)
        nodes = [target] if target else listeners.get(channel, [START] if channel == START else [])
        for node in nodes:
            if version != envelope.versions_seen.get(node, {}).get(channel):
                due.setdefault(node, []).append(channel)
    return due


def open_joins(triggers: dict[str, Any]) -> tuple[OpenJoin, ...]:
    found = []
    for channel, value in triggers.items():
        if channel.startswith("join:") and (arrived := _arrived(value[0] if _is_deferred(value) else value)):
            pieces = _pieces(arrived)
            if missing := [source for source in _sources(channel) if source not in pieces]:
                found.append(OpenJoin(channel.rpartition(":")[2], tuple(arrived), tuple(missing)))
    return tuple(found)


def _is_ready(channel: str, value: Any) -> bool:
    if channel == START:
        return True
    if _is_deferred(value):
        value, released = value
        if not released:
            return False
    return not channel.startswith("join:") or sorted(_sources(channel)) == _pieces(_arrived(value))


def _is_deferred(value: Any) -> bool:
    """A deferred node's trigger holds its value, and whether it has been released."""
    return isinstance(value, list) and len(value) == 2 and isinstance(value[1], bool)


def _arrived(value: Any) -> list[str]:
    nodes = value.get("value") if isinstance(value, Typed) else value
    return sorted(map(str, nodes)) if isinstance(nodes, list) else []


def _sources(join: str) -> list[str]:
    return join[len("join:") :].rpartition(":")[0].split("+")


def _pieces(nodes: list[str]) -> list[str]:
    """A join's name has "+" between its sources. A node's name may hold one too, so it is split in the same way."""
    return sorted(piece for node in nodes for piece in node.split("+"))
