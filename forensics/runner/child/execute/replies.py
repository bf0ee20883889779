"""A reply for a model's call. Requests are never stored, so the parent checks these against the old code's run."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ..protocol import Prompt, RecordedTask
from .log import Frame
from .plain import as_items, leaves, plain
from .running import Replay

PLACEHOLDER = "(not recorded)"
_MOST_GUESSES = 8  # for a node that asks again until it likes the answer
_BLANKS = {"string": PLACEHOLDER, "integer": 0, "number": 0, "boolean": False, "null": None}


def schema_or_value(value: Any) -> Any:
    return value.model_json_schema() if isinstance(value, type) and hasattr(value, "model_json_schema") else value


def from_user(replay: Replay, frame: Frame, options: dict[str, Any]) -> Any:
    """The next of the replies given with --reply. The last one is repeated."""
    given = replay.policy["replies"].get(frame.task.run.node)
    if not given:
        return None
    with replay.lock:
        number = replay.user_replies[frame.task.run.node]
        replay.user_replies[frame.task.run.node] += 1
    reply = given[min(number, len(given) - 1)]
    if not isinstance(reply, dict):
        return AIMessage(reply if isinstance(reply, str) else json.dumps(reply))
    if reply and reply.keys() <= {"content", "tool_calls"} and (_shape(options) is None or "tool_calls" in reply):
        calls = [
            {"args": {}, "id": f"given-{number}-{n}", **call} for n, call in enumerate(reply.get("tool_calls", ()))
        ]
        return AIMessage(reply.get("content", ""), tool_calls=calls)
    shape = _shape(options)
    return _structured(shape[0] if shape else None, reply)


def from_recording(replay: Replay, frame: Frame, options: dict[str, Any], prompt: Prompt, *, may_guess: bool) -> Any:
    """Also sets `prompt.reply`. None if there is nothing to go by."""
    task, shape = frame.task, _shape(options)
    source = replay.source_of(task)
    if source is None:
        return None
    keeper = task if task.twin else frame.task.outer
    while keeper.twin is None:
        keeper = keeper.outer
    with replay.lock:
        if "unused" not in keeper.notes:
            stored = [m for _, m in replay.recording.new_messages(source) if isinstance(m, AIMessage)]
            keeper.notes["unused"] = [m for m in stored if _is_from_a_model(m)] or _if_only(stored)
        unused = keeper.notes["unused"] if frame.call.kind != "router" else []
        if reply := next((message for message in unused if _fits(message, shape, options)), None):
            unused.remove(reply)
            prompt.reply = "recorded" if _is_from_a_model(reply) else "inferred"
            task.notes["last"] = reply.model_copy(deep=True)
            return reply
        task.replies_given += 1
    if not may_guess or task.replies_given > _MOST_GUESSES:
        return None
    if not source["finished"] and source["id"] not in replay.policy["invented"]:
        return None
    task.notes["invented"] = not source["finished"]
    prompt.reply = "inferred"
    written = {key: plain(value) for key, value in replay.recording.writes(source)}
    routes = _routes(replay, frame, source)
    if shape:
        pool = [routes, written] if frame.call.kind == "router" else [written, routes]
        return _structured(shape[0], _fill(shape[1], shape[1], None, pool))
    if frame.call.kind == "router":
        return AIMessage(str(routes[0]) if routes else PLACEHOLDER)
    if "last" in task.notes:  # the stored reply went to a call whose own was thrown away
        return task.notes["last"].model_copy(deep=True)
    held = {key: as_items(plain(replay.recording.state(source, key))) for key in written}
    news = {key: [item for item in as_items(value) if item not in held[key]] for key, value in written.items()}
    prompt.guess = replay.policy["texts"].get(task.run.label) or _longest_text(news, task.replies_given)
    prompt.guess = prompt.guess or _longest_text(written, task.replies_given)
    if not prompt.guess and any(value == "" for value in written.values()):
        return AIMessage("")
    return AIMessage(prompt.guess or (str(routes[0]) if routes else PLACEHOLDER))


def _is_from_a_model(message: BaseMessage) -> bool:
    return bool(getattr(message, "usage_metadata", None) or message.response_metadata or "run-" in (message.id or ""))


def _if_only(built: list[Any]) -> list[Any]:
    """A message that the node built itself is no reply, but one alone is likely to hold the reply's text."""
    return built if len(built) == 1 else []


def _shape(options: dict[str, Any]) -> tuple[str | None, dict[str, Any]] | None:
    """For a call that asks for structured output: the tool that it forces, if any, and the JSON schema."""
    choice, tools = options.get("tool_choice"), [tool for tool in options.get("tools") or () if isinstance(tool, dict)]
    specs = {spec.get("name"): spec for spec in (tool.get("function", tool) for tool in tools)}
    if isinstance(choice, dict):
        choice = choice.get("name") or choice.get("function", {}).get("name") or choice.get("type")
    if len(specs) == 1 and choice in ("any", "required", True):
        choice = next(iter(specs))
    if isinstance(choice, str) and choice in specs:
        return choice, specs[choice].get("parameters") or specs[choice].get("input_schema") or {}
    names = ("response_format", "output_config", "output_format", "text", "response_json_schema", "response_schema")
    for value in (schema_or_value(options.get(name)) for name in (*names, "format")):
        while isinstance(value, dict) and "properties" not in value and value.get("type") != "json_object":
            value = schema_or_value(value.get("json_schema") or value.get("format") or value.get("schema"))
        if isinstance(value, dict):
            return None, value
    return None


