"""Finds keys in a URL's query, where each vendor chooses its own name for them, such as `appid` or `ak`."""

import re
from collections.abc import Iterator

from forensics.privacy.names import ORDINARY_WORDS, Secret, is_placeholder, judge_name, looks_random, words_of
from forensics.privacy.shapes import Hit

_VALUE = re.compile(r"=([\w+/%-]{10,200}+={0,2})(?!\.?[\w+/%-])", re.ASCII)
_NAME_BEFORE = re.compile(r"(?:[?&]|&amp;|\\u0026)([A-Za-z][\w.-]{0,30})\Z", re.ASCII)
_LONGEST_LEAD = 40
# These read as ordinary names or ids, but hold the key at OpenWeather, Wolfram, Unsplash, Azure Functions and others.
_VENDORS_NAMES = ("appid", "applicationid", "clientid", "code", "ak", "tk")
_ORDINARY = ORDINARY_WORDS | {"q", "v", "ref", "sha", "rev", "etag", "digest", "checksum", "nonce", "challenge"}
_ORDINARY |= {"after", "before", "since", "from", "to", "offset", "marker", "user", "account", "address", "tx", "name"}
_ORDINARY |= {"utm", "ved", "ei", "usg", "si", "sig"}  # what search engines and share buttons add to a link


def in_queries(text: str) -> Iterator[Hit]:
    """Yield the random values in URL queries. They may be ordinary, so none is certain."""
    for value in _VALUE.finditer(text):
        name = _NAME_BEFORE.search(text, max(value.start() - _LONGEST_LEAD, 0), value.start())
        if name and _is_key(name[1], value[1]) and not is_placeholder(value[1]):
            yield *value.span(1), Secret("key in a URL", certain=False)


def _is_key(name: str, value: str) -> bool:
    words = words_of(name)
    if "".join(words) in _VENDORS_NAMES:
        return looks_random(value.replace("-", ""), 16)
    if judge_name(name) or words[-1].endswith(("id", "ids")) or not _ORDINARY.isdisjoint(words):
        return False
    return "/" not in value and "%" not in value and looks_random(value, 24)
