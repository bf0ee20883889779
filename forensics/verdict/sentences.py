"""Puts a difference into words, with both values."""

import difflib
from itertools import zip_longest
from typing import Any

from forensics.analysis.diff import diff_values, text_edits
from forensics.core.model import START
from forensics.core.paths import path_text
from forensics.core.values import Message, compact, message_text, preview, shorten, tool_calls
from forensics.core.wording import count
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT

# For each kind: the sentence when it is new, when it is gone, and when it is otherwise.
_SENTENCES = {
    "write": (
        "{node} now writes {new} to `{path}`",
        "{node} no longer writes {old} to `{path}`",
        "{node} writes {new} to `{path}`, where it wrote {old}",
    ),
    "state": (
        "`{path}` now holds {new}",
        "`{path}` no longer holds {old}",
        "`{path}` holds {new}, where it held {old}",
    ),
    "ending": (
        "the thread ends with a new `{path}`: {new}",
        "the thread ends without `{path}`, which was {old}",
        "the thread ends with `{path}` as {new}, where it was {old}",
    ),
    "input": (
        "the graph now takes `{path}` from its input: {new}",
        "the graph no longer takes `{path}` from its input: {old}",
        "the graph takes {new} as `{path}` from its input, where it took {old}",
    ),
    "route": (
        "{node} now goes on to {new}",
        "{node} no longer goes on",
        "{node} goes to {new}, where it went to {old}",
    ),
    "send": ("{node} is sent {new}", "{node} is no longer sent {old}", "{node} is sent {new}, where it was sent {old}"),
    "pause": (
        "the graph now pauses {new} {node}",
        "the graph no longer pauses {old} {node}",
        "the graph pauses {new} {node}, where it paused {old} it",
    ),
    "output": ("the caller now gets `{name}` back", "the caller no longer gets `{name}` back", ""),
    "task": ("{node} now runs", "{node} no longer runs", ""),
    "call": ("{node} now calls {new}", "{node} no longer calls {old}", "{node} calls {new}, where it called {old}"),
    "request": (
        "{node} makes a new request to the model",
        "{node} no longer asks the model",
        "{node} sends the model another request",
    ),
    "question": ("{node} now asks {new}", "{node} no longer asks {old}", "{node} asks {new}, where it asked {old}"),
    "store": (
        "{node} now puts {new} in the store",
        "{node} no longer puts {old} in the store",
        "{node} puts {new} in the store, where it put {old}",
    ),
    "file": (
        "`{name}` is now changed: {new}",
        "`{name}` is no longer changed, where it was: {old}",
        "`{name}` is changed by {new}, where it was changed by {old}",
    ),
    "error": ("{node} now raises {new}", "{node} no longer raises {old}", "{node} raises {new}, where it raised {old}"),
    "handled": (
        "{node} fails with {new}, and the error is handled",
        "{node} no longer fails with {old}",
        "{node} fails with {new}, where it failed with {old}",
    ),
}
NOTICES = ("reply", "served", "stop", "resume")  # these hold their whole sentence


def sentence(one: Difference, limit: int = 100) -> str:
    """A clause, to follow "Turn 2,"."""
    if one.kind in NOTICES:
        return str(one.after)
    kind = "ending" if one.is_ending else "input" if (one.kind, one.node) == ("write", START) else one.kind
    is_new, is_gone, is_otherwise = _SENTENCES[kind]
    template = is_new if one.before == ABSENT else is_gone if one.after == ABSENT else is_otherwise
    old, new = contrast(_readable(one.kind, one.before), _readable(one.kind, one.after), limit)
    node = "the graph" if one.node in (None, START) else f"`{one.node}`"
    return template.format(node=node, path=one.path, name=one.path.partition(":")[2], old=old, new=new)


def in_full(one: Difference, limit: int = 100) -> str:
    """A whole sentence."""
    clause = sentence(one, limit)
    is_of_a_turn = not one.is_ending and one.kind not in ("file", "served")
    said = f"Turn {one.turn}, {clause}" if is_of_a_turn else f"{clause[0].upper()}{clause[1:]}"
    return said if said.endswith((".", "?", "!")) else f"{said}."


class _Words(str):
    """Text that is shown as it is, and not as a JSON string."""


