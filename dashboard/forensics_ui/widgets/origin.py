"""The Origin tab: the step and the writer that first brought a value or a phrase into the thread."""

from pathlib import Path

import streamlit as st
from streamlit.components.v2 import component

from forensics.analysis.encoded import skips_files
from forensics.analysis.origin import NOT_STORED, Mention, find_mentions
from forensics.core.model import History
from forensics.privacy.masker import mask
from forensics_ui import links
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import Child, el, empty_state, link, muted, prose
from forensics_ui.widgets.surface import show

_MOST = 30
_STYLE = """button { position: fixed; z-index: 1000; padding: .35rem .7rem; border: 0; border-radius: .45rem;
  cursor: pointer; font: 600 .87rem var(--st-font); background: var(--st-primary-color);
  color: var(--st-background-color); }"""
_offer = component(
    "forensics_origin",
    html="<button hidden>Where did this come from?</button>",
    css=_STYLE,
    js=Path(__file__).with_suffix(".js").read_text(encoding="utf-8"),
)


def offer_origin(source: Snapshot) -> None:
    """Put a button beside any stored text that the reader selects."""

    def find() -> None:
        text = str(st.session_state["origin-offer"].get("chosen") or "")
        is_safe = not source.reveal and mask(text) == text  # a secret stays out of the address
        links.follow(links.here(tab="Origin", find=text if is_safe else None))
        st.session_state["origin-chosen"] = text

    _offer(key="origin-offer", on_chosen_change=find)


def origin_tab(source: Snapshot, history: History) -> None:
    box = links.bound_text("find")
    if chosen := st.session_state.pop("origin-chosen", None):
        st.session_state[box["key"]] = chosen
    wanted = st.text_input("A value or a phrase", placeholder="Type it here, or select it on any tab", **box).strip()
    if not wanted:
        return
    needs_files = history.is_abridged and not skips_files(wanted)
    found = source.investigation.origin(history.thread_id, wanted) if needs_files else find_mentions(history, wanted)
    if not found:
        show("origin", empty_state("Not found", NOT_STORED))
        return
    later = [el("h3", "Later brought in again by"), map(_card, found[1:_MOST])] if found[1:] else None
    more = muted(f"And {len(found) - _MOST:,} more.") if found[_MOST:] else None
    show("origin", el("h3", "First brought in by"), _card(found[0], "blue"), later, more)


def _card(mention: Mention, tone: str = "gray") -> Child:
    lead, match, trail = mention.excerpt
    step = links.here(checkpoint=mention.checkpoint_id, tab=None, against=None, upto=None)
    head = el(".row", el("span", prose(mention.sentence())), el("span.end.small", link(step, "Open the step")))
    return el(f".card.{tone}", head, el("p.text.small", lead, el("mark", match), trail))
