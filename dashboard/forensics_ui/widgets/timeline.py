"""A thread's checkpoints in order, with its turns, forks and subgraphs."""

from urllib.parse import quote

from forensics.analysis.presence import dropped_on_entry
from forensics.core.model import START, Checkpoint, History
from forensics.core.times import show_time
from forensics.core.values import as_message, message_text, shorten
from forensics.core.wording import count
from forensics.diagnosis.finding import Occurrence
from forensics_ui import links
from forensics_ui.loaders.lines import was_left_behind
from forensics_ui.markup import Child, Element, el, muted, pill, tone_of

_PAGE = 60  # rows are drawn a page at a time, with half a page on either side


def step_link(checkpoint: Checkpoint, **more: str | None) -> str:
    return links.here(checkpoint=checkpoint.id, against=None, upto=None, **more)


def step_title(checkpoint: Checkpoint) -> str:
    return "input applied" if checkpoint.label == START else shorten(checkpoint.label, 120)


def step_name_view(checkpoint: Checkpoint) -> Child:
    """The same, with the names of nodes set apart from our own words."""
    ran = checkpoint.nodes and checkpoint.label not in (START, "input", "fork", "update_state")
    return el("code", step_title(checkpoint)) if ran else step_title(checkpoint)


def stepper(history: History, selected: Checkpoint) -> Element:
    """The browser works out where `data-move` leads, so that presses that come faster than redraws all count."""
    position, last = history.checkpoints.index(selected), len(history.checkpoints) - 1

    def move(label: str, key: str, by: int) -> Element:
        target = history.checkpoints[min(max(position + by, 0), last)]
        selector = "a.control.spent" if target is selected else "a.control"
        return el(selector, label, el("kbd", key), href=step_link(target), data_move=str(by), aria_keyshortcuts=key)

    latest = el(
        "a.control.spent" if selected is history.latest else "a.control", "Latest", href=step_link(history.latest)
    )
    return el(".controls", move("Previous", "K", -1), move("Next", "J", 1), latest)


def timeline(history: History, selected: Checkpoint, fault: Occurrence | None) -> Element:
    first_bad = fault.place.checkpoint_id if fault and fault.place else None
    everything, current = history.checkpoints, set(history.current)
    page = everything.index(selected) // _PAGE
    first, end = max(page * _PAGE - _PAGE // 2, 0), (page + 1) * _PAGE + _PAGE // 2
    rows: list[Child] = []
    stem = links.here(checkpoint=None, against=None, upto=None)  # reading the address for each row is slow
    if first:
        rows.append(el("a.more", f"↑ {count(first, 'earlier checkpoint')}", href=step_link(everything[first - 1])))
    before: Checkpoint | None = None
    for checkpoint in everything[first:end]:
        if not checkpoint.namespace:
            forks = checkpoint.parent is not None and len(history.children(checkpoint.parent)) > 1
            if before is None or forks or checkpoint.turn != before.turn:
                rows.append(_turn(checkpoint, forks=forks, is_current=checkpoint in current))
            before = checkpoint
        href = f"{stem}&checkpoint={quote(checkpoint.id, errors='replace')}"
        marks = _marks(history, checkpoint)
        if fault and checkpoint.id == first_bad:
            marks.insert(0, _fault_mark(fault))
        rows.append(_row(checkpoint, href, marks, is_selected=checkpoint is selected, is_current=checkpoint in current))
    if later := everything[end:]:
        rows.append(el("a.more", f"↓ {count(len(later), 'later checkpoint')}", href=step_link(later[0])))
    return el("nav.scroll", rows, aria_label="Timeline")


def _fault_mark(fault: Occurrence) -> Element:
    return pill("noted here" if fault.severity == "note" else "first bad step", tone_of(fault.severity))


def _turn(checkpoint: Checkpoint, *, forks: bool, is_current: bool) -> Element:
    fork = None
    if forks and checkpoint.parent:
        fork = pill(f"{'fork' if is_current else 'abandoned fork'} from step {checkpoint.parent.step}", "violet")
    said = _said(checkpoint)
    return el(".turn.clip", el("strong", f"Turn {checkpoint.turn} "), fork, " ", muted(said), title=said or None)


def _said(checkpoint: Checkpoint) -> str:
    sent = checkpoint.input.get("messages") if isinstance(checkpoint.input, dict) else None
    message = as_message(sent[-1] if isinstance(sent, list) and sent else sent)
    return shorten(message_text(message), 200) if message else ""


def _marks(history: History, checkpoint: Checkpoint) -> list[Element]:
    marks = []
    if checkpoint.problem:
        marks.append(pill("unreadable", "violet"))
    if not checkpoint.namespace:
        marks += [pill(f"dropped {shorten(key, 24)}", "red") for key in list(dropped_on_entry(checkpoint))[:3]]
    eventful = [task for task in checkpoint.tasks if task.error or task.interrupts]
    for task in eventful[:3]:
        name = el("code", shorten(task.name, 20))
        if task.error:
            marks.append(
                el("span.pill.red", "then ", name, " failed")
                if task.failed
                else el("span.pill.orange", name, " recovered")
            )
        elif task.waiting:
            marks.append(
                pill("never answered" if was_left_behind(history, checkpoint) else "waiting for an answer", "orange")
            )
        else:
            marks.append(pill("asked, and went on"))
    return marks


def _row(checkpoint: Checkpoint, href: str, marks: list[Element], *, is_selected: bool, is_current: bool) -> Element:
    selector, inside = "a.step", None
    if checkpoint.namespace:
        selector += ".inner"
        inside = muted(shorten(checkpoint.graph_path.replace("|", " › "), 60), " › ")
    if not is_current:
        selector += ".aside"
    wrote = ", ".join(dict.fromkeys(write.key for task in checkpoint.writers for write in task.writes))
    return el(
        selector,
        el("span.number", "?" if checkpoint.step is None else str(checkpoint.step)),
        el(".clip", inside, step_name_view(checkpoint), el("span.muted.small", "  ", shorten(wrote, 120))),
        el(".row", marks) if marks else None,
        href=href,
        data_checkpoint=checkpoint.id,
        title=f"{step_title(checkpoint)}, {show_time(checkpoint.created_at)} UTC",
        aria_current="step" if is_selected else None,
    )
