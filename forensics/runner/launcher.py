"""Starts the child process, talks to it, and turns whatever happens into a result or a clear error."""

import contextlib
import io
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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from forensics.core.errors import CancelledError, ConfigError, GraphError, GraphTimeoutError
from forensics.privacy.masker import Masker
from forensics.runner import reaper, variables
from forensics.runner.archive import Archive, data_files, unpack
from forensics.runner.child import pool, protocol
from forensics.runner.ref import GraphRef, Target, locate, split_spec, unquote

CHILD = Path(__file__).resolve().parent / "child"
_KEPT_OUTPUT = 100_000  # bytes, from the end of what the child prints
_LONGEST_NAME = 1024  # bytes, for a node or tool
_Reply = tuple[str, pool.Pool | None]  # a line, and the pool that came ahead of it
_END: _Reply = "", None  # the child has died


@dataclass(frozen=True)
class Permissions:
    protect: str | Path | None = None  # the source, which is not written even with `allow_writes`
    allow_network: bool = False
    keep_keys: bool = False  # the model providers' API keys
    terminal: bool = False  # it may use our input and output, for a debugger
    allow_writes: bool = False


class ChildProcess:
    """It starts with the first request, and again with the next one after it has died."""

    def __init__(self, ref: GraphRef, permissions: Permissions, timeout: float, cancel: threading.Event | None) -> None:
        self._ref, self._permissions, self._timeout, self._cancel = ref, permissions, timeout, cancel
        self._child: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()
        self._archive: Archive | None = None
        self._progress: Path | None = None
        self.placeholders: set[str] = set()  # the variables for which it made up a key
        self.masker: Callable[[], Masker] = variables.variables_masker  # for errors, before they are cut

    @property
    def _running(self) -> str | None:
        """The node or tool that the child was last in."""
        written = self._progress.read_bytes() if self._progress else b""
        return written.rstrip(b"\0").decode(errors="ignore") or None

    def close(self) -> None:
        self._child = self._progress = None
        self._cleanup.close()

    def ask(self, request: protocol.Request, timeout: float | None = None) -> Any:
        """`timeout` is a shorter limit. It does not hold for a new process, which has the code to import first."""
        try:
            if self._child is None:
                self._launch()
                timeout = None
            reply = self._exchange(request, min(timeout or self._timeout, self._timeout))
        except BaseException as failure:
            if isinstance(failure, GraphError):
                failure.running = self._running
            self.close()
            raise
        if "error" in reply:
            mask = self.masker().text
            error = GraphError(_shortened(mask(reply["error"])))
            if "traceback" in reply:
                error.add_note(mask(reply["traceback"]))
            raise error
        if self._archive and "file" in reply["result"]:
            reply["result"]["file"] = reply["result"]["file"].replace(os.sep, "/") + f" ({self._archive.commit})"
        return reply["result"]

    def _launch(self) -> None:
        allowed, cleanup = self._permissions, self._cleanup
        self._python, self._has_started = _interpreter(self._ref.python), False
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="forensics-", ignore_cleanup_errors=True))
        scratch = Path(folder).resolve()
        target = self._locate(scratch)
        copies = scratch / "files"
        copies.mkdir()
        self._progress = scratch / "progress"
        self._progress.write_bytes(bytes(_LONGEST_NAME))
        terminal = _lend_terminal(cleanup) if allowed.terminal else None
        self._child = _start(self._python, target.folder, copies, terminal or [])
        cleanup.callback(_end, self._child)
        cleanup.callback(_end, cleanup.enter_context(_start_reaper(self._child, scratch)))
        self._connect(self._child)
        start: protocol.Start = {
            "target": _for_child(target, self._ref.unset_env),
            "archive": _archive_for_child(self._archive) if self._archive else None,
            "scratch": str(copies),
            "progress": str(self._progress),
            "protect": str(Path(allowed.protect).expanduser().resolve()) if allowed.protect else None,
            "allow_network": allowed.allow_network,
            "allow_writes": allowed.allow_writes,
            "keep_keys": allowed.keep_keys,
            "terminal": terminal,
        }
        variables.note(start["target"]["env"])
        self._exchange(start, self._timeout)
        self._has_started = True

    def _locate(self, scratch: Path) -> Target:
        where, attr = split_spec(self._ref.spec)
        if not self._ref.git_ref:
            return locate(where, attr, Path.cwd(), self._ref.folder)
        self._archive, target = unpack(unquote(self._ref.git_ref), where, attr, scratch, self._ref.folder)
        return target

    def _connect(self, child: subprocess.Popen[bytes]) -> None:
        """Threads do the talking, so that a child that never reads or writes cannot hold us past the deadline."""
        self._requests: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[_Reply] = queue.SimpleQueue()
        self._output = bytearray()
        self._cleanup.callback(self._requests.put, [])
        self._listener = threading.Thread(target=_keep_end, args=(child.stderr, self._output), daemon=True)
        self._listener.start()
        threading.Thread(target=_send, args=(child.stdin, self._requests), daemon=True).start()
        threading.Thread(target=_receive, args=(child.stdout, self._replies), daemon=True).start()

    def _exchange(self, message: protocol.Start | protocol.Request, timeout: float) -> dict[str, Any]:
        job: Any = message.get("job")
        self._requests.put([*(job["pool"].to_send() if job else ()), json.dumps(message, default=repr).encode(), b"\n"])
        deadline = time.monotonic() + timeout
        for line, values in iter(lambda: self._next_line(deadline, timeout), _END):
            reply = json.loads(self._with_short_paths(line, lambda text: json.dumps(text)[1:-1]))
            if "variables" in reply:
                variables.note(reply["variables"])
            elif "placeholder" in reply:
                self.placeholders.add(reply["placeholder"])
            elif "env_file" in reply:
                variables.note_file(json.loads(line)["env_file"])
            else:
                if values:
                    reply["result"]["rows"]["pool"] = values
                return reply
        raise GraphError(self._with_short_paths(self._explain_death(), str))

    def _next_line(self, deadline: float, timeout: float) -> _Reply:
        while True:
            if self._cancel and self._cancel.is_set():
                raise CancelledError(f"The run of {self._ref.label} was cancelled.")
            if time.monotonic() > deadline and not self._permissions.terminal:
                raise self._timed_out(timeout)
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=0.05)

    def _timed_out(self, timeout: float) -> GraphTimeoutError:
        said = f"{self._ref.label} did not finish in {timeout:g} s and was stopped"
        if self._running:
            return GraphTimeoutError(f"{said}, while `{self._running}` was running.")
        return GraphTimeoutError(f"{said}. Look for code that waits or loops as it is imported.")

    def _explain_death(self) -> str:
        assert self._child
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(2)
        self._listener.join(2)
        text = self.masker().text(self._output.decode(errors="replace"))
        # Its end, because the start of a long line was cut before it could be masked.
        last = text.strip().rpartition("\n")[2].strip()[-300:]
        said = f" Its last output was: {last}" if last else ""
        if not self._has_started:
            return f"{self._python} did not start as Python 3.10 or newer. Give --python the agent's interpreter.{said}"
        label = f"`{self._running}` in {self._ref.label}" if self._running else self._ref.label
        how = _how_it_ended(self._child.poll() or 0)
        if place := _place_of_crash(text):
            return f"{label} crashed its Python process ({how}) at {place}."
        return f"{label} ended its Python process ({how}) before there was a result.{said}"

    def _with_short_paths(self, text: str, spell: Callable[[str], str]) -> str:
        archive = self._archive
        return text.replace(spell(f"{archive.root}{os.sep}"), spell(f"{archive.ref}:")) if archive else text


