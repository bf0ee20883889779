"""The `dbm` files behind `shelve`. They are closed between views, since an open one remembers what its file held."""

import shutil
import weakref
from collections.abc import Iterator, MutableMapping
from functools import partial
from typing import Any

from ..hooks import after_import
from .calls import resolve
from .view import Node, current, filled, kind, lock

_SUFFIXES = ("", ".db", ".dir", ".pag")
_open: "weakref.WeakValueDictionary[int, Shelf]" = weakref.WeakValueDictionary()


def install() -> None:
    after_import("dbm.dumb", lambda module: setattr(module, "open", partial(Shelf, module.open)))
    for name in ("dbm.gnu", "dbm.ndbm"):
        after_import(name, _replace_native)


def _replace_native(module: Any) -> None:
    opener = partial(_open_native, module.open)
    module.open = lambda file, flag="r", mode=0o666: Shelf(opener, file, flag, mode)


def put_away() -> None:
    for shelf in list(_open.values()):
        shelf.close()


class Shelf(MutableMapping[Any, Any]):
    """Stands for a `dbm` object, which it opens again whenever it is used after being closed."""

    def __init__(self, opener: Any, file: Any, flag: str = "c", mode: int = 0o666) -> None:
        self._held = opener(resolve(file), flag, mode)
        self._open_again = partial(opener, resolve(file), "r" if flag.startswith("r") else "c", mode)
        _open[id(self)] = self

    def _database(self) -> Any:
        if self._held is None:
            self._held = self._open_again()
        return self._held

    def close(self, *error: object) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.close()

    __exit__ = close

    def __enter__(self) -> "Shelf":
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._database()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._database()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._database()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._database())

    def keys(self) -> Any:
        return self._database().keys()


def _open_native(opener: Any, path: str, flag: str, mode: int) -> Any:
    """The library adds suffixes to the name that it is given, so all of its files are copied to lie side by side."""
    with lock:
        view = current[0]
        places = {suffix: view.locate(path + suffix) for suffix in _SUFFIXES}
        only_reads, is_unchanged = flag.startswith("r"), all(places[end] == path + end for end in places)
        if view.is_private(path) or (only_reads and is_unchanged):
            return opener(path, flag, mode)
        stem = view.unused_place()
        for suffix, place in places.items():
            if kind(place):
                shutil.copy2(filled(place), stem + suffix)
        database = opener(stem, flag, mode)
        for suffix in _SUFFIXES:
            if kind(stem + suffix) and not only_reads:
                view.put(path + suffix, Node(stem + suffix))
        return database
