"""How far a run can be trusted: whether the old code matched the recording, and what the new code never showed."""

from pathlib import Path

from forensics.core.model import START
from forensics.core.wording import names
from forensics.diagnosis.symptoms import error_type
from forensics.replay.run import Run, brief
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import narrow
from forensics.verdict.forms import ABSENT, same_but_for_ids
from forensics.verdict.outcome import Outcome, unknown
from forensics.verdict.stops import describe_stop, reply_cure


def unfaithful(c: Comparison) -> Outcome | None:
    """The first place, up to the fault, where the old code does not do what the recording shows."""
    if c.before is None:
        return None
    if error := foreign_error(c, c.before):
        return missing_setup(c, c.before) or unknown(
            f"the run raised {brief(error)}, which the recording does not show"
        )
    place = (c.fault.failed or c.fault.place) if c.fault and not c.is_healthy else None
    for label, step in c.steps(c.before).items():
        twin = c.recorded_steps.get(label)
        if not (twin and twin.checkpoint and twin.task.finished and step.task.finished) or step.run.differs:
            continue
        is_past = place is not None and twin.checkpoint.id > place.checkpoint_id and not step.run.changed
        if (
            step.run.volatile
            or any(prompt.reply == "given" for prompt in step.prompts)
            or (is_past and not _ran_changed(c, label))
        ):
            continue
        then, now = ({**c.writes(one), "route": c.route(one)} for one in (twin, step))
        for key in {**then, **now}:
            if not same_but_for_ids(then.get(key, ABSENT), now.get(key, ABSENT)) and not _is_incidental(c, step, key):
                path, old, new = next(narrow(key, then.get(key, ABSENT), now.get(key, ABSENT), into_dicts=True))
                reason = f"`{step.run.node}` gives {c.quoted(new)} for `{path}`, and the recording has {c.quoted(old)}"
                return unknown(reason + _why_unfaithful(c.before, step))
    return None


def _ran_changed(c: Comparison, label: str) -> bool:
    step = c.steps(c.after).get(label)
    return step is not None and step.run.changed and step.run.node != START


def _is_incidental(c: Comparison, step: Step, key: str) -> bool:
    """The output of a subgraph is judged by the tasks inside it. Old formats do not store plain edges."""
    if key == "route":
        return not c.recorded_steps[step.run.label].task.goto and not any(
            t.task.goto for t in c.recorded_steps.values()
        )
    return bool(c.inside(c.before, step))


def _why_unfaithful(run: Run, step: Step) -> str:
    if any(prompt.reply == "inferred" for prompt in step.prompts):
        return f". Its model's reply was never stored. {reply_cure(step.run.node)}".rstrip(".")
    if any(stop.kind == "store" and stop.subject in {call.name for call in step.calls} for stop in run.stops):
        return ". It found nothing in the store, which starts empty. Fill that with --store"
    return ". Is the baseline the code that ran?"


def foreign_error(c: Comparison, run: Run) -> str | None:
    """An error that ended a turn of this run, and that the recording does not show."""
    known = {(one.turn, error_type(task.error)) for one in c.recorded.current for task in one.tasks if task.error}
    # What LangGraph raises between steps leaves no row, only a turn that did not finish.
    unexplained = {turn for turn, end in c.turn_ends(None).items() if end.status == "unfinished"}
    for turn in run.turns:
        if turn.error and (turn.turn, error_type(turn.error)) not in known:
            is_a_tasks = any(step.task.error == turn.error for step in c.steps(run).values())
            in_old = c.before is not None and any(
                error_type(t.error or "") == error_type(turn.error) for t in c.before.turns
            )
            if turn.turn not in unexplained or (run is c.after and (is_a_tasks or c.before is not None) and not in_old):
                return turn.error
    return None


def missing_setup(c: Comparison, run: Run) -> Outcome | None:
    """An error that is the replay's own doing says nothing about the code."""
    recorded = {task.error for checkpoint in c.recorded.current for task in checkpoint.tasks}
    for step in c.steps(run).values():
        for call in (call for call in step.calls if call.failed):
            error, is_new = str(call.error), call.error not in recorded
            words = {word for unit in run.manifest.units if unit.name == call.name for word in unit.words}
            if "NoneType" in error and "context" in words and c.context is None and not call.lacks_runtime:
                return unknown(f"`{call.name}` needs `context`, which is never stored. Pass it with --context")
            if is_new and run.unbuilt and error_type(error) in ("AttributeError", "TypeError"):
                return unknown(
                    f"`{call.name}` raised {brief(error)}, perhaps because it got {names(run.unbuilt)} as plain data. "
                    "A replay builds only the models, dataclasses and enums that your code imports by name"
                )
            if is_new and any(stop.kind == "store" and stop.subject == call.name for stop in run.stops):
                return unknown(f"`{call.name}` raised {brief(error)} on an empty store. Fill it with --store")
            if is_new and any(prompt.reply == "inferred" for prompt in step.prompts):
                return unknown(
                    f"`{call.name}` raised {brief(error)} on a guessed reply. {reply_cure(step.run.node)}".rstrip(".")
                )
    return None


