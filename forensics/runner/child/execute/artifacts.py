"""Gives a tool's artifact its class back. A stored message holds only the fields, but the next node got the object."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from langchain_core.documents import Document
from pydantic import TypeAdapter

from ..loading import project
from ..protocol import Unit

_FLATTENERS = {"model_dump", "asdict", "vars"}  # a tool that calls one of these returned plain data on purpose


class Artifacts:
    def __init__(self, units: Iterable[Unit]) -> None:
        self._words = {unit.name: set(unit.words) for unit in units if unit.kind == "tool"}
        self._classes: dict[str, list[type]] = {}

    def restore(self, message: Any) -> None:
        if getattr(message, "artifact", None) is not None:
            message.artifact = _rebuilt(message.artifact, self._classes_of(message.name))

    def _classes_of(self, tool: str) -> list[type]:
        """Those that the tool's code names. A retriever's documents are made inside a library."""
        if tool not in self._classes:
            words = self._words.get(tool, set())
            named = (value for module in project.modules() for name, value in vars(module).items() if name in words)
            self._classes[tool] = [] if words & _FLATTENERS else list({Document, *filter(_fields, named)})
        return self._classes[tool]


def _fields(kind: Any) -> set[str]:
    if not isinstance(kind, type):
        return set()
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "model_fields", ()))


def _rebuilt(value: Any, classes: list[type]) -> Any:
    if type(value) is list:
        return [_rebuilt(item, classes) for item in value]
    if type(value) is not dict:
        return value
    fitting = [kind for kind in classes if _fields(kind) == value.keys()]
    if len(fitting) == 1:
        with contextlib.suppress(Exception):  # its validators are the user's code
            return TypeAdapter(fitting[0]).validate_python(value)
    return {key: _rebuilt(item, classes) for key, item in value.items()}
