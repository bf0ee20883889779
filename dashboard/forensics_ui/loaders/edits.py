"""Edits of state, as they are typed."""

import json
from typing import Any

from forensics.core.errors import ConfigError


def edits_in(text: str) -> dict[str, Any]:
    """`path = JSON`, one after another. A value may span lines."""
    edits: dict[str, Any] = {}
    rest = text.strip()
    while rest or not edits:
        path, equals, rest = (part.strip() for part in rest.partition("="))
        if not (path and equals) or "\n" in path:
            raise ConfigError(
                'Write each edit on a line of its own, as path = JSON. For example: order.status = "paid"'
            )
        try:
            edits[path], end = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError):
            cure = "Put text in double quotes, and write true, false and null in lower case."
            raise ConfigError(f"The value of `{path}` is not valid JSON. {cure}") from None
        rest = rest[end:].lstrip(",; \t\r\n")
    return edits
