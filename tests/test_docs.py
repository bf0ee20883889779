"""The manual's examples run, its generated pages are current, and its links lead somewhere."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from forensics import Contract, Settings
from forensics.bundled import SAMPLES
from forensics.cli import commands
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", SAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def examples(page):
    """The commands of each `sh` block. A `text` block right after it quotes the last one's output."""
    pattern = r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    for block, quoted in re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE):
        lines = block.replace("\\\n", " ").splitlines()
        if lines := [line for line in lines if line.startswith("forensics ") and not line.startswith("forensics ui")]:
            is_slow = "--graph" in block and page != ROOT / "README.md"
            name = f"{page.relative_to(ROOT)}-{lines[0].split()[1]}"
            yield pytest.param(lines, quoted, id=name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("lines", "quoted"), [example for page in PAGES for example in examples(page)])
def test_commands_run_and_print_what_the_page_quotes(lines, quoted, clone):
    for line in lines:
        result = CliRunner().invoke(commands, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == int("# exits 1" in line), result.output
        assert result.output
    rest = " ".join(result.output.split())
    for piece in filter(None, (" ".join(piece.split()) for piece in quoted.split("..."))):  # `...` leaves text out
        assert piece in rest, result.output
        rest = rest.partition(piece)[2]


@pytest.mark.slow
def test_a_check_and_a_store_are_each_added_as_one_file(clone, tmp_path):
    shutil.copytree(ROOT / "forensics", tmp_path / "forensics")
    for block in blocks(ROOT / "docs/architecture.md", "py"):
        file = tmp_path / block.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block)

    def run(*arguments):
        return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)

    checked = run("forensics", "check", "toy://sample_checkpoints/support_desk.sqlite", "--format", "concise")
    assert "note long-thread (" in checked.stdout, checked.stderr
    assert "3b0c6183b5 error missing-key/schema (3 threads)" in checked.stdout
    tested = run("pytest", "tests/sources/test_toy.py")
    assert tested.returncode == 0, tested.stdout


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
