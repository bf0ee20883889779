"""The manual's examples run, its generated pages are current, and its links lead somewhere."""

import ast
import re
import runpy
import shlex
import shutil
import tomllib

import pytest
from click.testing import CliRunner

from forensics import Contract, Settings
from forensics.cli import commands
from forensics.ui.bundled import SAMPLES
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", SAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def with_blocks(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def clone(tmp_path, monkeypatch, warm):
    shutil.copytree(SAMPLES, tmp_path / "sample_checkpoints")
    monkeypatch.chdir(tmp_path)


def command_lines(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [line for line in lines if line.startswith("forensics ") and not line.startswith("forensics ui")]


@pytest.mark.parametrize("line", [line for page in PAGES for line in command_lines(page)])
def test_a_command_runs(line, clone):
    result = CliRunner().invoke(commands, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == int("# exits 1" in line), result.output
    assert result.stdout


def test_the_runbook_quotes_real_output(clone):
    page = ROOT / "docs/runbook.md"
    result = CliRunner().invoke(commands, shlex.split(command_lines(page)[0], comments=True)[1:])
    assert result.stdout.startswith(blocks(page, "text")[0])


@with_blocks("python")
def test_python_examples_run(page, clone):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


@with_blocks("py", "toml")
def test_fragments_parse(page, tmp_path):
    for block in blocks(page, "py"):
        ast.parse(block)
    for block in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(block)
        (Contract if "keys" in tomllib.loads(block) else Settings).load(tmp_path / "example.toml")


@pytest.mark.parametrize("name", ["checks.md", "reference.md"])
def test_generated_pages_are_current(name):
    made = runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"][name]()
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == made, "Run `make docs`."


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in readme] == []
