"""What reaches a terminal or a pipe, and how the process ends."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import TypedDict

import pytest
from click.testing import CliRunner
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from forensics import ForensicsError, Investigation
from forensics.analysis.growth import measure_growth
from forensics.analysis.tokens import TokenCounter
from forensics.bundled import SAMPLE_DATABASE
from forensics.cli import commands
from forensics.cli.output import safe_streams, table
from forensics.core.values import Unreadable
from tests.databases import config, line, run, saver_at, unpack

ODD = "\x1b]0;title\x07\x9b2J\u202e\nFORGED [bold]x[/bold]"
FORENSICS = [sys.executable, "-m", "forensics"]


def call(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False, color=True)


@pytest.fixture(scope="module")
def odd_database(tmp_path_factory):
    def fail(state):
        raise type("Odd", (ValueError,), {"__repr__": lambda self: ODD})("odd")

    path, name = tmp_path_factory.mktemp("odd") / "a.db", ODD.replace(":", "")
    builder = line(TypedDict("State", {ODD: str}), **{name: lambda state: {ODD: ODD}, f"{name}2": fail})
    with pytest.raises(ValueError, match="odd"):
        run(path, builder, {ODD: "x"}, thread=ODD)
    return path


@pytest.mark.parametrize(
    "command",
    [
        *("threads", "history T", "history T --values", "diff T", "growth T", "keys", "keys T", "keys T --key T"),
        *("check", "check --format concise", "contract", "report", "packet T --format markdown", "history T?"),
        *("report --format csv", "report --format html"),
    ],
)
def test_stored_text_neither_drives_the_terminal_nor_passes_for_a_line(command, odd_database):
    name, *rest = (word.replace("T", ODD) for word in command.split())
    output = call(name, odd_database, *rest).output
    assert "FORGED" in output
    assert not set("\x1b\x07\x9b\u202e") & set(output)
    assert "\nFORGED" not in output or (name == "report" and rest)  # a file's format has its own quoting


def test_no_way_of_printing_goes_round_it(capsys):
    with safe_streams():
        print("\x1b[2J\rover\r")
        sys.stderr.writelines(["\x9b"])
    assert capsys.readouterr() == ("\\x1b[2J\\rover\\r\n", "\\x9b")


def test_a_long_id_pads_no_other_row_and_wide_letters_line_up(capsys):
    table(["ID", "N"], [("a", 1), ("注文", 1200), ("x" * 200, 3)])
    assert capsys.readouterr().out.splitlines() == ["ID        N", "a         1", "注文  1,200", "x" * 200 + "      3"]


def on_a_terminal(command, **environment):
    ours, theirs = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment = {**plain, "TERM": "xterm", "COLUMNS": "100", **environment}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), suppress(OSError):
        os.close(theirs)
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_a_fitted_table_in_colour_unless_no_color_is_set():
    command = [*FORENSICS, "threads", SAMPLE_DATABASE]
    coloured, plain = on_a_terminal(command), on_a_terminal(command, NO_COLOR="1")
    assert "\x1b[31mfailed" in coloured
    assert "\x1b[31mfailed" in on_a_terminal(command, COLUMNS="40")  # too narrow to fit
    assert "failed" in plain
    assert not re.search(r"\x1b\[3\dm", plain)
    assert max(map(len, re.sub(r"\x1b\[\d+m", "", plain).splitlines())) <= 100


def test_a_line_printed_during_progress_is_not_drawn_over():
    script = (
        "import time; from forensics.cli.output import *\n"
        "with progress_line('Read') as show:\n"
        "    for done in (1, 2): time.sleep(0.11); show(done, 2000); say(f'[red]found {done}')"
    )
    shown = on_a_terminal([sys.executable, "-c", script])
    assert re.search(r"(?s)Read 1 of 2,000.*\x1b\[2K\[red\]found 1\r\n.*Read 2 of.*\x1b\[2K\[red\]found 2", shown)


def test_a_piped_list_of_threads_loads_neither_rich_nor_the_time_parsers():
    command = [sys.executable, "-X", "importtime", "-m", "forensics", "threads", SAMPLE_DATABASE]
    loaded = subprocess.run(command, capture_output=True, text=True).stderr
    assert "forensics.cli.output" in loaded
    assert not re.search(r"\| +(?:rich|dateutil|pytimeparse)\b", loaded)


def test_a_closed_pipe_is_not_a_finding():
    unread, written = os.pipe()
    os.close(unread)
    done = subprocess.run([*FORENSICS, "threads", SAMPLE_DATABASE], stdout=written, stderr=subprocess.PIPE)
    os.close(written)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_named():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*FORENSICS, "threads", SAMPLE_DATABASE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: The disk is full.")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("depth", [200, 50_000])
def test_json_that_is_nested_too_deeply_is_named(depth):
    result = call("packet", SAMPLE_DATABASE, "ticket-1042", "--input", '{"a":' + "[" * depth + "]" * depth + "}")
    assert (result.exit_code, result.stderr) == (2, "Error: --input is nested too deeply. The limit is 100 levels.\n")


def test_a_stray_argument_is_not_echoed_with_its_password():
    result = call("threads", "a.db", "postgresql://app:N0tARea1@db/x")
    assert result.exit_code == 2
    assert "app:[masked" in result.stderr


def test_a_short_number_is_a_step_and_the_other_reading_is_named(tmp_path):
    path = unpack("py-1.3.6", tmp_path)
    history = Investigation(path).history("chat")
    result = call("diff", path, "chat", "--from", 2, "--to", 8, "--format", "json")
    answer = json.loads(result.stdout)
    assert [history.checkpoint(answer[end]).step for end in ("from", "to")] == [2, 8]
    other = history.checkpoint("id:2")
    assert other.id.endswith("2")
    assert f"2 was taken as step 2. For the checkpoint {other.id}, write id:2." in result.stderr
    assert history.checkpoint(0) is history.checkpoint("step 0") is history.main_line[1]
    assert history.checkpoint("-1") is history.main_line[0]
    assert all(history.checkpoint(c.id[-6:]) is c for c in history.checkpoints)
    with pytest.raises(ForensicsError, match="steps run from -1 to"):
        history.checkpoint("step:900")


def test_a_step_of_a_forked_thread_is_the_one_that_led_to_its_latest_state():
    history = Investigation(SAMPLE_DATABASE).history("ticket-1035")
    left = {c.step for c in history.checkpoints if c not in history.current}
    assert left & {c.step for c in history.main_line}
    assert all(history.checkpoint(c.step) is c for c in history.main_line)


def test_growth_names_the_values_that_it_skipped(tmp_path):
    path = tmp_path / "a.db"
    with saver_at(path) as saver:
        saver.serde = JsonPlusSerializer(pickle_fallback=True)
        builder = line(TypedDict("State", {"n": int, "odd": object}), make=lambda state: {"odd": Fraction(1, 3)})
        builder.compile(checkpointer=saver).invoke({"n": 1}, config())
    assert "leave out what is unreadable in the whole state, at step 1." in call("growth", path, "t").stderr
    history = Investigation(SAMPLE_DATABASE).history("ticket-1042")
    history.latest.values["notes"], history.latest.sizes["notes"] = ["fine", Unreadable.because("pickle", "")], 9
    notices = measure_growth(replace(history, notices=("One value is lost.",)), TokenCounter("o200k_base")).notices
    assert notices[-1] == f"The tokens leave out what is unreadable in `notes`, at step {history.latest.step}."


def test_a_report_until_a_day_includes_that_day():
    threads = Investigation(SAMPLE_DATABASE).threads()
    result = call("report", SAMPLE_DATABASE, "--until", threads[0].updated_at.date(), "--format", "json")
    assert json.loads(result.stdout)["threads"] == len(threads)
