"""Model prices that the settings give, in place of the bundled ones."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

Dollars = Annotated[float, Meta(ge=0, le=1_000_000)]


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars for a million tokens. `model` may hold the wildcards `*` and `?`."""

    model: str
    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None  # these two default to `input`
    cache_write: Dollars | None = None
