"""Our result objects as plain records, for JSON and for frames."""

import dataclasses
from datetime import datetime
from functools import cache
from typing import Any

from msgspec import Struct


def record(value: Any) -> Any:
    """An object's public fields, or a time as ISO text. Stored values must go through `to_json` first."""
    if isinstance(value, datetime):
        return value.isoformat()
    kind: Any = type(value)
    return {name: getattr(value, name) for name in _public_fields(kind)}


@cache
def _public_fields(kind: Any) -> list[str]:
    names = kind.__struct_fields__ if issubclass(kind, Struct) else [field.name for field in dataclasses.fields(kind)]
    return [name for name in names if not name.startswith("_")]
