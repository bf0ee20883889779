"""Reads the text of a stored error for what it says about state. LangGraph keeps only its repr."""

import re
from typing import Literal

Symptom = Literal["key", "guard", "attribute", "field", "none", "runtime", "outside", "other"]

_INJECTED = "runtime|tool_runtime|state|tool_call_id|config|store"
_GUARD = re.compile(r"missing_runtime_state: ([\w.-]+(?:, [\w.-]+)*)")
_KEY = re.compile(r"""KeyError(?:\(|: )\\?['"]([^'"\\\s]+)\\?['"]""")
_ATTRIBUTE = re.compile(r"'(\w+)\\?' object has no attribute \\?'(\w+)")
_FIELD = re.compile(r"validation errors? for .*?(?:\n|\\n)(\w+)(?:\n|\\n)\s+Field required", re.DOTALL)
_ARGUMENT = re.compile(r"(\w+)\(\) missing \d+ required (?:positional|keyword-only) arguments?: \\?'(\w+)")
_NO_RUNTIME = re.compile(r"missing_runtime: |unexpected keyword argument \W+runtime|\bruntime\s+Field required")
_HIDDEN = re.compile(rf"\b(?:{_INJECTED})(?::|\n|\\n)\s+Field required|with error:\s+Please fix")
_OUTSIDE = re.compile(r"Timeout|Connect|RateLimit|Overloaded|Unavailable|InternalServer|Cancelled|Authentication")
_SERVICE_CLASS = re.compile(r"API\w*Error|BadRequest|HTTP\w*Error|ResponseError|ContextOverflow|GenerativeAI")
_SERVICE_TEXT = re.compile(
    r"""(?i:error|status)[ _]code\W+[45]\d\d\b|^\w+\(['"][45]\d\d[ :]|error occurred \(\w+\) when"""
)
_RUNTIME_PARTS = ("state", "context", "tool_call_id", "store", "config", "stream_writer")
_BUILT_IN = ("str", "list", "dict", "int", "float", "tuple", "set", "bool", "bytes")


def error_type(error: str) -> str:
    return error.partition("(")[0].partition(":")[0].strip()[:60]


def is_from_service(error: str) -> bool:
    """Whether a provider or another server refused a request. Its text is then about the request, not the state."""
    return bool(_SERVICE_CLASS.search(error_type(error)) or _SERVICE_TEXT.search(error))


def read_error(error: str, tools: tuple[str, ...]) -> tuple[Symptom, tuple[str, ...]]:
    if found := _GUARD.search(error):
        return "guard", tuple(found[1].split(", "))
    if found := _KEY.search(error):
        return "key", (found[1],)
    if _lacks_runtime(error, tools):
        return "runtime", ()
    if found := _ATTRIBUTE.search(error):
        if found[1] == "NoneType":
            return ("runtime", ()) if tools and found[2] in _RUNTIME_PARTS else ("none", (found[2],))
        if found[1] not in _BUILT_IN:
            return "attribute", (found[2],)
    if "NoneType" in error:
        return "none", ()
    if found := _FIELD.search(error):
        return "field", (found[1],)
    return ("outside" if _OUTSIDE.search(error.partition("(")[0][:80]) else "other"), ()


def _lacks_runtime(error: str, tools: tuple[str, ...]) -> bool:
    if found := _ARGUMENT.search(error):
        # The model's own arguments are validated first, so one that a tool still lacks was to be injected.
        return "runtime" in found[2] or found[1] in tools or bool(tools and re.fullmatch(_INJECTED, found[2]))
    return bool(_NO_RUNTIME.search(error) or (tools and _HIDDEN.search(error)))


def refuses_arguments(error: str, tool: str) -> bool:
    return re.search(rf"validation errors? for {re.escape(tool)}(?:\n|\\n)", error) is not None
