"""The long-term store of a source, or one that the reader named."""

from dataclasses import dataclass, field

import streamlit as st

from forensics.investigation import Investigation
from forensics.scan.long_term import StorePage, browse_store
from forensics_ui.loaders.snapshot import Snapshot

PAGE = 25


@dataclass(frozen=True)
class Elsewhere:
    """A store that is kept apart from the checkpoints."""

    location: str = field(repr=False)


def store_page(source: Snapshot, elsewhere: str | None, namespace: str, contains: str, offset: int) -> StorePage:
    # A store can change while the checkpoints do not, so Refresh alone must tell the answers apart.
    asked = source.name, source.read_at.isoformat(), source.reveal
    return _page(asked, elsewhere, namespace, contains, offset, source.investigation)


@st.cache_resource(max_entries=8, ttl="30m", show_spinner="Reading the store…")
def _page(
    asked: tuple[str, str, bool],
    elsewhere: str | None,
    namespace: str,
    contains: str,
    offset: int,
    _investigation: Investigation,
) -> StorePage:
    if elsewhere is None:
        return _investigation.store(namespace=namespace, contains=contains, limit=PAGE, offset=offset)
    timeout = _investigation.settings.statement_timeout_seconds
    return browse_store(
        elsewhere,
        namespace=namespace,
        contains=contains,
        limit=PAGE,
        offset=offset,
        reveal=asked[2],
        timeout_seconds=timeout,
        servers=_investigation.settings.servers,
    )
