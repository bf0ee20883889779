"""`Proceed`, for a turn that went round and round. Ending sooner is not the same as getting somewhere."""

from collections import Counter
from typing import Any

from forensics.core.model import START, Checkpoint
from forensics.core.values import Message, as_list, compact, is_conversation
from forensics.core.wording import count, names
from forensics.replay.run import Run
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.outcome import Outcome, gone, present, unknown

_FEWEST_ROUNDS = 3


def went_round(c: Comparison) -> list[Checkpoint]:
    """The recorded checkpoints of the turn, if the node at fault kept running in it with the same output."""
    steps = [step for step in c.recorded_steps.values() if step.run.turn == c.turn and step.task.finished]
    own = [step for step in steps if step.run.node in c.repaired_nodes or tools_answered(step) & c.repaired_nodes]
    rounds = Counter(step.run.node for step in own if step.task.kind == "node" or tools_answered(step))
    is_loop = c.fault is not None and max(rounds.values(), default=0) >= _FEWEST_ROUNDS and not c.fault.failed
    return [step.saved for step in steps if step.saved and step.run.path == own[0].run.path] if is_loop else []


def tools_answered(step: Step) -> set[str]:
    messages = (item for write in step.task.writes for item in as_list(write.value) if isinstance(item, Message))
    return {str(message.get("name")) for message in messages if message["type"] == "tool"}


def how_it_ends(c: Comparison, run: Run, steps: list[Step]) -> Outcome:
    """The run ends now. Did it get anywhere, or does it only give up sooner?"""
    stuck, end = went_round(c), c.turn_ends(run).get(c.turn or 0)
    if end is None or end.status not in ("finished", "waiting"):
        return unknown("the turn that looped did not come to an end")
    worked = [step for step in steps if step.task.writes and step.run.node != START and step.saved]
    if not worked:
        return unknown("it ends before any node has written anything", expectable=True)
    for step in (step for step in worked if step.run.changed and c.changes.old):
        for key, value in c.writes(step).items():
            is_fixed = c.changes.is_new_fixed_entry(step.run.unit, key, value)
            if is_fixed and type(value) in (int, float) and value and key in stuck[-1].values:
                return unknown(f"`{step.run.node}` writes the fixed value {value} to `{key}`", expectable=True)
    ended = gone(f"the turn came to an end after {count(len(worked), 'task')}")
    results = [compact(c.writes(step)) for step in worked if tools_answered(step) & c.repaired_nodes]
    if any(tools_answered(step) & c.repaired_nodes for step in c.recorded_steps.values()):
        old = {compact(c.writes(step)) for step in c.recorded_steps.values() if tools_answered(step) & c.repaired_nodes}
        if any(result not in old and '"status":"error"' not in result for result in results):
            return ended
        if counter := working_counter(c, run):
            return gone(f"`{counter}` now counts, so its limit ends the turn; the tool's result is no better")
        if len(results) > 1:
            return unknown(
                "the tool is still called again with no better result, until a limit ends it", expectable=True
            )
        last = worked[-1]
        is_no_model = not last.prompts and last.run.how == "live" and not any(s.run.outer for s in worked[-2:-1])
        if is_no_model or tools_answered(last) & c.repaired_nodes:
            return unknown(f"`{last.run.node}` ends the turn, and the model never answers", expectable=True)
        return ended
    final = [step.saved for step in worked if step.saved and step.saved.graph_path == stuck[-1].graph_path] or [end]
    progress = [key for key, value in final[-1].values.items() if _moved(c, stuck, key, value)]
    outputs = [
        compact([s.run.node, {k: v for k, v in c.writes(s).items() if type(v) not in (int, float)}]) for s in worked
    ]
    repeats = len(set(outputs)) < len(outputs)
    if c.fault and c.fault.key and c.fault.key not in progress and repeats:
        return present(f"the run is only capped: `{c.fault.key}` is still never cleared")
    wanted = {key for call in (c.before.calls if c.before else ()) for key in call.missed} - stuck[-1].values.keys()
    if wanted & final[-1].values.keys():
        return ended  # a counter that the old code looked for in vain is the fix itself, and no cap
    routing = {unit.name for unit in run.manifest.units if "Command" in unit.words}
    decides = any(call.reads for step in steps for call in step.calls if call.kind == "router" or call.name in routing)
    if not progress and (repeats or not decides):
        return unknown("it stops in the state that it was stuck in", expectable=True)
    if repeats and progress and all(isinstance(final[-1].values[key], bool | str) for key in progress):
        if Counter(outputs).most_common(1)[0][1] >= _FEWEST_ROUNDS:
            return unknown(
                f"it still goes round with the same output, until {names(progress)} ends it", expectable=True
            )
    return ended


def working_counter(c: Comparison, run: Run) -> str | None:
    """The fault's counter, if it stood still and now moves, and an unchanged router that reads it ends the turn."""
    stuck, end = went_round(c), c.turn_ends(run).get(c.turn or 0)
    if not (stuck and end and end.status == "finished" and c.changes.old) or c.changes.rewired:
        return None
    read = {key for call in run.calls if call.kind == "router" and call.turn == c.turn for key in call.asked}
    counters = (key for key in sorted(c.keys & read) if type(end.values.get(key)) is int)
    return next((key for key in counters if _moved(c, stuck, key, end.values[key])), None)


def _moved(c: Comparison, stuck: list[Checkpoint], key: str, value: Any) -> bool:
    """Whether a key ends otherwise than in the stuck run. A number counts only if it stood still there."""
    last, earlier = stuck[-1].values, stuck[len(stuck) // 2].values
    if type(value) in (int, float):
        return key in last and earlier.get(key) == last[key] != value
    return not is_conversation(value) and c.forms.entries(value).keys() != c.forms.entries(last.get(key)).keys()
