"""What a change does: accepted differences, the Impact page, and Edit and re-run. The runs are real."""

import json
import subprocess
import sys

import pytest
from forensics_ui.controls import CONTROLS, with_controls
from forensics_ui.loaders.edits import edits_in
from hypothesis import given, settings
from hypothesis import strategies as st

from forensics import ForensicsError
from forensics.cli import commands

SHOP = """
import sys
from contextlib import suppress
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from rates import FEE

class Order(TypedDict, total=False):
    price: int
    total: int
    label: str

graph = StateGraph(Order).add_sequence([
    ("add_fee", lambda state: {"total": state["price"] + FEE}),
    ("ship", lambda state: {"label": state["country"] if state["price"] > 50 else "local"}),
]).add_edge(START, "add_fee")

if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
        for price in (10, 20, 90):
            with suppress(KeyError):
                config = {"configurable": {"thread_id": f"order-{price}"}}
                graph.compile(saver).invoke({"price": price, "country": "PT"}, config, durability="sync")
"""


@pytest.fixture
def shop(start, tmp_path):
    """The new code declares the key that was dropped, and also raises the fee."""
    for folder, more, fee in (("old", "", 1), ("new", "\n    country: str", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "shop.py").write_text(SHOP.replace("label: str", f"label: str{more}"))
        (tmp_path / folder / "rates.py").write_text(f"FEE = {fee}\n")
    subprocess.run([sys.executable, tmp_path / "old/shop.py", tmp_path / "runs.db"], check=True)
    flags = f"--graph={tmp_path}/new/shop.py:graph", f"--baseline={tmp_path}/old/shop.py:graph"
    return lambda link: start(tmp_path / "runs.db", *flags, at=link)


def run(dashboard):
    dashboard.widget("button", "Run").click()
    return dashboard.settle()


def accept(dashboard, *paths):
    dashboard.widget("multiselect", "Which of these").set_value(list(paths)).run()
    dashboard.widget("button", "Accept and run again").click()
    return dashboard.settle()


@pytest.mark.slow
def test_a_difference_withholds_the_verdict_until_it_is_approved(shop, tmp_path):
    dashboard = run(shop("verify?thread=order-90"))
    text = dashboard.text("verdict")
    assert text.startswith("needs-review")
    assert "total by add_fee, turn 1 91 92" in text
    dashboard.widget("button", "Approve").click()
    assert dashboard.settle().text("verdict").startswith("confirmed")

    reloaded = type(dashboard)().go(f"verify?{dashboard.address()}")
    assert reloaded.text("verdict").startswith("confirmed")
    (tmp_path / "new/rates.py").write_text("FEE = 3\n")  # a file that holds no node
    assert "before an edit to rates.py" in reloaded.settle().text("verdict")


@pytest.mark.slow
def test_impact_goes_from_groups_to_threads_to_a_difference(shop):
    dashboard = shop("impact?q=0&status=finished")
    assert "is tried on a scratch copy" in dashboard.text()
    assert run(dashboard).text("-impact").startswith("2 threads: 2 changed.")
    dashboard.go(dashboard.link("from its input", "-impact"))
    text = dashboard.go(dashboard.link("order-10", "-impact")).text("-impact")
    assert "What differs in order-10" in text
    assert "total by add_fee, turn 1 11 12" in text
    assert "thread=order-10" in dashboard.link("Open the thread")
    assert "(2 accepted)" in accept(dashboard, *dashboard.widget("multiselect", "Which").options).text("-impact")
    dashboard.widget("text_input", "Id contains").set_value("nothing")
    assert "options as they were before" in dashboard.settle().text("-impact")
    assert "No thread" in run(dashboard).text()


@pytest.mark.slow
def test_an_edit_says_what_was_applied_ignored_and_different(shop, tmp_path):
    dashboard = shop("thread?thread=order-10&tab=State&checkpoint=0")
    before = (tmp_path / "runs.db").read_bytes()
    dashboard.go(dashboard.link("Edit", "state"))
    assert dashboard.widget("text_area", "New values").value == "price = 10"
    dashboard.widget("text_area", "New values").set_value("price = 30\nprize = 1")
    text = run(dashboard).text("what-if")
    assert "applied price = 30" in text
    assert "ignored prize The graph declares no prize" in text
    assert "total by add_fee, turn 1 11 31" in text
    assert "update_state(config, {'price': 30}" in dashboard.app.code[0].value
    assert (tmp_path / "runs.db").read_bytes() == before


json_values = st.recursive(st.none() | st.integers() | st.text('a="\n,'), st.lists, max_leaves=4)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(["a", "a.b", "items[0].n"]), json_values, min_size=1))
def test_edits_are_read_as_they_were_written(edits):
    assert edits_in("\r\n".join(f"{path} = {json.dumps(value, indent=1)}" for path, value in edits.items())) == edits


@pytest.mark.parametrize("typed", ["", "price 3", "price =", "price = paid", "ok = True", "a\nb = 1", "a = 1 2"])
def test_a_wrong_edit_is_refused_with_the_cure(typed):
    with pytest.raises(ForensicsError, match=r"double quotes|For example"):
        edits_in(typed)


@pytest.mark.parametrize(
    ("advice", "on_a_page"),
    [
        ("State it with --expect KEY=JSON.", "State it with “Expect”."),
        ("`--graph` can confirm it, unlike --unknown.", "“Add your graph” can confirm it, unlike --unknown."),
        ('`run --key` writes "tool --input x".', '`run --key` writes "tool --input x".'),
    ],
)
def test_advice_names_controls_and_leaves_stored_text_alone(advice, on_a_page):
    assert with_controls(advice) == on_a_page


def test_each_control_stands_for_a_real_flag():
    each = (commands.get_command(None, name) for name in ("replay", "verify", "check", "mend", "prune", "rollout"))
    assert CONTROLS.keys() <= {flag for command in each for option in command.params for flag in option.opts}
