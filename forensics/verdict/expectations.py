"""`--expect`: conditions on the final state."""

from typing import Any

from forensics.core.values import TYPE, to_json
from forensics.replay.run import Run
from forensics.verdict.comparison import Comparison
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome, gone, present, unknown


def judge_expectations(c: Comparison, run: Run) -> Outcome | None:
    """None if there are none."""
    expect = c.options.expect
    if not expect:
        return None
    if not run.ran_to_the_end and not any(stop.kind in ("limit", "save", "node") for stop in run.stops):
        return unknown("the run stopped early, so its final state cannot be compared with what was expected")
    for path, wanted in expect.items():
        actual = look_up(run.history.latest.values, path)
        if actual is ABSENT or not _matches(to_json(actual), wanted):
            shown = "absent" if actual is ABSENT else c.quoted(actual)
            if run.stop("end") and not (c.fault and run.shows(c.fault.check)):
                return unknown(f"`{path}` was {shown} when the recording ended, and the run was not over")
            return present(f"`{path}` ends as {shown}, not {c.quoted(wanted)}")
    return gone(" and ".join(f"`{path}` ends as {c.quoted(value)}" for path, value in expect.items()))


def look_up(values: dict[str, Any], path: str) -> Any:
    value: Any = values
    parts = [path] if path in values else path.replace("[", ".").replace("]", "").split(".")
    for part in parts:
        if isinstance(value, list) and part.removeprefix("-").isdecimal() and -len(value) <= int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict) and part in value:
            value = value[part]
        else:
            return ABSENT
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
