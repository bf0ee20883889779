"""A stored value for reading: nested, cut to a budget, and never a wall of JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from forensics.core.model import START
from forensics.core.omissions import full_length
from forensics.core.values import TYPE, Message, Typed, Unreadable, compact, message_text, shorten, to_json, tool_calls
from forensics.core.wording import count
from forensics_ui.charts.colours import colour_of
from forensics_ui.markup import Child, Element, el, folded, muted, pill

_DEEPEST = 8
_UNFOLDED = 12_000  # characters behind "more"
_ENDS_OF_A_FILE = 4000  # characters; an abridged history holds at least these
_ITEM_COST = 30  # so that many tiny items use up a budget too
_CALL_COST, _RECORD_COST = 150, 200
_OVERDRAFT = 20_000  # a spent budget still draws entries in short, up to this many characters


@dataclass
class Budget:
    """How much may be sent to the browser. Drawing a value spends it."""

    characters: int = 16_000
    items: int = 12  # of each list; a mapping gets twice as many
    text: int = 400  # characters of each string that show at once


def field_dot(key: str) -> Element:
    return el("span.dot", style=f"background: {colour_of(key)}")


def field_name(key: str) -> Element:
    return el("span.mono", field_dot(key), shorten(key, 80))


def node_name(node: str) -> Child:
    """Draw a node's name as code, so that a node called `model` does not read as a language model."""
    return "the caller" if node in (START, "caller") else el("code", shorten(node, 60))


def node_names(nodes: Iterable[str], most: int = 6) -> Child:
    unique = list(dict.fromkeys(nodes))
    shown = [[", " if position else None, node_name(node)] for position, node in enumerate(unique[:most])]
    return [shown, f" and {len(unique) - most:,} more" if unique[most:] else None]


def value_view(value: Any, budget: Budget, depth: int = 0) -> Child:
    budget.characters -= _ITEM_COST
    if isinstance(value, Unreadable):
        return el("span", pill(str(value[TYPE]), "violet"), " ", muted(str(value.get("reason", ""))))
    if not isinstance(value, list | dict):
        return _scalar(value, budget)
    if not value:
        return pill("empty list" if isinstance(value, list) else "empty object")
    if depth >= _DEEPEST or budget.characters <= 0:
        return muted(f"{count(len(value), 'item')}, not shown")
    if isinstance(value, Message):
        return _message(value, budget)
    if isinstance(value, Typed):
        return _object(value, budget, depth)
    return _entries(value, budget, depth)


def _scalar(value: Any, budget: Budget) -> Child:
    if value is None:
        return pill("None", "orange")
    if isinstance(value, str):
        return text_view(value, budget) if value else pill("empty text")
    if isinstance(value, bytes | bytearray):
        return pill(f"binary, {count(full_length(value), 'byte')}")
    return el("span.mono", shorten(compact(to_json(value)), 200))


def _object(value: Typed, budget: Budget, depth: int) -> Child:
    fields = {key: item for key, item in value.items() if key != TYPE}
    inner = fields["value"] if fields.keys() == {"value"} else fields
    return el("", el("span.muted.mono", shorten(value.name, 80)), " ", value_view(inner, budget, depth + 1))


def text_view(text: str, budget: Budget) -> Child:
    """A long text keeps both ends, and unfolds to more while the budget lasts."""
    limit = budget.text if budget.characters > 0 else 80
    if len(text) <= limit * 1.2:
        budget.characters -= len(text)
        return el("span.text", text)
    shown, length = _ends(text, limit), full_length(text)
    more = min(_UNFOLDED if length == len(text) else _ENDS_OF_A_FILE, budget.characters)
    budget.characters -= limit
    if more < 2 * limit:
        return el("", el("span.text", shown), el(".muted.small", f"Cut from {length:,} characters."))
    budget.characters -= min(len(text), more) // 2
    summary = f"All {length:,} characters" if length <= more else f"{more:,} of {length:,} characters"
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
    speaker = str(message["type"])
    if speaker == "tool" and message.get("name") is not None:
        speaker += f" {message['name']}"
    shown = calls[: budget.items]
    budget.characters -= _CALL_COST * len(shown)
    parts: list[Child] = [pill(shorten(speaker, 40), "red" if message.get("status") == "error" else "gray"), " "]
    if text:
        parts.append(text_view(text, budget))
    elif not calls:
        parts.append(muted("no text"))
    for position, call in enumerate(shown):
        beside_speaker = position == 0 and not text
        parts.append(el("span.mono" if beside_speaker else ".mono", f"→ {call_text(call)}"))
    if len(calls) > len(shown):
        parts.append(muted(f"and {count(len(calls) - len(shown), 'more call')}"))
    return el("", parts)


def _is_small_record(item: Any) -> bool:
    def is_short(part: Any) -> bool:
        return isinstance(part, int | float) or (isinstance(part, str) and 0 < len(part) <= 40)

    return type(item) is dict and 0 < len(item) <= 5 and all(map(is_short, item.values()))


def _on_one_line(record: dict[Any, Any]) -> Element:
    """Draw a small record on one line, so that a list of them reads like a table."""
    parts = []
    for name, part in record.items():
        text = part if isinstance(part, str) else compact(part)
        parts.append(el("span", el("span.muted.mono", shorten(str(name), 40)), f" {text}"))
    return el(".row", parts)


def _is_nested(item: Any) -> bool:
    """Whether it is drawn as rows of its own, below its name."""
    if isinstance(item, Message | Unreadable):
        return False
    if isinstance(item, Typed) and "value" in item:
        return isinstance(item["value"], list | dict)
    return isinstance(item, list | dict) and bool(item)


def _chosen_entries(value: list[Any] | dict[Any, Any], most: int) -> tuple[list[tuple[Any, Any]], int]:
    """The entries to draw, and how many of them come before those left out."""
    if isinstance(value, dict):
        entries = list(islice(value.items(), 2 * most))
        return entries, len(entries)
    head = min(len(value), most // 4)  # the end of a list is where the news is
    tail_start = max(head, len(value) - (most - head))
    return [(place, value[place]) for place in (*range(head), *range(tail_start, len(value)))], head


def _entries(value: list[Any] | dict[Any, Any], budget: Budget, depth: int) -> Child:
    entries, head = _chosen_entries(value, budget.items)
    rows: list[list[Child]] = []
    for name, item in entries:
        if isinstance(value, list) and _is_small_record(item):
            budget.characters -= _RECORD_COST
            shown = _on_one_line(item)
        else:
            shown = el(".nested" if _is_nested(item) else "", value_view(item, budget, depth + 1))
        rows.append([el("span.name", shorten(str(name), 80)), shown])
        if budget.characters < -_OVERDRAFT:
            break
    if left_out := len(value) - len(rows):
        rows.insert(head, [el(".whole.muted.small", f"… {count(left_out, 'more item')}")])
    return el(".pairs", rows)
