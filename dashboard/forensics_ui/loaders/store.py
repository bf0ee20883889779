"""The long-term store of a source, or one that is kept apart from it."""

from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from forensics.core.errors import NotFoundError
from forensics.scan.long_term import StorePage, browse_store
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue, safe_label
from forensics_ui.loaders.kept import kept
from forensics_ui.loaders.snapshot import Snapshot

PAGE = 25


@dataclass(frozen=True)
class Elsewhere:
    """A store that is kept apart from the checkpoints."""

    location: str = field(repr=False)


@dataclass(frozen=True)
class Listing:
    """The items of one store that a namespace and a search text select."""

    source: Snapshot
    elsewhere: Elsewhere | None
    namespace: str
    contains: str
    expired: bool  # whether items that have expired are among them

    @property
    def label(self) -> str:
        return safe_label(self.elsewhere.location) if self.elsewhere else self.source.label

    def page(self, offset: int) -> StorePage:
        # A store can change while the checkpoints do not, so Refresh alone must tell the answers apart.
        return _page(self, self.source.read_at.isoformat(), offset)


def chosen_store(source: Snapshot) -> Elsewhere | None:
    """The store that the address names, or else the one given at start-up. None stands for the source's own."""
    start = catalogue().start
    if (token := links.param("store")) and not start.shared:
        if found := kept().find(token, Elsewhere):
            return found
        raise NotFoundError("This link is for a store that this server does not have. Name it in Open another store.")
    return Elsewhere(start.store) if start.store and catalogue().is_operators(source.name) else None


@st.cache_resource(max_entries=8, ttl="30m", show_spinner="Reading the store…", hash_funcs={Listing: hash})
def _page(listing: Listing, read_at: str, offset: int) -> StorePage:
    investigation = listing.source.investigation
    wanted: dict[str, Any] = {"namespace": listing.namespace, "contains": listing.contains, "expired": listing.expired}
    if listing.elsewhere is None:
        return investigation.store(limit=PAGE, offset=offset, **wanted)
    return browse_store(
        listing.elsewhere.location,
        limit=PAGE,
        offset=offset,
        reveal=listing.source.reveal,
        timeout_seconds=investigation.settings.statement_timeout_seconds,
        servers=investigation.settings.servers,
        **wanted,
    )
