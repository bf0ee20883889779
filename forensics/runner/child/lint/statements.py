"""Walk a function's body once, taking every branch and joining the variables afterwards."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..schema.source import MISSING, Function, module_for, peek
from .conduct import Effects, is_shared, joined
from .expressions import Expressions, known, root_name
from .keys import Key
from .values import NONE, UNKNOWN, Items, Keyed, Place, Value, either, element, options

Ending = tuple[dict[str, Value], Effects]  # the variables and the outside effects, at the end of a branch
_STOP = object()  # what a `visit_` method returns when the next statement cannot be reached
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_CATCH_INTERRUPTS = {"BaseException", "Exception", "GraphBubbleUp", "GraphInterrupt"}


class Body(Expressions):
    def read(self, node: Function) -> Value:
        """Read the whole function, and return what it may return."""
        self._effects_at_returns: list[Effects] = []
        last = ast.Return(node.body if isinstance(node, ast.Lambda) else None)
        self._run([last] if isinstance(node, ast.Lambda) else [*node.body, last])
        if self._effects_at_returns:
            self.conduct.so_far = joined(*self._effects_at_returns)
        if self.yields:
            return Items(self.yields)
        return either(self.returns) if self.returns else NONE

    def _run(self, block: Sequence[ast.stmt]) -> bool:
        """Read a block, and say whether control can reach its end."""
        return all(self.visit(node) is not _STOP for node in block)

    def _branch(self, block: Sequence[ast.stmt], guarded: frozenset[Key] = frozenset()) -> Ending | None:
        """Read a block that may not run. Its changes to variables are returned, and not kept."""
        before = self.names, self.conduct.so_far
        self.names = dict(self.names)
        with self.conditionally(guarded):
            ending = (self.names, self.conduct.so_far) if self._run(block) else None
        self.names, self.conduct.so_far = before
        return ending

    def _join(self, *endings: Ending | None) -> object:
        """Go on from whichever of the branches ran."""
        reached = list(filter(None, endings))
        if not reached:
            return _STOP
        variables = [names for names, _ in reached]
        self.names = {name: either(v[name] for v in variables if name in v) for names in variables for name in names}
        self.conduct.so_far = joined(*(effects for _, effects in reached))
        return None

    def visit_Return(self, node: ast.Return) -> object:
        self.returns.append(self.visit(node.value) if node.value else NONE)
        self._effects_at_returns.append(self.conduct.so_far)
        return _STOP

    def visit_Raise(self, node: ast.Raise) -> object:
        self.generic_visit(node)
        return _STOP

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            if isinstance(target, ast.Subscript) and self.outlives_the_run(target) and _builds_on_itself(node):
                self.conduct.effect(f"{ast.unparse(target)[-60:]} = ...", self.place(node))
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        current, value, place = self.visit(node.target), self.visit(node.value), self.place(node)
        if self.outlives_the_run(node.target) and isinstance(node.op, (ast.Add, ast.Sub)):
            self.conduct.effect(ast.unparse(node)[:60], place)
        self.conduct.changed(current, place)
        self.conduct.used(current, "+=", place)
        if isinstance(current, Keyed):
            current.update(value, place)
        elif isinstance(current, Items):
            self.reader.members.set(current, UNKNOWN, element(value), place)
        elif isinstance(node.target, ast.Name):
            # `+=` changes a list in place, but only rebinds a number, string or tuple.
            for option in options(current) if isinstance(node.value, (ast.List, ast.ListComp)) else ():
                self.uses.mutate(option, place)
            self.bind(node.target, current if is_shared(current) else UNKNOWN)
        else:
            self.bind(node.target, UNKNOWN)

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                for owner in options(self.visit(target.value)):
                    self.reader.members.remove(owner, self.visit(target.slice), "read", self.place(node))

    def visit_If(self, node: ast.If) -> object:
        asked = self.keys_asked_by(node.test)
        result = self._join(self._branch(node.body, asked), self._branch(node.orelse, asked))
        if any(isinstance(last, _LEAVES) for last in node.body[-1:] + node.orelse[-1:]):
            self.uses.guarded |= asked
        return result

    def visit_Assert(self, node: ast.Assert) -> None:
        self.uses.guarded |= self.keys_asked_by(node.test)

    def visit_For(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        asked: frozenset[Key] = frozenset()
        if isinstance(node, ast.While):
            asked = self.keys_asked_by(node.test)
        else:
            self.bind(node.target, element(self.visit(node.iter)))
        pauses = self.conduct.pauses
        ending = self._branch(node.body, asked)
        if ending and self.conduct.pauses > pauses:  # the next round pauses after all that this one did
            self.conduct.before["interrupt"] = ending[1] | self.conduct.before["interrupt"]
        self._join(ending, self._branch([]))
        self._join(self._branch(node.orelse), self._branch([]))

    visit_AsyncFor = visit_While = visit_For

    def visit_Match(self, node: ast.Match) -> None:
        subject, endings = self.visit(node.subject), [self._branch([])]
        for case in node.cases:
            start = len(self.uses.asked)
            if isinstance(case.pattern, ast.MatchMapping) and isinstance(subject, Keyed):
                for key in case.pattern.keys:
                    self.uses.read(subject, self.visit(key), "test", self.place(key))
            if case.guard:
                self.visit(case.guard)
            endings.append(self._branch(case.body, frozenset(self.uses.asked[start:])))
        self._join(*endings)

    @contextmanager
    def _catching(self, errors: set[str], catch_all: Place | None) -> Iterator[None]:
        before = self.uses.caught, self.conduct.catch_all
        self.uses.caught |= errors
        self.conduct.catch_all = catch_all or self.conduct.catch_all
        yield
        self.uses.caught, self.conduct.catch_all = before

    def visit_Try(self, node: Any) -> object:
        swallowed = _exceptions(*(one.type for one in node.handlers if not isinstance(one.body[-1], ast.Raise)))
        with self._catching(swallowed, self._catch_all(node.handlers)):
            tried = self._branch(node.body)
        endings = [self._branch(handler.body) for handler in node.handlers]
        if self._join(tried) is not _STOP:
            endings.append(self._branch(node.orelse))
        result = self._join(*endings)
        return result if self._run(node.finalbody) else _STOP

    visit_TryStar = visit_Try

    def _catch_all(self, handlers: list[ast.ExceptHandler]) -> Place | None:
        """Return where a handler catches an interrupt, if it does not raise it again."""
        for handler in handlers:
            if _exceptions(handler.type) & _CATCH_INTERRUPTS:
                return None if any(isinstance(part, ast.Raise) for part in ast.walk(handler)) else self.place(handler)
        return None

    def visit_With(self, node: ast.With | ast.AsyncWith) -> object:
        suppressed: set[str] = set()
        for item in node.items:
            self.visit(manager := item.context_expr)
            if isinstance(manager, ast.Call) and ast.unparse(manager.func).endswith("suppress"):
                suppressed |= _exceptions(*manager.args)
            if item.optional_vars:
                self.bind(item.optional_vars, UNKNOWN)
        with self._catching(suppressed, self.place(node) if suppressed & _CATCH_INTERRUPTS else None):
            return None if self._run(node.body) or suppressed else _STOP

    visit_AsyncWith = visit_With

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        self.names[node.name] = UNKNOWN if isinstance(node, ast.ClassDef) else self.visit_Lambda(node)

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            module_for(alias.name, 0, self.function.__globals__)
            module = module_for(alias.name if alias.asname else name, 0, self.function.__globals__)
            self.names[name] = known(module) if module else UNKNOWN

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = module_for(node.module, node.level, self.function.__globals__)
        for alias in node.names:
            value = module and peek(module, alias.name)
            if value is MISSING:
                value = module_for(f"{module.__name__}.{alias.name}", 0, self.function.__globals__)
            self.names[alias.asname or alias.name] = UNKNOWN if value is None else known(value)


def _builds_on_itself(node: ast.Assign) -> bool:
    """`totals[key] = totals.get(key, 0) + 1` differs when it is done twice. `totals[key] = 1` does not."""
    name = root_name(node.targets[0])
    return name is not None and sum(getattr(part, "id", None) == name.id for part in ast.walk(node)) > 1


def _exceptions(*caught: ast.expr | None) -> set[str]:
    """Return the names of the classes that these `except` clauses catch."""
    classes = [part for node in caught for part in (node.elts if isinstance(node, ast.Tuple) else [node])]
    names = {ast.unparse(part).rpartition(".")[2] if part else "BaseException" for part in classes}
    return names | {"KeyError"} if "LookupError" in names else names
