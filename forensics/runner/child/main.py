"""The child's life: put up the guards, import the user's module, and answer requests until the parent goes."""

import dataclasses
import faulthandler
import gc
import importlib
import importlib.metadata
import json
import mmap
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

from . import isolation, pool
from .loading import environment, keys, project
from .protocol import MARK, Report, Start
from .refusal import Refusal

PACKAGES = (
    "langgraph",
    "langgraph-checkpoint",
    "langgraph-prebuilt",
    "langchain",
    "langchain-core",
    "langchain-openai",
    "langchain-anthropic",
    "pydantic",
)
_sending = threading.Lock()


def main() -> None:
    # The user's code may print, and read its input, so the pipes move out of its way.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    start: Start = json.loads(requests.readline())
    _reply(replies, lambda: "started")
    progress = _progress_in(start["progress"])
    session = cache(lambda: _open(start, replies, progress))
    for line in requests:
        progress(None)
        request = _receive(line, requests)
        _reply(replies, lambda request=request: session().answer(request))  # type: ignore[misc]
    os._exit(0)  # the user's threads, pools and exit handlers must neither keep us waiting nor run


def _progress_in(path: str) -> Callable[[str | None], None]:
    """The parent reads it only after a hang or a crash. A message would wake it twice for each node."""
    with Path(path).open("r+b") as file:
        shared = mmap.mmap(file.fileno(), 0)

    def progress(name: str | None) -> None:
        shared[:] = (name or "").encode(errors="replace")[: len(shared)].ljust(len(shared), b"\0")

    return progress


def _receive(line: bytes, requests: IO[bytes]) -> Any:
    if not line.startswith(pool.MARK):
        return json.loads(line)
    values = pool.Pool.receive(line, requests)
    request = json.loads(requests.readline())
    request["job"]["pool"] = values
    return request


def _reply(replies: IO[bytes], work: Callable[[], Any]) -> None:
    ahead: list[bytes] = []
    try:
        result = work()
        text = json.dumps({"result": result}, default=_encode)
        ahead = result.rows.pool.to_send() if isinstance(result, Report) else []
    except Refusal as refusal:
        text = json.dumps({"error": str(refusal)})
    except BaseException as error:
        text = json.dumps({"error": f"The run stopped: {project.explain(error)}", "traceback": traceback.format_exc()})
    _send(replies, text, ahead)


def _send(replies: IO[bytes], text: str, ahead: Sequence[bytes] = ()) -> None:
    with _sending:
        replies.writelines((b"\n", *ahead, MARK, text.encode(), b"\n"))
        replies.flush()


def _encode(value: Any) -> Any:
    return vars(value) if dataclasses.is_dataclass(value) else repr(value)


def _open(start: Start, replies: IO[bytes], progress: Callable[[str | None], None]) -> Any:
    def tell(message: dict[str, Any]) -> None:
        _send(replies, json.dumps(message))

    project.keep_free_of_bytecode()
    environment.prepare(start["target"]["env"])
    if not start["keep_keys"]:
        keys.install(tell)
    environment.watch(tell)
    isolation.install(start, project.is_own)
    gc.disable()  # the libraries' imports leave next to nothing to collect
    _require_langgraph()
    try:
        from .session import Session
    except ImportError as error:
        release = _packages().get("langgraph")
        raise Refusal(f"langgraph {release} is not supported ({error}). Use langgraph 0.6 to 1.3.") from None
    gc.freeze()  # the libraries stay, so no collection need walk them again
    gc.enable()
    return Session(start, _packages, progress)


def _require_langgraph() -> None:
    try:
        importlib.import_module("langgraph.graph")
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("langgraph")
        problem = "does not have langgraph installed" if absent else f"cannot import langgraph ({error})"
        raise Refusal(f"{sys.executable} {problem}. Give --python the interpreter that runs the agent.") from None


@cache
def _packages() -> dict[str, str]:
    versions = {"python": sys.version.split()[0]}
    for name in PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions
