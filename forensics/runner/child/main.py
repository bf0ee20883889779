"""One job from start to end: read it, put up the guards, load the graph, do the work, write the result."""

import faulthandler
import importlib
import importlib.metadata
import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from . import isolation
from .loading import environment, project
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


def main(result: Path) -> None:
    result.with_suffix(".started").touch()
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_leave_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        text = json.dumps({"result": _work(json.loads(sys.stdin.buffer.read()))}, default=repr)
    except Refusal as refusal:
        text = json.dumps({"error": str(refusal)})
    except BaseException as error:
        text = json.dumps({"error": f"The run stopped: {project.explain(error)}", "traceback": traceback.format_exc()})
    draft = result.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(result)
    # The user's threads, pools and exit handlers must neither keep us waiting nor run.
    os._exit(0)


def _work(request: dict[str, Any]) -> dict[str, Any]:
    job, target = request["job"], request["target"]
    project.keep_free_of_bytecode()
    environment.prepare(target, keep_keys=request["keep_keys"])
    isolation.install(protect=request["protect"], allow_network=request["allow_network"])
    _require_langgraph()

    from .loading import loader, savers

    name = project.enter(target, request["archive"])
    if job["kind"] not in ("describe", "replay"):
        raise Refusal(f"There is no job of kind {job['kind']!r}.")
    try:
        worker = importlib.import_module(".lint" if job["kind"] == "describe" else ".execute", __package__)
    except ImportError as error:
        release = _packages().get("langgraph")
        raise Refusal(f"langgraph {release} is not supported ({error}). Use langgraph 0.6 to 1.3.") from None
    session = worker.prepare({**job, "served": target["served"]})
    savers.install(session.saver, session.store)
    graph, file = loader.load(name, target, config=job.get("config"), saver=session.saver, store=session.store)
    savers.allow_project_types(session.saver, job.get("classes", []))
    isolation.refuse_processes()
    return {**session.run(graph), "file": file, "packages": _packages()}


def _require_langgraph() -> None:
    try:
        importlib.import_module("langgraph.graph")
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("langgraph")
        problem = "does not have langgraph installed" if absent else f"cannot import langgraph ({error})"
        raise Refusal(f"{sys.executable} {problem}. Give --python the interpreter that runs the agent.") from None


def _packages() -> dict[str, str]:
    versions = {"python": sys.version.split()[0]}
    for name in PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _leave_with_parent(parent: int) -> None:
    """We have our own process group, so nothing else would end us if the parent were killed."""
    sleep = time.sleep  # the user's code may replace it
    while os.getppid() == parent:
        sleep(1)
    os._exit(1)
