"""Works out why a node or tool failed for want of a key. The rows speak first, then the code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from forensics.checks.missing_key import causes, in_code
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.core.wording import near_miss
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence, Place
from forensics.diagnosis.graph_view import runner
from forensics.diagnosis.population import Peers
from forensics.diagnosis.profile import Profile
from forensics.runner.facts import READS, Access, Code

_SAYS_MISSING = re.compile(
    r"missing|required|not (set|found|provided|available|in state)|\bno \w+|without", re.IGNORECASE
)
# What code commonly asks of a value that turned out to be None. These say nothing about `context`.
_EVERYDAY = {name for kind in (str, list, dict, set) for name in dir(kind)}
_EVERYDAY |= {"content", "text", "json", "group", "groups", "id", "name", "value", "data", "status", "tool_calls"}
_EVERYDAY |= {"invoke", "ainvoke", "put", "search", "execute", "read", "close", "model_dump"}
_BUILT_IN_NODES = {"__start__", "model", "agent", "tools", "caller"}


def diagnose(
    index: int, failure: Failure, profile: Profile, peers: Peers, faults: list[Occurrence]
) -> Iterator[Occurrence]:
    case = _Case(failure, profile, peers, faults)
    for cause, began in case.causes():
        reader = case.reader_of(cause)
        # Where no row shows when the value was lost, any earlier turn may have lost it.
        from_turn = None if began or cause.cause in ("invocation", "wrapper") else 1
        if cause.writer in profile.ran:
            from_turn = min(profile.ran[cause.writer][1], failure.place.turn)
        if began is None and (began := case.beginning(cause)):
            from_turn = from_turn or failure.place.turn
        yield Occurrence(
            check=NAME,
            severity="error",
            key=cause.key,
            cause=cause.cause,
            node=reader,
            summary=f"{cause.story}{case.consequence(cause, reader)}.",
            fix=cause.fix,
            thread_id=profile.thread_id,
            place=began or failure.place,
            explains=(index,),
            related=cause.related,
            reader=reader,
            writer=cause.writer,
            failed=failure.place,
            from_turn=from_turn,
        )


@dataclass
class _Case:
    failure: Failure
    profile: Profile
    peers: Peers
    faults: list[Occurrence]

    def __post_init__(self) -> None:
        failure, graph = self.failure, self.peers.graph
        self.code: list[Code] = graph.code_at(failure.path, failure.node, failure.tools) if graph else []
        self.reads: list[Access] = [a for code in self.code for a in code.accesses if a.mode in READS]
        self.fully_read = bool(self.code) and not any(code.unknown for code in self.code)
        self.schema = graph.schema(failure.path) if graph else None
        self.dropped = [drop for drop in self.profile.dropped if drop.order <= failure.order]

    def causes(self) -> Iterator[tuple[Cause, Place | None]]:
        """Each with the checkpoint where it began, if a row shows that."""
        failure = self.failure
        hider = next((code for code in self.code if code.hides_runtime and code.kind == "tool"), None)
        if failure.symptom == "runtime" or (hider and failure.symptom in ("other", "none", "field")):
            keys = (in_code.first_read(code) for code in self.code if code.kind == "tool")
            unseen = causes.hidden_runtime(failure.actor, next(keys, None), None)
            yield in_code.without_runtime(hider) if hider else unseen, None
            return
        if failure.unfilled:
            yield causes.never_injected(failure.actor, failure.unfilled[0]), None
            return
        if failure.symptom == "none" and (cause := self._no_context()):
            yield cause, None
            return
        for key in self._wanted():
            if dropped := self._dropped(key):
                yield dropped
            elif (inside := failure.left_inside.get(key)) and key not in failure.present:
                yield causes.not_handed_back(key, inside.path, inside.writer), inside.place
            elif cause := self._from_code(key) or self._from_this_step(key) or self._from_other_threads(key):
                yield cause, None

    def beginning(self, cause: Cause) -> Place | None:
        """Where a value that left no trace should have entered the state."""
        failure, profile = self.failure, self.profile
        place = profile.after.get(cause.writer or "")
        if cause.from_caller:  # the state lasts from turn to turn, and a context or config does not
            place = profile.inputs.get(
                min(profile.inputs, default=0) if cause.from_caller == "state" else failure.place.turn
            )
        return place if place and place.checkpoint_id <= failure.place.checkpoint_id else None

    def consequence(self, cause: Cause, reader: str) -> str:
        """The second half of the sentence."""
        readers = self._readers_of(cause)
        if len(readers) == 1 and readers[0].kind == "middleware":  # it runs inside the model's or the tool's node
            reader = readers[0].name
        if cause.cause == "wrapper":
            ending = "" if self.peers.graph or cause.key else f"; it failed with {self.failure.brief}"
        elif cause.story.startswith(f"`{reader}` reads"):
            ending = ", so it failed"
        elif not cause.related:
            ending = f"; `{reader}` then failed reading it"
        else:
            ending = f"; `{reader}` then failed reading `{cause.key}`"
        return f"{ending}, and the model was given the error" if self.failure.swallowed else ending

    def reader_of(self, cause: Cause) -> str:
        """The rows blame the node for a failure of its router, or of one of several tools. The code knows better."""
        readers = self._readers_of(cause)
        only_routers = readers and all(code.kind == "router" and code.name.isidentifier() for code in readers)
        one_tool = len(readers) == 1 and readers[0].kind == "tool" and readers[0].name in self.failure.tools
        return readers[0].name if only_routers or one_tool else self.failure.actor

    def _readers_of(self, cause: Cause) -> list[Code]:
        keys = (cause.key, *cause.related)
        return [code for code in self.code if any(a.key in keys and a.mode == "read" for a in code.accesses)]

    def _wanted(self) -> list[str]:
        """The state, context or config keys that the error is about."""
        failure, peers = self.failure, self.peers
        known = {*peers.held, *peers.configured, *failure.outer, *(drop.key for drop in self.dropped)}
        read = {access.key for access in self.reads}
        absent = [key for key in sorted(known | read) if key not in failure.present]
        if failure.symptom == "guard":
            return list(failure.wanted)
        if failure.symptom == "none":  # `state.get(key)` gave None, and the error names something else
            defaulted = [a.key for a in self.reads if a.scope == "state" and a.mode == "default" and a.key in absent]
            unset_field = [key for key in absent if key in read and key not in defaulted]
            lost = [drop.key for drop in self.dropped if not drop.path and not self.fully_read]
            return (defaulted or unset_field or lost)[:1]
        if failure.symptom == "other":
            says = _SAYS_MISSING.search(failure.error) and not failure.swallowed
            return [key for key in absent if says and failure.mentions(key) and key != "messages"][:1]
        if failure.symptom == "outside":
            return []
        key = failure.wanted[0]
        if key in read:
            return [key]
        if (failure.is_data and key not in known) or (self.fully_read and key not in {d.key for d in self.dropped}):
            return []
        likely = failure.symptom == "key" or key in known or near_miss(key, failure.present)
        return [key] if likely or re.search(r"'\w*State\\?' object", failure.error) else []

    def _no_context(self) -> Cause | None:
        failure = self.failure
        wanted = [access.key for access in self.reads if access.scope == "context"]
        named = [key for key in failure.wanted if key in wanted]
        if named or (wanted and (not failure.wanted or failure.wanted == ("get",)) and not failure.none):
            return causes.not_supplied((named or wanted)[0], "context")
        if self.code or failure.none or not failure.wanted or failure.wanted[0] in _EVERYDAY or self.dropped:
            return None
        return causes.likely_no_context(failure.wanted[0])

    def _dropped(self, key: str) -> tuple[Cause, Place] | None:
        failure = self.failure
        if key in failure.present or self._scope(key) != "state":
            return None
        inside = [drop for drop in self.dropped if failure.path.startswith(drop.path)]
        if same := [drop for drop in inside if drop.key == key]:
            drop = next((d for d in same if not d.path), same[-1])
            schema = self.peers.graph.schema(drop.path) if self.peers.graph else None
            if schema and not drop.path and key not in schema.keys and key not in schema.unused_schemas:
                declared = near_miss(key, schema.keys)
                if declared and declared not in failure.present:
                    return causes.misspelt_in_schema(key, declared), drop.place
            return causes.dropped_on_entry(key, drop.path, schema), drop.place
        sent = near_miss(key, [drop.key for drop in inside if not drop.path])
        return (causes.misspelt_by_caller(sent, key), next(d.place for d in inside if d.key == sent)) if sent else None

    def _scope(self, key: str) -> str:
        scopes = [access.scope for access in self.reads if access.key == key]
        return "state" if not scopes or "state" in scopes else scopes[0]

    def _from_code(self, key: str) -> Cause | None:
        graph, failure = self.peers.graph, self.failure
        if not graph:
            return None
        if (scope := self._scope(key)) != "state":
            return causes.not_supplied(key, scope, self.peers.configured[key] if scope == "config" else 0)
        # A fault in a writer is the cause only if that writer ran, or nobody else supplies the key.
        for fault in self.faults:
            if fault.writer and (key == fault.key or key in fault.related) and key not in failure.present:
                if self._ran_before(fault.writer) or not self.peers.sent[key]:
                    return Cause(
                        str(fault.cause), fault.key, fault.summary[:-1], fault.fix, fault.writer, fault.related
                    )
        for code in self.code:
            for access in code.accesses:
                if self.schema and access.key == key and access.scope == "state" and access.mode in READS:
                    if cause := in_code.unreachable(graph, self.schema, code, access):
                        return cause._replace(story=cause.story.removesuffix(in_code.ALWAYS_FAILS))
        return None

    def _ran_before(self, name: str) -> bool:
        return name in self.profile.ran and self.profile.ran[name][0] <= self.failure.order

    def _from_this_step(self, key: str) -> Cause | None:
        failure = self.failure
        if failure.payload is not None and key not in failure.payload:
            return causes.left_out_of_send(key, failure.node, failure.payload)
        if key in failure.present and failure.refused_arguments:
            return causes.not_injected(failure.actor, key, failure.node)
        if key in failure.present:
            return None if self.code else causes.likely_narrowed(key, failure.node)
        if key in failure.outer:
            return causes.not_passed_down(key, failure.host or failure.path)
        if sibling := failure.beside.get(key):
            return causes.written_beside(key, sibling, failure)
        if key in self.profile.config_keys and key not in self.profile.keys:
            return causes.passed_in_config(key)
        return None

    def _from_other_threads(self, key: str) -> Cause | None:
        """Whoever supplies the key elsewhere failed to here."""
        failure, profile, peers, graph = self.failure, self.profile, self.peers, self.peers.graph
        if key in failure.present:
            return None
        if failure.input is not None and key not in failure.input and peers.given[key]:
            return causes.not_supplied(key, "state", peers.given[key])
        declared = key in peers.held or bool(self.schema and key in self.schema.keys)
        if not declared and (meant := near_miss(key, failure.present)):
            return causes.misspelt_read(failure.actor, key, meant)
        coded = [runner(code) for code, _ in graph.uses(key, "write")] if graph else []
        writers = coded or list(peers.writers.get(key, ()))
        senders = peers.sent[key] - (key in profile.keys and profile.keys[key].sent)
        if senders or (self.schema and declared and not writers):
            return causes.not_supplied(key, "state", senders)
        if not declared and peers.configured[key] and key not in profile.config_keys:
            return causes.not_supplied(key, "config", peers.configured[key])
        if writers:
            ran = [name for name in writers if name not in ("tools", failure.actor) and self._ran_before(name)]
            return causes.not_written_yet(key, failure.actor, writers, ran)
        # If none of the user's code had run yet, only the caller can have been meant to supply it.
        earlier = [name for name in profile.ran if name not in (*_BUILT_IN_NODES, failure.actor, failure.node)]
        if profile.has_input and not any(map(self._ran_before, earlier)) and failure.place.turn == 1:
            return causes.not_supplied(key, "state")
        return causes.never_seen(key, with_graph=graph is not None)
