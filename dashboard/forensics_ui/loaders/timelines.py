"""Findings over time. They are worked out after the checks, so that the list of findings never waits for them."""

from dataclasses import dataclass, field

from forensics.diagnosis.finding import Finding
from forensics.scan.findings import CheckResult
from forensics.watch.timeline import Timeline
from forensics.watch.trend import Trend
from forensics_ui.loaders import scans
from forensics_ui.loaders.check_inputs import check_inputs
from forensics_ui.loaders.jobs import Job
from forensics_ui.loaders.snapshot import Snapshot

_WORKED_OUT_AHEAD = 30  # the first page of findings


@dataclass
class Trends:
    timeline: Timeline
    _known: dict[str, Trend] = field(default_factory=dict)

    def of(self, finding: Finding) -> Trend | None:
        """None for a finding that is newer than this answer."""
        if finding.id not in self._known and any(finding.id == one.id for one in self.timeline.findings):
            self._known[finding.id] = self.timeline.trend(finding)
        return self._known.get(finding.id)


def trends(source: Snapshot, checked: CheckResult) -> Job[Trends]:
    """`checked` must be the finished check of this very revision."""
    against, investigation = check_inputs(source), source.masked

    def work(job: Job[Trends]) -> Trends:
        found = Trends(investigation.timeline(checked, progress=job.report))
        for finding in checked.findings[:_WORKED_OUT_AHEAD]:
            found.of(finding)
        return found

    return scans.ask(source, ("trends", against), work, reads_code=bool(against.graph or against.contract_file))
