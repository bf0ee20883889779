"""From what two runs showed to one word and its reason. A false `confirmed` is the worst thing that we can say."""

from dataclasses import dataclass
from typing import Any, Literal

from forensics.checks import CHECKS
from forensics.checks.finding import Occurrence
from forensics.checks.node_error import error_type
from forensics.checks.trial import Outcome, Run, Stop, Trial, gone, present, unknown
from forensics.checks.wording import names, near_miss
from forensics.contract import Contract
from forensics.model import History
from forensics.replay.options import ReplayOptions
from forensics.settings import Settings
from forensics.values import TYPE, compact, preview, shorten, to_json

Verdict = Literal["confirmed", "passes", "still-failing", "not-reproduced", "inconclusive"]
_ABSENT = object()


@dataclass(frozen=True)
class Court:
    """Everything that a verdict rests on, apart from the runs."""

    fault: Occurrence | None
    recorded: History
    known: tuple[Occurrence, ...]  # all that the recorded thread showed
    options: ReplayOptions
    settings: Settings
    contract: Contract | None

    def decide(self, baseline: Run | None, candidate: Run) -> tuple[Verdict, str]:
        if self.fault is None and not self.options.expect:
            verdict, reason = self.regression(baseline, candidate)
            ask = "This thread has no finding, so there is no fault to judge; name one with --key or --expect."
            return (verdict, reason) if verdict == "still-failing" else ("inconclusive", f"{ask} {reason}")
        new = self._assess_candidate(baseline, candidate)
        old = self._assess_baseline(baseline) if baseline else None
        if baseline and old and old.state == "gone":
            return (
                "not-reproduced",
                f"The baseline does not show the fault ({old.reason}), so this run proves nothing. Is it "
                "the code that failed?",
            )
        if new.state == "present":
            return "still-failing", f"In the candidate, {new.reason}."
        if baseline and old and old.state == "unknown":
            return "inconclusive", f"In the baseline, {old.reason}.{_advice(baseline, old)}"
        if new.state == "unknown":
            return "inconclusive", f"In the candidate, {new.reason}.{_advice(candidate, new)}"
        stopped = next(
            (f" The run then stopped: {_stopped(stop)}." for stop in candidate.stops if stop.kind != "store"), ""
        )
        if old:
            return "confirmed", f"In the baseline, {old.reason}. In the candidate, {new.reason}.{stopped}"
        return (
            "passes",
            f"In the candidate, {new.reason}.{stopped} No baseline was given, so old code was not shown to fail.",
        )

    def regression(self, baseline: Run | None, candidate: Run) -> tuple[Verdict, str]:
        """The verdict for a thread that was healthy: does the candidate break it?"""
        outcome = self._needs_context(candidate) or self._new_trouble(baseline, candidate)
        if outcome and outcome.state == "present":
            return "still-failing", f"In the candidate, {outcome.reason}."
        if outcome or not candidate.ran_to_the_end:
            outcome = outcome or unknown("the run left the recording")
            return "inconclusive", f"In the candidate, {outcome.reason}.{_advice(candidate, outcome)}"
        before, after = (baseline.history if baseline else self.recorded).latest.values, candidate.history.latest.values
        differing = [
            key
            for key in {**before, **after}
            if key != "messages" and compact(before.get(key)) != compact(after.get(key))
        ]
        note = f"; its final state differs in {names(differing)}" if differing else ""
        return "passes", f"The candidate ran the recording with no new error or finding{note}."

    def _trial(self, run: Run, baseline: Run | None, supplied: dict[str, Any]) -> Trial:
        assert self.fault
        expected = frozenset(path.partition(".")[0] for path in self.options.expect)
        return Trial(
            self.fault,
            self.recorded,
            run,
            baseline,
            self.settings,
            self.contract,
            supplied,
            self.options.context,
            expected,
        )

    def _assess_baseline(self, run: Run) -> Outcome:
        fault = CHECKS[self.fault.check].gone(self._trial(run, None, {})) if self.fault else None
        if fault and fault.state == "present":
            return self._other_failure(run) or fault
        expectation = self._expectation(run)
        outcome = expectation if expectation and (fault is None or expectation.state == "present") else fault
        assert outcome
        return self._needs_context(run) or (self._other_failure(run) if outcome.state == "present" else None) or outcome

    def _other_failure(self, run: Run) -> Outcome | None:
        """Old code that breaks for another reason, such as a missing setting, has reproduced nothing."""
        recorded = {error_type(t.error) for c in self.recorded.current for t in c.tasks if t.error}
        raised = [turn.error for turn in run.turns if turn.error]
        unrecorded = (self.fault and self.fault.check in ("parallel-write", "unserializable")) or (
            self.fault and not self.fault.failed and self.recorded.latest.status == "unfinished"
        )
        if not raised or unrecorded or any(error_type(error) in recorded for error in raised):
            return None
        return self._needs_context(run) or unknown(
            f"the run raised {shorten(raised[0], 200)}, which is not what the recording shows"
        )

    def _assess_candidate(self, baseline: Run | None, run: Run) -> Outcome:
        if asking := self._needs_context(run):
            return asking
        expectation = self._expectation(run)
        outcome = (
            CHECKS[self.fault.check].gone(self._trial(run, baseline, self.options.input)) if self.fault else expectation
        )
        assert outcome
        if outcome.state == "present":
            return outcome
        if trouble := self._new_trouble(baseline, run) or self._still_leaks(baseline, run):
            return trouble
        if expectation and expectation.state != "gone":
            return expectation
        if expectation and expectation is not outcome and (outcome.state == "gone" or outcome.expectable):
            outcome = gone(f"{outcome.reason}, and {expectation.reason}")
        store = next((stop for stop in run.stops if stop.kind == "store"), None)
        proven = (
            self.fault
            and self.fault.check == "missing-key"
            and any(c.read({str(self.fault.key)}, found=True) for c in run.calls)
        )
        if outcome.state == "gone" and store and not proven and not expectation:
            return unknown(
                f"`{store.subject}` looked in the store, which starts empty, so it may have taken another path",
                expectable=True,
            )
        return outcome

    def _needs_context(self, run: Run) -> Outcome | None:
        if self.options.context is not None:
            return None
        for call in run.calls:
            code = [c for c in run.facts.code if c.name == call.name or (c.node == call.name and c.kind != "tool")]
            wanted = [access.key for one in code for access in one.accesses if access.scope == "context"]
            if (
                wanted
                and call.error
                and "NoneType" in call.error
                and call.context_type is None
                and not call.lacks_runtime
            ):
                return unknown(
                    f"`{call.name}` needs {names(wanted)} from `context`, which is never stored; pass it with --context"
                )
        return None

    def _new_trouble(self, baseline: Run | None, run: Run) -> Outcome | None:
        """A fault that replaces the old one is no fix."""
        fault = self.fault
        own = fault.failed.turn if fault and fault.failed else None
        old = {(c.turn, error_type(t.error)) for c in self.recorded.current for t in c.tasks if t.failed and t.error}
        for turn in run.turns:
            if turn.error and (turn.turn == own or (turn.turn, error_type(turn.error)) not in old):
                return present(f"turn {turn.turn} now raises {shorten(turn.error, 200)}")
        before = {(c.name, c.turn) for c in (baseline.calls if baseline else ()) if c.error}
        for call in run.calls:
            swallowed = (
                call.error
                and not call.cut_short
                and call.kind == "tool"
                and call is run.calls_of(call.name, call.turn)[-1]
            )
            if (
                swallowed
                and baseline
                and (call.name, call.turn) not in before
                and baseline.calls_of(call.name, call.turn)
            ):
                return present(f"`{call.name}` now fails with {shorten(str(call.error), 200)}")
        for stop in run.stops:
            if stop.kind == "save":
                return present(f"`{stop.subject}` cannot be saved: {stop.detail}")
            if stop.kind == "limit" and not self.options.max_steps:
                return present(f"turn {stop.turn} ran past {stop.subject} without finishing")
        known = {
            (found.check, found.key)
            for found in (*self.known, *(baseline.observed if baseline else ()))
            if found.severity != "note"
        }
        for found in run.observed:
            ours = found.check == "node-error" or (found.check == "orphan-tool-call" and run.stops)
            moved = fault and found.check == "missing-key" and found.key in (fault.key, *fault.related)
            ignored = any(
                rule.matches(found.check, found.key, found.node, found.thread_id) for rule in self.settings.ignore
            )
            if found.severity != "note" and (found.check, found.key) not in known and not (ours or moved or ignored):
                return present(f"there is a new `{found.check}` finding: {found.summary.rstrip('.')}")
        return None

    def _still_leaks(self, baseline: Run | None, run: Run) -> Outcome | None:
        """A write that was lost on the way to the failure, and still is."""
        failed = self.fault and self.fault.failed
        if not (baseline and failed):
            return None
        old = {(c.name, key) for c in baseline.calls if c.turn <= failed.turn for key in (*c.lost, *c.dropped)}
        # A node that passes on a subgraph's whole result drops keys that nobody wants.
        wanted = {read.key for call in (*baseline.calls, *run.calls) for read in call.reads}
        for call in run.calls:
            for key in (*call.lost, *call.dropped):
                if (call.name, key) in old and (key in wanted or near_miss(key, wanted)):
                    how = f"changes `{key}` in place" if key in call.lost else f"returns `{key}`, which the graph drops"
                    return present(f"`{call.name}` still {how}, on the way to the old failure")
        return None

    def _expectation(self, run: Run) -> Outcome | None:
        if not self.options.expect:
            return None
        if not run.ran_to_the_end and not any(stop.kind in ("limit", "save", "node") for stop in run.stops):
            return unknown("the run stopped early, so its final state cannot be compared with --expect")
        for path, wanted in self.options.expect.items():
            actual = _look_up(run.history.latest.values, path)
            if actual is _ABSENT or not _matches(to_json(actual), wanted):
                shown = "absent" if actual is _ABSENT else preview(actual, 80)
                if any(stop.kind == "end" for stop in run.stops) and not run.shows("loop"):
                    return unknown(f"`{path}` was {shown} when the recording ended, and the run was not over")
                return present(f"`{path}` ends as {shown}, not {preview(wanted, 80)}")
        return gone(
            " and ".join(f"`{path}` ends as {preview(value, 60)}" for path, value in self.options.expect.items())
        )


