"""Ways to hand an incident to someone else."""

import streamlit as st

from forensics.checks.finding import Finding
from forensics.replay.options import ReplayOptions
from forensics_ui import links
from forensics_ui.loaders.snapshot import Snapshot


def share_menu(
    source: Snapshot, thread_id: str, finding: Finding | None, link: str, options: ReplayOptions | None = None
) -> None:
    with st.popover("Share", icon=":material/share:"):
        st.code(links.absolute(link), language=None, wrap_lines=True, width=420)
