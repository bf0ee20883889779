"""`Proceed(node)`: the node, or its successor, does its work. A blank or a constant that hides the fault is no work."""

from typing import Any

from forensics.core.model import START
from forensics.core.paths import leaves
from forensics.core.values import Message, as_list, scalars
from forensics.core.wording import names
from forensics.replay.run import Run, brief
from forensics.runner.child.protocol import Call
from forensics.verdict.align import Step
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Found, Reason
from forensics.verdict.forms import ABSENT, is_blank
from forensics.verdict.outcome import Outcome, gone, never_ran, present, unknown
from forensics.verdict.repairs import loops, quiet

_FRAMEWORKS = {"state", "runtime", "config", "self"}  # parameters that carry no one value


def obeyed_in(c: Comparison, run: Run) -> Outcome:
    assert c.fault
    nodes = c.repaired_nodes
    if missing := run.stop("node"):
        return present(f"the graph has no node `{missing.subject}`, so the paused thread resumed into nothing")
    if run.stop("limit"):
        return present("it was still repeating steps at the step limit")
    steps = [step for step in c.steps(run).values() if c.turn in (None, step.run.turn)]
    if loops.went_round(c):
        return loops.how_it_ends(c, run, steps)
    if not c.fault.failed:
        return _turn_ended(c, run, steps)
    name = min(nodes, default=None)
    raised = next((turn.error for turn in run.turns if turn.turn == c.turn), None)
    if raised and not any(step.task.error == raised for step in steps):  # between steps, as when input is validated
        return present(f"the turn raised {brief(raised)}")
    if name and not run.has(name):
        return _replaced(c, run, name, steps)
    calls = [call for step in steps for call in step.calls if call.is_part_of(name) and call.live]
    last = next(reversed([call for call in calls if call.name == name] or calls), None)
    step = next((step for step in steps if last in step.calls), None)
    if last is None or step is None:
        served = next((one for one in reversed(steps) if one.run.node == name and one.task.finished), None)
        if raised or not served:
            return present(f"the turn raised {brief(raised)}") if raised else _not_reached(c, run, name)
        return _hidden(c, run, steps) or gone(f"`{name}` got through")
    if last.failed and not step.task.finished:
        return present(f"`{name}` raised {brief(last.error)}")
    if step.error:
        return unknown(f"`{name}` still fails with {brief(step.error)}, which is now handled", expectable=True)
    if not step.task.finished and (doubt := _unfinished(name, last, step)):
        return doubt
    hidden = _caught(name, last) or _does_without(c, run, last, step) or _hidden(c, run, steps)
    return hidden or _did_nothing(c, run, last, step) or gone(f"`{name}` ran without the error")


def _not_reached(c: Comparison, run: Run, name: str | None) -> Outcome:
    return unknown(never_ran(name).reason, expectable=run.ran_to_the_end)


def _unfinished(name: str | None, last: Call, step: Step) -> Outcome | None:
    """When one of several calls failed, none has a result, so the step is stopped at those that are not live."""
    held_back = [call.name for call in step.calls if call.kind == "tool" and not call.live and call.cut_short]
    if held_back and last.kind == "tool" and not last.cut_short:
        return None
    tools = sorted({call.name for call in step.calls if call.kind == "tool"})
    if held_back and last.kind != "tool" and len(tools) > 1:
        return unknown(
            f"the rows do not say which of {names(tools)} failed. Give a baseline, and name the one that you suspect "
            "with --live-tool, which really runs it"
        )
    return None if step.task.interrupts else never_ran(name)


def _caught(name: str | None, call: Call) -> Outcome | None:
    if call.caught:
        return unknown(f"{brief(call.caught[0])} is still raised inside `{name}`, and now caught", expectable=True)
    return None


def _does_without(c: Comparison, run: Run, call: Call, step: Step) -> Outcome | None:
    """It no longer raises, and still lacks a key. That is right only where no real value was there to be had."""
    old_calls = c.before.calls_of(call.name, c.turn) if c.before else []
    missed = (call.missed - call.found) & {*c.keys, *(key for one in old_calls for key in one.missed)}
    if not missed:
        return _ignores_its_input(c, call, old_calls)
    if missed.isdisjoint(c.keys):
        return unknown(f"`{call.name}` no longer raises, but still runs without {names(missed)}", expectable=True)
    key = min(missed & c.keys)
    is_beside = any(
        task.wrote(key) and task is not step.task for task in (step.checkpoint.tasks if step.checkpoint else ())
    )
    inputs = (one.input for one in c.line if one.turn <= call.turn and isinstance(one.input, dict))
    was_sent = any(given.get(key) is not None for given in inputs)
    if was_sent or c.is_optional is False or (is_beside and call.kind == "node"):
        return present(f"`{call.name}` did not get `{key}` and fell back to a default")
    if is_beside:  # the model orders its tool calls, so a tool must cope, and only its answer shows how well
        return unknown(f"`{call.name}` goes without the `{key}` that the call beside it wrote", expectable=True)
    return None


