"""Start the child process, give it a job, and turn whatever happens into a result or a clear error."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import msgspec

from forensics.core.errors import CancelledError, GraphError, GraphTimeoutError
from forensics.runner.archive import Archive, unpack
from forensics.runner.facts import GraphFacts
from forensics.runner.ref import GraphRef, locate, split_spec, unquote

CHILD = Path(__file__).resolve().parent / "child"


def describe(
    ref: GraphRef, *, protect: str | Path | None = None, timeout: float = 120, cancel: threading.Event | None = None
) -> GraphFacts:
    """Import the graph and read its schemas and code. No step of it is run."""
    result = run_job(ref, {"kind": "describe"}, protect=protect, timeout=timeout, cancel=cancel)
    return msgspec.convert(result, GraphFacts)


def run_job(
    ref: GraphRef,
    job: dict[str, Any],
    *,
    protect: str | Path | None,
    allow_network: bool = False,
    keep_keys: bool = False,
    timeout: float,
    cancel: threading.Event | None = None,
) -> dict[str, Any]:
    """Run one job against the graph in a fresh process, and return its result with `file` and `packages` added.

    `job["kind"]` is "describe" or "replay". A graph factory that takes a config gets `job["config"]`.
    `protect` is the path of a SQLite file that the user's code must not be able to open.
    """
    python = _interpreter(ref.python)
    where, attr = split_spec(ref.spec)
    with tempfile.TemporaryDirectory(prefix="forensics-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        archive = None
        if ref.git_ref:
            archive, target = unpack(unquote(ref.git_ref), where, attr, scratch)
        else:
            target = locate(where, attr, Path.cwd())
        result, log = scratch / "result.json", scratch / "output.txt"
        request = {
            "job": job,
            "target": asdict(target),
            "archive": archive and {"tree": str(archive.tree), "root": str(archive.root), "ref": archive.ref},
            "protect": protect and str(Path(protect).expanduser().resolve()),
            "allow_network": allow_network,
            "keep_keys": keep_keys,
        }
        with log.open("wb") as output:
            child = _start(python, target.folder, result, output)
            code = _wait(child, json.dumps(request).encode(), ref, timeout, cancel)
        if not result.exists():
            raise GraphError(_shorten(_explain_death(ref, python, code, log), archive))
        return _read(result, archive)


def _interpreter(given: str | None) -> str:
    if not given or not unquote(given):
        return sys.executable
    # Not resolved: a virtual environment's python is a link, and following it leaves the environment.
    path = Path(unquote(given)).expanduser().absolute()
    for candidate in (path, path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe"):
        if candidate.is_file():
            return str(candidate)
    if found := shutil.which(unquote(given)):
        return str(Path(found).absolute())
    raise GraphError(f"There is no Python interpreter at {given}. Give --python the one that runs the agent.")


def _start(python: str, folder: str, result: Path, output: IO[bytes]) -> subprocess.Popen[bytes]:
    env = {**os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    if env.get("PYTHONPATH"):  # the child may work in another folder
        env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in env["PYTHONPATH"].split(os.pathsep))
    try:
        return subprocess.Popen(
            [python, str(CHILD / "start.py"), str(result)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise GraphError(
            f"{python} cannot be run ({error.strerror}). Give --python the interpreter that runs the agent."
        ) from None


def _wait(
    child: subprocess.Popen[bytes], request: bytes, ref: GraphRef, timeout: float, cancel: threading.Event | None
) -> int:
    def send() -> None:
        assert child.stdin
        with contextlib.suppress(OSError), child.stdin:  # a child that died early is reported below
            child.stdin.write(request)

    deadline = time.monotonic() + timeout
    try:
        # From a thread, so that a child that never reads cannot block us past the deadline.
        threading.Thread(target=send, daemon=True).start()
        while True:
            if cancel and cancel.is_set():
                raise CancelledError(f"The run of {ref.label} was cancelled.")
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.wait(0.05)
            if time.monotonic() > deadline:
                raise GraphTimeoutError(
                    f"{ref.label} did not finish in {timeout:g} s and was stopped. "
                    "Look for code that waits or loops, on import or in a node."
                )
    finally:
        _end(child)


def _end(child: subprocess.Popen[bytes]) -> None:
    """End the child and whatever it started."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(child.pid, signal.SIGKILL)
        elif child.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True, check=False)
    child.kill()
    child.wait()


def _read(result: Path, archive: Archive | None) -> dict[str, Any]:
    text = result.read_text(encoding="utf-8")
    if archive:
        text = text.replace(json.dumps(f"{archive.root}{os.sep}")[1:-1], json.dumps(f"{archive.ref}:")[1:-1])
    reply = json.loads(text)
    if "error" in reply:
        error = GraphError(reply["error"])
        if "traceback" in reply:
            error.add_note(reply["traceback"])
        raise error
    if archive:
        reply["result"]["file"] = reply["result"]["file"].replace(os.sep, "/") + f" ({archive.commit})"
    return reply["result"]


def _shorten(text: str, archive: Archive | None) -> str:
    return text.replace(f"{archive.root}{os.sep}", f"{archive.ref}:") if archive else text


def _explain_death(ref: GraphRef, python: str, code: int, log: Path) -> str:
    with log.open("rb") as output:
        output.seek(max(0, log.stat().st_size - 50_000))
        text = output.read().decode(errors="replace")
    last = text.strip().rpartition("\n")[2].strip()[:300]
    said = f" Its last output was: {last}" if last else ""
    if not log.with_name("result.started").exists():
        return f"{python} did not start as Python 3.10 or newer. Give --python the agent's interpreter.{said}"
    how = f"{signal.strsignal(-code) or f'signal {-code}'}" if code < 0 else f"exit code {code}"
    # The fault handler lists the frames of a native crash, innermost first.
    for file, line in re.findall(r'File "(.+)", line (\d+)', text.partition("Fatal Python error")[2]):
        if not re.search(r"site-packages|dist-packages|^<|[/\\]lib[/\\]python3", file) and str(CHILD) not in file:
            return f"{ref.label} crashed its Python process ({how}) at {file}, line {line}."
    return f"{ref.label} ended its Python process ({how}) before there was a result.{said}"
