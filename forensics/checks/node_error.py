"""Any error that no other check explains."""

from collections.abc import Iterator

from forensics.core.model import Task
from forensics.core.values import is_conversation, leaves, message_text, messages_in, preview
from forensics.core.wording import names
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Proceed
from forensics.diagnosis.trial import Call, Outcome, Run, Trial, brief, gone, never_ran, present, still_raises, unknown

NAME = "node-error"
_BLANK_TEXTS = ("0", "0.0", "None", "null", "[]", "{}")  # a tool's result is always text


def error_type(error: str) -> str:
    return error.partition("(")[0].partition(":")[0].strip()[:60]


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for profile in population.with_failures:
        for index, failure in population.unexplained(profile):
            if failure.swallowed:
                continue  # the model was told, and the run went on
            later = " The thread went on with new input." if failure.place.turn < profile.latest.turn else ""
            outside = failure.symptom == "outside"
            yield Occurrence(
                check=NAME,
                severity="error",
                cause=error_type(failure.error),
                node=failure.actor,
                reader=failure.actor,
                thread_id=profile.thread_id,
                place=failure.place,
                failed=failure.place,
                explains=(index,),
                summary=f"`{failure.actor}` failed with {failure.brief}, and no retry recovered it.{later}",
                fix=f"Give `{failure.node}` a `RetryPolicy`, or handle the error."
                if outside
                else "Replay the thread to see the traceback, which the database does not store.",
            )


def is_gone(trial: Trial) -> Outcome:
    name, run = trial.fault.reader, trial.run
    calls = run.calls_of(name, trial.turn)
    if not calls and not run.has(str(name)):
        return _replaced(trial)
    last = next(reversed([call for call in calls if call.name == name] or calls), None)
    if last is None:
        return never_ran(name)
    saved = [task for checkpoint in run.new for task in checkpoint.writers if task.id == last.task_id]
    if last.failed:
        if not saved:
            return present(f"`{name}` raised {brief(last.error)}")
        return unknown(f"`{name}` still raises {brief(last.error)}, which is now handled", expectable=True)
    if not saved:
        return _without_its_step(trial, last)
    if doubt := _tools_still_fail(trial, last, saved[0]) or _only_hidden(trial, last):
        return doubt
    if not any(task.writes for task in saved):
        return unknown(f"`{name}` no longer raises, but it produced nothing", expectable=True)
    values = [write.value for task in saved for write in task.writes]
    values = [message_text(value[-1]) if is_conversation(value) else value for value in values]
    if all(not value or value in _BLANK_TEXTS for value in values) and not _was_given_a_blank(run, last):
        return unknown(f"`{name}` no longer raises, but it saved only {preview(values[0])}", expectable=True)
    unchecked = "" if trial.expected else "; add --expect to check that it is the right one"
    return gone(f"`{name}` ran without the error and saved a result{unchecked}")


def _replaced(trial: Trial) -> Outcome:
    """The fix renamed, split or removed the node, so whatever is new in that turn must do its work."""
    name, run = trial.fault.reader, trial.run
    known = {task.name for checkpoint in trial.recorded.current for task in checkpoint.tasks}
    known |= {code.name for code in trial.baseline.facts.code} if trial.baseline else set()
    new = [call for call in run.calls if call.turn == trial.turn and call.kind == "node" and call.name not in known]
    if raised := still_raises(new):
        return raised
    values = [
        w.value for call in new for c in run.saved_after(call.name, trial.turn) for t in c.writers for w in t.writes
    ]
    # Without the old code, a node that merely never ran in the recording would pass for a new one.
    if trial.baseline and any(values) and run.ran_to_the_end and not any(call.caught or call.cut_short for call in new):
        return gone(f"`{name}` has given way to {names(call.name for call in new)}, which ran and saved a result")
    return unknown(
        f"the graph has no `{name}` now, and nothing shows that its work is done", expectable=run.ran_to_the_end
    )


def _was_given_a_blank(run: Run, call: Call) -> bool:
    """Zero is a fair average of no items. From full input, it is more likely a default that hides the error."""
    state = run.state_of(call)
    given = [state.get(key) for key in call.asked]
    return not all(given) or any(not leaf for _, leaf in leaves(given))


def _without_its_step(trial: Trial, last: Call) -> Outcome:
    """When one of several calls failed, none has a recorded result, so we stop the step at those that are not live."""
    tools = [call for call in trial.run.calls if call.kind == "tool" and call.task_id == last.task_id]
    held_back = [call.name for call in tools if not call.live and call.cut_short]
    if held_back and last.kind == "tool" and not last.cut_short:
        answered = f"`{last.name}` answered the same call without an error, while {names(held_back)} did not run"
        return _only_hidden(trial, last) or gone(answered)
    if held_back and last.kind != "tool" and len({call.name for call in tools}) > 1:
        return unknown(
            f"the rows do not say which of {names(sorted(call.name for call in tools))} failed; to find out, give a "
            "baseline and name the one that you suspect with --live-tool, which really runs it"
        )
    return never_ran(trial.fault.reader)


def _only_hidden(trial: Trial, last: Call) -> Outcome | None:
    name = trial.fault.reader
    if last.caught:
        return unknown(f"{brief(last.caught[0])} is still raised inside `{name}`, and now caught", expectable=True)
    if missed := last.missed & {key for call in trial.old_calls_of(name, trial.turn) for key in call.missed}:
        return unknown(f"`{name}` no longer raises, but still runs without {names(sorted(missed))}", expectable=True)
    return None


def _tools_still_fail(trial: Trial, node: Call, task: Task) -> Outcome | None:
    """A tool node that ran several calls stores one error, and can now be hiding it or have lost the tool."""
    ran = [call for call in trial.run.calls if call.kind == "tool" and call.task_id == node.task_id]
    old = [call for call in trial.old_calls_of(trial.fault.reader, trial.turn) if call.kind == "tool"]
    results = [message for write in task.writes for message in messages_in(write.value)]
    failing = [
        *(call.name for call in ran if call.error),
        *(call.name for call in old if call.error and all(call.name != new.name for new in ran)),
        *(str(message.get("name")) for message in results if message.get("status") == "error"),
    ]
    if not failing:
        return None
    return unknown(f"{names(failing)} still gives no result; the error is only handled", expectable=True)


CHECK = Check(
    name=NAME,
    priority=900,
    version=1,
    detects="A node or tool raised, no retry recovered it, and no other check explains it.",
    hurts="The turn ended without an answer.",
    fix="Replay the thread for the traceback. For a service that fails now and then, add a retry policy.",
    example='builder.add_node("fetch", fetch, retry_policy=RetryPolicy(max_attempts=3))',
    judge=judge,
    repair=lambda fault: Proceed(fault.reader),
    gone=is_gone,
)
