"""The review: all that a person must look at before a fix is confirmed, and the digest that approves exactly that."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from forensics.core.model import START
from forensics.core.paths import covers
from forensics.core.values import Message, to_json
from forensics.core.wording import names
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.evidence import error_text
from forensics.verdict.forms import ABSENT
from forensics.verdict.stops import describe_stop
from forensics.verdict.trace import Kind, Step

SERVED_BLINDLY = "served:unrun-code"
SHORT_OF_THE_FAULT = "stop:failed-task"
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class ReviewItem:
    """A difference to look at, with its repeats and its consequences folded under it."""

    difference: Difference
    repeats: tuple[Difference, ...]  # the same kind of difference, in other tasks and threads
    consequences: tuple[Difference, ...]
    threads: tuple[str, ...]

    @property
    def where(self) -> str:
        """The values that are shown are those of the first thread."""
        more = f", and likewise in {len(self.threads) - 1:,} more" if self.threads[1:] else ""
        return f"In {self.threads[0]}{more}"


def notices(c: Comparison, unrun: str | None) -> Iterator[Difference]:
    """What stood in for the real thing, or kept the run from its end. `unrun` names changed lines that never ran."""
    yield from _stand_ins(c)
    if said := _why_serving_is_blind(c, unrun):
        yield Difference(SERVED_BLINDLY, None, ABSENT, said, None, "served", max(c.new.ends))
    yield from _stops(c)


def _why_serving_is_blind(c: Comparison, unrun: str | None) -> str | None:
    served = {name for step in c.new.steps.values() for name in step.served_names} - {START}
    if served and unrun:
        who = names(sorted(served), 8)
        return f"{who} gave recorded output without running, and this thread did not run this changed code: {unrun}"
    lookers = sorted(served.intersection(unit.name for unit in c.changes.new.units if unit.looks_up))
    if lookers and c.changes.edits:
        return f"{names(lookers)} gave recorded output, and may look up changed code by a computed name"
    return None


def _stand_ins(c: Comparison) -> Iterator[Difference]:
    for step in c.new.steps.values():
        node = step.run.node
        if step.run.how == "stale":
            said = f"`{node}` got other input and kept its old output: it needs {step.run.outside}"
            yield _notice(step, "served", said)
        elif c.got_stale_reply(step):
            yield _notice(step, "reply", f"`{node}` got its old reply to a new request, so that reply is stale")
        elif step.run.how == "live" and step.got_reply("inferred") and (step.run.changed or step.run.differs):
            yield _notice(step, "reply", f"`{node}` ran on a reply that was never stored, and was rebuilt by a guess")


def _stops(c: Comparison) -> Iterator[Difference]:
    in_changed_code = {step.run.stop for step in c.new.steps.values() if step.run.changed}
    for stop in c.new.stops:
        # A crashed run has no later replies, so a fixed one is bound to stop where the recording ends.
        is_expected = stop.kind == "end" and stop.turn != c.cut_turn and stop not in in_changed_code
        if stop.kind != "store" and not is_expected:
            said = f"the run stopped because {c.mask(describe_stop(stop))}"
            yield Difference(f"stop:{stop.kind}", None, ABSENT, said, None, "stop", stop.turn)


def short_of_the_fault(c: Comparison) -> Difference:
    said = "the task that failed did not run to its end, so only --baseline could show that it now gets further"
    return Difference(SHORT_OF_THE_FAULT, None, ABSENT, said, None, "stop", max(c.new.ends))


def still_fails(c: Comparison) -> Iterator[Difference]:
    """A thread that still ends in its old error. Whoever replays it may take `confirmed` to mean that it does not."""
    last = c.after.turns[-1] if c.after.turns else None
    if last and last.error:
        said = f"the thread still ends in {error_text(c, c.new.errors.get(last.turn))}, which this change does not fix"
        yield Difference("stop:error", None, ABSENT, said, None, "stop", last.turn)


def _notice(step: Step, kind: Kind, said: str) -> Difference:
    return Difference(f"{kind}:{step.run.node}", step.run.node, ABSENT, said, None, kind, step.run.turn)


def with_stated(differences: Iterable[Difference], paths: Sequence[str]) -> list[Difference]:
    """Mark those that the user has named."""
    return [replace(one, reason="stated") if any(covers(p, one.path) for p in paths) else one for one in differences]


def is_unjudged(c: Comparison, one: Difference, fault_keys: frozenset[str]) -> bool:
    """With no baseline: the fault's key, and all that lies past the end of the recording, have nothing to go by."""
    if one.path == SHORT_OF_THE_FAULT:
        return False
    if one.kind in ("reply", "served") or one.key in fault_keys:
        return True
    if one.kind == "state" and one.reason == "follows":  # the write behind it is judged in its place
        return True
    recorded = c.recorded.steps.get(one.task)
    if recorded is not None:
        return not recorded.finished
    return one.turn in c.unfinished_turns and one.turn != c.cut_turn


