"""What a piece of code does besides using keys: where it routes, what it does outside, and how it treats values."""

import re
from collections import deque
from itertools import chain
from typing import Any

from ..loading import project
from ..schema import fields
from ..schema.source import is_own_class
from .values import Call, Command, Items, Keyed, KeyValue, Known, Made, Place, Value, element, options, strings

Effects = dict[tuple[str, Place], bool]  # each call, and whether every path that leads here makes it
MODEL_CALL = ""

_ACTS = re.compile(
    r"(?!post_?(?:process|init)|patch_config)(?:post|patch|send|sendmail|publish|charge|refund|pay|transfer|enqueue"
    r"|notify|upload|produce|book|delay|apply_async|[lr]push|incr|xadd)(?:_\w+|[A-Z]\w*)?|insert_\w+|create"
    r"|create_(?:issue|ticket|order|comment|event|invoice|payment|record|user|pull|booking)\w*"
)
_PROGRAMS = {"os.system", "subprocess.run", "subprocess.call", "subprocess.check_call", "subprocess.Popen"}
_ASKS_A_MODEL = re.compile(
    r"(?:completions|responses|messages|embeddings)\.(?:create|parse)$|(?:llm|model).*\.a?invoke$", re.I
)
_ADDS_ROWS = re.compile(r"\s*(?:insert\s+into(?!.*on\s+(?:conflict|duplicate))|update\s.*=\s*\w+\s*[-+])", re.I | re.S)


def joined(*paths: Effects) -> Effects:
    """Return the effects after one of these paths has been taken."""
    return {effect: all(path.get(effect, False) for path in paths) for path in paths for effect in path}


class Conduct:
    def __init__(self) -> None:
        self.so_far: Effects = {}  # never changed in place, so that a branch can go back to an earlier one
        self.before: dict[str, Effects] = {"interrupt": {}, "subgraph": {}, "end": {}}
        self.catch_all: Place | None = None  # the handler around the current statement that would catch an interrupt
        self.in_task = 0  # inside a `@task`, whose result is saved and not worked out again
        self.pauses = 0
        self.defaults: set[int] = set()  # the ids of the default arguments that were used
        self._catches: dict[tuple[str, Place], None] = {}
        self._routes: dict[tuple[bool, tuple[str, ...]], None] = {}
        self._values: dict[tuple[str, str, str, tuple[str, ...], Place], None] = {}
        self._shared: list[tuple[int, str, tuple[str, ...]]] = []  # an object's id, and where in the state it goes
        self._changed: dict[int, Place] = {}

    def effect(self, label: str, place: Place) -> None:
        if not self.in_task:
            self.so_far = {**self.so_far, (label, place): True}
            self.before["end"][label, place] = True

    def library_call(self, call: Call) -> None:
        """Record a call that cannot be read. Only its name and arguments tell whether doing it twice does harm."""
        dicts = [one.entries for one in call.all().items if isinstance(one, Keyed)]
        is_idempotent = any("idempoten" in key.lower() for key in chain(call.named, *dicts))
        if _ASKS_A_MODEL.search(call.label):
            self.effect(MODEL_CALL, call.place)
        elif _acts_outside(call) and not is_idempotent:
            self.effect(call.label, call.place)

    def may_pause(self, what: str) -> None:
        """Record a call that may raise an interrupt: `interrupt` itself, a `subgraph` or the `tools`."""
        self.pauses += what == "interrupt"
        if what in self.before:
            self.before[what] = self.so_far | self.before[what]
        if self.catch_all:
            self._catches[what, self.catch_all] = None

    def returned(self, value: Value) -> None:
        """Record where each way of returning goes to."""
        for option in options(value):
            commands = [one for one in _members(option) if isinstance(one, Command)]
            for command in commands:
                self._routes |= {(command.to_parent, _targets(goto)): None for goto in options(command.goto)}
            if not commands and type(option) is not Value:
                self._routes[False, ()] = None

    def written(self, key: str, value: Value, place: Place, path: tuple[str, ...] = ()) -> None:
        """Record the shared objects and fragile classes in a value that is written to a key."""
        for option in _with_fallbacks(value):
            self._note_sharing(key, option, place, path)
            if isinstance(option, Made) and not path:
                self._values["makes", key, option.kind, (), place] = None
            if len(path) < 2:
                if isinstance(option, Items) and option.is_tuple:
                    self._values["makes", key, "tuple", path, place] = None
                for step, item in _steps_into(option):
                    self.written(key, item, place, (*path, step))

    def _note_sharing(self, key: str, value: Value, place: Place, path: tuple[str, ...]) -> None:
        source = value.copy_of if isinstance(value, Items) else None
        if isinstance(value, Known) and is_shared(value):
            shared, name = value.value, _name_of(value.value)
        elif isinstance(source, Known) and id(source.value) in self.defaults:
            # A module's list may stand for a database. A default argument that grows is never meant.
            shared, name, path = source.value, "", ("(copy)",)
        else:
            return
        self._shared.append((id(shared), key, path))
        self._values["shares", key, name, path, place] = None

    def changed(self, value: Value, place: Place) -> None:
        """Record that something is changed in place."""
        for option in _with_fallbacks(value):
            if isinstance(option, Known):
                self._changed.setdefault(id(option.value), place)
            elif isinstance(option, KeyValue) and option.scope == "state" and not option.is_copy:
                self._values["changes", option.key, "", option.path, place] = None

    def used(self, value: Value, how: str, place: Place) -> None:
        """Record that a key's value is used in a way that may depend on its class."""
        for option in options(value):
            if isinstance(option, KeyValue) and option.scope == "state" and len(option.path) < 2:
                self._values["uses", option.key, how, option.path, place] = None

    def facts(self) -> dict[str, Any]:
        """Return its part of `facts.Code`."""
        for identity, key, path in self._shared:
            if identity in self._changed:
                self._values["changes", key, "itself", path, self._changed[identity]] = None
        return {
            "asks": bool(self.pauses),
            "effects": [_effect(before, *pair) for before, effects in self.before.items() for pair in effects.items()],
            "catches": [{"around": what, "file": file, "line": line} for what, (file, line) in self._catches],
            "routes": [targets for to_parent, targets in self._routes if not to_parent],
            "parent_routes": [targets for to_parent, targets in self._routes if to_parent],
            "values": [
                {"action": action, "key": key, "detail": detail, "path": path, "file": file, "line": line}
                for action, key, detail, path, (file, line) in self._values
            ],
        }


