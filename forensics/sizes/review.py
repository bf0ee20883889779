"""The state-size review: what each field costs across a source, and what would cost less."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import fmean

import msgspec

from forensics.analysis.tokens import TokenCounter
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError, SourceError
from forensics.core.model import START
from forensics.core.wording import count, names
from forensics.scan import Scan
from forensics.sizes.advice import Advice, advise
from forensics.sizes.daily import Day, recent_days
from forensics.sizes.fields import FieldReview, Held, Part, Unit, budgets, largest, review_field
from forensics.sizes.money import Money, add_up, prompt_shares
from forensics.sizes.thread_sizes import Layout, ThreadSizes, Trace

VERSION = 1  # of a saved review; the first release wrote none
BOOKKEEPING = "(bookkeeping)"
ABOUT_BYTES = (
    "Bytes are serialized bytes in checkpoints and writes, before page overhead, indexes or Postgres compression. "
    "Bookkeeping is LangGraph's own: versions, metadata, routing, errors, and its copy of each input and Send."
)
ABOUT_BILLING = (
    "Stored tokens are not billed tokens: state costs model tokens only if it reaches a prompt. Prompts are not "
    "stored, so a field that tracks billed input is evidence and not proof, and one that never changes cannot be told."
)
_HEAVIEST = 10


@dataclass(frozen=True, slots=True)
class Breach:
    """A field whose peak passed its budget."""

    field: str
    unit: Unit
    budget: int
    peak: int
    threads: tuple[str, ...]  # the worst first
    summary: str


@dataclass(frozen=True, slots=True)
class Review:
    label: str
    threads: int
    checkpoints: int
    turns: int
    bytes: int  # the fields' and the bookkeeping's
    bookkeeping_bytes: int
    bookkeeping_share: float
    layout: Layout | None
    first_updated: datetime | None
    last_updated: datetime | None
    tokenizer: str
    exact: bool  # False when token counts are estimates
    model_calls: int  # those that reported their usage
    billed_input_tokens: int
    fields: tuple[FieldReview, ...]  # the largest on disk first
    heaviest_threads: tuple[Part, ...]
    trace: Trace | None  # of the heaviest thread
    advice: tuple[Advice, ...]  # the largest saving first
    budgets: int  # how many of the contract's were tested
    breaches: tuple[Breach, ...]
    skipped: dict[str, str]  # threads that could not be read, and why
    notices: tuple[str, ...]
    # A review that the first release saved lacks these.
    money: Money = Money()  # noqa: RUF009 (it is frozen)
    days: tuple[Day, ...] = ()  # the latest, oldest first
    bytes_per_day: float | None = None  # the mean of `days`
    usd_per_day: float | None = None
    version: int = VERSION

    def field(self, name: str) -> FieldReview | None:
        return next((field for field in self.fields if field.name == name), None)


def build_review(
    label: str,
    scanned: Scan[ThreadSizes],
    settings: Settings,
    contract: Contract | None,
    since: datetime | None = None,
    coverage: Callable[[], object] = str,
) -> Review:
    scanned = replace(scanned, results=dict(scanned.results))  # each is read many times, so decode it once
    threads = list(scanned.results.values())
    checkpoints = sum(thread.checkpoints for thread in threads)
    if (checkpoints or scanned.skipped) and checkpoints == sum(thread.unreadable for thread in threads):
        why = "Its checkpoints are encrypted, pickled or damaged; `forensics history` says which."
        raise SourceError(f"Nothing in {label} could be measured. {next(iter(scanned.skipped.values()), why)}")
    total, bookkeeping = sum(thread.disk for thread in threads), sum(thread.bookkeeping for thread in threads)
    held: dict[str, Held] = {}
    for thread_id, thread in scanned.results.items():
        for name, sizes in thread.fields.items():
            held.setdefault(name, {})[thread_id] = sizes
    rules = {name: rule for name, rule in contract.keys.items() if budgets(rule)} if contract else {}
    nodes = set(contract.nodes if contract else ())
    if rules and nodes and threads and all(nodes.isdisjoint(thread.nodes) for thread in threads):
        ran = names(sorted({node for thread in threads for node in thread.nodes} - {START}), 10)
        raise ConfigError(f"No thread ran any of the contract's `nodes`, so no budget can be tested. They ran {ran}.")
    bound = {
        name: {t: sizes for t, sizes in held.get(name, {}).items() if not nodes or nodes & {*scanned.results[t].nodes}}
        for name in rules
    }
    fields = [
        review_field(name, each, total, settings.context_window, rules.get(name), bound.get(name, {}))
        for name, each in held.items()
    ]
    counter = TokenCounter(settings.tokenizer)
    heaviest = largest({thread_id: thread.disk for thread_id, thread in scanned.results.items()}, total, _HEAVIEST)
    times = [thread.updated_at for thread in threads if thread.updated_at]
    layouts = Counter(thread.layout for thread in threads if thread.layout)
    tested = [(name, unit, limit) for name, rule in rules.items() if bound[name] for unit, limit in budgets(rule)]
    breaches = (_breach(name, unit, limit, bound[name], counter.exact) for name, unit, limit in tested)
    notices = list(_notices(scanned, checkpoints, counter.exact, coverage))
    if contract and not rules:
        notices.append("The contract sets no max_tokens or max_bytes, so no budget was tested.")
    untested = (name for name in rules if not bound[name])
    notices += (f"No thread that the contract binds holds `{name}`, so its budget was not tested." for name in untested)
    shares = prompt_shares(scanned.results, held)
    money = add_up(scanned.results, held, shares)
    days = recent_days(threads, since, priced=money.usd is not None)
    return Review(
        label=label,
        threads=len(threads),
        checkpoints=checkpoints,
        turns=sum(thread.turns for thread in threads),
        bytes=total,
        bookkeeping_bytes=bookkeeping,
        bookkeeping_share=bookkeeping / total if total else 0.0,
        layout=layouts.most_common(1)[0][0] if layouts else None,
        first_updated=min(times, default=None),
        last_updated=max(times, default=None),
        tokenizer=counter.label,
        exact=counter.exact,
        model_calls=sum(thread.model_calls for thread in threads),
        billed_input_tokens=sum(thread.billed_tokens for thread in threads),
        fields=tuple(sorted(fields, key=lambda field: (-field.bytes, field.name))),
        heaviest_threads=heaviest,
        trace=msgspec.msgpack.decode(scanned.results[heaviest[0].name].trace, type=Trace) if heaviest else None,
        advice=advise(threads, held, settings.oversized_bytes, shares),
        budgets=len(tested),
        breaches=tuple(filter(None, breaches)),
        skipped=scanned.skipped,
        notices=tuple(notices),
        money=money,
        days=days,
        bytes_per_day=fmean(day.bytes for day in days) if days else None,
        usd_per_day=fmean(day.usd or 0 for day in days) if days and money.usd is not None else None,
    )


def _breach(name: str, unit: Unit, budget: int, held: Held, exact: bool) -> Breach | None:
    peaks = {
        thread: (sizes.peak_tokens if unit == "tokens" else sizes.peak_bytes) or 0 for thread, sizes in held.items()
    }
    over = sorted((thread for thread in peaks if peaks[thread] > budget), key=lambda thread: -peaks[thread])
    if not over:
        return None
    peak = peaks[over[0]]
    about = "an estimated " if held[over[0]].delta or (unit == "tokens" and not exact) else ""
    summary = (
        f"`{name}` passed its budget of {budget:,} {unit} in {len(over):,} of {count(len(held), 'thread')}, "
        f"and reached {about}{peak:,} in {over[0]}."
    )
    return Breach(name, unit, budget, peak, tuple(over), summary)


def _notices(
    scanned: Scan[ThreadSizes], checkpoints: int, exact: bool, coverage: Callable[[], object]
) -> Iterator[str]:
    threads = scanned.results.values()
    if not threads:
        yield f"There are no threads to review. {coverage()}".strip()
    if scanned.skipped:
        why = next(iter(scanned.skipped.values()))
        yield f"No figure includes {count(len(scanned.skipped), 'thread')} that could not be read. {why}"
    if unreadable := sum(thread.unreadable for thread in threads):
        yield (
            f"{unreadable:,} of {count(checkpoints, 'checkpoint')} could not be decoded. "
            "Their bytes count as bookkeeping, and tokens come from the others."
        )
    if opaque := sum(thread.unreadable_values > 0 for thread in threads):
        yield f"Unreadable values in {count(opaque, 'thread')} count in bytes, and not in tokens or token budgets."
    if inner := sum(thread.in_subgraphs for thread in threads):
        yield f"Subgraphs hold {count(inner, 'checkpoint')}. Their fields count by name with the top-level graph's."
    if forked := sum(thread.in_forks for thread in threads):
        yield f"Abandoned forks hold {count(forked, 'checkpoint')}. They count in bytes, and not in tokens or growth."
    if any(sizes.delta for thread in threads for sizes in thread.fields.values()):
        yield "Delta fields are rebuilt from their writes, so their tokens are inferred. Their bytes on disk are exact."
    if doubtful := sum(thread.doubtful for thread in threads):
        yield f"A delta field could not be rebuilt reliably in {count(doubtful, 'thread')}, so its tokens may be wrong."
    if not all(thread.complete for thread in threads):
        yield "Only each thread's latest checkpoint is stored. It counts as one turn and as the peak, with no growth."
    if not exact:
        yield "No tokenizer is installed, so every token count is an estimate (bytes / 4)."
