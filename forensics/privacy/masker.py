"""Masks recognised secrets. One that is recognised anywhere in a thread is masked everywhere in it."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any
from urllib.parse import quote, unquote

from forensics.core.changes import Changes
from forensics.core.model import Checkpoint, History, Task, Write
from forensics.privacy.in_text import SHORTEST_IN_TEXT, is_distinctive, readable_spans
from forensics.privacy.names import MASK_START, Secret, is_secret_name
from forensics.privacy.secret_patterns import find_secrets, says_nothing

_FEW_STARTS = 50
_ANYWHERE = re.compile(r"(?s).")
_LEAST_NUMBER_ALONE = 1000  # smaller ones are steps and counts, and are masked only under their name
_in_checkpoint = attrgetter("metadata", "input")
_in_task = attrgetter("error", "interrupts", "answers", "payload")
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: repr(text)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: quote(text, safe="", errors="replace"),
    unquote,
)


def may_quote_a_secret(error: str | None) -> bool:
    """Whether the error holds anything but plain words and names. Most errors do not."""
    said = re.split(r"[(:]", error or "", maxsplit=1)[-1]
    return any(
        is_distinctive(word) for word in re.findall(r"[^\s'\"(),]+", said) if not re.fullmatch(r"[a-z_]{1,15}\.?", word)
    )


class Masker:
    def __init__(self, secrets: dict[str, Secret]) -> None:
        self.secrets = secrets
        self._masks: dict[str, str] = {}
        for number, (text, secret) in enumerate(secrets.items(), 1):
            # Numbers tell two secrets apart, so that a changed key still shows as a change.
            mask = f"{MASK_START} {secret.kind}{f' #{number}' if number > 1 else ''}]"
            for spell in _SPELLINGS:
                self._masks.setdefault(spell(text), spell(text[: secret.lead]) + mask)
        self._numbers = {int(text): mask for text, mask in self._masks.items() if re.fullmatch(r"[1-9]\d{2,99}", text)}
        self._lengths: dict[str, set[int]] = {}  # of the secrets with each start
        for text in filter(is_distinctive, self._masks):
            self._lengths.setdefault(text[:SHORTEST_IN_TEXT], set()).add(len(text))
        # An alternation slows down with its size, and a thread can hold thousands of signed URLs.
        few = len(self._lengths) <= _FEW_STARTS
        self._start = re.compile("|".join(map(re.escape, self._lengths))) if self._lengths and few else _ANYWHERE
        self._last_list: dict[int, tuple[list[Any], list[Any]]] = {}
        self._done: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def for_values(cls, values: Iterable[Any]) -> "Masker":
        return cls(find_secrets(values))

    @classmethod
    def for_history(cls, history: History, changes: Changes | None = None) -> "Masker":
        """Build a masker for every secret in the thread. Pass its `changes` if they are at hand."""
        tasks = [task for checkpoint in history.checkpoints for task in checkpoint.tasks]
        tasks += [task for _, task in history.unsaved]
        writes = [write for task in tasks for write in task.writes]
        held = _state_and_writes(history, changes or Changes(history.checkpoints), writes)
        return cls.for_values(chain(*map(_in_checkpoint, history.checkpoints), *map(_in_task, tasks), held))

    def text(self, text: str) -> str:
        """Mask free text, which may also hold secrets that this masker has not met."""
        text = self.known(text)
        fresh = find_secrets([text])
        return Masker(fresh).known(text) if fresh else text

    def known(self, text: str) -> str:
        if text in self._masks:
            return self._masks[text]
        pieces, done = [], 0
        for at, end in readable_spans(text) if self._lengths else ():
            while found := self._start.search(text, max(at, done), end):
                at = found.start()
                lengths = self._lengths.get(text[at : at + SHORTEST_IN_TEXT], ())
                if length := max((n for n in lengths if text[at : at + n] in self._masks), default=0):
                    pieces += [text[done:at], self._masks[text[at : at + length]]]
                    done = at + length
                at += 1
        return "".join([*pieces, text[done:]])

    def value(self, value: Any) -> Any:
        """Return the value with known secrets masked. It is the same object if it holds none."""
        if not self.secrets:
            return value
        if not isinstance(value, str | dict | list | bytes):
            return self._numbers.get(value, value) if type(value) is int and value >= _LEAST_NUMBER_ALONE else value
        done = self._done.get(id(value))
        if done is None:
            done = self._done[id(value)] = value, self._mask(value)
        return done[1]

    def under(self, key: Any, value: Any) -> Any:
        """Mask the value of a key. A small number, such as a PIN, is masked only under a secret's name."""
        if type(value) is int and value in self._numbers and isinstance(key, str) and is_secret_name(key):
            return self._numbers[value]
        return self.value(value)

    def _mask(self, value: str | dict[Any, Any] | list[Any] | bytes) -> Any:
        if isinstance(value, str):
            masked = self.known(value)
            return value if masked == value else masked
        if isinstance(value, bytes):
            text = value.decode("latin-1")
            return value if self.known(text) == text else self.known(text).encode("latin-1")
        if isinstance(value, list):
            return self._list(value) if value else value
        entries = {self._key(key): self.under(key, item) for key, item in value.items()}
        unchanged = all(key in entries and entries[key] is item for key, item in value.items())
        return value if unchanged else type(value)(entries)

    def _list(self, value: list[Any]) -> list[Any]:
        """Mask a list. One that only grew since it was last masked reuses that work."""
        last, masked = self._last_list.get(id(value[0]), ([], []))
        if len(last) > len(value) or not all(map(is_, value, last)):
            last = masked = []
        tail = value[len(last) :]
        new = [self.value(item) for item in tail]
        result = value if (masked is last or not last) and all(map(is_, new, tail)) else masked + new
        self._last_list[id(value[0])] = value, result
        return result

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple(map(self._key, key))
        # Someone's password may be "content", and a message must keep its fields.
        return self.value(key) if isinstance(key, str) and is_distinctive(key) else key

    def history(self, history: History) -> History:
        if not self.secrets:
            return history
        tasks = {task: self._task(task) for checkpoint in history.checkpoints for task in checkpoint.tasks}
        copies: dict[Checkpoint | None, Checkpoint] = {
            checkpoint: replace(
                checkpoint,
                values=self.value(checkpoint.values),
                sizes={self._key(key): size for key, size in checkpoint.sizes.items()},
                metadata=self.value(checkpoint.metadata),
                input=self.value(checkpoint.input),
                tasks=[tasks[task] for task in checkpoint.tasks],
                writers=[tasks[task] for task in checkpoint.writers],
            )
            for checkpoint in history.checkpoints
        }
        for copy in copies.values():
            copy.parent, copy.outer = copies.get(copy.parent), copies.get(copy.outer)
        unsaved = [(lost, self._task(task)) for lost, task in history.unsaved]
        return replace(history, checkpoints=list(copies.values()), unsaved=unsaved)

    def _task(self, task: Task) -> Task:
        return replace(
            task,
            writes=[Write(write.key, self.under(write.key, write.value), write.size) for write in task.writes],
            error=self.value(task.error),
            interrupts=self.value(task.interrupts),
            answers=self.value(task.answers),
            payload=self.value(task.payload),
        )


def _state_and_writes(history: History, changes: Changes, writes: list[Write]) -> list[Any]:
    keys = dict.fromkeys([*map(itemgetter(1), changes.all), *map(attrgetter("key"), writes)])
    if not all(map(says_nothing, keys)):  # a name such as `api_key` is evidence too
        return [*map(attrgetter("values"), history.checkpoints), *({write.key: write.value} for write in writes)]
    # In most threads the changed values are enough, which saves reading a dict for each step.
    held = [keys, *map(attrgetter("value"), writes)]
    for _, _, _, new, added in changes.all:
        held += added if added and type(new[0]) is not str else (new,)  # a list of texts may be a command
    return held


def mask(value: Any) -> Any:
    """Mask a value that stands alone."""
    return Masker.for_values([value]).value(value)