def _readable(kind: str, value: Any) -> Any:
    if value == ABSENT:
        return value
    if kind == "route" and isinstance(value, list):
        return _Words(", ".join(f"`{name}`" for name in value) or "the end")
    if kind == "call" and isinstance(value, list):
        return _Words(", ".join(map(_call_text, value)))
    if kind in ("error", "handled", "pause"):
        return _Words("; ".join(value) if isinstance(value, list) else value)
    return value


def _call_text(call: dict[str, Any]) -> str:
    gives = f" and gets {compact(call['gives'])}" if "gives" in call else ""
    return f"{call['name']}({compact(call['args'])}){gives}"


def contrast(before: Any, after: Any, limit: int = 100) -> tuple[str, str]:
    """Both values, on one line each. If they are too long for that, only the parts that differ."""
    if ABSENT in (before, after) or type(before) is not type(after):
        return _show(before, limit), _show(after, limit)
    if isinstance(before, str):
        return _contrast_text(before, after, limit)
    old, new = _show(before, limit), _show(after, limit)
    changes = diff_values(before, after)
    if not changes or not changes[0].path or (old != new and "…" not in old + new):
        return old, new
    first = changes[0]
    if first.kind == "removed" and isinstance(before, list) and len(first.path) == 1:
        return count(len(before), "item"), f"{count(len(after), 'item')}, without {_show(first.before, limit)}"
    then = ABSENT if first.kind == "added" else first.before
    old, new = contrast(then, ABSENT if first.kind == "removed" else first.after, limit)
    more = f" (and {len(changes) - 1:,} more)" if changes[1:] else ""
    return f"{old} at {path_text(first.path)}", f"{new} at {path_text(first.path)}{more}"


def _contrast_text(before: str, after: str, limit: int) -> tuple[str, str]:
    same = next((n for n, (a, b) in enumerate(zip_longest(before, after)) if a != b), 0)
    start = max(0, same - limit // 4) if max(len(before), len(after)) > limit else 0
    old, new = (type(before)("…" * bool(start) + text[start:]) for text in (before, after))
    return _show(old, limit), _show(new, limit)


def _show(value: Any, limit: int) -> str:
    if value == ABSENT:
        return "nothing"
    if isinstance(value, _Words):
        return shorten(" ".join(value.split()), 2 * limit)
    if isinstance(value, list) and 0 < len(value) <= 3 and all(isinstance(item, Message) for item in value):
        return f"[{'; '.join(preview(message, limit) for message in value)}]"
    return preview(value, limit)


def request_diff(one: Difference) -> list[str]:
    """For a request to a model: the lines that differ, each marked `-` or `+`, with a line of context."""
    if one.kind != "request":
        return []
    old, new = _request_lines(one.before), _request_lines(one.after)
    if not old or not new:
        return [f"{'+' if new else '-'} {line}" for line in (new or old)[-3:]]
    lines = []
    for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(1):
        for tag, i1, i2, j1, j2 in group:
            lines += [f"  {line}" for line in old[i1:i2]] if tag == "equal" else _edited(old[i1:i2], new[j1:j2])
    with_text = [line for line in lines if not line.endswith(": ")]
    return with_text if any(line[0] != " " for line in with_text) else lines


def _edited(old: list[str], new: list[str]) -> list[str]:
    """A long line is cut down to its edits, which would otherwise be lost in it."""
    if len(old) == len(new) == 1 and len(old[0]) > 160:
        edits = text_edits(old[0], new[0])
        return [f"{sign} …{e.lead}{text}{e.trail}…" for e in edits for sign, text in (("-", e.removed), ("+", e.added))]
    return [*(f"- {line}" for line in old), *(f"+ {line}" for line in new)]


def _request_lines(request: Any) -> list[str]:
    if request == ABSENT or not isinstance(request, dict):
        return []
    lines = [f"{name}: {compact(value)}" for name, value in request.items() if name not in ("messages", "tools")]
    lines += [f"offered: {compact(tool)}" for tool in request.get("tools") or ()]
    for message in request["messages"]:
        lines += _message_lines(message) if isinstance(message, Message) else [str(message)]
    return lines


def _message_lines(message: Message) -> list[str]:
    content = message["content"]
    text = message_text(message) if isinstance(content, str) else compact(content)
    calls = [
        f"calls {call.get('name')}({compact(call.get('args'))}) as {call.get('id')}" for call in tool_calls(message)
    ]
    rest = {name: value for name, value in message.items() if name not in ("type", "id", "content", "tool_calls")}
    return [f"{message['type']}: {line}" for line in (*text.splitlines(), *calls, *([compact(rest)] if rest else []))]
