"""A finding's trend: small, for its card, and in full."""

import streamlit as st

from forensics.core.errors import ForensicsError
from forensics.core.wording import count
from forensics.scan.findings import CheckResult
from forensics.watch.releases import Release
from forensics.watch.trend import Trend
from forensics_ui import links
from forensics_ui.charts.trend import trend_figure
from forensics_ui.loaders import scans, timelines
from forensics_ui.loaders.jobs import Job
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.loaders.timelines import Trends
from forensics_ui.markup import Child, el, muted, notice, prose
from forensics_ui.widgets.progress import scan_wait, watch
from forensics_ui.widgets.surface import show


def trends_for_cards(source: Snapshot, checks: Job[CheckResult]) -> Trends | None:
    """None, and perhaps a progress bar, until there are some. The findings are of use without them."""
    if checks.value is None or not any(finding.threads for finding in checks.value.findings):
        return None
    job = timelines.trends(source, checks.value)
    try:
        found = scans.latest(source, "trends", job, wait=scan_wait(checks.value.threads))
    except ForensicsError as error:
        show("no-trends", el(".small", notice(f"There are no trends. {error}", "gray")))
        return None
    watch(job, "Counting trends", waiting=found is None)
    return found


def small_trend(trend: Trend | None) -> Child:
    """Bars of exposed threads, with the affected part in red. It leads to the finding's Rollout page."""
    if trend is None or not trend.affected:
        return None
    highest = max(period.exposed for period in trend.periods)
    new = {
        (release.at - trend.periods[0].start).total_seconds() // trend.period_seconds for release in trend.releases[1:]
    }

    def part(selector: str, threads: int) -> Child:
        return el(selector, style=f"height: max(2px, {threads / highest:.0%})") if threads else None

    bars = (
        el(
            "span.released" if number in new else "span",
            part("i", period.exposed - period.affected),
            part("b", period.affected),
        )
        for number, period in enumerate(trend.periods)
    )
    said = f"{trend.affected:,} of {count(trend.exposed, 'exposed thread')}"
    chart = el("a.trend", bars, href=links.to("rollout", finding=trend.finding), aria_label=f"Trend: {said}")
    return el(".row.small", chart, muted(f"{said}. ", prose(trend.remark or "")))


def full_trend(trend: Trend, chosen: Release | None) -> None:
    said = f"{trend.affected:,} of {count(trend.exposed, 'exposed thread')} in all. Times are UTC. "
    show("trend", el(".row", el("h2", "Trend"), el("span.muted.small", said, prose(trend.remark or ""))))
    st.plotly_chart(
        trend_figure(trend, chosen),
        key="trend_chart",
        config={"displayModeBar": False},
        alt="Threads affected and threads exposed, over time",
    )
