"""A credential anywhere in a thread's past."""

import base64
from collections.abc import Iterator
from typing import Any

from forensics.checks.check import Check, Scene, author, tool_or_node
from forensics.checks.finding import Occurrence
from forensics.checks.trial import Outcome, Trial, gone, never_ran, present
from forensics.checks.wording import actor
from forensics.model import START, Checkpoint, History
from forensics.redact import Masker
from forensics.values import Path, is_conversation, leaves, path_text

NAME = "secret"
_FIX = "Rotate it, and pass it in `context`, which is never stored. Clearing the key does not remove it from history."


def _holders(history: History, masker: Masker) -> Iterator[tuple[Checkpoint, str, str | None, str | None, Path, str]]:
    """Where each known secret is stored, as (checkpoint, place, key, node, path, secret), once for each key."""
    seen: set[tuple[bool, str | None]] = set()
    located: set[str] = set()
    for checkpoint, place, key, node, value in history.stored_values():
        if (place == "metadata", key) in seen or masker.value(value) is value:
            continue
        for path, leaf in leaves(value):
            if masker.value(leaf) is leaf:
                continue
            text = leaf.decode("latin-1") if isinstance(leaf, bytes) else leaf
            inside = [secret for secret in masker.secrets if secret in text]
            secret = max(inside, key=lambda secret: masker.secrets[secret].certain)
            # A Send or an error only repeats what a key already holds.
            if key is not None or secret not in located:
                seen.add((place == "metadata", key))
                located.add(secret)
                yield checkpoint, place, key, node, path, secret
            break


def observe(scene: Scene) -> Iterator[Occurrence]:
    if not scene.masker.secrets:
        return
    history, masker = scene.history, scene.masker
    for checkpoint, place, key, node, path, text in _holders(history, masker):
        secret = masker.secrets[text]
        writer, fix = node or (START if place in ("input", "metadata") else author(checkpoint, key or "")), _FIX
        if place == "write":
            task = next((t for t in checkpoint.tasks if t.name == node and any(w.key == key for w in t.writes)), None)
            writer = tool_or_node(task) if task else node
            checkpoint = next((c for c in history.children(checkpoint) if task in c.writers), checkpoint)
        spot = (
            f"`{path_text((key, *(() if is_conversation(checkpoint.values.get(key or '')) else path)))}`" if key else ""
        )
        kind = f"{'an' if secret.kind[0] in 'AEIOUaeiou' else 'a'} {secret.kind}"
        if place == "metadata":
            summary = (
                f"The caller passed {kind} as `{key}` in the config, and LangGraph copied it into the metadata "
                "of every checkpoint."
            )
            fix = "Rotate it, and pass it in `context`. Config keys that start with `__` are not stored either."
        elif key is None:
            summary = f"The {place} stored for {actor(writer)} holds {kind}."
        else:
            cleared = (
                key in history.latest.values and masker.value(history.latest.values[key]) is history.latest.values[key]
            )
            past = (
                "; the latest state is clean, but earlier checkpoints keep it"
                if cleared
                else ", where it is stored in clear"
            )
            summary = f"{actor(writer, capital=True)} put {kind} into {spot}{past}."
        yield scene.occurrence(
            NAME, "error" if secret.certain else "note", checkpoint, summary,
            key=key, cause=place if place in ("metadata", "input") else None, node=writer, writer=writer, fix=fix,
        )  # fmt: skip


def _spellings(secrets: list[str]) -> list[str]:
    """Encoding a secret does not protect it."""
    long_enough = [secret for secret in secrets if len(secret) >= 8]
    encoded = [secret.encode(errors="replace") for secret in long_enough]
    shifted = [base64.b64encode(b"\0" * n + data).decode()[4:-4] for data in encoded for n in range(3)]
    return [
        *long_enough,
        *(s[::-1] for s in long_enough),
        *(data.hex() for data in encoded),
        *(s for s in shifted if len(s) > 7),
    ]


def is_gone(trial: Trial) -> Outcome:
    run, fault = trial.run, trial.fault
    recorded = [text for text, secret in Masker.for_history(trial.recorded).secrets.items() if secret.certain]
    own = [text for text, secret in Masker.for_history(run.history).secrets.items() if secret.certain]
    spellings = _spellings([*recorded, *own])
    # We send what the old caller sent. With --context, the new caller has stopped, unless the graph still needs it.
    needs_old_way = any(read.key == fault.key and read.scope != "context" for call in run.calls for read in call.reads)
    moved = trial.context is not None and not needs_old_way
    for checkpoint, place, key, _, value in run.history.stored_values():
        if checkpoint.id in run.seeded and (checkpoint.id != run.start_id or place in ("state", "metadata")):
            continue
        if not (moved and place == fault.cause and key == fault.key) and _holds(value, spellings, own):
            return present(f"a credential is still stored in {f'`{key}`' if key else f'the {place}'}")
    if fault.cause == "metadata" and fault.key in run.history.latest.metadata and not moved:
        return present(f"`{fault.key}` is still passed in the config")
    if not trial.after(fault.writer, trial.turn):
        return never_ran(fault.writer)
    starved = next(
        (c for c in run.calls if c.read({str(fault.key)}, found=False) and not c.read({str(fault.key)}, found=True)),
        None,
    )
    if (
        starved
        and fault.key != "messages"
        and not any(read.found and read.scope == "context" for read in starved.reads)
    ):
        return present(f"`{fault.key}` is no longer stored, and `{starved.name}` goes without it")
    caller = f"; the caller must also stop sending `{fault.key}` in the {fault.cause}" if moved and fault.cause else ""
    return gone(f"no credential is in any new checkpoint or write{caller}")


def _holds(value: Any, spellings: list[str], whole: list[str]) -> bool:
    texts = (leaf.decode("latin-1") if isinstance(leaf, bytes) else leaf for _, leaf in leaves(value))
    return any(isinstance(text, str) and (text in whole or any(s in text for s in spellings)) for text in texts)


CHECK = Check(
    name=NAME,
    detects="A credential is in a past state, write, error or metadata. It is recognised by its shape, or by a name "
    "such as `api_key`.",
    hurts="Checkpoints are kept for good, and are copied into backups and tickets. LangGraph also stores every "
    "plain value of `configurable`, keys included.",
    fix=_FIX,
    example='graph.invoke(inputs, config, context={"api_key": key})\n\ndef push(state, runtime):\n    '
    'send(runtime.context["api_key"])',
    observe=observe,
    gone=is_gone,
)
