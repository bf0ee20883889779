"""Model cost across threads: by model, by thread and by field. Every figure is an estimate, in US dollars."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from forensics.sizes.fields import Held, billing_evidence
from forensics.sizes.pricing import SETTINGS, prices_date, prices_version
from forensics.sizes.thread_sizes import FieldSizes, ModelUse, ThreadSizes

REST_OF_PROMPT, OUTPUT = "(rest of the prompt)", "(output)"
_COSTLIEST = 10
PromptShares = dict[str, dict[str, float]]
"""By field and thread, how much of `FieldSizes.prompt_usd` counts: 1, or less if the fields exceed the bill."""


@dataclass(frozen=True, slots=True)
class ModelCost:
    model: str
    priced_as: str | None
    calls: int
    input_tokens: int
    cached_tokens: int  # the part of `input_tokens` that was read from the provider's cache
    output_tokens: int
    usd: float | None  # None when the model's price is unknown


@dataclass(frozen=True, slots=True)
class Cost:
    """A thread or a field, and its part of the whole."""

    name: str
    usd: float
    share: float


@dataclass(frozen=True, slots=True)
class Money:
    usd: float | None = None  # of the calls that have a price; None when none has
    unpriced_calls: int = 0
    prices: str | None = None  # where they come from
    prices_date: str | None = None  # of the bundled ones
    models: tuple[ModelCost, ...] = ()
    threads: tuple[Cost, ...] = ()  # the costliest
    fields: tuple[Cost, ...] = ()  # with the rest of the prompt and the output, so that they add up to `usd`

    def of_field(self, name: str) -> float | None:
        """None when there is no sign that the field reaches a prompt, or no price."""
        return next((cost.usd for cost in self.fields if cost.name == name), None)


def prompt_shares(threads: Mapping[str, ThreadSizes], held: dict[str, Held]) -> PromptShares:
    verdicts = {name: billing_evidence(each).verdict for name, each in held.items()}
    shares: PromptShares = defaultdict(dict)
    for thread_id, thread in threads.items():
        inside = {n: s.prompt_usd for n, s in thread.fields.items() if s.prompt_usd and _in_prompt(s, verdicts[n])}
        for name in inside:
            shares[name][thread_id] = min(1.0, sum(use.input_usd for use in thread.models) / sum(inside.values()))
    return dict(shares)


def _in_prompt(sizes: FieldSizes, verdict: str) -> bool:
    """A thread that is too short to tell goes by the others. With no evidence at all, only a conversation counts."""
    if sizes.tracks_billing is not None:
        return sizes.tracks_billing and verdict != "no sign"
    return verdict == "tracks" or (sizes.conversation and verdict != "no sign")


def add_up(threads: Mapping[str, ThreadSizes], held: dict[str, Held], shares: PromptShares) -> Money:
    uses: dict[tuple[str, str | None], list[ModelUse]] = defaultdict(list)
    for thread in threads.values():
        for use in thread.models:
            uses[use.model, use.priced_as].append(use)
    models = tuple(sorted(map(_model_cost, uses.values()), key=lambda one: (-(one.usd or 0), -one.calls, one.model)))
    unpriced = sum(model.calls for model in models if model.usd is None)
    sources = {prices_version() if m.priced_as != SETTINGS else SETTINGS for m in models if m.priced_as}
    if not sources:
        return Money(unpriced_calls=unpriced, models=models)
    total = sum(model.usd or 0 for model in models)
    prompts = sum(use.input_usd for each in uses.values() for use in each)
    by_field = {
        name: sum(held[name][thread].prompt_usd * share for thread, share in each.items())
        for name, each in shares.items()
    }
    rest = {REST_OF_PROMPT: prompts - sum(by_field.values()), OUTPUT: total - prompts}
    by_thread = {thread_id: sum(use.usd for use in thread.models) for thread_id, thread in threads.items()}
    return Money(
        usd=total,
        unpriced_calls=unpriced,
        prices=" and ".join(sorted(sources)),
        prices_date=prices_date() if sources != {SETTINGS} else None,
        models=models,
        threads=_ranked(by_thread, total)[:_COSTLIEST],
        fields=_ranked(by_field, total) + _ranked(rest, total),
    )


def _model_cost(uses: list[ModelUse]) -> ModelCost:
    first = uses[0]
    return ModelCost(
        first.model,
        first.priced_as,
        sum(use.calls for use in uses),
        sum(use.input_tokens for use in uses),
        sum(use.cached_tokens for use in uses),
        sum(use.output_tokens for use in uses),
        sum(use.usd for use in uses) if first.priced_as else None,
    )


def _ranked(amounts: dict[str, float], total: float) -> tuple[Cost, ...]:
    ranked = sorted(amounts.items(), key=lambda pair: (-pair[1], pair[0]))
    return tuple(Cost(name, usd, usd / total) for name, usd in ranked if usd > total * 1e-9)