def _fits(message: Any, shape: tuple[str | None, dict[str, Any]] | None, options: dict[str, Any]) -> bool:
    """A call that asks for structure must not be handed a chat reply that belongs to a later call."""
    if shape is None:
        return True
    if shape[0]:
        return any(call["name"] == shape[0] for call in message.tool_calls)
    if message.tool_calls:
        return bool(options.get("tools"))
    return any(isinstance(leaf, str) and leaf.lstrip().startswith("{") for leaf in leaves(plain(message.content)))


def _structured(tool: str | None, value: Any) -> Any:
    if tool:
        return AIMessage("", tool_calls=[{"name": tool, "args": value, "id": "inferred"}])
    return AIMessage(json.dumps(value), additional_kwargs={"parsed": value})


def _routes(replay: Replay, frame: Frame, source: RecordedTask) -> list[Any]:
    """The branch that was taken, by the labels that lead there and by the nodes' names."""
    taken = [name for name in source["goto"] if name not in frame.task.old["edges"]]
    taken += [replay.recording.decode(number).node for number in source["sends"]]
    ends = frame.task.notes.get("ends") or {}
    labels = [label for label, node in ends.items() if node in (taken or ["__end__"])]
    return [*labels, *taken] if taken else [*labels, "__end__", "END", "end", "FINISH"]


def _fill(schema: Any, root: dict[str, Any], name: str | None, pool: list[Any]) -> Any:
    """A value of this schema, from what the task wrote under the same name, or else a marked placeholder."""
    while isinstance(schema, dict) and ("$ref" in schema or "anyOf" in schema) and "enum" not in schema:
        reference = schema.get("$ref", "").rpartition("/")[2]
        members = [_resolved(one, root) for one in schema.get("anyOf", ())]
        choices = [choice for one in members for choice in _choices(one)]
        schema = root.get("$defs", {}).get(reference, {}) if reference else {"enum": choices} if choices else members[0]
    schema = schema if isinstance(schema, dict) else {}
    named = _named(pool, name) if name else []
    if choices := _choices(schema):
        seen = [*leaves(named), *leaves(pool)]
        return next((leaf for leaf in seen if any(leaf == c and type(leaf) is type(c) for c in choices)), choices[0])
    fitting = [value for value in named if _is_of_type(value, schema.get("type"))]
    if fitting or None in named:
        return fitting[0] if fitting else None
    if "properties" in schema or name is None:
        fields = schema.get("properties", {})
        wanted = [key for key in fields if key in schema.get("required", ()) or _named(pool, key)]
        return {key: _fill(fields[key], root, key, pool) for key in wanted} if fields else _first_dict(pool)
    if schema.get("type") == "array":
        item = _resolved(schema.get("items", {}), root)
        choices = _choices(item) or [c for one in item.get("anyOf", ()) for c in _choices(one)]
        lists = [value for part in pool if isinstance(part, dict) for value in part.values() if type(value) is list]
        lists = [value for value in lists if value and _is_of_type(value[0], item.get("type")) and not choices]
        return lists[0] if len(lists) == 1 else [choice for choice in choices if choice in leaves(pool)]
    return _BLANKS.get(schema.get("type"), {})


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    return root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}) if "$ref" in schema else schema


def _choices(schema: dict[str, Any]) -> list[Any]:
    return schema.get("enum") or ([schema["const"]] if "const" in schema else [])


def _is_of_type(value: Any, kind: Any) -> bool:
    kinds = {"string": str, "integer": int, "number": (int, float), "boolean": bool, "array": list, "object": dict}
    return isinstance(value, kinds[kind]) if isinstance(kind, str) and kind in kinds else True  # type: ignore[arg-type]


def _named(value: Any, name: str) -> list[Any]:
    """Every value under this key, outermost first."""
    level, found = [value], []
    while level:
        found += [one[name] for one in level if isinstance(one, dict) and name in one]
        inner = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, (dict, list)))
        level = [item for items in inner for item in items]
    return found


def _first_dict(pool: list[Any]) -> Any:
    written = next((part for part in pool if isinstance(part, dict)), {})
    return next((value for value in written.values() if isinstance(value, dict)), written)


def _longest_text(written: dict[str, Any], number: int) -> str | None:
    """The text that a node most likely got from its nth call."""
    texts = []
    for value in written.values():
        for item in as_items(value):
            is_message = isinstance(item, dict) and "content" in item
            texts.append(item["content"] if is_message else max(map(str, leaves(item)), key=len, default=""))
    texts = [text for text in texts if isinstance(text, str) and text and text not in ("ai", "assistant")]
    if len(texts) > 1 and number == 1:
        return max(texts, key=len)
    return texts[min(number, len(texts)) - 1] if texts else None
