"""Says where a run left the recording, and the narrowest flag that would take it further."""

from forensics.core.wording import names
from forensics.replay.run import Run
from forensics.runner.child.protocol import Divergence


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


def why_it_stopped(stop: Divergence, run: Run) -> str:
    """A clause, with the cure as a sentence after it."""
    return f"the run stopped because {describe_stop(stop)}. {_cure(stop, run)}".rstrip(". ")


def reply_cure(node: str) -> str:
    return f"Give the reply with --reply {node}=JSON, or call the model with --live-model-in {node}, which is billed"


def _cure(stop: Divergence, run: Run) -> str:
    tools = {call.name for call in run.calls if call.kind == "tool"}
    if stop.kind in ("tool", "end") and stop.subject in tools:
        # The first to be stopped is no likelier to matter, and may be the one that sends mail.
        unrun = sorted({call.name for call in run.calls if call.cut_short and call.turn == stop.turn} & tools)
        which = f"with whichever of {names(unrun)} you suspect" if unrun[1:] else stop.subject
        return f"Try --live-tool {which}, which really runs it"
    if stop.kind in ("end", "model"):
        return reply_cure(stop.subject)
    if stop.kind == "blocked" and "--allow-writes" not in stop.subject:
        return "Point that code at a test service, and use --allow-network, which repeats its side effects"
    return {
        "limit": "Try --max-steps",
        "node": "Try --checkpoint with that turn's input",
        "unanswered": f"If that node is no part of the change, use --serve {stop.subject}",
    }.get(stop.kind, "")
