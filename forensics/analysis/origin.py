"""The step and the writer that first brought a value or a phrase into a thread."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from forensics.analysis.conversation import exchange_of, in_order
from forensics.analysis.encoded import searched_part
from forensics.core.errors import ConfigError
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History, Task
from forensics.core.paths import Path, path_text
from forensics.core.values import TYPE, Message, as_message, compact, plain, shorten
from forensics.core.wording import actor

NOT_STORED = (
    "Nothing readable in this thread holds that. A masked secret is not searched. Nor is a prompt in your code: "
    "the rebuilt requests of the transcript show those."
)
_CONTEXT = 80
_LONGEST = 10_000
_SAID = ("content", "tool_calls", "artifact")  # the rest of a message is bookkeeping
_SPEAKERS = {"human": "a user's message", "ai": "an assistant's message", "system": "a system message"}
_PLACES = {"metadata": "the config", "input": "the input", "error": "its error", "Send": "its Send"}
_PLACES |= {"question": "its question", "answer": "the answer to a question"}
Held = tuple[str, Any, str, Checkpoint]  # a place, what it holds, who put that there, and the step that it shows at


@dataclass(frozen=True, slots=True)
class Mention:
    node: str
    place: str  # `write`, `state`, `input`, `metadata`, `question`, `answer`, `error` or `Send`
    path: str
    within: str | None  # the kind of message that holds it
    excerpt: tuple[str, str, str]  # the match, between the text before it and the text after
    turn: int
    step: int | None
    namespace: str
    checkpoint_id: str
    other_branch: bool

    def sentence(self) -> str:
        who = "A writer that is not stored" if self.node == UNKNOWN_NODE else actor(self.node, capital=True)
        where = filter(None, [self.within or _PLACES.get(self.place), self.path and f"`{self.path}`"])
        inside = " of a subgraph" if self.namespace else ""
        branch = ", on a branch that the thread left" if self.other_branch else ""
        return f"{who}, at step {self.step}{inside} (turn {self.turn}){branch}, in {', in '.join(where)}."


def find_mentions(history: History, wanted: Any) -> list[Mention]:
    """Return each place that brings it in anew, the first one first. Other branches count if the current has none."""
    search = _Search(wanted)
    return search.through(history, other_branch=False) or search.through(history, other_branch=True)


def wanted_text(wanted: Any) -> str:
    return wanted.strip() if isinstance(wanted, str) else compact(plain(wanted))


class _Search:
    def __init__(self, wanted: Any) -> None:
        text = wanted_text(wanted)
        if not 0 < len(text) <= _LONGEST:
            raise ConfigError(f"Give a value or a phrase to look for, of up to {_LONGEST:,} characters.")
        self._text, self._whole = text, _as_container(text)
        # "42" is not in "1042" or "42.5". Case and line breaks may change on the way from one place to the next.
        start, end = r"(?<!\d)(?<!\d\.)" * text[0].isdigit(), r"(?!\d|\.0*[1-9])" * text[-1].isdigit()
        self._pattern = re.compile(start + r"\s+".join(map(re.escape, text.split())) + end, re.IGNORECASE)
        self._word = max(filter(str.isascii, text.split()), key=len, default="").lower()
        self._seen: set[int] = set()  # checkpoints share their values, and a subgraph hands them on

    def through(self, history: History, *, other_branch: bool) -> list[Mention]:
        saved = {task: checkpoint for checkpoint in history.checkpoints for task in checkpoint.writers}
        found: list[Mention] = []
        for checkpoint, task in in_order(history, every_branch=other_branch):
            held = _of_task(checkpoint, task, saved.get(task, checkpoint)) if task else _of_state(checkpoint)
            for place, value, node, at in held:
                if found and place in ("state", "metadata"):  # these only repeat what has come in already
                    continue
                if hits := list(self._within(value, (), None)):
                    path, within, excerpt = hits[0]
                    writer = _writer(at, str(path[0])) if place == "state" else node
                    if place == "write" and path[1:] and isinstance(path[1], int):
                        path = path[:1]  # a position in a write is not its position in the state
                    when = at.turn, at.step, at.namespace, at.id
                    found.append(Mention(writer, place, path_text(path), within, excerpt, *when, other_branch))
        return found

    def _within(self, value: Any, path: Path, message: Message | None) -> Iterator[tuple[Path, str | None, Any]]:
        if not isinstance(value, dict | list):
            if excerpt := self._excerpt(value):
                yield path[:1] if message else path, _speaker(message) if message else None, excerpt
            return
        self._seen.add(id(value))
        if self._whole is not None and len(value) >= len(self._whole) and plain(value) == self._whole:
            yield path, None, ("", shorten(compact(self._whole), 2 * _CONTEXT), "")
        own = as_message(value)
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        for name, part in parts:
            if id(part) not in self._seen and name != TYPE and (name in _SAID or not isinstance(value, Message)):
                yield from self._within(part, (*path, name), message or own)

    def _excerpt(self, leaf: Any) -> tuple[str, str, str] | None:
        text = leaf if isinstance(leaf, str) else compact(leaf) if isinstance(leaf, int | float) else ""
        if text.isascii() and self._word not in text.lower():  # ten times as quick as the pattern
            return None
        text = searched_part(text, self._text) if self._pattern.search(text) else ""
        match = self._pattern.search(text)
        if match is None:
            return None
        start, end = max(match.start() - _CONTEXT, 0), match.end() + _CONTEXT
        lead, trail = text[start : match.start()], text[match.end() : end]
        return "…" * bool(start) + lead, match[0], trail + "…" * (end < len(text))


def _as_container(text: str) -> dict[str, Any] | list[Any] | None:
    """A whole object or list matches an equal one, as well as its text."""
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _of_state(checkpoint: Checkpoint) -> Iterator[Held]:
    """The state shows what no stored write does: the work of a reducer, a change in place, or a pruned step."""
    if not checkpoint.namespace:
        yield "input", checkpoint.input, START, checkpoint
        yield "metadata", checkpoint.metadata, START, checkpoint
    before = checkpoint.parent.values if checkpoint.parent else {}
    changed = {key: value for key, value in checkpoint.values.items() if before.get(key) is not value}
    yield "state", changed, UNKNOWN_NODE, checkpoint


def _of_task(start: Checkpoint, task: Task, at: Checkpoint) -> Iterator[Held]:
    senders = [one.name for one in at.parent.writers] if at.parent and task in at.writers else at.nodes
    yield "Send", task.payload, senders[0] if len(set(senders)) == 1 else UNKNOWN_NODE, at
    yield from ((kind, one, START if kind == "answer" else task.name, at) for kind, one in exchange_of(start, task))
    if task.name != START:
        yield from (("write", {write.key: write.value}, task.name, at) for write in task.writes)
    yield "error", task.error, task.name, at


def _writer(checkpoint: Checkpoint, key: str) -> str:
    nodes = checkpoint.written_by(key) or checkpoint.nodes
    if checkpoint.namespace and (checkpoint.parent is None or START in nodes):  # the node that ran the subgraph
        return checkpoint.graph_path.rpartition("|")[2]
    return nodes[0] if len(nodes) == 1 and checkpoint.parent else UNKNOWN_NODE


def _speaker(message: Message) -> str:
    if message["type"] == "tool":
        return f"the result of `{message['name']}`" if message.get("name") else "a tool's result"
    return _SPEAKERS.get(str(message["type"]), "a message")
