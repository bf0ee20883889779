"""What the probes saw in a run, in words."""

import re
from collections import Counter

from forensics.core.model import START
from forensics.core.wording import count, names
from forensics.replay.run import Run, brief
from forensics.runner.child.protocol import Call

_LIBRARYS = re.compile(r"_.*|remaining_steps|is_last_step")  # keys that agent libraries keep for themselves


def how_tasks_ran(run: Run) -> str:
    tasks = [task for task in run.task_runs if task.node != START]
    live = [task.node for task in tasks if task.how == "live"]
    ran = f"{count(len(live), 'task')} ran ({names(live, 8)})" if live else "No task ran"
    return f"{ran}, and {len(tasks) - len(live):,} got recorded writes."


def observations(run: Run) -> list[str]:
    """A sentence for each live tool call, and for each node or router that missed, lost or raised something."""
    # A tool node only repeats what its tools did.
    calls = (call for call in run.calls if call.live and (call.kind == "tool" or call.name != "tools"))
    seen = Counter(filter(None, map(_sentence, calls)))
    return [sentence + (f" (×{times})" if times > 1 else "") for sentence, times in seen.items()]


def tracebacks(run: Run) -> list[str]:
    """Of the errors that ended a turn, or else of those that were handled."""
    handled = [call.traceback for call in run.calls if call.traceback and not call.cut_short]
    return list(dict.fromkeys([turn.traceback for turn in run.turns if turn.traceback] or handled))


def error_places(run: Run) -> list[str]:
    """Each error that ended a turn, in one line, with the last place that its traceback names."""
    said = []
    for turn in (turn for turn in run.turns if turn.error):
        places = re.findall(r'File "(?:.*[/\\])?(.+)", line (\d+)', turn.traceback or "")
        said.append(f"Turn {turn.turn}: {brief(turn.error)}{f' at {places[-1][0]}:{places[-1][1]}' if places else ''}")
    return said


def _sentence(call: Call) -> str | None:
    keys = {
        "read": sorted(call.found) if call.kind == "tool" else [],
        "did not find": sorted(call.missed),
        "changed in place": call.lost,
        "returned the undeclared": call.dropped,
    }
    own = {what: [key for key in some if not _LIBRARYS.fullmatch(key)] for what, some in keys.items()}
    parts = [_what_it_got(call)] if call.kind == "tool" else []
    parts += [f"{what} {names(some)}" for what, some in own.items() if some]
    if call.failed:
        parts.append(f"raised {brief(call.error)}")
    return f"Turn {call.turn}, `{call.name}` {'; '.join(parts)}." if parts else None


def _what_it_got(tool: Call) -> str:
    if tool.state_keys is None and not tool.lacks_runtime:
        return "ran"  # it asks for no state
    context = f"context `{tool.context_type}`" if tool.context_type else "no context"
    return f"got {names(tool.state_keys, 12) if tool.state_keys else 'no state'}, with {context}"
