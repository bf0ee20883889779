"""How the user names a graph, and the file or module that the name stands for."""

import difflib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forensics.core.errors import GraphError

FORMS = "Name it as file.py:graph, package.module:graph or langgraph.json:name."


@dataclass(frozen=True)
class GraphRef:
    """A graph, named as `file.py[:attr]`, `module[:attr]` or `langgraph.json[:name]`."""

    spec: str
    python: str | None = None  # the agent's interpreter or environment folder; ours by default
    git_ref: str | None = None  # take the code from this commit instead of the working tree

    @property
    def label(self) -> str:
        """A short name for messages, such as `agent.py:graph at main`."""
        where, attr = split_spec(self.spec)
        name = re.split(r"[/\\]", where)[-1] + (f":{attr}" if attr else "")
        return f"{name} at {self.git_ref}" if self.git_ref else name


@dataclass(frozen=True)
class Target:
    """What the child process is to import. Paths are absolute."""

    folder: str  # its working folder
    attr: str | None
    file: str | None = None
    module: str | None = None
    roots: tuple[str, ...] = ()  # more folders for sys.path
    env: dict[str, str] | None = None
    env_file: str | None = None
    served: bool = False  # named by langgraph.json, whose server supplies the checkpointer


def unquote(text: str) -> str:
    """Drop the spaces and quotes that come along when a path is pasted."""
    return text.strip().strip("\"'`“”‘’").strip()


def split_spec(spec: str) -> tuple[str, str | None]:
    """Part a spec into its file or module, and the name after the colon."""
    text = unquote(spec)
    where, colon, attr = text.rpartition(":")
    is_drive = len(where) == 1 and attr.lower().endswith((".py", ".json"))
    if not colon or is_drive or re.search(r"[/\\]", attr):
        return text, None
    return unquote(where), unquote(attr) or None


def names_path(where: str) -> bool:
    return where.lower().endswith((".py", ".json")) or bool(re.search(r"[/\\]", where)) or where == "."


def locate(where: str, attr: str | None, folder: Path) -> Target:
    """Find the code that a split spec names, relative to `folder`."""
    if not names_path(where):
        if not all(part.replace("-", "_").isidentifier() for part in where.split(".")):
            raise GraphError(f"{where!r} does not name a graph. {FORMS}")
        return Target(str(folder), attr, module=where)
    path = (folder / Path(where).expanduser()).resolve()
    if path.is_dir():
        inside = [path / name for name in ("langgraph.json", "__init__.py") if (path / name).is_file()]
        if not inside:
            raise GraphError(f"{path} is a folder with no langgraph.json. {FORMS}")
        path = inside[0]
    if not path.is_file():
        siblings = [p.name for p in path.parent.glob("*") if p.suffix in (".py", ".json")]
        near = difflib.get_close_matches(path.name, siblings, n=1)
        raise GraphError(f"There is no file {path}. " + (f"Did you mean {near[0]}?" if near else FORMS))
    if path.suffix.lower() == ".json":
        return _from_manifest(path, attr)
    if path.suffix.lower() != ".py":
        raise GraphError(f"{path} is not a Python file. {FORMS}")
    return Target(str(folder), attr, file=str(path))


def _from_manifest(path: Path, name: str | None) -> Target:
    try:
        manifest: Any = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise GraphError(f"{path} cannot be read as JSON: {error}") from None
    graphs = manifest.get("graphs") if isinstance(manifest, dict) else None
    if not isinstance(graphs, dict) or not graphs:
        raise GraphError(f'{path} has no "graphs" table. {FORMS}')
    if name is None and len(graphs) == 1:
        name = next(iter(graphs))
    if name not in graphs:
        problem = f"has no graph named {name!r}" if name else "lists several graphs"
        raise GraphError(f"{path} {problem}. Choose one of: {', '.join(f'{path.name}:{n}' for n in graphs)}.")
    entry = graphs[name].get("path") if isinstance(graphs[name], dict) else graphs[name]
    if not isinstance(entry, str) or split_spec(entry)[0].lower().endswith(".json"):
        raise GraphError(f'Graph {name!r} in {path} should look like "./agent.py:graph".')
    local = [(path.parent / d).resolve() for d in manifest.get("dependencies") or () if isinstance(d, str)]
    env = manifest.get("env")
    return replace(
        locate(*split_spec(entry), path.parent),
        roots=tuple(str(folder) for folder in local if folder.is_dir()),
        env={key: str(value) for key, value in env.items()} if isinstance(env, dict) else None,
        env_file=str(path.parent / env) if isinstance(env, str) else None,
        served=True,
    )
