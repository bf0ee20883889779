"""A review that was saved as JSON or HTML, read back to compare with."""

import html
import os
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from forensics.config.user_file import decoded
from forensics.core.errors import ConfigError
from forensics.core.text import safe_json
from forensics.sizes.review import VERSION, Review

_EMBEDDED = re.compile(r'<meta name="forensics-review" content="([^"]*)"')
_LARGEST = 200 * 2**20
_CURE = "Save one with `forensics report SOURCE --output review.json`, or as .html."


def embedded(review: Review) -> str:
    """Return the JSON that an HTML report carries, so that the next review can be compared with it."""
    return safe_json(msgspec.json.encode(review).decode())


def is_saved_report(location: str) -> bool:
    """Whether it is a file that `report` wrote, in any format, and so is no source."""
    try:
        with Path(location).expanduser().open("rb") as file:
            start = decoded(file.read(4096), "replace").lstrip()
    except (OSError, ValueError, RuntimeError):
        return False
    signs = r'<!doctype html>|field,(bytes|status),|\{\s*"(label|before|advice|after)":|[^\n\0{]* holds \d'
    return bool(re.match(signs, start, re.IGNORECASE))


def load_review(path: str | os.PathLike[str]) -> Review:
    """Read a review that was saved as JSON or HTML. A saved comparison gives its later side."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return parse_review(file.read(_LARGEST + 1), Path(path).name)
    except OSError as error:
        raise ConfigError(f"Cannot read the report {path}: {error.strerror}. Check the path.") from None


def parse_review(data: bytes, name: str) -> Review:
    if len(data) > _LARGEST:
        raise ConfigError(f"{name} is over 200 MB, which no saved review is. {_CURE}")
    text = decoded(data, "replace")
    if found := _EMBEDDED.search(text):
        text = html.unescape(found[1])
    try:
        saved = msgspec.json.decode(text, type=dict)
        saved = saved.get("after", saved)
        if isinstance(saved, dict) and saved.get("version", VERSION) != VERSION:
            raise ConfigError(f"{name} is a review of version {saved['version']!r}. Upgrade checkpoint-forensics.")
        review = msgspec.convert(saved, Review)
    except (msgspec.MsgspecError, RecursionError):
        raise ConfigError(f"{name} does not hold a whole review, so it cannot be compared with. {_CURE}") from None
    return replace(review, label=f"{name} ({review.label})")