def _for_child(target: Target, defaults: dict[str, str]) -> protocol.Target:
    from_file = variables.read_env_file(target.env_file) if target.env_file else {}
    return {
        "folder": target.folder,
        "attr": target.attr,
        "file": target.file,
        "module": target.module,
        "roots": list(target.roots),
        "env": defaults | from_file | (target.env or {}),
        "served": target.served,
    }


def _archive_for_child(archive: Archive) -> protocol.Archive:
    return {"ref": archive.ref, "tree": str(archive.tree), "root": str(archive.root), "data": data_files(archive.tree)}


def _shortened(message: str) -> str:
    """Its start says what failed, and its end says where and what to try."""
    return message if len(message) <= 1000 else f"{message[:600]} … {message[-400:]}"


def _lend_terminal(cleanup: contextlib.ExitStack) -> list[int]:
    if sys.platform == "win32":
        raise ConfigError("--debug does not work on Windows. Use it under WSL.")
    copies = [os.dup(0), os.dup(1)]
    for copy in copies:
        cleanup.callback(os.close, copy)
    return copies


def _send(pipe: IO[bytes], requests: "queue.SimpleQueue[list[bytes]]") -> None:
    with contextlib.suppress(OSError), pipe:  # a child that died is reported by the reader
        while pieces := requests.get():
            pipe.writelines(pieces)
            pipe.flush()


def _receive(pipe: IO[bytes], replies: "queue.SimpleQueue[_Reply]") -> None:
    values = None
    with pipe:
        for line in pipe:
            if line.startswith(pool.MARK):
                values = pool.Pool.receive(line, pipe)
            elif line.startswith(protocol.MARK):  # an interpreter may print something of its own as it starts
                replies.put((line.removeprefix(protocol.MARK).decode(errors="replace"), values))
                values = None
    replies.put(_END)


def _keep_end(pipe: io.BufferedReader, output: bytearray) -> None:
    with pipe:
        while piece := pipe.read1():
            output += piece
            del output[:-_KEPT_OUTPUT]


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


def _start(python: str, folder: str, copies: Path, shared: list[int]) -> subprocess.Popen[bytes]:
    # With one hash seed, a set is in the same order in the old code and the new.
    env = {"PYTHONHASHSEED": "0", **os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    env["SQLITE_TMPDIR"] = str(copies)  # the one folder that the kernel lets it write to
    if env.get("PYTHONPATH"):  # the child may work in another folder
        env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in env["PYTHONPATH"].split(os.pathsep))
    try:
        return subprocess.Popen(
            [python, str(CHILD / "start.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=env,
            start_new_session=True,
            pass_fds=shared,
        )
    except OSError as error:
        raise GraphError(
            f"{python} cannot be run ({error.strerror}). Give --python the interpreter that runs the agent."
        ) from None


def _start_reaper(child: subprocess.Popen[bytes], scratch: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", reaper.__file__, str(child.pid), str(scratch)]
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True)


def _end(process: subprocess.Popen[bytes]) -> None:
    reaper.end(process.pid)
    process.kill()
    process.wait()


def _how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    return signal.strsignal(-code) or f"signal {-code}"


def _place_of_crash(output: str) -> str | None:
    """The fault handler lists the frames of a native crash, innermost first. This is the first that is the user's."""
    for file, line in re.findall(r'File "(.+)", line (\d+)', output.partition("Fatal Python error")[2]):
        if not re.search(r"site-packages|dist-packages|^<|[/\\]lib[/\\]python3", file) and str(CHILD) not in file:
            return f"{file}, line {line}"
    return None
