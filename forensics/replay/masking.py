"""Masks what a replay shows. Live code can quote a secret from its options or its environment, too."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from forensics.core.model import History
from forensics.privacy.masker import Masker, mask
from forensics.replay.options import ReplayOptions
from forensics.replay.run import Run
from forensics.runner.variables import agent_variables


def masker_for(histories: list[History], runs: list[Run | None], options: ReplayOptions) -> Masker:
    given = [
        options.context,
        options.contexts,
        options.config,
        options.input,
        options.inputs,
        options.replies,
        *agent_variables(),
    ]
    secrets = {text: secret for text, secret in Masker.for_values(given).secrets.items() if secret.certain}
    for history in (*histories, *(run.history for run in runs if run)):
        secrets = Masker.for_history(history).secrets | secrets
    return Masker(secrets)


def value_masker(masker: Masker | None) -> Callable[[Any], Any]:
    """A request or a question was never stored, so it may hold a secret that no history does."""
    return (lambda value: mask(masker.value(value))) if masker else (lambda value: value)


def to_show(run: Run, masker: Masker | None) -> Run:
    """The run without what only the verdict needed, and with its secrets masked."""
    shown = replace(
        run,
        task_runs=_without(run.task_runs, key_input=None, questions=(), stored=(), signature=None, stop=None),
        prompts=_without(run.prompts, request={}, guess=None, live_reply=None),
        calls=_without(run.calls, arguments=None, result=None, key_value=""),
        file_writes={},
    )
    if masker is None:
        return shown
    return replace(
        shown,
        history=masker.history(run.history),
        calls=_masked(shown.calls, masker, "error", "traceback"),
        turns=_masked(run.turns, masker, "error", "traceback"),
        stops=_masked(run.stops, masker, "subject", "detail"),
    )


def _without(items: tuple[Any, ...], **blanks: Any) -> tuple[Any, ...]:
    return tuple(replace(item, **blanks) for item in items)


def _masked(items: tuple[Any, ...], masker: Masker, *fields: str) -> tuple[Any, ...]:
    def texts(item: Any) -> dict[str, str]:
        return {name: masker.text(text) for name in fields if (text := getattr(item, name))}

    return tuple(replace(item, **texts(item)) for item in items)
