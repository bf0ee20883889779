"""Says where a run left the recording, and which flag would take it further."""

from forensics.core.wording import names
from forensics.diagnosis.trial import Divergence, Outcome, Run


def describe_stop(stop: Divergence) -> str:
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


def how_it_ended(run: Run) -> str:
    """For a run that had its evidence before it stopped."""
    stop = next((stop for stop in run.stops if stop.kind != "store"), None)
    if stop is None:
        return ""
    if stop.kind == "end":
        return f" The replay ends where the recording does, before `{stop.subject}`."
    return f" The run then stopped: {describe_stop(stop)}."


def advice(run: Run, outcome: Outcome) -> str:
    """Where the run stopped, and the flag that would take it further."""
    if " --" in outcome.reason:  # it names its own cure
        return ""
    stop = next(iter(run.stops), None)
    if stop is None:
        return " State the right final value with --expect KEY=JSON to settle it." if outcome.expectable else ""
    flag = "--expect KEY=JSON" if outcome.expectable else _flag_for(stop, run)
    cure = f" Try {flag}." if flag else ""
    return f" The run stopped because {describe_stop(stop)}.{cure}"


def _flag_for(stop: Divergence, run: Run) -> str | None:
    tools = {call.name for call in run.calls if call.kind == "tool"}
    if stop.kind == "tool" or (stop.kind == "end" and stop.subject in tools):
        unrun = {other.subject for other in run.stops if other.turn == stop.turn and other.subject in tools}
        if len(unrun) > 1:  # the first to be stopped is no likelier to matter, and may be the one that sends mail
            return f"--live-tool with whichever of {names(sorted(unrun))} you suspect, which really runs it"
        return f"--live-tool {stop.subject}, which really runs it"
    return {
        "end": "--live-model",
        "model": "--live-model",
        "blocked": "--allow-network",
        "limit": "--max-steps",
        "node": "--checkpoint with that turn's input",
        "store": "--expect KEY=JSON",
    }.get(stop.kind)
