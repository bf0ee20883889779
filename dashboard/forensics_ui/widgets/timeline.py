"""A thread's checkpoints in order, with its turns, forks and subgraphs."""

from collections.abc import Iterator
from urllib.parse import quote

from forensics.analysis.outline import Outline
from forensics.analysis.presence import dropped_on_entry
from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.times import show_time
from forensics.core.values import as_message, message_text, preview, shorten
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


def step_title_view(checkpoint: Checkpoint) -> Child:
    """The step's title, with the names of nodes set apart from our own words."""
    ran = checkpoint.nodes and checkpoint.label not in (START, "input", "fork", "update_state")
    return el("code", step_title(checkpoint)) if ran else step_title(checkpoint)


def stepper(history: History, outline: Outline, selected: Checkpoint) -> Element:
    """The browser works out where `data-move` leads, so that presses that come faster than redraws all count."""
    position, last = outline.checkpoints.index(selected), len(outline.checkpoints) - 1

    def control(target: Checkpoint, *label: Child, **attributes: str) -> Element:
        selector = "a.control.spent" if target is selected else "a.control"
        return el(selector, *label, href=step_link(target), **attributes)

    def move(label: str, key: str, by: int) -> Element:
        target = outline.checkpoints[min(max(position + by, 0), last)]
        return control(target, label, el("kbd", key), data_move=str(by), aria_keyshortcuts=key)

    return el(".controls", move("Previous", "K", -1), move("Next", "J", 1), control(history.latest, "Latest"))


def timeline(history: History, outline: Outline, selected: Checkpoint, fault: Occurrence | None) -> Element:
    everything = outline.checkpoints
    page = everything.index(selected) // _PAGE
    first, end = max(page * _PAGE - _PAGE // 2, 0), (page + 1) * _PAGE + _PAGE // 2
    rows = list(_rows(history, outline, everything[first:end], selected, fault))
    if first:
        rows.insert(0, el("a.more", f"↑ {count(first, 'earlier checkpoint')}", href=step_link(everything[first - 1])))
    if later := everything[end:]:
        rows.append(el("a.more", f"↓ {count(len(later), 'later checkpoint')}", href=step_link(later[0])))
    return el("nav.scroll", rows, aria_label="Timeline")


def _rows(
    history: History, outline: Outline, shown: list[Checkpoint], selected: Checkpoint, fault: Occurrence | None
) -> Iterator[Element]:
    stem = links.here(checkpoint=None, against=None, upto=None)  # reading the address for each row is slow
    current, turn = set(history.current), None
    for checkpoint in shown:
        if not checkpoint.namespace:
            fork = _fork_mark(history, outline, checkpoint)
            if fork or checkpoint.turn != turn:
                yield _heading(".turn", f"Turn {checkpoint.turn} ", fork, _said(checkpoint))
            turn = checkpoint.turn
        elif checkpoint.source == "input" and "#" in outline.run_name(checkpoint):
            yield _heading(".turn.inner", shorten(outline.run_name(checkpoint), 60), None, preview(checkpoint.input))
        marks = [*_fault_mark(checkpoint, fault), *_marks(history, checkpoint)]
        yield el(
            _row_selector(checkpoint, is_current=checkpoint in current),
            _row_cells(checkpoint, outline.run_name(checkpoint), marks),
            href=f"{stem}&checkpoint={quote(checkpoint.id, errors='replace')}",
            data_checkpoint=checkpoint.id,
            title=f"{step_title(checkpoint)}, {show_time(checkpoint.created_at)} UTC",
            aria_current="step" if checkpoint is selected else None,
        )


def _heading(selector: str, title: str, mark: Child, about: str) -> Element:
    return el(f"{selector}.clip", el("strong", title), mark, " ", muted(about), title=about or None)


def _fork_mark(history: History, outline: Outline, checkpoint: Checkpoint) -> Element | None:
    parent = checkpoint.parent
    if parent is None or len(history.children(parent)) < 2:
        return None
    name = (outline.fork_name(checkpoint) or "fork").removeprefix("the ")
    return pill(f"{name} from step {parent.step}", "violet")


def _said(checkpoint: Checkpoint) -> str:
    sent = checkpoint.input.get("messages") if isinstance(checkpoint.input, dict) else None
    message = as_message(sent[-1] if isinstance(sent, list) and sent else sent)
    return shorten(message_text(message), 200) if message else ""


def _fault_mark(checkpoint: Checkpoint, fault: Occurrence | None) -> Iterator[Element]:
    if fault and fault.place and fault.place.checkpoint_id == checkpoint.id:
        yield pill("noted here" if fault.severity == "note" else "first bad step", tone_of(fault.severity))


def _marks(history: History, checkpoint: Checkpoint) -> Iterator[Element]:
    if checkpoint.problem:
        yield pill("unreadable", "violet")
    if not checkpoint.namespace:
        yield from (pill(f"dropped {shorten(key, 24)}", "red") for key in list(dropped_on_entry(checkpoint))[:3])
    eventful = [task for task in checkpoint.tasks if task.error or task.interrupts]
    for task in eventful[:3]:
        yield _task_mark(task, left_behind=was_left_behind(history, checkpoint))


def _task_mark(task: Task, *, left_behind: bool) -> Element:
    name = el("code", shorten(task.name, 20))
    if task.failed:
        return el("span.pill.red", "then ", name, " failed")
    if task.error:
        return el("span.pill.orange", name, " recovered")
    if task.waiting:
        return pill("never answered" if left_behind else "waiting for an answer", "orange")
    return pill("asked, and went on")


def _row_selector(checkpoint: Checkpoint, *, is_current: bool) -> str:
    return "a.step" + (".inner" if checkpoint.namespace else "") + ("" if is_current else ".aside")


def _row_cells(checkpoint: Checkpoint, run_name: str, marks: list[Element]) -> Child:
    inside = muted(shorten(run_name, 60), " › ") if run_name else None
    wrote = ", ".join(dict.fromkeys(write.key for task in checkpoint.writers for write in task.writes))
    return [
        el("span.number", "?" if checkpoint.step is None else str(checkpoint.step)),
        el(".clip", inside, step_title_view(checkpoint), el("span.muted.small", "  ", shorten(wrote, 120))),
        el(".row", marks) if marks else None,
    ]
