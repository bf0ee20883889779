"""Runs a job in a child process, and reads its result as another history."""

import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.model import History
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView
from forensics.diagnosis.trial import Call, Divergence, Prompt, Run, TurnResult
from forensics.history import build_history
from forensics.replay.options import ReplayOptions
from forensics.runner import GraphRef, run_job
from forensics.runner.facts import GraphFacts
from forensics.scan.findings import Observe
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
    stops: tuple[Divergence, ...]
    turns: tuple[TurnResult, ...]
    unbuilt: tuple[str, ...]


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
    calls = tuple(_with_real_drops(call, history, GraphView(facts)) for call in result.calls)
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
        result.unbuilt,
        observed,
    )


def _with_real_drops(call: Call, history: History, graph: GraphView) -> Call:
    """LangGraph filters a returned update without a word."""
    parent = graph.parent_of(call.path)
    undeclared_above = [key for key in call.handed_up if parent and key not in parent.keys]
    return replace(call, dropped=tuple(dict.fromkeys([*_not_stored(call, history, graph), *undeclared_above])))


def _not_stored(call: Call, history: History, graph: GraphView) -> list[str]:
    tasks = (task for checkpoint in history.checkpoints for task in checkpoint.tasks)
    task = next((task for task in tasks if task.id == call.task_id and task.finished), None) if call.dropped else None
    if task is None or task.wrote("__root__") or task.wrote("__end__"):  # the whole value is saved, whatever its keys
        return []
    schema = graph.schema(call.path)
    # Other kinds of channel take a value without storing a write.
    unstored = {key.name for key in schema.keys.values() if key.channel not in ("plain", "reducer")} if schema else ()
    return [key for key in call.dropped if not (task.wrote(key) or key in unstored or key.startswith("__"))]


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
