"""A document or raw response kept in state."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from forensics.core.model import START, Checkpoint
from forensics.core.omissions import full_length
from forensics.core.paths import leaves, path_text
from forensics.core.values import Message, compact, is_conversation, overwrite_of
from forensics.core.wording import actor, size
from forensics.diagnosis.check import Check, ThreadContext, author
from forensics.diagnosis.consequences import is_about_size
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.population import Population
from forensics.diagnosis.repaired import as_repaired, last_repairs

NAME = "oversized-value"
_LARGE = 5  # times `oversized_bytes`
_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=_-]{200}")


def observe(thread: ThreadContext) -> Iterator[Occurrence]:
    history, limit = thread.history, thread.settings.oversized_bytes
    reported = set()
    any_large = any(peak.bytes >= limit for peak in thread.profile.peaks.values())
    for checkpoint in history.current if any_large else ():
        for key, stored in checkpoint.sizes.items():
            if stored < limit or key in reported or not (added := _added_at_once(checkpoint, key, limit)):
                continue
            reported.add(key)
            writer = author(checkpoint, key)
            copies = sum(c.sizes.get(key, 0) >= limit and key not in c.inferred for c in history.checkpoints)
            held = {0: "", 1: ", and 1 checkpoint holds it"}.get(copies, f", and {copies:,} checkpoints hold it")
            what = _what(key, checkpoint.values[key])
            is_harmless = added < _LARGE * limit and _is_the_result(thread, checkpoint, key)
            found = thread.occurrence(
                NAME,
                "note" if is_harmless else "warning",
                checkpoint,
                f"{actor(writer, capital=True)} put {size(added)} into `{key}` at once{what}{held}.",
                key=key,
                measures=True,
                is_tentative=is_harmless,
                node=writer,
                writer=writer,
                fix="Keep the content in a store or bucket, and only its id or a short extract in state.",
            )
            if _is_repaired(thread, key):
                found = as_repaired(found, "An update has since made it small, so only old checkpoints hold it.")
            yield found


def _is_the_result(thread: ThreadContext, checkpoint: Checkpoint, key: str) -> bool:
    """Whether the thread's very last step wrote it, so that nothing has had to load it or store it again."""
    is_last = checkpoint is thread.history.latest and checkpoint.status == "finished"
    return is_last and _is_one_step(checkpoint) and not is_conversation(checkpoint.values[key])


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    """A value that weighs on some threads is the same fault in those that have not gone on yet."""
    harmful = {(found.key, found.node) for found in observed if found.severity == "warning"}
    for found in observed:
        yield replace(found, severity="warning") if found.is_tentative and (found.key, found.node) in harmful else found


def _is_repaired(thread: ThreadContext, key: str) -> bool:
    """Whether an update from outside the graph replaced the large value, and no other has come since."""
    limit, current = thread.settings.oversized_bytes, thread.history.current
    repair = last_repairs(thread, lambda old, new: largest_part(new) < limit <= largest_part(old)).get(key)
    return repair is not None and all(largest_part(c.values.get(key)) < limit for c in current if c.id >= repair.id)


def largest_part(value: Any) -> int:
    """Estimate the bytes of a value. A conversation counts as its largest message."""
    _, value = overwrite_of(value)
    if is_conversation(value):
        return max(map(largest_part, value))
    binary = sum(len(leaf) for _, leaf in leaves(value) if isinstance(leaf, bytes))
    text = compact(value)
    omitted = full_length(text) - len(text)
    return binary + omitted + len(text.encode(errors="replace"))


def _added_at_once(checkpoint: Checkpoint, key: str, limit: int) -> int:
    """Return the bytes that one step added, if they reach the limit. A list that got large item by item is growth."""
    parent, value = checkpoint.parent, checkpoint.values[key]
    if checkpoint.outer and (parent is None or START in checkpoint.nodes):
        return 0  # handed down by the enclosing graph, where it is judged
    added = checkpoint.sizes[key] - (parent.sizes.get(key, 0) if parent else 0)
    if added >= limit and isinstance(value, list) and (is_conversation(value) or not _is_one_step(checkpoint)):
        added = _largest_new_item(checkpoint, key)  # the items may have come one by one
    return added if added >= limit else 0


def _is_one_step(checkpoint: Checkpoint) -> bool:
    parent = checkpoint.parent
    return parent is not None and not parent.problem and (checkpoint.step or 0) <= (parent.step or 0) + 1


def _largest_new_item(checkpoint: Checkpoint, key: str) -> int:
    old = checkpoint.parent.values.get(key) if checkpoint.parent else None
    known = set(map(id, old)) if isinstance(old, list) else set()
    return max((full_length(compact(item)) for item in checkpoint.values[key] if id(item) not in known), default=0)


def _what(key: str, value: Any) -> str:
    texts = [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, str | bytes)]
    path, largest = max(texts, key=lambda pair: full_length(pair[1]), default=((), ""))
    if 2 * full_length(largest) < sum(full_length(leaf) for _, leaf in texts) or not largest:
        return ""
    kind = _encoding(largest)
    if is_conversation(value) and isinstance(message := value[path[0]], Message):
        return f" ({kind} in a {message['type']} message)"
    return f" ({kind} at `{path_text((key, *path))}`)" if path else f" ({kind})"


def _encoding(content: str | bytes) -> str:
    if isinstance(content, bytes):
        return "binary data"
    return "base64" if _BASE64.match(content) else "text"


CHECK = Check(
    name=NAME,
    priority=130,
    version=3,
    detects="One step put a large value into state, such as a document, an image or a raw API response. "
    "A thread's final result is only a note, unless it is five times the limit.",
    hurts="SQLite stores it again in every later checkpoint, and each step loads and saves it. In a message it is "
    "also billed on every model call.",
    fix="Keep the content elsewhere, and a reference in state.",
    example='runtime.store.put(("uploads",), upload_id, {"text": text})\nreturn {"upload_id": upload_id}',
    observe=observe,
    judge=judge,
    leads_to=lambda cause, fault: bool(fault.failed) and is_about_size(cause, fault),
)
