"""A credential anywhere in a thread's past."""

from collections.abc import Iterator
from typing import NamedTuple

from forensics.core.model import START, Checkpoint, History
from forensics.core.paths import Path, leaves, path_text
from forensics.core.values import is_conversation
from forensics.core.wording import actor
from forensics.diagnosis.callers import tool_or_node
from forensics.diagnosis.check import Check, ThreadContext, author
from forensics.diagnosis.finding import Occurrence
from forensics.privacy.masker import Masker

NAME = "secret"
_FIX = "Rotate it, and pass it in `context`, which is never stored. Clearing the key does not remove it from history."
_CONFIG_FIX = "Rotate it, and pass it in `context`. Config keys that start with `__` are not stored either."
_FROM_CALLER = ("input", "metadata")


class _Holder(NamedTuple):
    checkpoint: Checkpoint
    place: str  # as History.stored_values names it
    key: str | None
    node: str | None
    path: Path
    secret: str


def _holders(history: History, masker: Masker) -> Iterator[_Holder]:
    """The first place where each key held a secret."""
    seen: set[tuple[bool, str | None]] = set()
    located: set[str] = set()
    for checkpoint, place, key, node, value in history.stored_values():
        if (place == "metadata", key) in seen or masker.value(value) is value:
            continue
        path, leaf = next(((path, leaf) for path, leaf in leaves(value) if masker.value(leaf) is not leaf), ((), ""))
        text = leaf.decode("latin-1") if isinstance(leaf, bytes) else str(leaf)
        inside = [secret for secret in masker.secrets if secret in text]
        secret = max(inside, key=lambda secret: masker.secrets[secret].certain, default=None)
        # A Send or an error usually only repeats what a key already holds.
        if secret and (key is not None or secret not in located):
            seen.add((place == "metadata", key))
            located.add(secret)
            yield _Holder(checkpoint, place, key, node, path, secret)


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    if not thread.masker.secrets:
        return
    for holder in _holders(thread.history, thread.masker):
        checkpoint, writer = _origin(thread.history, holder)
        yield thread.occurrence(
            NAME,
            "error" if thread.masker.secrets[holder.secret].certain else "note",
            checkpoint,
            _summary(thread, holder, checkpoint, writer),
            key=holder.key,
            cause=holder.place if holder.place in _FROM_CALLER else None,
            node=writer,
            writer=writer,
            fix=_fix(holder, writer),
        )


def _fix(holder: _Holder, writer: str | None) -> str:
    if holder.place == "metadata":
        return _CONFIG_FIX
    if holder.place == "error" or (holder.key == "messages" and writer != START):
        return f"Rotate it, and keep it out of what {actor(writer)} returns or raises, since both are stored."
    return _FIX


def _origin(history: History, holder: _Holder) -> tuple[Checkpoint, str | None]:
    """Return the first checkpoint that shows the secret, and who put it there."""
    checkpoint = holder.checkpoint
    if holder.place in _FROM_CALLER:
        return checkpoint, START
    writers = (task for task in checkpoint.tasks if task.name == holder.node and task.wrote(str(holder.key)))
    if holder.place == "write" and (task := next(writers, None)):
        return next((c for c in history.children(checkpoint) if task in c.writers), checkpoint), tool_or_node(task)
    return checkpoint, holder.node or author(checkpoint, holder.key or "")


def _summary(thread: ThreadContext, holder: _Holder, checkpoint: Checkpoint, writer: str | None) -> str:
    key, name = holder.key, thread.masker.secrets[holder.secret].kind
    kind = f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"
    if key is None:
        return f"The {holder.place} stored for {actor(writer)} holds {kind}."
    if holder.place == "metadata":
        return f"The caller passed {kind} as `{key}` in the config, and LangGraph copied it into each checkpoint."
    inside = () if key == "messages" or is_conversation(checkpoint.values.get(key)) else holder.path
    latest = thread.history.latest.values
    cleared = key in latest and thread.masker.value(latest[key]) is latest[key]
    ending = "; the latest state is clean, but earlier checkpoints keep it" if cleared else ", where it is stored"
    return f"{actor(writer, capital=True)} put {kind} into `{path_text((key, *inside))}`{ending}."


CHECK = Check(
    name=NAME,
    priority=140,
    version=1,
    aside=lambda fault: fault.key is not None,
    detects="A credential is in a past state, write, error or metadata. It is recognised by its shape, or by a name "
    "such as `api_key`.",
    hurts="Checkpoints are kept for good, and are copied into backups and tickets. LangGraph also stores every "
    "plain value of `configurable`, keys included.",
    fix=_FIX,
    example='graph.invoke(inputs, config, context={"api_key": key})\n\ndef push(state, runtime):\n    '
    'send(runtime.context["api_key"])',
    observe=observe,
)
