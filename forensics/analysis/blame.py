"""Which step, and which of its nodes, made each difference between two checkpoints."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from forensics.core.model import Checkpoint, written
from forensics.core.paths import Path
from forensics.core.values import as_list, compact
from forensics.core.wording import actor

Walk = Callable[[Path, Any, Any], Iterable[tuple[Path, str, Any, Any]]]
Address = tuple[Hashable, ...]
_MOST_NAMED = 3
_NEVER = -1  # in place of the number of a move


class Addresses(NamedTuple):
    """Three names for one part of the state. They differ only for a list's item that has no id."""

    exact: Address
    by_content: Address
    by_place: Address


@dataclass(frozen=True, slots=True)
class Author:
    nodes: tuple[str, ...]  # empty when no stored write explains the change
    step: int | None
    checkpoint_id: str
    undone: bool = False  # the step leads to `before` and not to `after`, so the change is its reverse


class Move(NamedTuple):
    """One step of the way from one checkpoint to another."""

    old: dict[str, Any]
    new: dict[str, Any]
    step: Checkpoint
    undone: bool


def in_words(authors: Sequence[Author]) -> str:
    """Such as "by `load` at step 2, then changed by `tidy` at step 8"."""
    if len(authors) > _MOST_NAMED:
        return f"{_deed(authors[0])}, then changed in {len(authors) - 1:,} more steps, last {_deed(authors[-1])}"
    later = (_deed(author) if author.undone else f"changed {_deed(author)}" for author in authors[1:])
    return ", then ".join([*map(_deed, authors[:1]), *later])


def _deed(author: Author) -> str:
    who = " and ".join(map(actor, author.nodes))
    if author.undone:
        return f"undoes step {author.step}" + (f" by {who}" if who else "")
    return f"by {who} at step {author.step}" if who else f"at step {author.step}, with no stored write"


def identity_of(item: Any) -> str | None:
    identity = item.get("id") if isinstance(item, dict) else None
    return f"id {identity!r}" if isinstance(identity, str | int) else None


def route_between(before: Checkpoint | None, after: Checkpoint) -> tuple[list[Move], str | None]:
    """Return the steps from `before` back to the last shared checkpoint and on to `after`, and a notice or None."""
    if before is after.parent:
        lost = "The parent of this checkpoint is not stored, so all of its state shows as added."
        return _moves([before, after]), lost if before is None and after.parent_id else None
    if before is None:
        return _moves([None, *after.lineage()]), None
    ours, theirs = after.lineage(), before.lineage()
    shared = sum(mine is other for mine, other in zip(ours, theirs, strict=False))
    if not shared:
        why = "belong to different graphs or runs" if before.namespace != after.namespace else "have a gap between them"
        return [], f"These steps {why}, so no change is put down to a node."
    back = [Move(move.new, move.old, move.step, True) for move in reversed(_moves(theirs[shared - 1 :]))]
    onward = _moves(ours[shared - 1 :])
    return back + onward, _why_undone(ours[shared - 1], goes_on=bool(onward)) if back else None


def _why_undone(last_shared: Checkpoint, *, goes_on: bool) -> str:
    if not goes_on:
        return "The second step comes before the first, so what happened between them shows as undone."
    return (
        f"These steps lie on different branches, which part after step {last_shared.step}. "
        "Neither led to the other, so what only the first branch did shows as undone."
    )


def _moves(line: Sequence[Checkpoint | None]) -> list[Move]:
    readable = [checkpoint for checkpoint in line if not (checkpoint and checkpoint.problem)]
    return [Move(old.values if old else {}, new.values, new, False) for old, new in pairwise(readable) if new]


