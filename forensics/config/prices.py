"""Model prices that the settings give, in place of the bundled ones."""

import math
from dataclasses import dataclass, fields
from typing import Any

from forensics.config.toml_file import refuse_unknown
from forensics.core.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars for a million tokens. `model` may hold the wildcards `*` and `?`."""

    model: str
    input: float
    output: float
    cache_read: float | None = None  # these two default to `input`
    cache_write: float | None = None


def read_prices(tables: Any, where: str) -> tuple[Price, ...]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigError(f"{where}: start each price with a line that says [[prices]], in double brackets.")
    for table in tables:
        refuse_unknown(table, (part.name for part in fields(Price)), f"A [[prices]] in {where}")
        if not isinstance(table.get("model"), str) or not table.keys() >= {"input", "output"}:
            raise ConfigError(f'{where}: each [[prices]] needs model = "NAME", input and output.')
        for name, rate in table.items():
            if name != "model" and (type(rate) not in (int, float) or not 0 <= rate < math.inf):
                raise ConfigError(
                    f"{where}: {name} is dollars for a million tokens, such as 2.5, with no quotes or $, not {rate!r}."
                )
    return tuple(Price(**table) for table in tables)
