"""What changed between two checkpoints, and which node changed it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import Any, Literal

from forensics.analysis.blame import Author, Blame, identity_of, route_between
from forensics.analysis.outline import Outline
from forensics.core.model import Checkpoint, History
from forensics.core.paths import Path
from forensics.core.values import TYPE, Message, Typed, Unreadable, compact
from forensics.core.wording import count

Kind = Literal["added", "removed", "changed", "moved"]
Found = tuple[Path, Kind, Any, Any]  # a difference, with the old value and the new
_MOST_TO_ALIGN = 3000  # items or words; aligning more takes quadratic time
_CONTEXT = 60


@dataclass(frozen=True, slots=True)
class Change:
    """One difference. List positions count in the new list, except the last one in the path of a removed item.

    For `moved`, `before` and `after` are the item's old and new positions.
    """

    path: Path
    kind: Kind
    before: Any
    after: Any
    nodes: tuple[str, ...] = ()
    inferred: bool = False
    authors: tuple[Author, ...] = ()  # the step that made it, and any later ones that changed a part of it


@dataclass(frozen=True, slots=True)
class Diff:
    before: Checkpoint | None
    after: Checkpoint
    changes: list[Change]
    notice: str | None = None


@dataclass(frozen=True, slots=True)
class TextEdit:
    """One edit inside a long string, with the unchanged text around it."""

    offset: int  # in the old string
    lead: str
    removed: str
    added: str
    trail: str


def diff_in(history: History, before: Checkpoint | None, after: Checkpoint) -> Diff:
    """Compare two checkpoints. The notice also names their branches, and says what may hide a change."""
    found, outline = diff_checkpoints(before, after), Outline(history)
    said = [found.notice]
    if found.notice and before and outline.fork_name(before) != outline.fork_name(after):
        said.append(f"The first is {outline.step_name(before)}, and the second is {outline.step_name(after)}.")
    if history.unreadable_values:
        values = count(history.unreadable_values, "stored value")
        said.append(f"{values} in this thread cannot be read, and a change in one does not show.")
    return replace(found, notice=" ".join(filter(None, [*said, history.untested])) or None)


def diff_checkpoints(before: Checkpoint | None, after: Checkpoint) -> Diff:
    for checkpoint in (before, after):
        if checkpoint and checkpoint.problem:
            return Diff(before, after, [], f"Checkpoint {checkpoint.id} cannot be compared ({checkpoint.problem})")
    route, notice = route_between(before, after)
    blame = Blame(route, _walk)
    inferred = {*after.inferred, *(before.inferred if before else ())}
    changes = []
    for path, kind, old, new in _walk((), before.values if before else {}, after.values):
        authors = blame.authors(after.values, path, kind, old)
        nodes = tuple(dict.fromkeys(node for author in authors for node in author.nodes))
        changes.append(Change(path, kind, old, new, nodes, str(path[0]) in inferred, authors))
    return Diff(before, after, changes, notice)


def diff_values(before: Any, after: Any) -> list[Change]:
    return [Change(*found) for found in _walk((), before, after)]


def _walk(path: Path, before: Any, after: Any) -> Iterator[Found]:
    if before is after:
        return
    if type(before) is not type(after):
        yield path, "changed", before, after
    elif isinstance(before, list):
        yield from _walk_list(path, before, after)
    elif isinstance(before, dict) and not _is_atom(before, after):
        yield from _walk_dict(path, before, after)
    elif before != after and (before == before or after == after):  # NaN is not a change from NaN
        yield path, "changed", before, after


def _walk_dict(path: Path, before: dict[Any, Any], after: dict[Any, Any]) -> Iterator[Found]:
    for key, old in before.items():
        if key in after:
            yield from _walk((*path, key), old, after[key])
        else:
            yield (*path, key), "removed", old, None
    yield from (((*path, key), "added", None, new) for key, new in after.items() if key not in before)


def _is_atom(before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    """Whether to compare two objects whole: they are dates, enums or unreadable, or are of different classes."""
    if not isinstance(before, Typed):
        return False
    wraps_scalar = before.keys() == {TYPE, "value"} and not isinstance(before["value"], list | dict)
    return isinstance(before, Unreadable) or before[TYPE] != after[TYPE] or wraps_scalar


def _shared_ends(before: list[Any], after: list[Any]) -> tuple[int, int]:
    """Count the very same items at the start of both lists, and at their end."""
    start, end, most = 0, 0, min(len(before), len(after))
    while start < most and before[start] is after[start]:
        start += 1
    while end < most - start and before[-1 - end] is after[-1 - end]:
        end += 1
    return start, end


def _walk_list(path: Path, before: list[Any], after: list[Any]) -> Iterator[Found]:
    start, end = _shared_ends(before, after)
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    kept, moved = _pair(old, new) if old and new else ({}, {})
    taken = {*kept.values(), *moved.values()}
    yield from (((*path, start + i), "removed", item, None) for i, item in enumerate(old) if i not in taken)
    for j, item in enumerate(new):
        if j in moved:
            yield (*path, start + j), "moved", start + moved[j], start + j
        i = kept.get(j, moved.get(j))
        if i is None:
            yield (*path, start + j), "added", None, item
        else:
            yield from _walk((*path, start + j), old[i], item)


def _pair(old: list[Any], new: list[Any]) -> tuple[dict[int, int], dict[int, int]]:
    """Map new positions to old ones: first for the items that kept their order, then for those that moved."""
    old_keys, new_keys = list(map(_item_key, old)), list(map(_item_key, new))
    matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=len(new) > _MOST_TO_ALIGN)
    kept: dict[int, int] = {}
    for tag, i1, i2, j1, j2 in matcher.get_opcodes():
        for i, j in zip(range(i1, i2), range(j1, j2), strict=False):
            if tag == "equal" or _may_be_an_edit(old[i], new[j]):
                kept[j] = i
    loose = {old_keys[i]: i for i in sorted(set(range(len(old))) - set(kept.values())) if identity_of(old[i])}
    return kept, {j: loose.pop(key) for j, key in enumerate(new_keys) if j not in kept and key in loose}


def _item_key(item: Any) -> str:
    return identity_of(item) or compact(item)


def _may_be_an_edit(old: Any, new: Any) -> bool:
    if identity_of(old) or identity_of(new):
        return False
    return not (isinstance(old, Message) and isinstance(new, Message)) or old["type"] == new["type"]


def _spans(old: str, new: str) -> list[tuple[int, int, str]]:
    if len(old) + len(new) < 2_000_000:
        for splitter in (r"\s+|\w+|[^\w\s]", r"[^\n.]*[\n.]|[^\n.]+"):  # words, then sentences
            old_parts, new_parts = re.findall(splitter, old), re.findall(splitter, new)
            if max(len(old_parts), len(new_parts)) <= _MOST_TO_ALIGN:
                return _changed_spans(old_parts, new_parts)
    return [(0, len(old), new)] if old != new else []


def text_edits(before: str, after: str) -> list[TextEdit]:
    """The edits that turn one string into the other, by word, or by line where much has changed."""
    start = _shared_length(before, after)
    end = _shared_length(before[start:][::-1], after[start:][::-1])
    # Widen to whole words, so that "4" to "5" reads as "invoice-14" to "invoice-15".
    start -= len(re.split(r"\s", before[max(start - 30, 0) : start])[-1])
    end -= len(re.split(r"\s", before[len(before) - end :][:30])[0])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    return [
        TextEdit(
            start + first,
            before[max(start + first - _CONTEXT, 0) : start + first],
            old[first:last],
            added,
            before[start + last : start + last + _CONTEXT],
        )
        for first, last, added in _spans(old, new)
    ]


def _shared_length(first: str, second: str) -> int:
    at, block = 0, 65536
    while at < len(first) and first[at : at + block] == second[at : at + block]:
        at += block
    at = min(at, len(first))
    return at + len(commonprefix([first[at : at + block], second[at : at + block]]))  # noqa: RUF071


def _changed_spans(old: list[str], new: list[str]) -> list[tuple[int, int, str]]:
    offsets = [0]
    for part in old:
        offsets.append(offsets[-1] + len(part))
    groups: list[list[int]] = []
    for tag, i1, i2, j1, j2 in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        if groups and offsets[i1] - offsets[groups[-1][1]] < 12:  # edits a word apart read as one
            groups[-1][1], groups[-1][3] = i2, j2
        else:
            groups.append([i1, i2, j1, j2])
    return [(offsets[i1], offsets[i2], "".join(new[j1:j2])) for i1, i2, j1, j2 in groups]
