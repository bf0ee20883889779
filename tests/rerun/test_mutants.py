"""No mutant of a right fix whose run differs is confirmed, with the right fix's approval or without it.

What each mutant really does is found by running it, with none of the product.
"""

import ast
import random
from pathlib import Path

import pytest

from forensics import Investigation, ReplayOptions
from tests.databases import config, saver_at

pytestmark = pytest.mark.usefixtures("warm")

FIXED = Path(__file__).with_name("kiosk.py").read_text()
BROKEN = FIXED.replace(".lower()", "")
HEALTHY = {"one": ([10], "north"), "three": ([5, 6, 7], "south"), "dear": ([40, 40], "north")}
FAILING = {"capital": ([30], "South")}
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.Gt: ast.LtE}
QUICK, IN_ALL = 3, 30


def build(code):
    scope = {}
    exec(code, scope)
    return scope["builder"]


def run(builder, sales, saver=None):
    """What each node wrote in each thread, and how the thread ended."""
    graph, runs = builder.compile(saver), {}
    for thread, (prices, region) in sales.items():
        runs[thread] = seen = []
        try:
            seen += graph.stream({"prices": prices, "region": region}, config(thread), stream_mode="updates")
        except Exception as error:
            seen.append(repr(error))
    return runs


def mutate(node):
    if isinstance(node, ast.Constant) and type(node.value) is int:
        node.value += 1
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        node.value += "x"
    elif isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
        node.op = SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        node.ops[0] = SWAPS[type(node.ops[0])]()
    elif isinstance(node, ast.IfExp):
        node.body, node.orelse = node.orelse, node.body
    elif isinstance(node, ast.Dict) and node.keys[1:]:
        del node.keys[-1], node.values[-1]
    else:
        return False
    return True


@pytest.fixture(scope="module")
def mutants():
    """Those that load and that run otherwise, in a seeded order."""
    right, found = run(build(FIXED), HEALTHY | FAILING), []
    for place in range(len(list(ast.walk(ast.parse(FIXED))))):
        tree = ast.parse(FIXED)
        if not mutate(list(ast.walk(tree))[place]):
            continue
        try:
            runs = run(build(ast.unparse(tree)), HEALTHY | FAILING)
        except ValueError:  # an edge to no node
            continue
        if runs != right:
            found.append((ast.unparse(tree), runs["capital"] != right["capital"]))
    random.Random(7).shuffle(found)
    return found


class Kiosk:
    def __init__(self, folder):
        self.old, self.new = folder / "old.py", folder / "new.py"
        with saver_at(folder / "a.db") as saver:
            run(build(BROKEN), HEALTHY | FAILING, saver)
        self.old.write_text(BROKEN)
        self.investigation = Investigation(folder / "a.db")
        (self.finding,) = (one for one in self.investigation.check().findings if one.severity == "error")
        self.approvals = {}

    def options(self, code, **more):
        self.new.write_text(code)
        return ReplayOptions(graph=f"{self.new}:graph", baseline=f"{self.old}:graph", **more)

    def verify(self, code, **more):
        return self.investigation.verify(self.finding, self.options(code, **more))

    def replay(self, code):
        return [self.investigation.replay("capital", self.options(code))]

    def approval(self, how):
        if how not in self.approvals:
            self.approvals[how] = how(FIXED)[0].approval
        return self.approvals[how]


@pytest.fixture(scope="module")
def kiosk(tmp_path_factory):
    return Kiosk(tmp_path_factory.mktemp("kiosk"))


def test_the_right_fix_is_confirmed_by_its_approval_however_it_is_laid_out(kiosk):
    results = kiosk.verify(ast.unparse(ast.parse(FIXED)), approve=kiosk.approval(kiosk.verify))
    assert [result.verdict for result in results] == ["confirmed", "passes", "passes", "passes"]


@pytest.mark.parametrize("number", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(IN_ALL)])
def test_no_mutant_that_runs_otherwise_gets_through(number, mutants, kiosk):
    code, differs_in_the_failing_thread = mutants[number]
    for how in (kiosk.verify, kiosk.replay)[: 1 + differs_in_the_failing_thread]:
        approval, results = kiosk.approval(how), how(code)
        assert any(result.fails_verify for result in results), code
        assert any(result.approved(approval).fails_verify for result in results), code


def test_verify_looks_for_healthy_threads_that_run_the_changed_lines(kiosk):
    code = FIXED.replace('    return {"net": net,', '    if net == 16:\n        net = 0\n    return {"net": net,')
    results = kiosk.investigation.verify(kiosk.finding, kiosk.options(code.replace("+ 3", "+ 4")), healthy=1)
    assert {result.thread_id for result in results if result.review} == {"capital", "three", "dear"}


def test_verify_names_the_changed_lines_that_no_thread_ran(kiosk):
    code = FIXED.replace('    return {"net": net,', '    if net == 99:\n        net = 0\n    return {"net": net,')
    assert {result.not_tested for result in kiosk.verify(code)} == {("This changed code never ran: new.py:23.",)}


def test_a_healthy_thread_that_the_fixed_code_wrote_is_no_objection(tmp_path):
    with saver_at(tmp_path / "a.db") as saver:
        run(build(BROKEN), FAILING, saver)
        run(build(FIXED), {"later": ([30], "North")}, saver)
    for name, code in {"old": BROKEN, "new": FIXED}.items():
        (tmp_path / f"{name}.py").write_text(code)
    investigation = Investigation(tmp_path / "a.db")
    options = ReplayOptions(graph=f"{tmp_path / 'new.py'}:graph", baseline=f"{tmp_path / 'old.py'}:graph")
    results = investigation.verify(investigation.check().findings[0], options)
    assert [result.approved(result.approval).verdict for result in results] == ["confirmed", "passes"]
