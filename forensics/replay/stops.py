"""Says where a run left the recording, and which flag would take it further."""

from forensics.checks.trial import Outcome, Run, Stop


def describe_stop(stop: Stop) -> str:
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


def advice(run: Run, outcome: Outcome) -> str:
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
    return f" The run stopped because {describe_stop(stop)}.{cure}"
