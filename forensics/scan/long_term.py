"""Browses an agent's long-term store, a page at a time, with secrets masked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from forensics.config.servers import Server
from forensics.core.errors import ConfigError
from forensics.core.store import StoreItem
from forensics.core.values import compact
from forensics.privacy.masker import Masker, mask
from forensics.sources.long_term import Place, read_items


@dataclass(frozen=True, slots=True)
class StoreNamespace:
    namespace: tuple[str, ...]
    items: int  # in it and under it


@dataclass(frozen=True, slots=True)
class StorePage:
    total: int  # the items that match, of which `items` is one page
    namespaces: list[StoreNamespace]  # one level below the namespace that was asked for
    items: list[StoreItem]
    expired: int = 0  # the items that match, and were left out because they have expired


def browse_store(
    source: Place,
    *,
    namespace: str | Sequence[str] = (),
    contains: str = "",
    limit: int | None = 50,
    offset: int = 0,
    reveal: bool = False,
    expired: bool = False,
    timeout_seconds: float = 120,
    servers: Sequence[Server] = (),
) -> StorePage:
    """The items in and under a namespace, such as `users.u-17`, whose namespace, key or value has `contains`.

    Items that have expired are only counted, unless `expired` is set.
    """
    if offset < 0 or (limit or 0) < 0:
        raise ConfigError("The limit and the offset cannot be negative.")
    labels = tuple(filter(None, namespace.strip().split(".")) if isinstance(namespace, str) else namespace)
    wanted = contains.lower()
    below: Counter[tuple[str, ...]] = Counter()
    items: list[StoreItem] = []
    total = left_out = 0
    now = None if expired else datetime.now(UTC)
    for item in read_items(source, namespace=labels, timeout_seconds=timeout_seconds, servers=servers):
        # Only what can be seen may match, or a search could spell a secret out.
        if wanted and not (wanted in _text(item) and (reveal or wanted in _text(_masked(item)))):
            continue
        if item.has_expired(now):
            left_out += 1
            continue
        if len(item.namespace) > len(labels):
            below[item.namespace[: len(labels) + 1]] += 1
        if offset <= total and (limit is None or len(items) < limit):
            items.append(item if reveal else _masked(item))
        total += 1
    spaces = [StoreNamespace(name if reveal else tuple(mask(list(name))), n) for name, n in sorted(below.items())]
    return StorePage(total, spaces, items, left_out)


def _text(item: StoreItem) -> str:
    return f"{'.'.join(item.namespace)}\n{item.key}\n{compact(item.value)}".lower()


def _masked(item: StoreItem) -> StoreItem:
    # An item's key is evidence too: the store takes only dicts, so a key is often saved as {"value": ...}.
    held = item.value.get("value", item.value) if isinstance(item.value, dict) else item.value
    masker = Masker.for_values([item.value, {item.key: held}, [*item.namespace, item.key]])
    *namespace, key = masker.value([*item.namespace, item.key])
    return replace(item, namespace=tuple(namespace), key=key, value=masker.value(item.value))
