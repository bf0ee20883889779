"""Text from a database, made safe to stand in Markdown."""

import re


def code(text: object) -> str:
    line = " ".join(str(text).split())
    fence = "`" * (max(map(len, re.findall(r"`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def prose(text: str) -> str:
    """Our sentences quote errors and arguments, so whatever is not a name in backticks is escaped."""
    parts = re.split(r"`([^`]+)`", " ".join(text.split()))
    return "".join(
        code(part) if n % 2 else re.sub(r"([\\`*_\[\]<>!|~&@#]|:(?!\d\d))", r"\\\1", part)
        for n, part in enumerate(parts)
    )
