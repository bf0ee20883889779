"""Keys that were dropped or never sent, where no error row says so."""

from collections.abc import Iterator

from forensics.checks.contract_breach import binds
from forensics.checks.evidence import Peers
from forensics.checks.finding import Occurrence, Place, Severity
from forensics.checks.graph_view import READS, runner, where
from forensics.checks.missing_key import causes
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.checks.profile import Profile
from forensics.contract import Contract
from forensics.wording import near_miss

_USUAL_SHARE = 0.9
_FEWEST_PEERS = 5


class Expectations:
    """What the threads of one graph should have been given: by contract, by the schema, or by habit."""

    def __init__(self, peers: Peers, contract: Contract | None) -> None:
        self._peers = peers
        self._rules = contract.keys if contract and binds(contract, peers) else {}
        self._with_input = sum(profile.has_input for profile in peers.threads)
        graph = peers.graph
        declared = graph.root.keys if graph else {}
        # Only the caller can supply a required key that no code writes.
        self._from_caller = {
            name
            for name, key in declared.items()
            if graph and key.required and key.in_input and not key.builtin and key.channel == "plain"
            and name not in peers.writers and not any(graph.uses(name, "write", "assign"))
        }  # fmt: skip

    def unmet(self, profile: Profile, covered: set[str | None]) -> Iterator[Occurrence]:
        peers, graph = self._peers, self._peers.graph
        schema = graph.schema("") if graph else None
        for drop in profile.dropped:
            # A subgraph is handed all of its parent's state, and is meant to take only part.
            if drop.path or drop.key in covered:
                continue
            known = graph.custom_keys(schema) if graph and schema else peers.held
            absent = [] if drop.key in known else [key for key in known if key not in profile.keys]
            declared = near_miss(drop.key, absent)
            cause = (
                causes.misspelt_by_caller(drop.key, declared)
                if declared
                else causes.dropped_on_entry(drop.key, "", schema)
            )
            covered = covered | {drop.key, declared}
            yield self._occurrence(profile, cause, "warning", drop.place, *self._fallback(profile, str(cause.key)))
        if profile.unreadable or (not profile.keys and not profile.nodes):
            return
        for key in dict.fromkeys([*self._rules, *sorted(self._from_caller), *peers.sent]):
            use = profile.keys.get(key)
            if key not in covered and (use is None or use.latest in ("absent", "none")):
                if found := self._absence(profile, key):
                    yield found

    def _absence(self, profile: Profile, key: str) -> Occurrence | None:
        peers, ever_held = self._peers, key in profile.keys and set(profile.keys[key].kinds) != {"null"}
        senders = peers.sent[key]
        cause = causes.not_supplied(key, "state", senders)
        if key in self._rules:
            written_later = key in peers.writers and profile.status != "finished"
            if not self._rules[key].required or written_later:
                return None
            if ever_held:
                cause = Cause(
                    "unknown",
                    key,
                    f"`{key}` was set, and has no value at the end",
                    f"Find who clears `{key}` in its history.",
                )
            elif key in peers.writers and not senders:
                cause = Cause(
                    "unset",
                    key,
                    f"The thread finished and nothing set `{key}`",
                    f"Set `{key}` on every path through the graph.",
                )
            elif peers.graph and peers.graph.schema("") and key not in peers.graph.root.keys:
                cause = Cause(
                    "schema", key, f"The graph does not declare `{key}`", causes.declare(key, peers.graph.root)
                )
            return self._occurrence(
                profile,
                cause,
                "error",
                profile.latest if ever_held else profile.first,
                "; the contract requires it",
                None,
            )
        if ever_held:
            return None
        # Pydantic refuses such an input between steps, and LangGraph stores no error for that.
        stalled = profile.status == "unfinished" and set(profile.ran) <= {"__start__"}
        if key in self._from_caller:
            ending, reader = self._fallback(profile, key)
            if stalled or reader:
                ending = ending if reader else "; the schema requires it, and the run stopped before its first node"
                return self._occurrence(profile, cause, "warning", profile.first, ending, reader)
        others = self._with_input - 1
        if not profile.has_input or key in peers.writers or (peers.graph and key not in self._from_caller):
            return None
        if stalled and senders == others > 0:
            return self._occurrence(
                profile, cause, "warning", profile.first, "; the run stopped before its first node", None
            )
        if senders >= _FEWEST_PEERS and senders >= _USUAL_SHARE * self._with_input:
            return self._occurrence(
                profile, cause, "note", profile.first, ". Nothing failed, so it may be optional", None
            )
        return None

    def _fallback(self, profile: Profile, key: str) -> tuple[str, str | None]:
        graph = self._peers.graph
        for code, access in graph.uses(key, *READS) if graph else ():
            if access.mode != "read" and runner(code) in profile.ran and code.sent is None:
                return f"; `{code.name}` then ran without it ({where(access)})", runner(code)
        return "", None

    def _occurrence(
        self, profile: Profile, cause: Cause, severity: Severity, place: Place, ending: str, reader: str | None
    ) -> Occurrence:
        return Occurrence(
            check=NAME,
            severity=severity,
            key=cause.key,
            cause=cause.cause,
            node=reader,
            reader=reader,
            related=cause.related,
            thread_id=profile.thread_id,
            place=place,
            from_turn=1 if cause.cause in ("unset", "unknown") else None,
            summary=f"{cause.story}{ending}.",
            fix=cause.fix,
        )
