"""The scan job that turns one thread into rows. They go into the index, so every stored value is masked here."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec

from forensics.analysis.conversation import entries_of, in_order
from forensics.analysis.replies import Reply, billed_replies
from forensics.analysis.runs import error_of, misses_steps, node_runs, was_cancelled
from forensics.config.prices import Price
from forensics.core.errors import SourceError
from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History, Task
from forensics.core.omissions import OmittedError, has_omissions
from forensics.core.values import Message, Unreadable, as_list, compact, content_key, message_text, plain, tool_calls
from forensics.diagnosis.callers import is_tool_node, pending_calls
from forensics.privacy.masker import Masker
from forensics.sizes.pricing import NO_NAME, Call, charge, prices_version

Row = dict[str, Any]  # a column that is left out is NULL
JOB_PREFIX = "query-"
_encode_lines = msgspec.json.Encoder().encode_lines
_MOST_STEPS = 2**62  # a damaged number that the column cannot hold would fail every query
_UNDECODABLE = "Its checkpoints are encrypted, pickled or damaged; `forensics history` says which."
# Each follows "In 3 threads, ".
_UNREAD = "some checkpoints or values could not be read, so rows or values are missing."
_UNSAVED = "some steps were pruned or never saved, so there may be too few turns and tasks."
_DOUBTFUL = "a delta field could not be rebuilt reliably, so its value may be wrong."


class ThreadRows(msgspec.Struct, array_like=True, gc=False):
    tables: dict[str, bytes]  # each with a line for each row
    began_at: datetime | None
    calls: list[tuple[str, int, bool]]  # each model call's identity, its row of `messages`, and whether it has a price
    gaps: list[str]


@dataclass(frozen=True)
class BuildRows:
    tables: tuple[str, ...]
    release_keys: tuple[str, ...]
    prices: tuple[Price, ...]
    listed_prices: str = field(default_factory=prices_version)  # so that newer prices are not answered from the index
    result_type = ThreadRows
    may_abridge = True

    @property
    def name(self) -> str:
        return JOB_PREFIX + "-".join(self.tables)

    def __call__(self, history: History) -> ThreadRows:
        unread = [checkpoint.problem is not None for checkpoint in history.checkpoints]
        if history.is_locked or all(unread):
            raise SourceError(_UNDECODABLE)
        thread = _Thread(history, self)
        tables = {table: encode_rows(getattr(thread, table)(), history.thread_id) for table in self.tables}
        if history.is_abridged and any(has_omissions(lines.decode()) for lines in tables.values()):
            raise OmittedError
        gaps = {
            _UNREAD: any(unread) or history.unreadable_values,
            _UNSAVED: misses_steps(history),
            _DOUBTFUL: history.doubtful_keys,
        }
        return ThreadRows(tables, history.checkpoints[0].created_at, thread.calls, [gap for gap in gaps if gaps[gap]])


def encode_rows(rows: Iterable[Row], thread_id: str | None) -> bytes:
    """Write each row as a line of JSON. The cell of a JSON column is text."""
    whole = [{"thread_id": thread_id, **row} for row in rows]
    try:
        return _encode_lines(whole)
    except UnicodeEncodeError:  # a lone surrogate
        return _encode_lines([{name: _encodable(cell) for name, cell in row.items()} for row in whole])


def _encodable(cell: Any) -> Any:
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell


@dataclass(slots=True)
class _Said:
    message: Message  # as it was first stored
    latest: Message  # after any edit, such as a person's to a tool call
    node: str
    checkpoint: Checkpoint
    reply: Reply | None = None  # if it is a model call that this thread paid for


class _Thread:
    """Has a method for each table, of the same name."""

    def __init__(self, history: History, job: BuildRows) -> None:
        self._history, self._job = history, job
        self._mask = Masker.for_history(history).value
        self._current = {task or checkpoint for checkpoint, task in in_order(history)}
        self.calls: list[tuple[str, int, bool]] = []

    def threads(self) -> Iterator[Row]:
        latest = self._history.latest
        state = {key: v if isinstance(v, Unreadable) else plain(v) for key, v in self._mask(latest.values).items()}
        yield {
            "status": latest.status,
            "started_at": self._history.checkpoints[0].created_at,
            "updated_at": latest.created_at,
            "state": None if latest.problem else compact(state),
            **self._metadata(latest),
        }

    def turns(self) -> Iterator[Row]:
        """A turn is described by the branch that the thread is on, unless only an abandoned one reached it."""
        by_turn: dict[int, list[Checkpoint]] = {}
        for checkpoint in self._history.checkpoints:
            by_turn.setdefault(checkpoint.turn, []).append(checkpoint)
        for turn, every in sorted(by_turn.items()):
            kept = [checkpoint for checkpoint in every if checkpoint in self._current]
            line = [checkpoint for checkpoint in kept if not checkpoint.namespace] or kept or every
            yield {
                "turn": turn,
                "started_at": line[0].created_at,
                "seconds": _seconds(line[0], (kept or every)[-1]) if line[0].source == "input" else None,
                "status": line[-1].status if kept else "abandoned",
                **self._metadata(line[0]),
            }

    def tasks(self) -> Iterator[Row]:
        for node, checkpoint, task in node_runs(self._history):
            row = {"node": node, "namespace": checkpoint.graph_path, "status": "finished"}
            row |= self._place(checkpoint, task)
            yield row | self._outcome(checkpoint, task) if task else row

    def messages(self) -> Iterator[Row]:
        for position, said in enumerate(self._said):
            message, node = self._mask(said.latest), None if said.node in (START, UNKNOWN_NODE) else said.node
            row = {"position": position + 1, "id": _text(message["id"]), "node": node}
            row |= {"type": _text(message["type"]), "text": message_text(message), **self._place(said.checkpoint)}
            if said.reply:
                row |= self._usage(Call.of(said.reply.message), said.reply.checkpoint.created_at)
                self.calls.append((said.reply.identity, position, row["usd"] is not None))
            elif message["type"] == "ai":
                row["model"] = self._model(Call.of(Message(message, usage_metadata={"input_tokens": 0})))
            yield row

    def tool_calls(self) -> list[Row]:
        rows: list[Row] = []
        asked: dict[str | None, Row] = {}  # the latest call with each id
        for said in self._said:
            for row in self._calls_in(said):
                rows.append(row)
                asked[row["id"]] = row
            if said.message["type"] == "tool":
                answer = self._mask(said.message)
                call_id = _text(answer.get("tool_call_id"))
                row = asked.get(call_id, {"id": call_id, "name": _text(answer.get("name")), "result": None})
                if "result" in row:  # the call is not stored, or it ran again on another branch
                    rows.append(row := dict(row))
                status = "error" if answer.get("status") == "error" else "success"
                row |= {"result": message_text(answer), "status": status, **self._place(said.checkpoint)}
        return rows

    def _calls_in(self, said: _Said) -> Iterator[Row]:
        message = self._mask(said.latest)
        invalid = [call for call in as_list(message.get("invalid_tool_calls")) if isinstance(call, dict)]
        for call in (*tool_calls(message), *invalid):
            function = call["function"] if isinstance(call.get("function"), dict) else call  # as OpenAI's client has it
            raised, is_its_own = self._raised.get((said.checkpoint.turn, str(call.get("id"))), (None, False))
            yield {
                "id": _text(call.get("id")),
                "name": _text(function.get("name")),
                "args": compact(plain(function.get("args", function.get("arguments")))),
                "status": "error" if is_its_own or call in invalid else "unanswered",
                "error": _text(self._mask(raised or call.get("error"))),
                **self._place(said.checkpoint),
            }

    @cached_property
    def _said(self) -> list[_Said]:
        """The transcript's messages, then those of left branches, and any paid reply that neither shows."""
        history, found = self._history, dict[tuple[Any, bool], _Said]()
        entries = entries_of(history)
        if len(history.current) < len(history.checkpoints):
            every = entries_of(history, every_branch=True)
            entries += [one for one in every if history.checkpoint(one.checkpoint_id) not in self._current]
        for number, entry in enumerate(one for one in entries if one.kind == "message"):
            at = history.checkpoint(entry.checkpoint_id)
            name = str(entry.value["id"] or "") or number, at in self._current
            found.setdefault(name, _Said(entry.value, entry.value, entry.node, at)).latest = entry.value
        return _with_replies(list(found.values()), billed_replies(history))

    @cached_property
    def _raised(self) -> dict[tuple[int, str], tuple[str, bool]]:
        """By turn and call id, the error of the node that ran the call, and whether that was its only call."""
        raised: dict[tuple[int, str], tuple[str, bool]] = {}
        for checkpoint in self._history.checkpoints:
            for task in checkpoint.tasks:
                if (error := error_of(task)) and is_tool_node(task) and not was_cancelled(task):
                    calls = pending_calls(checkpoint, task)
                    raised |= {(checkpoint.turn, str(call.get("id"))): (error, len(calls) == 1) for call in calls}
        return raised

    def _outcome(self, checkpoint: Checkpoint, task: Task) -> Row:
        saved = next((child for child in self._history.children(checkpoint) if child.source == "loop"), None)
        # A step that stopped on the way also holds the wait for whoever started it again.
        is_timed = saved and task.kind != "call" and not (saved.resumed or task.error or task.interrupts)
        has_step = checkpoint.step is not None and abs(checkpoint.step) < _MOST_STEPS
        return {
            "step": (checkpoint.step or 0) + 1 if has_step else None,
            "status": _status(task),
            "error": self._mask(error_of(task)),
            "seconds": _seconds(checkpoint, saved) if saved and is_timed and saved.turn == checkpoint.turn else None,
        }

    def _usage(self, call: Call, when: datetime | None) -> Row:
        paid = charge(call, when, self._job.prices)
        tokens = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
        return {"model": self._model(call), **tokens, "cached_tokens": call.cache_read, "usd": paid and paid.total}

    def _model(self, call: Call) -> str | None:
        return None if call.model == NO_NAME else self._mask(call.model)

    def _metadata(self, checkpoint: Checkpoint) -> Row:
        metadata = plain(self._mask(checkpoint.metadata))
        named = (metadata[key] for key in self._job.release_keys if metadata.get(key) not in (None, ""))
        return {"metadata": compact(metadata), "release": _text(next(named, None))}

    def _place(self, checkpoint: Checkpoint, task: Task | None = None) -> Row:
        return {"turn": checkpoint.turn, "abandoned": (task or checkpoint) not in self._current}


def _with_replies(messages: list[_Said], replies: list[Reply]) -> list[_Said]:
    """Give each paid reply to its message. One that was written with no id is known by its content."""
    unpaid: dict[str, deque[_Said]] = defaultdict(deque)
    has_ids = all(reply.message["id"] for reply in replies)
    for said in (one for one in messages if one.message.get("usage_metadata")):
        unpaid[str(said.message["id"]) if has_ids else content_key(said.message)].append(said)
    for reply in replies:
        if alike := unpaid[str(reply.message["id"]) if has_ids else content_key(reply.message)]:
            said = alike.popleft()
            said.reply, said.node = reply, reply.node
        else:
            messages.append(_Said(reply.message, reply.message, reply.node, reply.checkpoint, reply))
    return sorted(messages, key=lambda said: said.checkpoint.id)


def _status(task: Task) -> str:
    if task.failed and error_of(task):
        return "cancelled" if was_cancelled(task) else "failed"
    return "waiting" if task.waiting else "finished"


def _seconds(start: Checkpoint, end: Checkpoint) -> float | None:
    return (end.created_at - start.created_at).total_seconds() if start.created_at and end.created_at else None


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else compact(value)
