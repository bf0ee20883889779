"""Runs snippets under the child's file containment, in a process of their own that needs no LangGraph.

The first snippet stands for the import, and each other for a run. A snippet reports by assigning to `result`.
"""

import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path

CHILD = Path(__file__).resolve().parents[2] / "forensics/runner/child"


def main():
    given = json.load(sys.stdin)
    spec = importlib.util.spec_from_file_location("child", CHILD / "__init__.py")
    sys.modules["child"] = importlib.util.module_from_spec(spec)
    files = importlib.import_module("child.isolation.files")
    refused = []
    importlib.import_module("child.isolation.refusals").on_blocked.append(refused.append)
    if not given["kernel"]:  # so that it hides no hole in the rest
        files.kernel.allow_writes_only_in = lambda folders: None
    files.roots.append(str(Path.cwd()))
    files.install(given["store"], given["source"], allow_writes=given["allow_writes"])
    names = {"STORE": Path(given["store"]), "refused": refused}
    exec("import contextlib, glob, io, logging, os, shutil, sqlite3, tempfile\nfrom pathlib import Path", names)
    exec(given["on_import"], names)
    runs = []
    for code in given["runs"]:
        if code.startswith("# build"):  # it stands for another call of the graph's factory
            files.begin_build()
            exec(code, names)
            continue
        with files.private_view() as view:
            exec(code, names)
        runs.append([names.pop("result", None), view.writes()])
    print(json.dumps(runs), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
