"""How far a run can be trusted: whether the old code matched the recording, and whether the new code really ran."""

import re
from typing import Any, Literal

from forensics.core.model import START
from forensics.core.wording import names
from forensics.diagnosis.repair import Deliver
from forensics.diagnosis.symptoms import error_type
from forensics.privacy.names import MASK_START
from forensics.replay.run import Run, brief
from forensics.runner.child.protocol import TurnResult
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import contrast, narrow
from forensics.verdict.forms import ABSENT, same_but_for_ids
from forensics.verdict.outcome import Outcome, unknown
from forensics.verdict.stops import reply_cure

_MASK = re.compile(rf"{re.escape(MASK_START)}[^\]]*\]")


def unfaithful(c: Comparison) -> Outcome | None:
    """The first place where the old code does not do what the recording shows."""
    if c.before is None:
        return None
    failed = foreign_error(c, c.before)
    # A later turn may have been run by code that was already fixed.
    if failed and (c.turn is None or failed.turn <= c.turn):
        reason = f"the run raised {brief(failed.error)}, which the recording does not show"
        return missing_setup(c, c.before) or unknown(reason)
    stores_edges = any(step.task.goto for step in c.recorded_steps.values())  # old formats do not
    for step in c.steps(c.before).values():
        twin = c.recorded_steps.get(step.run.label)
        if twin is None or not _must_match(c, step, twin):
            continue
        then, now = ({**c.writes(one), "route": c.route(one) if stores_edges else []} for one in (twin, step))
        for key in {**then, **now}:
            if not _is_as_recorded(then.get(key, ABSENT), now.get(key, ABSENT)):
                path, old, new = next(narrow(key, then.get(key, ABSENT), now.get(key, ABSENT), into_dicts=True))
                old, new = contrast(c.mask(old), c.mask(new))
                reason = f"`{step.run.node}` gives {new} for `{path}`, and the recording has {old}"
                return unknown(f"{reason}. {_why_unfaithful(c.before, step)}")
    return None


def _is_as_recorded(recorded: Any, made: Any) -> bool:
    """A packet holds a mask where the code makes a secret."""
    first, *rest = _MASK.split(str(recorded))
    if not rest:
        return same_but_for_ids(recorded, made)
    text, place = str(made), 0
    for part in (first, *rest):
        if (found := text.find(part, place)) < 0:
            return False
        place = found + len(part)
    return True


def _must_match(c: Comparison, step: Step, twin: Step) -> bool:
    """Up to the fault all must, and past it whatever the new code is compared with."""
    is_comparable = twin.task.finished and step.task.finished and not step.run.differs
    may_vary = step.run.volatile or any(prompt.reply == "given" for prompt in step.prompts)
    if not is_comparable or may_vary or c.inside(c.before, step):  # a subgraph is judged by the tasks inside it
        return False
    place = (c.fault.failed or c.fault.place) if c.fault else None
    new = c.steps(c.after).get(step.run.label)
    is_past = place is not None and twin.checkpoint is not None and twin.checkpoint.id > place.checkpoint_id
    is_compared = new is not None and new.run.changed and new.run.node != START and c.writes(new) != c.writes(twin)
    return not is_past or is_compared


def _why_unfaithful(run: Run, step: Step) -> str:
    if any(prompt.reply == "inferred" for prompt in step.prompts):
        return f"Its model's reply was never stored. {reply_cure(step.run.node)}"
    if any(stop.kind == "store" and any(call.name == stop.subject for call in step.calls) for stop in run.stops):
        return "It found nothing in the store, which starts empty. Fill it with --store"
    return "Is the baseline the code that ran?"


def wrong_reply(c: Comparison, run: Run, kind: Literal["inferred", "given"] = "inferred") -> Outcome | None:
    """A reply that was not recorded took a task off its recorded course, so what follows is not this thread."""
    for step in c.steps(run).values():
        twin, node = c.recorded_steps.get(step.run.label), step.run.node
        used = any(prompt.reply == kind for prompt in step.prompts)
        if used and twin and twin.task.finished and step.run.how == "live" and not step.run.differs:
            if not same_but_for_ids((c.writes(twin), c.route(twin)), (c.writes(step), c.route(step))):
                if kind == "given":
                    return unknown(f"the reply that `{node}` was given is not the one that this thread got")
                return unknown(f"`{node}` ran on a guessed reply, and did not do as recorded. {reply_cure(node)}")
    return None


def foreign_error(c: Comparison, run: Run) -> TurnResult | None:
    """A turn of this run that ended in an error which the recording does not show."""
    known = {(one.turn, error_type(task.error)) for one in c.recorded.current for task in one.tasks if task.error}
    # What LangGraph raises between steps leaves no row, only a turn that did not finish.
    unfinished = {turn for turn, end in c.turn_ends(None).items() if end.status == "unfinished"}
    old = {(one.turn, error_type(one.error or "")) for one in c.before.turns} if c.before else None
    for turn in (turn for turn in run.turns if turn.error):
        kind = turn.turn, error_type(str(turn.error))
        if run is c.before:
            may_be_recorded = True
        elif old is None:
            may_be_recorded = not any(step.task.error == turn.error for step in c.steps(run).values())
        else:
            may_be_recorded = kind in old
        if kind not in known and not (turn.turn in unfinished and may_be_recorded):
            return turn
    return None


