"""What a long scan has found so far."""

import streamlit as st

from forensics.core.wording import count
from forensics.scan.findings import CheckResult
from forensics_ui.loaders.jobs import Job
from forensics_ui.markup import el, notice
from forensics_ui.widgets.finding import finding_card
from forensics_ui.widgets.surface import show

_MOST_SHOWN = 10


def first_findings(job: Job[CheckResult]) -> None:
    """Draw what a running scan has found. It never says "no findings", since most threads are still unread."""
    so_far = job.partial
    # Each look takes time from the scan, so only the first findings are looked for often.
    st.fragment(_redraw_on_news, run_every=1 if so_far and so_far.findings else 0.2)(job, so_far)
    if so_far and so_far.findings:
        said = (
            f"From {so_far.threads:,} of {count(job.total, 'thread')}, failed and recent ones first. "
            "The scan goes on, so these may change."
        )
        cards = (finding_card(finding, so_far) for finding in so_far.findings[:_MOST_SHOWN])
        show("first_findings", el("h2", "First findings"), el(".small", notice(said)), cards)


def _redraw_on_news(job: Job[CheckResult], drawn: CheckResult | None) -> None:
    if job.partial is not drawn:
        st.rerun()
