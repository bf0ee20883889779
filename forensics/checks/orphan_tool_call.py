"""A tool call that has no result, in a conversation that went on."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from forensics.core.model import START, Checkpoint, Task, written
from forensics.core.values import as_list, as_message, is_conversation, messages_in, tool_calls
from forensics.diagnosis.check import Check, ThreadContext
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population

NAME = "orphan-tool-call"
_KEEP_PAIRS = "Trim a conversation at a human message, so that a tool call and its result stay together."
_REJECTION = re.compile(r"tool[ _-]?(call|use|result|message)|role \W*tool|INVALID_CHAT_HISTORY|\b400\b", re.IGNORECASE)


def broken_pairs(messages: list[Any], *, sent: bool = False) -> dict[str, tuple[str, str]]:
    """Return, for each broken call id, the tool's name and whether its `result` or its `call` is missing.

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
    ends = {checkpoint.namespace: checkpoint for checkpoint in thread.history.current if not checkpoint.problem}
    seen: set[str] = set()
    for end in sorted(ends.values(), key=lambda checkpoint: len(checkpoint.namespace)):
        for orphan in _orphans(end):
            if orphan.call_id not in seen:
                seen.add(orphan.call_id)
                if found := _occurrence(thread, end, orphan):
                    yield found


class _Orphan(NamedTuple):
    key: str
    call_id: str
    tool: str
    missing: str  # "call" or "result"


def _orphans(end: Checkpoint) -> Iterator[_Orphan]:
    for key, messages in end.values.items():
        if is_conversation(messages) and (broken := broken_pairs(messages, sent=_was_rejected(end))):
            # A subagent is handed the call that started it, and its result comes only when it returns.
            inherited = _call_ids(end.outer) if end.outer else set()
            yield from (_Orphan(key, call_id, *pair) for call_id, pair in broken.items() if call_id not in inherited)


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


def _answered_the_others(steps: list[Checkpoint], key: str, call_id: str) -> str | None:
    """Name the node that wrote results for other calls of the same message. The first step is where that is new."""
    batches = ({str(call.get("id")) for call in tool_calls(one)} for one in messages_in(steps[0].values[key]))
    batch = next((ids for ids in batches if call_id in ids), set())
    tasks = (task for checkpoint in steps[1:] for task in checkpoint.writers if task.name != START)
    return next((task.name for task in tasks if _answers_any(task, key, batch)), None)


def _answers_any(task: Task, key: str, call_ids: set[str]) -> bool:
    results = (as_message(item) for value in written([task], key) for item in as_list(value))
    return any(result and result.get("tool_call_id") in call_ids for result in results)


def _occurrence(thread: ThreadContext, end: Checkpoint, orphan: _Orphan) -> Occurrence | None:
    key, call_id = orphan.key, orphan.call_id
    line = [c for c in end.lineage() if is_conversation(c.values.get(key))]
    bad = next(c for c in line if call_id in broken_pairs(c.values[key], sent=_was_rejected(c)))
    asked = next((c for c in line if call_id in _call_ids(c)), None)
    if asked is None and key != "messages":
        return None  # a list that only ever collects results
    asked = asked or bad
    steps = line[line.index(asked) : line.index(bad) + 1] or [bad]
    how, fix, writer = _story(thread, steps, orphan)
    tool = orphan.tool
    return thread.occurrence(
        NAME,
        "warning",
        bad,
        how,
        key=key,
        node=tool,
        reader=tool,
        writer=writer,
        fix=fix,
        related=(call_id,),
        from_turn=asked.turn,
    )


def _story(thread: ThreadContext, steps: list[Checkpoint], orphan: _Orphan) -> tuple[str, str, str | None]:
    """Return what happened, the fix, and the node at fault. The steps lead from the call to the broken history."""
    key, call_id, tool, missing = orphan
    trimmer = next(iter(steps[-1].written_by(key)), None) if _lost_messages(steps[-1], key) else None
    if missing == "call":
        return f"A result of `{tool}` is in `{key}` without the call that asked for it", _KEEP_PAIRS, trimmer
    if trimmer:
        how = f"`{trimmer}` removed the result of a call to `{tool}` from `{key}`, and kept the call"
        return how, _KEEP_PAIRS, trimmer
    if error := _error_of(thread, call_id):
        how = f"`{tool}` failed with {error}, so its call in `{key}` has no result, and the conversation went on"
        return how, "Catch the tool's error and return a ToolMessage for it, for example in `wrap_tool_call`.", None
    if any(task.waiting for step in steps[:-1] for task in step.tasks):
        how = f"A new message arrived while a call to `{tool}` was waiting for approval, so it has no result in `{key}`"
        return (
            how,
            "Answer the interrupt with `Command(resume=...)`, or close the open call before adding a message.",
            None,
        )
    how = f"A call to `{tool}` has no result in `{key}`, and the conversation went on"
    if skipper := _answered_the_others(steps, key, call_id):
        how = f"`{skipper}` answered only some of the model's calls, so a call to `{tool}` has no result in `{key}`"
    return how, "Answer every tool call with a ToolMessage, even when the tool fails or is skipped.", skipper


def _error_of(thread: ThreadContext, call_id: str) -> str | None:
    raised = (failure for failure in thread.failures if call_id in failure.call_ids and not failure.swallowed)
    return next((failure.brief for failure in raised if not _is_rejection(failure.node, failure.error)), None)


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for found in observed:
        raised = {n: f for n, f in population.unexplained(population.thread_of(found)) if not f.swallowed}
        yield _with_failures(found, raised)


def _with_failures(found: Occurrence, failures: dict[int, Failure]) -> Occurrence:
    """Add the tool's own error, and the later ones in which a model rejected the history."""
    assert found.place
    causes = [n for n, failure in failures.items() if found.related[0] in failure.call_ids]
    later = {n: failure for n, failure in failures.items() if failure.place.checkpoint_id >= found.place.checkpoint_id}
    rejected = [n for n, failure in later.items() if _REJECTION.search(failure.error)]
    found = replace(found, explains=(*causes, *rejected))
    if not rejected:
        return replace(found, summary=f"{found.summary}; hosted models reject such a history.")
    first = failures[rejected[0]]
    summary = f"{found.summary}; `{first.node}` then failed on that history."
    return replace(found, severity="error", summary=summary, failed=first.place)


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
)