def _ignores_its_input(c: Comparison, call: Call, old_calls: list[Call]) -> Outcome | None:
    """One way round a value that makes it raise is not to look. The last one that it read is the likely cause."""
    for unit in (unit for unit in c.changes.new.units if unit.name == call.name and unit.id in c.changes.was):
        was = c.changes.was[unit.id]
        if idle := ({*unit.unused} - {*was.unused}) & {*was.parameters} - _FRAMEWORKS:
            return unknown(f"`{call.name}` no longer raises, but it no longer uses {names(idle)}", expectable=True)
    failed = next((one for one in old_calls if one.failed and one.name == call.name and one.reads), None)
    last = failed.reads[-1] if failed else None
    if last and last.found and last.key not in call.asked and not call.copied:
        return unknown(f"`{call.name}` no longer raises, but it no longer reads `{last.key}`", expectable=True)
    return None


def _fallbacks(c: Comparison, run: Run, step: Step) -> list[bool]:
    """For each look-up that this task's code made before and now gives a fixed default: whether that is a blank."""
    changes, found = c.changes, []
    names_run = {call.name for call in step.calls if call.live}
    for unit in (unit for unit in changes.new.units if unit.name in names_run and unit.id in changes.was):
        was = changes.was[unit.id]
        known = {fallback for one in was.statements for fallback in one.fallbacks}
        unrun = changes.unrun(unit.id, run.lines)
        for statement in (one for one in changes.statements.get(unit.id, ()) if one not in unrun):
            found += [
                blank for lookup, blank in statement.fallbacks if lookup in was.lookups and (lookup, blank) not in known
            ]
    return found if run is c.after else []


def _hidden(c: Comparison, run: Run, steps: list[Step]) -> Outcome | None:
    """Changed code may put a fixed value where the real one is missing."""
    for step in (step for step in steps if run is c.after and step.run.node != START):
        fallbacks = _fallbacks(c, run, step) if step.run.changed else []
        is_unset = any(c.keys & (call.missed - call.found) for call in step.calls)
        may_be_blank = is_unset and not _is_text_that_was_skipped(c, step)  # a counter or a list starts from nothing
        if fallbacks and not (may_be_blank and all(fallbacks)):
            return unknown(f"`{step.run.node}` now falls back on a fixed default", expectable=True)
        old = c.steps(c.before).get(step.run.label)
        for key, value in c.writes(step).items():
            is_news = key in c.keys and (old is None or c.writes(old).get(key, ABSENT) != value)
            was_invalid = old is not None and old.task.wrote(key)
            if is_news and was_invalid and is_blank(value):
                return unknown(f"`{step.run.node}` writes only {c.quoted(value)} to `{key}`", expectable=True)
            is_at_fault = step.is_part_of(c.repaired_nodes) and not (old and old.task.finished)
            if (is_news or is_at_fault) and step.run.changed and _is_new_constant(c, step, value):
                return unknown(
                    f"`{step.run.node}` writes the fixed value {c.quoted(value)} to `{key}`", expectable=True
                )
    return None


def _is_text_that_was_skipped(c: Comparison, step: Step) -> bool:
    """The node that sets the key ran and did not, and this one now takes an empty text in its place."""
    writers = {unit.name for unit in c.changes.new.units if not c.keys.isdisjoint(unit.stores)} - {step.run.node}
    has_run = any(one.run.node in writers and one.task.finished for one in c.recorded_steps.values())
    return has_run and "''" in _new_literals(c, step)


def _new_literals(c: Comparison, step: Step) -> set[str]:
    return c.changes.new_literals({call.name for call in step.calls})


def _is_new_constant(c: Comparison, step: Step, value: Any) -> bool:
    """It is spelt out in the new code, was not in the old, and is no message: an answer may well be fixed words."""
    if is_blank(value) or isinstance(value, bool) or any(isinstance(item, Message) for item in as_list(value)):
        return False
    new = _new_literals(c, step) - set(map(repr, scalars(list(step.state.values()))))
    return all(repr(leaf) in new for leaf in scalars(value))


