"""Fetches all that an Agent Server's API tells of one thread."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from forensics.core.errors import SourceError
from forensics.core.model import START, graph_path
from forensics.sources.http_client import PAGE, Client, RefusedError
from forensics.sources.transcode import MALFORMED

Snapshot = dict[str, Any]


class Stored(NamedTuple):
    """What the server says that it stores of a thread, in all its namespaces."""

    checkpoints: int
    channels: frozenset[str]


class ServedThread(NamedTuple):
    spaces: dict[str, list[Snapshot]]  # each namespace's snapshots, oldest first
    runs: list[dict[str, Any]]
    error: str | None  # it ended the thread, in no known task
    stored: Stored | None  # None if the server does not say


def id_of(snapshot: Snapshot) -> str:
    return str(snapshot["checkpoint"]["checkpoint_id"])


def fetch_thread(client: Client, thread: str) -> ServedThread:
    stored = _stored(client, thread)  # first, so that a run that goes on meanwhile does not look like missing rows
    spaces = _Namespaces(client, thread).fetch(stored.checkpoints if stored else None)
    runs = list(client.pages("GET", f"/threads/{thread}/runs", {}, PAGE))
    return ServedThread(spaces, runs, _unplaced_error(client, thread, spaces[""], runs), stored)


def _stored(client: Client, thread: str) -> Stored | None:
    with suppress(SourceError, *MALFORMED):  # older servers and custom savers do not have this route
        report = client.ask("GET", f"/threads/{thread}/storage")
        return Stored(int(report["checkpoints"]["count"]), frozenset(report["channel_values"]["by_channel"]))
    return None


class _Namespaces:
    """No route lists a thread's namespaces. A task names the first run of a subgraph that the server knows of.

    A graph that a tool calls, and any second call, is found by asking for the namespace that LangGraph would give it.
    """

    def __init__(self, client: Client, thread: str) -> None:
        self._client, self._thread = client, thread
        self._named = deque([""])
        self._possible: deque[str] = deque()  # the likeliest first
        self._found: dict[tuple[str, str], Snapshot] = {}

    def fetch(self, stored_checkpoints: int | None) -> dict[str, list[Snapshot]]:
        """Return each namespace's snapshots, oldest first. The search ends once every stored checkpoint is found."""
        asked = set()
        while self._named or (self._possible and (stored_checkpoints is None or len(self._found) < stored_checkpoints)):
            is_named = bool(self._named)
            namespace = (self._named if is_named else self._possible).popleft()
            if namespace not in asked:
                asked.add(namespace)
                self._visit(namespace, is_named)
        spaces: dict[str, list[Snapshot]] = {"": []}
        for namespace, checkpoint_id in sorted(self._found):
            spaces.setdefault(namespace, []).append(self._found[namespace, checkpoint_id])
        return spaces

    def _visit(self, namespace: str, is_named: bool) -> None:
        try:
            snapshots = list(self._history(namespace))
        except RefusedError:
            if is_named:
                raise
            return  # older servers refuse a namespace that the graph does not declare
        for snapshot in snapshots:
            # A subgraph with `checkpointer=True` answers for each of its tasks from one namespace of its own.
            actual = snapshot["checkpoint"].get("checkpoint_ns", namespace)
            self._found[actual, id_of(snapshot)] = snapshot
            for task in snapshot["tasks"]:
                self._note_task(actual, task)
        if namespace and snapshots:
            self._possible.appendleft(_next_call(namespace))

    def _note_task(self, namespace: str, task: dict[str, Any]) -> None:
        if task.get("checkpoint"):
            self._named.append(task["checkpoint"]["checkpoint_ns"])
        elif task["name"] != START:
            inner = f"{namespace}|{task['name']}:{task['id']}".removeprefix("|")
            if "tool" in task["name"]:
                self._possible.appendleft(inner)
            else:
                self._possible.append(inner)
            self._possible.append(graph_path(inner))

    def _history(self, namespace: str) -> Iterator[Snapshot]:
        query: dict[str, Any] = {"limit": PAGE}
        if namespace:
            query["checkpoint"] = {"checkpoint_ns": namespace}
        seen: set[str] = set()
        while page := self._client.ask("POST", f"/threads/{self._thread}/history", query):
            if seen.issuperset(map(id_of, page)):
                return
            seen.update(map(id_of, page))
            yield from page
            oldest = min(page, key=id_of)
            if len(page) < PAGE and not oldest.get("parent_checkpoint"):
                return
            query["before"] = {"configurable": {"checkpoint_id": id_of(oldest)}}  # the one form that the server takes


def _next_call(namespace: str) -> str:
    """Return the namespace of the task's next call of a subgraph: `node:id|1`, then `node:id|2`."""
    first, _, number = namespace.rpartition("|")
    return f"{first}|{int(number) + 1}" if first and number.isdecimal() else f"{namespace}|1"


def _unplaced_error(client: Client, thread: str, line: list[Snapshot], runs: list[Any]) -> str | None:
    """Return the error of a failed thread that looks finished, as it does once its node is no longer deployed."""
    last: dict[str, Any] = max(runs, key=lambda run: run["created_at"], default={})
    if not line or line[-1]["tasks"] or last.get("status") != "error":
        return None
    error = client.ask("GET", f"/threads/{thread}").get("error")
    with suppress(TypeError, KeyError):
        return f"{error['error']}({error['message']!r})"
    return "The server says that the last run failed."
