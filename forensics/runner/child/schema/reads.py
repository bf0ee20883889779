"""Which keys of the state a function can read. Any use that this cannot follow means all of them."""

import ast
import contextlib
import functools
import inspect
import types
import typing
from dataclasses import dataclass, field
from typing import Any

from . import injection
from .source import cells, definition, is_a, peek

_MOST_DEPTH = 4


@dataclass
class Reads:
    keys: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)  # with no default
    tested: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # of an object, which may be methods and not keys
    escapes: bool = False

    def among(self, channels: Any) -> tuple[str, ...] | None:
        """None for all keys."""
        if self.escapes or any(name not in channels for name in self.attributes):
            return None
        return tuple(sorted(self.keys | self.attributes))


def of_runnable(runnable: Any) -> Reads:
    """For a node or a router."""
    reads = Reads()
    function = None
    if is_a(runnable, "RunnableCallable", "RunnableLambda") and not hasattr(runnable, "tools_by_name"):
        function = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
    _follow(function, 0, "state", reads, 0)
    return reads


def of_tool(tool: Any) -> Reads:
    reads, injected = Reads(), injected_state(tool)
    reads.keys = {key for key in injected.values() if key}
    for function in map(inspect.unwrap, injection.functions(tool)):
        for name, parameter in inspect.signature(function).parameters.items():
            if name in injected and injected[name] is None:
                _follow(function, name, "state", reads, 0)
            elif name == "runtime" or "ToolRuntime" in str(parameter.annotation):
                _follow(function, name, "runtime", reads, 0)
            elif parameter.kind is parameter.VAR_KEYWORD and len(inspect.signature(function).parameters) <= 2:
                reads.escapes |= "runtime" in getattr(tool.args_schema, "model_fields", ()) or None in injected.values()
    return reads


def injected_state(tool: Any) -> dict[str, Any]:
    """The parameters marked InjectedState, each with the key that it asks for, or None for the whole state."""
    hints: dict[str, Any] = {}
    for annotated in (*injection.functions(tool), tool.args_schema):
        with contextlib.suppress(Exception):  # a JSON schema, or a name that only type checkers can see
            hints |= typing.get_type_hints(annotated, include_extras=True)
    return {
        name: getattr(marker, "field", None)
        for name, hint in hints.items()
        for part in (hint, *typing.get_args(hint))
        for marker in getattr(part, "__metadata__", ())
        if "InjectedState" in (type(marker).__name__, getattr(marker, "__name__", ""))
    }


def _follow(function: Any, parameter: int | str, role: str, reads: Reads, depth: int) -> None:
    """`role` says if the parameter is the state, or the runtime that holds it."""
    owner = None
    while isinstance(function, (functools.partial, types.MethodType)):
        is_method = isinstance(function, types.MethodType)
        owner = function.__self__ if is_method else owner  # type: ignore[union-attr]
        if isinstance(parameter, int):
            parameter += 1 if is_method else len(function.args)  # type: ignore[union-attr]
        function = function.__func__ if is_method else function.func  # type: ignore[union-attr]
    tree = definition(function) if type(function) is types.FunctionType and depth < _MOST_DEPTH else None
    positional = [one.arg for one in (*tree.args.posonlyargs, *tree.args.args)] if tree else []
    name = next(iter(positional[parameter:]), None) if isinstance(parameter, int) else parameter
    if tree is None or name not in (*positional, *(one.arg for one in tree.args.kwonlyargs)):
        reads.escapes = True
        return
    parents = {child: parent for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent)}
    names = {**function.__globals__, **cells(function), **({positional[0]: owner} if owner is not None else {})}
    for node in parents:
        if isinstance(node, ast.Name) and node.id == name:
            _use(node, role, parents, names, reads, depth)


def _use(
    node: ast.AST, role: str, parents: dict[ast.AST, ast.AST], names: dict[str, Any], reads: Reads, depth: int
) -> None:
    parent = parents[node]
    call = parents[parent] if isinstance(parent, ast.keyword) else parent
    if isinstance(call, ast.Call) and call.func is not node:
        place = parent.arg if isinstance(parent, ast.keyword) else call.args.index(node)  # type: ignore[arg-type]
        is_plain = place is not None and not any(isinstance(one, ast.Starred) for one in call.args)
        _follow(_callee(call.func, names) if is_plain else None, place or 0, role, reads, depth + 1)
    elif role == "runtime":
        if isinstance(parent, ast.Attribute) and parent.attr == "state":
            _use(parent, "state", parents, names, reads, depth)
        reads.escapes |= not isinstance(parent, ast.Attribute)
    elif isinstance(parent, ast.Subscript) and (key := _text(parent.slice)):
        reads.keys.add(key)
        reads.needs.add(key)
    elif key := _asked_for(parent, parents):
        reads.keys.add(key)
        reads.tested.add(key)
    elif isinstance(parent, ast.Attribute):
        reads.attributes.add(parent.attr)
    else:
        reads.escapes = True


def _asked_for(parent: ast.AST, parents: dict[ast.AST, ast.AST]) -> str | None:
    """The key in `state.get("key")` or `"key" in state`."""
    if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], (ast.In, ast.NotIn)):
        return _text(parent.left)
    call = parents.get(parent)
    is_get = isinstance(parent, ast.Attribute) and parent.attr == "get"
    return _text(call.args[0]) if is_get and isinstance(call, ast.Call) and call.args else None


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _callee(node: ast.AST, names: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return peek(_callee(node.value, names), node.attr)
    return names.get(node.id) if isinstance(node, ast.Name) else None
