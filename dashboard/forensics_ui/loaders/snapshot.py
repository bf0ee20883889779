"""One source as this session last read it. The revision moves only on Refresh or Follow, so a page holds still."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import streamlit as st

from forensics.analysis.growth import Growth
from forensics.core.model import Checkpoint, History, ThreadSummary
from forensics.investigation import Investigation
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import jobs


@dataclass(frozen=True)
class Snapshot:
    name: str
    revision: str
    reveal: bool
    read_at: datetime = field(compare=False)
    investigation: Investigation = field(compare=False)

    @property
    def label(self) -> str:
        """The library's label for the source, or a longer one if another open source has the same name."""
        return catalogue().label(self.name) if catalogue().has_namesake(self.name) else self.investigation.label

    @property
    def masked(self) -> Investigation:
        """The source with secrets masked, for results that sessions share or that leave as files."""
        return catalogue().open(self.name, reveal=False)

    def threads(self) -> list[ThreadSummary]:
        return _threads(self.name, self.revision, self.reveal, self.investigation)

    def history(self, thread_id: str) -> History:
        """A page shows only the ends of an encoded file, so those of a large thread are not held whole."""
        return _history(self.name, self.revision, self.reveal, thread_id, self.investigation)

    def whole_values(self, history: History, checkpoint: Checkpoint) -> dict[str, Any]:
        """The checkpoint's state, read again if any of its files was shortened."""

        def values(read: History) -> dict[str, Any]:
            return read.checkpoint(checkpoint.id).values

        if history.is_abridged:
            history = self.investigation.history(history.thread_id, abridge=True, needed=values)
        return values(history)

    def growth(self, thread_id: str, tokenizer: str) -> Growth:
        return _growth(self.name, self.revision, thread_id, tokenizer, self.investigation)

    def is_behind(self) -> bool:
        return self.investigation.revision() != self.revision


def source_name() -> str:
    default = catalogue().names[0]
    links.name_default_source(default)
    return links.param("source") or default


def snapshot(name: str | None = None) -> Snapshot:
    """Return a source at the revision that this session first read. The default is the one in the address."""
    name, listed = name or source_name(), catalogue()
    reveal = listed.start.may_reveal and bool(st.session_state.get("reveal"))
    investigation = listed.open(name, reveal=reveal)
    pinned = st.session_state.setdefault("revisions", {})
    if name not in pinned:
        pinned[name] = investigation.revision(), datetime.now(UTC)
    revision, read_at = pinned[name]
    return Snapshot(name, revision, reveal, read_at, investigation)


def catch_up(name: str) -> None:
    st.session_state.get("revisions", {}).pop(name, None)


def refresh(name: str) -> None:
    """Read the source again, and drop the jobs that failed or that read code, which may have been edited."""
    catch_up(name)
    catalogue().close(name)
    jobs().forget(lambda key, job: job.error is not None or (key.source == name and key.reads_code))


@st.cache_resource(max_entries=4, show_spinner="Listing threads…")
def _threads(name: str, revision: str, reveal: bool, _investigation: Investigation) -> list[ThreadSummary]:
    return _investigation.threads()


# A history can be hundreds of megabytes, so few are kept, and none for long.
@st.cache_resource(max_entries=6, ttl="30m", show_spinner="Reading the thread…")
def _history(name: str, revision: str, reveal: bool, thread_id: str, _investigation: Investigation) -> History:
    return _investigation.history(thread_id, abridge=True)


@st.cache_resource(max_entries=8, show_spinner="Counting tokens…")
def _growth(name: str, revision: str, thread_id: str, tokenizer: str, _investigation: Investigation) -> Growth:
    return _investigation.growth(thread_id, tokenizer=tokenizer)
