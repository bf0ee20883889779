"""Runs a job in a child process, and reads its result as another history."""

import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from forensics import checks
from forensics.agent import GraphRef, run_job
from forensics.agent.facts import GraphFacts
from forensics.checks.finding import Occurrence
from forensics.checks.trial import Call, Prompt, Run, Stop, TurnResult
from forensics.contract import Contract
from forensics.history import build_history
from forensics.model import History
from forensics.replay.options import ReplayOptions
from forensics.scan.findings import Observe
from forensics.settings import Settings
from forensics.sources.rows import CheckpointRow, ValueRow, WriteRow

# These point at the checkpoint that tasks ran from, so at the start they are news. Others only repeat the recording.
_ABOUT_TASKS = ("parallel-write", "schema-drift", "unserializable", "node-error", "missing-key")


class _Rows(msgspec.Struct):
    values: list[ValueRow]
    checkpoints: list[CheckpointRow]
    writes: list[WriteRow]


class _Result(msgspec.Struct):
    rows: _Rows
    calls: tuple[Call, ...]
    prompts: tuple[Prompt, ...]
    stops: tuple[Stop, ...]
    turns: tuple[TurnResult, ...]


def run_graph(
    ref: GraphRef,
    facts: GraphFacts,
    job: dict[str, Any],
    options: ReplayOptions,
    *,
    protect: str | Path | None,
    settings: Settings,
    contract: Contract | None,
    cancel: threading.Event | None,
) -> Run:
    def attempt(job: dict[str, Any]) -> dict[str, Any]:
        network, keys = options.allow_network, options.live_model or options.allow_network
        return run_job(
            ref, job, protect=protect, allow_network=network, keep_keys=keys, timeout=options.timeout, cancel=cancel
        )

    answer = attempt(job)
    if "retry_with_async" in answer:  # neither invoke nor ainvoke suits every graph, and middleware hides which
        answer = attempt({**job, "use_async": answer["retry_with_async"]})
    result = msgspec.convert(answer, _Result)
    history = build_history(job["thread_id"], [*result.rows.values, *result.rows.checkpoints, *result.rows.writes])
    seeded = [row["header"]["id"] for row in job["seed"]]
    offset = job["turns"][0]["turn"] - history.checkpoint(seeded[-1]).turn
    for checkpoint in history.checkpoints:
        checkpoint.turn += offset
    calls = tuple(_with_real_drops(call, history, facts) for call in result.calls)
    observed = _observed(history, seeded, settings, contract)
    return Run(
        ref.label,
        facts,
        history,
        seeded[-1],
        frozenset(seeded),
        calls,
        result.prompts,
        result.stops,
        result.turns,
        observed,
    )


def _with_real_drops(call: Call, history: History, facts: GraphFacts) -> Call:
    """LangGraph filters a returned update without a word, so a drop is a returned key with no stored write."""
    if not call.dropped:
        return call
    task = next((t for c in history.checkpoints for t in c.tasks if t.id == call.task_id and t.finished), None)
    stored = {write.key for write in task.writes} if task else set(call.dropped)
    declared = {
        name
        for schema in facts.schemas
        if schema.path == call.path
        for name, key in schema.keys.items()
        if key.channel != "plain" and key.channel != "reducer"
    }
    dropped = (
        ()
        if "__root__" in stored
        else [k for k in call.dropped if k not in stored | declared and not k.startswith("__")]
    )
    return replace(call, dropped=tuple(dict.fromkeys(dropped)))


def _observed(
    history: History, seeded: list[str], settings: Settings, contract: Contract | None
) -> tuple[Occurrence, ...]:
    profile = Observe.under(settings, contract)(history)
    found = checks.judge([profile], settings, None, contract).found.get(history.thread_id, [])
    return tuple(
        occurrence
        for occurrence in found
        if occurrence.place is None
        or occurrence.place.checkpoint_id not in seeded
        or (occurrence.place.checkpoint_id == seeded[-1] and occurrence.check in _ABOUT_TASKS)
    )
