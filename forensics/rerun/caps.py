"""A cap changes nothing in a thread that never reaches it. Such a thread neither shows the fix nor refutes it."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import fields

from forensics import checks
from forensics.replay.changes import Line
from forensics.rerun.judge import Trial
from forensics.verdict.differences import Difference
from forensics.verdict.forms import ABSENT


class UnderTheCap(Trial):
    """A thread that is too short to show a fix which a longer one shows. It goes straight to the review."""

    decision = None
    shows_the_fix = False

    def _notices(self, ran: Set[Line]) -> Iterator[Difference]:
        yield from super()._notices(ran)
        key = self.fault and self.fault.key
        said = f"`{key}` grows as it did. It stays smaller than in a longer thread, but no cap was seen to apply here"
        yield Difference(f"stop:uncapped:{key}", None, ABSENT, said, None, "stop", max(self.c.new.ends))

    def summary(self) -> str:
        return "Nothing changed in this thread. It is too short to reach the cap that a longer one shows."


def with_caps(trials: Sequence[Trial], ran: Set[Line]) -> list[Trial]:
    """Return the trials, with an `UnderTheCap` for each that holds no more than one which passed the gates."""
    extents = {trial: _extent(trial) for trial in trials}
    cap = max((extent for trial, extent in extents.items() if trial.decision is None), default=0)
    return [_under_the_cap(one) if 0 < extents[one] <= cap and _is_as_it_was(one, ran) else one for one in trials]


def _extent(trial: Trial) -> int:
    """The most that the new run holds in the fault's key, or 0 if no cap cures that kind of fault."""
    if trial.fault and (measure := checks.in_use(trial.rules.settings)[trial.fault.check].extent):
        return measure(trial.c.after.history, str(trial.fault.key))
    return 0


def _is_as_it_was(trial: Trial, ran: Set[Line]) -> bool:
    c = trial.c
    met_the_change = bool(c.after.lines) or not ran  # a change to a constant runs no line
    return bool(c.old) and met_the_change and not (c.differences or trial.evidence.departure or trial.options.expect)


def _under_the_cap(trial: Trial) -> Trial:
    return UnderTheCap(*(getattr(trial, field.name) for field in fields(trial)))
