"""Values in a form that is equal from one run to the next when they say the same thing."""

import re
from collections import Counter
from typing import Any

from forensics.core.values import TYPE, Message, Typed, as_list, as_message, compact, overwrite_of, tool_calls

ABSENT: Any = Typed({TYPE: "absent"})
_VARYING = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:0x)?(?=\d*[a-f])[0-9a-f]{8,}\b|\d\d:\d\d:\d\d[.\d]*"
)
_EARLIEST_TIMESTAMP = 1e9
_WORD = re.compile(r"[\w.:+-]+|\s+|.", re.DOTALL)


class Forms:
    """Checkpoints share most of their values, so each is worked out once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Any]] = {}

    def of(self, value: Any) -> Any:
        """Without the ids that each run gives out anew, a model's metadata, or the modules that classes are in."""
        if value is ABSENT or not isinstance(value, dict | list):
            return value if value == value else "NaN"
        if id(value) not in self._known:
            self._known[id(value)] = value, self._form(value)
        return self._known[id(value)][1]

    def _form(self, value: dict[Any, Any] | list[Any]) -> Any:
        if isinstance(value, Message):
            return self._message(value)
        if isinstance(value, list):
            return [self.of(item) for item in value]
        if isinstance(value, Typed) and value.name in ("set", "frozenset") and isinstance(value.get("value"), list):
            return {TYPE: "set", "value": sorted(self.of(value["value"]), key=compact)}
        form = {key: self.of(item) for key, item in value.items()}
        return {**form, TYPE: value.name} if isinstance(value, Typed) else form

    def _message(self, message: Message) -> Message:
        form = Message(
            type=message["type"].replace("AIMessageChunk", "ai"), id=None, content=self.of(message["content"])
        )
        if message["type"] == "remove":
            form["id"] = message["id"]
        if calls := tool_calls(message):
            form["tool_calls"] = [{"name": call.get("name"), "args": self.of(call.get("args"))} for call in calls]
        if message.get("status") == "error":
            form["status"] = "error"
        more = ("artifact", "additional_kwargs") if form["type"] != "ai" else ()
        return Message(form | {name: self.of(message[name]) for name in more if message.get(name)})

    def of_write(self, value: Any, held: Any) -> Any:
        """A message may be written alone or in a list, and as a dict or a pair. A removal is known by its target."""
        is_pair = isinstance(value, list) and as_message(value) is not None
        items = [value] if is_pair else as_list(value)
        messages = [as_message(item) if isinstance(item, dict | list) else None for item in items]
        if not items or not all(messages):
            return self.of(value)
        held_by_id = {one["id"]: one for one in as_list(held) if isinstance(one, Message)} if _removes(messages) else {}
        return [
            Message(type="remove", id=None, content=self.of(held_by_id.get(one["id"], one["id"])))
            if one["type"] == "remove"
            else self.of(one)
            if one is item
            else self._message(one)
            for one, item in zip(messages, items, strict=True)
            if one
        ]

    def entries(self, value: Any) -> Counter[str]:
        """The items of a list, a set or a dict, counted. Any other value is one entry."""
        value = self.of(overwrite_of(value)[1])
        if value is ABSENT or value is None:
            return Counter()
        if isinstance(value, dict) and value.get(TYPE) in ("set", "tuple", "deque"):
            value = value.get("value")
        if isinstance(value, dict) and not isinstance(value, Message):
            return Counter(compact([key, item]) for key, item in value.items() if key != TYPE)
        return Counter(compact(item) for item in as_list(value) if not is_removal(item))


def _removes(messages: list[Message | None]) -> bool:
    return any(message and message["type"] == "remove" for message in messages)


def is_removal(item: Any) -> bool:
    return isinstance(item, Message) and item["type"] == "remove"


def is_blank(value: Any) -> bool:
    """Nothing, zero, or an empty text or collection. A message is blank if its text spells one of those."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Message):
        return not value[0].get("tool_calls") and value[0]["content"] in ("", "0", "0.0", "None", "null", "[]", "{}")
    return value is ABSENT or not value


def same_but_for_ids(first: Any, second: Any) -> bool:
    """Apart from random ids, addresses and times of day inside them."""
    return first == second or _VARYING.sub("", str(first)) == _VARYING.sub("", str(second))


def steadied(value: Any, *, has_clock: bool) -> Any:
    """For a value that is never recorded, so that no run shows which parts of it vary."""
    if isinstance(value, dict):
        return {_VARYING.sub("…", key): steadied(item, has_clock=has_clock) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [steadied(item, has_clock=has_clock) for item in value]
    if has_clock and type(value) in (int, float) and value > _EARLIEST_TIMESTAMP:
        return "…"
    return _VARYING.sub("…", value) if isinstance(value, str) else value


def is_noise(recorded: Any, before: Any, after: Any) -> bool:
    """Whether the new value differs from the old one only where the old one differs from the recorded one."""
    if before == after:
        return True
    if recorded == before or not type(recorded) is type(before) is type(after):
        return recorded != before and all(type(one) in (int, float) for one in (recorded, before, after))
    if isinstance(before, dict):
        if recorded.keys() == before.keys() == after.keys():
            return all(is_noise(recorded[key], before[key], after[key]) for key in before)
        return is_noise(*([list(pair) for pair in one.items()] for one in (recorded, before, after)))
    if isinstance(before, list):
        return len(recorded) == len(before) == len(after) and all(map(is_noise, recorded, before, after))
    if isinstance(before, str):
        words = [_WORD.findall(text) for text in (recorded, before, after)]
        if len(words[0]) == len(words[1]):  # the words that stood still must stand still
            return len(words[2]) == len(words[1]) and all(a != b or b == c for a, b, c in zip(*words, strict=True))
    return True
