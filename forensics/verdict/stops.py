"""Says where a run left the recording, and the narrowest flag that would take it further."""

from forensics.core.wording import names
from forensics.replay.run import Run
from forensics.runner.child.protocol import Divergence
from forensics.verdict.outcome import Outcome


def describe_stop(stop: Divergence) -> str:
    detail = f" ({stop.detail})" if stop.detail else ""
    return {
        "end": f"the recording ends before `{stop.subject}` in turn {stop.turn}",
        "model": f"turn {stop.turn} has no recorded reply for the model call in `{stop.subject}`{detail}",
        "tool": f"turn {stop.turn} has no recorded result for this call to `{stop.subject}`{detail}",
        "blocked": f"the replay blocked {stop.subject} in turn {stop.turn}",
        "limit": f"turn {stop.turn} reached the limit of {stop.subject}",
        "unanswered": f"`{stop.subject}` asked a question that has no recorded answer{detail}",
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
    """Where the run stopped, and what would take it further."""
    if " --" in outcome.reason:  # it names its own cure
        return ""
    if outcome.expectable:
        return " State the right final value with --expect KEY=JSON to settle it."
    stop = next(iter(run.stops), None)
    return f" The run stopped because {describe_stop(stop)}. {cure_for(stop, run)}".rstrip() if stop else ""


def reply_cure(node: str) -> str:
    return (
        f"Give the reply with --reply {node}=JSON, or use --live-model-in {node}, which calls the model and is billed"
    )


def cure_for(stop: Divergence, run: Run) -> str:
    tools = {call.name for call in run.calls if call.kind == "tool"}
    if stop.kind == "tool" or (stop.kind == "end" and stop.subject in tools):
        unrun = {other.subject for other in run.stops if other.turn == stop.turn and other.subject in tools}
        if len(unrun) > 1:  # the first to be stopped is no likelier to matter, and may be the one that sends mail
            return f"Try --live-tool with whichever of {names(sorted(unrun))} you suspect, which really runs it."
        return f"Try --live-tool {stop.subject}, which really runs it, side effects included."
    if stop.kind in ("end", "model"):
        return f"{reply_cure(stop.subject)}."
    return {
        "blocked": "Point that code at a test service, and use --allow-network, which repeats its side effects.",
        "limit": "Try --max-steps.",
        "node": "Try --checkpoint with that turn's input.",
        "store": "Fill it with --store.",
    }.get(stop.kind, "")
