"""Reads the files that users type or save again: settings, contracts and packets."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any

from forensics.core.errors import ConfigError, ForensicsError

MAX_TOML_BYTES = 5_000_000


def decoded(data: bytes, errors: str = "strict") -> str:
    """Return a file's text, with its byte order mark and the line ends of other systems removed."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def read_text(path: Path, what: str, limit: int, error: type[ForensicsError] = ConfigError) -> str:
    try:
        with path.expanduser().open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as cause:
        raise error(f"Cannot read the {what} {path}: {cause.strerror}. Check the path.") from cause
    if max(size, len(data)) > limit:
        raise error(f"{path} is over {limit // 10**6} MB, the limit for a {what}. Check that it is the right file.")
    try:
        return decoded(data)
    except UnicodeError:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path, what: str, version: int) -> dict[str, Any]:
    """Return the file's table, without its `version`. A file that names none is taken as version 1."""
    import tomllib  # most commands read no such file

    text = read_text(path, what, MAX_TOML_BYTES)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply for a {what}. Check that it is the right file.") from None
    except ValueError as error:
        cure = pasted_character(text) or 'Write one name = value on each line, with text in quotes: type = "string".'
        raise ConfigError(f"{path} is not valid TOML: {error}. {cure}") from error
    check_version(table.pop("version", 1), version, path, what)
    return table


def pasted_character(text: str) -> str | None:
    """Return advice if a word processor or a web page has put its own quotes or spaces in the text."""
    odd = re.search("[“”„‘’\xa0\u200b\ufeff]", text)
    return odd and f"Line {text.count(chr(10), 0, odd.start()) + 1} holds {odd[0]!r}: use plain quotes and spaces."


def check_version(found: Any, newest: int, path: Path, what: str, error: type[ForensicsError] = ConfigError) -> int:
    number = re.fullmatch(r"([1-9]\d{0,8})(?:\.0)?", str(found).strip())
    if not number:
        raise error(f"{path} has the version {str(found)[:40]!r}, which is not a version. Set it to {newest}.")
    if int(number[1]) > newest:
        raise error(
            f"{path} is a {what} of version {number[1]}, and this release reads up to version {newest}. "
            "Please upgrade checkpoint-forensics."
        )
    return int(number[1])


def is_deeper(value: Any, levels: int) -> bool:
    """Whether parsed JSON is nested past a limit. The parser accepts depths that our own recursion cannot."""
    level = [value]
    for _ in range(levels + 1):
        containers = [part for part in level if isinstance(part, dict | list)]
        if not containers:
            return False
        level = [item for part in containers for item in (part.values() if isinstance(part, dict) else part)]
    return True
