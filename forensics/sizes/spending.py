"""What one thread's model calls cost, and what part of that each field would account for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_intdigest

from forensics.analysis.replies import Reply
from forensics.config.prices import Price
from forensics.sizes.pricing import Call, charge
from forensics.sizes.thread_sizes import CAPS, PricedCall


class Spending:
    def __init__(self, replies: Sequence[Reply], prices: Sequence[Price], count: Callable[[Any], int]) -> None:
        self._count = count
        self.calls = [_priced(reply, prices) for reply in replies]
        # For each key, its value in each prompt, with the prompt's input tokens and the price of one.
        self._prompts: dict[str, list[tuple[Any, int, float]]] = defaultdict(list)
        for reply, call in zip(replies, self.calls, strict=True):
            if call.input_usd and call.input_tokens:
                for key, value in reply.prompt_state().items():
                    self._prompts[key].append((value, call.input_tokens, call.input_usd / call.input_tokens))

    def in_prompts(self, key: str) -> float:
        """Return what the field cost if every prompt held it."""
        return sum(min(self._count(value), read) * rate for value, read, rate in self._prompts[key])

    def cap_savings(self, key: str) -> tuple[float, ...]:
        """Return how much less the field would have cost at each of CAPS."""
        saved = [0.0] * len(CAPS)
        for items, read, rate in self._prompts[key]:
            if type(items) is list and len(items) > CAPS[0]:
                whole = min(self._count(items), read)
                newest = list(accumulate(map(self._count, items[: -CAPS[-1] - 1 : -1])))
                for rung, cap in enumerate(CAPS):
                    if cap < len(items):
                        saved[rung] += max(whole - newest[cap - 1], 0) * rate
        return tuple(filter(None, saved))  # they only fall, so the zeros are at the end


def _priced(reply: Reply, prices: Sequence[Price]) -> PricedCall:
    call, when = Call.of(reply.message), reply.checkpoint.created_at
    identity = xxh3_64_intdigest(reply.identity.encode(errors="replace"))
    day = when.toordinal() if when else None
    priced = PricedCall(identity, day, call.model, call.input_tokens, call.cache_read, call.output_tokens)
    if paid := charge(call, when, prices):
        priced.priced_as, priced.input_usd, priced.usd = paid.priced_as, paid.input, paid.total
    return priced