class Blame:
    """Follows each key along the route once, and notes which moves added, changed, removed or moved each part of it."""

    def __init__(self, route: list[Move], walk: Walk) -> None:
        self._route, self._walk = route, walk
        self._last: dict[tuple[str, Address], int] = {}  # by the kind of change; "set" is "added" or "changed"
        self._changed: dict[Address, list[int]] = {}  # the moves that replaced the value at an address
        self._inside: dict[Address, list[int]] = {}  # the moves that changed something below an address
        self._followed: set[Hashable] = set()

    def authors(self, state: dict[str, Any], path: Path, kind: str, old: Any) -> tuple[Author, ...]:
        """Return the steps behind one difference between the route's ends. `state` is the state at its end."""
        items = list(_items(state, path, kind, old))
        if len(self._route) < 2:
            return tuple(_author(move, path, items) for move in self._route)
        self._follow(path[0])
        return tuple(
            _author(self._route[move], path, items) for move in self._moves_behind(kind, _addresses(path, items))
        )

    def _moves_behind(self, kind: str, addresses: Addresses) -> list[int]:
        """The move that made a difference and, if it is a new value, the later moves that changed that value."""
        made, address = self._latest("set" if kind == "changed" else kind, addresses)
        is_new_value = kind in ("added", "changed")
        if is_new_value or made == _NEVER:  # what holds it may have been replaced whole since
            for depth in range(1, len(addresses.exact)):
                made = max(made, self._latest("set", (addresses.exact[:depth], addresses.by_content[:depth]))[0])
        moves = {made}
        if is_new_value:
            moves.update(self._inside.get(addresses.by_content, ()), self._changed.get(address, ()))
        known = sorted(move for move in moves - {_NEVER} if move >= made)
        return known or self._inside.get(addresses.exact[:1], [])  # failing that, every step that changed the key

    def _latest(self, kind: str, addresses: Sequence[Address]) -> tuple[int, Address]:
        """The last move of that kind at the first of the addresses that has one, and that address."""
        for address in addresses:
            if (kind, address) in self._last:
                return self._last[kind, address], address
        return _NEVER, addresses[0]

    def _follow(self, key: Any) -> None:
        if key in self._followed:
            return
        self._followed.add(key)
        for number, move in enumerate(self._route):
            old, new = ({key: state[key]} if key in state else {} for state in (move.old, move.new))
            for path, kind, was, _ in self._walk((), old, new):
                self._note(number, kind, _addresses(path, list(_items(new, path, kind, was))))

    def _note(self, move: int, kind: str, addresses: Addresses) -> None:
        for address in set(addresses):
            self._last[kind, address] = move
            if kind in ("added", "changed"):
                self._last["set", address] = move
            if kind == "changed":
                self._changed.setdefault(address, []).append(move)
        for depth in range(1, len(addresses.exact)):
            moves = self._inside.setdefault(addresses.by_content[:depth], [])
            if moves[-1:] != [move]:
                moves.append(move)


def _items(state: dict[str, Any], path: Path, kind: str, old: Any) -> Iterator[tuple[bool, Any]]:
    """For each part of the path, whether it is a place in a list, and the value there."""
    value: Any = state
    for depth, part in enumerate(path, 1):
        in_list = isinstance(value, list)
        value = old if kind == "removed" and depth == len(path) else value[part]
        yield in_list, value


def _addresses(path: Path, items: list[tuple[bool, Any]]) -> Addresses:
    """Name a path so that the name survives changes to its lists: each item by its id, or else by content or place."""
    parts: list[tuple[Hashable, Hashable, Hashable]] = []
    for part, (in_list, item) in zip(path, items, strict=True):
        name = identity_of(item) if in_list else part
        if in_list and name is None:
            content = hash(compact(item))
            parts.append(((part, content), (None, content), (part, None)))
        else:
            parts.append((name, name, name))
    return Addresses(*zip(*parts, strict=True))


def _author(move: Move, path: Path, items: list[tuple[bool, Any]]) -> Author:
    key, step = str(path[0]), move.step
    nodes = step.written_by(key)
    if step.parent and step.parent.problem:  # the step before cannot be read, and may be the one
        nodes = []
    elif len(nodes) > 1 and len(path) > 1:  # of parallel writers, those whose write holds this very item
        in_list, item = items[1]
        identity = identity_of(item)

        def holds(value: Any) -> bool:
            if not in_list:
                return isinstance(value, dict) and path[1] in value
            return any(identity_of(one) == identity if identity else one == item for one in as_list(value))

        nodes = [task.name for task in step.writers if any(map(holds, written([task], key)))] or nodes
    return Author(tuple(dict.fromkeys(nodes)), step.step, step.id, move.undone)
