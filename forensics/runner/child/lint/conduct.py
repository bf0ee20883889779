"""What a piece of code does besides using keys: where it routes, what it does outside, and how it treats values."""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..loading import project
from ..schema import fields
from ..schema.source import is_own_class
from .values import SEND, Arguments, Bag, Items, Known, Made, Part, Place, Update, Value, options, strings

Effects = dict[tuple[str, Place], bool]  # each call, and whether every path that leads here makes it
MODEL_CALL = ""

_ACTS = re.compile(
    r"(?!post_?(?:process|init)|patch_config)(?:post|patch|send|sendmail|publish|charge|refund|pay|transfer|enqueue|notify|upload|produce|book|delay"
    r"|apply_async|[lr]push|incr|xadd)(?:_\w+|[A-Z]\w*)?|insert_\w+|create|create_(?:issue|ticket|order|comment"
    r"|event|invoice|payment|record|user|pull|booking)\w*"
)
_PROGRAMS = {"os.system", "subprocess.run", "subprocess.call", "subprocess.check_call", "subprocess.Popen"}
_ASKS_A_MODEL = re.compile(
    r"(?:completions|responses|messages|embeddings)\.(?:create|parse)$|(?:llm|model).*\.a?invoke$", re.I
)
_ADDS_ROWS = re.compile(r"\s*(?:insert\s+into(?!.*on\s+(?:conflict|duplicate))|update\s.*=\s*\w+\s*[-+])", re.I | re.S)
_MUTABLE = (list, dict, set, deque)


def joined(paths: Iterable[Effects]) -> Effects:
    paths = list(paths)
    return {effect: all(path.get(effect, False) for path in paths) for path in paths for effect in path}


