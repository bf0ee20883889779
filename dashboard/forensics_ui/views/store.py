"""Store: what the agent remembers between threads."""

from datetime import UTC, datetime

import streamlit as st

from forensics.core.errors import NotFoundError
from forensics.core.store import StoreItem
from forensics.core.times import show_time
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.scan.long_term import StorePage
from forensics.sources.rows import NoStoreError
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.kept import kept
from forensics_ui.loaders.snapshot import snapshot
from forensics_ui.loaders.store import PAGE, Elsewhere, store_page
from forensics_ui.markup import Child, el, empty_state, heading, link, muted, pill, table
from forensics_ui.widgets.paging import Pager
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.values import Budget, value_view

_MOST_NAMESPACES = 24


def chosen_store() -> str | None:
    """Where the reader says that the store is. It may hold a password, so the box is emptied and links get a token."""

    def take() -> None:
        typed, st.session_state["store_box"] = st.session_state["store_box"].strip(), ""
        links.follow(links.here(store=kept().keep(Elsewhere(typed)) if typed else None))

    if catalogue().start.shared:
        return None
    hint = "A path or URL, if it is kept apart"
    st.text_input("Open another store", key="store_box", placeholder=hint, autocomplete="off", on_change=take)
    if not (token := links.param("store")):
        return None
    st.button("Use this source's", on_click=links.follow, args=(links.here(store=None),))
    if found := kept().find(token, Elsewhere):
        return found.location
    raise NotFoundError("This link is for a store that this server does not have. Name it in Open another store.")


def namespace_link(labels: tuple[str, ...], text: str) -> Child:
    return link(links.here(namespace=".".join(labels)), shorten(text, 60))


def namespaces(page: StorePage, namespace: str) -> Child:
    labels = tuple(filter(None, namespace.split(".")))
    trail = [[" › ", namespace_link(labels[: n + 1], label)] for n, label in enumerate(labels)]
    below = [
        [" · " if n else None, namespace_link(space.namespace, space.namespace[-1]), " ", muted(f"{space.items:,}")]
        for n, space in enumerate(page.namespaces[:_MOST_NAMESPACES])
    ]
    rest = len(page.namespaces) - _MOST_NAMESPACES
    return [
        el("p", namespace_link((), "All namespaces"), trail, " ", muted(count(page.total, "item"))),
        el("p", below, muted(f" and {rest:,} more") if rest > 0 else None) if below else None,
    ]


def item_row(item: StoreItem) -> list[Child]:
    expiry = None
    if item.expires_at:
        has_expired = item.expires_at < datetime.now(UTC)
        expiry = pill("expired", "orange") if has_expired else muted(f"expires {show_time(item.expires_at)}")
    return [
        namespace_link(item.namespace, ".".join(item.namespace)),
        el("span.mono", shorten(item.key, 80)),
        value_view(item.value, Budget(characters=4000)),
        [el("", show_time(item.updated_at)), expiry],
    ]


def draw() -> None:
    source = snapshot()
    show("store-heading", heading("Long-term store", "As it is now. A store keeps no history."))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        namespace = st.text_input("Namespace", placeholder="users.u-17", **links.bound("namespace", "")).strip()
        text = st.text_input("Search", placeholder="Text in a key or value", type="search", **links.bound("q", ""))
        elsewhere = chosen_store()
    try:
        page = store_page(source, elsewhere, namespace, text.strip(), 0)
    except NoStoreError:
        advice = (
            "" if catalogue().start.shared else " If your agent keeps one elsewhere, name it in Open another store."
        )
        said = f"{'That place' if elsewhere else source.label} holds no items of LangGraph's store.{advice}"
        show("store", empty_state("No long-term store here", said))
        return
    if not page.total:
        nothing = (
            ("No item matches", link(links.here(namespace=None, q=None), "Show all"))
            if namespace or text
            else ("The store is empty",)
        )
        show("store", empty_state(*nothing))
        return
    pager = Pager(f"store-page-{namespace!a}-{text!a}", page.total, PAGE)
    if pager.rows.start:
        page = store_page(source, elsewhere, namespace, text.strip(), pager.rows.start)
    show(
        "store",
        namespaces(page, namespace),
        table(["Namespace", "Key", "Value", "Updated (UTC)"], map(item_row, page.items)),
    )
    pager.control()


draw()
