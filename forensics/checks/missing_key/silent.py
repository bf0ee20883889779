"""Keys that were dropped or never sent, where no error row says so."""

from collections.abc import Iterator
from functools import partial

from forensics.checks.missing_key import causes
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.config.contract import Contract
from forensics.core.model import START
from forensics.core.wording import near_miss
from forensics.diagnosis.finding import Occurrence, Place, Severity
from forensics.diagnosis.graph_view import runner, where
from forensics.diagnosis.population import Peers
from forensics.diagnosis.profile import Profile

_USUAL_SHARE = 0.9
_FEWEST_PEERS = 5


def _only_from_caller(peers: Peers) -> set[str]:
    """The keys that the schema requires, and that no code writes."""
    graph = peers.graph
    if graph is None:
        return set()
    keys = graph.root.keys.values()
    required = (
        key.name for key in keys if key.required and key.in_input and not key.builtin and key.channel == "plain"
    )
    return {name for name in required if name not in peers.writers and not any(graph.uses(name, "write", "assign"))}


class Expectations:
    """What the threads of one graph should have been given: by contract, by the schema, or by habit."""

    def __init__(self, peers: Peers, contract: Contract | None) -> None:
        self._peers = peers
        self._rules = contract.keys if contract and peers.is_bound_by(contract) else {}
        self._with_input = peers.with_input
        self._from_caller = _only_from_caller(peers)
        self._expected = dict.fromkeys([*self._rules, *sorted(self._from_caller), *peers.sent])

    def unmet(self, profile: Profile, covered: set[str | None]) -> Iterator[Occurrence]:
        """`covered` are the keys that another finding already explains."""
        for drop in profile.dropped:
            # A subgraph is handed all of its parent's state, and is meant to take only part.
            if not drop.path and drop.key not in covered:
                cause = self._why_dropped(profile, drop.key)
                covered = covered | {drop.key, cause.key}
                yield self._occurrence(profile, cause, "warning", drop.place, *self._fallback(profile, str(cause.key)))
        if profile.unreadable or (not profile.keys and not profile.nodes):
            return
        for key in self._expected:
            use = profile.keys.get(key)
            if key in covered or (use and use.latest not in ("absent", "none")):
                continue
            ever_held = use is not None and set(use.kinds) != {"null"}
            if key in self._rules:
                found = self._against_contract(profile, key, ever_held=ever_held)
            else:
                found = None if ever_held else self._against_habit(profile, key)
            if found:
                yield found

    def _why_dropped(self, profile: Profile, key: str) -> Cause:
        graph = self._peers.graph
        schema = graph.schema("") if graph else None
        known = graph.custom_keys(schema) if graph and schema else self._peers.held
        absent = [name for name in known if name not in profile.keys]
        if key not in known and (declared := near_miss(key, absent)):
            return causes.misspelt_by_caller(key, declared)
        return causes.dropped_on_entry(key, "", schema)

    def _against_contract(self, profile: Profile, key: str, *, ever_held: bool) -> Occurrence | None:
        peers = self._peers
        written_later = key in peers.writers and profile.status != "finished"
        if not self._rules[key].required or written_later:
            return None
        schema = peers.graph.schema("") if peers.graph else None
        if ever_held:
            cause = causes.cleared(key)
        elif key in profile.keys and not profile.keys[key].writers:
            cause = causes.sent_as_none(key)
        elif key in peers.writers and not peers.sent[key]:
            cause = causes.never_set(key)
        elif schema and key not in schema.keys:
            cause = causes.undeclared(key, schema)
        else:
            cause = causes.not_supplied(key, "state", peers.sent[key])
        place = profile.latest if ever_held else profile.first
        return self._occurrence(profile, cause, "error", place, "; the contract requires it")

    def _against_habit(self, profile: Profile, key: str) -> Occurrence | None:
        """A key that the schema requires, or that nearly every other thread was sent."""
        peers, senders = self._peers, self._peers.sent[key]
        report = partial(self._occurrence, profile, causes.not_supplied(key, "state", senders))
        # Pydantic refuses such an input between steps, and LangGraph stores no error for that.
        stalled = profile.status == "unfinished" and set(profile.ran) <= {START}
        if key in self._from_caller:
            ending, reader = self._fallback(profile, key)
            if reader:
                return report("warning", profile.first, ending, reader)
            if stalled:
                ending = "; the schema requires it, and the run stopped before its first node"
                return report("warning", profile.first, ending)
        if not profile.has_input or key in peers.writers or (peers.graph and key not in self._from_caller):
            return None
        if stalled and senders == self._with_input - 1 > 0:
            return report("warning", profile.first, "; the run stopped before its first node")
        if senders >= _FEWEST_PEERS and senders >= _USUAL_SHARE * self._with_input:
            return report("note", profile.first, ". Nothing failed, so it may be optional")
        return None

    def _fallback(self, profile: Profile, key: str) -> tuple[str, str | None]:
        """Words on the code that ran with a default in the key's place, and its name."""
        if graph := self._peers.graph:
            for code, access in graph.uses(key, "default", "test"):
                if runner(code) in profile.ran and code.sent is None:
                    return f"; `{code.name}` then ran without it ({where(access)})", runner(code)
        return "", None

    def _occurrence(
        self, profile: Profile, cause: Cause, severity: Severity, place: Place, ending: str, reader: str | None = None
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
