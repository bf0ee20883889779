"""Searches that must read a thread's whole history."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from forensics.core.model import History
from forensics.core.paths import leaves
from forensics.core.values import as_list, as_message, compact, is_conversation, message_text, tool_calls


class Search(NamedTuple):
    found: bool
    read_all: bool


def searchable_text(value: Any) -> str:
    """A value's texts as they were written, and then its JSON, in which quotes and line breaks are escaped."""
    texts = (part for path, leaf in leaves(value) for part in (*path[-1:], leaf) if isinstance(part, str))
    return "\n".join([*texts, compact(value)])


@dataclass(frozen=True)
class HasFailed:
    """Whether any task of a thread raised an error, even if the thread then went on."""

    name = "failed"
    result_type = Search
    may_abridge = True

    def __call__(self, history: History) -> Search:
        tasks = [task for checkpoint in history.checkpoints for task in checkpoint.tasks]
        tasks += [task for _, task in history.unsaved]
        return Search(any(task.error is not None for task in tasks), read_all=True)


@dataclass(frozen=True)
class Mentions:
    text: str
    reveal: bool
    name = None  # what people search for is not kept
    result_type = Search

    def __call__(self, history: History) -> Search:
        unread = history.unreadable_values or any(checkpoint.problem for checkpoint in history.checkpoints)
        return Search(self._is_in(history), not unread)

    def _is_in(self, history: History) -> bool:
        wanted = self.text.casefold()
        hits = [text for text in _message_texts(history) if wanted in text.casefold()]
        if self.reveal or not hits:
            return bool(hits)
        from forensics.privacy.masker import Masker  # slow to load, and a plain listing imports this module

        # Otherwise a masked secret could be guessed a character at a time.
        masker = Masker.for_history(history)
        return any(wanted in masker.known(text).casefold() for text in hits)


def _message_texts(history: History) -> Iterator[str]:
    """Each distinct message's text, with its tool calls."""
    lists = [value for _, _, key, _, value in history.stored_values() if key == "messages" or is_conversation(value)]
    items = {id(item): item for value in lists for item in as_list(value)}
    for message in filter(None, map(as_message, items.values())):
        calls = (f"{call.get('name')} {searchable_text(call.get('args'))}" for call in tool_calls(message))
        yield " ".join([message_text(message), *calls])
