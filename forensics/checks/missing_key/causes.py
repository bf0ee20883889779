"""The sentences that name each cause of a missing key, and its fix. Rows and code lead to the same words."""

from typing import NamedTuple

from forensics.core.wording import count, names, near_miss
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.graph_view import runner, where
from forensics.runner.facts import Access, Code, Schema

NAME = "missing-key"


class Cause(NamedTuple):
    cause: str
    key: str | None
    story: str  # what went wrong, as the first half of a sentence
    fix: str
    writer: str | None = None
    related: tuple[str, ...] = ()
    from_caller: str | None = None  # the scope that the caller should have put it in


def declare(key: str, schema: Schema | None) -> str:
    if schema and key in schema.unused_schemas:
        return (
            f"`{schema.unused_schemas[key]}` declares `{key}`, but the graph was not given it: pass it "
            "as the state schema."
        )
    if schema and key in schema.keys:
        if schema.keys[key].in_input:
            return f"This graph already takes `{key}`, so older code dropped it. Replay to confirm the fix."
        if schema.keys[key].private:
            return (
                f"`{key}` is private, so no caller can set it: remove its `PrivateStateAttr` or `OmitFromInput`, or "
                "pass it in `context`."
            )
        return f"Add `{key}` to the graph's input schema."
    if schema and schema.path:
        return f"Declare `{key}` in `{schema.name}`, the state of the subgraph `{schema.path}`."
    return f"Declare `{key}` in the graph's state schema, and in its input schema if it has one."


def dropped_on_entry(key: str, path: str, schema: Schema | None) -> Cause:
    if path:
        story = f"The subgraph `{path}` was handed `{key}`, and dropped it on entry"
        fix = declare(key, schema) if schema else f"Declare `{key}` in that subgraph's state."
        return Cause("schema", key, story, fix)
    fix = "Send an answer as `Command(resume=...)`, and not as a dict." if key == "resume" else declare(key, schema)
    return Cause("schema", key, f"The caller sent `{key}`, and the graph dropped it on entry", fix)


def misspelt_by_caller(sent: str, declared: str) -> Cause:
    story = f"The caller sent `{sent}`, which the graph dropped because its key is `{declared}`"
    return Cause("typo", declared, story, f"Send it as `{declared}`.", related=(sent,))


def misspelt_in_schema(sent: str, declared: str) -> Cause:
    story = f"The caller sent `{sent}`, which the graph dropped because the schema spells it `{declared}`"
    return Cause("typo", declared, story, f"Spell it `{sent}` in the schema.", related=(sent,))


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
        "node": f"Return `{{'{key}': value}}` from `{code.name}`.",
        "router": f"A router cannot change state: set `{key}` in a node, and return it.",
    }.get(code.kind, f"Return `{{'{key}': value}}` from a node or state hook instead.")
    return Cause("mutation", key, story, fix, runner(code))


def hidden_runtime(tool: str, key: str | None, why: str | None) -> Cause:
    needs = f", so it cannot read `{key}`" if key else ""
    because = f" ({why.rstrip('.')})" if why else "; a decorator or an `args_schema` usually hides the parameter"
    story = f"The runtime never reaches `{tool}`{needs}{because}"
    fix = (
        f"Declare `runtime: ToolRuntime`, not optional, on the outermost function of `{tool}` "
        "(`functools.wraps` carries it through a decorator). If it has an `args_schema`, remove that or add "
        "`runtime` to it."
    )
    return Cause("wrapper", key, story, fix)


def not_injected(tool: str, key: str | None, caller: str) -> Cause:
    what = f"`{key}`" if key else "the runtime"
    story = f"`{caller}` invokes `{tool}` itself, without {what}, and only a ToolNode injects that"
    return Cause("wrapper", key, story, f"Run `{tool}` in a `ToolNode`, or have `{caller}` pass it the argument.")


def never_injected(tool: str, key: str) -> Cause:
    story = f"`{tool}` is refused for want of its argument `{key}`, which the state holds and nothing passes on"
    fix = f"Annotate the parameter with `InjectedState('{key}')`. `InjectedToolArg` only hides it from the model."
    return Cause("wrapper", key, story, fix)


def not_handed_back(key: str, path: str, writer: str) -> Cause:
    story = f"`{writer}` set `{key}` in the subgraph `{path}`, which did not hand it back"
    fix = (
        f"Declare `{key}` in the subgraph's output schema and in the enclosing graph's state. If a node invokes the "
        "subgraph, return it from that node. A handoff by `Command.PARENT` carries only what is in its `update`."
    )
    return Cause("schema", key, story, fix, writer)


