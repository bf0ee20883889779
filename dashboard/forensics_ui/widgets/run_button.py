"""The Run button, what it will really run, and a result that has gone out of date."""

from typing import Any

import streamlit as st

from forensics.replay.options import ReplayOptions
from forensics_ui.loaders.runs import Started
from forensics_ui.markup import Child, el, folded, notice


def run_button(last: Started[Any, Any] | None, *, disabled: bool = False) -> bool:
    is_running = last is not None and last.job.running
    return st.button("Run", icon=":material/play_arrow:", type="primary", disabled=disabled or is_running)


def unless_outdated(shown: Child, outdated: str | None, what: str) -> Child:
    """A green banner under other code would be read as a result for that code."""
    return [notice(outdated, "orange"), folded(f"The earlier {what}", el(".stack", shown))] if outdated else shown


def what_really_runs(options: ReplayOptions) -> tuple[str, str]:
    """For a run that has no plan to read: the sentences, and the tone of their notice."""
    said = [
        "Code that changed, or whose input differs, really runs on a scratch copy. The rest gets its recorded results.",
        "Model calls are real, and may be billed."
        if options.calls_a_model
        else "Model replies come from the recording.",
        "Connections are allowed, so side effects happen again."
        if options.allow_network
        else "Connections are refused.",
        "Files are really changed." if options.allow_writes else "Files are changed only in a private copy.",
        "The source is not written.",
    ]
    is_risky = options.calls_a_model or options.allow_network or options.allow_writes
    return " ".join(said), "orange" if is_risky else "gray"
