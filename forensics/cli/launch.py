"""ui and samples."""

import shutil
from pathlib import Path

import click

from forensics.bundled import SAMPLE_DATABASE, SAMPLES
from forensics.cli.options import format_option
from forensics.cli.output import print_json, say
from forensics.errors import ConfigError


@click.command(epilog="Example: forensics samples demo")
@click.argument("folder", type=click.Path(path_type=Path), default="sample_checkpoints")
@format_option()
def samples(folder: Path, form: str) -> None:
    """Copy the sample agents and their database into a new folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} already exists. Name a new or empty folder.")
    try:
        shutil.copytree(SAMPLES, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    database = folder / SAMPLE_DATABASE.name
    print_json({"database": str(database)}) if form == "json" else say(f"Copied. Try: forensics check {database}")


COMMANDS = [samples]