def not_supplied(key: str, scope: str, senders: int = 0) -> Cause:
    others = f", which {count(senders, 'other thread')} got" if senders else ""
    if scope == "state":
        fix = f"Send `{key}` from every entry point; `forensics.guard.build_initial_state` checks that."
        return Cause("invocation", key, f"The caller never sent `{key}`{others}", fix, from_caller=scope)
    place = "`context`" if scope == "context" else "`config['configurable']`"
    fix = f"Pass `{key}` in {place} on every call, resumes included."
    return Cause("invocation", key, f"The caller did not pass `{key}` in {place}{others}", fix, from_caller=scope)


def only_in_result(key: str, tool: str, senders: int) -> Cause:
    others = f" (it did in {count(senders, 'other thread')})" if senders else ""
    story = f"`{tool}` returned `{key}` only in its result, which sets no state, and the caller did not send it{others}"
    fix = (
        f"If `{tool}` is meant to set it, return `Command(update={{'{key}': value, 'messages': [...]}})`. "
        "Otherwise send it in the input."
    )
    return Cause("unknown", key, story, fix, tool)


def not_saved(key: str) -> Cause:
    story = f"The caller sent `{key}` in the first call and not in this one, and an entrypoint keeps only what it saves"
    return Cause("unset", key, story, f"Send `{key}` in every call, or save it and read it from `previous`.")


def likely_no_context(key: str) -> Cause:
    story = f"Most likely the caller passed no `context`, since `{key}` was read from None and no state key was None"
    return Cause(
        "invocation", key, story, f"Pass `context` with `{key}` on every call. `--graph` can confirm the cause."
    )


def passed_in_config(key: str) -> Cause:
    story = f"The caller passed `{key}` in the config, and not in the input, so it never entered the state"
    fix = f"Send `{key}` in the input, or read it from `config['configurable']`."
    return Cause("invocation", key, story, fix, from_caller="state")


def left_out_of_send(key: str, node: str, payload: tuple[str, ...]) -> Cause:
    if sent := near_miss(key, payload):
        story = f"The Send to `{node}` carries `{sent}`, not `{key}`"
        return Cause("typo", key, story, "Use one spelling in the Send and in the node.", related=(sent,))
    story = f"The Send to `{node}` left out `{key}`, and such a node gets only what the Send carries"
    return Cause("invocation", key, story, f"Add `{key}` to the Send's payload.")


def not_passed_down(key: str, host: str) -> Cause:
    story = f"The enclosing graph had `{key}`, and `{host}` did not pass it to its subgraph"
    return Cause("invocation", key, story, f"Include `{key}` in the input that `{host}` gives the subgraph.")


def likely_narrowed(key: str, node: str) -> Cause:
    story = f"`{key}` was in the state, so most likely the node's own input schema leaves it out"
    return Cause("schema", key, story, f"Check the class that annotates the state of `{node}`, or use `--graph`.")


def written_beside(key: str, sibling: str, failure: Failure) -> Cause:
    who = "another tool call" if sibling == failure.node else f"`{sibling}`"
    story = f"`{key}` is written by {who} in the same step, so the value was not visible yet"
    fix = f"Have the model make the two calls in turn, so that `{failure.actor}` runs a step later."
    if not failure.tool:
        fix = f"Make `{failure.actor}` wait for `{sibling}`: by an edge, or where branches join, by `defer=True`."
    return Cause("unset", key, story, fix)


def not_written_yet(key: str, reader: str, writers: list[str], ran: list[str]) -> Cause:
    """Describe a read that came before any write. `ran` are the writers that had already run."""
    who = "a tool" if writers == ["tools"] else names(writers)
    story = (
        f"{names(ran)} ran without setting `{key}`"
        if ran
        else f"Only {who} sets `{key}`, and that had not happened yet"
    )
    return Cause("unset", key, story, f"Set `{key}` before `{reader}` can run, or let `{reader}` handle its absence.")


def never_seen(key: str, *, with_graph: bool) -> Cause:
    fix = "Add the graph (`--graph`): its code can show an assignment in place, or a write that the schema drops."
    if with_graph:
        fix = "Replay the thread to see which node loses it."
    return Cause("unknown", key, f"No thread shows `{key}` being sent or written as a state key", fix)


def sent_as_none(key: str) -> Cause:
    return Cause("invocation", key, f"The caller sent None for `{key}`", f"Send a value, or make `{key}` optional.")


def cleared(key: str) -> Cause:
    return Cause(
        "unknown", key, f"`{key}` was set, and has no value at the end", f"Find who clears `{key}` in its history."
    )


def never_set(key: str) -> Cause:
    return Cause(
        "unset", key, f"The thread finished and nothing set `{key}`", f"Set `{key}` on every path through the graph."
    )


def undeclared(key: str, schema: Schema) -> Cause:
    return Cause("schema", key, f"The graph does not declare `{key}`", declare(key, schema))
