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


def _never_started(profile: Profile) -> bool:
    """Whether the run stopped before its first node, as it does when Pydantic refuses the input."""
    return profile.status == "unfinished" and set(profile.ran) <= {START}


class Expectations:
    """What the threads of one graph should have been given: by contract, by the schema, or by habit."""

    def __init__(self, peers: Peers, contract: Contract | None) -> None:
        self._peers = peers
        self._rules = contract.keys if contract and peers.is_bound_by(contract) else {}
        self._from_caller = _only_from_caller(peers)
        self._expected = dict.fromkeys([*self._rules, *sorted(self._from_caller), *peers.sent])

    def unmet(self, profile: Profile, covered: set[str | None]) -> Iterator[Occurrence]:
        """Yield the keys that the thread lacks. `covered` are those that another finding already explains."""
        for drop in profile.dropped:
            # A subgraph is handed all of its parent's state, and is meant to take only part.
            if not drop.path and drop.key not in covered:
                cause = self._why_dropped(profile, drop.key)
                covered = covered | {drop.key, cause.key}
                yield self._occurrence(profile, cause, "warning", drop.place, *self._fallback(profile, str(cause.key)))
        if not profile.unreadable and (profile.keys or profile.nodes):
            yield from filter(None, (self._lack(profile, key) for key in self._expected if key not in covered))

    def _lack(self, profile: Profile, key: str) -> Occurrence | None:
        use = profile.keys.get(key)
        if use and use.latest not in ("absent", "none"):
            return None
        ever_held = use is not None and set(use.kinds) != {"null"}
        if key in self._rules:
            return self._against_contract(profile, key, ever_held=ever_held)
        return None if ever_held else self._against_schema(profile, key) or self._against_habit(profile, key)

    def _why_dropped(self, profile: Profile, key: str) -> Cause:
        graph = self._peers.graph
        schema = graph.schema("") if graph else None
        known = graph.custom_keys(schema) if graph and schema else self._peers.held
        absent = [name for name in known if name not in profile.keys]
        if key not in known and (declared := near_miss(key, absent)):
            return causes.misspelt_by_caller(key, declared)
        return causes.dropped_on_entry(key, "", schema)

    def _against_contract(self, profile: Profile, key: str, *, ever_held: bool) -> Occurrence | None:
        written_later = key in self._peers.writers and profile.status != "finished"
        if not self._rules[key].required or written_later:
            return None
        cause = causes.cleared(key) if ever_held else self._why_never_held(profile, key)
        place = profile.latest if ever_held else profile.first
        return self._occurrence(profile, cause, "error", place, "; the contract requires it")

    def _why_never_held(self, profile: Profile, key: str) -> Cause:
        peers = self._peers
        schema = peers.graph.schema("") if peers.graph else None
        if key in profile.keys and not profile.keys[key].writers:
            return causes.sent_as_none(key)
        if key in peers.writers and not peers.sent[key]:
            return causes.never_set(key)
        if schema and key not in schema.keys:
            return causes.undeclared(key, schema)
        return causes.not_supplied(key, "state", peers.sent[key])

    def _against_schema(self, profile: Profile, key: str) -> Occurrence | None:
        """Report a key that the schema requires, if the thread shows that it was missed."""
        if key not in self._from_caller:
            return None
        ending, reader = self._fallback(profile, key)
        if not reader and _never_started(profile):
            ending = "; the schema requires it, and the run stopped before its first node"
        cause = causes.not_supplied(key, "state", self._peers.sent[key])
        if reader:
            cause = cause._replace(fix=f"{cause.fix} If it is optional, declare it `NotRequired`.")
        return self._occurrence(profile, cause, "warning", profile.first, ending, reader) if ending else None

    def _against_habit(self, profile: Profile, key: str) -> Occurrence | None:
        """Report a key that nearly every other thread was sent."""
        peers, senders = self._peers, self._peers.sent[key]
        if not profile.has_input or key in peers.writers or (peers.graph and key not in self._from_caller):
            return None
        report = partial(self._occurrence, profile, causes.not_supplied(key, "state", senders))
        if _never_started(profile) and senders == peers.with_input - 1 > 0:
            return report("warning", profile.first, "; the run stopped before its first node")
        if senders >= _FEWEST_PEERS and senders >= _USUAL_SHARE * peers.with_input:
            return report("note", profile.first, ". Nothing failed, so it may be optional")
        return None

    def _fallback(self, profile: Profile, key: str) -> tuple[str, str | None]:
        """Find code that ran with a default in the key's place. Return the end of a sentence on it, and its name."""
        if graph := self._peers.graph:
            for code, access in graph.uses(key, "default", "test"):
                could_get_it = code.sent is None and (code.receives is None or key in code.receives)
                if could_get_it and runner(code) in profile.ran:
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
