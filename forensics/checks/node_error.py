"""Any error that no other check explains."""

from collections.abc import Iterator

from forensics.checks.check import Check
from forensics.checks.evidence import Evidence
from forensics.checks.finding import Occurrence
from forensics.checks.trial import Outcome, Trial, gone, never_ran, present, unknown

NAME = "node-error"


def error_type(error: str) -> str:
    return error.partition("(")[0].partition(":")[0].strip()[:60]


def judge(evidence: Evidence, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for profile in evidence.profiles.values():
        for index, failure in evidence.unexplained(profile):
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
    name = trial.fault.reader
    calls = trial.run.calls_of(name, trial.turn)
    after = trial.run.saved_after(name, trial.turn)
    last = [call for call in calls if call.name == name][-1:] or calls[-1:]
    if last and last[0].error and not last[0].cut_short:
        if not after:
            return present(f"`{name}` raised {last[0].error}")
        return unknown(f"`{name}` still raises {last[0].error}, which is now handled", expectable=True)
    if not after or not last:
        return never_ran(name)
    if last[0].caught:
        return unknown(f"{last[0].caught[0]} is still raised inside `{name}`, and now caught", expectable=True)
    if not any(task.writes or task.goto for checkpoint in after for task in checkpoint.writers):
        return unknown(f"`{name}` no longer raises, but it produced nothing", expectable=True)
    if trial.expected or trial.baseline is None or len(calls) > 1:
        return gone(f"`{name}` ran on the same input, and its result was saved")
    return gone(f"`{name}` ran on the same input, and its result was saved; add --expect to check that result too")


CHECK = Check(
    name=NAME,
    detects="A node or tool raised, no retry recovered it, and no other check explains it.",
    hurts="The turn ended without an answer.",
    fix="Replay the thread for the traceback. For a service that fails now and then, add a retry policy.",
    example='builder.add_node("fetch", fetch, retry_policy=RetryPolicy(max_attempts=3))',
    judge=judge,
    gone=is_gone,
)
