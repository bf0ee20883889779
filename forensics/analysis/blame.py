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
    """Such as "by `tidy` at step 8"."""

    def one(author: Author) -> str:
        who = " and ".join(map(actor, author.nodes))
        if author.undone:
            return f"undoes step {author.step}" + (f" by {who}" if who else "")
        return f"by {who} at step {author.step}" if who else f"at step {author.step}, with no stored write"

    if len(authors) > _MOST_NAMED:
        return f"{one(authors[0])}, then in {len(authors) - 1:,} more steps, last {one(authors[-1])}"
    return ", then ".join(map(one, authors))


def identity_of(item: Any) -> str | None:
    identity = item.get("id") if isinstance(item, dict) else None
    return f"id {identity!r}" if isinstance(identity, str | int) else None


def route_between(before: Checkpoint | None, after: Checkpoint) -> tuple[list[Move], str | None]:
    """Back from `before` to the last checkpoint that both share, and on to `after`. Also what is odd about that."""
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
    notice = None
    if back and onward:
        notice = (
            f"These steps lie on different branches, which part after step {ours[shared - 1].step}. "
            "Neither led to the other, so what only the first branch did shows as undone."
        )
    elif back:
        notice = "The second step comes before the first, so what happened between them shows as undone."
    return back + onward, notice


def _moves(line: Sequence[Checkpoint | None]) -> list[Move]:
    readable = [checkpoint for checkpoint in line if not (checkpoint and checkpoint.problem)]
    return [Move(old.values if old else {}, new.values, new, False) for old, new in pairwise(readable) if new]


class Blame:
    """Follows each key along the route once, noting which move last set, removed or moved each thing inside it."""

    def __init__(self, route: list[Move], walk: Walk) -> None:
        self._route, self._walk = route, walk
        self._last: dict[tuple[str, Address], int] = {}
        self._inside: dict[Address, list[int]] = {}  # the moves that changed something below an address
        self._followed: set[Hashable] = set()

    def authors(self, state: dict[str, Any], path: Path, kind: str, old: Any) -> tuple[Author, ...]:
        """`state` is where the route ends, and the rest is one of its differences from where it starts."""
        items = list(_items(state, path, kind, old))
        if len(self._route) < 2:
            return tuple(_author(move, path, items) for move in self._route)
        self._follow(path[0])
        exact, by_content, by_place = _addresses(path, items)
        action = _action(kind)
        made = self._first_known(action, exact, by_content, by_place)
        if action == "set" or made is None:  # what holds it may have been replaced whole since
            around = (self._first_known("set", exact[:n], by_content[:n]) for n in range(1, len(path)))
            made = max((move for move in (made, *around) if move is not None), default=None)
        if made is None:  # all that is known is which steps changed the key
            moves = self._inside.get(exact[:1], [])
        else:
            later = self._inside.get(by_content, []) if action == "set" else []
            moves = [made, *(move for move in later if move > made)]
        return tuple(_author(self._route[move], path, items) for move in moves)

    def _first_known(self, action: str, *addresses: Address) -> int | None:
        return next((self._last[action, one] for one in addresses if (action, one) in self._last), None)

    def _follow(self, key: Any) -> None:
        if key in self._followed:
            return
        self._followed.add(key)
        for number, move in enumerate(self._route):
            old, new = ({key: state[key]} if key in state else {} for state in (move.old, move.new))
            for path, kind, was, _ in self._walk((), old, new):
                addresses = _addresses(path, list(_items(new, path, kind, was)))
                self._last.update(((_action(kind), address), number) for address in addresses)
                for depth in range(1, len(path)):
                    moves = self._inside.setdefault(addresses[1][:depth], [])
                    if moves[-1:] != [number]:
                        moves.append(number)


def _action(kind: str) -> str:
    return "set" if kind in ("added", "changed") else kind


def _items(state: dict[str, Any], path: Path, kind: str, old: Any) -> Iterator[tuple[bool, Any]]:
    """For each part of the path, whether it is a place in a list, and the value there."""
    value: Any = state
    for depth, part in enumerate(path, 1):
        in_list = isinstance(value, list)
        value = old if kind == "removed" and depth == len(path) else value[part]
        yield in_list, value


def _addresses(path: Path, items: list[tuple[bool, Any]]) -> tuple[Address, Address, Address]:
    """Places shift as a list changes, so an item goes by its id. One with none goes by content, place or both."""
    parts: list[tuple[Hashable, Hashable, Hashable]] = []
    for part, (in_list, item) in zip(path, items, strict=True):
        name = identity_of(item) if in_list else part
        if in_list and name is None:
            content = hash(compact(item))
            parts.append(((part, content), (None, content), (part, None)))
        else:
            parts.append((name, name, name))
    exact, by_content, by_place = zip(*parts, strict=True)
    return exact, by_content, by_place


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
