"""Shortens images and other encoded files as they are decoded, for a reader that never looks inside them.

An agent that takes a screenshot at each step stores gigabytes in one thread. What is left out is replaced by its
length and digest, so equal values stay equal and `full_length` is exact.
"""

from typing import Any

import xxhash

from forensics.core.values import OMITTED
from forensics.privacy.in_text import readable_spans


def abridged(value: Any, long: int) -> Any:
    """Shorten each encoded file of over `long` characters in the value. Its containers are changed in place."""
    if isinstance(value, dict | list):
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            value[place] = abridged(item, long)
    elif isinstance(value, bytes) and len(value) > 2 * long:  # shorter ones are searched for secrets
        return OMITTED.format(len(value), xxhash.xxh3_128_hexdigest(value)).encode()
    elif isinstance(value, str) and len(value) > long:
        pieces, done = [], 0
        for start, end in readable_spans(value):  # all that a secret could be in
            if start > done:
                omitted = value[done:start].encode(errors="replace")
                pieces.append(OMITTED.format(start - done, xxhash.xxh3_128_hexdigest(omitted)))
            pieces.append(value[start:end])
            done = end
        return "".join(pieces)
    return value
