"""Any error that no other check explains."""

from collections.abc import Iterator

from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.repair import Proceed
from forensics.diagnosis.symptoms import error_type

NAME = "node-error"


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
)