def _did_nothing(c: Comparison, run: Run, call: Call, step: Step) -> Outcome | None:
    if not step.task.finished:
        return None
    values = list(c.writes(step).values())
    if not values:
        is_router = any(one.kind == "router" and one.name == call.name for one in step.calls) or call.kind == "router"
        old = c.steps(c.before).get(step.run.label)
        failed_in_router = old is not None and any(one.kind == "router" and one.failed for one in old.calls)
        if is_router or failed_in_router:
            return None
        return unknown(f"`{call.name}` no longer raises, but it produced nothing", expectable=True)
    # Zero is a fair average of no items. From full input, it is more likely a default that hides the error.
    given = [run.state_of(call).get(key) for key in call.asked]
    if all(map(is_blank, values)) and all(given) and all(leaf for _, leaf in leaves(given)):
        return unknown(f"`{call.name}` no longer raises, but it saved only {c.quoted(values[0])}", expectable=True)
    return None


def _replaced(c: Comparison, run: Run, name: str, steps: list[Step]) -> Outcome:
    """The fix renamed, split or removed the node, so whatever is new in that turn must do its work."""
    new = [step for step in steps if c.changes.is_new(step.run.node) or c.changes.old_names.get(step.run.node) == name]
    if failed := next((step for step in new if step.error), None):
        return present(f"`{failed.run.node}` raised {brief(failed.error)}")
    has_worked = any(not is_blank(value) for step in new for value in c.writes(step).values())
    if has_worked and run.ran_to_the_end and not any(call.caught or call.cut_short for s in new for call in s.calls):
        successors = names(step.run.node for step in new)
        return _hidden(c, run, new) or gone(f"`{name}` has given way to {successors}, which ran and saved a result")
    return unknown(
        f"the graph has no `{name}` now, and nothing shows that its work is done", expectable=run.ran_to_the_end
    )


def _turn_ended(c: Comparison, run: Run, steps: list[Step]) -> Outcome:
    """For a fault that raised nothing. The check says if it is gone, so long as the run got that far."""
    name = min(c.repaired_nodes, default=None)
    own = [step for step in steps if step.is_part_of(c.repaired_nodes)]
    end = c.turn_ends(run).get(c.turn or run.history.latest.turn)
    stopped = [stop for stop in run.stops if stop.turn == c.turn and stop.kind != "store"]
    was_asked = c.first_bad is not None and any(task.interrupts and task.name == name for task in c.first_bad.tasks)
    if was_asked and own and not any(s.run.questions or s.run.how != "live" or s.task.interrupts for s in steps):
        return present(f"`{name}` skips its question, so the answer is never used")
    if end is None or not steps or (stopped and not any(step.task.finished or step.task.interrupts for step in own)):
        return never_ran(name)
    if raised := next((turn.error for turn in run.turns if turn.turn == c.turn), None):
        return present(f"the turn raised {brief(raised)}")
    if own and not any(step.task.writes or step.task.goto or step.task.interrupts for step in own):
        return unknown(f"`{name}` ran, but wrote nothing and led nowhere", expectable=True)
    return _hidden(c, run, steps) or gone(f"the turn got past `{name}`" if name else "the turn ran without the fault")


def explains(c: Comparison, found: Found, witness: Step | None) -> Reason | None:
    pair = found.pair
    # Where the old code got through, another value needs a reason. With a stated outcome, it is only shown.
    needs_reason = quiet.applies(c) and not (loops.went_round(c) or c.options.expect or c.is_healthy)
    if found.kind == "state":
        is_mended = found.key in c.keys and not needs_reason
        return "repair" if is_mended or quiet.is_input_of_its_last_run(c, found) else None
    if needs_reason and witness is not None and found.kind != "task":
        return None
    if pair is None:
        return None
    is_at_fault = pair.either.is_part_of(c.nodes) or bool(loops.tools_answered(pair.either) & c.nodes)
    is_its_turn = pair.turn == c.turn or c.is_healthy
    if found.kind == "task":
        is_round = bool(loops.went_round(c)) and pair.turn == c.turn
        return (
            "repair"
            if is_round or (is_at_fault and (found.before is ABSENT or not c.fault or not c.fault.failed))
            else None
        )
    if found.kind == "write" and found.key in c.keys:
        return "unvouched"
    has_failed = c.fault is not None and c.fault.failed is not None
    if has_failed or not is_its_turn or c.is_healthy:
        return None  # where the old code got through, it shows what is right
    is_new_key = found.kind == "write" and found.key in c.changes.new_keys
    return "unvouched" if is_at_fault or is_new_key or c.changes.is_new(pair.node) or loops.went_round(c) else None
