"""The Python that would make a what-if's edit in production. Users' text enters it only through `repr`."""

from typing import Any

from forensics.core.model import Checkpoint, History
from forensics.core.paths import Path, look_up
from forensics.core.wording import count
from forensics.runner.child.protocol import Manifest


def why_no_call(start: Checkpoint, manifest: Manifest, *, resumes: bool, holds_secret: bool) -> str | None:
    """`update_state` follows the last node's edges again, and knows nothing of any other way to the next step."""
    if holds_secret:
        return "it would write the mask of a secret. Add --reveal to see it"
    if resumes:
        return None
    if len(set(start.nodes)) > 1:
        return "that step had several nodes, and `update_state` can stand for only one"
    last = (unit for unit in manifest.units if not unit.path and unit.name in start.nodes)
    if any("Command" in unit.words for unit in last):
        return "the last node may route with a Command, and `update_state` would lose that route"
    return None


def edit_call(history: History, start: Checkpoint, edits: dict[Path, Any], manifest: Manifest, *, resumes: bool) -> str:
    """With `resumes`, the thread waits at `start`. A Command then keeps its route, answers and finished siblings."""
    update = {str(path[0]): _target(start, path[:1]) if path[1:] else repr(value) for path, value in edits.items()}
    merged = {key for key in update if manifest.keys[""][key].reducer}  # these would add the value to the old one
    items = ", ".join(f"{key!r}: {f'Overwrite({text})' if key in merged else text}" for key, text in update.items())
    imports = ", ".join(["Command"] * resumes + ["Overwrite"] * bool(merged))
    opening, call = _resume(history, items) if resumes else _fork(history, start, items)
    lines = [f"from langgraph.types import {imports}"] if imports else []
    return "\n".join([*lines, *opening, *_deep_edits(start, edits), call])


def _resume(history: History, items: str) -> tuple[list[str], str]:
    opening = [
        "# This goes on with the run at once, so its nodes and models really run.",
        f"config = {{'configurable': {{'thread_id': {history.thread_id!r}}}}}",
        "head = graph.get_state(config).config['configurable']['checkpoint_id']",
        f"assert head == {history.latest.id!r}, 'The thread has moved on.'",
    ]
    return opening, f"graph.invoke(Command(update={{{items}}}), config)"


def _fork(history: History, start: Checkpoint, items: str) -> tuple[list[str], str]:
    place = {"thread_id": history.thread_id, "checkpoint_ns": "", "checkpoint_id": start.id}
    opening = [f"config = {{'configurable': {place!r}}}"]
    if start is not history.latest:
        turns = count(max(0, history.latest.turn - start.turn), "later turn")
        opening.insert(0, f"# This forks the thread. It loses all that ran after step {start.step}, with {turns}.")
    as_node = f", as_node={start.nodes[0]!r}" if start.nodes else ""
    return opening, f"graph.update_state(config, {{{items}}}{as_node})"


def _deep_edits(start: Checkpoint, edits: dict[Path, Any]) -> list[str]:
    lines = [f"{_target(start, path)} = {value!r}" for path, value in edits.items() if path[1:]]
    return ["values = graph.get_state(config).values", *lines] if lines else []


def _target(start: Checkpoint, path: Path) -> str:
    """The Python for a place in the state, where an object has attributes."""
    target = "values"
    for depth, part in enumerate(path):
        is_object = type(look_up(start.values, path[:depth])) not in (dict, list) and str(part).isidentifier()
        target += f".{part}" if is_object else f"[{part!r}]"
    return target
