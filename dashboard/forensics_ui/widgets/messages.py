"""The Messages tab: a conversation, with each tool call beside its result."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from forensics.core.model import Checkpoint
from forensics.core.values import Message, as_message, is_conversation, message_text, shorten, tool_calls
from forensics.core.wording import count
from forensics_ui import links
from forensics_ui.markup import Child, Element, el, empty_state, folded, muted, pill
from forensics_ui.widgets.changes import INFERRED, inferred_mark
from forensics_ui.widgets.values import Budget, call_text, text_view, value_view

_PAGE = 30
_MOST_CALLS = 20
_SPEAKERS = {"human": "User", "ai": "Assistant", "system": "System", "tool": "Tool result with no call"}


def conversations(checkpoint: Checkpoint) -> list[str]:
    """The keys that hold messages. Without `add_messages`, a list keeps the role dicts that it was given."""
    return [key for key, value in checkpoint.values.items() if is_conversation(value) or _ends_in_a_message(value)]


def _ends_in_a_message(value: Any) -> bool:
    last = value[-1] if isinstance(value, list) and value else None
    return isinstance(last, dict | list) and bool(as_message(last))


def messages_view(checkpoint: Checkpoint, key: str | None) -> list[Child]:
    if key is None:
        why = checkpoint.problem or "No key holds messages at this step. The State tab has what it does hold."
        return [empty_state("No conversation here", why)]
    total, upto = len(checkpoint.values[key]), links.param("upto") or ""
    end = min(int(upto), total) if upto.isdecimal() else total
    first = max(end - _PAGE, 0)
    parts = list(_bubbles(checkpoint, key, slice(first, end)))
    if first:
        parts.insert(0, el("a.more", f"↑ {count(first, 'earlier message')}", href=links.here(upto=str(first))))
    if end < total:
        parts.append(el("a.more", f"↓ {count(total - end, 'later message')}", href=links.here(upto=str(end + _PAGE))))
    else:
        parts.append(el("", aria_current="location"))  # the list opens scrolled to its latest message
    # Above the list, which would scroll it out of sight.
    inferred = el(".small", inferred_mark(), " ", muted(INFERRED)) if key in checkpoint.inferred else None
    return [inferred, el(".scroll.chat", parts)]


def _bubbles(checkpoint: Checkpoint, key: str, shown: slice) -> Iterator[Element]:
    """Draw each message. A tool's result is drawn with its call, and gets a bubble only if it has none."""
    items: list[Any] = checkpoint.values[key]
    messages = list(filter(None, map(as_message, items)))
    results = {str(message.get("tool_call_id")): message for message in messages if message["type"] == "tool"}
    called = {str(call.get("id")) for call in chain.from_iterable(map(tool_calls, messages))}
    earlier = checkpoint.parent.values.get(key) if checkpoint.parent else None
    known = set(map(id, earlier)) if isinstance(earlier, list) else set()
    for item in items[shown]:
        if (message := as_message(item)) is None:
            yield el(".bubble", value_view(item, Budget(3000)))
        elif message["type"] != "tool" or str(message.get("tool_call_id")) not in called:
            yield _bubble(message, results, is_new=id(item) not in known)


def _bubble(message: Message, results: dict[str, Message], *, is_new: bool) -> Element:
    budget, calls, usage = Budget(8000, text=900), tool_calls(message), message.get("usage_metadata")
    billed = usage.get("input_tokens") if isinstance(usage, dict) else None
    head = el(
        ".row.small",
        el("strong", _SPEAKERS.get(str(message["type"]), shorten(str(message["type"]), 40))),
        muted(f"{billed:,} tokens in") if isinstance(billed, int) else None,
        pill("new at this step", "green") if is_new else None,
    )
    return el(
        ".bubble.human" if message["type"] == "human" else ".bubble",
        head,
        _content(message, budget),
        (_call(call, results.get(str(call.get("id"))), budget) for call in calls[:_MOST_CALLS]),
        muted(f"and {count(len(calls) - _MOST_CALLS, 'more call')}") if len(calls) > _MOST_CALLS else None,
    )


def _content(message: Message, budget: Budget) -> Child:
    """Images and other parts are described, and never loaded."""
    text, content = message_text(message), message["content"]
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    others = [part for part in parts if part.get("type") not in ("text", "tool_use", "tool_call")][:10]
    return [
        el("", text_view(text, budget)) if text else None,
        (folded(f"{shorten(str(part.get('type')), 40)} part", value_view(part, Budget(1500))) for part in others),
    ]


def _call(call: dict[str, Any], result: Message | None, budget: Budget) -> Element:
    budget.text = 400
    if result is None:
        outcome: Child = pill("no result at this step", "orange")
    else:
        failed = [pill("error"), " "] if result.get("status") == "error" else None
        outcome = [failed, _content(result, budget) if result["content"] else muted("empty result")]
    return el(".call", el(".mono", call_text(call, 500)), el(".result", outcome))
