"""Plain facts about the text of some code, by which the parent tells what a change to it is."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from ..protocol import Statement
from .fingerprint import Collector, called_names, checksum, running_parts
from .source import Function

_VOLATILE = re.compile(
    r"uuid[1467]|rand\w*|choices?|shuffle|sample|uniform|token_\w+|urandom|getrandbits|(?:utc)?now|today"
    r"|time(?:_ns)?|monotonic|perf_counter"
)
_MODEL_CALLS = re.compile(r"a?(?:invoke|stream|batch|stream_events)")
_LONGEST_WORD = 80


def facts_of(*collectors: Collector) -> dict[str, Any]:
    """The fields of a `Unit` that come from its text."""
    code = [one for collector in collectors for one in collector.code]
    files = {*(space.get("__file__", "") for _, space in code), *(file for one in collectors for file in one.files)}
    parts = [part for node, _ in code for part in running_parts(node)]
    constants = [part.value for part in parts if isinstance(part, ast.Constant)]
    names = (getattr(part, field, None) for part in parts for field in ("id", "attr", "arg"))
    words = {word for word in (*constants, *names) if isinstance(word, str) and len(word) <= _LONGEST_WORD}
    functions = [(node, namespace) for node, namespace in code if isinstance(node, Function)]
    return {
        "words": tuple(sorted(words)),
        "stores": tuple(sorted({key for part in parts for key in _stored_keys(part)})),
        "literals": tuple(sorted({repr(value)[:_LONGEST_WORD] for value in constants})),
        "fixed_entries": tuple(sorted({entry for part in parts for entry in _fixed_entries(part)})),
        "lookups": tuple(sorted({lookup for part in parts if (lookup := _lookup(part))})),
        "statements": tuple(one for node, space in functions for one in _statements(node, space.get("__file__", ""))),
        "parameters": tuple(sorted({name for node, _ in functions for name in _parameters(node, used=True)})),
        "unused": tuple(sorted({name for node, _ in functions for name in _parameters(node, used=False)})),
        "files": tuple(sorted(files)),
        "computes_keys": any(map(_computes_keys, parts)),
        "reads_context": any(map(_reads_context, parts)),
        "volatile": any(_VOLATILE.fullmatch(name) for node, _ in code for name in _sources(node)),
    }


def _parameters(function: Any, *, used: bool) -> list[str]:
    loaded = {part.id for part in ast.walk(function) if isinstance(part, ast.Name)}
    return [one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg) and (one.arg in loaded) == used]


def _stored_keys(node: ast.AST) -> list[str]:
    if isinstance(node, ast.keyword):
        return [node.arg] if node.arg else []
    is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
    if is_assigned and isinstance(node, ast.Attribute):
        return [node.attr]
    keys = node.keys if isinstance(node, ast.Dict) else [getattr(node, "slice", None)] if is_assigned else []
    return [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]


def _fixed_entries(node: ast.AST) -> list[str]:
    entries = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return [
        f"{key.value!s}={value.value!r}"[:_LONGEST_WORD]
        for key, value in entries
        if isinstance(key, ast.Constant) and isinstance(value, ast.Constant)
    ]


def _reads_context(node: ast.AST) -> bool:
    """As in `runtime.context.user`, `runtime.context["user"]` or `context = runtime.context`."""
    is_use = isinstance(node, (ast.Attribute, ast.Subscript, ast.Assign, ast.AnnAssign, ast.IfExp))
    return is_use and getattr(getattr(node, "value", None) or getattr(node, "test", None), "attr", "") == "context"


def _sources(node: ast.AST) -> set[str]:
    factories = (
        part.value for part in ast.walk(node) if isinstance(part, ast.keyword) and part.arg == "default_factory"
    )
    return called_names(node) | {ast.unparse(factory).rpartition(".")[2] for factory in factories}


def _statements(function: ast.AST, file: str) -> Iterator[Statement]:
    for node in ast.walk(function):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_inert = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal))
        if (isinstance(node, ast.stmt) and not is_docstring and not is_inert) or node is function:
            head = [part for part in ast.iter_child_nodes(node) if isinstance(part, (ast.expr, ast.withitem))]
            if head and (node is not function or isinstance(node, ast.Lambda)):
                text = type(node).__name__ + ast.dump(getattr(node, "op", ast.Pass())) + "".join(map(ast.dump, head))
                inner = [part for one in head for part in ast.walk(one)]
                last = max(getattr(part, "end_lineno", 0) for part in inner)
                yield Statement(checksum(text), file, node.lineno, last, tuple(filter(None, map(_fallback, inner))))  # type: ignore[attr-defined]


def _lookup(node: ast.AST) -> str | None:
    """The same for `table[key]` and `table.get(key)`."""
    if isinstance(node, ast.Subscript):
        return checksum(f"{ast.unparse(node.value)}[{ast.unparse(node.slice)}]")
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "get" and node.args:
        return checksum(f"{ast.unparse(node.func.value)}[{ast.unparse(node.args[0])}]")
    return checksum(ast.unparse(node)) if isinstance(node, ast.Attribute) else None


def _fallback(node: ast.AST) -> tuple[str, bool] | None:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        lookup, default = _lookup(node.values[0]), node.values[-1]
    elif isinstance(node, ast.Call) and len(node.args) == 2:
        lookup, default = _lookup(node), node.args[1]
    else:
        return None
    if lookup is None or not all(part.id.isupper() for part in ast.walk(default) if isinstance(part, ast.Name)):
        return None  # a default that is worked out from the input is no constant
    return lookup, ast.unparse(default) in ("0", "0.0", "''", "[]", "{}", "()", "None", "False")


def _computes_keys(node: ast.AST) -> bool:
    """Whether an update may hold a key that the code does not spell out."""
    if isinstance(node, ast.Dict):
        return any(not isinstance(key, ast.Constant) for key in node.keys)
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store) and not isinstance(node.slice, ast.Constant)
    if isinstance(node, (ast.Return, ast.Lambda)):
        value = node.value if isinstance(node, ast.Return) else node.body
        is_command = isinstance(value, ast.Call) and ast.unparse(value.func).endswith("Command")
        return isinstance(value, (ast.Call, ast.Name, ast.Await, ast.Subscript)) and not is_command
    return isinstance(node, ast.DictComp)


def reply_handling(collector: Collector) -> str:
    """The fingerprint of the expressions that a model's reply flows into. A change beside them is no change to them."""
    functions = [(node, namespace) for node, namespace in collector.code if isinstance(node, Function)]
    askers = {getattr(node, "name", "") for node, _ in functions if _asks(node, set())}
    if not askers:
        return collector.fingerprint  # a library makes the call, so any of the code may handle it
    found = [(part, namespace) for node, namespace in functions for part in _handlers(node, askers)]
    return Collector(code=found, apart=True).fingerprint


