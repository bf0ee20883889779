"""Thresholds and ignores. This class is the one table of settings; the reference page is made from it."""

import os
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from forensics.config.prices import Price, read_prices
from forensics.config.toml_file import read_toml, refuse_unknown, whole_number
from forensics.core.errors import ConfigError

VERSION = 1
DEFAULT_FILE = "forensics.toml"
TOKENIZERS = ("o200k_base", "cl100k_base")


def _setting(default: Any, meaning: str, least: int = 1) -> Any:
    return field(default=default, metadata={"meaning": meaning, "least": least})


@dataclass(frozen=True, kw_only=True)
class Ignore:
    """Hides occurrences that match every pattern given. `*` and `?` are wildcards."""

    check: str = "*"
    key: str = "*"
    node: str = "*"
    thread: str = "*"
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Settings:
    tokenizer: str = _setting(TOKENIZERS[0], "`o200k_base` or `cl100k_base`")
    growth_turns: int = _setting(8, "Turns of growth that make `unbounded-growth`", 2)
    growth_min_bytes: int = _setting(256, "A growing field smaller than this is only a note", 0)
    oversized_bytes: int = _setting(20_000, "Bytes added by one write that make `oversized-value`")
    loop_repeats: int = _setting(4, "Repeats without progress that make a `loop`", 2)
    interrupt_repeats: int = _setting(2, "Times one question is asked, unanswered, to make `stuck-interrupt`", 2)
    churn_threads: int = _setting(3, "One-message threads in a row from one user that make `thread-churn`", 2)
    churn_minutes: int = _setting(10, "Longest gap between those threads")
    user_keys: tuple[str, ...] = _setting(
        ("user_id", "userId", "user", "customer_id", "member_id", "session_id", "chat_id", "conversation_id"),
        "Metadata or state keys that identify a user, tried in order, and before other metadata keys that end in `_id`",
    )
    context_window: int = _setting(
        128_000, "Tokens that the size review counts turns toward, for fields with no budget"
    )
    statement_timeout_seconds: int = _setting(120, "Longest that one Postgres query may run")
    prices: tuple[Price, ...] = _setting(
        (), "`[[prices]]` tables with `model`, `input`, `output`, `cache_read` and `cache_write`, in $ a million"
    )
    ignore: tuple[Ignore, ...] = _setting((), "`[[ignore]]` tables with `check`, `key`, `node`, `thread` and `reason`")

    def ignores(self, check: str, key: str | None, node: str | None, thread: str | None) -> bool:
        return any(
            all(map(_fits, (check, key, node, thread), (rule.check, rule.key, rule.node, rule.thread)))
            for rule in self.ignore
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> "Settings":
        """Read the file given, else the one in FORENSICS_SETTINGS, else ./forensics.toml, else use the defaults."""
        path = path or os.environ.get("FORENSICS_SETTINGS") or (DEFAULT_FILE if Path(DEFAULT_FILE).is_file() else None)
        if path is None:
            return cls()
        where = os.fspath(path)
        table = read_toml(Path(path), "settings file", VERSION)
        known = {setting.name: setting for setting in fields(cls)}
        refuse_unknown(table, known, where)
        for name, value in table.items():
            if name == "ignore":
                table[name] = _ignores(value, where)
            elif name == "prices":
                table[name] = read_prices(value, where)
            elif name == "tokenizer":
                refuse_unknown([str(value)], TOKENIZERS, where, "tokenizer")
            elif name == "user_keys":
                if not isinstance(value, list) or not all(isinstance(key, str) for key in value):
                    raise ConfigError(f'{where}: user_keys must be a list of names, such as ["user_id"].')
                table[name] = tuple(value)
            else:
                whole_number(value, name, where, known[name].metadata["least"])
        return cls(**table)


def _fits(value: str | None, pattern: str) -> bool:
    return value == pattern or fnmatchcase(value or "", pattern)


def _ignores(rules: Any, where: str) -> tuple[Ignore, ...]:
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise ConfigError(f"{where}: start each ignore with a line that says [[ignore]], in double brackets.")
    for rule in rules:
        refuse_unknown(rule, (part.name for part in fields(Ignore)), f"An [[ignore]] in {where}")
        if not all(isinstance(value, str) for value in rule.values()):
            raise ConfigError(f'{where}: each part of an [[ignore]] is one piece of text, such as key = "cart".')
        if not rule.keys() - {"reason"}:
            raise ConfigError(f"{where}: an [[ignore]] would hide everything. Give it a check, key, node or thread.")
    return tuple(Ignore(**rule) for rule in rules)
