"""Tests each field's peak against the budgets of a contract."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from forensics.config.contract import Contract
from forensics.core.errors import ConfigError
from forensics.core.model import START
from forensics.core.wording import count, names
from forensics.sizes.fields import Held, Unit, limits_of
from forensics.sizes.thread_sizes import ThreadSizes


@dataclass(frozen=True, slots=True)
class Breach:
    """A field whose peak passed its budget."""

    field: str
    unit: Unit
    budget: int
    peak: int
    threads: tuple[str, ...]  # the worst first
    summary: str


class Budgets:
    def __init__(
        self, contract: Contract | None, threads: Mapping[str, ThreadSizes], held: dict[str, Held], *, exact: bool
    ) -> None:
        self.rules = {name: rule for name, rule in contract.keys.items() if limits_of(rule)} if contract else {}
        self.tested = 0
        self.breaches: list[Breach] = []
        self.notices: list[str] = []
        self.unproven: list[str] = []  # the fields that may be over budget where we cannot see
        self._threads, self._held, self._exact = threads, held, exact
        self._bound = _threads_that_ran(contract.nodes, threads) if contract and self.rules else set()
        if contract and not self.rules:
            self.notices.append("The contract sets no max_tokens or max_bytes, so no budget was tested.")
        for name in self.rules:
            self._test(name)

    def bound(self, name: str) -> Held:
        """Return the field's sizes in the threads that its budget applies to."""
        held = self._held.get(name, {}) if name in self.rules else {}
        return {thread: sizes for thread, sizes in held.items() if thread in self._bound}

    def _test(self, name: str) -> None:
        if not (held := self.bound(name)):
            self._note_absent(name)
            return
        limits = limits_of(self.rules[name])
        self.tested += len(limits)
        self.breaches += filter(None, (self._breach(name, unit, limit, held) for unit, limit in limits.items()))
        unread = [t for t in held if self._threads[t].unreadable or ("tokens" in limits and held[t].unreadable)]
        if unread:
            self.unproven.append(name)
            self.notices.append(f"`{name}` is partly unreadable in {count(len(unread), 'thread')}, so it may be over.")

    def _note_absent(self, name: str) -> None:
        notice = f"No thread that the contract binds holds `{name}`, so its budget was not tested."
        others = self._held.keys() - self.rules.keys()
        if name not in self._held and (near := get_close_matches(name, others, n=1, cutoff=0.85)):
            self.unproven.append(name)
            notice += f" Did you mean `{near[0]}`?"
        self.notices.append(notice)

    def _breach(self, name: str, unit: Unit, budget: int, held: Held) -> Breach | None:
        peaks = {thread: getattr(sizes, f"peak_{unit}") or 0 for thread, sizes in held.items()}
        over = sorted((thread for thread in peaks if peaks[thread] > budget), key=lambda thread: -peaks[thread])
        if not over:
            return None
        worst = over[0]
        about = "an estimated " if held[worst].delta or (unit == "tokens" and not self._exact) else ""
        summary = (
            f"`{name}` passed its budget of {budget:,} {unit} in {len(over):,} of {count(len(held), 'thread')}, "
            f"and reached {about}{peaks[worst]:,} in {worst}."
        )
        return Breach(name, unit, budget, peaks[worst], tuple(over), summary)


def _threads_that_ran(nodes: tuple[str, ...], threads: Mapping[str, ThreadSizes]) -> set[str]:
    """Return the threads that ran any of the nodes, or all threads if no node is named."""
    found = {name for name, thread in threads.items() if not nodes or set(nodes) & set(thread.nodes)}
    if threads and not found:
        ran = names(sorted({node for thread in threads.values() for node in thread.nodes} - {START}), 10)
        raise ConfigError(f"No thread ran any of the contract's `nodes`, so no budget can be tested. They ran {ran}.")
    return found