class Conduct:
    def __init__(self) -> None:
        self.so_far: Effects = {}  # never changed in place, so that a branch can go back to an earlier one
        self.catch_all: Place | None = None  # the handler around the current statement that would catch an interrupt
        self.in_task = 0  # inside a `@task`, whose result is saved and not worked out again
        self.pauses = 0
        self.defaults: set[int] = set()  # the ids of the default arguments that were used
        self._effects: Effects = {}
        self._before_pause: Effects = {}
        self._before_subgraph: Effects = {}
        self._catches: dict[tuple[str, Place], None] = {}
        self._routes: dict[tuple[bool, tuple[str, ...]], None] = {}
        self._values: dict[tuple[str, str, str, tuple[str, ...], Place], None] = {}
        self._shared: dict[int, list[tuple[str, tuple[str, ...], Place]]] = {}
        self._changed: dict[int, Place] = {}

    def effect(self, call: str, place: Place) -> None:
        if not self.in_task:
            self.so_far = {**self.so_far, (call, place): True}
            self._effects[call, place] = True

    def unread_call(self, label: str, arguments: Arguments, place: Place) -> None:
        """A call into a library. Only its name and arguments tell whether doing it twice does harm."""
        name = label.rpartition(".")[2]
        texts = [text for value in arguments.all() for text in strings(value) or ()]
        keys = [*arguments.named, *(key for bag in arguments.all() if isinstance(bag, Bag) for key in bag.entries)]
        if _ASKS_A_MODEL.search(label):
            self.effect(MODEL_CALL, place)
        elif any("idempoten" in key.lower() for key in keys):
            return
        elif (
            _ACTS.fullmatch(name)
            or label in _PROGRAMS
            or (name.startswith("execute") and any(map(_ADDS_ROWS.match, texts)))
            or (name == "urlopen" and arguments.get(1, "data"))
            or (name == "open" and not {"a", "ab", "a+"}.isdisjoint(texts))
        ):
            self.effect(label, place)

    def pause(self) -> None:
        """A call of `interrupt`."""
        self.pauses += 1
        self._before_pause = {**self.so_far, **self._before_pause}
        self.delegate("interrupt")

    def pause_again(self, effects: Effects) -> None:
        """The end of a loop's body that pauses, so that the next round pauses after these."""
        self._before_pause = {**effects, **self._before_pause}

    def delegate(self, what: str) -> None:
        """A call that may raise an interrupt: `interrupt` itself, a `subgraph` or the `tools`."""
        if what == "subgraph":
            self._before_subgraph |= self.so_far
        if self.catch_all:
            self._catches[what, self.catch_all] = None

    def returned(self, value: Value) -> None:
        for option in options(value):
            commands = [one for one in _members(option) if isinstance(one, Update)]
            for command in commands:
                for targets in options(command.goto or Known(None)):
                    self._routes[command.to_parent, _targets(targets)] = None
            if not commands and type(option) is not Value:
                self._routes[False, ()] = None

    def written(self, key: str, value: Value, place: Place, path: tuple[str, ...] = ()) -> None:
        for option in _with_fallbacks(value):
            if isinstance(option, Known) and _can_change(option):
                self._shared.setdefault(id(option.value), []).append((key, path, place))
                self._values["shares", key, _name_of(option.value), path, place] = None
            elif isinstance(option, Items) and option.copy_of and id(option.copy_of.value) in self.defaults:
                # A module's list may stand for a database. A default argument that grows is never meant.
                self._shared.setdefault(id(option.copy_of.value), []).append((key, ("(copy)",), place))
                self._values["shares", key, "", ("(copy)",), place] = None
            elif isinstance(option, Made) and not path:
                self._values["makes", key, option.kind, (), place] = None
            elif isinstance(option, Items) and len(path) < 2:
                if option.is_tuple:
                    self._values["makes", key, "tuple", path, place] = None
                for item in option.items:
                    self.written(key, item, place, (*path, "*"))
            elif isinstance(option, Bag) and not option.scope and len(path) < 2:
                for name, (item, _) in option.entries.items():
                    self.written(key, item, place, (*path, name))

    def changed(self, value: Value, place: Place) -> None:
        """Something is changed in place."""
        for option in _with_fallbacks(value):
            if isinstance(option, Known):
                self._changed.setdefault(id(option.value), place)
            elif isinstance(option, Part) and option.shared and option.scope == "state":
                self._values["changes", option.key, "", option.path, place] = None

    def used(self, value: Value, how: str, place: Place) -> None:
        """A key's value is used in a way that may depend on its class."""
        for part in options(value):
            if isinstance(part, Part) and part.scope == "state" and len(part.path) < 2:
                self._values["uses", part.key, how, part.path, place] = None

    def facts(self) -> dict[str, Any]:
        """Its part of `facts.Code`."""
        for identity in self._shared.keys() & self._changed.keys():
            for key, path, _ in self._shared[identity]:
                self._values["changes", key, "itself", path, self._changed[identity]] = None
        stages = {"interrupt": self._before_pause, "subgraph": self._before_subgraph, "end": self._effects}
        return {
            "asks": bool(self.pauses),
            "effects": [
                {"call": call, "before": before, "sure": sure and call != MODEL_CALL, "file": file, "line": line}
                for before, effects in stages.items()
                for (call, (file, line)), sure in effects.items()
            ],
            "catches": [{"around": what, "file": file, "line": line} for what, (file, line) in self._catches],
            "routes": [targets for to_parent, targets in self._routes if not to_parent],
            "parent_routes": [targets for to_parent, targets in self._routes if to_parent],
            "values": [
                {"action": action, "key": key, "detail": detail, "path": path, "file": file, "line": line}
                for action, key, detail, path, (file, line) in self._values
            ],
        }


def root_name(node: ast.expr) -> ast.Name | None:
    """The variable at the start of `a.b[c].setdefault(d)`."""
    while not isinstance(node, ast.Name):
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            node = node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("setdefault", "get"):
            node = node.func
        else:
            return None
    return node


def _can_change(value: Value) -> bool:
    if not isinstance(value, Known):
        return False
    kind = type(value.value)
    return isinstance(value.value, _MUTABLE) or (fields.is_record(kind) and is_own_class(kind))


def is_shared(value: Value) -> bool:
    """Whether it may be a collection that outlives the run."""
    return any(_can_change(one) for one in _with_fallbacks(value))


def is_tuple(value: Value) -> bool:
    return any(
        (isinstance(one, Items) and one.is_tuple) or (isinstance(one, Known) and type(one.value) is tuple)
        for one in options(value)
    )


def _members(value: Value) -> list[Value]:
    return [one for item in value.items for one in options(item)] if isinstance(value, Items) else [value]


def _targets(goto: Value) -> tuple[str, ...]:
    if isinstance(goto, Known) and goto is not SEND and not goto.value:
        return ()
    found = (["(send)"] if one is SEND else strings(one) or ["*"] for one in _members(goto))
    return tuple(sorted({name for names in found for name in names}))


def _with_fallbacks(value: Value) -> Iterator[Value]:
    for option in options(value):
        yield option
        if isinstance(option, Part) and option.fallback and not option.path:
            yield from options(option.fallback)


def _name_of(shared: Any) -> str:
    named = (name for module in project.modules() for name, value in list(vars(module).items()) if value is shared)
    return next(named, "")