def _look_up(values: dict[str, Any], path: str) -> Any:
    value: Any = values
    for part in [path] if path in values else path.replace("[", ".").replace("]", "").split("."):
        if isinstance(value, list) and part.removeprefix("-").isdecimal() and -len(value) <= int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict) and part in value:
            value = value[part]
        else:
            return _ABSENT
    return value


def _matches(actual: Any, wanted: Any) -> bool:
    """JSON cannot name a class, so an object matches by its fields or its value."""
    if isinstance(actual, dict) and TYPE in actual and not (isinstance(wanted, dict) and TYPE in wanted):
        actual = actual["value"] if actual.keys() == {TYPE, "value"} else {k: v for k, v in actual.items() if k != TYPE}
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return actual.keys() == wanted.keys() and all(_matches(actual[key], wanted[key]) for key in wanted)
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(_matches, actual, wanted))
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def _stopped(stop: Stop) -> str:
    detail = f" ({stop.detail})" if stop.detail else ""
    return {
        "end": f"the recording ends before `{stop.subject}` in turn {stop.turn}",
        "model": f"turn {stop.turn} has no recorded reply for the model call in `{stop.subject}`{detail}",
        "tool": f"turn {stop.turn} has no recorded result for this call to `{stop.subject}`{detail}",
        "blocked": f"the replay blocked {stop.subject} in turn {stop.turn}",
        "limit": f"turn {stop.turn} reached the limit of {stop.subject}",
        "unanswered": f"`{stop.subject}` asked a question that has no recorded answer",
        "node": f"the graph has no node `{stop.subject}`, which was due",
        "save": f"`{stop.subject}` could not be saved{detail}",
        "store": f"`{stop.subject}` found nothing in the store, which starts empty",
    }[stop.kind]


def _advice(run: Run, outcome: Outcome) -> str:
    """Where the run stopped, and the flag that would take it further."""
    if " --" in outcome.reason:  # it names its own cure
        return ""
    stop = next(iter(run.stops), None)
    if stop is None:
        return " State the right final value with --expect KEY=JSON to settle it." if outcome.expectable else ""
    is_tool = any(call.kind == "tool" and call.name == stop.subject for call in run.calls)
    flags = {
        "end": f"--live-tool {stop.subject}" if is_tool else "--live-model",
        "model": "--live-model",
        "tool": f"--live-tool {stop.subject}",
        "blocked": "--allow-network",
        "limit": "--max-steps",
        "node": "--checkpoint with that turn's input",
        "store": "--expect KEY=JSON",
    }
    cure = (
        " Try --expect KEY=JSON." if outcome.expectable else f" Try {flags[stop.kind]}." if stop.kind in flags else ""
    )
    return f" The run stopped because {_stopped(stop)}.{cure}"
