"""Would Pydantic refuse this stored value? Judged from a JSON Schema, and only where it is certain.

A JSON Schema library is too strict for this: Pydantic converts "3" to 3, and stored objects are only stand-ins.
"""

import operator
import re
from typing import Any

from forensics.core.values import TYPE, kind_of

_BOUNDS = {
    "minimum": (operator.lt, "at least {}"),
    "exclusiveMinimum": (operator.le, "more than {}"),
    "maximum": (operator.gt, "at most {}"),
    "exclusiveMaximum": (operator.ge, "less than {}"),
}
_LENGTHS = {
    "minLength": (operator.lt, "at least {} characters"),
    "maxLength": (operator.gt, "at most {} characters"),
    "minItems": (operator.lt, "at least {} items"),
    "maxItems": (operator.gt, "at most {} items"),
}
_WORDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}
_WORDS |= {"array": "a list", "object": "an object", "null": "None"}
_TRUTHS = {"0", "1", "t", "f", "y", "n", "on", "off", "no", "yes", "true", "false"}


def unmet_demand(value: Any, schema: dict[str, Any], definitions: dict[str, Any] | None = None) -> str | None:
    """What the schema asks for and the value is not, such as "a number". None if it fits, or may."""
    definitions = schema.get("$defs", definitions) or {}
    if isinstance(value, dict) and TYPE in value:
        return None
    if "$ref" in schema:
        return unmet_demand(value, definitions.get(schema["$ref"].rpartition("/")[2], {}), definitions)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        demands = [unmet_demand(value, option, definitions) for option in options]
        return " or ".join(dict.fromkeys(map(str, demands))) if all(demands) else None
    return _unmet_by_type(value, schema, definitions)


def _unmet_by_type(value: Any, schema: dict[str, Any], definitions: dict[str, Any]) -> str | None:
    allowed = [schema["const"]] if "const" in schema else schema.get("enum")
    if allowed is not None:
        return None if value in allowed else "one of " + ", ".join(map(repr, allowed[:8]))
    kind = schema.get("type")
    if kind not in _WORDS or ("format" in schema and value is not None):
        return None
    if not _converts(value, kind):
        return _WORDS[kind]
    if kind in ("integer", "number"):
        return _outside(float(value), schema, _BOUNDS)
    return _CONTENTS[kind](value, schema, definitions) if kind in _CONTENTS else None


def _converts(value: Any, kind: str) -> bool:
    if kind in ("integer", "number"):
        try:
            return float(value).is_integer() or kind == "number"
        except (TypeError, ValueError, OverflowError):
            return False
    if kind == "boolean":
        return value in (0, 1) or str(value).lower() in _TRUTHS
    return kind_of(value) == ("list" if kind == "array" else kind)


def _outside(amount: float, schema: dict[str, Any], limits: dict[str, Any]) -> str | None:
    broken = (name for name, (breaks, _) in limits.items() if name in schema and breaks(amount, schema[name]))
    return next((limits[name][1].format(schema[name]) for name in broken), None)


def _unmet_by_text(text: str, schema: dict[str, Any], definitions: dict[str, Any]) -> str | None:
    if demand := _outside(len(text), schema, _LENGTHS):
        return demand
    try:
        return None if re.search(schema.get("pattern", ""), text) else f"text like {schema['pattern']}"
    except re.error:  # Pydantic's engine has another syntax
        return None


def _unmet_by_list(items: list[Any], schema: dict[str, Any], definitions: dict[str, Any]) -> str | None:
    if demand := _outside(len(items), schema, _LENGTHS):
        return demand
    if not isinstance(rule := schema.get("items"), dict):
        return None
    demands = (unmet_demand(item, rule, definitions) for item in items)
    return next((f"each item to be {demand}" for demand in demands if demand), None)


def _unmet_by_object(fields: dict[str, Any], schema: dict[str, Any], definitions: dict[str, Any]) -> str | None:
    for name in schema.get("required", ()):
        if name not in fields:
            return f"the field `{name}`"
    for name, item in fields.items():
        rule = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        if isinstance(rule, dict) and (demand := unmet_demand(item, rule, definitions)):
            return f"`{name}` to be {demand}"
    return None


_CONTENTS: dict[str, Any] = {"string": _unmet_by_text, "array": _unmet_by_list, "object": _unmet_by_object}
