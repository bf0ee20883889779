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


def _sentence(call: Call) -> str | None:
    parts = []
    if call.kind == "tool" and call.state_keys is None and not call.lacks_runtime:
        parts.append("ran")  # it asks for no state
    elif call.kind == "tool":
        context = f"context `{call.context_type}`" if call.context_type else "no context"
        parts.append(f"got {names(call.state_keys, 12) if call.state_keys else 'no state'}, with {context}")
    facts = {
        "read": [read.key for read in call.reads if read.found and call.kind == "tool"],
        "did not find": [read.key for read in call.reads if not read.found],
        "changed in place": list(call.lost),
        "returned the undeclared": list(call.dropped),
    }
    own = {what: [key for key in keys if not _LIBRARYS.fullmatch(key)] for what, keys in facts.items()}
    parts += [f"{what} {names(keys)}" for what, keys in own.items() if keys]
    if call.failed:
        parts.append(f"raised {brief(call.error)}")
    return f"Turn {call.turn}, `{call.name}` {'; '.join(parts)}." if parts else None
