"""A right fix with one more change is never accepted if that change alters how a healthy thread ends.

What each mutant really does is found by running it, with none of the product.
"""

import ast
import random
from contextlib import suppress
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


def run(code, sales, saver=None):
    scope, ends = {}, {}
    exec(code, scope)
    graph = scope["builder"].compile(saver)
    for thread, (prices, region) in sales.items():
        with suppress(KeyError):
            ends[thread] = graph.invoke({"prices": prices, "region": region}, config(thread))
    return ends


def mutate(node):
    if isinstance(node, ast.Constant) and type(node.value) is int:
        node.value += 1
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        node.value = node.value.replace(" ", " not ", 1)
    elif isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
        node.op = SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        node.ops[0] = SWAPS[type(node.ops[0])]()
    else:
        return False
    return True


def harmful_mutants():
    right, found = run(FIXED, HEALTHY), []
    for place in range(len(list(ast.walk(ast.parse(FIXED))))):
        tree = ast.parse(FIXED)
        if mutate(node := list(ast.walk(tree))[place]) and run(ast.unparse(tree), HEALTHY) != right:
            found.append((f"line-{node.lineno}-{place}", ast.unparse(tree)))
    random.Random(7).shuffle(found)
    return [
        pytest.param(code, id=name, marks=[pytest.mark.slow] * (number >= 4))
        for number, (name, code) in enumerate(found)
    ]


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kiosk")
    with saver_at(folder / "a.db") as saver:
        run(BROKEN, HEALTHY | FAILING, saver)
    (folder / "old.py").write_text(BROKEN)
    investigation = Investigation(folder / "a.db")
    (finding,) = (one for one in investigation.check().findings if one.severity == "error")

    def results(code, **more):
        (folder / "new.py").write_text(code)
        options = ReplayOptions(graph=f"{folder / 'new.py'}:graph", baseline=f"{folder / 'old.py'}:graph", **more)
        return investigation.verify(finding, options)

    return results


def test_the_right_fix_is_confirmed_and_its_new_values_are_withheld_when_strict(verify):
    assert [result.verdict for result in verify(FIXED)] == ["confirmed", "passes", "passes", "passes"]
    strict = verify(FIXED, strict=True)[0]
    assert (strict.verdict, "--expect" in strict.reason) == ("inconclusive", True)


@pytest.mark.parametrize("code", harmful_mutants())
def test_no_harmful_mutant_gets_through(code, verify):
    results = verify(code)
    assert any(result.fails_verify for result in results), [result.reason for result in results]


@pytest.mark.parametrize(
    "rate",
    ['RATES.get(state["region"], 0)', 'RATES.get(state["region"], 20)', "20"],
    ids=["blank default", "other default", "constant"],
)
def test_hiding_the_error_is_no_fix(rate, verify):
    results = verify(FIXED.replace('RATES[state["region"].lower()]', rate))
    assert results[0].verdict == "inconclusive", results[0].reason


def test_a_healthy_thread_that_the_fixed_code_wrote_is_no_objection(tmp_path):
    with saver_at(tmp_path / "a.db") as saver:
        run(BROKEN, FAILING, saver)
        run(FIXED, {"later": ([30], "North")}, saver)
    for name, code in {"old": BROKEN, "new": FIXED}.items():
        (tmp_path / f"{name}.py").write_text(code)
    investigation = Investigation(tmp_path / "a.db")
    options = ReplayOptions(graph=f"{tmp_path / 'new.py'}:graph", baseline=f"{tmp_path / 'old.py'}:graph")
    results = investigation.verify(investigation.check().findings[0], options)
    assert [result.verdict for result in results] == ["confirmed", "passes"], [result.reason for result in results]


def test_a_fix_that_stops_using_the_value_is_doubted(tmp_path):
    helper = "def rate_of(region):\n    return RATES[region]\n\n\ndef tax(state):"
    old = BROKEN.replace("def tax(state):", helper).replace('RATES[state["region"]]', 'rate_of(state["region"])')
    with saver_at(tmp_path / "a.db") as saver:
        run(old, FAILING, saver)
    for name, code in {"old": old, "new": old.replace("RATES[region]", "max(RATES.values())")}.items():
        (tmp_path / f"{name}.py").write_text(code)
    options = ReplayOptions(graph=f"{tmp_path / 'new.py'}:graph", baseline=f"{tmp_path / 'old.py'}:graph")
    result = Investigation(tmp_path / "a.db").replay("capital", options)
    assert (result.verdict, "no longer uses `region`" in result.reason) == ("inconclusive", True), result.reason
