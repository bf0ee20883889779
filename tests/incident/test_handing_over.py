"""The exported test in a teammate's checkout, the names of files, and the ticket as Markdown shows it."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from typing import TypedDict

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from forensics import ForensicsError, Investigation, ReplayOptions
from forensics.bundled import SAMPLE_DATABASE, SAMPLES
from forensics.cli import commands
from forensics.incident.checkout import Checkout
from forensics.incident.exported_test import identifier
from tests.databases import FIXED, line, run


@pytest.mark.slow
def test_the_test_starts_at_the_chosen_step_and_runs_in_another_checkout(tmp_path, monkeypatch, warm):
    mine, theirs = tmp_path / "mine", tmp_path / "their copy"
    shutil.copytree(SAMPLES, mine / "services/desk")
    (mine / ".git").mkdir()
    monkeypatch.chdir(mine / "services")
    graph = f"{mine}/services/desk/fixed.py:graph"
    arguments = ["ticket-1042", "--checkpoint", "-1", "--test", "--graph", graph, "-o", "../tests/tier.packet.json"]
    result = CliRunner().invoke(commands, ["packet", str(SAMPLE_DATABASE), *arguments])
    assert result.exit_code == 0, result.output
    monkeypatch.chdir(tmp_path)
    mine.rename(theirs)
    first = Investigation(SAMPLE_DATABASE).history("ticket-1042").checkpoint(-1)
    assert f"checkpoint={first.id!r},  # step -1" in (theirs / "tests/test_tier.py").read_text()
    assert not any(str(tmp_path) in file.read_text() for file in (theirs / "tests").iterdir())
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_tier.py"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=theirs / "tests", env=environment, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("typed", "cwd", "expected"),
    [
        ("{root}/app/agent.py:graph", "repo", ("app/agent.py:graph", ".", "app/agent.py")),
        ("{root}/app/agent.py:graph", "elsewhere", ("app/agent.py:graph", ".", "app/agent.py")),
        ("../app/agent.py", "repo/docs", ("../app/agent.py", "docs", "app/agent.py")),
        ("app.agent:graph", "repo", ("app.agent:graph", ".", "app/agent.py")),
        ("{root}/app:graph", "repo", ("./app:graph", ".", "app")),
        ("installed.agent:graph", "repo", ("installed.agent:graph", ".", None)),
    ],
)
def test_a_graph_is_named_by_its_place_in_the_project(typed, cwd, expected, tmp_path, monkeypatch):
    for folder in ("repo/.git", "repo/app", "repo/docs", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "repo/app/agent.py").touch()
    monkeypatch.chdir(tmp_path / cwd)
    checkout = Checkout.of(typed.format(root=tmp_path / "repo"))
    assert (checkout.graph, checkout.folder, checkout.landmark) == expected


def test_a_test_of_the_samples_holds_no_path_of_the_installation():
    packet = Investigation(SAMPLE_DATABASE).packet("ticket-1042")
    text, names = packet.regression_test(ReplayOptions(graph=FIXED), "p.json"), {"__file__": "test_p.py"}
    assert str(SAMPLES.parent) not in text
    exec(text, names)
    assert names["GRAPH"] == FIXED


def test_a_packet_reaches_back_to_the_chosen_step(tmp_path):
    builder = line(TypedDict("State", {"n": int}), divide=lambda state: {"n": 6 // state["n"]})
    with suppress(ZeroDivisionError):
        run(tmp_path / "a.db", builder, {"n": 1}, {"n": 2}, {"n": 0})
    investigation, chosen = Investigation(tmp_path / "a.db"), ReplayOptions(graph="", checkpoint="2")
    with pytest.raises(ForensicsError, match="does not hold step 2"):
        investigation.packet("t").regression_test(chosen, "p.json")
    (tmp_path / "p.json").write_text(investigation.packet("t", options=chosen).to_json())
    assert [c.step for c in Investigation(tmp_path / "p.json").history("t").checkpoints] == [2, 3, 4, 5, 6]


def test_ids_with_no_latin_letter_get_names_of_their_own():
    ids = ["注文", "返品", "заказ-1", "клиент-1", "🙂", "--", "a" * 70 + "1", "a" * 70 + "2"]
    assert len({identifier(one) for one in ids}) == len(ids)
    assert identifier("Ticket-1042") == "ticket_1042"


@pytest.mark.parametrize("name", ["a`b", "`a", "a` <b>x</b> `b", "a``b"])
def test_a_backtick_in_a_name_or_an_error_does_not_break_the_ticket(name, tmp_path):
    def fail(state):
        raise ValueError("a stray ` and <i>this</i>, www.x.example")

    with suppress(ValueError):
        run(tmp_path / "a.db", line(TypedDict("State", {"n": int}), **{name: fail}), {"n": 1})
    summary = MarkdownIt().parse(Investigation(tmp_path / "a.db").packet("t").to_markdown())[4].children
    assert {part.type for part in summary} == {"text", "code_inline"}
    assert name in [part.content for part in summary if part.type == "code_inline"]
    assert "and <i>this</i>" in "".join(part.content for part in summary)
