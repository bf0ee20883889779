"""What a source's threads are checked against: a graph, a contract file or required keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from forensics.config.contract import Contract, KeyRule
from forensics.core.wording import count
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import jobs
from forensics_ui.loaders.kept import kept
from forensics_ui.loaders.snapshot import Snapshot, source_name


@dataclass(frozen=True)
class CheckInputs:
    graph: str | None = None
    python: str | None = None
    contract_file: str | None = None
    required: tuple[str, ...] = ()
    graph_ref: str | None = None

    def in_words(self) -> str:
        """Describe the inputs for a heading. Files are named without their folders, which visitors must not see."""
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


def keys_in(text: str) -> tuple[str, ...]:
    """Keys with commas, semicolons or spaces between them. Quotes keep a key that holds one of those whole."""
    found = re.findall(r""""([^"]+)"|'([^']+)'|([^\s,;"'`\[\]]+)""", text)
    return tuple(dict.fromkeys("".join(forms) for forms in found))


def keys_text(keys: Iterable[str]) -> str:
    return ", ".join(key if keys_in(key) == (key,) else f"'{key}'" if '"' in key else f'"{key}"' for key in keys)


def check_inputs(source: Snapshot) -> CheckInputs:
    """What the address names, or else what the server was started with."""
    given = _given_at_start(source)
    if source.name != source_name():
        return given
    chosen = kept().find(links.param("checks"), CheckInputs) or given
    return replace(chosen, required=keys_in(links.param("require") or ""))


def is_forgotten() -> bool:
    """Whether the address names a graph or contract that this server was never given, or has lost in a restart."""
    return bool(links.param("checks")) and kept().find(links.param("checks"), CheckInputs) is None


def _link_with(source: Snapshot, chosen: CheckInputs) -> str:
    """Link to this view with other inputs. The link names no finding, since new inputs can change its id."""
    files = replace(chosen, required=())
    token = None if files == _given_at_start(source) else kept().keep(files)
    return links.here(checks=token, require=keys_text(chosen.required), finding=None)


def check_again(source: Snapshot, chosen: CheckInputs) -> None:
    jobs().forget(lambda key, _: key.source == source.name and key.reads_code)
    links.follow(_link_with(source, chosen))


def _given_at_start(source: Snapshot) -> CheckInputs:
    """Return the inputs given at start-up. The graph is the old code if there is one, since that wrote the threads."""
    start = catalogue().start
    if not catalogue().is_operators(source.name):
        return CheckInputs()
    return CheckInputs(
        start.baseline or start.graph, start.python, start.contract, graph_ref=start.graph and start.baseline_ref
    )
