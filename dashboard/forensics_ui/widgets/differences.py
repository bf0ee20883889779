"""How one run differs from another. A verdict, an impact and an edit all show it in this way."""

from collections.abc import Sequence

from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT
from forensics_ui.markup import Child, Element, bullets, el, folded, muted, pill, prose
from forensics_ui.widgets.changes import old_and_new
from forensics_ui.widgets.values import Budget, field_dot, node_name

_MOST = 25
_REASONS = {
    None: ("unexplained", "red", "Nothing explains it, so the fix cannot be confirmed."),
    "unvouched": ("unvouched", "orange", "The old code had failed by then, so there is nothing to compare it with."),
    "restored": ("restored", "green", "The old code was given this value, and lost it."),
    "repair": ("repair", "green", "It is on the fault's key or node, and is what this kind of fault needs."),
    "follows": ("follows", "gray", "Unchanged code got input that is already explained."),
    "noise": ("noise", "gray", "It also differs between the recording and the old code."),
    "stated": ("stated", "blue", "You named it under Expect or Accept."),
}


def differences_view(differences: Sequence[Difference], *, with_reasons: bool = False) -> Child:
    more = muted(f"And {count(len(differences) - _MOST, 'more difference')}.") if differences[_MOST:] else None
    return [[_difference(one, with_reasons) for one in differences[:_MOST]], more]


def judged_differences(differences: Sequence[Difference]) -> Child:
    """Those that need a reader come first, and the explained ones are folded."""
    unexplained, unvouched = ([one for one in differences if one.reason == reason] for reason in (None, "unvouched"))
    explained = [one for one in differences if one.reason not in (None, "unvouched")]
    parts: list[Child] = []
    if unexplained:
        title = el("h2", f"{count(len(unexplained), 'difference')} that nothing explains")
        parts += [title, differences_view(unexplained, with_reasons=True)]
    if unvouched:
        title = el("h2", f"{count(len(unvouched), 'new value')} for you to check")
        parts += [title, el("p.muted.small", _REASONS["unvouched"][2]), differences_view(unvouched, with_reasons=True)]
    if explained:
        listed = el(".stack", differences_view(explained, with_reasons=True))
        parts.append(folded(count(len(explained), "explained difference"), listed))
    return parts


def not_tested_view(sentences: Sequence[str], title: str = "Not tested") -> Child:
    if not sentences:
        return None
    more = folded(f"{len(sentences) - 4:,} more", bullets(sentences[4:200])) if sentences[4:] else None
    return el(".box.small", el("h3", title), bullets(sentences[:4]), more)


def _difference(one: Difference, with_reason: bool) -> Element:
    is_value = one.kind in ("write", "state")
    name = el("strong.mono", field_dot(one.path.partition(".")[0]) if is_value else None, shorten(one.path, 120))
    where = muted(["by ", node_name(one.node), ", "] if one.node else None, f"turn {one.turn}")
    head = el(".row", name, pill(*_REASONS[one.reason]) if with_reason else None, el("span.end.small", where))
    if one.kind in ("task", "error", "route"):
        return el(".change", head, el(".plain", prose(f"{one.sentence(300)}.")))
    sides = {tone: value for tone, value in (("red", one.before), ("green", one.after)) if value != ABSENT}
    return el(".change", head, old_and_new(sides, Budget(4000, items=6)))
