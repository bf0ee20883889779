"""From live functions to their syntax trees, and through whatever wraps them."""

import ast
import functools
import importlib
import importlib.util
import inspect
import sys
import tokenize
import types
from typing import Any

from ..loading.project import is_own

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
MISSING = object()


@functools.cache
def tree(file: str) -> ast.Module:
    try:
        with tokenize.open(file) as text:
            return ast.parse(text.read())
    except (OSError, SyntaxError, ValueError):
        return ast.Module(body=[], type_ignores=[])


def is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_own(value.__code__.co_filename)


def is_own_class(kind: Any) -> bool:
    return isinstance(kind, type) and is_own(getattr(sys.modules.get(kind.__module__), "__file__", None))


def is_a(value: Any, *names: str) -> bool:
    """isinstance by class name, for library classes that move between releases."""
    return any(base.__name__ in names and not is_own_class(base) for base in type(value).__mro__)


def definition(function: Any) -> Function | None:
    return _definition(function.__code__.co_filename, function.__code__)


@functools.cache
def _definition(file: str, code: types.CodeType) -> Function | None:
    found = [node for node in _functions(file).get(code.co_firstlineno, ()) if _name(node) == code.co_name]
    if len(found) < 2:
        return next(iter(found), None)
    # Several lambdas share the line: take the one made of the same words, in the same order.
    words = {*code.co_names, *code.co_varnames, *code.co_freevars, *map(repr, _constants(code.co_consts))}
    return min(found, key=lambda node: (len(words ^ _words(node)), _outline(_compiled(node)) != _outline(code)))


def _compiled(node: Any) -> types.CodeType:
    outer = compile(ast.Expression(node), "<lambda>", "eval")
    return [value for value in outer.co_consts if isinstance(value, types.CodeType)][-1]


def _outline(code: types.CodeType) -> list[Any]:
    return [value for value in code.co_consts if not isinstance(value, types.CodeType)]


@functools.cache
def _functions(file: str) -> dict[int, list[Function]]:
    by_line: dict[int, list[Function]] = {}
    for node in ast.walk(tree(file)):
        if isinstance(node, Function):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            by_line.setdefault(first, []).append(node)
    return by_line


def _name(node: Function) -> str:
    return getattr(node, "name", "<lambda>")


def _constants(values: tuple[Any, ...]) -> list[Any]:
    return [item for value in values for item in (_constants(value) if isinstance(value, tuple) else [value])]


def _words(node: ast.AST) -> set[str]:
    return {
        repr(part.value) if isinstance(part, ast.Constant) else getattr(part, "id", None) or getattr(part, "attr", "")
        for part in ast.walk(node)
    }


def cells(function: Any) -> dict[str, Any]:
    """The variables that a function closes over."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def peek(owner: Any, name: str) -> Any:
    """An attribute, or MISSING, without running a property or __getattr__. Methods come back bound."""
    value = inspect.getattr_static(owner, name, MISSING)
    if value is MISSING:
        private = inspect.getattr_static(owner, "__pydantic_private__", None) and not isinstance(owner, type)
        return (getattr(owner, "__pydantic_private__", None) or {}).get(name, MISSING) if private else MISSING
    on_class = isinstance(owner, type)
    if isinstance(value, (classmethod, staticmethod)):
        return value.__get__(None, owner if on_class else type(owner))
    if on_class or inspect.getattr_static(type(owner), name, MISSING) is not value:
        return value
    if isinstance(value, (types.FunctionType, types.MemberDescriptorType)):
        return getattr(owner, name, MISSING)
    return value


def wrapped_by_library(value: Any) -> Any:
    """The user's callable inside a library's decorator, or None."""
    inner = peek(value, "__wrapped__")
    if inner is not MISSING:
        return inner
    if type(value) is types.FunctionType:
        own = [item for item in cells(value).values() if callable(item) and innermost(item, closures=False)]
        return own[0] if len(own) == 1 else None
    return None


def innermost(value: Any, *, closures: bool = True) -> Any:
    """The user's function that a callable comes down to, under partials and decorators. None if there is none."""
    best: Any = None
    for _ in range(12):
        if isinstance(value, type):
            break
        if is_own_function(value):
            best = value
        if isinstance(value, functools.partial):
            value = value.func
        elif isinstance(value, types.MethodType):
            value = value.__func__
        elif peek(value, "__wrapped__") is not MISSING:
            value = peek(value, "__wrapped__")
        elif type(value) is not types.FunctionType:
            value = inspect.getattr_static(type(value), "__call__", None)
            if not is_own_function(value):
                break
        elif closures and (value is not best or value.__code__.co_flags & inspect.CO_VARKEYWORDS):
            value = wrapped_by_library(value)
        else:
            break
    return best


def module_for(name: str | None, level: int, namespace: dict[str, Any]) -> Any:
    """The module that an import statement names. Only the user's own are imported for the purpose."""
    try:
        full = importlib.util.resolve_name("." * level + (name or ""), namespace.get("__package__"))
        if full not in sys.modules:
            top = full.partition(".")[0]
            spec = importlib.util.find_spec(top)
            places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
            if top == "langgraph" or any(is_own(place) for place in places if place not in ("built-in", "frozen")):
                importlib.import_module(full)
        return sys.modules.get(full)
    except (Exception, SystemExit):
        return None
