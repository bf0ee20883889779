"""Ways to hand an incident to someone else: a link, a packet, a ticket's text and a regression test."""

import streamlit as st

from forensics.diagnosis.finding import Finding
from forensics_ui import links
from forensics_ui.loaders import replays, scans
from forensics_ui.loaders.replays import Request
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import el, notice
from forensics_ui.widgets.downloads import download, file_name
from forensics_ui.widgets.errors import errors_shown
from forensics_ui.widgets.progress import answer_or_bar
from forensics_ui.widgets.surface import show


def share_menu(
    source: Snapshot, thread_id: str, finding: Finding | None, link: str, request: Request | None = None
) -> None:
    menu = st.popover("Share", icon=":material/share:", key=f"share-{links.current_page()}", on_change="rerun")
    if not menu.open:
        return
    with menu, st.container(width=440), errors_shown("share"):
        st.caption("A link to this view")
        st.code(links.absolute(link), language=None, wrap_lines=True)
        st.caption("An incident packet, which a teammate opens as a source, without the database")
        _packet_downloads(source, thread_id, finding, request)


def _packet_downloads(source: Snapshot, thread_id: str, finding: Finding | None, request: Request | None) -> None:
    options = request.options if request else None
    shapes_only = st.toggle("Shapes only, with no values")
    packet = answer_or_bar(
        scans.packet(source, thread_id, finding, shapes_only, options), "Making the packet", stoppable=False
    )
    if packet is None:
        return
    show("packet-notice", el(".small", notice(packet.notice, "blue" if shapes_only else "orange")))
    stem = "incident-shapes" if shapes_only else thread_id  # an id can be personal too
    name = file_name(stem, suffix="packet.json")
    buttons = st.container(horizontal=True)
    with buttons:
        download("Packet", name, packet.to_json)
        download("Ticket summary", file_name(stem, suffix="md"), packet.to_markdown)
    if shapes_only:
        return
    result = replays.accepted_result(source, request) if request else None
    if options is None or result is None:
        st.caption("Once Verify fix has confirmed your fix, it adds a regression test that pins the outcome.")
        return
    test = packet.regression_test(options, name, result=result)
    with buttons:
        download("Regression test", file_name(f"test_{stem}", suffix="py").replace("-", "_"), lambda: test)
    st.caption("Save the test beside the packet. It never connects out, changes a file or calls a model.")
