"""Re-encodes values between LangGraph's two stored forms, JSON with envelopes and msgpack with extensions.

Rows must be in a form that both our decoder and LangGraph's own serializer read. Nothing here builds an object.
"""

import base64
import json
import sys
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from forensics.sources.cipher import decrypt

MALFORMED = (msgspec.MsgspecError, ValueError, TypeError, LookupError, OverflowError, RecursionError)
_ONE_ARG, _ARGS, _KWARGS, _METHOD, _MODEL, _SNAPSHOT = 0, 1, 2, 3, 5, 7
_MESSAGES = {kind.lower(): f"{kind}Message" for kind in ("Human", "AI", "Tool", "System", "Function", "Chat", "Remove")}
_MESSAGES["AIMessageChunk"] = "AIMessageChunk"
# What only the Redis savers read, and the envelopes that LangGraph's serializer will not build from JSON.
_MARKS = (b'"lc":2', b'"lc": 2', b'"__send__"', b'"__bytes__"', b'"__delta_snapshot__"', b'"DeltaSnapshot"')
_INTERRUPT_MARKS = (b'"__interrupt__":true', b'"__interrupt__": true')
_LOST = "The saver stored this value's class, but not the value."

pack = msgspec.msgpack.Encoder().encode


def loadable(data: bytes) -> tuple[str, bytes]:
    """Return a Redis saver's JSON as a type and bytes that LangGraph can load. Most needs no change."""
    if any(mark in data for mark in _MARKS + _INTERRUPT_MARKS):
        with suppress(*MALFORMED):  # the decoder will say what is wrong with it
            return "msgpack", pack(json.loads(data, object_hook=_extension))
    return "json", data


def _extension(item: dict[str, Any]) -> Any:
    if item.get("type") == "constructor" and item.get("lc") in (1, 2):
        with suppress(*MALFORMED):
            return _constructed(item)
    elif item.get("__send__") is True and item.keys() == {"__send__", "node", "arg"}:
        return send(item["node"], item["arg"])
    elif item.get("__interrupt__") is True and "value" in item:
        return interrupt({name: part for name, part in item.items() if name != "__interrupt__"})
    elif item.keys() == {"__delta_snapshot__", "value"} or item.get("lg_name") == "DeltaSnapshot":
        return Ext(_SNAPSHOT, pack(item.get("value")))
    elif item.keys() == {"__bytes__"}:
        with suppress(*MALFORMED):
            return base64.b64decode(item["__bytes__"], validate=True)
    return item


def _constructed(item: dict[str, Any]) -> Any:
    *path, name = item["id"]
    module, method = ".".join(path), item.get("method")
    args, kwargs = item.get("args") or [], item.get("kwargs") or {}
    if item["lc"] == 1:
        return _model(_langchain_module(path), name, kwargs)
    if (module, name) == ("langgraph.types", "Send") and kwargs:
        return send(kwargs["node"], kwargs["arg"])
    if method == "fromhex":
        return bytes.fromhex(args[0])
    if "__set_items__" in kwargs:
        return Ext(_ONE_ARG, pack([module, name, kwargs["__set_items__"]]))
    return item if args and kwargs else _call(module, name, method, args, kwargs)  # no extension takes both


def _langchain_module(path: list[str]) -> str:
    """Return the module that a class is in today. LangChain's JSON names the one that it was in at first."""
    if path[0].startswith("langchain") and path[-1] == "messages":
        return "langchain_core.messages"
    return "langchain_core.documents.base" if path[-1] == "document" else ".".join(path)


def _call(module: str, name: str, method: str | None, args: list[Any], kwargs: dict[str, Any]) -> Ext:
    if len(args) == 1 and method:
        return Ext(_METHOD, pack([module, name, args[0], method]))
    if len(args) == 1:
        return Ext(_ONE_ARG, pack([module, name, args[0]]))
    if args:
        return Ext(_ARGS, pack([module, name, args]))
    if not kwargs and module.partition(".")[0] in sys.stdlib_module_names:
        kwargs = {"lost": _LOST}  # with no arguments, a Decimal or a timedelta would pass for zero
    return Ext(_KWARGS, pack([module, name, kwargs]))


def send(node: str, arg: Any) -> Ext:
    return Ext(_ARGS, pack(["langgraph.types", "Send", [node, arg]]))


def interrupt(fields: dict[str, Any]) -> Ext:
    return Ext(_KWARGS, pack(["langgraph.types", "Interrupt", fields]))


def _model(module: str, name: str, fields: dict[str, Any]) -> Ext:
    if module == "langchain_core.messages":  # only the defining module is on the serializer's list of safe classes
        word = name.removesuffix("Chunk").removesuffix("Message").lower()
        module += f".{'modifier' if word == 'remove' else word}"
    return Ext(_MODEL, pack([module, name, fields, "model_validate_json"]))


def with_messages(value: Any) -> Any:
    """Turn each message that was dumped to a dict back into a message, ready for `pack`."""
    if isinstance(value, list):
        return [with_messages(item) for item in value]
    if not isinstance(value, dict):
        return str(value) if type(value) is int and not -(2**63) <= value < 2**64 else value
    name = _MESSAGES.get(str(value.get("type")))
    if name and value.keys() >= {"content", "additional_kwargs"}:
        return _model("langchain_core.messages", name, value)
    return {key: with_messages(item) for key, item in value.items()}


def _envelope(code: int, data: memoryview) -> Any:
    payload = _unpack(data)
    if code > _MODEL:
        return payload
    module, name, held = payload[:3]
    given = {"args": held if code == _ARGS else [held]} if code in (_ONE_ARG, _ARGS, _METHOD) else {"kwargs": held}
    return {"lc": 2, "type": "constructor", "id": [*module.split("."), name], **given}


_unpack = msgspec.msgpack.Decoder(ext_hook=_envelope).decode
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode


def as_json(kind: str, data: bytes) -> bytes | None:
    """Return a stored value as JSON, or None if it is damaged or encrypted with a key that we lack."""
    try:
        if kind.endswith("+aes"):
            plain = decrypt(data)
            return None if plain is None else as_json(kind.removesuffix("+aes"), plain)
        if kind == "msgpack":
            _skip(data)  # proves the claimed lengths before anything that large is allocated
            return msgspec.json.encode(_unpack(data))
    except (*MALFORMED, AttributeError):
        return None
    return {"json": data, "null": b"null"}.get(kind)
