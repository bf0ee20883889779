"""Walk a function's body once, taking every branch and joining the variables afterwards."""

import ast
import types
from abc import ABC
from collections.abc import Sequence
from typing import Any

from ..schema.source import MISSING, module_for, peek
from .conduct import Effects, is_shared, joined, root_name
from .expressions import Expressions, known
from .values import UNKNOWN, Bag, Frame, Items, Keys, Known, Value, either, element, options, proof, strings

# At the end of a branch: the variables, the keys proved present, and the outside effects so far.
Outcome = tuple[dict[str, Value], Keys, Effects]
_CATCH_INTERRUPTS = {"BaseException", "Exception", "GraphBubbleUp", "GraphInterrupt"}


class Statements(Expressions, ABC):
    def run(self, body: Sequence[ast.stmt]) -> bool:
        """Read a block, and say whether control can reach its end."""
        return all(self._statement(node) for node in body)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Return():
                self.frame.returns.append(self.evaluate(node.value))
                self.frame.effects.append(self.seen.conduct.so_far)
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
                    if isinstance(target, ast.Subscript) and self.outlives_the_run(target) and _builds_on_itself(node):
                        self.seen.conduct.effect(f"{ast.unparse(target)[-60:]} = ...", self.place(node))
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

    def outlives_the_run(self, node: ast.expr) -> bool:
        """Whether the expression is, or is inside, an object that was made when the module was imported."""
        name = root_name(node)
        root = self.lookup(name.id) if name else None
        if name is None or not isinstance(root, Known) or isinstance(root.value, types.ModuleType):
            return False
        if name is not node or is_shared(root):
            return True
        frame: Frame | None = self.frame  # a local that starts from a constant is only bound anew
        while frame and name.id not in frame.names:
            frame = frame.outer
        return frame is None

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
        before, conduct = self.frame.names, self.seen.conduct
        self.frame.names, effects = dict(before), conduct.so_far
        with self.assuming(present):
            outcome = (self.frame.names, self.seen.present, conduct.so_far) if self.run(body) else None
        self.frame.names, conduct.so_far = before, effects
        return outcome

    def _join(self, outcomes: Sequence[Outcome | None]) -> bool:
        alive = [outcome for outcome in outcomes if outcome]
        if alive:
            names = {name: None for variables, _, _ in alive for name in variables}
            self.frame.names = {name: either(v[name] for v, _, _ in alive if name in v) for name in names}
            self.seen.present = frozenset.intersection(*(present for _, present, _ in alive))
            self.seen.conduct.so_far = joined(effects for _, _, effects in alive)
        return bool(alive)

    def _loop(self, body: list[ast.stmt], orelse: list[ast.stmt], present: Keys) -> None:
        outer, self.frame.exits = self.frame.exits, []
        conduct = self.seen.conduct
        pauses = conduct.pauses
        outcomes = [self._branch(body, present), self._branch([])]
        if outcomes[0] and conduct.pauses > pauses:
            conduct.pause_again(outcomes[0][2])
        self._join([*outcomes, *((names, self.seen.present, conduct.so_far) for names in self.frame.exits)])
        self.frame.exits = outer
        self._join([self._branch(orelse), self._branch([])])

    def _try(self, node: Any) -> bool:
        before = self.seen.caught
        for handler in node.handlers:
            if not isinstance(handler.body[-1], ast.Raise):
                self.seen.caught |= _exceptions(handler.type)
        conduct = self.seen.conduct
        outer = conduct.catch_all
        first = next((handler for handler in node.handlers if _catches_interrupts(handler.type)), None)
        if first and not any(isinstance(part, ast.Raise) for part in ast.walk(first)):
            conduct.catch_all = self.frame.file, first.lineno
        tried = self._branch(node.body)
        self.seen.caught, conduct.catch_all = before, outer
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
        before, outer = self.seen.caught, self.seen.conduct.catch_all
        suppresses = False
        for item in node.items:
            manager = item.context_expr
            self.evaluate(manager)
            if isinstance(manager, ast.Call) and ast.unparse(manager.func).endswith("suppress"):
                suppresses = True
                self.seen.caught = self.seen.caught.union(*map(_exceptions, manager.args))
                if any(map(_catches_interrupts, manager.args)):
                    self.seen.conduct.catch_all = self.place(node)
            if item.optional_vars:
                self.bind(item.optional_vars, UNKNOWN)
        goes_on = self.run(node.body)
        self.seen.caught, self.seen.conduct.catch_all = before, outer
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
        if self.outlives_the_run(node.target) and isinstance(node.op, (ast.Add, ast.Sub)):
            self.seen.conduct.effect(ast.unparse(node)[:60], place)
        self.seen.conduct.changed(current, place)
        self.seen.conduct.used(current, "+=", place)
        if isinstance(current, Bag) and isinstance(node.op, ast.BitOr):
            self.seen.merge(current, value, place)
        elif isinstance(current, Items):
            self.store(current, UNKNOWN, element(value), place)
        else:
            # `+=` changes a list in place, but only rebinds a number, string or tuple.
            if isinstance(node.target, ast.Name) and isinstance(node.value, (ast.List, ast.ListComp)):
                for option in options(current):
                    self.seen.mutate(option, place)
            is_same_object = isinstance(node.target, ast.Name) and is_shared(current)
            self.bind(node.target, current if is_same_object else UNKNOWN)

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


def _builds_on_itself(node: ast.Assign) -> bool:
    """`totals[key] = totals.get(key, 0) + 1` differs when it is done twice. `totals[key] = 1` does not."""
    name = root_name(node.targets[0])
    return name is not None and sum(getattr(part, "id", None) == name.id for part in ast.walk(node)) > 1


def _catches_interrupts(node: ast.expr | None) -> bool:
    return any(name.rpartition(".")[2] in _CATCH_INTERRUPTS for name in _exceptions(node))


def _exceptions(node: ast.expr | None) -> frozenset[str]:
    if node is None:
        return frozenset({"BaseException"})
    names = {ast.unparse(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])}
    return frozenset(names | {"KeyError"} if "LookupError" in names else names)
