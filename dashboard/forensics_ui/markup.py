"""A small element tree. The browser builds it node by node, so a string in it is only ever text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from forensics.core.values import shorten
from forensics_ui.controls import with_controls

Element: TypeAlias = dict[str, Any]
Child: TypeAlias = "Element | str | Iterable[Child] | None"

LONGEST_TEXT = 20_000  # characters in one text node; megabytes would freeze the tab
# These would reorder or hide the text around them, or could not be sent.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def el(selector: str, *children: Child, **attributes: str | None) -> Element:
    """`el("span.pill.red", "failed")`. The selector is always ours; stored text goes in children or `title`."""
    tag, *classes = selector.split(".")
    given = {name.replace("_", "-"): printable(value) for name, value in attributes.items() if value is not None}
    return {"tag": tag or "div", "class": " ".join(classes), "attributes": given, "children": flatten(children)}


def flatten(children: Iterable[Child]) -> list[Element | str]:
    flat: list[Element | str] = []
    for child in children:
        if isinstance(child, str):
            if child:
                flat.append(printable(child if len(child) <= LONGEST_TEXT else shorten(child, LONGEST_TEXT)))
        elif isinstance(child, dict):
            flat.append(child)
        elif child is not None:
            flat += flatten(child)
    return flat


def prose(sentence: str) -> list[Child]:
    """One of the library's sentences, which put the user's own names in backticks."""
    parts = re.split(r"`([^`\n]+)`", with_controls(sentence))
    return [el("code", part) if position % 2 else part for position, part in enumerate(parts)]


_TONES = {
    "red": ("error", "failed", "still-failing", "removed", "dropped on entry", "vanished", "undecodable", "broke"),
    "orange": ("warning", "waiting", "unfinished", "not-reproduced", "inconclusive", "emptied", "set to None"),
    "green": ("confirmed", "passes", "added", "set", "healthy"),
    "blue": ("note", "changed", "moved", "needs-review"),
}


def tone_of(word: str) -> str:
    return next((tone for tone, words in _TONES.items() if word in words), "gray")


def pill(word: str, tone: str | None = None, title: str | None = None) -> Element:
    return el(f"span.pill.{tone or tone_of(word)}", word, title=title)


def muted(*children: Child) -> Element:
    return el("span.muted", *children)


def link(href: str, *children: Child) -> Element:
    return el("a", *children, href=href)


def notice(sentence: str, tone: str = "blue") -> Element:
    return el(f".notice.{tone}", prose(sentence))


def notices(sentences: Iterable[str], tone: str = "orange") -> list[Element]:
    return [notice(sentence, tone) for sentence in dict.fromkeys(sentences)]


def bullets(sentences: Iterable[str]) -> Element:
    return el("ul", (el("li", prose(sentence)) for sentence in sentences))


def heading(title: Child, *below: Child) -> Element:
    return el("header", el("h1", title), el("p.muted", *below) if below else None)


def empty_state(title: str, *advice: Child) -> Element:
    return el(".empty", el("strong", title), el("p.muted", *advice))


def folded(summary: Child, *body: Child, is_open: bool = False) -> Element:
    return el("details", el("summary", summary), *body, open="" if is_open else None)


def table(header: Sequence[str], rows: Iterable[Sequence[Child]], *, numeric: Sequence[int] = ()) -> Element:
    """A click anywhere in a row follows its first link."""

    def cells(tag: str, row: Sequence[Child]) -> Element:
        return el("tr", (el(f"{tag}.number" if n in numeric else tag, cell) for n, cell in enumerate(row)))

    return el(".wide", el("table", el("thead", cells("th", header)), el("tbody", (cells("td", row) for row in rows))))
