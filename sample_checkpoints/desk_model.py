"""An offline stand-in for a chat model. Its reply depends only on the prompt, so a re-run repeats exactly."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from desk_data import ARTICLES
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

Call = tuple[str, dict[str, Any]]

# Roughly what a provider charges for the tool definitions on every call.
TOOL_DEFINITION_TOKENS = 420

# The first pattern found in the customer's message picks the tool.
ORDER_INTENTS = [
    (r"refund", "issue_refund"),
    (r"warranty|stopped working", "open_warranty_claim"),
    (r"express|faster|next.day", "upgrade_shipping"),
    (r"collect", "book_collection"),
    (r"return|send .*back", "start_return"),
    (r"track|arrive", "track_parcel"),
    (r"", "lookup_order"),
]
SMALL_TALK = [
    (r"thank|cheers|perfect", "You're welcome! Write any time if something else comes up."),
    (r"address", "I can change that. First, what is the email address on the account?"),
    (r"human|person", "Of course. The team is in from 8 to 18 on weekdays and will reply on this ticket."),
    (r"", "I can help with that. What is the order number?"),
]


class ScriptedModel(BaseChatModel):
    """Picks tools by keyword, passes their results on, and reports usage at four characters a token."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "ScriptedModel":
        return self

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        plan = pass_on(messages) if isinstance(messages[-1], ToolMessage) else decide(messages)
        text, calls = (plan, []) if isinstance(plan, str) else ("", plan)
        said = " ".join(m.text for m in messages if m.type == "human")
        tool_calls = [{"name": name, "args": args, "id": call_id(said, name, args)} for name, args in calls]
        reply = AIMessage(text, tool_calls=tool_calls, response_metadata={"model_name": "scripted-support-1"})
        read, wrote = TOOL_DEFINITION_TOKENS + sum(map(tokens, messages)), tokens(reply)
        reply.usage_metadata = {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def decide(messages: list[BaseMessage]) -> str | list[Call]:
    """Answer the customer's latest message, in words or with tool calls."""
    latest = messages[-1].text
    lower = latest.lower()
    mentioned = [re.findall(r"\b[AB]-\d{4}\b", m.text) for m in messages if m.type == "human"]
    orders: list[str] = next((ids for ids in reversed(mentioned) if ids), [])

    if email := re.search(r"[\w.]+@[\w.]+\w", latest):
        return [("verify_customer", {"email": email[0]})]
    if file := re.search(r"[\w-]+\.log", latest):
        return [("read_attachment", {"name": file[0]})]
    if orders and (address := re.search(r"[Ss]end it to (.+?)\.?$", latest)):
        return [("change_address", {"order_id": orders[0], "address": address[1]})]
    if topic := next((topic for topic in ARTICLES if topic in lower), None):
        return [("search_help", {"topic": topic})]
    pattern, name = next(intent for intent in ORDER_INTENTS if re.search(intent[0], lower))
    if orders and (pattern or mentioned[-1]):
        return [(name, {"order_id": order}) for order in orders]
    return next(reply for pattern, reply in SMALL_TALK if re.search(pattern, lower))


def pass_on(messages: list[BaseMessage]) -> str:
    """Tell the customer what the latest tool calls returned."""
    asked = max(n for n, m in enumerate(messages) if isinstance(m, AIMessage))
    results = [m for m in messages[asked:] if isinstance(m, ToolMessage)]
    if any(m.status == "error" for m in results):
        return "Sorry, I couldn't do that from here. I've passed your ticket to a colleague."
    found = " ".join(m.text for m in results)
    if results[0].name == "search_help":
        return found
    openers = ["Thanks for waiting.", "Here's the latest.", "Right, I have it.", "I've just checked."]
    return f"{openers[len(found) % len(openers)]} {found}"


def tokens(message: BaseMessage) -> int:
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", [])]
    return 4 + (len(message.text) + (len(json.dumps(calls)) if calls else 0)) // 4


def call_id(*parts: Any) -> str:
    return "call_" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
