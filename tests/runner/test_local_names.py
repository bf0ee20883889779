"""A renamed local variable is no change. Whatever only looks like that is one."""

import ast
import random
import re

import pytest

from forensics.replay.edits import changed_statements
from forensics.runner.child.schema.local_names import with_numbered_locals
from forensics.runner.child.schema.text import statements_in


def function(*lines):
    return "def f(state, limit=1):\n" + "".join(f"    {line}\n" for line in lines)


def is_same(old, new):
    first, second = (ast.dump(with_numbered_locals(ast.parse(code).body[0])) for code in (old, new))
    return first == second


@pytest.mark.parametrize(
    "lines",
    [
        ["old = state.old", "return g(old=old)"],
        ["old = state['old'] or state.get('old')", "return {'old': old}"],
        ["'Gives the old one.'", "old: int = 1", "return f'{old}!'"],
        ["return [old * 2 for old in state]"],
        ["old = 2", "return lambda n: n * old"],
        ["try: g()", "except ValueError as old: return old"],
        ["with g() as old: return old"],
        ["if old := g(): return old"],
    ],
)
def test_a_local_name_does_not_count(lines):
    code = function(*lines)
    renamed = re.sub(r"(?<![.'(])(?<!the )\bold\b|(?<=\()old(?!=)", "new", code)
    assert code != renamed
    assert is_same(code, renamed)


@pytest.mark.parametrize(
    "lines",
    [
        ["X = 1", "return 'Hello {old}'.format(**locals()), X"],
        ["X = 1", "return vars(), X"],
        ["X = 1", "return eval(state), X"],
        ["X = 1", "return sys._getframe().f_locals, X"],
        ["X = 1", "return getattr(builtins, 'locals')(), X"],
        ["X = 1", "return f'{X=}'"],
        ["X = 1", "return frame.query(state), X"],
        ["X = load()", "return duckdb.sql(state), len(X)"],
        ["X = load()", "return ols('y ~ old'), X"],
        ["X = load()", "return duckdb.table('old'), X"],
        ["X = load()", "return ask(state)"],
        ["return X"],
        ["global X", "X = 1", "return X"],
        ["nonlocal X", "X = 1", "return X"],
        ["return [X for X in state], X"],
        ["return [X for X in state], [X for _ in state]"],
        ["return [X for X in X]"],
        ["return lambda X: X"],
        ["def X(): ...", "return tool(X)"],
        ["import X", "return X"],
        ["X = 1", "class Reply(BaseModel):", "    X: str", "return Reply, X"],
        ["X = int", "def inner(value: X): ...", "return inner"],
    ],
)
def test_a_name_counts_where_something_may_see_it(lines):
    code = function(*lines)
    assert not is_same(code.replace("X", "old"), code.replace("X", "new"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["a = 1", "return a + limit"], ["limit = 1", "return limit + limit"]),
        (["a = 1", "return a + RATE"], ["RATE = 1", "return RATE + RATE"]),
        (["a, b = g()", "return a - b"], ["a, b = g()", "return b - a"]),
        (["a = 1", "b = 2", "return a, b"], ["c = 1", "c = 2", "return c, c"]),
        (["a = 1", "a += 1", "return a"], ["b = 1", "b += 1", "return a"]),
        (["a = 1", "return g(a=a)"], ["b = 1", "return g(b=b)"]),
        (["return lambda नाम, दाम: नाम - दाम"], ["return lambda नाम, दाम: दाम - नाम"]),
    ],
)
def test_a_rename_that_went_wrong_is_a_change(old, new):
    assert not is_same(function(*old), function(*new))


def test_functions_that_count_as_the_same_give_the_same():
    chance, outcomes = random.Random(7), {}
    shapes = ["_ = _ + 1", "_ = [_ for _ in (_, 5)][0]", "_ = (lambda _: _ * _)(3)", "_, _ = 7, 11", "global _"]
    for _ in range(40):
        shape = function(*chance.sample(shapes, 2), "return _, _")
        for _ in range(60):
            code = re.sub("_", lambda _: chance.choice(["a", "b", "limit"]), shape)
            space = {"a": 100, "b": 200}
            try:
                exec(code, space)
                gives = space["f"](None), space["a"], space["b"]
            except (SyntaxError, NameError) as error:
                gives = type(error)
            outcomes.setdefault(ast.dump(with_numbered_locals(ast.parse(code).body[0])), {})[code] = gives
    assert any(len(alike) > 1 for alike in outcomes.values())
    assert all(len(set(alike.values())) == 1 for alike in outcomes.values())


def test_only_a_function_that_is_wholly_the_same_has_no_changed_lines(tmp_path):
    old = function("a = 1", "b = 2", "def inner():", "    return a", "return inner, a, b")

    def lines(name, code):
        sides = []
        for file, text in ((tmp_path / "old.py", old), (tmp_path / name, code)):
            file.write_text(text)
            sides.append({"": statements_in(str(file), set())})
        return [one.line for one in changed_statements(*sides)]

    renamed = re.sub(r"\ba\b", "c", old)
    assert lines("renamed.py", renamed) == []
    assert lines("edited.py", renamed.replace("2", "3")) == [2, 3, 5, 6]
    assert lines("inner.py", old.replace("return a", "return b")) == [5]
