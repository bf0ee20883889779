"""A command that passes over a value says so."""

import pytest
from click.testing import CliRunner

from forensics.cli import commands
from tests.databases import damaged_samples


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return damaged_samples(tmp_path_factory.mktemp("damaged"))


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