def stale_steps(c: Comparison) -> list[Step]:
    """The tasks that were carried on by a reply or a result which was recorded for other input."""
    stale = []
    for pair in (pair for pair in c.pairs if pair.after):
        new, old = pair.either, pair.before
        asked = [prompt.request for prompt in old.prompts] if old and c.before and old.run.how == "live" else None
        served = [prompt for prompt in new.prompts if prompt.reply in ("recorded", "inferred")]
        if asked is None:
            is_stale = bool(served) and any(key in ("messages", "__send__") for key in new.run.differs)
        else:
            is_stale = any(not any(same_but_for_ids(prompt.request, one) for one in asked) for prompt in served)
        if new.run.how == "stale" or is_stale:
            stale.append(new)
    return stale


def unexercised(c: Comparison) -> Outcome | None:
    """Changed code that this run needed, and could not show."""
    changes, run = c.changes, c.after
    for step in c.steps(run).values():
        unit, node = step.run.unit, step.run.node
        is_changed = (step.run.changed and node != START) or unit in changes.rewired
        units = [
            one.id for one in changes.new.units if one.id == unit or any(call.name == one.name for call in step.calls)
        ]
        handles_it = any(
            changes.handles_replies_otherwise(one) for one in units if one in changes.changed | changes.rewired
        )
        if is_changed and handles_it and any(prompt.reply == "inferred" for prompt in step.prompts):
            reason = f"the code that handles the model's reply in `{node}` changed, and that reply was never stored"
            return unknown(f"{reason}. {reply_cure(node)}".rstrip("."))
        if step.run.how == "served" and unit in changes.changed and step.is_part_of(c.nodes):
            return unknown(f"`{node}` was served, so its changed code did not run. Leave out --serve {node}")
        stop, twin = step.run.stop, c.recorded_steps.get(step.run.label)
        if is_changed and stop and any(call.cut_short and call.live for call in step.calls):
            is_unrun = any(changes.unrun(one, set(run.lines)) for one in units)
            is_own = not c.inside(run, step)
            if is_own and twin and (is_unrun or twin.task.finished):
                return unknown(f"`{node}` changed, and was stopped before it was done")
    if stop := next((stop for stop in run.stops if stop.kind not in ("store", "end")), None):
        changed = {unit.name for unit in changes.new.units if unit.id in changes.changed | changes.rewired} - {START}
        skipped = [
            pair.node for pair in c.pairs if pair.after is None and pair.turn == stop.turn and pair.node in changed
        ]
        if skipped:
            return unknown(f"the run never got to {names(skipped)}, which changed")
    return None


def supplied_too_late(c: Comparison) -> Outcome | None:
    """A value typed in past the code that lost it proves nothing about that code."""
    keys = c.keys & c.supplied.keys()
    if not (keys and c.fault):
        return None
    skipped = [
        one for one in c.line[0].lineage()[:-1] if any(task.name != START and task.finished for task in one.tasks)
    ]
    ran = {task.name for one in skipped for task in one.tasks}
    mention = [u.name for u in c.changes.new.units if keys & set(u.words) and u.name != c.fault.reader]
    makers = [
        name
        for name in mention
        if skipped and (name in ran or any(u.kind == "tool" and u.name == name for u in c.changes.new.units))
    ]
    makers = [
        name
        for name in makers
        if any(
            u.name == name
            and (u.reads is None or not keys <= set(u.needs) or "Command" in u.words or c.fault.cause != "invocation")
            for u in c.changes.new.units
        )
    ]
    culprit = c.fault.writer if c.fault.writer not in (None, START) else next(iter(makers), None)
    if culprit is None:
        return None
    return unknown(
        f"--input supplies {names(keys)}, which proves nothing about `{culprit}`, the code that should set it"
    )


def not_tested(c: Comparison, changed_files: dict[str, str]) -> list[str]:
    """Whole sentences."""
    changes, run, said = c.changes, c.after, []
    steps = list(c.steps(run).values())
    ran = {call.name for call in run.calls if call.live} | {s.run.node for s in steps if s.run.router == "live"}
    lines: dict[str, set[int]] = {}
    for unit in (changes.units[name] for name in sorted(changes.changed | changes.rewired)):
        if unit.name not in ran and unit.name != START:
            said.append(f"`{unit.name}` changed, and never ran.")
        elif unit.name != START:
            for statement in changes.unrun(unit.id, set(run.lines)):
                lines.setdefault(Path(statement.file).name, set()).add(statement.line)
    for file, numbers in lines.items():
        listed = ", ".join(map(str, sorted(numbers)[:12]))
        said.append(f"{file} changed at line{'s' * (len(numbers) > 1)} {listed}, which never ran.")
    active = [unit for unit in changes.new.units if unit.name in ran and unit.id in changes.changed | changes.rewired]
    used = {str(Path(file).resolve()) for file in (changes.new.file, *(file for unit in active for file in unit.files))}
    if unused := [name for path, name in changed_files.items() if path not in used]:
        said.append(f"No code that ran is known to use the change to {names(unused, 8)}.")
    stale = stale_steps(c)
    if asked := [step.run.node for step in stale if step.prompts and step.run.how != "stale"]:
        said.append(f"The request to the model changed in {names(asked)}. It got its old reply, to carry the run on.")
    if reached := [step for step in stale if step.run.how == "stale"]:
        said.append(
            f"{names(s.run.node for s in reached)} got other input and kept its old output, "
            f"since it needs {reached[0].run.outside}."
        )
    if assumed := [step.run.node for step in steps if step.run.how == "assumed"]:
        said.append(f"{names(assumed)} reached outside, and is assumed to be unchanged.")
    for stop in (stop for stop in run.stops if stop.kind != "store"):
        said.append(f"Nothing ran past the point where {describe_stop(stop)}.")
    return list(dict.fromkeys(said))
