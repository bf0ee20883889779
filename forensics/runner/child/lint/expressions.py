"""Evaluate expressions to what they may be, recording each use of a key on the way."""

import ast
import builtins
import enum
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..schema import fields
from ..schema.source import MISSING, cells, is_a, is_own_function, peek
from .conduct import is_tuple, joined
from .key_accesses import KeyAccesses
from .values import (
    UNKNOWN,
    Arguments,
    Bag,
    Frame,
    Holder,
    Items,
    Keys,
    Known,
    Nested,
    Part,
    Place,
    Proof,
    Value,
    as_bag,
    either,
    element,
    options,
    proof,
    strings,
)


class Expressions(ABC):
    def __init__(self, seen: KeyAccesses) -> None:
        self.seen = seen
        self.frame = Frame(None, "")

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, place: Place) -> Value: ...

    @abstractmethod
    def call_expression(self, node: ast.Call) -> Value: ...

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return self.frame.file, node.lineno

    def evaluate(self, node: ast.expr | None) -> Value:
        match node:
            case None:
                return Known(None)
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return self.lookup(node.id)
            case ast.Attribute():
                return either(
                    self.attribute(o, node.attr, self.place(node)) for o in options(self.evaluate(node.value))
                )
            case ast.Subscript():
                owner, key = self.evaluate(node.value), self.evaluate(node.slice)
                if isinstance(node.slice, ast.Slice):
                    return UNKNOWN
                self.seen.conduct.used(owner, "[]", self.place(node))
                self.seen.conduct.used(key, "as a key", self.place(node))
                return either(self.item(option, key, "read", self.place(node)) for option in options(owner))
            case ast.Call():
                return self.call_expression(node)
            case ast.Await():
                return self.evaluate(node.value)
            case ast.NamedExpr():
                value = self.frame.names[node.target.id] = self.evaluate(node.value)
                return value
            case ast.Dict():
                return self._dict(node)
            case ast.List() | ast.Tuple() | ast.Set():
                return replace(self.sequence(node.elts), is_tuple=isinstance(node, ast.Tuple))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.IfExp():
                shown = proof(self.evaluate(node.test))
                with self.assuming(shown.if_true):
                    first = self.evaluate(node.body)
                with self.assuming(shown.if_false):
                    return either([first, self.evaluate(node.orelse)])
            case ast.BoolOp():
                return self._and(node) if isinstance(node.op, ast.And) else self._or(node)
            case ast.UnaryOp(op=ast.Not()):
                shown = proof(self.evaluate(node.operand))
                return Proof(shown.if_false, shown.if_true)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
                return Known(-number)
            case ast.Compare(ops=[operator], comparators=[right]):
                return self._compare(self.evaluate(node.left), operator, self.evaluate(right), self.place(node))
            case ast.BinOp():
                return self.combine(self.evaluate(node.left), node.op, self.evaluate(node.right), self.place(node))
            case ast.JoinedStr():
                return _joined([self.evaluate(part) for part in node.values])
            case ast.FormattedValue(conversion=-1, format_spec=None):
                value = self.evaluate(node.value)
                # How an enum formats depends on the Python version.
                return UNKNOWN if isinstance(value, Known) and type(value.value) is not str else value
            case ast.Lambda():
                return self.define(node)
            case ast.Yield():
                self.frame.yields.append(self.evaluate(node.value))
                return UNKNOWN
            case ast.YieldFrom():
                self.frame.yields.append(element(self.evaluate(node.value)))
                return UNKNOWN
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNKNOWN

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Value:
        self.frame.nested.append(Nested(node, self.frame))
        return self.frame.nested[-1]

    def lookup(self, name: str) -> Value:
        frame: Frame | None = self.frame
        while frame:
            if name in frame.names:
                return frame.names[name]
            frame = frame.outer
        function = self.frame.function
        if name in function.__code__.co_varnames:  # a local that we did not see being set
            return UNKNOWN
        for namespace in (cells(function), function.__globals__, vars(builtins)):
            if name in namespace:
                return known(namespace[name])
        return UNKNOWN

    @contextmanager
    def assuming(self, present: Keys) -> Iterator[None]:
        before, effects = self.seen.present, self.seen.conduct.so_far
        self.seen.present |= present
        self.frame.branches += 1
        yield
        self.seen.conduct.so_far = joined([effects, self.seen.conduct.so_far])
        self.frame.branches -= 1
        self.seen.present = before

    def attribute(self, owner: Value, name: str, place: Place, mode: str = "read") -> Value:
        if isinstance(owner, Holder):
            return self._held(owner.role, name)
        if isinstance(owner, Part):
            return owner.inner(Known(name))
        if isinstance(owner, Bag):
            return self._field(owner, name, place, mode)
        if not isinstance(owner, Known):
            return UNKNOWN
        if isinstance(owner.value, enum.Enum) and name in ("value", "name"):
            return Known(getattr(owner.value, name))
        if name == "tools_by_name" and is_a(owner.value, "ToolNode", "_ToolNode"):
            return Known(owner.value.tools_by_name)
        if isinstance(owner.value, enum.EnumMeta) and name in owner.value.__members__:
            return Known(owner.value.__members__[name])
        value = peek(owner.value, name)
        if isinstance(value, property):
            return self.call(Known(value.fget), Arguments([owner]), place) if is_own_function(value.fget) else UNKNOWN
        return UNKNOWN if value is MISSING else known(value)

    def _held(self, role: str, name: str) -> Value:
        if role in ("runtime", "request") and name == "state":
            return self.seen.state
        if role == "runtime" and name == "context":
            return self.seen.context
        if (role, name) in (("runtime", "config"), ("runtime", "store"), ("request", "runtime")):
            return Holder(name)
        return UNKNOWN

    def _field(self, bag: Bag, name: str, place: Place, mode: str) -> Value:
        if name.startswith("__"):
            return UNKNOWN if name != "__dict__" else replace(bag, kind=None)
        if bag.kind is None:
            # Without a declared class, a context can be any object. A dict has no such attributes.
            if bag.scope == "context" and not hasattr(dict, name) and not name.startswith("model_"):
                return self.seen.read(bag, Known(name), mode, place, error="AttributeError")
            if bag.scope:
                self.seen.note(f"uses the attribute {name!r} of a {bag.scope} that is declared as a dict", place)
            return UNKNOWN
        if name not in bag.entries and name not in fields.hints(bag.kind):
            member = peek(bag.kind, name)
            if isinstance(member, property) and is_own_function(member.fget):
                return self.call(Known(member.fget), Arguments([bag]), place)
            if member is not MISSING or name.startswith("_"):
                return Known(member) if isinstance(member, str) else UNKNOWN
        return self.seen.read(bag, Known(name), mode, place, error="AttributeError")

    def item(self, owner: Value, key: Value, mode: str, place: Place) -> Value:
        if isinstance(owner, Holder):
            is_configurable = owner.role == "config" and strings(key) == ["configurable"]
            return Bag(scope="config") if is_configurable else UNKNOWN
        if isinstance(owner, Part):
            return owner.inner(key)
        if bag := as_bag(owner, place):
            return self.seen.read(bag, key, mode, place)
        if isinstance(owner, Items) and owner.exact and isinstance(key, Known) and isinstance(key.value, int):
            return owner.items[key.value] if -len(owner.items) <= key.value < len(owner.items) else UNKNOWN
        if isinstance(owner, Known) and isinstance(owner.value, type):  # Command[Literal["a"]]
            return owner
        return element(owner)

    def sequence(self, nodes: list[ast.expr]) -> Items:
        found = Items([])
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self.evaluate(node.value)
                is_exact = isinstance(inner, Items) and inner.exact
                found.items += inner.items if isinstance(inner, Items) else [element(inner)]
                found.exact &= is_exact
            else:
                found.items.append(self.evaluate(node))
        return found

    def bind(self, target: ast.expr, value: Value) -> None:
        """Assign to a name, key, attribute or tuple of those."""
        place = self.place(target)
        if isinstance(target, ast.Name):
            self.frame.names[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            for index, part in enumerate(target.elts):
                taken = (_unpacked(option, index, len(target.elts)) for option in options(value))
                self.bind(part.value if isinstance(part, ast.Starred) else part, UNKNOWN if starred else either(taken))
        elif isinstance(target, (ast.Subscript, ast.Attribute)):
            key = self.evaluate(target.slice) if isinstance(target, ast.Subscript) else Known(target.attr)
            for owner in options(self.evaluate(target.value)):
                self.store(owner, key, value, place)

    def store(self, owner: Value, key: Value, value: Value, place: Place) -> None:
        self.seen.mutate(owner, place)
        if isinstance(owner, Bag) and not (owner.kind and owner.scope and (strings(key) or [""])[0].startswith("_")):
            self.seen.put(owner, key, value, place)
        elif isinstance(owner, Items):
            owner.items.append(value)
            owner.exact = False

    def combine(self, left: Value, operator: ast.operator, right: Value, place: Place) -> Value:
        if isinstance(operator, ast.BitOr) and any(as_bag(o, place) for o in (*options(left), *options(right))):
            merged = Bag()
            self.seen.merge(merged, left, place)
            self.seen.merge(merged, right, place)
            return merged
        if not isinstance(operator, ast.Add):
            return UNKNOWN
        self.seen.conduct.used(either([left, right]), "+", place)
        if isinstance(left, Items) or isinstance(right, Items):
            return Items([element(left), element(right)], exact=False)
        return _joined([left, right])

    def _dict(self, node: ast.Dict) -> Value:
        bag = Bag()
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                self.seen.merge(bag, self.evaluate(value), self.place(value))
            else:
                self.seen.put(bag, self.evaluate(key), self.evaluate(value), self.place(key))
        return bag

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        names = dict(self.frame.names)
        with self.assuming(frozenset()):
            for loop in node.generators:
                self.bind(loop.target, element(self.evaluate(loop.iter)))
                for condition in loop.ifs:
                    self.seen.present |= proof(self.evaluate(condition)).if_true
            if isinstance(node, ast.DictComp):
                result: Value = Bag()
                key, value = self.evaluate(node.key), self.evaluate(node.value)
                # A filter may keep any of the keys or none, so none can be called written.
                is_filtered = any(loop.ifs for loop in node.generators)
                self.store(result, UNKNOWN if is_filtered else key, value, self.place(node))
            else:
                result = Items([self.evaluate(node.elt)], exact=False)
        self.frame.names = names
        return result

    def _and(self, node: ast.BoolOp) -> Value:
        present: Keys = frozenset()
        for operand in node.values:
            with self.assuming(present):
                present |= proof(self.evaluate(operand)).if_true
        return Proof(present)

    def _or(self, node: ast.BoolOp) -> Value:
        present: Keys = frozenset()
        values: list[Value] = []
        for operand in node.values:
            with self.assuming(present):
                value = self.evaluate(operand)
            present |= proof(value).if_false
            is_context = isinstance(value, Bag) and value.scope == "context"
            values.append(replace(value, fallback=True) if isinstance(value, Bag) and is_context else value)
        return Proof(if_false=present) if present else either(values)

    def _compare(self, left: Value, operator: ast.cmpop, right: Value, place: Place) -> Value:
        present: Keys = frozenset()
        negated = isinstance(operator, (ast.NotIn, ast.IsNot, ast.NotEq))
        is_membership = isinstance(operator, (ast.In, ast.NotIn))
        if is_tuple(left) or is_tuple(element(right) if is_membership else right):
            self.seen.conduct.used(either([left, right]), "compared with a tuple", place)
        if is_membership:
            self.seen.conduct.used(right, "in", place)
            for bag in options(right):
                if isinstance(bag, Bag) and bag.scope:
                    self.seen.read(bag, left, "test", place)
                    present |= {(bag.scope, key) for key in strings(left) or ()}
            if isinstance(right, (Items, Known)):
                present = proof(left).if_true
        elif isinstance(operator, (ast.Is, ast.IsNot, ast.Eq, ast.NotEq)):
            present = proof(left).if_true
            negated ^= isinstance(right, Known) and right.value is None
        elif isinstance(operator, ast.Gt):
            present = proof(left).if_true
        return Proof(if_false=present) if negated else Proof(if_true=present)


def known(value: Any) -> Value:
    return Holder("store") if is_a(value, "BaseStore") else Known(value)


def _joined(parts: list[Value]) -> Value:
    choices = [strings(part) or [] for part in parts]
    return either(Known("".join(words)) for words in itertools.islice(itertools.product(*choices), 201))


def _unpacked(value: Value, index: int, count: int) -> Value:
    if isinstance(value, Items) and value.exact and len(value.items) == count:
        return value.items[index]
    if isinstance(value, Known) and type(value.value) in (list, tuple) and len(value.value) == count:
        return Known(value.value[index])
    return element(value) if isinstance(value, Items) else UNKNOWN
