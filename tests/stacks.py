"""Interpreters with older LangGraph releases, built on first use under .stacks/."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent.parent / ".stacks"
STACKS = {
    "1.0": (
        "langgraph==1.0.1",
        "langgraph-prebuilt==1.0.1",
        "langchain==1.0.0",
        "langchain-core==1.0.0",
        "langgraph-checkpoint-sqlite",
        "langchain-openai==1.0.0",
    ),
    "0.6": ("langgraph==0.6.11", "langchain-core==0.3.86", "langgraph-checkpoint-sqlite", "langchain-openai<1"),
    # Libraries that build whole agents. They bring many packages that the product does not need.
    "builders": (
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite",
        "langchain-openai",
        "langgraph-supervisor==0.0.31",
        "langgraph-swarm==0.1.0",
        "deepagents==0.7.32",
    ),
    # `langgraph dev`. Its server is Elastic-licensed, so it is kept apart and only tests run it.
    "dev": ("langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7", "langgraph==1.3.6"),
    # The MongoDB saver, which pins its driver.
    "savers": ("langgraph==1.3.6", "langgraph-checkpoint-mongodb==0.5.1", "pycryptodome"),
}
BUILD_SECONDS = 600
RELEASES = ("current", *(pytest.param(old, marks=pytest.mark.slow) for old in ("1.0", "0.6")))


def python_for(stack: str) -> str:
    """The interpreter of one of `STACKS`, or this one. Skips the calling test if it cannot be built."""
    if stack == "current":
        return sys.executable
    home = FOLDER / stack
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = home / "built-from.txt", "\n".join(STACKS[stack])
    with _only_builder(stack):
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            shutil.rmtree(home, ignore_errors=True)
            _run(stack, sys.executable, "-m", "venv", str(home))
            _run(stack, str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *STACKS[stack])
            stamp.write_text(wanted)
    return str(python)


def _run(stack: str, *command: str) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=BUILD_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        pytest.skip(f"The LangGraph {stack} environment took over {BUILD_SECONDS} s to build.")
    if done.returncode:
        pytest.skip(f"The LangGraph {stack} environment could not be built: {done.stderr.strip()[-300:]}")


@contextmanager
def _only_builder(stack: str) -> Iterator[None]:
    """Keep xdist workers from building at once. Making a folder is atomic on every platform."""
    FOLDER.mkdir(exist_ok=True)
    lock = FOLDER / f"{stack}.lock"
    while True:
        try:
            lock.mkdir()
            break
        except FileExistsError:
            try:
                if time.time() - lock.stat().st_mtime > 2 * BUILD_SECONDS:  # its owner was killed
                    lock.rmdir()
            except FileNotFoundError:
                continue
            time.sleep(0.2)
    try:
        yield
    finally:
        lock.rmdir()
