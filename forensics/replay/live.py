"""Which tools really run in a replay. All others give their recorded results."""

from forensics.core.model import History
from forensics.diagnosis.callers import hosting_tool, pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.replay.options import ReplayOptions
from forensics.runner.facts import Code, GraphFacts


def suspects(
    history: History,
    fault: Occurrence | None,
    candidate: GraphFacts,
    baseline: GraphFacts | None,
    options: ReplayOptions,
) -> dict[str, str]:
    """Each tool's name, with the reason."""
    if "*" in options.live_tools:
        return {"*": "you asked for all"}
    old, new = _tools(baseline), _tools(candidate)
    keys = {fault.key, *fault.related} if fault else {path.partition(".")[0] for path in options.expect}
    touches = {
        code.name: access.key
        for code in (*old.values(), *new.values())
        for access in code.accesses
        if access.key in keys and access.key != "messages"
    }
    changed = {name for name in new if baseline and (name not in old or old[name].digest != new[name].digest)}
    in_failed_task = _failed(history, fault)
    # A plain tool node stores one error for all its calls. Running them all could repeat an innocent one's effect.
    failed = {name for name in in_failed_task if len(in_failed_task) == 1 or (fault and name == fault.reader)}
    hosts = _hosts(history, fault)
    live = {}
    for name in dict.fromkeys([*new, *old, *sorted(failed), *hosts, *options.live_tools]):
        if name in options.live_tools:
            live[name] = "you asked for it"
        elif name in failed:
            live[name] = "it failed"
        elif name in hosts:
            live[name] = "it runs the subgraph at fault"
        elif name in touches:
            live[name] = f"it touches `{touches[name]}`"
        elif fault and name in (fault.reader, fault.writer):
            live[name] = "the finding names it"
        elif name in changed:
            live[name] = "its code changed"
    return live


def _tools(facts: GraphFacts | None) -> dict[str, Code]:
    return {code.name: code for code in facts.code if code.kind == "tool"} if facts else {}


def _hosts(history: History, fault: Occurrence | None) -> list[str]:
    """The tools inside which the fault happened, such as one that asks a subagent."""
    places = [place for place in (fault.place, fault.failed) if place] if fault else []
    hosts: list[str] = []
    for checkpoint in (history.checkpoint(place.checkpoint_id) for place in places):
        while checkpoint.outer:
            hosts += filter(None, [hosting_tool(checkpoint)])
            checkpoint = checkpoint.outer
    return hosts


def _failed(history: History, fault: Occurrence | None) -> set[str]:
    if fault is None or fault.failed is None:
        return set()
    checkpoint = history.checkpoint(fault.failed.checkpoint_id)
    calls = (call for task in checkpoint.tasks if task.error for call in pending_calls(checkpoint, task))
    return {str(call.get("name")) for call in calls}
