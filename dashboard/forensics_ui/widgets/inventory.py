"""What a graph's code does with state, and whether the paused threads would survive it."""

from pathlib import Path

from forensics.core.wording import count
from forensics.scan.inventory import Inventory
from forensics_ui import links
from forensics_ui.markup import Child, bullets, el, folded, link, notice, notices, pill, prose, table
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.values import field_name, node_names

_MOST_ROWS = 200


def inventory_view(found: Inventory) -> None:
    keys = (
        [field_name(key.key), key.graph or "top level", el("span.mono", key.type), el(".row", map(pill, key.traits()))]
        for key in found.keys
    )
    header = ["Code", "Kind", "What it does", "Key", "Scope", "Where"]
    accesses = [[a.code, a.kind, a.action, a.key, a.scope, a.where] for a in found.accesses]
    rows = (
        [el("code", code), kind, action, el("code", key), *rest]
        for code, kind, action, key, *rest in accesses[:_MOST_ROWS]
    )
    show(
        "inventory",
        el("h2", "Will paused threads survive ", el("code", Path(found.file).name), "?"),
        _survival(found),
        notices(found.remarks, "blue"),
        el("h2", "Declared keys"),
        table(["Key", "Graph", "Type", ""], keys),
        el("h2", "Who reads and writes them"),
        table(header, rows),
        el("p.muted", f"The CSV has all {len(accesses):,}.") if len(accesses) > _MOST_ROWS else None,
        _unknowns(found),
    )
    download_table("inventory", header, lambda: accesses)


def _unknowns(found: Inventory) -> Child:
    if not found.unknown:
        return None
    listed = bullets(found.unknown[:_MOST_ROWS])
    return folded(f"{len(found.unknown):,} could not be read without running the code", listed)


def _survival(found: Inventory) -> Child:
    paused = found.paused or []
    harmed = [thread for thread in paused if thread.risks]
    if not paused:
        return notice("No thread of this graph is paused.", "green")
    if not harmed:
        return notice(
            f"Yes. {count(len(paused), 'thread')} paused, and it has every top-level node and key needed.", "green"
        )
    rows = (
        [link(links.to("thread", thread=one.thread_id), one.thread_id), node_names(one.at), prose(" ".join(one.risks))]
        for one in harmed[:_MOST_ROWS]
    )
    verdict = notice(f"No. {len(harmed):,} of {count(len(paused), 'paused thread')} would not survive it.", "red")
    return [verdict, table(["Thread", "Paused at", "Why"], rows)]
