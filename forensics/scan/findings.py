"""Runs every check over a source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.convert import refuse_unknown
from forensics.config.settings import FoundSettings, Settings
from forensics.core.errors import NotFoundError, SourceError
from forensics.core.model import LACKS, History
from forensics.core.wording import count
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import CHECK_FAILED, Finding, Occurrence, group
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.diagnosis.profiles import Profiles
from forensics.runner.facts import GraphFacts
from forensics.scan import Scan
from forensics.scan.packet_finding import with_packet_finding
from forensics.sources.packet import PacketFinding
from forensics.sources.rows import not_given_notice

_LACKS = LACKS | {"history": "earlier checkpoints"}
NEEDS_GRAPH = "Only the graph's code shows these, and no graph was given."


@dataclass(frozen=True)
class Observe:
    settings: Settings
    budgeted: tuple[str, ...] = ()
    packet_finding: PacketFinding | None = None
    constant: tuple[str, ...] = ()
    versions: tuple[tuple[str, int, str], ...] = ()  # of the checks; the index is keyed by all of these fields
    for_graph: bool = field(default=True, repr=False)
    name = "checks"
    result_type = Profile

    @classmethod
    def under(cls, settings: Settings, contract: Contract | None) -> "Observe":
        rules = contract.keys.items() if contract else ()
        return cls(
            settings,
            budgeted=tuple(sorted(key for key, rule in rules if rule.max_tokens is not None)),
            constant=tuple(sorted(key for key, rule in rules if rule.constant)),
            versions=tuple((check.name, check.version, check.origin) for check in checks.in_use(settings).values()),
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
        return with_packet_finding(profile, history, self.packet_finding) if self.packet_finding else profile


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

    @property
    def clean(self) -> bool:
        """Whether threads were checked, and there is nothing worse than a note."""
        return self.threads > 0 and all(finding.severity == "note" for finding in self.findings)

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
        for finding in self.findings:
            if finding.id == finding_id.strip():
                return finding
        raise NotFoundError(
            f"There is no finding {finding_id!r}. `forensics check` lists their ids; give it the same "
            "--graph and --contract."
        )

    def healthy_peers(self, thread_id: str) -> list[str]:
        """Finished threads of the same graph with no error or warning, the most alike first."""
        population = self._population
        profile = population.profiles.get(thread_id)
        if profile is None:
            return []
        healthy = [
            (len(peer.ran.keys() & profile.ran.keys()), peer.latest.checkpoint_id, peer.thread_id)
            for peer in population.peers(profile).threads
            if peer.thread_id != thread_id and peer.status == "finished" and not peer.unreadable
            if all(found.severity == "note" for found in population.found.get(peer.thread_id, ()))
        ]
        return [thread for _, _, thread in sorted(healthy, reverse=True)]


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
    chosen = scanned.results.keys() if only is None else set(only)
    profiles = Profiles(scanned.results, (thread for thread in scanned.results if only is None or thread in chosen))
    total = unreadable = values = with_lost_values = not_given = 0
    lacking: Counter[str] = Counter()
    for profile in profiles:
        total += profile.checkpoints
        unreadable += profile.unreadable
        values += profile.unreadable_values
        not_given += profile.not_given
        with_lost_values += profile.unreadable_values > 0
        for what in profile.lacks:
            lacking[what] += 1
    skipped = {thread: why for thread, why in scanned.skipped.items() if only is None or thread in chosen}
    if (total or skipped) and unreadable == total:
        why = next(
            iter(skipped.values()), "Its checkpoints are encrypted, pickled or damaged; `forensics history` says which."
        )
        raise SourceError(f"Nothing in {label} could be checked. {why}")

    population = checks.judge(scanned.results, settings, facts, contract)
    found = [
        occurrence
        for thread, occurrences in population.found.items()
        for occurrence in occurrences
        if (thread is None or thread in chosen) and _is_recent(occurrence, since)
    ]
    kept = [o for o in found if not is_ignored(o, settings, o.thread_id)]
    notices = [] if profiles else ["No thread was checked, so this result says nothing about the agent."]
    if isinstance(settings, FoundSettings):
        notices.append(
            "forensics.toml names checks of your own. They were not run, because the file was only found here. "
            "To run them, name it: --settings forensics.toml"
        )
    if values:
        threads = count(with_lost_values, "thread")
        notices.append(f"{count(values, 'stored value')} in {threads} could not be read, and went unchecked.")
    if not_given:
        notices.append(not_given_notice(not_given))
    if skipped:
        notices.append(f"{count(len(skipped), 'thread')} could not be read. {next(iter(skipped.values()))}")
    if unreadable:
        notices.append(
            f"{unreadable:,} of {count(total, 'checkpoint')} could not be decoded, and their values were not checked."
        )
    if facts and profiles and not any(peers.graph for peers in population.groups):
        notices.append("No thread here ran this graph's nodes, so only its code was checked. Is it the right graph?")
    if contract and contract.nodes and not any(set(contract.nodes) & peers.nodes for peers in population.groups):
        notices.append("No thread ran any of the contract's `nodes`, so the contract bound none.")
    left_out = _skipped_checks(in_use, lacking, len(profiles), found, has_graph=facts is not None)
    ignored = len(found) - len(kept)
    return CheckResult(group(kept), len(profiles), ignored, skipped, tuple(notices), population, left_out, values)


def is_ignored(fault: Occurrence, settings: Settings, thread_id: str | None) -> bool:
    return settings.ignores(fault.check, fault.key, fault.node, thread_id)


def _skipped_checks(
    in_use: dict[str, Check], lacking: Counter[str], threads: int, found: list[Occurrence], *, has_graph: bool
) -> dict[str, str]:
    skipped = {}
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
