"""What the new run shows that the old one did not: a new error, or a new finding."""

from forensics.core.values import Message, as_list
from forensics.core.wording import names
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.symptoms import error_type
from forensics.replay.run import Run, brief
from forensics.verdict import evidence
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found
from forensics.verdict.forms import ABSENT
from forensics.verdict.outcome import Outcome, present, unknown
from forensics.verdict.stops import reply_cure


def new_error(c: Comparison, found: list[Found]) -> Outcome | None:
    run, old_turns = c.after, c.before.turns if c.before else ()
    if failed := evidence.foreign_error(c, run):
        error = str(failed.error)
        if any(one.turn == failed.turn and error_type(one.error or "") == error_type(error) for one in old_turns):
            return unknown(f"both runs raise {brief(error)}, which the recording does not show")
        return unless_stale(c, run, present(f"turn {failed.turn} now raises {brief(error)}"))
    if c.fault and c.fault.failed and (again := next((one.error for one in run.turns if one.turn == c.turn), None)):
        return present(f"turn {c.turn} raises {brief(again)}")
    old_stops = {(stop.kind, stop.turn) for stop in (c.before.stops if c.before and c.is_healthy else ())}
    for stop in (stop for stop in run.stops if (stop.kind, stop.turn) not in old_stops):
        if stop.kind == "save":
            return present(f"`{stop.subject}` cannot be saved: {stop.detail}")
        if stop.kind == "limit" and not c.options.max_steps:
            return unless_stale(c, run, present(f"turn {stop.turn} ran past {stop.subject} without finishing"))
    # One that middleware turned into a message, from a tool that worked before.
    for one in found:
        if one.kind == "error" and one.before is ABSENT and one.pair and (old := one.pair.before) and old.task.finished:
            said = (item for write in c.writes(old).values() for item in as_list(write) if isinstance(item, Message))
            if not any(message.get("status") == "error" for message in said):
                return unless_stale(c, run, present(f"`{one.pair.actor}` now fails with {one.after}"))
    return None


def new_finding(c: Comparison) -> Outcome | None:
    """A fault that takes the place of the old one is no fix. Errors, and the fault itself, are judged elsewhere."""
    old = (*c.known, *(c.before.observed if c.before else ()))
    known = {(one.check, one.key) for one in old if one.severity != "note"}
    known |= {(c.fault.check, key) for key in c.keys} if c.fault and not c.is_healthy else set()
    for new in c.after.observed:
        if new.severity != "note" and (new.check, new.key) not in known and not (new.failed or is_ours(c.after, new)):
            reason = f"there is a new `{new.check}` finding: {new.summary.rstrip('.')}"
            return unless_stale(c, c.after, present(reason))
    return None


def is_ours(run: Run, found: Occurrence) -> bool:
    """A turn that the replay cut short looks like one that died, and leaves its tool calls open."""
    turns = [stop.turn for stop in run.stops if stop.kind in ("end", "model", "tool", "blocked", "unanswered")]
    if not (turns and found.place):
        return False
    ends = {one.namespace + str(one.turn): one.id for one in run.history.checkpoints if one.turn in turns}
    is_at_the_cut = found.place.checkpoint_id in ends.values()
    return (is_at_the_cut and found.key is None) or (found.place.turn > min(turns) and found.key == "messages")


def unless_stale(c: Comparison, run: Run, outcome: Outcome) -> Outcome:
    """What came of an old reply to a new request, or of output that was only assumed, is no evidence."""
    steps = c.steps(run).values()
    if assumed := [step.run.node for step in steps if step.run.how == "assumed" and step.is_part_of(c.nodes)]:
        cure = f"Try --live-node {assumed[0]}" if c.before else "Give the old code with --baseline"
        return unknown(f"{names(assumed)} needs what a replay does not have, and kept the recorded output. {cure}")
    for step in (step for step in steps if run is c.after and c.changes.old and step.is_part_of(c.nodes)):
        is_guessed = any(prompt.reply == "inferred" for prompt in step.prompts)
        if is_guessed and step.run.changed:
            node = step.run.node
            return unknown(f"{outcome.reason}, but `{node}` ran on a guessed reply. {reply_cure(node)}")
    stale = next(iter(evidence.stale_steps(c)), None) if run is c.after else None
    if stale is None:
        return outcome
    node = stale.run.node
    if stale.run.how == "stale":
        return unknown(f"{outcome.reason}, but `{node}` needed {stale.run.outside} and kept its old output")
    return unknown(f"{outcome.reason}, but `{node}` got an old reply to a new request. {reply_cure(node)}")
