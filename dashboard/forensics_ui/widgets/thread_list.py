"""Threads as a table whose rows open them."""

from collections.abc import Sequence

from forensics.core.model import ThreadSummary
from forensics.core.times import show_time
from forensics.core.values import shorten
from forensics.diagnosis.finding import Finding
from forensics.scan.findings import CheckResult
from forensics_ui import links
from forensics_ui.markup import Child, Element, el, link, muted, pill, table, tone_of
from forensics_ui.widgets.values import node_names


def worst_findings(result: CheckResult | None) -> dict[str, Finding]:
    worst: dict[str, Finding] = {}
    if result:
        for finding in result.findings:  # which come worst first
            for thread_id in finding.threads:
                worst.setdefault(thread_id, finding)
    return worst


def failed_and_latest(threads: Sequence[ThreadSummary]) -> Child:
    """A few threads to start from, for a page that has nothing better to offer."""
    chosen = sorted(threads, key=lambda thread: thread.status != "failed")[:12]
    return [thread_table(chosen, {}), link(links.to("threads"), "All threads")]


def thread_table(threads: Sequence[ThreadSummary], findings: dict[str, Finding], only: str | None = None) -> Element:
    """Draw a row for each thread. If the list is of one finding, `only` is its id, and each link opens on it."""
    rows = (
        [
            link(links.to("thread", thread=thread.thread_id, finding=only), shorten(thread.thread_id, 60)),
            pill(thread.status),
            el("span.nowrap", show_time(thread.updated_at)),
            f"{thread.checkpoints:,}",
            _remark(thread, findings.get(thread.thread_id)),
        ]
        for thread in threads
    )
    return table(["Thread", "Status", "Updated (UTC)", "Checkpoints", "What to know"], rows, numeric=(3,))


def _remark(thread: ThreadSummary, finding: Finding | None) -> Child:
    if finding:
        subject = finding.key or finding.node
        return [pill(finding.check, tone_of(finding.severity)), " ", el("span.mono", shorten(subject or "", 60))]
    if trouble := thread.error or thread.problem:
        return el("span.mono", shorten(trouble, 100))
    return muted("next: ", node_names(thread.next, 3)) if thread.next else None
