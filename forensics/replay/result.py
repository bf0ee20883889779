"""The result of a replay, and its masked form."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from forensics.checks.trial import Run
from forensics.model import History
from forensics.redact import Masker
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan
from forensics.replay.verdict import Verdict


@dataclass(frozen=True)
class ReplayResult:
    thread_id: str
    verdict: Verdict
    reason: str
    plan: Plan | None  # None, like the runs, when a thread of a batch could not be replayed
    recorded: History | None = field(default=None, repr=False)
    baseline: Run | None = field(default=None, repr=False)
    candidate: Run | None = field(default=None, repr=False)
    cause: str | None = None  # what the probes added to the finding
    was_healthy: bool = False  # it was replayed only to catch a regression

    @property
    def ok(self) -> bool:
        return self.verdict in ("confirmed", "passes")


def masked(result: ReplayResult, options: ReplayOptions) -> ReplayResult:
    """Live code can also quote a secret from the options or the environment, in an error or a traceback."""
    histories = [
        h for h in (result.recorded, *(run.history for run in (result.baseline, result.candidate) if run)) if h
    ]
    secrets = Masker.for_values([options.context, options.config, options.input, dict(os.environ)]).secrets
    secrets = {text: secret for text, secret in secrets.items() if secret.certain}
    for history in histories:
        secrets = Masker.for_history(history).secrets | secrets
    masker = Masker(secrets)

    def texts(items: tuple[Any, ...], *fields: str) -> tuple[Any, ...]:
        def clean(value: Any) -> Any:
            return tuple(map(masker.text, value)) if isinstance(value, tuple) else value and masker.text(value)

        return tuple(
            msgspec.structs.replace(item, **{name: clean(getattr(item, name)) for name in fields}) for item in items
        )

    def run(one: Run | None) -> Run | None:
        return one and replace(
            one,
            history=masker.history(one.history),
            calls=texts(one.calls, "error", "traceback", "caught"),
            turns=texts(one.turns, "error", "traceback"),
            stops=texts(one.stops, "subject", "detail"),
        )

    return replace(
        result,
        reason=masker.text(result.reason),
        cause=result.cause and masker.text(result.cause),
        recorded=result.recorded and masker.history(result.recorded),
        baseline=run(result.baseline),
        candidate=run(result.candidate),
    )
