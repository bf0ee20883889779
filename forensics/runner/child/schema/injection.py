"""What a tool asks LangGraph for, and what the installed release will really hand it."""

import inspect
import re
import typing
from dataclasses import dataclass
from typing import Any

from . import fields
from .source import is_a, is_own_function, peek


@dataclass(frozen=True)
class Wish:
    role: str  # runtime, state, store or config
    key: str | None = None  # as in InjectedState("key")
    optional: bool = False


def wish(name: str, hint: Any) -> Wish | None:
    """What a parameter with this annotation asks for. The annotation may be text that could not be evaluated."""
    if isinstance(hint, str):
        if found := re.search(r"""InjectedState\b(?:\(\s*(?:field\s*=\s*)?["'](\w+))?""", hint):
            return Wish("state", found[1])
        names = re.findall(r"\w+", hint)
    else:
        members = [hint, *typing.get_args(hint)] if fields.peel(hint)[0] is hint else [hint]
        names = []
        for member in members:
            bare, markers = fields.peel(member)
            for part in (fields.plain(bare), *map(fields.plain, typing.get_args(bare)), *markers):
                if is_a(part, "InjectedState"):
                    return Wish("state", part.field)
                names.append(part.__name__ if isinstance(part, type) else type(part).__name__)
    for marker, role in (("InjectedState", "state"), ("ToolRuntime", "runtime"), ("InjectedStore", "store")):
        if marker in names:
            return Wish(role)
    if "RunnableConfig" in names:
        return Wish("config")
    return Wish("runtime") if name == "runtime" and (hint is None or "Runtime" in names) else None


def functions(tool: Any) -> list[Any]:
    """The callables that carry a tool out."""
    found = [peek(tool, name) for name in ("_run", "_arun")]
    found = [method for method in found if is_own_function(getattr(method, "__func__", method))]
    return found + [function for name in ("func", "coroutine") if callable(function := peek(tool, name))]


def model_arguments(tool: Any) -> list[str]:
    """The arguments that the model fills in. On older releases `tool.args` lists the injected ones too."""
    try:
        schema = tool.tool_call_schema
        return list(schema.get("properties", ()) if isinstance(schema, dict) else fields.model_fields(schema))
    except Exception:  # a parameter type that Pydantic cannot describe
        return list(fields.model_fields(tool.args_schema)) if fields.is_model(tool.args_schema) else []


def injected(node: Any, tool: Any) -> dict[str, Wish]:
    """The arguments that a ToolNode adds to this tool's calls, from the tables it keeps."""
    if table := getattr(node, "_injected_args", {}).get(tool.name):
        state, store, runtime = table.state, table.store, table.runtime
    else:
        state, store, runtime = (
            (getattr(node, f"_tool_to_{name}", None) or getattr(node, f"tool_to_{name}", {})).get(tool.name)
            for name in ("state_args", "store_arg", "runtime_arg")
        )
    optional = getattr(table, "_optional_state_args", ())
    found = {name: Wish("state", key, name in optional) for name, key in (state or {}).items()}
    found.update({name: Wish(role) for name, role in ((store, "store"), (runtime, "runtime")) if name})
    return found


def can_ask(node: Any) -> bool:
    """Whether this release keeps its tables where `injected` looks."""
    return any(hasattr(node, name) for name in ("_injected_args", "_tool_to_state_args", "tool_to_state_args"))


def survives(tool: Any, name: str) -> bool:
    """Whether an argument gets through the tool's args_schema to its function."""
    schema = tool.args_schema
    if not fields.is_model(schema):
        return True
    declared = fields.model_fields(schema)
    if name in declared or not declared:
        return name in declared
    extra = _extra(schema)
    return extra == "allow" or (extra != "forbid" and name in getattr(tool, "_injected_args_keys", ()))


def is_rejected(tool: Any, name: str) -> bool:
    schema = tool.args_schema
    declared = fields.model_fields(schema) if fields.is_model(schema) else {}
    return bool(declared) and name not in declared and _extra(schema) == "forbid"


def _extra(schema: Any) -> str | None:
    return getattr(schema, "model_config", {}).get("extra")


def why_withheld(tool: Any, name: str, *, was_injected: bool) -> str:
    """Why a parameter gets nothing, as a phrase that follows "because"."""
    schema = tool.args_schema
    if was_injected and is_rejected(tool, name):
        return f"its args_schema {schema.__name__} forbids extra fields, so the injected `{name}` fails validation"
    if was_injected and survives(tool, name):
        return f"its wrapper does not pass `{name}` on"
    outer = functions(tool)[0]
    try:
        parameters = inspect.signature(outer).parameters
    except (TypeError, ValueError):
        return f"LangGraph cannot see its `{name}` parameter"
    if name not in parameters:
        return f"its wrapper's signature has no `{name}` parameter"
    if fields.is_model(schema) and not fields.model_fields(schema):
        return f"its args_schema {schema.__name__} has no fields, so it is called with no arguments, not even `{name}`"
    shown = f"args_schema {schema.__name__}" if isinstance(schema, type) else "args_schema"
    if not is_a(tool, "StructuredTool", "Tool"):
        return f"it is a BaseTool subclass whose {shown} does not declare `{name}`"
    if was_injected and parameters[name].default is None:
        return f"`{name}` is optional and its {shown} does not declare it, so it is silently None"
    return f"its {shown} does not declare `{name}`, which this LangChain release needs in order to inject it"
