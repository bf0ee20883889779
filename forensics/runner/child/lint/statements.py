"""Walk a function's body once, taking every branch and joining the variables afterwards."""

import ast
from abc import ABC
from collections.abc import Sequence
from typing import Any

from ..schema.source import MISSING, module_for, peek
from .expressions import Expressions, known
from .values import UNKNOWN, Bag, Items, Keys, Value, either, element, options, proof, strings

Outcome = tuple[dict[str, Value], Keys]  # the variables and the keys proved present at the end of a branch


class Statements(Expressions, ABC):
    def run(self, body: Sequence[ast.stmt]) -> bool:
        """Read a block, and say whether control can reach its end."""
        return all(self._statement(node) for node in body)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Return():
                self.frame.returns.append(self.evaluate(node.value))
                return False
            case ast.Raise():
                self.evaluate(node.exc)
                return False
            case ast.Continue() | ast.Break():
                self.frame.exits.append(dict(self.frame.names))
                return False
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.bind(target, value)
            case ast.AnnAssign():
                if node.value:
                    self.bind(node.target, self.evaluate(node.value))
            case ast.AugAssign():
                self._augment(node)
            case ast.Delete():
                for target in node.targets:
                    if isinstance(target, ast.Subscript):
                        key = self.evaluate(target.slice)
                        for owner in options(self.evaluate(target.value)):
                            self.remove(owner, key, "read", self.place(node))
            case ast.If():
                shown = proof(self.evaluate(node.test))
                return self._join([self._branch(node.body, shown.if_true), self._branch(node.orelse, shown.if_false)])
            case ast.For() | ast.AsyncFor():
                self.bind(node.target, element(self.evaluate(node.iter)))
                self._loop(node.body, node.orelse, frozenset())
            case ast.While():
                self._loop(node.body, node.orelse, proof(self.evaluate(node.test)).if_true)
            case ast.With() | ast.AsyncWith():
                return self._with(node)
            case ast.Match():
                self._match(node)
            case ast.Assert():
                self.seen.present |= proof(self.evaluate(node.test)).if_true
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.frame.names[node.name] = self.define(node)
            case ast.ClassDef():
                self.frame.names[node.name] = UNKNOWN
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Expr():
                self.evaluate(node.value)
            case _ if hasattr(node, "handlers"):  # try, and from Python 3.11 try with except*
                return self._try(node)
        return True

    def remove(self, owner: Value, key: Value, mode: str, place: tuple[str, int]) -> Value:
        value = self.item(owner, key, mode, place)
        self.seen.mutate(owner, place)
        names = strings(key) or []
        if isinstance(owner, Bag):
            for name in names:
                # Under a condition the key may stay or go, and a guess either way could accuse.
                if owner.entries.pop(name, None) and (self.frame.branches or len(names) > 1):
                    owner.rest = UNKNOWN
        return value

    def _branch(self, body: Sequence[ast.stmt], present: Keys = frozenset()) -> Outcome | None:
        before = self.frame.names
        self.frame.names = dict(before)
        with self.assuming(present):
            outcome = (self.frame.names, self.seen.present) if self.run(body) else None
        self.frame.names = before
        return outcome

    def _join(self, outcomes: Sequence[Outcome | None]) -> bool:
        alive = [outcome for outcome in outcomes if outcome]
        if alive:
            names = {name: None for variables, _ in alive for name in variables}
            self.frame.names = {name: either(v[name] for v, _ in alive if name in v) for name in names}
            self.seen.present = frozenset.intersection(*(present for _, present in alive))
        return bool(alive)

    def _loop(self, body: list[ast.stmt], orelse: list[ast.stmt], present: Keys) -> None:
        outer, self.frame.exits = self.frame.exits, []
        outcomes = [self._branch(body, present), self._branch([])]
        self._join([*outcomes, *((names, self.seen.present) for names in self.frame.exits)])
        self.frame.exits = outer
        self._join([self._branch(orelse), self._branch([])])

    def _try(self, node: Any) -> bool:
        before = self.seen.caught
        for handler in node.handlers:
            if not isinstance(handler.body[-1], ast.Raise):
                self.seen.caught |= _exceptions(handler.type)
        tried = self._branch(node.body)
        self.seen.caught = before
        outcomes = []
        for handler in node.handlers:
            if handler.name:
                self.frame.names[handler.name] = UNKNOWN
            outcomes.append(self._branch(handler.body))
        if self._join([tried]):
            outcomes.append(self._branch(node.orelse))
        goes_on = self._join(outcomes)
        return self.run(node.finalbody) and goes_on

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        before = self.seen.caught
        suppresses = False
        for item in node.items:
            manager = item.context_expr
            self.evaluate(manager)
            if isinstance(manager, ast.Call) and ast.unparse(manager.func).endswith("suppress"):
                suppresses = True
                self.seen.caught = self.seen.caught.union(*map(_exceptions, manager.args))
            if item.optional_vars:
                self.bind(item.optional_vars, UNKNOWN)
        goes_on = self.run(node.body)
        self.seen.caught = before
        return goes_on or suppresses

    def _match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)
        outcomes = [self._branch([])]
        for case in node.cases:
            present: Keys = frozenset()
            if isinstance(case.pattern, ast.MatchMapping) and isinstance(subject, Bag) and subject.scope:
                for key in case.pattern.keys:
                    self.seen.read(subject, self.evaluate(key), "test", self.place(key))
                    present |= {(subject.scope, name) for name in strings(self.evaluate(key)) or ()}
            for part in ast.walk(case.pattern):
                if name := getattr(part, "name", None):
                    self.frame.names[name] = UNKNOWN
            outcomes.append(self._branch(case.body, present | proof(self.evaluate(case.guard)).if_true))
        self._join(outcomes)

    def _augment(self, node: ast.AugAssign) -> None:
        place = self.place(node)
        current, value = self.evaluate(node.target), self.evaluate(node.value)
        if isinstance(current, Bag) and isinstance(node.op, ast.BitOr):
            self.seen.merge(current, value, place)
        elif isinstance(current, Items):
            self.store(current, UNKNOWN, element(value), place)
        else:
            # `+=` changes a list in place, but only rebinds a number, string or tuple.
            if isinstance(node.target, ast.Name) and isinstance(node.value, (ast.List, ast.ListComp)):
                for option in options(current):
                    self.seen.mutate(option, place)
            self.bind(node.target, UNKNOWN)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        namespace = self.frame.function.__globals__
        for alias in node.names:
            if isinstance(node, ast.Import):
                module_for(alias.name, 0, namespace)
                name = alias.asname or alias.name.partition(".")[0]
                value = module_for(alias.name if alias.asname else name, 0, namespace)
            else:
                name, module = alias.asname or alias.name, module_for(node.module, node.level, namespace)
                value = module and peek(module, alias.name)
                if value is MISSING:
                    value = module_for(f"{module.__name__}.{alias.name}", 0, namespace)
            self.frame.names[name] = UNKNOWN if value is None else known(value)


def _exceptions(node: ast.expr | None) -> frozenset[str]:
    if node is None:
        return frozenset({"BaseException"})
    names = {ast.unparse(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])}
    return frozenset(names | {"KeyError"} if "LookupError" in names else names)
