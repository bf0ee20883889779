"""Results as pandas frames, for notebooks."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from forensics.output.records import record

_LINKS = ("parent", "outer", "writers", "versions", "occurrences")


def frame(items: Iterable[Any]) -> pd.DataFrame:
    """One row for each thread, checkpoint, change, point or finding, with a column for each attribute."""
    return pd.DataFrame([{name: v for name, v in record(item).items() if name not in _LINKS} for item in items])
