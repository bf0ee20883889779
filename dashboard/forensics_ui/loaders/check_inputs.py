"""What a source's threads are checked against: a graph, a contract file or required keys."""

from dataclasses import dataclass, replace
from pathlib import Path

import streamlit as st

from forensics.config.contract import Contract, KeyRule
from forensics.core.wording import count
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import jobs
from forensics_ui.loaders.snapshot import Snapshot


@dataclass(frozen=True)
class CheckInputs:
    graph: str | None = None
    python: str | None = None
    contract_file: str | None = None
    required: tuple[str, ...] = ()
    graph_ref: str | None = None

    def in_words(self) -> str:
        """Files go by their names alone, since a shared server keeps its paths to itself."""
        parts = []
        if self.graph:
            when = f"as it was at {self.graph_ref}" if self.graph_ref else "as it is now"
            parts.append(f"{Path(self.graph).name} {when}")
        if self.contract_file:
            parts.append(Path(self.contract_file).name)
        if self.required:
            parts.append(count(len(self.required), "required key"))
        return ", ".join(parts)

    def contract(self) -> Contract | None:
        if not self.contract_file:
            return Contract.requiring(self.required) if self.required else None
        loaded = Contract.load(self.contract_file)
        typed = {key: replace(loaded.keys.get(key, KeyRule()), required=True) for key in self.required}
        return replace(loaded, keys=loaded.keys | typed)


def check_inputs(source: Snapshot) -> CheckInputs:
    """The old code wrote the threads, so it is the one that explains them."""
    start = catalogue().start
    given = CheckInputs(
        start.baseline or start.graph, start.python, start.contract, graph_ref=start.graph and start.baseline_ref
    )
    if catalogue().holds_samples(source.name) and start.sources and source.name != catalogue().names[0]:
        given = CheckInputs()  # the operator's graph is about their own sources
    return st.session_state.get("standards", {}).get(source.name, given)


def set_check_inputs(source: Snapshot, chosen: CheckInputs) -> None:
    st.session_state.setdefault("standards", {})[source.name] = chosen
    jobs().forget(lambda key, _: key.source == source.name and key.reads_code)
