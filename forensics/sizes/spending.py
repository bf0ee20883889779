"""What one thread's model calls cost, and what part of that each field would account for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from forensics.analysis.growth import billed_replies
from forensics.config.prices import Price
from forensics.core.model import Checkpoint, History
from forensics.sizes.pricing import Call, charge
from forensics.sizes.thread_sizes import CAPS, ModelUse


class Spending:
    def __init__(self, history: History, prices: Sequence[Price], count: Callable[[Any], int]) -> None:
        self._count = count
        self.by_day: dict[int, float] = defaultdict(float)
        self._prompts: list[tuple[Checkpoint, int, float]] = []  # with the input tokens, and the price of one
        uses: dict[tuple[str, str | None], ModelUse] = {}
        for checkpoint, _, reply in billed_replies(history):
            call = Call.of(reply)
            paid = charge(call, checkpoint.created_at, prices)
            name = call.model, paid.priced_as if paid else None
            use = uses.setdefault(name, ModelUse(*name))
            use.calls += 1
            use.input_tokens += call.input_tokens
            use.cached_tokens += call.cache_read
            use.output_tokens += call.output_tokens
            if paid:
                use.input_usd += paid.input
                use.usd += paid.total
                if checkpoint.created_at:
                    self.by_day[checkpoint.created_at.toordinal()] += paid.total
                if call.input_tokens:
                    self._prompts.append((checkpoint, call.input_tokens, paid.input / call.input_tokens))
        self.models = tuple(uses.values())

    def in_prompts(self, key: str) -> float:
        """What the field cost if every prompt held it."""
        return sum(min(self._count(c.values[key]), read) * rate for c, read, rate in self._prompts if key in c.values)

    def cap_savings(self, key: str) -> tuple[float, ...]:
        """How much less that would be at each of CAPS."""
        saved = [0.0] * len(CAPS)
        for checkpoint, read, rate in self._prompts:
            items = checkpoint.values.get(key)
            if type(items) is list and len(items) > CAPS[0]:
                whole = min(self._count(items), read)
                newest = list(accumulate(map(self._count, items[: -CAPS[-1] - 1 : -1])))
                for rung, cap in enumerate(CAPS):
                    if cap < len(items):
                        saved[rung] += max(whole - newest[cap - 1], 0) * rate
        return tuple(filter(None, saved))  # they only fall, so the zeros are at the end
