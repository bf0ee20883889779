"""What is at hand on every page: the thread box, the menu and the source."""

import streamlit as st

from forensics.core.errors import ForensicsError
from forensics.sources.rows import NO_REVISION
from forensics_ui import links
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.check_inputs import is_forgotten
from forensics_ui.loaders.snapshot import catch_up, refresh, snapshot, source_name
from forensics_ui.markup import el, link, notice, notices, printable
from forensics_ui.startup import Startup
from forensics_ui.widgets.errors import problem
from forensics_ui.widgets.surface import show

_POLL_SECONDS = 4


def draw() -> None:
    """Draw the sidebar. If the source cannot be opened, it raises after drawing the controls to choose another."""
    name, start = source_name(), catalogue().start
    st.session_state["full_runs"] = st.session_state.get("full_runs", 0) + 1
    with st.sidebar:
        st.subheader("Checkpoint Forensics", anchor=False)
        st.text_input(
            "Thread id",
            key="thread_box",
            placeholder="Paste a thread id",
            icon=":material/search:",
            label_visibility="collapsed",
            autocomplete="off",
            on_change=_open_thread,
        )
        _menu(name)
        _source_picker(name)
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Refresh", icon=":material/refresh:", size="small", on_click=refresh, args=(name,))
            st.toggle("Follow", key="follow")
        source = snapshot()
        _freshness()
        if start.may_reveal:
            st.toggle("Reveal secrets", key="reveal")
        if start.shared:
            st.caption(_what_is_off(start))
        if source.investigation.notices:
            show("source-notices", el(".stack.small", notices(source.investigation.notices, "gray")))
    with st.container():  # always there, so that the page below keeps its place
        if is_forgotten():
            lost = "This link was made with a graph or contract that this server does not have. Add it again. "
            show("forgotten", el(".notice.orange", lost, link(links.here(checks=None), "Go on without it")))
        if source.reveal:
            show("revealed", notice("Secrets are revealed on this screen, and in downloaded state.", "red"))


def _what_is_off(start: Startup) -> str:
    said = ["Shared server, reached through a proxy." if st.session_state["came_through_proxy"] else "Shared server."]
    if not start.may_replay:
        said.append("Replay is off.")
    if not start.may_reveal:
        said.append("Reveal is off.")
    return " ".join(said)


def _take(box: str) -> str:
    """What was typed. The box is emptied at once, because a URL may hold a password."""
    typed = st.session_state[box].strip()
    st.session_state[box] = ""
    return typed


def _open_thread() -> None:
    typed = _take("thread_box")
    if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "\"'`":  # as an alert quotes it
        typed = typed[1:-1]
    if typed:
        catch_up(source_name())  # an alert is about now, however long this page has been open
        links.follow(links.to("thread", thread=typed))


def _menu(name: str) -> None:
    """Draw the links to the pages. Thread and Verify fix lead to the thread that was last open."""
    last = st.session_state.setdefault("last_thread", {})
    if links.param("thread"):
        last[name] = {"thread": links.param("thread"), "finding": links.param("finding")}
    with st.container(gap="xsmall"):
        for page, (title, icon) in links.PAGES.items():
            subject = last.get(name, {}) if page in ("thread", "verify") else {}
            subject = {"finding": links.param("finding")} if page == "rollout" else subject
            _, params = links.split(links.to(page, **subject))
            st.page_link(links.script(page), label=title, icon=icon, query_params=params, width="stretch")


def _source_picker(name: str) -> None:
    listed = catalogue()
    st.session_state.setdefault("homes", {})[name] = links.to(links.HOME)  # for `_switch_source` to come back to
    st.session_state["source_picker"] = name if name in listed.names else None
    st.selectbox(
        "Source",
        listed.names,
        format_func=lambda one: printable(listed.label(one)),
        key="source_picker",
        on_change=_switch_source,
    )
    if listed.start.shared:
        return
    st.text_input(
        "Open another source",
        key="source_box",
        placeholder="Open a path or URL",
        icon=":material/database:",
        label_visibility="collapsed",
        autocomplete="off",
        on_change=_open_source,
    )
    if error := st.session_state.pop("source_error", None):
        show("source-error", el(".small", problem(error)))


def _switch_source() -> None:
    """Open the chosen source, with the graph and keys that it was last checked against."""
    name = st.session_state["source_picker"]
    links.follow(st.session_state.get("homes", {}).get(name) or links.to(links.HOME, source=name))


def _open_source() -> None:
    if typed := _take("source_box"):
        was_missing = source_name() not in catalogue().names
        try:
            name = catalogue().add_typed(typed)
        except Exception as error:
            st.session_state["source_error"] = error
        else:  # a link that waited for its source goes on to the view that it names
            links.follow(links.here(source=name) if was_missing else links.to(links.HOME, source=name))


@st.fragment(run_every=_POLL_SECONDS)
def _freshness() -> None:
    try:
        source = snapshot()
        # A full run is the reader's own click, and must not wait on the source or move the page under them.
        polled = st.session_state.get("freshness_drawn_by") == st.session_state.get("full_runs")
        st.session_state["freshness_drawn_by"] = st.session_state.get("full_runs")
        if polled and source.is_behind():
            st.session_state["behind"] = source.name, source.revision
    except ForensicsError:
        st.caption(":red[The source cannot be reached now. This is what was read before.]")
        return
    behind = st.session_state.get("behind") == (source.name, source.revision)
    if behind and polled and st.session_state.get("follow") and not scans.is_busy():
        catch_up(source.name)
        st.rerun()
    behind = behind and not source.revision.startswith(NO_REVISION)
    read = f"Read at {source.read_at:%H:%M:%S} UTC."
    st.caption(f":orange[{read} The source may have changed since.]" if behind else f"{read} Read-only.")
