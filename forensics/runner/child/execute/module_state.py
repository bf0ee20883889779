"""Puts the project's module-level data back between replays, so that one cannot change the outcome of the next."""

import copy
from collections import deque
from typing import Any

from ..loading import project
from ..schema.source import is_own_class

_MOST_CONTAINERS = 20_000


class ModuleState:
    def __init__(self) -> None:
        namespaces = [vars(module) for module in project.modules()]
        self._names = [(namespace, dict(namespace)) for namespace in namespaces]
        self._contents: list[tuple[Any, Any]] = []
        seen = {id(namespace) for namespace in namespaces}
        waiting = deque(value for space in namespaces for name, value in space.items() if not name.startswith("__"))
        while waiting and len(self._contents) < _MOST_CONTAINERS:
            value = waiting.popleft()
            value = getattr(value, "__dict__", None) if is_own_class(type(value)) else value
            is_data = type(value).__module__ in ("builtins", "collections")
            if is_data and isinstance(value, (dict, list, set, deque)) and id(value) not in seen:
                seen.add(id(value))
                self._contents.append((value, copy.copy(value)))
                waiting += value.values() if isinstance(value, dict) else value

    def restore(self) -> None:
        for namespace, held in self._names:
            namespace.update(held)
        for container, held in self._contents:
            container.clear()
            if isinstance(container, dict):
                dict.update(container, held)
            else:
                (container.update if isinstance(container, set) else container.extend)(held)
