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
    given = [options.context, options.contexts, options.config, options.input, options.replies, *agent_variables()]
    secrets = {text: secret for text, secret in Masker.for_values(given).secrets.items() if secret.certain}
    for history in (*histories, *(run.history for run in runs if run)):
        secrets = Masker.for_history(history).secrets | secrets
    return Masker(secrets)


def value_masker(masker: Masker | None) -> Callable[[Any], Any]:
    """A request or a question was never stored, so it may hold a secret that no history does."""
    return (lambda value: mask(masker.value(value))) if masker else (lambda value: value)


def with_masked_errors(run: Run, masker: Masker) -> Run:
    """This comes before the verdict, which shortens them: half of a secret would no longer be recognised."""

    def clean(value: Any) -> Any:
        return tuple(map(masker.text, value)) if isinstance(value, tuple) else value and masker.text(value)

    def texts(items: tuple[Any, ...], *fields: str) -> tuple[Any, ...]:
        return tuple(replace(item, **{name: clean(getattr(item, name)) for name in fields}) for item in items)

    return replace(
        run,
        calls=texts(run.calls, "error", "traceback", "caught"),
        turns=texts(run.turns, "error", "traceback"),
        stops=texts(run.stops, "subject", "detail"),
    )


def to_show(run: Run, masker: Masker | None) -> Run:
    """This comes after the verdict, which must see the real values. What only the verdict needed is left out."""
    tasks = tuple(
        replace(task, inputs={}, questions=(), stored=(), signature=None, stop=None) for task in run.task_runs
    )
    prompts = tuple(replace(prompt, request={}, guess=None) for prompt in run.prompts)
    return replace(
        run, task_runs=tasks, prompts=prompts, history=masker.history(run.history) if masker else run.history
    )
