"""An incident packet: the finding, and the least history that replays it, without secrets."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from forensics.analysis.presence import dropped_on_entry
from forensics.core.model import Checkpoint, History
from forensics.core.text import safe_json
from forensics.core.values import TYPE, Typed, kind_of, to_json
from forensics.core.wording import count, size
from forensics.diagnosis.callers import pending_calls
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.symptoms import error_type
from forensics.history import with_rows
from forensics.incident.exported_test import for_a_test, regression_test
from forensics.incident.packet_history import TooLargeError, as_text, packed_history
from forensics.incident.ticket import ticket
from forensics.privacy.masker import Masker
from forensics.replay.options import ReplayOptions
from forensics.replay.start import ideal_start, line_from, subgraph_memory, with_needed_ancestors
from forensics.rerun.result import ReplayResult
from forensics.runner.facts import GraphFacts
from forensics.sources.packet import MAX_BYTES, MAX_UNPACKED_BYTES, PacketFile, PacketFinding, unpacked_bytes
from forensics.sources.rows import Source

_FULL = (
    "This packet holds conversation text and state values. Recognised secrets are removed; read it before you share it."
)
_SHAPES = "This packet holds names, types and sizes, and no values. It cannot be replayed."


@dataclass(frozen=True)
class Packet:
    _file: PacketFile
    _history: History = field(repr=False, compare=False)

    @property
    def notice(self) -> str:
        return self._file.notice

    def to_json(self) -> str:
        """The file's text. Each checkpoint and value has a line of its own, so that it can be read and searched."""
        file = self._file
        if not (file.shapes_only or file.checkpoints):
            raise TooLargeError(file.thread_id)
        values = list(map(_line, file.values))
        entries = msgspec.to_builtins(msgspec.structs.replace(file, values=[]), builtin_types=(bytes,))
        texts = {name: _line(value) for name, value in entries.items() if name != "checkpoints"}
        texts |= {"checkpoints": _listed(list(map(_line, entries["checkpoints"]))), "values": _listed(values)}
        whole = "{\n" + ",\n".join(f' "{name}": {texts[name]}' for name in entries) + "\n}\n"
        if len(whole.encode()) > MAX_BYTES or unpacked_bytes(file, list(map(len, values))) > MAX_UNPACKED_BYTES:
            raise TooLargeError(file.thread_id)
        return whole

    def to_markdown(self) -> str:
        """A summary for a ticket."""
        return ticket(self._file)

    def regression_test(
        self,
        options: ReplayOptions,
        packet_name: str,
        *,
        result: ReplayResult | None = None,
        allows: Sequence[str] = (),
    ) -> str:
        """A pytest file, to be saved beside the packet, anywhere in the project that holds `options.graph`.

        It pins the values of `result`, if that is confirmed or passes. It may connect, write files or call a model only
        if `allows` names `network`, `writes` or `model`, whatever the options say.
        """
        start = self._history.checkpoint(options.checkpoint) if options.checkpoint else None
        return regression_test(self._file, for_a_test(options, result, allows), packet_name, start)


def _line(tree: Any) -> str:
    return safe_json(as_text(tree)).encode(errors="backslashreplace").decode()  # a lone surrogate becomes its escape


def _listed(lines: list[str]) -> str:
    return "[\n  " + ",\n  ".join(lines) + "\n ]" if lines else "[]"


def make_packet(
    source: Source,
    history: History,
    fault: Occurrence | None,
    facts: GraphFacts | None,
    context: dict[str, Any] | None,
    shapes_only: bool,
    checkpoint: str | None = None,
) -> Packet:
    """`checkpoint` is where the user chose to start a replay. The packet keeps what follows it too."""
    masker, at, start = Masker.for_history(history), _place(history, fault), ideal_start(history, fault).checkpoint
    file = PacketFile(
        notice=_SHAPES if shapes_only else _FULL,
        shapes_only=shapes_only,
        thread_id=None if shapes_only else history.thread_id,
        finding=_finding(fault, start, shapes_only) if fault else None,
        error=_error(at, masker, shapes_only),
        state={key: f"{_shape(value)}, {size(at.sizes[key])}" for key, value in at.values.items()},
        dropped=list(dict.fromkeys(masker.known(key) for c in at.root.lineage() for key in dropped_on_entry(c))),
        context=_context(context, facts),
        config_keys=list(at.metadata),
        tool_calls=_calls(at, masker, shapes_only),
        packages=facts.packages if facts else {},
        lacks=sorted(history.lacks),
    )
    if not shapes_only:
        starts = [start, history.checkpoint(checkpoint).root] if checkpoint else [start]
        pack = partial(packed_history, history, _needed_from(starts, history, fault), masker)
        with suppress(TooLargeError):  # its summary is still of use, so only `to_json` refuses
            file.checkpoints, file.values = with_rows(source, history.thread_id, pack)
    return Packet(file, history)


def _place(history: History, fault: Occurrence | None) -> Checkpoint:
    """The checkpoint that the packet describes."""
    place = fault and (fault.failed or (fault.place if history.latest.status != "failed" else None))
    return history.checkpoint(place.checkpoint_id) if place else history.latest


def _error(at: Checkpoint, masker: Masker, shapes_only: bool) -> str | None:
    error = next((task.error for task in at.tasks if task.error), None)
    return error and (error_type(error) if shapes_only else masker.text(error))


def _calls(at: Checkpoint, masker: Masker, shapes_only: bool) -> list[dict[str, Any]]:
    return [
        {
            "name": call.get("name"),
            "arguments": _shapes(call.get("args")) if shapes_only else to_json(masker.value(call.get("args"))),
        }
        for task in at.tasks
        for call in pending_calls(at, task)
    ]


def _context(given: dict[str, Any] | None, facts: GraphFacts | None) -> dict[str, str] | None:
    if given is not None:
        return _shapes(given)
    root = facts.schemas[0] if facts else None
    return dict.fromkeys(root.context_keys, f"declared by {root.context_type}") if root else None


def _needed_from(starts: list[Checkpoint], history: History, fault: Occurrence | None) -> set[Checkpoint]:
    """What came after the turn that failed adds nothing. A fault with no failure may need every turn to show."""
    last_turn = max(fault.failed.turn, starts[-1].turn) if fault and fault.failed else math.inf
    kept = {c for one in starts for c in (*with_needed_ancestors(one), *line_from(history, one))}
    remembered = {inner.root for one in starts for inner in subgraph_memory(history, one)}
    kept.update(c for root in remembered for c in line_from(history, root))
    return {c for c in kept if c.turn <= last_turn}


def _shape(value: Any) -> str:
    if isinstance(value, Typed):
        return str(value[TYPE])
    return kind_of(value) + (f" of {count(len(value), 'item')}" if isinstance(value, list | dict) else "")


def _shapes(values: Any) -> dict[str, str]:
    return {str(name): _shape(value) for name, value in values.items()} if isinstance(values, dict) else {}


def _finding(fault: Occurrence, start: Checkpoint, shapes_only: bool) -> PacketFinding:
    finding = PacketFinding(
        check=fault.check, severity=fault.severity, key=fault.key, cause=fault.cause, node=fault.node
    )
    if shapes_only:  # a summary can quote an error or an argument
        return finding
    return msgspec.structs.replace(
        finding,
        **{name: getattr(fault, name) for name in ("summary", "fix", "related", "reader", "writer")},
        first_bad=fault.place and fault.place.checkpoint_id,
        failed=fault.failed and fault.failed.checkpoint_id,
        start=start.id,
    )
