"""Puts numbers in the place of a function's local names, so that renaming one is no change of code.

A name stays wherever anything might depend on its spelling. That only costs a replay of the function.
"""

import ast
import copy
import dis
import functools
import re
import types
from collections.abc import Iterator

# These show the variables or the text of a function to other code, perhaps from a helper or a decorator.
_INSPECTING = {"locals", "vars", "dir", "eval", "exec", "f_locals", "f_code", "__code__", "capture_locals"}
_INSPECTING |= {"getargvalues", "getclosurevars", "getsource", "getsourcelines"}
# With these, pandas, DuckDB, Polars and numexpr look up the words of a text among the variables of their caller.
_QUERYING = {"query", "sql", "execute", "evaluate"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@functools.cache
def inspects_code(node: ast.AST) -> bool:
    return any(word in _INSPECTING for part in ast.walk(node) for word in _strings_of(part))


@functools.cache
def with_numbered_locals(node: ast.AST) -> ast.AST:
    """Return a copy of a function that does the same. Anything that is not sure to is returned as it is."""
    if not isinstance(node, _DEFINITIONS) or inspects_code(node) or not _QUERYING.isdisjoint(called_names(node)):
        return node
    try:
        kept, numbered = _names_that_matter(node), copy.deepcopy(node)
    except (SyntaxError, RecursionError):  # one with `nonlocal` does not compile by itself
        return node
    numbers: dict[str, str] = {}
    for part in ast.walk(numbered):
        field = "name" if isinstance(part, ast.ExceptHandler) else "id"
        name = getattr(part, field, None)
        if name and name not in kept and "__" not in name:  # Python respells `__name` inside a class
            setattr(part, field, numbers.setdefault(name, str(len(numbers))))
    return numbered


def called_names(node: ast.AST) -> set[str]:
    calls = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return {getattr(function, "attr", None) or getattr(function, "id", "") for function in calls}


def _names_that_matter(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    parts = list(ast.walk(function))
    kept = set(_looked_up(compile(ast.Module([function], []), "<function>", "exec", dont_inherit=True)))
    # A variable that no code reads may be there for a library to find.
    names = [part for part in parts if isinstance(part, ast.Name)]
    kept |= {one.id for one in names} - {one.id for one in names if isinstance(one.ctx, ast.Load)}
    labels = set(map(_label_in, parts)) | {key for part in parts if isinstance(part, ast.Dict) for key in part.keys}
    for part in parts:
        # Parameters, imports, inner functions and patterns are named here. So is a variable in a formula's text.
        if not (part in labels or isinstance(part, (ast.Name, ast.ExceptHandler, ast.Attribute, ast.keyword))):
            kept.update(word for text in _strings_of(part) for word in (*text.split("."), *re.findall(r"\w+", text)))
        for seen in _seen_as_text(part):
            kept.update(one.id for one in ast.walk(seen) if isinstance(one, ast.Name))
    return kept


def _looked_up(code: types.CodeType) -> Iterator[str]:
    """The names that are not local somewhere in it. The compiler knows that best."""
    for one in dis.get_instructions(code):
        if isinstance(one.argval, types.CodeType):
            yield from _looked_up(one.argval)
        elif one.opcode in dis.hasname and not one.opname.endswith(("ATTR", "METHOD")):
            yield one.argval


def _label_in(node: ast.AST) -> ast.AST | None:
    """A docstring or a key. `messages = state["messages"]` does not depend on the variable's name."""
    match node:
        case ast.Expr(value=label) | ast.Subscript(slice=label) | ast.Call(ast.Attribute(attr="get"), [label, *_]):
            return label
    return None


def _seen_as_text(node: ast.AST) -> list[ast.AST]:
    """The names in a class become its fields, a type knows its name, and an annotation may be kept as text."""
    if type(node).__name__ in ("ClassDef", "TypeAlias"):  # older Pythons lack the second
        return [node]
    return list(filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))))


def _strings_of(node: ast.AST) -> list[str]:
    values = (one for _, value in ast.iter_fields(node) for one in (value if isinstance(value, list) else [value]))
    return [one for one in values if isinstance(one, str)]
