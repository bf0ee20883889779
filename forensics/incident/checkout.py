"""Names a graph by its place in the project, so that the name holds in every checkout."""

import os
from dataclasses import dataclass
from pathlib import Path

from forensics.runner.ref import names_path, split_spec

_PACKAGE = Path(__file__).resolve().parents[1]
_SAMPLES = (_PACKAGE / "_samples", _PACKAGE.parent / "sample_checkpoints")  # installed, and in a clone


@dataclass(frozen=True)
class Checkout:
    root: Path  # on this machine
    graph: str  # as it is named from `folder`
    folder: str = "."  # the working folder, from the root
    landmark: str | None = None  # a path that exists from the root, and so shows where the root is
    is_sample: bool = False  # `graph` is named from the folder of the bundled samples

    @classmethod
    def of(cls, graph: str) -> "Checkout":
        where, attr = split_spec(graph)
        here, name = Path.cwd().resolve(), f":{attr}" if attr else ""
        if names_path(where):
            path = Path(os.path.expanduser(where)).resolve()  # noqa: PTH111 (Path's raises on ~nobody)
            if path.parent in _SAMPLES:
                return cls(here, path.name + name, is_sample=True)
        else:
            module = here.joinpath(*where.split("."))
            path = next(filter(os.path.exists, (Path(f"{module}.py"), module / "__init__.py")), here)
            if path == here:  # an installed package
                return cls(_repository(here) or here, graph)
        root = _repository(path) or (here if path.is_relative_to(here) else path.parent)
        folder = here if here.is_relative_to(root) else root
        named = _from(folder, path) + name if names_path(where) else graph
        # A bare folder name would be taken for a module.
        named = named if not names_path(where) or names_path(_from(folder, path)) else f"./{named}"
        return cls(root, named, _from(root, folder), _from(root, path))

    def relative(self, file: str) -> str | None:
        """A file as it is named from the working folder. None if it is not a file of the project."""
        path = Path(os.path.realpath(os.path.expanduser(file)))  # noqa: PTH111
        is_inside = os.path.exists(path) and path.is_relative_to(self.root)  # noqa: PTH110
        return _from(self.root / self.folder if self.landmark else Path.cwd(), path) if is_inside else None


def _repository(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)  # noqa: PTH110


def _from(folder: Path, path: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()
