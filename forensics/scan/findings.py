"""Runs every check over a source."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.convert import refuse_unknown
from forensics.config.settings import FoundSettings, Settings
from forensics.core.errors import NotFoundError, SourceError
from forensics.core.model import LACKS, Beginning, History
from forensics.core.wording import count
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import CHECK_FAILED, Finding, Occurrence, find_by_id, group
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Glance, Profile, glance_of
from forensics.diagnosis.profiles import Profiles
from forensics.runner.facts import GraphFacts
from forensics.scan import Scan
from forensics.scan.packet_finding import with_packet_finding
from forensics.scan.results import Results
from forensics.sources.packet import PacketFinding
from forensics.sources.rows import not_given_notice

_LACKS = LACKS | {"history": "earlier checkpoints"}
_UNDECODABLE = "Its checkpoints are encrypted, pickled or damaged; `forensics history` says which."
NEEDS_GRAPH = "Only the graph's code shows these, and no graph was given."


@dataclass(frozen=True)
class Observe:
    settings: Settings
    budgeted: tuple[str, ...] = ()
    packet_finding: PacketFinding | None = None
    constant: tuple[str, ...] = ()
    versions: tuple[tuple[str, int, str], ...] = ()  # of the checks; the index is keyed by all of these fields
    claims: tuple[str, ...] = ()  # which threads the settings give to which graph
    for_graph: bool = field(default=True, repr=False)
    name = "checks"
    result_type = Profile
    glance_type = Glance

    @classmethod
    def under(cls, settings: Settings, contract: Contract | None) -> "Observe":
        rules = contract.keys.items() if contract else ()
        return cls(
            settings,
            budgeted=tuple(sorted(key for key, rule in rules if rule.max_tokens is not None)),
            constant=tuple(sorted(key for key, rule in rules if rule.constant)),
            versions=tuple((check.name, check.version, check.origin) for check in checks.in_use(settings).values()),
            claims=tuple(repr(one) for one in settings.graphs if one.threads or one.metadata),
        )

    @property
    def may_abridge(self) -> bool:
        """Counting tokens needs whole values, and so may a team's own check."""
        return not self.budgeted and checks.in_use(self.settings) is checks.CHECKS

    @property
    def detail(self) -> int:
        return int(self.for_graph)

    def __call__(self, history: History) -> Profile:
        profile = checks.observe(history, self.settings, self.budgeted, self.constant, for_graph=self.for_graph)
        if self.packet_finding:
            profile = with_packet_finding(profile, history, self.packet_finding)
        return replace(profile, glance=glance_of(profile))


@dataclass(frozen=True)
class CheckResult:
    findings: list[Finding]
    threads: int  # how many were judged
    ignored: int  # occurrences hidden by the settings
    skipped: dict[str, str]  # threads that could not be read, and why
    notices: tuple[str, ...]
    _population: Population = field(repr=False, compare=False)
    skipped_checks: dict[str, str] = field(default_factory=dict)  # checks, or causes, that could not run, and why
    unreadable_values: int = 0
    _scan: Scan[Profile] = field(default_factory=Scan, repr=False, compare=False)

    @property
    def has_faults(self) -> bool:
        """Whether there is anything worse than a note."""
        return any(finding.severity != "note" for finding in self.findings)

    @property
    def clean(self) -> bool:
        """Whether there are threads, all of them were checked, and there is nothing worse than a note."""
        return self.threads > 0 and not self.skipped and not self.has_faults

    @property
    def checks(self) -> dict[str, Check]:
        """Those in use, a team's own too. `Finding.check` is a key of this."""
        return checks.in_use(self._population.settings)

    def why_skipped(self) -> list[str]:
        """`skipped_checks` in sentences, one for each reason."""
        by_reason: dict[str, list[str]] = {}
        for name, why in self.skipped_checks.items():
            by_reason.setdefault(why, []).append(name)
        return [f"Not checked: {', '.join(names)}. {why}" for why, names in by_reason.items()]

    def finding(self, finding_id: str) -> Finding:
        if found := find_by_id(self.findings, finding_id.strip()):
            return found
        raise NotFoundError(
            f"There is no finding {finding_id!r}. `forensics check` lists their ids; give it the same "
            "--graph and --contract."
        )

    def healthy_peers(self, thread_id: str) -> list[str]:
        """Finished threads of the same graph with no error or warning, the most alike first."""
        return [thread for thread, faults in self.faults_of_peers(thread_id).items() if not faults]

    def faults_of_peers(self, thread_id: str) -> dict[str, int]:
        """Count the errors and warnings of each finished thread of the same graph. The fewest and likest come first."""
        population = self._population
        profile = population.profiles.get(thread_id)
        if profile is None:
            return {}
        ranked = []
        for peer in population.peers(profile).threads:
            if peer.thread_id != thread_id and peer.status == "finished" and not peer.unreadable:
                faults = sum(found.severity != "note" for found in population.found.get(peer.thread_id, ()))
                likeness = len(peer.ran.keys() & profile.ran.keys())
                ranked.append((-faults, likeness, peer.latest.checkpoint_id, peer.thread_id))
        return {thread: -faults for faults, _, _, thread in sorted(ranked, reverse=True)}


