"""An agent's long-term store: the items that it keeps between threads."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class StoreItem:
    namespace: tuple[str, ...]
    key: str
    value: Any
    updated_at: datetime | None = None
    created_at: datetime | None = None
    expires_at: datetime | None = None

    def has_expired(self, when: datetime | None) -> bool:
        """Whether its time was up by then. Its row stays until a sweep, although stores can hide it before that."""
        return self.expires_at is not None and when is not None and self.expires_at <= when


def stored_time(when: Any) -> datetime | None:
    """A time as a store keeps it, in UTC. None if it is not one."""
    try:
        time = when if isinstance(when, datetime) else datetime.fromisoformat(when)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError):
        return None


def item_from_json(item: Any) -> StoreItem | None:
    """An item in the shape that LangGraph's `Item.dict()` and the Agent Server give. None if it is not one."""
    if not isinstance(item, dict) or not isinstance(item.get("key"), str) or "value" not in item:
        return None
    namespace = item.get("namespace")
    labels = namespace.split(".") if isinstance(namespace, str) else namespace
    if not isinstance(labels, list | tuple) or not all(isinstance(label, str) for label in labels):
        return None
    times = (stored_time(item.get(name)) for name in ("updated_at", "created_at", "expires_at"))
    return StoreItem(tuple(labels), item["key"], item["value"], *times)