def _asks(node: ast.AST, askers: set[str]) -> bool:
    return any(name in askers or _MODEL_CALLS.fullmatch(name) for name in called_names(node))


def _handlers(function: ast.AST, askers: set[str]) -> Iterator[ast.AST]:
    tainted: set[str] = set()

    def holds_reply(node: ast.AST) -> bool:
        return _asks(node, askers) or any(isinstance(part, ast.Name) and part.id in tainted for part in ast.walk(node))

    bindings = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr, ast.For, ast.AsyncFor, ast.comprehension)
    for node in [node for node in ast.walk(function) if isinstance(node, bindings)] * 3:
        if holds_reply(node):
            stored = (part for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store))
            tainted |= {re.split(r"\W", ast.unparse(part))[0] for part in stored}

    def within(node: ast.AST) -> Iterator[ast.AST]:
        is_update = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Command")
        is_question = isinstance(node, ast.Call) and _MODEL_CALLS.fullmatch(getattr(node.func, "attr", ""))
        if is_question:
            return  # what is asked is compared as the request
        if isinstance(node, ast.expr) and not (is_update or isinstance(node, (ast.Dict, ast.List, ast.Await))):
            if holds_reply(node):
                yield node
        else:
            for child in ast.iter_child_nodes(node):
                yield from within(child)

    for child in ast.iter_child_nodes(function):
        yield from within(child)
