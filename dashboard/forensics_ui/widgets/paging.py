"""Tabs and numbered pages, of which only the open one is drawn."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import streamlit as st

from forensics_ui import links
from forensics_ui.widgets.errors import errors_shown


@contextmanager
def open_tab(names: Sequence[str]) -> Iterator[str]:
    """Draws the tabs and enters the one that the address names. An error inside leaves the others usable."""
    tabs = st.tabs(names, **links.bound("tab", names[0], allowed=names))
    name, tab = next((name, tab) for name, tab in zip(names, tabs, strict=True) if tab.open)
    with tab, errors_shown("tab"):
        yield name


@dataclass(frozen=True)
class Pager:
    """Numbered pages of rows. `rows` can be read before `control` is drawn, so that the control stands below them."""

    key: str
    total: int
    page_size: int

    @property
    def pages(self) -> int:
        return max(math.ceil(self.total / self.page_size), 1)

    @property
    def rows(self) -> slice:
        page = min(st.session_state.get(self.key, 1), self.pages)
        return slice((page - 1) * self.page_size, min(page * self.page_size, self.total))

    def control(self) -> None:
        if self.pages > 1:
            st.pagination(self.pages, key=self.key)
