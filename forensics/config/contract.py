"""The state contract: which keys are required, their types, and their size budgets."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from forensics.config.toml_file import read_toml, refuse_unknown, whole_number
from forensics.core.errors import ConfigError

VERSION = 1
TYPES = ("string", "integer", "number", "boolean", "list", "object", "bytes", "null")
_OTHER_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "array": "list"}
_OTHER_NAMES |= {"dict": "object", "none": "null"}


@dataclass(frozen=True, kw_only=True)
class KeyRule:
    required: bool = False
    type: tuple[str, ...] = ()  # any of these; empty allows all
    max_tokens: int | None = None
    max_bytes: int | None = None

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
        refuse_unknown(table, ("keys", "nodes"), where, "section")
        keys, nodes = table.get("keys"), table.get("nodes", [])
        if not isinstance(keys, dict) or not keys:
            raise ConfigError(f"{where} names no keys. Add a table for each, such as [keys.tenant_id].")
        if not isinstance(nodes, list) or not all(isinstance(node, str) for node in nodes):
            raise ConfigError(f'{where}: nodes must be a list of names, such as ["triage"].')
        return cls({key: _rule(rule, f"[keys.{key}] in {where}") for key, rule in keys.items()}, tuple(nodes))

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
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _rule(table: Any, where: str) -> KeyRule:
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table, with lines such as required = true.")
    refuse_unknown(table, (part.name for part in fields(KeyRule)), where)
    if not isinstance(table.get("required", False), bool):
        raise ConfigError(f"{where}: required must be true or false, without quotes, not {table['required']!r}.")
    written = table.get("type", [])
    names = [str(name).strip().lower() for name in (written if isinstance(written, list) else str(written).split("|"))]
    types = tuple(_OTHER_NAMES.get(name, name) for name in names)
    refuse_unknown(types, TYPES, where, "type")
    budgets = {name: whole_number(table[name], name, where) for name in ("max_tokens", "max_bytes") if name in table}
    return KeyRule(required=table.get("required", False), type=types, **budgets)