def missing_setup(c: Comparison, run: Run) -> Outcome | None:
    """An error that is the replay's own doing says nothing about the code."""
    recorded = {task.error for checkpoint in c.recorded.current for task in checkpoint.tasks}
    for step in c.steps(run).values():
        for call in (call for call in step.calls if call.failed):
            error, raised = str(call.error), f"`{call.name}` raised {brief(call.error)}"
            names_context = any("context" in unit.words for unit in run.manifest.units if unit.name == call.name)
            if "NoneType" in error and names_context and c.context is None and not call.lacks_runtime:
                return unknown(f"`{call.name}` needs `context`, which is never stored. Pass it with --context")
            if error in recorded:
                continue
            if run.unbuilt and error_type(error) in ("AttributeError", "TypeError"):
                return unknown(
                    f"{raised}, perhaps because it got {names(run.unbuilt)} as plain data. "
                    "A replay builds only the models, dataclasses and enums that your code imports by name"
                )
            if any(stop.kind == "store" and stop.subject == call.name for stop in run.stops):
                return unknown(f"{raised} on an empty store. Fill it with --store")
            if any(prompt.reply == "inferred" for prompt in step.prompts):
                return unknown(f"{raised} on a guessed reply. {reply_cure(step.run.node)}")
    return None


def stale_steps(c: Comparison) -> list[Step]:
    """The tasks that were carried on by a reply or a result which was recorded for other input."""
    return [pair.after for pair in c.pairs if pair.after and _is_stale(c, pair.after, pair.before)]


def _is_stale(c: Comparison, new: Step, old: Step | None) -> bool:
    served = [prompt.request for prompt in new.prompts if prompt.reply in ("recorded", "inferred")]
    if new.run.how == "stale" or not served:
        return new.run.how == "stale"
    if c.before is None or old is None or not old.prompts:
        return not {"messages", "__send__"}.isdisjoint(new.run.differs)
    return not all(any(same_but_for_ids(request, one.request) for one in old.prompts) for request in served)


def unexercised(c: Comparison) -> Outcome | None:
    """Changed code that this run needed, and could not show."""
    changes, run = c.changes, c.after
    edited = [changes.units[name] for name in changes.changed | changes.rewired if changes.units[name].name != START]
    edited += [changes.units[name] for name in changes.rewired if changes.units[name].name == START]
    for step in c.steps(run).values():
        node, twin = step.run.node, c.recorded_steps.get(step.run.label)
        own = [one.id for one in edited if one.id == step.run.unit or any(k.name == one.name for k in step.calls)]
        guessed = [prompt for prompt in step.prompts if prompt.reply == "inferred" and step.task.finished]
        # A router is given the state, and not its node's reply.
        handlers = own if any(prompt.in_router for prompt in guessed) else changes.changed.intersection(own)
        if guessed and any(map(changes.handles_replies_otherwise, handlers)):
            reason = f"the code that handles the model's reply in `{node}` changed, and that reply was never stored"
            return unknown(f"{reason}. {reply_cure(node)}")
        is_open = c.before is None and step.is_part_of(c.nodes) and not isinstance(c.repair, Deliver)
        if is_open and twin and any(prompt.guess for prompt in step.prompts) and c.writes(step) != c.writes(twin):
            reason = f"`{node}` got a guessed reply, which may be why it writes otherwise"
            return unknown(f"{reason}. Give the old code with --baseline. Or: {reply_cure(node)}")
        if step.run.how == "served" and step.run.unit in changes.changed and step.is_part_of(c.nodes):
            return unknown(f"`{node}` was served, so its changed code did not run. Leave out --serve {node}")
        was_stopped = step.run.stop and not c.inside(run, step) and any(k.cut_short and k.live for k in step.calls)
        if own and was_stopped and twin and (twin.task.finished or any(changes.unrun(u, run.lines) for u in own)):
            return unknown(f"`{node}` changed, and was stopped before it was done")
    stopped = {stop.turn: stop.kind for stop in run.stops if stop.kind not in ("store", "end")}
    # A question is a proper end of a turn, so code that has already run in full need not run again after it.
    shown = {unit.name for unit in edited if unit.name in run.live_names and not changes.unrun(unit.id, run.lines)}
    skipped = [
        pair.node
        for pair in c.pairs
        if pair.after is None
        and pair.turn in stopped
        and (stopped[pair.turn] != "unanswered" or pair.node not in shown)
    ]
    if missed := [node for node in skipped if any(unit.name == node != START for unit in edited)]:
        return unknown(f"the run never got to {names(missed)}, which changed")
    return None


def supplied_too_late(c: Comparison) -> Outcome | None:
    """A value typed in past the code that should have set it proves nothing about that code."""
    keys = c.keys & c.supplied.keys()
    if not (keys and c.fault):
        return None
    culprits = [c.fault.writer] if c.fault.writer not in (None, START) else []
    if any(task.name != START and task.finished for one in c.line[0].lineage()[:-1] for task in one.tasks):
        culprits += [u.name for u in c.changes.new.units if u.name != c.fault.reader and keys & set(u.stores)]
    if not culprits:
        return None
    reason = f"--input supplies {names(keys)}, which proves nothing about `{culprits[0]}`, which should set it"
    return unknown(f"{reason}. Replay from where the fault began, with no --input")
