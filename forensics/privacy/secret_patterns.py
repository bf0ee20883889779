"""Walks stored values for credentials: under a secret's name, or anywhere inside text."""

from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from typing import Any

from forensics.core.values import Typed, as_list
from forensics.privacy.in_text import APART, readable_spans, secrets_in_text
from forensics.privacy.names import MASK_START, Name, Secret, judge_name, looks_random, secrets_under

__all__ = ["find_secrets", "says_nothing", "secrets_in_text"]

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


def find_secrets(values: Iterable[Any]) -> dict[str, Secret]:
    """Every credential inside the values, by its text. Shared parts are read once."""
    found: dict[str, Secret] = {}
    texts: list[str] = []
    seen: dict[int, Any] = {}  # it keeps each container alive, so that ids stay unique
    plain: set[Any] = set(MESSAGE_KEYS)  # keys that say nothing about their values
    longest: dict[int, list[Any]] = {}  # of the long lists that begin with each item
    # One level of nesting at a time, so that the loops over dicts and their keys are the interpreter's own.
    level: list[Iterable[Any]] = [values]
    while level:
        known = len(seen)
        for value in filter(None, chain.from_iterable(level)):
            if type(value) is str:
                if len(value) >= _SHORTEST:
                    texts.append(value)
            elif type(value) not in _NUMBERS:
                seen[id(value)] = value
        dicts, level = [], []
        for value in islice(seen.values(), known, None):
            if isinstance(value, dict):
                dicts.append(value)
            elif isinstance(value, list):
                if type(value[0]) is str and 1 < len(value) < 100:
                    _read_row(value, found, texts)
                level.append(value if len(value) < _LONG_LIST else _beyond_the_longest(value, longest))
            elif isinstance(value, str):
                texts.append(value)
            elif isinstance(value, bytes) and len(value) < 100_000:
                texts.append(value.decode(errors="ignore"))
        for entries in filterfalse(plain.issuperset, dicts):
            _read_entries(entries, found, level, plain)
        level += map(dict.values, dicts)
    for piece in _pieces(texts):
        for text, secret in secrets_in_text(piece).items():
            _keep(found, text, secret)
    return found


def says_nothing(key: Any) -> bool:
    """Whether a key's value may as well be searched without it."""
    return type(key) is str and key not in _HOLDERS and not judge_name(key)


def _beyond_the_longest(items: list[Any], longest: dict[int, list[Any]]) -> list[Any]:
    """A list that grows is stored at every step, and only its new items need reading."""
    known = longest.get(id(items[0]), [])
    if len(items) <= len(known) and items == known[: len(items)]:
        return []
    longest[id(items[0])] = items
    return items[len(known) :] if items[: len(known)] == known else items


def _keep(found: dict[str, Secret], text: str, secret: Secret) -> None:
    if text not in found or (secret.certain and not found[text].certain):
        found[text] = secret


def _pieces(texts: list[str]) -> Iterator[str]:
    """Short texts joined, since each search has a fixed cost, and long ones cut, since it copies what it searches."""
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


def _read_row(row: list[Any], found: dict[str, Secret], texts: list[str]) -> None:
    """A header as a pair, or a command as a list of arguments."""
    if len(row) == 2 and len(row[0]) < 40 and " " not in row[0] and type(row[1]) is str and not judge_name(row[1]):
        _read_entries({row[0]: row[1]}, found, [], set())
    if any(type(part) is str and part.startswith("-") for part in row):
        texts.append(" ".join(part for part in row if type(part) is str and len(part) < 500))


def _read_entries(entries: dict[Any, Any], found: dict[str, Secret], waiting: list[Any], plain: set[Any]) -> None:
    """What a dict's keys tell. Those that tell nothing are added to `plain`, and not looked at again."""
    for key in filterfalse(plain.__contains__, entries):
        if type(key) is not str or len(key) > 20:  # it may be a secret itself
            waiting.append(key if type(key) is tuple else (key,))
        if type(key) is str and (name := judge_name(key)):
            if entries[key]:
                _read_under(name, entries[key], found)
        elif key not in _HOLDERS:
            plain.add(key)
    if held := entries.get("value") or entries.get("Value"):
        for label in map(entries.get, _LABELS):
            if type(label) is str and (name := judge_name(label)):
                _read_under(name, held, found)
        if type(entries) is Typed and entries.name in ("SecretStr", "SecretBytes"):
            text = held.decode("latin-1") if isinstance(held, bytes) else held
            if isinstance(text, str) and not text.startswith(MASK_START):
                found[text] = Secret(entries.name)


def _read_under(name: Name, value: Any, found: dict[str, Secret]) -> None:
    """A list holds several secrets. A dict may hold a name or a date beside one, so its parts are only masked."""
    for item in as_list(value):
        if not isinstance(item, dict):
            for text, secret in _in_scalar(name, item):
                _keep(found, text, secret)
        elif not isinstance(item, Typed) and not ("type" in item and name.kind == "password"):  # an object, a schema
            for key, part in item.items():
                if name.kind == "cookie" or not str(key).lower().endswith(_ABOUT_A_SECRET):
                    for text, secret in _in_scalar(name, part):
                        if name.kind == "cookie":
                            _keep(found, text, secret)
                        elif name.kind in ("password", "API key") or looks_random(text):
                            _keep(found, text, secret._replace(certain=False))


def _in_scalar(name: Name, value: Any) -> Iterable[tuple[str, Secret]]:
    if type(value) is int and _LEAST_NUMBER <= value < 10**100:
        return secrets_under(name, str(value))
    if isinstance(value, bytes) and value.isascii():
        return secrets_under(name, value.decode())
    return secrets_under(name, value) if isinstance(value, str) else ()
