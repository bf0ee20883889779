"""Edits the state at one checkpoint of a scratch copy, runs on, and compares the outcome."""

import re
import threading
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.model import START, Checkpoint
from forensics.core.paths import path_text
from forensics.core.values import to_json
from forensics.core.wording import near_miss
from forensics.history import load_history
from forensics.replay import masking
from forensics.replay.options import ReplayOptions
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run
from forensics.runner.child.protocol import Manifest
from forensics.sources.rows import Source
from forensics.verdict.comparison import Comparison
from forensics.verdict.differences import Difference
from forensics.verdict.explain import explained
from forensics.verdict.untested import not_tested

Path = list[str | int]


@dataclass(frozen=True)
class WhatIf:
    thread_id: str
    checkpoint_id: str
    step: int | None
    applied: dict[str, Any]  # by path
    ignored: dict[str, str]  # by path, with the reason
    values: dict[str, Any] = field(repr=False)  # the state in which the edited run ended
    differences: tuple[Difference, ...] = field(repr=False)  # from the same run with no edit
    not_tested: tuple[str, ...]
    update_state: str  # Python that would make the same edit in production. It is never run
    run: Run | None = field(default=None, repr=False)  # None when no edit was applied


def what_if(
    source: Source,
    thread_id: str,
    edits: dict[str, Any],
    options: ReplayOptions,
    *,
    reveal: bool,
    cancel: threading.Event | None,
) -> WhatIf:
    if not edits or not options.checkpoint:
        raise ConfigError("Name a checkpoint, and at least one edit such as --set cart.total=42.")
    history, edits = load_history(source, thread_id), msgspec.to_builtins(edits)
    start = history.checkpoint(options.checkpoint)
    if start.namespace:
        raise ConfigError(f"That checkpoint is inside a subgraph. Edit step {start.root.step} of the graph around it.")
    paths = {text: _path(text, start) for text in edits}
    options = replace(options, baseline=None, baseline_ref=None)
    with closing(Replayer(source, options, cancel, against_itself=True)) as replayer:
        plan = replayer.plan(history, None, None, trusts_baseline=True)
        manifest = plan._changes.new
        ignored = {text: why for text in edits if (why := _why_ignored(paths[text], edits[text], start, manifest))}
        applied = {text: value for text, value in edits.items() if text not in ignored}
        runs = None
        if applied:
            job = replayer.job(plan, rerun_failures=True)
            only_new: dict[str, Any] = {"edits": [(paths[text], value) for text, value in applied.items()]}
            if node := _router_to_ask_again(start, manifest, {str(paths[text][0]) for text in applied}):
                first = {**job["turns"][0], "kind": "update", "as_node": node, "pending": [], "continues": True}
                only_new["turns"] = [first, *job["turns"][1:]]
            runs = replayer.sides.run(job, plan._changes, {**only_new, "debug": options.debug}, crosses=False)
    masker = (
        None if reveal else masking.masker_for([history], [runs.after if runs else None], replace(options, input=edits))
    )
    mask = masking.value_masker(masker)
    shown = {text: next(iter(mask({str(paths[text][-1]): value}).values())) for text, value in applied.items()}
    call = _update_state(history.thread_id, start, [(paths[text], value) for text, value in shown.items()], manifest)
    result = WhatIf(history.thread_id, start.id, start.step, shown, ignored, mask(history.latest.values), (), (), call)
    if runs is None:
        return result
    before, after = (
        masking.with_masked_errors(run, masker) if run and masker else run for run in (runs.before, runs.after)
    )
    assert after
    comparison = Comparison(
        recorded=history,
        line=plan._line,
        before=before,
        after=after,
        changes=plan._changes,
        options=options,
        supplied={str(paths[text][0]): None for text in applied},
        mask=mask,
    )
    return replace(
        result,
        values=mask(after.history.latest.values),
        differences=tuple(part.masked(mask) for one in explained(comparison) for part in one.parts()),
        not_tested=tuple(map(mask, not_tested(comparison, {}))),
        run=masking.to_show(after, masker),
    )


def _path(text: str, start: Checkpoint) -> Path:
    """All but its last part must exist."""
    if text in start.values:
        return [text]
    key, *rest = re.split(r"[.\[]", text.strip().replace("]", ""))
    path: Path = [key]
    holder = start.values.get(key)
    for number, part in enumerate(rest):
        if isinstance(holder, list) and re.fullmatch(r"-?\d+", part) and -len(holder) <= int(part) < len(holder):
            path.append(int(part) % len(holder))
            holder = holder[int(part)]
        elif isinstance(holder, dict) and (part in holder or number == len(rest) - 1):
            path.append(part)
            holder = holder.get(part)
        else:
            raise NotFoundError(
                f"Step {start.step} has no `{path_text((*path, part))}`. Check the path against that step's state."
            )
    return path


def _why_ignored(path: Path, value: Any, start: Checkpoint, manifest: Manifest) -> str | None:
    key, declared = str(path[0]), manifest.keys[""]
    if key not in declared:
        near = near_miss(key, declared)
        return f"The graph declares no `{key}`, so it drops the value.{f' Did you mean `{near}`?' if near else ''}"
    if not declared[key].stored or key in start.inferred:
        return f"A checkpoint does not hold the value of `{key}`, so it cannot be set there."
    if isinstance(start.input, dict) and key in start.input and not declared[key].reducer:
        return f"The caller's input replaces `{key}` at once. Edit the next step instead."
    held: Any = start.values
    for part in path:
        held = held[part] if isinstance(part, int) or part in held else object()
    return "It already has that value." if to_json(held) == value and type(held) is type(value) else None


def _router_to_ask_again(start: Checkpoint, manifest: Manifest, keys: set[str]) -> str | None:
    """`update_state` runs the last node's routers again, so an edit to what they read can change the way."""
    last = [unit for unit in manifest.units if not unit.path and [unit.name] == list(start.nodes) and unit.routers]
    return next((unit.name for unit in last if unit.name != START and keys & set(unit.words)), None)


def _update_state(thread_id: str, start: Checkpoint, edits: list[tuple[Path, Any]], manifest: Manifest) -> str:
    """Users' text enters it only through `repr`."""
    if not edits:
        return ""
    place = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": start.id}
    lines, update = [f"config = {{'configurable': {place!r}}}"], {}
    if any(len(path) > 1 for path, _ in edits):
        lines.append("values = graph.get_state(config).values")
    for path, value in edits:
        target = "values"
        holder: Any = start.values
        for part in path:
            is_object = type(holder) not in (dict, list) and str(part).isidentifier()
            target += f".{part}" if is_object else f"[{part!r}]"
            holder = holder[part] if isinstance(part, int) else holder.get(part)
        if len(path) > 1:
            lines.append(f"{target} = {value!r}")
        update[path[0]] = f"values[{path[0]!r}]" if len(path) > 1 else repr(value)
    merged = {key for key in update if manifest.keys[""][str(key)].reducer}  # these would add the value to the old one
    items = ", ".join(f"{key!r}: {f'Overwrite({text})' if key in merged else text}" for key, text in update.items())
    as_node = f", as_node={start.nodes[0]!r}" if len(set(start.nodes)) == 1 else ""
    imports = ["from langgraph.types import Overwrite"] if merged else []
    return "\n".join([*imports, *lines, f"graph.update_state(config, {{{items}}}{as_node})"])
