"""Walks stored values for credentials: under a secret's name, or anywhere inside text."""

from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from operator import methodcaller
from typing import Any

from forensics.core.values import Typed, as_list
from forensics.privacy.in_text import APART, readable_spans, secrets_in_text
from forensics.privacy.names import MASK_START, Name, Secret, judge_name, looks_random, secrets_under

_SHORTEST, _LONG_TEXT, _PIECE = 11, 10_000, 1_000_000  # characters
_LABELS = ("name", "key", "Name", "Key")  # beside `value`, as in a list of variables or headers
_ABOUT_A_SECRET = ("id", "name", "type", "url", "uri", "at", "scope", "email", "fingerprint", "sha", "description")
_LEAST_NUMBER = 100
_LONG_LIST = 8
_HOLDERS = ("value", "Value")
# Nearly every dict is a part of a message, and none of these keys says anything about its value.
MESSAGE_KEYS = {"messages", "content", "additional_kwargs", "response_metadata", "type", "name", "id", "tool_calls"}
MESSAGE_KEYS |= {"invalid_tool_calls", "args", "tool_call_id", "artifact", "status", "model_name", "finish_reason"}
MESSAGE_KEYS |= {"usage_metadata", "input_tokens", "output_tokens", "total_tokens"}
_NUMBERS = {int, float, bool}
_is_flag = methodcaller("startswith", "-")


def find_secrets(values: Iterable[Any]) -> dict[str, Secret]:
    """Return every credential inside the values, by its text. Shared parts are read once."""
    return _Search().run(values)


def says_nothing(key: Any) -> bool:
    """Whether the key tells nothing about its value, which can then be searched alone."""
    return type(key) is str and key not in _HOLDERS and not judge_name(key)


class _Search:
    """Reads one level of nesting at a time, so that the loops over dicts and their keys run inside the interpreter."""

    def __init__(self) -> None:
        self._found: dict[str, Secret] = {}
        self._texts: list[str] = []
        self._seen: dict[int, Any] = {}  # it keeps each container alive, so that ids stay unique
        self._plain: set[Any] = set(MESSAGE_KEYS)  # keys that say nothing about their values
        self._longest: dict[int, list[Any]] = {}  # of the long lists that begin with each item

    def run(self, values: Iterable[Any]) -> dict[str, Secret]:
        level: list[Iterable[Any]] = [values]
        while level:
            dicts, level = self._open(self._new_containers(level))
            for entries in filterfalse(self._plain.issuperset, dicts):
                self._read_keys(entries, level)
                self._read_labelled(entries)
            level += map(dict.values, dicts)
        for piece in _pieces(self._texts):
            self._keep(secrets_in_text(piece).items())
        return self._found

    def _new_containers(self, level: list[Iterable[Any]]) -> Iterable[Any]:
        """Put the level's texts aside, and return its other values that were not seen before."""
        seen, texts, known = self._seen, self._texts, len(self._seen)
        for value in filter(None, chain.from_iterable(level)):
            if type(value) is str:
                if len(value) >= _SHORTEST:
                    texts.append(value)
            elif type(value) not in _NUMBERS:
                seen[id(value)] = value
        return islice(seen.values(), known, None)

    def _open(self, containers: Iterable[Any]) -> tuple[list[dict[Any, Any]], list[Iterable[Any]]]:
        """Return the dicts, and the items of the lists."""
        dicts: list[dict[Any, Any]] = []
        lists: list[Iterable[Any]] = []
        for value in containers:
            if isinstance(value, dict):
                dicts.append(value)
            elif isinstance(value, list):
                if type(value[0]) is str and 1 < len(value) < 100:
                    self._read_row(value)
                lists.append(value if len(value) < _LONG_LIST else self._unread_items(value))
            elif isinstance(value, str):
                self._texts.append(value)
            elif isinstance(value, bytes) and len(value) < 100_000:
                self._texts.append(value.decode(errors="ignore"))
        return dicts, lists

    def _unread_items(self, items: list[Any]) -> list[Any]:
        """Return the items not yet read. A list that grows is stored again at every step."""
        known = self._longest.get(id(items[0]), [])
        if len(items) <= len(known) and items == known[: len(items)]:
            return []
        self._longest[id(items[0])] = items
        return items[len(known) :] if items[: len(known)] == known else items

    def _keep(self, secrets: Iterable[tuple[str, Secret]]) -> None:
        for text, secret in secrets:
            if text not in self._found or (secret.certain and not self._found[text].certain):
                self._found[text] = secret

    def _read_row(self, row: list[Any]) -> None:
        """Read a list of texts as a header's name and value, and as a command."""
        if len(row) == 2 and len(row[0]) < 40 and " " not in row[0] and type(row[1]) is str:
            if (name := judge_name(row[0])) and not judge_name(row[1]):
                self._keep(_under(name, row[1]))
        words = [part for part in row if type(part) is str]
        if any(map(_is_flag, words)):
            self._texts.append(" ".join(word for word in words if len(word) < 500))

    def _read_keys(self, entries: dict[Any, Any], next_level: list[Iterable[Any]]) -> None:
        for key in filterfalse(self._plain.__contains__, entries):
            if type(key) is not str or len(key) > 20:  # it may be a secret itself
                next_level.append(key if type(key) is tuple else (key,))
            if type(key) is str and (name := judge_name(key)):
                self._keep(_under(name, entries[key]))
            elif key not in _HOLDERS:
                self._plain.add(key)

    def _read_labelled(self, entries: dict[Any, Any]) -> None:
        """Read {"name": "API_KEY", "value": ...}, and Pydantic's secret types."""
        if not (held := entries.get("value") or entries.get("Value")):
            return
        for label in map(entries.get, _LABELS):
            if type(label) is str and (name := judge_name(label)):
                self._keep(_under(name, held))
        if type(entries) is Typed and entries.name in ("SecretStr", "SecretBytes"):
            text = held.decode("latin-1") if isinstance(held, bytes) else held
            if isinstance(text, str) and not text.startswith(MASK_START):
                self._found[text] = Secret(entries.name)


