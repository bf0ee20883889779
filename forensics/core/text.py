"""Makes stored text harmless to show. It must not move the cursor, retitle the window or reorder a line."""

import re
import zlib

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069](?!(?<=\r)\n)")


def safe(text: object) -> str:
    """The text with its control characters spelt out. Tabs and line breaks stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def one_line(text: object) -> str:
    """As `safe`, with tabs and line breaks spelt out too, so that the text cannot pass for a line of ours."""
    line = str(text)
    return line if line.isprintable() else safe(line).replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t")


def safe_json(text: str) -> str:
    """As `safe`, for JSON or TOML, which still reads as the same value."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def name_suffix(text: str) -> str:
    """Return a checksum to end a file name with, if the text is too long or too foreign to make a unique name."""
    if text.isascii() and len(text) <= 60 and any(map(str.isalnum, text)):
        return ""
    return f"_{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def has_in_order(text: str, start: str, pieces: list[str]) -> bool:
    """Whether the text begins with `start` and then holds each piece in turn, with anything in between."""
    if not text.startswith(start):
        return False
    rest = text.removeprefix(start)
    for piece in filter(None, pieces):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True
