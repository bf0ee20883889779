"""The values that each step changed. Most of a state stays as it was, so readers of a whole thread start here."""

from typing import Any

from forensics.core.model import Checkpoint

Change = tuple[Checkpoint, str, Any, Any, list[Any] | None]
"""A checkpoint, a key, the parent's value or None, the new value, and the added items if a list only grew."""

_ABSENT = object()


class Changes:
    """The changes that some checkpoints made. One whose parent is not among them counts as changing every key.

    Equal values of one thread are nearly always one object. The few that are not count as changes too.
    """

    def __init__(self, checkpoints: list[Checkpoint]) -> None:
        self._checkpoints = checkpoints
        self.all: list[Change] = []
        among = set(checkpoints)
        for checkpoint in checkpoints:
            before = checkpoint.parent.values if checkpoint.parent else {}
            if checkpoint.parent not in among:
                self.all += [(checkpoint, key, before.get(key), new, None) for key, new in checkpoint.values.items()]
                continue
            for key, new in checkpoint.values.items():
                if (old := before.get(key, _ABSENT)) is not new:
                    if type(old) is type(new) is list and new[: len(old)] == old:
                        self.all.append((checkpoint, key, old, new, new[len(old) :]))
                    else:
                        self.all.append((checkpoint, key, None if old is _ABSENT else old, new, None))

    def of(self, checkpoints: list[Checkpoint]) -> list[Change]:
        """Return the changes of these checkpoints. In most threads they are all of them, which costs nothing."""
        return (self if checkpoints == self._checkpoints else Changes(checkpoints)).all
