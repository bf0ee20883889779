"""How the user names a graph, and the file or module that the name stands for."""

import difflib
import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forensics.core.errors import GraphError

FORMS = "Name it as file.py:graph, package.module:graph or langgraph.json:name."
_WITH_EXPRESSION = re.compile(r"(.+?\.py[\"']?|[\w.-]+):([\w. ]*[(\[].*)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class GraphRef:
    """A graph, named as `file.py[:attr]`, `module[:attr]` or `langgraph.json[:name]`. `attr` may be an expression."""

    spec: str
    python: str | None = None  # the agent's interpreter or environment folder; ours by default
    git_ref: str | None = None  # take the code from this commit instead of the working tree
    env: dict[str, str] = field(default_factory=dict, repr=False, hash=False)  # from the settings
    folder: Path | None = None  # where it runs, if not here. A path in `spec` still starts from here

    @property
    def unset_env(self) -> dict[str, str]:
        """The variables of the settings that the user's shell has not set."""
        return {name: value for name, value in self.env.items() if name not in os.environ}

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
    """Part a spec into its file or module, and the name or expression after the colon."""
    text = unquote(spec)
    if parts := _WITH_EXPRESSION.fullmatch(text):  # it may hold colons and slashes of its own
        return unquote(parts[1]), parts[2].strip()
    where, colon, attr = text.rpartition(":")
    is_drive = len(where) == 1 and attr.lower().endswith((".py", ".json"))
    if not colon or is_drive or re.search(r"[/\\]", attr):
        return text, None
    return unquote(where), unquote(attr) or None


def names_path(where: str) -> bool:
    return where.lower().endswith((".py", ".json")) or bool(re.search(r"[/\\]", where)) or where == "."


def locate(where: str, attr: str | None, folder: Path, runs_in: Path | None = None) -> Target:
    """Find the code that a split spec names, relative to `folder`. It runs there too, unless `runs_in` is given."""
    if not names_path(where):
        if not all(part.replace("-", "_").isidentifier() for part in where.split(".")):
            raise GraphError(f"{where!r} does not name a graph. {FORMS}")
        return Target(str(runs_in or folder), attr, module=where)
    path = _existing_file((folder / Path(where).expanduser()).resolve())
    if path.suffix.lower() == ".json":
        return _from_manifest(path, attr)
    if path.suffix.lower() != ".py":
        raise GraphError(f"{path} is not a Python file. {FORMS}")
    return Target(str(runs_in or folder), attr, file=str(path))


def place_of(spec: str, folder: Path) -> tuple[Path, str | None] | None:
    """The file that a spec leads to from `folder`, and the name in it. None if only an import could tell."""
    try:
        target = locate(*split_spec(spec), folder)
    except GraphError:
        return None
    if target.file:
        return Path(target.file), target.attr
    stems = (Path(target.folder, root, *str(target.module).split(".")) for root in ("", "src"))
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
    return next(((file.resolve(), target.attr) for file in files if file.is_file()), None)


def _existing_file(path: Path) -> Path:
    """The file itself, or the one that a folder stands for."""
    if path.is_file():
        return path
    if path.is_dir():
        for name in ("langgraph.json", "__init__.py"):
            if (path / name).is_file():
                return path / name
        raise GraphError(f"{path} is a folder with no langgraph.json. {FORMS}")
    siblings = [sibling.name for sibling in path.parent.glob("*") if sibling.suffix in (".py", ".json")]
    near = difflib.get_close_matches(path.name, siblings, n=1)
    raise GraphError(f"There is no file {path}. " + (f"Did you mean {near[0]}?" if near else FORMS))


def _from_manifest(path: Path, name: str | None) -> Target:
    manifest = _read_manifest(path)
    spec = _spec_in(manifest["graphs"], name, path)
    local = [(path.parent / one).resolve() for one in manifest.get("dependencies") or () if isinstance(one, str)]
    target = replace(
        locate(*split_spec(spec), path.parent), roots=tuple(map(str, filter(Path.is_dir, local))), served=True
    )
    env = manifest.get("env")
    if isinstance(env, dict):
        return replace(target, env={key: str(value) for key, value in env.items()})
    if isinstance(env, str):
        return replace(target, env_file=str(path.parent / env))
    return target


def graph_names(manifest: Path) -> list[str]:
    return list(_read_manifest(manifest)["graphs"])


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest: Any = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise GraphError(f"{path} cannot be read as JSON: {error}") from None
    graphs = manifest.get("graphs") if isinstance(manifest, dict) else None
    if not isinstance(graphs, dict) or not graphs:
        raise GraphError(f'{path} has no "graphs" table. {FORMS}')
    return manifest


def _spec_in(graphs: dict[str, Any], name: str | None, path: Path) -> str:
    """The `file.py:attr` that a manifest gives for the named graph, or for its only one."""
    if name is None and len(graphs) == 1:
        name = next(iter(graphs))
    if name not in graphs:
        problem = f"has no graph named {name!r}" if name else "lists several graphs"
        raise GraphError(f"{path} {problem}. Choose one of: {', '.join(f'{path.name}:{n}' for n in graphs)}.")
    entry = graphs[name].get("path") if isinstance(graphs[name], dict) else graphs[name]
    if not isinstance(entry, str) or split_spec(entry)[0].lower().endswith(".json"):
        raise GraphError(f'Graph {name!r} in {path} should look like "./agent.py:graph".')
    return entry
