"""Starts the child process, talks to it, and turns whatever happens into a result or a clear error."""

import contextlib
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from dotenv import dotenv_values

from forensics.core.errors import CancelledError, ConfigError, GraphError, GraphTimeoutError
from forensics.runner.archive import Archive, unpack
from forensics.runner.child import protocol
from forensics.runner.ref import GraphRef, Target, locate, split_spec, unquote

CHILD = Path(__file__).resolve().parent / "child"


@dataclass(frozen=True)
class Permissions:
    protect: str | Path | None = None  # a SQLite file that the user's code must not be able to open
    allow_network: bool = False
    keep_keys: bool = False  # the model providers' API keys
    terminal: bool = False  # it may use our input and output, for a debugger


class ChildProcess:
    """It starts with the first request, and again with the next one after it has died."""

    def __init__(self, ref: GraphRef, permissions: Permissions, timeout: float, cancel: threading.Event | None) -> None:
        self._ref, self._permissions, self._timeout, self._cancel = ref, permissions, timeout, cancel
        self._child: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()
        self._archive: Archive | None = None

    def close(self) -> None:
        self._child = None
        self._cleanup.close()

    def ask(self, request: protocol.Request) -> Any:
        try:
            if self._child is None:
                self._launch()
            reply = self._exchange(request)
        except BaseException:
            self.close()
            raise
        if "error" in reply:
            error = GraphError(reply["error"])
            if "traceback" in reply:
                error.add_note(reply["traceback"])
            raise error
        if self._archive and "file" in reply["result"]:
            reply["result"]["file"] = reply["result"]["file"].replace(os.sep, "/") + f" ({self._archive.commit})"
        return reply["result"]

    def _launch(self) -> None:
        ref, allowed, cleanup = self._ref, self._permissions, self._cleanup
        self._python, self._has_started = _interpreter(ref.python), False
        where, attr = split_spec(ref.spec)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="forensics-", ignore_cleanup_errors=True))
        scratch = Path(folder).resolve()
        if ref.git_ref:
            self._archive, target = unpack(unquote(ref.git_ref), where, attr, scratch)
        else:
            target = locate(where, attr, Path.cwd())
        terminal = _lend_terminal(cleanup) if allowed.terminal else None
        self._log = scratch / "output.txt"
        with self._log.open("wb") as output:
            self._child = _start(self._python, target.folder, output, terminal or [])
        cleanup.callback(_end, self._child)
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        cleanup.callback(self._requests.put, b"")
        # From threads, so that a child that never reads or writes cannot hold us past the deadline.
        threading.Thread(target=_send, args=(self._child.stdin, self._requests), daemon=True).start()
        threading.Thread(target=_receive, args=(self._child.stdout, self._replies), daemon=True).start()
        archive = self._archive
        start: protocol.Start = {
            "target": _for_child(target),
            "archive": {"tree": str(archive.tree), "root": str(archive.root), "ref": archive.ref} if archive else None,
            "scratch": str(scratch),
            "protect": str(Path(allowed.protect).expanduser().resolve()) if allowed.protect else None,
            "allow_network": allowed.allow_network,
            "keep_keys": allowed.keep_keys,
            "terminal": terminal,
        }
        self._exchange(start)
        self._has_started = True

    def _exchange(self, message: protocol.Start | protocol.Request) -> dict[str, Any]:
        self._requests.put(json.dumps(message, default=repr).encode() + b"\n")
        deadline, label, line = time.monotonic() + self._timeout, self._ref.label, None
        while line is None:
            if self._cancel and self._cancel.is_set():
                raise CancelledError(f"The run of {label} was cancelled.")
            if time.monotonic() > deadline and not self._permissions.terminal:
                raise GraphTimeoutError(
                    f"{label} did not finish in {self._timeout:g} s and was stopped. "
                    "Look for code that waits or loops, on import or in a node."
                )
            with contextlib.suppress(queue.Empty):
                line = self._replies.get(timeout=0.05)
        if not line:
            assert self._child
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(2)
            said = _explain_death(self._ref, self._python, self._child.poll() or 0, self._log, self._has_started)
            raise GraphError(self._with_short_paths(said, str))
        return json.loads(self._with_short_paths(line.decode(), lambda text: json.dumps(text)[1:-1]))

    def _with_short_paths(self, text: str, spell: Any) -> str:
        archive = self._archive
        return text.replace(spell(f"{archive.root}{os.sep}"), spell(f"{archive.ref}:")) if archive else text


