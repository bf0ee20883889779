"""What a run of the old code shows that the rows leave out. Each lesson is a part of the policy for later runs."""

from collections.abc import Callable
from typing import Any

from forensics.core.values import scalars
from forensics.diagnosis.symptoms import error_type
from forensics.replay.run import Run
from forensics.runner.child.protocol import Blob, Policy
from forensics.verdict.differences import find_differences
from forensics.verdict.forms import ABSENT, fits_recording
from forensics.verdict.trace import Step, Trace

# Code raises these over a reply that it did not expect. No model's client does.
_ABOUT_A_REPLY = {"KeyError", "IndexError", "TypeError", "AttributeError", "AssertionError", "ZeroDivisionError"}
_ABOUT_A_REPLY |= {"ValidationError", "JSONDecodeError", "OutputParserException"}

ANOTHER_RELEASE = "the release that wrote the thread"


def learn(recorded: Trace, run: Trace, policy: Policy, again: Callable[[], Trace]) -> dict[str, Any]:
    """The parts of the policy to change. `again` makes another run."""
    pairs = [(recorded.steps[label], step) for label, step in run.steps.items() if label in recorded.steps]
    learnt = _model_errors(pairs, policy) or _texts(pairs, policy)
    return learnt or _outside(pairs, policy, again) or _inner_guesses(pairs, run, policy)


def _model_errors(pairs: list[tuple[Step, Step]], policy: Policy) -> dict[str, Any]:
    """A failed task was given a made-up reply. If it then did not fail as recorded, the error was the model's."""
    missed = {
        step.run.label: step
        for twin, step in pairs
        if step.run.label in policy["invented"] and step.prompts and not _fails_as_recorded(twin, step)
    }
    if not missed:
        return {}
    blamed = [
        twin.run.label
        for twin, step in pairs
        if step.run.label in missed and error_type(twin.error or "") not in _ABOUT_A_REPLY and _may_blame(step, policy)
    ]
    invented = [label for label in policy["invented"] if label not in missed]
    return {"invented": invented, "model_errors": [*policy["model_errors"], *blamed]}


def _fails_as_recorded(twin: Step, step: Step) -> bool:
    """One that was stopped at a connection may have been about to."""
    is_blocked = step.run.stop is not None and step.run.stop.kind == "blocked"
    is_own = step.run.how == "live" and error_type(step.error or "") == error_type(twin.error or "")
    return is_own or is_blocked or step.run.outside.startswith("a connection")


def _may_blame(step: Step, policy: Policy) -> bool:
    """With no baseline there is no old request to compare with, so the input must be the recorded one."""
    return policy["has_baseline"] or not (step.run.differs or step.run.node in policy["asked_nodes"])


def _texts(pairs: list[tuple[Step, Step]], policy: Policy) -> dict[str, Any]:
    """A written text was taken for a model's reply. If the old code wraps it in more words, the reply lacked them."""
    if policy["texts"] or not policy["has_baseline"]:
        return {}
    guesses = ((step, prompt.guess) for _, step in pairs for prompt in step.prompts if prompt.guess)
    found = {step.run.label: bare for step, guess in guesses if (bare := _unwrapped(guess, step))}
    return {"texts": found} if found else {}


def _unwrapped(guess: str, step: Step) -> str | None:
    for text in scalars(list(_writes(step).values())):
        if isinstance(text, str) and guess in text and text != guess:
            head, _, tail = text.partition(guess)
            if guess.startswith(head) and guess.endswith(tail):
                return guess[len(head) : len(guess) - len(tail)]
    return None


def _outside(pairs: list[tuple[Step, Step]], policy: Policy, again: Callable[[], Trace]) -> dict[str, Any]:
    """Code that seems unchanged, and that on its recorded input raises or writes something else in each run."""
    excluded = {*policy["named"], *policy["outside"], *policy["asked_nodes"]}
    departed = [step for twin, step in pairs if step.actor not in excluded and _departs(twin, step, policy)]
    found = {}
    if policy["has_baseline"]:
        raised = (step for step in departed if step.error)
        found = {step.actor: f"more than a replay has (it raises {error_type(str(step.error))})" for step in raised}
    if departed and not found:
        second = again().steps
        varying = (step for step in departed if _writes(second.get(step.run.label, step)) != _writes(step))
        found = {step.actor: "a source of values that vary" for step in varying}
    return {"outside": {**policy["outside"], **found}} if found else {}