def conclude(
    label: str,
    scanned: Scan[Profile],
    settings: Settings,
    facts: GraphFacts | None,
    contract: Contract | None,
    only: Sequence[str] | None = None,
    since: datetime | None = None,
) -> CheckResult:
    """Judge the scanned threads together, and report on those in `only`."""
    plain_names = (rule.check for rule in settings.ignore if not set(rule.check) & set("*?["))
    in_use = checks.in_use(settings)
    if not isinstance(settings, FoundSettings):  # its ignores may name checks that were not loaded
        refuse_unknown(plain_names, in_use, "An [[ignore]] in the settings", "check")
    chosen = {*scanned.results, *scanned.skipped} if only is None else set(only)
    everyone = _profiles_of(scanned.results)
    tally = _Tally(everyone if only is None else everyone.only(filter(chosen.__contains__, scanned.results)))
    unread = {thread: why for thread, why in scanned.skipped.items() if thread in chosen}
    skipped = unread | dict.fromkeys(tally.undecodable, _UNDECODABLE)
    if skipped and tally.unreadable == tally.checkpoints:
        raise SourceError(f"Nothing in {label} could be checked. {next(iter(skipped.values()))}")
    skipped = {thread: why for thread, why in skipped.items() if not settings.ignores_thread(thread)}

    population = checks.judge(everyone, settings, facts, contract)
    found = _occurrences(population, chosen, since)
    kept = [fault for fault in found if not is_ignored(fault, settings, fault.thread_id)]
    notices = (*_setup_notices(population, tally.threads), *tally.notices(unread), *_pruning_notices(tally, in_use))
    return CheckResult(
        findings=group(kept),
        threads=tally.threads,
        ignored=len(found) - len(kept),
        skipped=skipped,
        notices=notices,
        _population=population,
        skipped_checks=_skipped_checks(in_use, tally, found, has_graph=facts is not None),
        unreadable_values=tally.unreadable_values,
        _scan=scanned,
    )


def _profiles_of(results: Mapping[str, Profile]) -> Profiles:
    return Profiles(results, results, results.glances if isinstance(results, Results) else None)


