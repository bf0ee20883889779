"""Counts tokens offline. A list is the sum of its items, so each distinct item is counted once."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

from forensics.config.settings import TOKENIZERS
from forensics.core.errors import ConfigError
from forensics.core.values import TYPE, Message, Typed, Unreadable, compact, tool_calls

_PIECE = 40_000  # characters; bpe-openai refuses texts of 200,000 tokens
_SAFE_CUT = re.compile(r"(?s).*[A-Za-z](?= [A-Za-z])|.*\n(?=[A-Za-z])")  # no token spans either of these
_MEDIA_PARTS = {"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "document", "media"}
_CALL_PARTS = {"tool_use", "tool_call", "function_call"}  # these repeat `tool_calls`


def is_exact() -> bool:
    return any(find_spec(package) for package in ("rs_bpe", "bpe_openai"))


@cache
def _load(name: str) -> Callable[[str], int]:
    if find_spec("rs_bpe"):
        from rs_bpe.bpe import openai

        return getattr(openai, name)().count
    if find_spec("bpe_openai"):
        import bpe_openai

        encode = bpe_openai.get_encoding(name).encode_ordinary
        return lambda text: len(encode(text))
    return lambda text: (len(text.encode()) + 3) // 4


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _PIECE:
        cut = _SAFE_CUT.match(text, start + _PIECE - 2000, start + _PIECE)
        end = cut.end() if cut else start + _PIECE
        yield text[start:end]
        start = end
    yield text[start:]


class TokenCounter:
    """Use one for a thread: it remembers values by identity, and keeps them alive to do so."""

    def __init__(self, name: str = TOKENIZERS[0]) -> None:
        if name not in TOKENIZERS:
            raise ConfigError(f"There is no tokenizer {name!r}. Use {' or '.join(TOKENIZERS)}.")
        self._name = name
        self.exact = is_exact()
        self.label = name if self.exact else "estimate (bytes / 4)"
        self._counts: dict[int, int] = {}
        self._alive: list[Any] = []

    def count(self, value: Any) -> int:
        count = self._counts.get(id(value))
        if count is None:
            count = self._counts[id(value)] = self._count(value)
            self._alive.append(value)
        return count

    def _count(self, value: Any) -> int:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            try:
                return sum(map(self._counts.__getitem__, map(id, value[:-8]))) + sum(map(self.count, value[-8:]))
            except KeyError:  # usually only the last few items are new
                return sum(map(self.count, value))
        if isinstance(value, Message):
            calls = tool_calls(value)
            named = sum(self._text(str(call.get("name", ""))) + self._text(compact(call.get("args"))) for call in calls)
            return self._content(value["content"]) + named
        if isinstance(value, bytes | Unreadable):
            return 0
        return self._text(compact(_as_data(value) if isinstance(value, dict) else value))

    def _content(self, content: Any) -> int:
        if isinstance(content, list):
            return sum(map(self._content, content))
        if isinstance(content, dict):
            if isinstance(content.get("type"), str) and content["type"] in _MEDIA_PARTS | _CALL_PARTS:
                return 0
            text = content.get("text", content.get("thinking"))
            return self._text(text) if isinstance(text, str) else self.count(content)
        return self.count(content)

    def _text(self, text: str) -> int:
        if not text:
            return 0
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # a lone surrogate would raise
        count = _load(self._name)
        return count(text) if len(text) <= _PIECE else sum(map(count, _pieces(text)))


def _as_data(value: Any) -> Any:
    """The value without our type names and without binary parts, neither of which a prompt would carry."""
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    if isinstance(value, bytes | Unreadable):
        return ""
    if not isinstance(value, dict):
        return value
    if isinstance(value, Typed):
        if value.keys() == {TYPE, "value"}:
            return _as_data(value["value"])
        return {key: _as_data(item) for key, item in value.items() if key != TYPE}
    return {key: item if type(item) is str else _as_data(item) for key, item in value.items()}
