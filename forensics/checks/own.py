"""A team's own checks: how one is written, and how they are found."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import xxhash

from forensics.config.convert import refuse_unknown
from forensics.config.settings import FoundSettings, Settings
from forensics.core.errors import ConfigError
from forensics.core.model import START, Checkpoint, History
from forensics.core.process import note_only_ours
from forensics.core.values import shorten
from forensics.diagnosis.check import Check, ThreadContext, author
from forensics.diagnosis.finding import SEVERITIES, Occurrence, Severity
from forensics.diagnosis.population import Population

ENTRY_POINTS = "forensics.checks"
_PRIORITY = 1000  # after ours, which must not see a history that theirs has changed


@dataclass(frozen=True)
class Fault:
    """What your own check yields: the first checkpoint that is wrong, and one sentence that says how.

    `node` is the node or tool to blame. By default it is the one that last wrote `key`, or else the one that just ran.
    """

    checkpoint: Checkpoint
    summary: str
    _: KW_ONLY
    key: str | None = None
    node: str | None = None


Rule = Callable[[History], Iterable[Fault] | Fault | None]


@dataclass(frozen=True)
class OwnCheck:
    """A decorated function. Calling it calls the function, so that a team can test its check."""

    rule: Rule
    check: Check

    def __call__(self, history: History) -> Iterable[Fault] | Fault | None:
        return self.rule(history)


def check(
    *bare: object,
    version: int = 1,
    severity: Severity = "warning",
    fix: str = "",
) -> Callable[[Rule], OwnCheck]:
    """Make a check of a function that takes a thread's history and yields a `Fault` for each thing that is wrong.

    The function's name is the check's name, and its docstring is the explanation.
    """
    if bare:
        raise ConfigError("Write @check() with brackets, and give its arguments by name.")
    refuse_unknown([severity], SEVERITIES, "@check", "severity")

    def decorate(rule: Rule) -> OwnCheck:
        name = rule.__name__.strip("_").replace("_", "-")
        detects, _, hurts = (inspect.getdoc(rule) or "One of your team's own checks.").partition("\n\n")
        made = Check(
            name=name,
            priority=_PRIORITY,
            version=version,
            detects=" ".join(detects.split()),
            hurts=" ".join(hurts.split()),
            fix=fix,
            example="",
            observe=partial(_observe, rule, name, severity, fix),
            origin=_mark_of(Path(inspect.unwrap(rule).__code__.co_filename)),
        )
        return OwnCheck(rule, made)

    return decorate


def _observe(rule: Rule, name: str, severity: Severity, fix: str, thread: ThreadContext) -> Iterator[Occurrence]:
    try:
        result = rule(thread.masked)
        faults = [result] if isinstance(result, Fault) else list(result or ())
    except SystemExit as error:
        raise RuntimeError("the check called sys.exit") from error
    seen = set()
    for fault in faults:
        if not (isinstance(fault, Fault) and isinstance(fault.checkpoint, Checkpoint)):
            raise TypeError("a check must yield Fault(checkpoint, summary)")
        key, node = fault.key and str(fault.key), str(fault.node) if fault.node else _blamed(fault)
        if (key, node) not in seen:  # a wrong value is still wrong at each later checkpoint
            seen.add((key, node))
            summary = shorten(thread.masker.text(str(fault.summary)), 500)
            yield thread.occurrence(name, severity, fault.checkpoint, summary, key=key, node=node, writer=node, fix=fix)


def _blamed(fault: Fault) -> str | None:
    at: Checkpoint | None = fault.checkpoint
    while fault.key and at:
        if writer := author(at, fault.key):
            return writer
        at = at.parent
    return next((node for node in fault.checkpoint.nodes if node != START), None)


def _mark_of(file: Path) -> str:
    """Return a digest of the check's file, so that an edit empties the index even if the version stays."""
    return xxhash.xxh3_64_hexdigest(file.read_bytes()) if file.is_file() else ""


def describe_error(error: BaseException) -> str:
    """Its class and text, and the line of the team's code that it came from."""
    ours = str(Path(__file__).parents[1])
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<"))]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}: {shorten(str(error), 2000)}{place}"


def load(settings: Settings, taken: Collection[str]) -> list[Check]:
    """Return the checks that packages install, and those that the settings name."""
    named = () if isinstance(settings, FoundSettings) else settings.checks
    found: dict[str, Check] = {}
    for one in (*_installed(), *(one for source in named for one in _named(source, _changed_at(source)))):
        if one.name in taken or found.setdefault(one.name, one).origin != one.origin:
            raise ConfigError(f"Two checks are named {one.name}. Rename your function.")
    return list(found.values())


def _changed_at(source: str) -> int:
    """Return the file's time of change, so that a running dashboard sees an edit."""
    try:
        return Path(source).stat().st_mtime_ns if source.endswith(".py") else 0
    except OSError as error:
        raise ConfigError(f"The settings name checks in {source}, which cannot be read: {error.strerror}.") from None


@cache
def _installed() -> list[Check]:
    from importlib.metadata import entry_points

    return [one for entry in entry_points(group=ENTRY_POINTS) for one in _checks_of(entry.name, entry.load)]


@cache
def _named(source: str, changed_at: int) -> list[Check]:
    if source.endswith(".py"):
        return _checks_of(Path(source).stem, partial(_run_file, Path(source)))
    return _checks_of(source, partial(importlib.import_module, source))


def _run_file(path: Path) -> Any:
    name = f"_forensics_checks_{xxhash.xxh3_64_hexdigest(bytes(path))}"
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = str(path)
    # Compiled afresh: cached bytecode can miss an edit, and would litter the team's folder.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _checks_of(label: str, get: Callable[[], Any]) -> list[Check]:
    note_only_ours(False)
    try:
        loaded = get()
        members = [loaded] if isinstance(loaded, OwnCheck) else vars(loaded).values()
        if found := [member.check for member in members if isinstance(member, OwnCheck)]:
            return found
        raise LookupError("no function there is marked with @forensics.check()")
    except (Exception, SystemExit) as error:
        return [_broken(label, error)]


def _broken(label: str, error: BaseException) -> Check:
    """Stands for checks that could not be loaded, and fails as they would, so that it is reported in the same way."""
    cause = error if isinstance(error, Exception) else RuntimeError("it called sys.exit")

    def judge(population: Population, observed: list[Occurrence]) -> Iterable[Occurrence]:
        raise cause

    about = f"Your team's checks in {label}, which could not be loaded."
    stand_in = Check(name=f"{label} (not loaded)", priority=_PRIORITY, detects=about, hurts="", fix="", example="")
    return replace(stand_in, judge=judge)
