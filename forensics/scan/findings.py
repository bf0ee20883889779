"""Runs every check over a source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from forensics import checks
from forensics.config.contract import Contract
from forensics.config.convert import refuse_unknown
from forensics.config.settings import Settings
from forensics.core.errors import NotFoundError, SourceError
from forensics.core.model import History
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding, Occurrence, group
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Profile
from forensics.runner.facts import GraphFacts
from forensics.scan import Scan
from forensics.scan.packet_finding import with_packet_finding
from forensics.sources.packet import PacketFinding


@dataclass(frozen=True)
class Observe:
    settings: Settings
    budgeted: tuple[str, ...] = ()
    packet_finding: PacketFinding | None = None
    constant: tuple[str, ...] = ()
    versions: tuple[tuple[str, int, str], ...] = ()  # of the checks; the index is keyed by all of these fields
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

    def __call__(self, history: History) -> Profile:
        profile = checks.observe(history, self.settings, self.budgeted, self.constant)
        return with_packet_finding(profile, history, self.packet_finding) if self.packet_finding else profile


@dataclass(frozen=True)
class CheckResult:
    findings: list[Finding]
    threads: int  # how many were judged
    ignored: int  # occurrences hidden by the settings
    skipped: dict[str, str]  # threads that could not be read, and why
    notices: tuple[str, ...]
    _population: Population = field(repr=False, compare=False)

    @property
    def clean(self) -> bool:
        """Whether there is nothing worse than a note."""
        return all(finding.severity == "note" for finding in self.findings)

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
            peer
            for peer in population.peers(profile).threads
            if peer is not profile and peer.status == "finished" and not peer.unreadable
            if all(found.severity == "note" for found in population.found.get(peer.thread_id, ()))
        ]
        healthy.sort(
            key=lambda peer: (len(peer.ran.keys() & profile.ran.keys()), peer.latest.checkpoint_id), reverse=True
        )
        return [peer.thread_id for peer in healthy]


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
    refuse_unknown(plain_names, checks.in_use(settings), "An [[ignore]] in the settings", "check")
    chosen = set(scanned.results if only is None else only)
    profiles = [profile for thread, profile in scanned.results.items() if thread in chosen]
    skipped = {thread: why for thread, why in scanned.skipped.items() if only is None or thread in chosen}
    unreadable, total = sum(p.unreadable for p in profiles), sum(p.checkpoints for p in profiles)
    if (total or skipped) and unreadable == total:
        why = next(
            iter(skipped.values()), "Its checkpoints are encrypted, pickled or damaged; `forensics history` says which."
        )
        raise SourceError(f"Nothing in {label} could be checked. {why}")

    population = checks.judge(list(scanned.results.values()), settings, facts, contract)
    found = [
        occurrence
        for thread, occurrences in population.found.items()
        for occurrence in occurrences
        if (thread is None or thread in chosen) and _is_recent(occurrence, since)
    ]
    kept = [o for o in found if not settings.ignores(o.check, o.key, o.node, o.thread_id)]
    notices = []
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
    return CheckResult(group(kept), len(profiles), len(found) - len(kept), skipped, tuple(notices), population)


def _is_recent(occurrence: Occurrence, since: datetime | None) -> bool:
    # A field that is still growing began long ago, so only a fault that is over can be too old.
    when = occurrence.failed.at if occurrence.failed else None
    return since is None or when is None or when >= since
