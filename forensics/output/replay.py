"""Plans and verdicts as JSON."""

from typing import Any

from forensics.core.values import to_json
from forensics.output.records import record
from forensics.replay.plan import BatchPlan, Plan
from forensics.replay.run import Run
from forensics.rerun.result import ReplayResult, approval_in, review_of, verdict_of
from forensics.verdict.differences import Difference
from forensics.verdict.review import ReviewItem
from forensics.verdict.sentences import in_full, request_diff

_CALL = ("kind", "name", "turn", "live", "state_keys", "context_type", "reads", "lost", "dropped", "error", "traceback")


def _fields(value: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def plan_json(plan: Plan) -> dict[str, Any]:
    return {**record(plan), "fault": plan.fault and _fields(plan.fault, "check", "severity", "key", "cause", "summary")}


def batch_json(batch: BatchPlan) -> dict[str, Any]:
    return {"plans": [plan_json(plan) for plan in batch.plans], "skipped": batch.skipped}


def difference_json(difference: Difference) -> dict[str, Any]:
    values = {"before": to_json(difference.before), "after": to_json(difference.after)}
    return {**_fields(difference, "path", "node", "reason", "kind", "turn"), **values}


def item_json(item: ReviewItem) -> dict[str, Any]:
    return {
        **difference_json(item.difference),
        "summary": in_full(item.difference),
        "diff": request_diff(item.difference),
        "threads": item.threads,
        "folded": [in_full(one) for one in (*item.repeats, *item.consequences)],
    }


def _run_json(run: Run | None) -> dict[str, Any] | None:
    if run is None:
        return None
    return {
        "file": run.manifest.file,
        "packages": run.facts.packages if run.facts else {},
        "tasks": [
            {**_fields(task, "turn", "path", "node", "how", "router", "changed"), "replies": run.replies_in(task)}
            for task in run.task_runs
        ],
        "calls": [_fields(call, *_CALL) for call in run.calls],
        "stops": run.stops,
        "turns": run.turns,
        "values": to_json(run.history.latest.values),
    }


def _verdict_json(result: ReplayResult) -> dict[str, Any]:
    return {
        **_fields(result, "thread_id", "verdict", "reason", "not_tested"),
        "differences": [difference_json(one) for one in result.differences],
    }


def result_json(result: ReplayResult) -> dict[str, Any]:
    return {
        **_verdict_json(result),
        "review": [item_json(item) for item in result.review],
        "approval": result.approval,
        "cause": result.cause,
        "plan": result.plan and plan_json(result.plan),
        "baseline": _run_json(result.baseline),
        "candidate": _run_json(result.candidate),
    }


def verify_json(results: list[ReplayResult]) -> dict[str, Any]:
    return {
        "fixed": not any(result.fails_verify for result in results),
        "verdict": verdict_of(results),
        "review": [item_json(item) for item in review_of(results)],
        "approval": approval_in(results),
        "results": [{**_verdict_json(one), **_fields(one, "was_healthy", "fails_verify")} for one in results],
    }
