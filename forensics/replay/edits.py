"""The text diff of the project: which statements and data files are new or changed."""

import hashlib
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path

from forensics.config.settings import DEFAULT_FILE
from forensics.runner.child.protocol import Manifest, Statement

# A changed file of one of these kinds may be read by code that a replay does not run.
_DATA = (
    ".json",
    ".jsonl",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".csv",
    ".txt",
    ".sql",
    ".j2",
    ".jinja",
    ".jinja2",
)


def differing_modules(old: Manifest, new: Manifest) -> list[str]:
    """The modules of the new code whose text is nowhere in the old code."""
    known = set(old.files.values())
    return [name for name, file in new.modules.items() if new.files.get(file) not in known]


def edited_since_loading(files: Mapping[str, str]) -> list[str]:
    """Those of a manifest's files whose content is no longer what ran. A git baseline's have no path to look at."""
    paths = {Path(file): checksum for file, checksum in files.items() if Path(file).is_absolute()}
    now = {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}
    return sorted({path.name for path in paths if now.get(path) != paths[path]})


def changed_statements(old: Mapping[str, list[Statement]], new: Mapping[str, list[Statement]]) -> list[Statement]:
    """The statements of the new code that are new or changed. Comments, layout and quoting make no difference.

    Nor do local names, in a function that is otherwise the same.
    """
    found = [one for module, statements in new.items() for one in _changed(old.get(module, []), statements)]
    return sorted(set(found), key=lambda one: (one.file, one.line))


def _changed(old: list[Statement], new: list[Statement]) -> Iterator[Statement]:
    # Scope by scope, so that a function which has only moved is not changed.
    for scope in dict.fromkeys(one.scope for one in new):
        then, now = ([one for one in statements if one.scope == scope] for statements in (old, new))
        if all(one.function for one in now) and [one.function for one in then] == [one.function for one in now]:
            continue
        matcher = SequenceMatcher(None, [one.mark for one in then], [one.mark for one in now], autojunk=False)
        for tag, _, _, start, end in matcher.get_opcodes():
            if tag == "delete":  # the statement that now stands in its place
                yield now[min(start, len(now) - 1)]
            elif tag != "equal":
                yield from now[start:end]


def changed_data(files: Mapping[str, str], new: Manifest) -> list[Statement]:
    """Of the files that git says have changed, those that the agent may read. Each counts as one statement."""
    found = []
    for path, name in files.items():
        is_used = path in new.opened or path in new.files
        is_for_others = name.startswith((".", "tests/", "docs/")) or Path(path).name == DEFAULT_FILE
        may_be_used = path.endswith(_DATA) and not is_for_others
        if not path.endswith(".py") and (is_used or may_be_used):
            content = Path(path).read_bytes() if Path(path).is_file() else b""
            found.append(Statement(hashlib.sha256(content).hexdigest(), path, 0, 0, ran_on_load=path in new.opened))
    return found
