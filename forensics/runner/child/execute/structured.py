"""Structured output: the schema that a model's call asks for, and a value for it from what the task wrote."""

from typing import Any

from .plain import leaves

Schema = dict[str, Any]
Shape = tuple[str | None, Schema]  # the tool that the call forces, if any, and the JSON schema

PLACEHOLDER = "(not recorded)"
_BLANKS = {"string": PLACEHOLDER, "integer": 0, "number": 0, "boolean": False, "null": None}
_FORMATS = ("response_format", "output_config", "output_format", "text", "response_json_schema", "response_schema")


def schema_or_value(value: Any) -> Any:
    return value.model_json_schema() if isinstance(value, type) and hasattr(value, "model_json_schema") else value


def shape_of(options: dict[str, Any]) -> Shape | None:
    """None unless the call asks for structured output."""
    return _forced_tool(options) or _response_format(options)


def _forced_tool(options: dict[str, Any]) -> Shape | None:
    tools = [tool.get("function", tool) for tool in options.get("tools") or () if isinstance(tool, dict)]
    specs, choice = {spec.get("name"): spec for spec in tools}, _tool_choice(options)
    if len(specs) == 1 and choice in ("any", "required", True):
        choice = next(iter(specs))
    if not isinstance(choice, str) or choice not in specs:
        return None
    return choice, specs[choice].get("parameters") or specs[choice].get("input_schema", {})


def _tool_choice(options: dict[str, Any]) -> Any:
    choice = options.get("tool_choice")
    if isinstance(choice, dict):
        return choice.get("name") or choice.get("function", {}).get("name") or choice.get("type")
    return choice


def _response_format(options: dict[str, Any]) -> Shape | None:
    for value in (schema_or_value(options.get(name)) for name in (*_FORMATS, "format")):
        while isinstance(value, dict) and "properties" not in value and value.get("type") != "json_object":
            value = schema_or_value(value.get("json_schema") or value.get("format") or value.get("schema"))
        if isinstance(value, dict):
            return None, value
    return None


def fill(schema: Any, root: Schema, name: str | None, pool: list[Any]) -> Any:
    """A value of this schema, from what the task wrote under the same name, or else a marked placeholder."""
    schema, named = _simplified(schema, root), _named(pool, name) if name else []
    if choices := _choices(schema):
        return _first_seen(choices, [*leaves(named), *leaves(pool)])
    if fitting := [value for value in named if _is_of_type(value, schema.get("type"))]:
        return fitting[0]
    if None in named:
        return None
    if "properties" in schema or name is None:
        return _fill_object(schema, root, pool)
    if schema.get("type") == "array":
        return _fill_array(_resolved(schema.get("items", {}), root), pool)
    return _BLANKS.get(schema.get("type"), {})


def _simplified(schema: Any, root: Schema) -> Schema:
    """Follow references, and make a union into its fixed values, or else its first member."""
    if not isinstance(schema, dict):
        return {}
    if "enum" in schema or not schema.keys() & {"$ref", "anyOf"}:
        return schema
    if "$ref" in schema:
        return _simplified(_resolved(schema, root), root)
    members = [_resolved(one, root) for one in schema["anyOf"]]
    choices = [choice for one in members for choice in _choices(one)]
    return {"enum": choices} if choices else _simplified(members[0], root)


def _first_seen(choices: list[Any], seen: list[Any]) -> Any:
    return next((leaf for leaf in seen if any(leaf == c and type(leaf) is type(c) for c in choices)), choices[0])


def _fill_object(schema: Schema, root: Schema, pool: list[Any]) -> Any:
    fields = schema.get("properties", {})
    wanted = [key for key in fields if key in schema.get("required", ()) or _named(pool, key)]
    return {key: fill(fields[key], root, key, pool) for key in wanted} if fields else _first_dict(pool)


def _fill_array(item: Schema, pool: list[Any]) -> list[Any]:
    if choices := _choices(item) or [c for one in item.get("anyOf", ()) for c in _choices(one)]:
        return [choice for choice in choices if choice in leaves(pool)]
    return _only_list_of(item.get("type"), pool)


def _only_list_of(kind: Any, pool: list[Any]) -> list[Any]:
    written = [value for part in pool if isinstance(part, dict) for value in part.values()]
    lists = [value for value in written if type(value) is list and value and _is_of_type(value[0], kind)]
    return lists[0] if len(lists) == 1 else []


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
