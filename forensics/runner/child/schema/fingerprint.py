"""A fingerprint of code that is the same in any folder or file, and changes when its behaviour may.

Module-level names count by the statements that set them, not by their values: those hold paths, clocks and ids.
"""

import ast
import enum
import functools
import hashlib
import inspect
import json
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from ..loading.project import data_files, file_of, is_own
from . import injection
from .local_names import called_names, inspects_code, with_numbered_locals
from .source import MISSING, Function, cells, definition, is_a, is_own_class, is_own_function, module_for, peek, tree

Namespace = dict[str, Any]
_DATA_FILE = re.compile(r"[\w./ -]+\.(?:txt|md|j2|jinja2?|ya?ml|json|toml|csv|prompt|tmpl)")
_FILE_READS = {"open", "read", "read_text", "load", "safe_load", "from_file"}
_FILE_WRITES = {"write", "write_text", "writelines", "writerow", "dump"}
# These differ from one build or machine to the next, and change no behaviour.
_INCIDENTAL = re.compile(
    r"id|_serialized|metadata|callbacks|tags|profile|cache|.*(?:client|_key|_url|_base|_dir|proxy|cwd)"
)


def fingerprint(*subjects: Any) -> str:
    return Collector(*subjects).fingerprint


def checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def dump(node: ast.AST) -> str:
    """A function that is only renamed is the same function."""
    text = ast.dump(node)
    return text.replace(f"name={node.name!r}", "", 1) if isinstance(node, ast.FunctionDef) else text


def runs_apart(value: Any) -> bool:
    """Tools, subgraphs and `@task`s are served or run on their own, whatever code calls them."""
    return is_a(value, "BaseTool", "Pregel", "_TaskFunction")


