"""Plain facts about the text of the project's code: the words in a unit, and the statements in a file."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from ..protocol import Statement
from .fingerprint import Collector, checksum, dump, running_parts
from .local_names import called_names, with_numbered_locals
from .source import Function, tree

_VOLATILE = re.compile(
    r"uuid[1467]|rand\w*|choices?|shuffle|sample|uniform|token_\w+|urandom|getrandbits|(?:utc)?now|today"
    r"|time(?:_ns)?|monotonic|perf_counter|time\.strftime|localtime|gmtime"
)
_LONGEST_WORD = 80
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


def facts_of(*collectors: Collector) -> dict[str, Any]:
    """The fields of a `Unit` that come from its text."""
    code = [(node, namespace.get("__file__", "")) for collector in collectors for node, namespace in collector.code]
    parts = [part for node, _ in code for part in running_parts(node)]
    return {
        "words": tuple(sorted(set(filter(None, map(_word, parts))))),
        "spans": tuple(sorted({(file, _first_line(node), node.end_lineno) for node, file in code})),  # type: ignore[attr-defined]
        "files": tuple(sorted({file for one in collectors for file in one.files})),
        "looks_up": any(map(_looks_up, parts)),
        "reads_context": any(map(_reads_context, parts)),
        "uses_store": any(map(_uses_store, parts)),
        "volatile": any(_VOLATILE.fullmatch(name) for node, _ in code for name in _sources(node)),
    }


def _word(node: ast.AST) -> str | None:
    word = node.value if isinstance(node, ast.Constant) else None
    for field in ("id", "attr", "arg"):
        word = getattr(node, field, word)
    return word if isinstance(word, str) and len(word) <= _LONGEST_WORD else None


def _first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _looks_up(node: ast.AST) -> bool:
    """Whether it finds code or a value by a name that it works out, which no fingerprint can follow."""
    if not isinstance(node, ast.Call):
        return False
    name = _word(node.func)
    if name == "getattr":
        return not any(isinstance(argument, ast.Constant) for argument in node.args[1:2])
    return name in ("globals", "vars", "eval", "exec", "import_module", "__import__")


def _reads_context(node: ast.AST) -> bool:
    """As in `runtime.context.user`, `runtime.context["user"]` or `context = runtime.context`."""
    used = [part for part in ast.iter_child_nodes(node) if getattr(part, "attr", "") == "context"]
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Assign, ast.AnnAssign, ast.IfExp)):
        return (getattr(node, "value", None) or getattr(node, "test", None)) in used
    # As in `runtime.context or {}`. A keyword argument only hands it on.
    return not isinstance(node, ast.keyword) and any("runtime" in ast.unparse(part) for part in used)


def _uses_store(node: ast.AST) -> bool:
    """Whether it asks LangGraph for the store. A shop or a vector store may have that name too."""
    if isinstance(node, ast.arg):
        kind = ast.unparse(node.annotation) if node.annotation else ""
        return "InjectedStore" in kind or (node.arg == "store" and (not kind or "BaseStore" in kind))
    if isinstance(node, ast.Attribute) and node.attr == "store":
        return "runtime" in ast.unparse(node.value)
    return isinstance(node, ast.Call) and _word(node.func) == "get_store"


def _sources(node: ast.AST) -> set[str]:
    """The names of the functions that it calls, or that it has called for a field's default."""
    keywords = (part for part in ast.walk(node) if isinstance(part, ast.keyword))
    factories = {ast.unparse(one.value).rpartition(".")[2] for one in keywords if one.arg == "default_factory"}
    dotted = {ast.unparse(part) for part in ast.walk(node) if getattr(part, "attr", "") == "strftime"}
    return called_names(node) | factories | dotted


def statements_in(file: str, loaded: set[tuple[str, int]]) -> list[Statement]:
    """Each statement that can run, in order. `loaded` holds the lines that ran as the graph was imported and built."""
    found = []
    for node, scope, place, function in _statements(tree(file), "", "", ""):
        head = {name: value for name, value in ast.iter_fields(node) if name not in _BLOCKS}
        parts = [part for value in head.values() for part in _nodes_in(value)]
        first = _first_line(getattr(node, "pattern", node))
        last = max([first, *(getattr(part, "end_lineno", None) or first for part in parts)])
        text = f"{scope} {place} {type(node).__name__} {[_dump(value) for value in head.values()]}"
        has_run = any((file, line) in loaded for line in range(first, last + 1))
        found.append(Statement(checksum(text), file, first, last, scope, has_run, function))
    return found


def _statements(holder: ast.AST, scope: str, place: str, function: str) -> Iterator[tuple[Any, str, str, str]]:
    """With the function or class that each is in, its blocks there, and the mark of its outermost function."""
    if not function and isinstance(holder, Function):
        function = checksum(dump(with_numbered_locals(holder)))
    for block in _BLOCKS:
        for node in getattr(holder, block, ()):
            if _is_inert(node):
                continue
            if not isinstance(node, ast.Try):
                yield node, scope, f"{place} {block}", function
            if isinstance(node, _DEFINITIONS):
                yield from _statements(node, f"{scope}.{node.name}", "", function)
            else:
                yield from _statements(node, scope, f"{place} {block}", function)


def _is_inert(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_script = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    return is_docstring or is_script or isinstance(node, (ast.Global, ast.Nonlocal, ast.Pass))


def _nodes_in(value: Any) -> Iterator[ast.AST]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, ast.AST):
            yield from ast.walk(item)


def _dump(value: Any) -> Any:
    if isinstance(value, list):
        return [_dump(item) for item in value]
    return ast.dump(value) if isinstance(value, ast.AST) else value
