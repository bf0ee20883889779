"""Phrases that many parts use. Our sentences put the user's own names in backticks."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from forensics.core.model import START


def names(items: Iterable[str], most: int = 4) -> str:
    """List names in a sentence, as in `a`, `b` and `c`."""
    unique = list(dict.fromkeys(items))
    shown = [f"`{item}`" for item in unique[:most]] + ([f"{len(unique) - most} more"] if unique[most:] else [])
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def actor(name: str | None, *, capital: bool = False) -> str:
    if name and name not in (START, "caller"):
        return f"`{name}`"
    words = "the caller" if name else "a step"
    return words.capitalize() if capital else words


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(n_bytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if n_bytes >= scale:
            return f"{n_bytes / scale:.{0 if n_bytes >= 10 * scale else 1}f} {unit}"
    return count(round(n_bytes), "byte")


def near_miss(key: str, others: Iterable[str]) -> str | None:
    """The name that `key` is most likely a misspelling of."""
    best, best_score = None, 0.0
    for other in others:
        score = _likeness(key, other) if other != key else 0.0
        if score > best_score:
            best, best_score = other, score
    return best


def _likeness(first: str, second: str) -> float:
    a, b = (re.sub(r"[\W_]", "", name).lower() for name in (first, second))
    if a == b or sorted(_words(first)) == sorted(_words(second)):
        return 1.0
    if re.sub(r"\d", "", a) == re.sub(r"\d", "", b) or min(len(a), len(b)) < 3:
        return 0.0  # address_1 and address_2 are two keys
    if a.rstrip("s") == b.rstrip("s") or (len(a) > 3 and sorted(a) == sorted(b) and a[0] == b[0]):
        return 0.95
    if _differ_by_a_word(first, second):
        return 0.0
    ratio = SequenceMatcher(None, a, b).ratio()
    return ratio if ratio >= 0.82 else 0.0


def _differ_by_a_word(first: str, second: str) -> bool:
    """Whether the words that the names do not share are unalike, as in min_price and max_price."""
    own = "".join(word for word in _words(first) if word not in _words(second))
    their = "".join(word for word in _words(second) if word not in _words(first))
    return bool(own and their) and SequenceMatcher(None, own, their).ratio() < 0.6


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
