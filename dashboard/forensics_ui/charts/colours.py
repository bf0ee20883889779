"""One colour for a field, on every page."""

from zlib import crc32

import streamlit as st

# Mid tones, which read on light and on dark. Red is kept for faults.
_PALETTE = (
    "#4c7be8",
    "#e8903a",
    "#2fa88a",
    "#a66be0",
    "#d9679f",
    "#b5a228",
    "#35a9cf",
    "#7fae3e",
    "#b07d5b",
    "#8a93a8",
)

NEUTRAL = "#8a8f9c"  # for what is no field


def colour_of(field: str) -> str:
    """Return a field's colour for this session: the one that its name hashes to, or the next that is least used."""
    given: dict[str, str] = st.session_state.setdefault("colours", {"messages": _PALETTE[0]})
    if field not in given:
        first = crc32(field.encode(errors="replace")) % len(_PALETTE)
        uses = list(given.values())
        given[field] = min(_PALETTE[first:] + _PALETTE[:first], key=uses.count)
    return given[field]
