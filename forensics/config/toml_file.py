"""Reads the TOML files that users type: settings and contracts."""

import codecs
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from forensics.core.errors import ConfigError


def read_toml(path: Path, what: str, version: int) -> dict[str, Any]:
    """The file's table, without its `version`. A file that names none is taken as version 1."""
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    try:
        # Windows editors add a byte order mark, and PowerShell redirects to UTF-16.
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        table = tomllib.loads("\n".join(text.removesuffix("\x1a").split("\r") if "\n" not in text else [text]))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        odd = next((c for c in text if c in "“”‘’\xa0"), None)
        cure = f"It holds {odd!r}: use plain quotes and spaces." if odd else 'Text needs quotes, as in type = "string".'
        raise ConfigError(f"{path} is not valid TOML: {error}. {cure}") from error
    found = table.pop("version", 1)
    if type(found) is not int or not 1 <= found <= version:
        raise ConfigError(
            f"{path} has version = {found!r}, and this release reads {what} version {version}. "
            f"Write version = {version}, without quotes, or upgrade checkpoint-forensics."
        )
    return table


def refuse_unknown(names: Iterable[str], known: Iterable[str], where: str, what: str = "setting") -> None:
    """A misspelt name must not pass in silence, or a limit that the user set would not apply."""
    known = list(known)
    for name in names:
        if name not in known:
            near = get_close_matches(name.lower(), known, n=1)
            cure = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(known)}."
            raise ConfigError(f"{where} has an unknown {what}, {name!r}. {cure}")


def whole_number(value: Any, name: str, where: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise ConfigError(f"{where}: {name} must be a whole number from {least} up, without quotes, not {value!r}.")
    return value
