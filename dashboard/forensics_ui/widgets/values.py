"""A stored value for reading: nested, cut to a budget, and never a wall of JSON."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from forensics.values import TYPE, Message, Typed, Unreadable, compact, message_text, shorten, to_json, tool_calls
from forensics.wording import count
from forensics_ui.charts.colours import colour_of
from forensics_ui.markup import Child, Element, el, folded, muted, pill

_DEEPEST = 8
_UNFOLDED = 12_000  # characters behind "more"
_ITEM_COST = 30  # so that many tiny items use up a budget too


@dataclass
class Budget:
    """How much may be sent to the browser. Drawing a value spends it."""

    characters: int = 16_000
    items: int = 12  # of each list; a mapping gets twice as many
    text: int = 400  # characters of each string that show at once


def field_name(key: str) -> Element:
    return el("span.mono", el("span.dot", style=f"background: {colour_of(key)}"), shorten(key, 80))


def value_view(value: Any, budget: Budget, depth: int = 0) -> Child:
    budget.characters -= _ITEM_COST
    if isinstance(value, Unreadable):
        return el("span", pill(str(value[TYPE]), "violet"), " ", muted(str(value.get("reason", ""))))
    if value is None:
        return pill("None", "orange")
    if isinstance(value, str | list | dict) and not value:
        return pill("empty " + ("text" if isinstance(value, str) else "list" if isinstance(value, list) else "object"))
    if isinstance(value, str):
        return text_view(value, budget)
    if isinstance(value, bytes | bytearray):
        return pill(f"binary, {count(len(value), 'byte')}")
    if not isinstance(value, list | dict):
        return el("span.mono", shorten(compact(to_json(value)), 200))
    if depth >= _DEEPEST or budget.characters <= 0:
        return muted(f"{count(len(value), 'item')}, not shown")
    if isinstance(value, Message):
        return _message(value, budget)
    if isinstance(value, Typed):
        fields = {key: item for key, item in value.items() if key != TYPE}
        inner = fields["value"] if fields.keys() == {"value"} else fields
        return el("", el("span.muted.mono", shorten(value.name, 80)), " ", value_view(inner, budget, depth + 1))
    return _entries(value, budget, depth)


def text_view(text: str, budget: Budget) -> Child:
    """A long text keeps both ends, and unfolds to more while the budget lasts."""
    limit = budget.text if budget.characters > 0 else 80
    if len(text) <= limit * 1.2:
        budget.characters -= len(text)
        return el("span.text", text)
    shown, more = _ends(text, limit), min(_UNFOLDED, budget.characters)
    budget.characters -= limit
    if more < 2 * limit:
        return el("", el("span.text", shown), el(".muted.small", f"Cut from {len(text):,} characters."))
    budget.characters -= min(len(text), more) // 2
    summary = f"All {len(text):,} characters" if len(text) <= more else f"{more:,} of {len(text):,} characters"
    return el("", el("span.text", shown), folded(summary, el("pre", _ends(text, more))))


def _ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit * 3 // 4]} … {text[-(limit // 4) :]}"


def call_text(call: dict[str, Any], limit: int = 300) -> str:
    arguments = call.get("args")
    if not isinstance(arguments, dict):
        return shorten(f"{call.get('name')}({compact(arguments)})", limit)
    listed = (
        f"{name}={compact(shorten(item, limit) if isinstance(item, str) else item)}"
        for name, item in islice(arguments.items(), 20)
    )
    return shorten(f"{call.get('name')}({', '.join(listed)})", limit)


def _message(message: Message, budget: Budget) -> Child:
    text, calls = message_text(message), tool_calls(message)
    speaker = str(message["type"]) + (f" {message.get('name')}" if message["type"] == "tool" else "")
    budget.characters -= 150 * len(calls[: budget.items])
    return el(
        "",
        pill(shorten(speaker.removesuffix(" None"), 40), "red" if message.get("status") == "error" else "gray"),
        " ",
        text_view(text, budget) if text else None if calls else muted("no text"),
        (
            el(".mono" if text or n else "span.mono", f"→ {call_text(call)}")
            for n, call in enumerate(calls[: budget.items])
        ),
        muted(f"and {count(len(calls) - budget.items, 'more call')}") if calls[budget.items :] else None,
    )


def _on_one_line(item: Any) -> Element | None:
    """A small flat record, so that a list of them reads like a table."""
    if type(item) is not dict or not 0 < len(item) <= 5:
        return None
    if not all(
        isinstance(part, int | float) or (isinstance(part, str) and 0 < len(part) <= 40) for part in item.values()
    ):
        return None
    parts = ((shorten(str(name), 40), part if isinstance(part, str) else compact(part)) for name, part in item.items())
    return el(".row", (el("span", el("span.muted.mono", name), f" {part}") for name, part in parts))


def _entries(value: list[Any] | dict[Any, Any], budget: Budget, depth: int) -> Child:
    entries: list[tuple[Any, Any]]
    if isinstance(value, dict):
        entries = list(islice(value.items(), 2 * budget.items))
        head = len(entries)
    else:  # the end of a list is where the news is
        head = min(len(value), budget.items // 4)
        places = [*range(head), *range(max(head, len(value) - budget.items + head), len(value))]
        entries = [(place, value[place]) for place in places]
    rows: list[list[Child]] = []
    for name, item in entries:
        nested = isinstance(item, list | dict) and bool(item) and not isinstance(item, Message | Unreadable)
        nested = nested and not (isinstance(item, Typed) and not isinstance(item.get("value", []), list | dict))
        if isinstance(value, list) and (record := _on_one_line(item)):
            budget.characters -= 200
            shown = record
        else:
            shown = el(".nested" if nested else "", value_view(item, budget, depth + 1))
        rows.append([el("span.name", shorten(str(name), 80)), shown])
        if budget.characters < -20_000:
            break
    if left_out := len(value) - len(rows):
        rows.insert(head, [el(".whole.muted.small", f"… {count(left_out, 'more item')}")])
    return el(".pairs", rows)