class Collector:
    """Gathers all that the subjects' behaviour may depend on.

    With `apart`, the tools, subgraphs and `@task`s that they use go into `reached`, and their code is left out.
    """

    def __init__(self, *subjects: Any, apart: bool = False, code: Iterable[tuple[ast.AST, Namespace]] = ()) -> None:
        self.parts: set[str] = set()
        self.reached: list[Any] = []
        self.code: list[tuple[ast.AST, Namespace]] = []  # the user's definitions and statements
        self.files: set[str] = set()
        self._apart, self._subjects = apart, subjects
        self._seen: dict[int, Any] = {}  # holds each object, so that its id is not used again
        self._names: set[tuple[int, str]] = set()
        self._attributes: set[str] = set()
        self._file_names: set[tuple[str, str]] = set()
        self._methods: list[tuple[str, ast.AST, Namespace]] = []
        self._instances: list[tuple[str, str, Any]] = []
        self._queue: list[tuple[ast.AST, Namespace, frozenset[str]]] = []
        for subject in subjects:
            self.value("", subject)
        for node, namespace in code:
            self._code(node, namespace)
        self._finish()
        self._read_named_files()
        self._add_text()
        self.fingerprint = checksum("\n".join(sorted(self.parts)))

    def _add_text(self) -> None:
        """Local names count only if some of the code may look at them."""
        nodes = [node for node, _ in self.code]
        self.parts.update(map(dump, nodes if any(map(inspects_code, nodes)) else map(with_numbered_locals, nodes)))

    def _read_named_files(self) -> None:
        """A prompt kept in a file is part of the code that names it. A file that the code writes is its output."""
        if self._attributes.isdisjoint(_FILE_WRITES):
            for module, name in self._file_names:
                for file in data_files(module, name):
                    self.files.add(str(file))
                    self.parts.add(f"{name} holds {hashlib.sha256(file.read_bytes()).hexdigest()}")

    def _finish(self) -> None:
        """Methods and fields count only if something names them, so that a change next door changes nothing."""
        while True:
            while self._queue:
                self._scan(*self._queue.pop())
            for name, method, namespace in list(self._methods):
                if name in self._attributes or name.startswith("__"):
                    self._code(method, namespace)
            wanted = [entry for entry in self._instances if entry[1] in self._attributes]
            self._instances = [entry for entry in self._instances if entry[1] not in self._attributes]
            for label, name, value in wanted:
                self.value(f"{label}.{name}", value, depth=2)
            if not self._queue and not wanted:
                return

    def _is_new(self, thing: Any) -> bool:
        is_new = id(thing) not in self._seen
        self._seen[id(thing)] = thing
        return is_new

    def value(self, label: str, value: Any, depth: int = 0) -> None:
        """Add something that has no statement of its own: the subject, or what it closes over or holds."""
        if isinstance(value, (str, bytes, int, float, enum.Enum)) or value is None:
            self.parts.add(f"{label}={value!r}")
        elif isinstance(value, (list, tuple, dict, set, frozenset)):
            items = sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value
            for key, item in items.items() if isinstance(items, dict) else enumerate(items):
                if depth < 8:
                    self.value(f"{label}[{key if isinstance(key, (str, int)) else ''}]", item, depth + 1)
        elif self._is_new(value):
            self._object(label, value)

    def _object(self, label: str, value: Any) -> None:
        if self._apart and runs_apart(value) and not any(value is subject for subject in self._subjects):
            self.reached.append(value)
            if is_a(value, "BaseTool"):
                self.parts.add(f"tool {value.name}")
        elif isinstance(value, functools.partial):
            self.value(label, [value.func, value.args, value.keywords])
        elif isinstance(value, types.MethodType):
            self.value(label, [value.__func__, value.__self__])
        elif type(value) is types.FunctionType:
            self._function(label, value)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._library_object(label, value)
        if is_own_class(type(value)):
            self._class(type(value))
            self._instances += [(label, name, held) for name, held in getattr(value, "__dict__", {}).items()]

    def _library_object(self, label: str, value: Any) -> None:
        """Add the user's code and settings that it holds."""
        if is_a(value, "BaseTool"):
            self.parts.add(f"tool {value.name} {value.return_direct} {value.response_format} {_schema(value)}")
            self.value(label, [*injection.functions(value), value.args_schema])
        elif is_a(value, "Pregel"):
            self.value(label, {name: node.bound for name, node in value.nodes.items()})
        elif _is_tool_node(value):
            options = ("_wrap_tool_call", "_awrap_tool_call", "_handle_tool_errors", "handle_tool_errors")
            self.value(label, [dict(value.tools_by_name), *(peek(value, name) for name in options)])
        elif is_a(value, "RunnableCallable", "RunnableLambda"):
            self.value(label, [peek(value, "func"), peek(value, "afunc")])
        elif peek(value, "__wrapped__") is not MISSING:
            self.value(label, peek(value, "__wrapped__"))
        elif is_a(value, "Serializable", "Runnable", "AgentMiddleware", "ToolStrategy", "ProviderStrategy"):
            settings = getattr(value, "__dict__", {}).items()
            self.parts.add(f"{label} is {type(value).__name__}")
            self.value(label, {name: held for name, held in settings if not _INCIDENTAL.fullmatch(name)})

    def _function(self, label: str, function: Any) -> None:
        closed = cells(function)
        if is_own_function(function):
            if node := definition(function):
                self._code(node, function.__globals__, frozenset(closed))
            else:
                self.parts.add(function.__code__.co_code.hex())
            for name, value in closed.items():
                self.value(f"{label}:{name}", value)
            for number, value in enumerate([*(function.__defaults__ or ()), function.__kwdefaults__]):
                self.value(f"{label}:default {number}", value)
        else:
            # `create_agent` keeps its prompt, model and middleware here. State classes count as schemas, not as code.
            self.parts.add(f"{label} runs {function.__code__.co_name}")
            held = {name: value for name, value in closed.items() if not _is_state_class(value)}
            self.value(label, {name: v.tools_by_name if _is_tool_node(v) else v for name, v in held.items()})
        if hasattr(function, "__wrapped__"):
            self.value(label, function.__wrapped__)

    def _class(self, kind: type) -> None:
        if is_own_class(kind):
            namespace = vars(sys.modules[kind.__module__])
            for node in ast.walk(tree(namespace["__file__"])):
                if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                    self._code(node, namespace)

    def _code(self, node: ast.AST, namespace: Namespace, hidden: frozenset[str] = frozenset()) -> None:
        if not self._is_new(node):
            return
        if not isinstance(node, ast.ClassDef):
            self.code.append((node, namespace))
            self._queue.append((node, namespace, hidden))
            return
        self.parts.add(f"class {node.name}")
        kind = namespace.get(node.name)
        # A library calls the methods of its subclasses by names that we never see.
        bases = {base.__name__ for base in getattr(kind, "__mro__", ()) if not is_own_class(base)} - {"object"}
        is_middleware = "AgentMiddleware" in bases  # each of its hooks is found as a method, by the node that runs it
        for part in (*node.bases, *node.decorator_list, *node.body):
            if isinstance(part, (ast.FunctionDef, ast.AsyncFunctionDef)) and (is_middleware or not bases):
                self._methods.append((part.name, part, namespace))
            elif is_middleware and not isinstance(part, (ast.Assign, ast.AnnAssign)):
                continue
            elif is_middleware:
                self._methods.append((re.split(r"\W", ast.unparse(part))[0], part, namespace))
            else:
                self._code(part, namespace)

    def _scan(self, node: ast.AST, namespace: Namespace, hidden: frozenset[str]) -> None:
        parts = [_as_attribute(part) for part in running_parts(node)]
        if isinstance(node, Function):
            hidden |= _local_names(parts)
        for part in parts:
            if isinstance(part, ast.Name) and part.id not in hidden:
                self._global(part.id, namespace)
            elif isinstance(part, ast.ImportFrom):
                for alias in part.names:
                    self._member(module_for(part.module, part.level, namespace), alias.name)
            elif isinstance(part, ast.Attribute):
                self._attributes.add(part.attr)
                self._member(_module(part.value, namespace), part.attr)
            elif isinstance(part, ast.Constant) and isinstance(part.value, str) and _DATA_FILE.fullmatch(part.value):
                self._file_names.add((namespace.get("__file__", ""), part.value))

    def _member(self, module: Any, name: str) -> None:
        if is_own(file_of(module)):
            self._global(name, vars(module))

    def _global(self, name: str, namespace: Namespace) -> None:
        if name not in namespace or name.startswith("__") or (id(namespace), name) in self._names:
            return
        self._names.add((id(namespace), name))
        value = namespace[name]
        if self._apart and runs_apart(value):
            self.value("", value)
            return
        if self._apart and isinstance(value, (list, tuple, dict)):
            self.value(
                "", [item for item in (value.values() if isinstance(value, dict) else value) if runs_apart(item)]
            )
        settings = _settings(namespace.get("__file__", ""))
        for node in settings.get(name) or settings.get("*", []):
            if isinstance(node, ast.ImportFrom):
                module = module_for(node.module, node.level, namespace)
                original = next((alias.name for alias in node.names if alias.asname == name), name)
                if is_own(file_of(module)):
                    self._member(module, original)
                else:
                    self.parts.add(f"{name} is {original}")
            elif not isinstance(node, ast.Import):
                self._code(node, namespace)
                if isinstance(value, (str, dict, list)) and not _FILE_READS.isdisjoint(called_names(node)):
                    self.value(name, value)  # it comes from a file whose name may be computed


