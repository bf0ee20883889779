"""Finds the threads whose messages hold a piece of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from forensics.core.model import History
from forensics.core.values import as_list, as_message, compact, is_conversation, message_text, tool_calls


class Search(NamedTuple):
    found: bool
    read_all: bool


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
        calls = (f"{call.get('name')} {compact(call.get('args'))}" for call in tool_calls(message))
        yield " ".join([message_text(message), *calls])