class _Tally:
    """How much of the chosen threads could be read."""

    def __init__(self, profiles: Profiles) -> None:
        self.threads = len(profiles)
        self.checkpoints = sum(glance.checkpoints for _, glance in profiles.glances())
        self.unreadable = self.unreadable_values = self.with_unreadable_values = self.not_given = 0
        self.undecodable: list[str] = []  # threads that need a key, or of which no checkpoint could be decoded
        self.lacking: Counter[str] = Counter()
        self.beginnings: Counter[Beginning] = Counter()
        self.untested: set[str | None] = set()
        for profile, alike in profiles.alike():
            threads = len(alike)
            self.unreadable += profile.unreadable * threads
            self.unreadable_values += profile.unreadable_values * threads
            self.with_unreadable_values += threads if profile.unreadable_values else 0
            self.not_given += profile.not_given * threads
            self.beginnings[profile.beginning] += threads
            self.untested.add(profile.untested)
            self.lacking.update(dict.fromkeys(profile.lacks, threads))
            if profile.is_locked or profile.unreadable == profile.checkpoints:
                self.undecodable += alike
        self.undecodable.sort()

    def notices(self, unread: dict[str, str]) -> Iterator[str]:
        yield from sorted(filter(None, self.untested))
        if self.unreadable_values:
            values, threads = (
                count(self.unreadable_values, "stored value"),
                count(self.with_unreadable_values, "thread"),
            )
            yield f"{values} in {threads} could not be read, and went unchecked."
        if self.not_given:
            yield not_given_notice(self.not_given)
        if unread:
            yield f"{count(len(unread), 'thread')} could not be read. {next(iter(unread.values()))}"
        if self.unreadable:
            share = f"{self.unreadable:,} of {count(self.checkpoints, 'checkpoint')}"
            yield f"{share} could not be decoded, and their values were not checked."


def _occurrences(population: Population, chosen: set[str], since: datetime | None) -> list[Occurrence]:
    """Those of the chosen threads, and those seen only in code."""
    faults = (population.found[thread] for thread in population.found if thread is None or thread in chosen)
    return [fault for fault in chain.from_iterable(faults) if _is_recent(fault, since)]


def _setup_notices(population: Population, threads: int) -> Iterator[str]:
    """What the user gave that had no effect."""
    if not threads:
        yield "No thread was checked, so this result says nothing about the agent."
    elif population.graph and not any(peers.graph for peers in population.groups):
        yield "No thread here ran this graph's nodes, so only its code was checked. Is it the right graph?"
    if isinstance(population.settings, FoundSettings):
        yield (
            "forensics.toml names checks of your own. They were not run, because the file was only found here. "
            "To run them, name it: --settings forensics.toml"
        )
    bound = population.contract.nodes if population.contract else ()
    if bound and all(peers.nodes.isdisjoint(bound) for peers in population.groups):
        yield "No thread ran any of the contract's `nodes`, so the contract bound none."


def _pruning_notices(tally: _Tally, in_use: dict[str, Check]) -> Iterator[str]:
    said = []
    if pruned := tally.beginnings["pruned"]:
        said.append(f"The history of {count(pruned, 'thread')} was pruned.")
    if unclear := tally.beginnings["unclear"]:
        said.append(f'The first steps of {count(unclear, "thread")} were pruned, or ran with durability="exit".')
    if said:
        limited = [name for name, check in in_use.items() if "history" in (*check.needs, *check.cause_needs.values())]
        yield (
            f"{' '.join(said)} These checks compare steps, and can miss a fault there: {', '.join(sorted(limited))}. "
            "The others may not name a fault's cause, or the step and node where it began."
        )


def is_ignored(fault: Occurrence, settings: Settings, thread_id: str | None) -> bool:
    return settings.ignores(fault.check, fault.key, fault.node, thread_id)


def _skipped_checks(
    in_use: dict[str, Check], tally: _Tally, found: list[Occurrence], *, has_graph: bool
) -> dict[str, str]:
    skipped, lacking, threads = {}, tally.lacking, tally.threads
    raised = Counter(fault.check for fault in found if fault.cause == CHECK_FAILED)

    def why(what: str) -> str | None:
        if what == "graph":
            return None if has_graph else NEEDS_GRAPH
        some = "" if lacking[what] == threads else f" for {count(lacking[what], 'thread')}"
        return f"The source does not give {_LACKS[what]}{some}." if lacking[what] else None

    for name, check in in_use.items():
        if reason := next(filter(None, map(why, sorted(check.needs))), None):
            skipped[name] = reason
        elif raised[name]:
            skipped[name] = "It raised an error, which is among the findings."
        else:
            skipped |= {f"{name}/{cause}": reason for cause, what in check.cause_needs.items() if (reason := why(what))}
    return skipped


def _is_recent(occurrence: Occurrence, since: datetime | None) -> bool:
    # A field that is still growing began long ago, so only a fault that is over can be too old.
    when = occurrence.failed.at if occurrence.failed else None
    return since is None or when is None or when >= since
