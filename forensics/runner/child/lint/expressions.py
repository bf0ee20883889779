"""Evaluate one function's expressions to what they may be, recording each use of a key on the way."""

from __future__ import annotations

import ast
import builtins
import itertools
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..schema.source import Function, cells, is_a
from .conduct import is_shared, joined
from .keys import Key
from .values import (
    UNKNOWN,
    Call,
    Given,
    Items,
    Keyed,
    Known,
    Nested,
    Place,
    Value,
    as_keyed,
    either,
    element,
    options,
    strings,
)

if TYPE_CHECKING:
    from .reader import Reader

_ACCUMULATES = {"append", "appendleft", "extend", "insert", "pop", "popleft"}


class Expressions(ast.NodeVisitor):
    """Each `visit_` method returns a Value. Syntax that has no method is only searched for uses."""

    def __init__(self, reader: Reader, function: Any, outer: Expressions | None = None) -> None:
        self.reader, self.uses, self.conduct = reader, reader.uses, reader.uses.conduct
        self.function = function  # the live function whose globals and closure are in sight
        self.outer = outer
        self.names: dict[str, Value] = {}
        self.returns: list[Value] = []
        self.yields: list[Value] = []
        self.nested: list[Nested] = []

    def place(self, node: ast.expr | ast.stmt | ast.arg | ast.ExceptHandler) -> Place:
        return self.function.__code__.co_filename, node.lineno

    def generic_visit(self, node: ast.AST) -> Value:
        super().generic_visit(node)
        return UNKNOWN

    def keys_asked_by(self, test: ast.expr) -> frozenset[Key]:
        """Evaluate a condition, and return the keys whose presence it asks about."""
        start = len(self.uses.asked)
        if self.visit(test) is self.uses.context:
            self.uses.asked.append(("context", "*"))
        return frozenset(self.uses.asked[start:])

    @contextmanager
    def conditionally(self, guarded: frozenset[Key] = frozenset()) -> Iterator[None]:
        """Read code that may not run, under a condition that asked about these keys."""
        before, effects = self.uses.guarded, self.conduct.so_far
        self.uses.guarded |= guarded
        self.uses.conditions += 1
        yield
        self.uses.conditions -= 1
        self.uses.guarded, self.conduct.so_far = before, joined(effects, self.conduct.so_far)

    def local(self, name: str) -> Value | None:
        return self.names.get(name) or (self.outer.local(name) if self.outer else None)

    def outlives_the_run(self, node: ast.expr) -> bool:
        """Whether the expression is, or is inside, an object that was made when the module was imported."""
        name = root_name(node)
        root = self.visit(name) if name else None
        if name is None or not isinstance(root, Known) or isinstance(root.value, types.ModuleType):
            return False
        return name is not node or is_shared(root) or not self.local(name.id)  # a local number is only bound anew

    def bind(self, target: ast.expr, value: Value) -> None:
        """Assign to a name, key, attribute or tuple of those."""
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            for index, part in enumerate(target.elts):
                self.bind(part, either(_unpacked(option, index, len(target.elts)) for option in options(value)))
        elif isinstance(target, (ast.Subscript, ast.Attribute)):
            key = self.visit(target.slice) if isinstance(target, ast.Subscript) else Known(target.attr)
            for owner in options(self.visit(target.value)):
                self.reader.members.set(owner, key, value, self.place(target))

    def visit_Constant(self, node: ast.Constant) -> Value:
        return Known(node.value)

    def visit_Name(self, node: ast.Name) -> Value:
        if value := self.local(node.id):
            return value
        if node.id not in self.function.__code__.co_varnames:
            for namespace in (cells(self.function), self.function.__globals__, vars(builtins)):
                if node.id in namespace:
                    return known(namespace[node.id])
        return UNKNOWN

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        return self.reader.members.attribute(self.visit(node.value), node.attr, self.place(node))

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        owner, key, place = self.visit(node.value), self.visit(node.slice), self.place(node)
        if isinstance(node.slice, ast.Slice):
            return UNKNOWN
        self.conduct.used(owner, "[]", place)
        self.conduct.used(key, "as a key", place)
        return either(self.reader.members.item(option, key, "read", place) for option in options(owner))

    def visit_Call(self, node: ast.Call) -> Value:
        if not isinstance(node.func, ast.Attribute):
            return self.reader.call(self.visit(node.func), self._arguments(node))
        owner, name, call = self.visit(node.func.value), node.func.attr, self._arguments(node)
        adds_to_store = name in ("put", "aput") and "uuid" in ast.unparse(node)
        queues = name.startswith("put") and isinstance(owner, Known) and is_a(owner.value, "Queue")
        if adds_to_store or queues or (name in _ACCUMULATES and self.outlives_the_run(node.func.value)):
            self.conduct.effect(call.label, call.place)
        return either([self.reader.call_method(option, name, call) for option in options(owner)])

    def _arguments(self, node: ast.Call) -> Call:
        positional = self._sequence(node.args)
        call = Call(self.place(node), ast.unparse(node.func)[-60:], positional.items, incomplete=not positional.exact)
        call.forwarded = any(isinstance(argument, ast.Starred) for argument in node.args)
        for keyword in node.keywords:
            if keyword.arg:
                call.named[keyword.arg] = self.visit(keyword.value)
                continue
            spread = Keyed().update(self.visit(keyword.value), call.place)
            call.named.update({name: item for name, (item, _) in spread.entries.items()})
            call.spread.append(spread)
            call.incomplete |= not spread.is_complete
            call.forwarded = True
        return call

    def visit_Await(self, node: ast.Await) -> Any:
        return self.visit(node.value)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.bind(node.target, self.visit(node.value))
        return self.names[node.target.id]

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> Value:
        value = self.visit(node.value) if node.value else UNKNOWN
        self.yields.append(element(value) if isinstance(node, ast.YieldFrom) else value)
        return UNKNOWN

    visit_YieldFrom = visit_Yield

    def visit_Lambda(self, node: Function) -> Value:
        self.nested.append(Nested(node, self))
        return self.nested[-1]

    def visit_Dict(self, node: ast.Dict) -> Value:
        made = Keyed()
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                made.update(self.visit(value), self.place(value))
            else:
                self.uses.put(made, self.visit(key), self.visit(value), self.place(key))
        return made

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        return self._sequence(node.elts, is_tuple=isinstance(node, ast.Tuple))

    visit_Tuple = visit_Set = visit_List

    def _sequence(self, nodes: list[ast.expr], *, is_tuple: bool = False) -> Items:
        made = Items([], exact=True, is_tuple=is_tuple)
        for node in nodes:
            if not isinstance(node, ast.Starred):
                made.items.append(self.visit(node))
            elif isinstance(inner := self.visit(node.value), Items):
                made.items += inner.items
                made.exact &= inner.exact
            else:
                made.items.append(element(inner))
                made.exact = False
        return made

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        names = dict(self.names)
        with self.conditionally():
            for loop in node.generators:
                self.bind(loop.target, element(self.visit(loop.iter)))
                for test in loop.ifs:
                    self.uses.guarded |= self.keys_asked_by(test)
            made = self._dict_of(node) if isinstance(node, ast.DictComp) else Items([self.visit(node.elt)])
        self.names = names
        return made

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def _dict_of(self, node: ast.DictComp) -> Value:
        made, key = Keyed(), self.visit(node.key)
        is_filtered = any(loop.ifs for loop in node.generators)  # so none of its keys is sure to be there
        self.uses.put(made, UNKNOWN if is_filtered else key, self.visit(node.value), self.place(node))
        return made

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        with self.conditionally(self.keys_asked_by(node.test)):
            return either([self.visit(node.body), self.visit(node.orelse)])

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        start = len(self.uses.asked)
        values = [self.visit(node.values[0])]
        for operand in node.values[1:]:
            with self.conditionally(frozenset(self.uses.asked[start:])):
                values.append(self.visit(operand))
        return either(values) if isinstance(node.op, ast.Or) else UNKNOWN

    def visit_Compare(self, node: ast.Compare) -> Value:
        left, right, *_ = [self.visit(part) for part in (node.left, *node.comparators)]
        place, is_membership = self.place(node), isinstance(node.ops[0], (ast.In, ast.NotIn))
        if _is_tuple(left) or _is_tuple(element(right) if is_membership else right):
            self.conduct.used(either([left, right]), "compared with a tuple", place)
        if is_membership:
            self.conduct.used(right, "in", place)
            for owner in options(right):
                if isinstance(owner, Keyed):
                    self.uses.read(owner, left, "test", place)
        return UNKNOWN

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        left, right, place = self.visit(node.left), self.visit(node.right), self.place(node)
        both = either([left, right])
        if isinstance(node.op, ast.BitOr) and any(as_keyed(option, place) for option in options(both)):
            return Keyed().update(both, place)
        if not isinstance(node.op, ast.Add):
            return UNKNOWN
        self.conduct.used(both, "+", place)
        if isinstance(left, Items) or isinstance(right, Items):
            return Items([element(left), element(right)])
        return _concatenated([left, right])

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        return _concatenated([self.visit(part) for part in node.values])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        is_enum = isinstance(value, Known) and type(value.value) is not str  # its text depends on Python's version
        return UNKNOWN if is_enum or node.format_spec or node.conversion != -1 else value


def known(value: Any) -> Value:
    return Given("store") if is_a(value, "BaseStore") else Known(value)


def root_name(node: ast.expr) -> ast.Name | None:
    """Return the variable at the start of `a.b[c].setdefault(d)`."""
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return root_name(node.value)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("setdefault", "get"):
        return root_name(node.func)
    return node if isinstance(node, ast.Name) else None


def _is_tuple(value: Value) -> bool:
    return any(
        (isinstance(one, Items) and one.is_tuple) or (isinstance(one, Known) and type(one.value) is tuple)
        for one in options(value)
    )


def _concatenated(parts: list[Value]) -> Value:
    choices = itertools.product(*map(strings, parts))
    return either(Known("".join(words)) for words in itertools.islice(choices, 201))  # `either` gives up past 200


def _unpacked(value: Value, index: int, count: int) -> Value:
    if isinstance(value, Items) and value.exact and len(value.items) == count:
        return value.items[index]
    if isinstance(value, Known) and type(value.value) in (list, tuple) and len(value.value) == count:
        return Known(value.value[index])
    return element(value) if isinstance(value, Items) else UNKNOWN
