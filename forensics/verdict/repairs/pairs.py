"""`Keep`, for a conversation in which a tool call and its result must stay together."""

from collections import Counter

from forensics.core.values import Message, as_list, compact, messages_in, tool_calls
from forensics.diagnosis.repair import Keep
from forensics.replay.run import Run
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found
from forensics.verdict.forms import steadied
from forensics.verdict.outcome import Outcome, present, unknown


def _is_about_pairs(c: Comparison) -> bool:
    return isinstance(c.repair, Keep) and c.repair.may_trim


def sent_broken(c: Comparison, run: Run) -> Outcome | None:
    """A replay calls no provider, so none refuses the request. A turn that it cut short leaves calls open itself."""
    cut = min((stop.turn for stop in run.stops if stop.kind != "store"), default=None)
    refused = c.fault.failed if c.fault and _is_about_pairs(c) else None
    if refused is None or (cut is not None and cut < refused.turn):
        return None
    failed = {task.name for task in c.recorded.checkpoint(refused.checkpoint_id).tasks if task.error}
    for prompt in run.prompts:
        if prompt.broken_pairs and prompt.turn == refused.turn and prompt.node in failed:
            return present(f"`{prompt.node}` sends the model a tool call or a result that lacks its other half")
    return None


def sent_whole(c: Comparison) -> bool:
    """A fix may mend only what the model is sent, and leave the stored messages as they are."""
    if not (_is_about_pairs(c) and c.first_bad):
        return False
    old = c.before.prompts if c.before else ()
    broken = {prompt.turn for prompt in old if prompt.broken_pairs} if c.before else {c.first_bad.turn}
    prompts = [prompt for prompt in c.after.prompts if prompt.turn >= c.first_bad.turn]
    humans = {prompt.turn: prompt.human_messages for prompt in old}
    is_whole = not any(one.broken_pairs or one.human_messages < humans.get(one.turn, 0) for one in prompts)
    return bool(broken) and broken <= {prompt.turn for prompt in prompts} and is_whole


def unpaired(messages: list[Message]) -> list[Message]:
    answered = {message.get("tool_call_id") for message in messages if message["type"] == "tool"}
    askers = [one for one in messages if any(call.get("id") not in answered for call in tool_calls(one))]
    whole = {call.get("id") for one in messages if one not in askers for call in tool_calls(one)}
    return askers + [one for one in messages if one["type"] == "tool" and one.get("tool_call_id") not in whole]


def mends(c: Comparison, old: Counter[str], new: Counter[str], found: Found) -> bool:
    """All that comes or goes is a tool's result, or a model's message with or without its calls."""
    both = (*as_list(found.before), *as_list(found.after))
    messages = {compact(one): one for one in both if isinstance(one, Message)}
    texts = [one["content"] for one in messages.values() if tool_calls(one)]

    def is_part_of_a_pair(message: Message) -> bool:
        is_stripped = message["type"] == "ai" and (found.kind == "write" or message["content"] in texts)
        return message["type"] == "tool" or bool(tool_calls(message)) or is_stripped

    gone = old - c.forms.entries(found.after)
    answers_gone = {entry for entry in gone if entry in messages and not tool_calls(messages[entry])}
    if answers_gone and c.first_bad and not _trims(c) and answers_gone - _recorded_unpaired(c):
        return False
    return all(entry in messages and is_part_of_a_pair(messages[entry]) for entry in (old - new) + (new - old))


def _trims(c: Comparison) -> bool:
    """Whether the old code broke the pair by removing messages. Only then may whole pairs go."""
    assert c.fault and c.first_bad
    was, now = (c.forms.entries(c.held(one, str(c.fault.key))) for one in (c.first_bad.parent, c.first_bad))
    return not was <= now


def _recorded_unpaired(c: Comparison) -> set[str]:
    held = (one.values.get(c.fault.key or "") for one in (c.first_bad, *c.turn_ends(None).values()) if one and c.fault)
    return {compact(c.forms.of(message)) for chat in held for message in unpaired(list(messages_in(chat)))}


def skipper(c: Comparison) -> str | None:
    """The node at fault, if it removed nothing, and so left a call out. That call's work is then still to be done."""
    writer = c.fault.writer if c.fault else None
    return writer if writer and _is_about_pairs(c) and c.first_bad and not _trims(c) else None


def adds_results(c: Comparison, found: Found) -> bool:
    """The skipper writes all that it did, and more results."""
    if not (found.kind == "write" and found.key in c.keys and found.pair and found.pair.node == skipper(c)):
        return False
    old, new = (steadied(as_list(side), has_clock=False) for side in (found.before, found.after))
    added = [one for one in new if one not in old]
    return all(one in new for one in old) and all(isinstance(one, dict) and one.get("type") == "tool" for one in added)


def answered_with_fixed_words(c: Comparison, run: Run) -> Outcome | None:
    node = skipper(c)
    if node is None or run is not c.after:
        return None
    new = c.changes.new_literals({node})
    for step in (step for step in c.steps(run).values() if step.run.node == node):
        for result in (item for write in c.writes(step).values() for item in as_list(write)):
            if isinstance(result, Message) and result["type"] == "tool" and repr(result["content"]) in new:
                said = c.quoted(result["content"])
                return unknown(f"`{node}` writes the fixed value {said} as a call's result", expectable=True)
    return None
