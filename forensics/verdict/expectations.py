"""`--expect`: values that the run must end with. An exported test pins what was approved in the same way."""

import hashlib
import json
from typing import Any

from forensics.core.errors import NotFoundError
from forensics.core.paths import covers, locate, look_up, parse_path, path_text
from forensics.core.values import Message, plain, tool_calls
from forensics.replay.run import Run
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.evidence import Sighting
from forensics.verdict.forms import ABSENT, is_noisy
from forensics.verdict.noise import ANY_MARK, VARIES
from forensics.verdict.trace import Trace

# These are never in the state. `request:NODE`, for one, stands for all of that node's requests to a model.
OBSERVED_KINDS = ("request", "call", "question", "store", "file")
_CHECKSUM = "sha256:"
_LONGEST_PIN = 600  # characters


def unmet(c: Comparison, trace: Trace, run: Run, expect: dict[str, Any]) -> Sighting | None:
    for path, wanted in expect.items():
        is_checksum = isinstance(wanted, str) and wanted.startswith(_CHECKSUM)
        actual = value_at(path, trace, None if is_checksum else run.history.latest.values)
        if is_checksum and _checksum(actual) != wanted:
            return Sighting(f"`{path}` is not what was pinned: {c.quoted(_outline(actual))}")
        if not (is_checksum or _matches(actual, wanted)):
            return Sighting(f"`{path}` ends as {c.quoted(actual)}, not {c.quoted(wanted)}")
    return None


def value_at(path: str, trace: Trace, state: dict[str, Any] | None = None) -> Any:
    """Look in `state`, or else in the trace's last state, which has its noise marked."""
    kind, _, name = path.partition(":")
    if kind == "file":
        return trace.files.get(name, ABSENT)
    if kind in OBSERVED_KINDS:
        facts = (
            (fact, value) for one in trace.steps.values() if one.actor == name for fact, value in one.facts.items()
        )
        return [value["messages"] if kind == "request" else value for fact, value in facts if fact[0] == kind]
    try:
        return look_up(_last_state(trace) if state is None else state, parse_path(path))
    except NotFoundError:
        return ABSENT


def _last_state(trace: Trace) -> dict[str, Any]:
    return trace.ends[max(trace.ends)]


def stated_paths(expect: dict[str, Any], trace: Trace, differences: list[Difference]) -> list[str]:
    """The paths that the expectations take off the review.

    If they cover every way in which a key ends otherwise, they speak for each write to that key too.
    """
    paths = [_resolved(path, trace) for path in expect]
    open_keys = {one.key for one in differences if one.is_ending and not any(covers(p, one.path) for p in paths)}
    keys = {str(parse_path(path)[0]) for path in paths}
    return [*paths, *(keys - open_keys)]


def _resolved(path: str, trace: Trace) -> str:
    """`messages[-1]` as a difference would name it."""
    try:
        return path_text(locate(_last_state(trace), parse_path(path)))
    except NotFoundError:
        return path


def pin(path: str, trace: Trace) -> Any:
    """What to expect at a path so that the run must come out as this one did: the value, or else its checksum."""
    value = value_at(path, trace)
    is_readable = value is not ABSENT and not is_noisy(value) and len(json.dumps(_outline(value))) <= _LONGEST_PIN
    return _outline(value) if is_readable else _checksum(value)


def _checksum(value: Any) -> str:
    # A time's distance from now may hang on the machine's time zone.
    text = ANY_MARK.sub(VARIES, json.dumps(_outline(value), sort_keys=True))
    return _CHECKSUM + hashlib.sha256(text.encode()).hexdigest()[:16]


def _outline(value: Any) -> Any:
    """The value as plain JSON, with a message as only what it says."""
    if isinstance(value, Message):
        calls = [{"name": call.get("name"), "args": plain(call.get("args"))} for call in tool_calls(value)]
        return {"type": value["type"], "content": plain(value["content"]), **({"tool_calls": calls} if calls else {})}
    return [_outline(item) for item in value] if isinstance(value, list) else plain(value)


def _matches(actual: Any, wanted: Any) -> bool:
    return actual is not ABSENT and (_is_equal(_outline(actual), wanted) or _is_equal(plain(actual), wanted))


def _is_equal(actual: Any, wanted: Any) -> bool:
    """As `==`, but `true` is not `1`."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return actual.keys() == wanted.keys() and all(_is_equal(actual[key], wanted[key]) for key in wanted)
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(_is_equal, actual, wanted))
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)
