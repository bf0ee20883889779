"""A command that passes over a value says so."""

import pytest
from click.testing import CliRunner

from forensics.cli import commands
from tests.databases import execute, sample_copy


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = sample_copy(tmp_path_factory.mktemp("damaged"))
    for row, blob in execute(path, "SELECT rowid, checkpoint FROM checkpoints WHERE thread_id = 'ticket-1030'"):
        damaged = blob.replace(b"langchain_core.messages.human", b"\xffangchain_core.messages.human")
        execute(path, "UPDATE checkpoints SET checkpoint = ? WHERE rowid = ?", damaged, row)
    return path


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        *((f"{name} ticket-1030", "cannot be read") for name in ("history", "diff", "growth", "keys")),
        ("check", "in 1 thread could not be read"),
        ("keys", "1 thread could not be read whole"),
        ("threads --text nowhere", "may match too: `ticket-1030`"),
        ("report", "Unreadable values in 1 thread"),
        ("report --since 2031-01-01", "last updated from 2026-03-09"),
    ],
)
def test_each_command_names_what_it_left_out(arguments, said, path):
    name, *rest = arguments.split()
    assert said in CliRunner().invoke(commands, [name, str(path), *rest], catch_exceptions=False).output