def _pieces(texts: list[str]) -> Iterator[str]:
    """Join short texts, since each search has a fixed cost, and cut long ones, since a search copies its text."""
    distinct = dict.fromkeys(texts)
    long = [text for text in distinct if len(text) >= _LONG_TEXT]
    short = [text for text in distinct if len(text) < _LONG_TEXT] if long else distinct
    for alike in ([*filter(str.isascii, short)], [*filterfalse(str.isascii, short)]):  # ASCII is quicker by itself
        for start in range(0, len(alike), 200):
            yield APART.join(alike[start : start + 200])
    for text in long:
        for start, end in readable_spans(text):
            # Pieces overlap by more than any secret's length, so each is whole in one of them.
            yield from (text[at : min(at + _PIECE + 20_000, end)] for at in range(start, end, _PIECE))


def _under(name: Name, value: Any) -> Iterator[tuple[str, Secret]]:
    """Yield the secrets in any value under a secret's name. A list holds several."""
    for item in as_list(value):
        if not isinstance(item, dict):
            yield from _in_scalar(name, item)
        elif not isinstance(item, Typed) and not ("type" in item and name.kind == "password"):  # an object, a schema
            yield from _in_dict(name, item)


def _in_dict(name: Name, entries: dict[Any, Any]) -> Iterator[tuple[str, Secret]]:
    """Yield the secrets among a dict's values. None is certain, since a name or a date may stand beside one."""
    for key, part in entries.items():
        if name.kind == "cookie":
            yield from _in_scalar(name, part)
        elif not str(key).lower().endswith(_ABOUT_A_SECRET):
            for text, secret in _in_scalar(name, part):
                if name.kind in ("password", "API key") or looks_random(text):
                    yield text, secret._replace(certain=False)


def _in_scalar(name: Name, value: Any) -> Iterable[tuple[str, Secret]]:
    if type(value) is int and _LEAST_NUMBER <= value < 10**100:
        return secrets_under(name, str(value))
    if isinstance(value, bytes) and value.isascii():
        return secrets_under(name, value.decode())
    return secrets_under(name, value) if isinstance(value, str) else ()
