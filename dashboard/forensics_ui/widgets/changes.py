"""The diff widget. Recorded steps and replayed runs are both shown with it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from forensics.analysis.blame import in_words
from forensics.analysis.diff import Change, Diff, text_edits
from forensics.analysis.encoded import is_base64
from forensics.core.model import Checkpoint, Task
from forensics.core.omissions import full_length, omitted_from
from forensics.core.paths import path_text
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics_ui.markup import Child, Element, el, muted, notice, pill, prose
from forensics_ui.widgets.values import Budget, field_dot, field_name, node_name, node_names, text_view, value_view

_LONG_TEXT = 120
_MOST_EDITS, _MOST_TASKS = 12, 10
INFERRED = "Not stored in this checkpoint. It was rebuilt from the writes before it."


def inferred_mark() -> Element:
    return pill("rebuilt from writes", "violet", INFERRED)


def changes_view(diff: Diff, dropped: dict[str, Any], *, most: int = 60, leading: Sequence[str] = ()) -> list[Child]:
    """Draw the keys that the graph `dropped` from the caller's input, and then at most `most` changes.

    Changes to the `leading` keys come first, in that order.
    """
    total = Budget(characters=120_000)
    parts: list[Child] = [notice(diff.notice, "orange") if diff.notice else None]
    for key, value in list(dropped.items())[:most]:
        head = _head(key, key, "dropped on entry", muted("by the graph"))
        parts.append(el(".change", head, el(".side.red", el("", value_view(value, Budget(3000))))))
    if len(diff.changes) > most:
        parts.append(muted(f"The newest {most} of {len(diff.changes):,} changes."))
    shown = _fair_share(diff.changes, most, leading)
    in_one_step = diff.before is diff.after.parent
    for change in shown:
        budget = Budget(characters=min(total.characters, 14_000))
        allowed = budget.characters
        parts.append(_change(change, budget, in_one_step=in_one_step))
        total.characters -= allowed - budget.characters
    if not diff.changes and not diff.notice:
        parts.append(el("p.muted", "No change to the state."))
    return parts


def _fair_share(changes: list[Change], most: int, leading: Sequence[str]) -> list[Change]:
    """Choose the newest changes of each key, so that one busy key does not crowd out the rest. Messages go last."""

    def age(position: int) -> tuple[int, int]:
        return max((author.step or 0 for author in changes[position].authors), default=0), position

    seen: Counter[Any] = Counter()
    nth_of_its_key = {}
    for position in sorted(range(len(changes)), key=age, reverse=True):
        seen[changes[position].path[0]] += 1
        nth_of_its_key[position] = seen[changes[position].path[0]]
    kept = sorted(nth_of_its_key, key=nth_of_its_key.__getitem__)[:most]

    def rank(position: int) -> tuple[int, bool, int]:
        key = changes[position].path[0]
        return leading.index(key) if key in leading else len(leading), key == "messages", position

    return [changes[position] for position in sorted(kept, key=rank)]


def _head(key: str, path: str, kind: str, *more: Child) -> Element:
    name = el("strong.mono", field_dot(key), shorten(path, 160))
    return el(".row", name, pill(kind), el("span.end.small", *more))


def _change(change: Change, budget: Budget, *, in_one_step: bool) -> Element:
    by: Child = prose(in_words(change.authors))
    if in_one_step:
        by = ["by ", node_names(change.nodes)] if change.nodes else "no stored write"
    head = _head(
        str(change.path[0]),
        path_text(change.path),
        change.kind,
        muted(by),
        [" ", inferred_mark()] if change.inferred else None,
    )
    old, new = change.before, change.after
    if change.kind == "moved":
        return el(".change", head, el(".plain", f"From position {old} to {new}."))
    sides = {"added": {"green": new}, "removed": {"red": old}, "changed": {"red": old, "green": new}}
    return el(".change", head, old_and_new(sides[change.kind], budget))


def old_and_new(sides: dict[str, Any], budget: Budget) -> list[Child]:
    """The old value under `red` and the new under `green`, if there is one. Two long texts show as their edits."""
    old, new = sides.get("red"), sides.get("green")
    if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _LONG_TEXT:
        # The edits between two files say nothing, and would show the marks of those that were shortened.
        if not (is_base64(old) and is_base64(new)) and omitted_from(old) == omitted_from(new):
            return _edits(old, new)
    return [el(f".side.{tone}", el("", value_view(value, budget))) for tone, value in sides.items()]


def _edits(old: str, new: str) -> list[Child]:
    edits = text_edits(old, new)
    rows: list[Child] = []
    for edit in edits[:_MOST_EDITS]:
        starts_earlier = edit.offset > len(edit.lead)
        goes_on = edit.offset + len(edit.removed) + len(edit.trail) < len(old)
        row = el(
            ".plain",
            el("span.muted.small", f"at {full_length(old[: edit.offset]):,}  "),
            f"…{edit.lead}" if starts_earlier else edit.lead,
            el("del.red", shorten(edit.removed, 400)) if edit.removed else None,
            el("ins.green", shorten(edit.added, 400)) if edit.added else None,
            f"{edit.trail}…" if goes_on else edit.trail,
        )
        rows.append(row)
    more = f"{count(len(edits) - _MOST_EDITS, 'more edit')} not shown. " if len(edits) > _MOST_EDITS else ""
    return [*rows, el(".plain.muted.small", f"{more}From {full_length(old):,} to {full_length(new):,} characters.")]


def pending_writes_view(end: Checkpoint) -> list[Child]:
    """Writes that no checkpoint took in, as when a sibling task failed or two of them clashed."""
    if end.source == "input":
        return []
    writes = [(task, write) for task in end.tasks for write in task.writes]
    return [
        el(
            ".change",
            el(
                ".row",
                field_name(write.key),
                pill("pending write", "orange"),
                el("span.end.muted", "by ", node_name(task.name)),
            ),
            el(".plain", value_view(write.value, Budget(4000))),
        )
        for task, write in writes[:20]
    ]


def events_view(checkpoint: Checkpoint, *, left_behind: bool = False) -> list[Child]:
    """What happened to the tasks that started from a checkpoint: errors, questions and answers."""
    parts: list[Child] = []
    eventful = [task for task in checkpoint.tasks if task.error or task.interrupts]
    for task in eventful[:_MOST_TASKS]:
        if task.error:
            parts.append(_error_banner(task, task.error))
        if task.interrupts:
            parts.append(_question_banner(task, left_behind=left_behind))
    if len(eventful) > _MOST_TASKS:
        parts.append(muted(f"And {count(len(eventful) - _MOST_TASKS, 'more task')}."))
    return parts


def _error_banner(task: Task, error: str) -> Element:
    tone, outcome = ("orange", " raised this, and recovered") if task.recovered else ("red", " failed")
    title = el("", "Then ", el("code", shorten(task.name, 80)), outcome)
    return el(f".banner.{tone}", title, el(".mono", text_view(error, Budget(text=600))))


def _question_banner(task: Task, *, left_behind: bool) -> Element:
    tone, outcome = "gray", ""
    if task.waiting:
        tone, outcome = "orange", ", and the thread went on with no answer" if left_behind else ", and is waiting"
    asked = [value_view(question, Budget(4000)) for question in task.interrupts[:3]]
    answers = [el("", "Answered: ", value_view(answer, Budget(2000))) for answer in task.answers[-3:]]
    return el(
        f".banner.{tone}", el("", "Then ", el("code", shorten(task.name, 80)), f" asked{outcome}"), asked, answers
    )