def _local_names(parts: list[ast.AST]) -> set[str]:
    local = {part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load)}
    local |= {part.arg for part in parts if isinstance(part, ast.arg)}
    return local - {name for part in parts if isinstance(part, ast.Global) for name in part.names}


def _as_attribute(node: ast.AST) -> ast.AST:
    """`getattr(rates, "FEE")` names what `rates.FEE` does."""
    match node:
        case ast.Call(func=ast.Name(id="getattr"), args=[holder, ast.Constant(value=str(name)), *_]):
            return ast.Attribute(holder, name, ast.Load())
    return node


def _is_tool_node(value: Any) -> bool:
    return is_a(value, "ToolNode", "_ToolNode")


def _is_state_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, dict)


def _module(node: ast.expr, namespace: Namespace) -> Any:
    if isinstance(node, ast.Attribute):
        outer = _module(node.value, namespace)
        return vars(outer).get(node.attr) if inspect.ismodule(outer) else None
    return namespace.get(node.id) if isinstance(node, ast.Name) else None


def running_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Every node but annotations. A new state key must not mark each tool that names the state class as changed."""
    yield node
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from running_parts(child)


@functools.cache
def _settings(file: str) -> dict[str, list[ast.stmt]]:
    """For each module-level name, the statements that set it or change it in place."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in tree(file).body:
        if not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)):
            _index(statement, statement, found)
    return found


def _index(node: ast.AST, statement: ast.stmt, found: dict[str, list[ast.stmt]]) -> None:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        found.setdefault(node.name, []).append(node)
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        for alias in node.names:
            found.setdefault(alias.asname or alias.name, []).append(node)
    elif not isinstance(node, (ast.Lambda, ast.comprehension)):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if is_call or isinstance(getattr(node, "ctx", None), ast.Store):
            root: Any = node
            while isinstance(root, (ast.Expr, ast.Call, ast.Attribute, ast.Subscript)):
                root = root.func if isinstance(root, ast.Call) else root.value
            if isinstance(root, ast.Name):
                found.setdefault(root.id, []).append(statement)
        for child in ast.iter_child_nodes(node):
            _index(child, statement, found)


def shown_to_models(tool: Any) -> str:
    return checksum(f"{tool.description} {_schema(tool)}")


def _schema(tool: Any) -> str:
    """The arguments as the model sees them, and the names and policy that decide what is injected."""
    schema = tool.args_schema
    try:
        shown = json.dumps(tool.args, sort_keys=True, default=str)
    except Exception:  # a parameter type that has no JSON schema
        shown = ""
    names = sorted(getattr(schema, "model_fields", ()))
    return f"{shown} {names} {getattr(schema, 'model_config', {}).get('extra')}"