def approval_of(items: Mapping[str, Sequence[Difference]], change_mark: str) -> str | None:
    """The digest of the items of each thread, or None if there are none. Any other outcome has another digest.

    It covers the text of the change too, since another fix may do the same on these threads and harm on others.
    """
    rows = sorted(
        json.dumps([thread, one.turn, one.task, one.kind, one.path, to_json([one.before, one.after])], sort_keys=True)
        for thread, differences in items.items()
        for one in differences
    )
    return hashlib.sha256("\n".join([*rows, change_mark]).encode()).hexdigest()[:_DIGEST_LENGTH] if rows else None


def fold(items: Mapping[str, Sequence[Difference]]) -> tuple[ReviewItem, ...]:
    """Lead with what changed code did and with how each thread ends. The rest goes under its cause."""
    groups: dict[tuple[object, ...], list[Difference]] = {}
    under: dict[tuple[object, ...], list[Difference]] = {}
    threads: dict[tuple[object, ...], dict[str, None]] = {}
    for thread, differences in items.items():
        cause: tuple[object, ...] | None = None
        leading = _leading(differences)
        for one in _endings_last_first(differences):
            if cause is not None and id(one) not in leading:
                under[cause].append(one)
                continue
            cause = one.kind, one.key or one.path, one.node, one.is_ending
            groups.setdefault(cause, []).append(one)
            under.setdefault(cause, [])
            threads.setdefault(cause, {})[thread] = None
    return tuple(
        ReviewItem(first, tuple(rest), tuple(under[group]), tuple(threads[group]))
        for group, (first, *rest) in groups.items()
    )


def _endings_last_first(differences: Sequence[Difference]) -> list[Difference]:
    """Of a conversation that ends otherwise, the last message says most."""
    endings = [one for one in differences if one.is_ending]
    by_key = [one for key in dict.fromkeys(end.key for end in endings) for one in endings[::-1] if one.key == key]
    return [*(one for one in differences if not one.is_ending), *by_key]


def _leading(differences: Sequence[Difference]) -> set[int]:
    """Their ids. What reaches a person or the world leads even if it only follows from something else."""
    outward = ("error", "handled", "store", "question")
    return {
        id(one)
        for one in without_repeated_endings(
            [one for one in differences if one.is_ending or one.reason != "follows" or one.kind in outward]
        )
    }


def without_repeated_endings(differences: Sequence[Difference]) -> list[Difference]:
    """Leave out each ending whose new value one of the other differences already shows."""
    shown: dict[str, list[object]] = {}
    for one in differences:
        if not one.is_ending:
            shown.setdefault(one.key, []).extend([one.after, *(one.after if isinstance(one.after, list) else ())])
    return [
        one
        for one in differences
        if not one.is_ending or one.after == ABSENT or not any(_shows(value, one) for value in shown.get(one.key, ()))
    ]


def _shows(written: object, ending: Difference) -> bool:
    """A message that was written whole shows the field of it that ends otherwise."""
    field = written.get(ending.path.rpartition(".")[2], ABSENT) if isinstance(written, Message) else ABSENT
    return ending.after in (written, field)
