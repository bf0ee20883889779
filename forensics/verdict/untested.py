"""Says what a replay did not test."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from forensics.core.model import START
from forensics.core.wording import names
from forensics.replay.changes import Changes
from forensics.replay.run import Run
from forensics.verdict.comparison import Comparison
from forensics.verdict.evidence import stale_steps
from forensics.verdict.stops import describe_stop


def unreached(changes: Changes, ran: set[str], lines: Set[tuple[str, int]], files: dict[str, str]) -> list[str]:
    """The changed code that did not run, in sentences. `files` are those that git says have changed."""
    units = [changes.units[name] for name in sorted(changes.changed | changes.rewired)]
    said = [f"`{unit.name}` changed, and never ran." for unit in units if unit.name not in (*ran, START)]
    active = [unit for unit in units if unit.name in ran]
    unrun: dict[str, set[int]] = {}
    for statement in (one for unit in active for one in changes.unrun(unit.id, lines)):
        if Path(statement.file).parts[-2:] != ("forensics", "guard.py"):  # ours, installed from a checkout
            unrun.setdefault(Path(statement.file).name, set()).add(statement.line)
    for file, numbers in unrun.items():
        listed = ", ".join(map(str, sorted(numbers)[:8])) + (" and more" if len(numbers) > 8 else "")
        said.append(f"New code never ran in {file}, line{'s' * (len(numbers) > 1)} {listed}.")
    used = {str(Path(file).resolve()) for file in (changes.new.file, *(one for unit in active for one in unit.files))}
    if unused := [name for path, name in files.items() if path not in used]:
        said.append(f"No code that ran is known to use the change to {names(unused, 8)}.")
    return list(dict.fromkeys(said))


def with_stale_replies(c: Comparison) -> Run:
    """The new run, in which each reply that was recorded for another request says so."""
    stale = {
        id(prompt) for step in stale_steps(c) for prompt in step.prompts if prompt.reply in ("recorded", "inferred")
    }
    prompts = (replace(prompt, reply="stale") if id(prompt) in stale else prompt for prompt in c.after.prompts)
    return replace(c.after, prompts=tuple(prompts))


def not_tested(c: Comparison, changed_files: dict[str, str]) -> list[str]:
    """Whole sentences."""
    run, steps = c.after, c.steps(c.after).values()
    said = unreached(c.changes, run.live_names, run.lines, changed_files)
    stale = stale_steps(c)
    if asked := [step.run.node for step in stale if step.prompts and step.run.how != "stale"]:
        said.append(f"The request to the model changed in {names(asked)}. It got its old reply, to carry the run on.")
    if reached := [step for step in stale if step.run.how == "stale"]:
        said.append(
            f"{names(s.run.node for s in reached)} got other input and kept its old output, "
            f"since it needs {reached[0].run.outside}."
        )
    assumed = [step.run for step in steps if step.run.how == "assumed"]
    for need in dict.fromkeys(task.outside for task in assumed):
        nodes = names(task.node for task in assumed if task.outside == need)
        said.append(f"The recorded output of {nodes} was assumed to hold, since the code needs {need}.")
    for stop in (stop for stop in run.stops if stop.kind != "store"):
        said.append(f"Nothing ran past the point where {describe_stop(stop)}.")
    return list(dict.fromkeys(said))
