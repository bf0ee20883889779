"""The result of a replay, and its masked form."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from forensics.core.model import History
from forensics.diagnosis.trial import Run
from forensics.privacy.masker import Masker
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


def masker_for(histories: list[History], options: ReplayOptions) -> Masker:
    """Live code can also quote a secret from the options or the environment, in an error or a traceback."""
    secrets = Masker.for_values([options.context, options.config, options.input, dict(os.environ)]).secrets
    secrets = {text: secret for text, secret in secrets.items() if secret.certain}
    for history in histories:
        secrets = Masker.for_history(history).secrets | secrets
    return Masker(secrets)


def with_masked_errors(run: Run, masker: Masker) -> Run:
    """This comes before the verdict, which shortens them: half of a secret would no longer be recognised."""

    def clean(value: Any) -> Any:
        return tuple(map(masker.text, value)) if isinstance(value, tuple) else value and masker.text(value)

    def texts(items: tuple[Any, ...], *fields: str) -> tuple[Any, ...]:
        return tuple(msgspec.structs.replace(i, **{name: clean(getattr(i, name)) for name in fields}) for i in items)

    return replace(
        run,
        calls=texts(run.calls, "error", "traceback", "caught"),
        turns=texts(run.turns, "error", "traceback"),
        stops=texts(run.stops, "subject", "detail"),
    )


def masked(result: ReplayResult, masker: Masker) -> ReplayResult:
    """This comes after the verdict, which must see the real values."""
    baseline, candidate = result.baseline, result.candidate
    return replace(
        result,
        reason=masker.text(result.reason),
        cause=result.cause and masker.text(result.cause),
        recorded=result.recorded and masker.history(result.recorded),
        baseline=baseline and replace(baseline, history=masker.history(baseline.history)),
        candidate=candidate and replace(candidate, history=masker.history(candidate.history)),
    )
