"""The sentences that name each cause of a missing key, and its fix. Rows and code lead to the same words."""

from typing import NamedTuple

from forensics.agent.facts import Access, Code, Schema
from forensics.checks.graph_view import runner, where

NAME = "missing-key"


class Cause(NamedTuple):
    cause: str
    key: str | None
    story: str  # what went wrong, as the first half of a sentence
    fix: str
    writer: str | None = None
    related: tuple[str, ...] = ()


def declare(key: str, schema: Schema | None) -> str:
    if schema and key in schema.unused_schemas:
        return (
            f"`{schema.unused_schemas[key]}` declares `{key}`, but the graph was not given it: pass it "
            "as the state schema."
        )
    if schema and key in schema.keys:
        if schema.keys[key].private:
            return f"`{key}` is private, so no caller can set it: remove `PrivateStateAttr`, or pass it in `context`."
        return f"Add `{key}` to the graph's input schema."
    if schema and schema.path:
        return f"Declare `{key}` in `{schema.name}`, the state of the subgraph `{schema.path}`."
    return f"Declare `{key}` in the graph's state schema, and in its input schema if it has one."


def dropped_on_entry(key: str, path: str, schema: Schema | None) -> Cause:
    if path:
        story = f"The subgraph `{path}` was handed `{key}`, and dropped it on entry"
        return Cause(
            "schema", key, story, declare(key, schema) if schema else f"Declare `{key}` in that subgraph's state."
        )
    return Cause("schema", key, f"The caller sent `{key}`, and the graph dropped it on entry", declare(key, schema))


def misspelt_by_caller(sent: str, declared: str) -> Cause:
    story = f"The caller sent `{sent}`, which the graph dropped because its key is `{declared}`"
    return Cause("typo", declared, story, f"Send it as `{declared}`.", related=(sent,))


def misspelt_write(code: Code, access: Access, declared: str) -> Cause:
    story = (
        f"`{code.name}` returns `{access.key}` ({where(access)}), which the graph drops because its key is `{declared}`"
    )
    return Cause("typo", declared, story, f"Return it as `{declared}`.", runner(code), (access.key,))


def misspelt_read(reader: str, wanted: str, declared: str, place: str = "") -> Cause:
    story = f"`{reader}` reads `{wanted}`{place}, but the key is `{declared}`"
    return Cause("typo", declared, story, f"Read `{declared}` instead.", related=(wanted,))


def undeclared_write(code: Code, access: Access, schema: Schema) -> Cause:
    story = f"`{code.name}` returns `{access.key}` ({where(access)}), which the graph drops because it is not declared"
    return Cause("schema", access.key, story, declare(access.key, schema), runner(code))


def mutation(code: Code, access: Access) -> Cause:
    key = access.key
    if access.mode == "assign":
        story = f"`{code.name}` assigns `{key}` into the state it received ({where(access)}), which saves nothing"
    else:
        story = (
            f"`{code.name}` changes `{key}` in place and never returns it ({where(access)}), so no "
            "write records the change"
        )
    fix = {
        "tool": f"Return `Command(update={{'{key}': value, 'messages': [...]}})` from `{code.name}`.",
        "router": f"A router cannot change state: set `{key}` in a node, and return it.",
    }.get(code.kind, f"Return `{{'{key}': value}}` from a node or state hook instead.")
    return Cause("mutation", key, story, fix, runner(code))


def hidden_runtime(tool: str, key: str | None, why: str | None) -> Cause:
    needs = f", so it cannot read `{key}`" if key else ""
    because = f" ({why.rstrip('.')})" if why else "; a decorator or an `args_schema` usually hides the parameter"
    story = f"The runtime never reaches `{tool}`{needs}{because}"
    fix = (
        f"Declare `runtime: ToolRuntime`, not optional, on the outermost function of `{tool}` "
        "(`functools.wraps` carries "
        "it through a decorator). If it has an `args_schema`, remove that or add `runtime` to it."
    )
    return Cause("wrapper", key, story, fix)


def not_supplied(key: str, scope: str, senders: int = 0) -> Cause:
    others = f", which {senders:,} other thread{'s' * (senders > 1)} got" if senders else ""
    if scope == "state":
        fix = f"Send `{key}` from every entry point; `forensics.guard.build_initial_state` checks that."
        return Cause("invocation", key, f"The caller never sent `{key}`{others}", fix)
    place = "`context`" if scope == "context" else "`config['configurable']`"
    fix = f"Pass `{key}` in {place} on every call, resumes included."
    return Cause("invocation", key, f"The caller did not pass `{key}` in {place}{others}", fix)
