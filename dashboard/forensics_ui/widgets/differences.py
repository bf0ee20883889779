"""How one run differs from another. A review, an impact and an edit all show it in this way."""

from collections.abc import Sequence

from forensics.core.model import START
from forensics.core.values import shorten
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT
from forensics.verdict.review import ReviewItem
from forensics.verdict.sentences import in_full, request_diff
from forensics_ui.markup import Child, Element, bullets, el, folded, muted, pill, prose
from forensics_ui.widgets.changes import old_and_new
from forensics_ui.widgets.values import Budget, field_dot, node_name

_MOST, _MOST_DIFF_LINES = 25, 60
_WITH_VALUES = ("write", "state", "send", "question", "store", "file")
_LABELS = {
    "restored": pill("the value that was lost", "green", "The old code was sent this value, or returned it."),
    "stated": pill("stated", "blue", "You named it under Expect, Accept or Input."),
}


def differences_view(differences: Sequence[Difference]) -> Child:
    """The first few with both values, and the rest as sentences."""
    rest = [in_full(one) for one in differences[_MOST:]]
    return [map(_difference, differences[:_MOST]), folded(f"{len(rest):,} more", bullets(rest)) if rest else None]


def review_view(items: Sequence[ReviewItem], *, names_threads: bool = False) -> Child:
    return [_difference(item.difference, _folded(item, names_threads)) for item in items]


def _folded(item: ReviewItem, names_threads: bool) -> Child:
    threads = f"In {shorten(', '.join(item.threads), 160)}" if names_threads else None
    parts = [
        folded(f"{what}: {len(some):,}", el(".stack", differences_view(some)))
        for what, some in (("More like it", item.repeats), ("What follows from it", item.consequences))
        if some
    ]
    return el(".plain.small", muted(threads) if threads else None, parts) if threads or parts else None


def not_tested_view(sentences: Sequence[str], title: str = "Not tested") -> Child:
    if not sentences:
        return None
    more = folded(f"{len(sentences) - 4:,} more", bullets(sentences[4:200])) if sentences[4:] else None
    return el(".box.small", el("h3", title), bullets(sentences[:4]), more)


def _difference(one: Difference, below: Child = None) -> Element:
    name = el("strong.mono", field_dot(one.key) if one.key else None, shorten(one.path, 120))
    head = el(".row", name, _LABELS.get(one.reason or ""), el("span.end.small", muted(_where(one))))
    return el(".change", head, _values(one), below)


def _where(one: Difference) -> Child:
    if one.is_ending:
        return "as the thread ends"
    by = "from the input" if one.node == START else ["by ", node_name(one.node)] if one.node else None
    return [by, ", " if by else None, f"turn {one.turn}"]


def _values(one: Difference) -> Child:
    if one.kind in _WITH_VALUES:
        sides = {tone: value for tone, value in (("red", one.before), ("green", one.after)) if value != ABSENT}
        return old_and_new(sides, Budget(4000, items=6))
    lines = request_diff(one)
    more = muted(f"And {len(lines) - _MOST_DIFF_LINES:,} more lines.") if lines[_MOST_DIFF_LINES:] else None
    return [el(".plain", prose(in_full(one, 300))), map(_diff_line, lines[:_MOST_DIFF_LINES]), more]


def _diff_line(line: str) -> Element:
    kind = {"-": ".side.red", "+": ".side.green"}.get(line[0], ".side.muted")
    return el(kind, el(".mono.small", shorten(line[2:], 600)))