def _inner_guesses(pairs: list[tuple[Step, Step]], run: Trace, policy: Policy) -> dict[str, Any]:
    """Serve a node that seems unchanged, and departs after a guessed reply in a library's graph that saved nothing."""
    found = {}
    for twin, step in pairs if policy["has_baseline"] else ():
        if step.actor not in (*policy["named"], *policy["asked_nodes"]) and _departs(twin, step, policy):
            inner = [one for one in run.steps.values() if one.run.outer == step.run.label]
            is_a_librarys = not any(one.run.is_recorded or one.run.unit for one in inner)
            if is_a_librarys and any(one.got_reply("inferred") for one in inner):
                found[step.actor] = "a model whose reply was not stored"
    return _served(found, policy)


def of_another_release(recorded: Trace, old: Trace, new: Trace, policy: Policy) -> dict[str, Any]:
    """Serve the nodes on which both versions agree, and the recording does not: another release ran them."""
    pairs = [(recorded.steps[label], step) for label, step in old.steps.items() if label in recorded.steps]
    # To serve the task that ran a subgraph would hide the changed code inside it.
    hosts = {step.actor for twin, step in pairs if twin.run.label in recorded.hosts}
    departed = {step.actor for twin, step in pairs if _departs(twin, step, policy)} - hosts
    differing = {one.node for one in find_differences(old, new)}
    found = dict.fromkeys(sorted(departed - differing - {*policy["outside"]}), ANOTHER_RELEASE)
    return _served(found, policy)


def _served(needs: dict[str, str], policy: Policy) -> dict[str, Any]:
    if not needs:
        return {}
    return {"outside": {**policy["outside"], **needs}, "served_nodes": [*policy["served_nodes"], *needs]}


def _departs(twin: Step, step: Step, policy: Policy) -> bool:
    is_tried = step.run.how == "live" and step.run.unit not in policy["compared"]
    if not (is_tried and twin.finished) or step.run.differs or step.run.stop:
        return False
    return bool(step.error) or not fits_recording(_writes(twin), _writes(step))


def _writes(step: Step) -> dict[str, Any]:
    return {key: value for (kind, key), value in step.facts.items() if kind == "write"}


def signatures(run: Run) -> dict[str, str]:
    """The rows of a `@task` hold neither its name nor its arguments."""
    return {task.label: task.signature for task in run.task_runs if task.signature and task.is_recorded}


def live_replies(run: Run) -> dict[str, list[Blob]]:
    labels = {task.task_id: task.label for task in run.task_runs}
    found: dict[str, list[Blob]] = {}
    for prompt in run.prompts:
        if prompt.live_reply:
            found.setdefault(labels[prompt.task_id], []).append(prompt.live_reply)
    return found


def asks_the_same(old: Step | None, new: Step | None) -> bool:
    """A task that no longer gets to its model has nothing to be refused."""
    then, now = (step.facts.get(("request", "1"), ABSENT) if step else ABSENT for step in (old, new))
    return now is ABSENT or then is now


def to_mirror(before: Run, after: Run, old: Policy, new: Policy) -> tuple[dict[str, Any], dict[str, Any]]:
    """What must run on both sides, since it really ran on one. Return the lessons for the old code and for the new."""
    if more := _served_only_in_the_old(before, after, old):
        return more, {}
    tools = _tried_on_one_side(before, after) if before.file_writes != after.file_writes else set()
    return _with_tools(old, tools), _with_tools(new, tools)


def _with_tools(policy: Policy, tools: set[str]) -> dict[str, Any]:
    return {} if tools <= {*policy["tools"]} else {"tools": sorted({*policy["tools"], *tools})}


def _served_only_in_the_old(before: Run, after: Run, policy: Policy) -> dict[str, Any]:
    served = {task.label for task in before.task_runs if task.how != "live" or task.router == "served"}
    labels = {task.task_id: task.label for task in (*before.task_runs, *after.task_runs)}
    served_calls = {(labels[call.task_id], call.name) for call in before.calls if call.is_served}
    ran = {(labels[call.task_id], call.name) for call in after.calls if not (call.is_served or call.cut_short)}
    both = [(label, name) for label, name in sorted(ran & served_calls)]
    tasks = {label for label, _ in both} | {task.label for task in after.task_runs if task.changed} & served
    if tasks <= set(policy["compared"]):
        return {}
    tools = {call.name for call in after.calls if call.kind == "tool"} & {name for _, name in both}
    return {"compared": [*policy["compared"], *sorted(tasks)], **_with_tools(policy, tools)}


def _tried_on_one_side(before: Run, after: Run) -> set[str]:
    """The tools that only one run tried. A try writes its files, even if the recorded result then stands in."""

    def tried(run: Run) -> dict[tuple[str, str], bool]:
        labels = {task.task_id: task.label for task in run.task_runs}
        return {(labels[call.task_id], call.name): call.live for call in run.calls if call.kind == "tool"}

    old, new = tried(before), tried(after)
    return {name for label, name in old.keys() & new.keys() if old[label, name] != new[label, name]}
