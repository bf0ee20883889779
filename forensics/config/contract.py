"""The state contract: which keys are required, their types, and their size budgets."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forensics.config.convert import Positive, convert, refuse_unknown
from forensics.config.user_file import read_toml
from forensics.core.errors import ConfigError
from forensics.core.text import safe_json

VERSION = 1
TYPES = ("string", "integer", "number", "boolean", "list", "object", "bytes", "null")
_OTHER_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "array": "list"}
_OTHER_NAMES |= {"dict": "object", "none": "null"}


@dataclass(frozen=True, kw_only=True)
class KeyRule:
    required: bool = False
    type: tuple[str, ...] = ()  # any of these; empty allows all
    max_tokens: Positive | None = None
    max_bytes: Positive | None = None
    constant: bool | None = None  # it must not change within a thread, in the state or in the metadata

    def allows(self, kind: str) -> bool:
        # None is an absent value, which `required` judges.
        return not self.type or kind in (*self.type, "null") or (kind == "integer" and "number" in self.type)


@dataclass(frozen=True)
class Contract:
    keys: dict[str, KeyRule] = field(default_factory=dict)
    nodes: tuple[str, ...] = ()  # in a database of several graphs, it binds only threads that ran one of these

    @classmethod
    def requiring(cls, keys: Iterable[str]) -> "Contract":
        return cls({key: KeyRule(required=True) for key in keys})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Contract":
        where = os.fspath(path)
        table = read_toml(Path(path), "contract", VERSION)
        keys = table.get("keys")
        if isinstance(keys, dict):
            table["keys"] = {key: _rule(rule, f"[keys.{key}] in {where}") for key, rule in keys.items()}
        contract = convert(table, cls, where)
        if not contract.keys:
            raise ConfigError(f"{where} names no keys. Add a table for each, such as [keys.tenant_id].")
        return contract

    def to_toml(self) -> str:
        lines = [f"version = {VERSION}"]
        if self.nodes:
            lines.append(f"nodes = {_toml(self.nodes)}")
        for key, rule in self.keys.items():
            lines += ["", f"[keys.{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)}]"]
            parts = {**vars(rule), "type": rule.type[0] if len(rule.type) == 1 else rule.type or None}
            lines += [f"{name} = {_toml(value)}" for name, value in parts.items() if value is not None]
        return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    return safe_json(json.dumps(value, ensure_ascii=False))


def _rule(table: Any, where: str) -> KeyRule:
    if isinstance(table, dict) and "type" in table:
        table["type"] = _types(table["type"], where)
    return convert(table, KeyRule, where)


def _types(written: Any, where: str) -> list[str]:
    """Read a list of types, or `a | b`, in JSON's words or Python's."""
    names = [str(name).strip().lower() for name in (written if isinstance(written, list) else str(written).split("|"))]
    types = [_OTHER_NAMES.get(name, name) for name in names]
    refuse_unknown(types, TYPES, where, "type")
    return types