def _for_child(target: Target) -> protocol.Target:
    from_file = dotenv_values(target.env_file, encoding="utf-8-sig") if target.env_file else {}
    return {
        "folder": target.folder,
        "attr": target.attr,
        "file": target.file,
        "module": target.module,
        "roots": list(target.roots),
        "env": {name: value for name, value in {**from_file, **(target.env or {})}.items() if value is not None},
        "served": target.served,
    }


def _lend_terminal(cleanup: contextlib.ExitStack) -> list[int]:
    if sys.platform == "win32":
        raise ConfigError("--debug does not work on Windows. Use it under WSL.")
    copies = [os.dup(0), os.dup(1)]
    for copy in copies:
        cleanup.callback(os.close, copy)
    return copies


def _send(pipe: IO[bytes], requests: "queue.SimpleQueue[bytes]") -> None:
    with contextlib.suppress(OSError), pipe:  # a child that died is reported by the reader
        while request := requests.get():
            pipe.write(request)
            pipe.flush()


def _receive(pipe: IO[bytes], replies: "queue.SimpleQueue[bytes]") -> None:
    with pipe:
        for line in pipe:
            if line.startswith(protocol.MARK):  # an interpreter may print something of its own as it starts
                replies.put(line.removeprefix(protocol.MARK))
    replies.put(b"")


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


def _start(python: str, folder: str, output: IO[bytes], shared: list[int]) -> subprocess.Popen[bytes]:
    # With one hash seed, a set is in the same order in the old code and the new.
    env = {"PYTHONHASHSEED": "0", **os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    if env.get("PYTHONPATH"):  # the child may work in another folder
        env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in env["PYTHONPATH"].split(os.pathsep))
    try:
        return subprocess.Popen(
            [python, str(CHILD / "start.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=folder,
            env=env,
            start_new_session=True,
            pass_fds=shared,
        )
    except OSError as error:
        raise GraphError(
            f"{python} cannot be run ({error.strerror}). Give --python the interpreter that runs the agent."
        ) from None


def _end(child: subprocess.Popen[bytes]) -> None:
    """End the child and whatever it started."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(child.pid, signal.SIGKILL)
        elif child.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True, check=False)
    child.kill()
    child.wait()


def _explain_death(ref: GraphRef, python: str, code: int, log: Path, has_started: bool) -> str:
    with log.open("rb") as output:
        output.seek(max(0, log.stat().st_size - 50_000))
        text = output.read().decode(errors="replace")
    last = text.strip().rpartition("\n")[2].strip()[:300]
    said = f" Its last output was: {last}" if last else ""
    if not has_started:
        return f"{python} did not start as Python 3.10 or newer. Give --python the agent's interpreter.{said}"
    how = f"{signal.strsignal(-code) or f'signal {-code}'}" if code < 0 else f"exit code {code}"
    # The fault handler lists the frames of a native crash, innermost first.
    for file, line in re.findall(r'File "(.+)", line (\d+)', text.partition("Fatal Python error")[2]):
        if not re.search(r"site-packages|dist-packages|^<|[/\\]lib[/\\]python3", file) and str(CHILD) not in file:
            return f"{ref.label} crashed its Python process ({how}) at {file}, line {line}."
    return f"{ref.label} ended its Python process ({how}) before there was a result.{said}"
