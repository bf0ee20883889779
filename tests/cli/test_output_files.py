"""No output file replaces anything that a command reads, or any database."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from forensics import ForensicsError, Investigation
from forensics.cli import commands
from forensics.sources.output_file import check_output, write_output

SAMPLES = Path(__file__).parents[2] / "sample_checkpoints"
IMPACT = "impact runs.db --graph agent.py:graph --baseline old.py:graph"
WRITERS = [
    f"{IMPACT} --junit",
    "impact runs.db --save",
    "report runs.db --output",
    "packet runs.db t --force --output",
    "watch runs.db --once --state",
    "samples",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its graphs cannot be loaded and it has no thread `t`, so a refusal that names the output came before the work."""
    monkeypatch.chdir(tmp_path)
    for name in ("runs.db", "other.sqlite"):
        shutil.copy(SAMPLES / "library/loans.sqlite", name)
    Path("link.out").symlink_to("runs.db")
    Path("hard.out").hardlink_to("runs.db")
    Path("dangling.out").symlink_to("runs.db-wal")
    for folder in ("recorded", ".langgraph_api"):
        Path(folder).mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures/packet-v1.json", "recorded/one.packet.json")
    Path("recorded-link.out").hardlink_to("recorded/one.packet.json")
    for name in ("agent.py", "old.py", "tools.py", ".env", "items.json", "context.json", ".langgraph_api/store.pckl"):
        Path(name).write_text("{}")
    Path("limits.txt").write_text("[keys.a]\nrequired = true")
    Path("ours.cfg").write_text("loop_repeats = 5")


def refused(command):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    result = CliRunner().invoke(commands, command.split())
    assert result.exit_code == 2, result.output
    assert Path(command.split()[-1]).name in result.stderr or "never written" in result.stderr
    assert files() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_no_command_writes_over_a_database(project, writer):
    names = "runs.db ./recorded/../runs.db link.out hard.out dangling.out runs.db-wal runs.db-shm runs.db-journal"
    for name in f"{names} runs.db-wal/out other.sqlite other.sqlite-wal .langgraph_api/store.pckl".split():
        refused(f"{writer} {name}")


@pytest.mark.parametrize(
    "command",
    [
        f"{IMPACT} --junit agent.py",
        f"{IMPACT} --junit tools.py",
        f"{IMPACT} --junit .env",
        f"{IMPACT} --store items.json --junit items.json",
        f"{IMPACT} --store env:ITEMS --junit items.json",
        f"{IMPACT} --context @context.json --junit context.json",
        f"{IMPACT} --contexts context.json --junit context.json",
        f"{IMPACT} --reply model=@context.json --junit context.json",
        "report runs.db --contract limits.txt --output limits.txt",
        "report runs.db --settings ours.cfg --output ours.cfg",
        "report runs.db --against recorded --output recorded/one.packet.json",
        "impact recorded --graph agent.py:graph --junit recorded-link.out",
        "packet recorded ticket-1042 --output recorded/two.packet.json",
        "packet recorded/one.packet.json ticket-1042 --force --output recorded/one.packet.json",
        f"{IMPACT} --junit items.json/out.xml",
    ],
)
def test_no_command_writes_over_another_of_its_inputs(project, monkeypatch, command):
    monkeypatch.setenv("ITEMS", "items.json")
    refused(command)


def test_the_library_saves_no_threads_in_the_place_of_a_log(project):
    with pytest.raises(ForensicsError, match="never written"):
        Investigation("runs.db").save_threads("runs.db-wal")
    assert not Path("runs.db-wal").exists()


def test_an_earlier_output_is_replaced_through_its_link_and_keeps_its_mode(project):
    Path("old.html").touch(0o600)
    Path("latest.html").symlink_to("old.html")
    for name in ("latest.html", "recorded/new/review.html"):
        assert CliRunner().invoke(commands, ["report", "recorded", "--output", name]).exit_code == 0
    assert Path("old.html").read_text() == Path("recorded/new/review.html").read_text() != ""
    assert (Path("latest.html").is_symlink(), Path("old.html").stat().st_mode & 0o777) == (True, 0o600)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_output(pipe, [])
    writer = threading.Thread(target=write_output, args=(pipe, "text"))
    writer.start()
    assert (pipe.read_text(), pipe.is_fifo()) == ("text", True)
    writer.join()
