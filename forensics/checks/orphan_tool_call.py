"""A tool call that has no result, in a conversation that went on."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from forensics.core.model import START, Checkpoint, written
from forensics.core.values import as_list, as_message, is_conversation, messages_in, tool_calls
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Keep

NAME = "orphan-tool-call"
_KEEP_PAIRS = "Trim a conversation at a human message, so that a tool call and its result stay together."
_REJECTION = re.compile(r"tool[ _-]?(call|use|result|message)|role \W*tool|INVALID_CHAT_HISTORY|\b400\b", re.IGNORECASE)


def broken_pairs(messages: list[Any], *, sent: bool = False) -> dict[str, tuple[str, str]]:
    """By call id: the tool's name, and whether its `result` or its `call` is missing.

    Calls at the very end are merely pending, unless the list was `sent` to a model as it is.
    """
    broken: dict[str, tuple[str, str]] = {}
    waiting: dict[str, str] = {}
    called: set[str] = set()
    for message in messages_in(messages):
        if message["type"] == "tool":
            call_id = str(message.get("tool_call_id"))
            waiting.pop(call_id, None)
            if call_id in called:
                broken.pop(call_id, None)
            else:
                broken[call_id] = str(message.get("name") or "a tool"), "call"
            continue
        if waiting:
            broken |= {call_id: (name, "result") for call_id, name in waiting.items()}
        waiting = {}
        if message.get("tool_calls"):
            waiting = {str(call.get("id")): str(call.get("name")) for call in tool_calls(message)}
            called.update(waiting)
    return broken | {call_id: (name, "result") for call_id, name in waiting.items() if sent}


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    history = thread.history
    ends = {checkpoint.namespace: checkpoint for checkpoint in history.current if not checkpoint.problem}
    seen: set[str] = set()
    for end in sorted(ends.values(), key=lambda checkpoint: len(checkpoint.namespace)):
        for key, messages in end.values.items():
            broken = broken_pairs(messages, sent=_was_rejected(end)) if is_conversation(messages) else {}
            # A subagent is handed the call that started it, and its result comes only when it returns.
            inherited = _call_ids(end.outer) if end.outer and broken else set()
            for call_id, (tool, missing) in broken.items():
                if call_id not in seen and call_id not in inherited:
                    seen.add(call_id)
                    if found := _occurrence(thread, end, key, call_id, tool, missing):
                        yield found


def _was_rejected(checkpoint: Checkpoint) -> bool:
    return any(task.failed and _is_rejection(task.name, str(task.error)) for task in checkpoint.tasks)


def _is_rejection(node: str, error: str) -> bool:
    return bool(_REJECTION.search(error)) and "tool" not in node.lower()


def _lost_messages(checkpoint: Checkpoint, key: str) -> bool:
    before = checkpoint.parent.values.get(key) if checkpoint.parent else None
    now = {message["id"] for message in messages_in(checkpoint.values[key])}
    return isinstance(before, list) and any(message["id"] not in now for message in messages_in(before))


def _call_ids(checkpoint: Checkpoint) -> set[str]:
    chats = filter(is_conversation, checkpoint.values.values())
    return {str(call.get("id")) for chat in chats for message in messages_in(chat) for call in tool_calls(message)}


def _answered_the_others(line: list[Checkpoint], key: str, call_id: str) -> str | None:
    """The node that wrote results for other calls of the same message. The line starts where that message is new."""
    batches = ({str(call.get("id")) for call in tool_calls(one)} for one in messages_in(line[0].values[key]))
    batch = next((ids for ids in batches if call_id in ids), set())
    for task in (task for checkpoint in line[1:] for task in checkpoint.writers if task.name != START):
        results = (as_message(item) for value in written([task], key) for item in as_list(value))
        if any(result and result.get("tool_call_id") in batch for result in results):
            return task.name
    return None


def _occurrence(
    thread: ThreadContext, end: Checkpoint, key: str, call_id: str, tool: str, missing: str
) -> Occurrence | None:
    line = [c for c in end.lineage() if is_conversation(c.values.get(key))]
    bad = next(c for c in line if call_id in broken_pairs(c.values[key], sent=_was_rejected(c)))
    asked = next((c for c in line if call_id in _call_ids(c)), None)
    if asked is None and key != "messages":
        return None  # a list that only ever collects results
    asked = asked or bad
    raised = (f for f in thread.failures if call_id in f.call_ids and not f.swallowed)
    cause = next((f for f in raised if not _is_rejection(f.node, f.error)), None)
    paused = any(task.waiting for c in line[line.index(asked) : line.index(bad)] for task in c.tasks)
    trimmer = next(iter(bad.written_by(key)), None) if _lost_messages(bad, key) else None
    skipper = _answered_the_others(line[line.index(asked) : line.index(bad) + 1], key, call_id)
    fix = "Answer every tool call with a ToolMessage, even when the tool fails or is skipped."
    if missing == "call":
        how = f"A result of `{tool}` is in `{key}` without the call that asked for it"
        fix = _KEEP_PAIRS
    elif trimmer:
        how = f"`{trimmer}` removed the result of a call to `{tool}` from `{key}`, and kept the call"
        fix = _KEEP_PAIRS
    elif cause:
        how = f"`{tool}` failed with {cause.brief}, so its call in `{key}` has no result, and the conversation went on"
        fix = "Catch the tool's error and return a ToolMessage for it, for example in `wrap_tool_call`."
    elif paused:
        how = f"A new message arrived while a call to `{tool}` was waiting for approval, so it has no result in `{key}`"
        fix = "Answer the interrupt with `Command(resume=...)`, or close the open call before adding a message."
    elif skipper:
        how = f"`{skipper}` answered only some of the model's calls, so a call to `{tool}` has no result in `{key}`"
    else:
        how = f"A call to `{tool}` has no result in `{key}`, and the conversation went on"
    return thread.occurrence(
        NAME,
        "warning",
        bad,
        how,
        key=key,
        node=tool,
        reader=tool,
        writer=trimmer or (None if cause or paused else skipper),
        fix=fix,
        related=(call_id,),
        from_turn=asked.turn,
    )


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        assert found.place
        open_failures = [(i, f) for i, f in population.unexplained(population.thread_of(found)) if not f.swallowed]
        causes = [i for i, f in open_failures if found.related[0] in f.call_ids]
        rejected = [
            (i, f)
            for i, f in open_failures
            if f.place.checkpoint_id >= found.place.checkpoint_id and _REJECTION.search(f.error)
        ]
        ending = "; hosted models reject such a history."
        if rejected:
            ending = f"; `{rejected[0][1].node}` then failed on that history."
        yield replace(
            found,
            severity="error" if rejected else "warning",
            summary=found.summary + ending,
            explains=(*causes, *(index for index, _ in rejected)),
            failed=rejected[0][1].place if rejected else None,
        )


CHECK = Check(
    name=NAME,
    priority=100,
    version=1,
    detects="A tool call has no result and the conversation went on, or a result has lost its call.",
    hurts="Hosted models reject such a history, so every later turn of the thread fails.",
    fix="Answer every call, also when the tool raises. The fix protects new threads; it does not heal a broken one.",
    example="@wrap_tool_call\ndef report_errors(request, handler):\n    try:\n        return handler(request)\n"
    "    except TimeoutError as error:\n"
    '        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")',
    observe=observe,
    judge=judge,
    repair=lambda fault: Keep(str(fault.key), may_trim=True),
)
