"""The JSON shape of a page of the long-term store. A replay's `--store` reads it back."""

from dataclasses import replace
from typing import Any

from forensics.core.values import to_json
from forensics.scan.long_term import StorePage


def store_json(page: StorePage) -> dict[str, Any]:
    items = (replace(item, value=to_json(item.value)) for item in page.items)
    return {"total": page.total, "expired": page.expired, "namespaces": page.namespaces, "items": items}
