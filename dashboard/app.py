"""The dashboard: `streamlit run dashboard/app.py [-- SOURCE...]`, or `forensics ui [SOURCE...]`."""

import streamlit as st
from forensics_ui import links
from forensics_ui.widgets import sidebar
from forensics_ui.widgets.errors import errors_shown

st.set_page_config(page_title="Checkpoint Forensics", page_icon="🔎", layout="wide", initial_sidebar_state=250)

# The theme has no setting for these margins, and a laptop needs the room.
st.html("""<style>
.stMainBlockContainer { padding: 2.9rem 2.6rem 2rem }
.stAppHeader { height: 2.6rem; min-height: 0 }
</style>""")

pages = {
    name: st.Page(links.script(name), title=title, url_path=name, default=name == links.HOME)
    for name, (title, _) in links.PAGES.items()
}
# The sidebar draws the menu itself, because Streamlit's own drops the source from the address.
page = st.navigation(list(pages.values()), position="hidden")
links.arrive(next(name for name, one in pages.items() if one.title == page.title))

with errors_shown("page"):
    sidebar.draw()
    page.run()
