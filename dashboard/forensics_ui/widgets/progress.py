"""A progress bar for a background job, which redraws the page when the job ends."""

from typing import Any

import streamlit as st

from forensics_ui.loaders.jobs import Job


def watch(job: Job[Any], doing: str, *, waiting: bool = False) -> None:
    """`doing` is Markdown, so it is our own text. `waiting` says that the page was drawn without the answer."""
    if job.running or waiting:
        _bar(job, doing)


@st.fragment(run_every=0.5)
def _bar(job: Job[Any], doing: str) -> None:
    if not job.running:
        st.rerun()
    counted = f": {job.done:,} of {job.total:,} threads" if job.total else "…"
    st.progress(job.done / job.total if job.total else 0.0, text=doing + counted)
