"""Text from a database, made safe to stand in Markdown."""

import re
from collections.abc import Iterable

from forensics.core.text import safe

# A name in one of our sentences. A backtick inside a word, or among spaces, is only a character.
_NAME = r"(?<![\w`])`(\S(?:.{0,300}?\S)??)`(?![\w`])"


def _line(text: object) -> str:
    return safe(" ".join(str(text).split()))


def code(text: object) -> str:
    line = _line(text) or " "
    fence = "`" * (max(map(len, re.findall(r"`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def prose(text: str, names: Iterable[str | None] = ()) -> str:
    """Turn one of our sentences into Markdown. It may quote errors, so all but the names in backticks is escaped."""
    known = sorted({re.escape(_line(name)) for name in names if name and "`" in name}, key=len, reverse=True)
    parts = re.split(f"`({'|'.join(known) or '(?!)'})`|{_NAME}", _line(text))
    return "".join(
        code(part) if n % 3 else re.sub(r"([\\`*_\[\]<>!|~&@#$]|:(?!\d\d)|(?<=www)\.)", r"\\\1", part)
        for n, part in enumerate(parts)
        if part
    )
