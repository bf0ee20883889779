"""What `impact` found, thread by thread and in groups."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from forensics.core.wording import count
from forensics.verdict.differences import Difference
from forensics.verdict.effect import Outcome

OUTCOMES: tuple[Outcome, ...] = ("broke", "changed", "unknown", "same")


@dataclass(frozen=True)
class ThreadImpact:
    thread_id: str
    outcome: Outcome
    reason: str = ""
    differences: tuple[Difference, ...] = ()  # the first few; the first of all decides its group
    accepted: bool = False
    paused: bool = False
    can_resume: bool | None = None  # None unless it is paused and both versions could be tried


@dataclass(frozen=True)
class ImpactGroup:
    """Threads with one outcome and one first difference."""

    outcome: Outcome
    node: str | None
    path: str | None
    summary: str  # of the first thread
    example: Difference | None
    accepted: bool
    paused: bool
    threads: tuple[str, ...]

    @property
    def accept(self) -> str | None:
        """The flag that admits it."""
        return f"--accept {shlex.quote(self.path)}" if self.path and not self.accepted else None


@dataclass(frozen=True)
class Impact:
    threads: tuple[ThreadImpact, ...]  # paused ones first
    matched: int  # how many threads the filters matched, of which these were chosen
    not_reached: tuple[str, ...] = ()  # changed code that no thread ran, in sentences
    notices: tuple[str, ...] = ()
    strict: bool = False
    is_partial: bool = False  # it was stopped before every chosen thread had run
    files: tuple[str, ...] = field(default=(), repr=False)  # the new code's

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(thread.outcome for thread in self.threads)
        return {outcome: found[outcome] for outcome in OUTCOMES}

    @cached_property
    def groups(self) -> tuple[ImpactGroup, ...]:
        """Paused threads that cannot resume come first, then the worst and the largest."""
        members: dict[object, list[ThreadImpact]] = {}
        for thread in (thread for thread in self.threads if thread.outcome != "same"):
            first = next(iter(thread.differences), None)
            what = (first.path, first.node) if first else thread.reason
            members.setdefault((thread.outcome, thread.accepted, what), []).append(thread)
        groups = map(_group, members.values())
        return tuple(
            sorted(groups, key=lambda g: (g.accepted, OUTCOMES.index(g.outcome), not g.paused, -len(g.threads)))
        )

    def fails(self, thread: ThreadImpact) -> bool:
        is_judged = thread.outcome in ("changed", "broke") or (thread.outcome == "unknown" and self.strict)
        return is_judged and not thread.accepted

    @property
    def ok(self) -> bool:
        """A run in which nothing is known is never fine."""
        is_known = any(thread.outcome != "unknown" for thread in self.threads)
        return is_known and not self.is_partial and not any(map(self.fails, self.threads))

    def headline(self) -> str:
        parts = ", ".join(f"{number:,} {outcome}" for outcome, number in self.counts.items() if number)
        accepted = sum(thread.accepted for thread in self.threads)
        admitted = f" ({accepted:,} accepted)" if accepted else ""
        return f"{count(len(self.threads), 'thread')}: {parts or 'none ran'}{admitted}."

    def paused_summary(self) -> str | None:
        paused = [thread for thread in self.threads if thread.paused]
        stuck, untried = (sum(thread.can_resume is answer for thread in paused) for answer in (False, None))
        said = f"{len(paused) - stuck - untried:,} of {count(len(paused), 'paused thread')} can resume on the new code"
        return f"{said}{f'; {untried:,} could not be tried' * bool(untried)}." if paused else None


def _group(threads: list[ThreadImpact]) -> ImpactGroup:
    first = threads[0]
    example = next(iter(first.differences), None)
    shown = f"{example.sentence()}." if example and not example.path.startswith("resume:") else ""
    is_said = first.outcome == "broke" and example is not None and example.kind == "error"
    return ImpactGroup(
        outcome=first.outcome,
        node=example.node if example else None,
        path=example.path if example else None,
        summary=" ".join(filter(None, [shown[:1].upper() + shown[1:], "" if is_said else first.reason])),
        example=example,
        accepted=first.accepted,
        paused=any(thread.can_resume is False for thread in threads),
        threads=tuple(thread.thread_id for thread in threads),
    )