def is_shared(value: Value) -> bool:
    """Whether it may be a collection or record that outlives the run."""
    kinds = (type(one.value) for one in _with_fallbacks(value) if isinstance(one, Known))
    return any(issubclass(k, (list, dict, set, deque)) or (fields.is_record(k) and is_own_class(k)) for k in kinds)


def _effect(before: str, call: tuple[str, Place], sure: bool) -> dict[str, Any]:
    label, (file, line) = call
    return {"call": label, "before": before, "sure": sure and label != MODEL_CALL, "file": file, "line": line}


def _acts_outside(call: Call) -> bool:
    name = call.label.rpartition(".")[2]
    texts = [text for value in call.all().items for text in strings(value)]
    if name.startswith("execute"):
        return any(map(_ADDS_ROWS.match, texts))
    if name == "urlopen":
        return len(call.positional) > 1 or "data" in call.named
    if name == "open":
        return not {"a", "ab", "a+"}.isdisjoint(texts)
    return bool(_ACTS.fullmatch(name)) or call.label in _PROGRAMS


def _members(value: Value) -> list[Value]:
    return [one for item in value.items for one in options(item)] if isinstance(value, Items) else [value]


def _steps_into(value: Value) -> list[tuple[str, Value]]:
    if isinstance(value, Keyed) and not value.scope:
        return [(name, item) for name, (item, _) in value.entries.items()]
    return [("*", element(value))] if isinstance(value, Items) else []


def _targets(goto: Value) -> tuple[str, ...]:
    if isinstance(goto, Known) and not goto.value:
        return ()
    return tuple(sorted({name for one in _members(goto) for name in strings(one) or ["*"]}))


def _with_fallbacks(value: Value) -> list[Value]:
    fallbacks = (one.fallback for one in options(value) if isinstance(one, KeyValue) and one.fallback)
    return [option for one in (value, *fallbacks) for option in options(one)]


def _name_of(shared: Any) -> str:
    named = (name for module in project.modules() for name, value in list(vars(module).items()) if value is shared)
    return next(named, "")
