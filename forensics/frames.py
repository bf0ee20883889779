"""Results as pandas frames, for notebooks."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import pandas as pd
from msgspec import Struct

_LINKS = ("parent", "outer", "writers", "versions", "occurrences")


def frame(items: Iterable[Any]) -> pd.DataFrame:
    """One row for each thread, checkpoint, change, point or finding, with a column for each attribute."""
    return pd.DataFrame([{name: getattr(item, name) for name in _columns(item)} for item in items])


def _columns(item: Any) -> list[str]:
    names = item.__struct_fields__ if isinstance(item, Struct) else [field.name for field in dataclasses.fields(item)]
    return [name for name in names if name not in _LINKS and not name.startswith("_")]
