"""Works out why a node or tool failed for want of a key. It tries the rows first, and then the code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from forensics.checks.missing_key import causes, in_code
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.core.wording import near_miss
from forensics.diagnosis.failures import Failure
from forensics.diagnosis.finding import Occurrence, Place
from forensics.diagnosis.graph_view import is_fully_read, runner
from forensics.diagnosis.population import Peers
from forensics.diagnosis.profile import Dropped, Profile
from forensics.runner.facts import Access, Code

_SAYS_MISSING = re.compile(
    r"missing|required|not (set|found|provided|available|in state)|\bno \w+|without", re.IGNORECASE
)
# What code commonly asks of a value that turned out to be None. These say nothing about `context`.
_EVERYDAY = {name for kind in (str, list, dict, set) for name in dir(kind)}
_EVERYDAY |= {"content", "text", "json", "group", "groups", "id", "name", "value", "data", "status", "tool_calls"}
_EVERYDAY |= {"invoke", "ainvoke", "put", "search", "execute", "read", "close", "model_dump"}
_ON_A_STATE = re.compile(r"'\w*State\\?' object")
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
    """One failure, with all that is known about its thread and its code."""

    failure: Failure
    profile: Profile
    peers: Peers
    faults: list[Occurrence]

    def __post_init__(self) -> None:
        failure, graph = self.failure, self.peers.graph
        self.code: list[Code] = graph.code_at(failure.path, failure.node, failure.tools) if graph else []
        self.reads: list[Access] = [access for code in self.code for access in code.reads]
        self.fully_read = is_fully_read(self.code)
        self.schema = graph.schema(failure.path) if graph else None
        self.dropped = [drop for drop in self.profile.dropped if drop.order <= failure.order]

    def causes(self) -> Iterator[tuple[Cause, Place | None]]:
        """Yield each cause, with the checkpoint where it began if a row shows that."""
        failure = self.failure
        if cause := self._no_injection() or (failure.symptom == "none" and self._no_context()):
            yield cause, None
            return
        for key in self._wanted():
            if dropped := self._dropped(key):
                yield dropped
            elif (inside := failure.left_inside.get(key)) and key not in failure.present:
                yield causes.not_handed_back(key, inside.path, inside.writer), inside.place
            elif cause := self._from_code(key) or self._from_this_step(key) or self._from_other_threads(key):
                yield cause, None

    def _no_injection(self) -> Cause | None:
        """Return the cause if a tool did not get the runtime or state that it asks for."""
        failure = self.failure
        tools = [code for code in self.code if code.kind == "tool"]
        hider = next((tool for tool in tools if tool.hides_runtime), None)
        if hider and failure.symptom in ("runtime", "other", "none", "field"):
            return in_code.without_runtime(hider)
        if failure.symptom == "runtime":
            return causes.hidden_runtime(failure.actor, in_code.first_read(tools[0]) if tools else None, None)
        return causes.never_injected(failure.actor, failure.unfilled[0]) if failure.unfilled else None

    def beginning(self, cause: Cause) -> Place | None:
        """Return the checkpoint at which the missing value should have entered the state."""
        failure, profile = self.failure, self.profile
        place = profile.after.get(cause.writer or "")
        if cause.from_caller:  # the state lasts from turn to turn, and a context or config does not
            place = profile.inputs.get(
                min(profile.inputs, default=0) if cause.from_caller == "state" else failure.place.turn
            )
        return place if place and place.checkpoint_id <= failure.place.checkpoint_id else None

    def consequence(self, cause: Cause, reader: str) -> str:
        """Return the end of the summary, which says who then failed."""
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
        """Name the router or tool that read the key, where the code shows that. The rows name only its node."""
        readers = self._readers_of(cause)
        only_routers = readers and all(code.kind == "router" and code.name.isidentifier() for code in readers)
        one_tool = len(readers) == 1 and readers[0].kind == "tool" and readers[0].name in self.failure.tools
        return readers[0].name if only_routers or one_tool else self.failure.actor

    def _readers_of(self, cause: Cause) -> list[Code]:
        keys = (cause.key, *cause.related)
        return [code for code in self.code if any(a.key in keys and a.mode == "read" for a in code.accesses)]

    def _wanted(self) -> list[str]:
        """Return the state, context or config keys that the error is about."""
        failure = self.failure
        match failure.symptom:
            case "guard":
                return list(failure.wanted)
            case "none":
                return self._keys_that_gave_none()[:1]
            case "other":
                return self._keys_called_missing()[:1]
            case "outside":
                return []
        return [failure.wanted[0]] if self._is_state_key(failure.wanted[0]) else []

    @cached_property
    def _read_keys(self) -> set[str]:
        return {access.key for access in self.reads}

    @cached_property
    def _known_keys(self) -> set[str]:
        """The keys that the rows of this graph's threads show."""
        return {*self.peers.held, *self.peers.configured, *self.failure.outer, *(drop.key for drop in self.dropped)}

    @cached_property
    def _absent_keys(self) -> list[str]:
        return sorted((self._known_keys | self._read_keys).difference(self.failure.present))

    def _keys_that_gave_none(self) -> list[str]:
        """Return the absent keys that may have given the None, as `state.get(key)` does."""
        absent = [access for access in self.reads if access.key in self._absent_keys]
        defaulted = [access.key for access in absent if (access.scope, access.mode) == ("state", "default")]
        if absent or self.fully_read:
            return defaulted or sorted(access.key for access in absent)
        return [drop.key for drop in self.dropped if not drop.path]

    def _keys_called_missing(self) -> list[str]:
        """Return the absent keys that the code's own error names, as in ValueError("tenant_id is required")."""
        if self.failure.swallowed or not _SAYS_MISSING.search(self.failure.error):
            return []
        return [key for key in self._absent_keys if key != "messages" and self.failure.mentions(key)]

    def _is_state_key(self, name: str) -> bool:
        """Whether the name in an error is one of the state's keys, and not a key of some other dict or object."""
        failure = self.failure
        if name in self._read_keys:
            return True
        if self.fully_read:
            return any(drop.key == name for drop in self.dropped)
        if name in self._known_keys:
            return True
        if failure.is_data:
            return False
        return bool(failure.symptom == "key" or near_miss(name, failure.present) or _ON_A_STATE.search(failure.error))

    def _no_context(self) -> Cause | None:
        """Return the cause if the None that the code tripped on was `runtime.context`."""
        failure = self.failure
        if not self.code:
            return self._likely_no_context()
        read = [access.key for access in self.reads if access.scope == "context"]
        if named := [key for key in failure.wanted if key in read]:
            return causes.not_supplied(named[0], "context")
        if read and failure.wanted in ((), ("get",)) and not failure.none:
            return causes.not_supplied(read[0], "context")
        return None

    def _likely_no_context(self) -> Cause | None:
        failure = self.failure
        if failure.none or self.dropped or not failure.wanted or failure.wanted[0] in _EVERYDAY:
            return None
        return causes.likely_no_context(failure.wanted[0])

    def _dropped(self, key: str) -> tuple[Cause, Place] | None:
        """Return the cause if the key, or a misspelling of it, was sent and a schema dropped it."""
        failure = self.failure
        if key in failure.present or self._scope(key) != "state":
            return None
        from_caller = {drop.key: drop for drop in reversed(self.dropped) if not drop.path}
        in_subgraphs = {drop.key: drop for drop in self.dropped if failure.path.startswith(drop.path)}
        if drop := from_caller.get(key) or in_subgraphs.get(key):
            return self._why_dropped(drop), drop.place
        sent = near_miss(key, from_caller)
        return (causes.misspelt_by_caller(sent, key), from_caller[sent].place) if sent else None

    def _why_dropped(self, drop: Dropped) -> Cause:
        schema = self.peers.graph.schema(drop.path) if self.peers.graph else None
        if schema and not drop.path and drop.key not in (*schema.keys, *schema.unused_schemas):
            declared = near_miss(drop.key, schema.keys)
            if declared and declared not in self.failure.present:
                return causes.misspelt_in_schema(drop.key, declared)
        return causes.dropped_on_entry(drop.key, drop.path, schema)

    def _scope(self, key: str) -> str:
        scopes = [access.scope for access in self.reads if access.key == key]
        return "state" if not scopes or "state" in scopes else scopes[0]

    def _from_code(self, key: str) -> Cause | None:
        if not self.peers.graph:
            return None
        if (scope := self._scope(key)) != "state":
            return causes.not_supplied(key, scope, self.peers.configured[key] if scope == "config" else 0)
        return self._fault_of_writer(key) or self._fault_of_reader(key)

    def _fault_of_writer(self, key: str) -> Cause | None:
        """Return a fault in the code of a writer of the key, if that writer ran or no caller sends the key."""
        if key in self.failure.present:
            return None
        for fault in self.faults:
            if fault.writer and key in (fault.key, *fault.related):
                if self._ran_before(fault.writer) or not self.peers.sent[key]:
                    story = fault.summary.removesuffix(".")
                    return Cause(str(fault.cause), fault.key, story, fault.fix, fault.writer, fault.related)
        return None

    def _fault_of_reader(self, key: str) -> Cause | None:
        if not (self.peers.graph and self.schema):
            return None
        for code in self.code:
            for access in code.reads:
                if (access.scope, access.key) == ("state", key):
                    if cause := in_code.unreachable(self.peers.graph, self.schema, code, access):
                        return cause._replace(story=cause.story.removesuffix(in_code.ALWAYS_FAILS))
        return None

    def _ran_before(self, name: str) -> bool:
        return name in self.profile.ran and self.profile.ran[name][0] <= self.failure.order

    def _from_this_step(self, key: str) -> Cause | None:
        """Return the cause if the key was close at hand, and did not reach the failing task."""
        failure = self.failure
        if failure.payload is not None and key not in failure.payload:
            return causes.left_out_of_send(key, failure.node, failure.payload)
        if key in failure.present:
            if failure.refused_arguments:
                return causes.not_injected(failure.actor, key, failure.node)
            return None if self.code else causes.likely_narrowed(key, failure.node)
        if key in failure.outer:
            return causes.not_passed_down(key, failure.host or failure.path)
        if sibling := failure.beside.get(key):
            return causes.written_beside(key, sibling, failure)
        if key in self.profile.config_keys and key not in self.profile.keys:
            return causes.passed_in_config(key)
        return None

    def _from_other_threads(self, key: str) -> Cause | None:
        """Blame whoever supplies the key in other threads."""
        failure, peers = self.failure, self.peers
        if key in failure.present:
            return None
        if failure.input is not None and key not in failure.input and peers.given[key]:
            was_sent = key in self.profile.input_keys
            return causes.not_saved(key) if was_sent else causes.not_supplied(key, "state", peers.given[key])
        if not self._is_declared(key) and (meant := near_miss(key, failure.present)):
            return causes.misspelt_read(failure.actor, key, meant)
        return self._usually_sent(key) or self._usually_written(key) or self._never_supplied(key)

    def _is_declared(self, key: str) -> bool:
        return key in self.peers.held or bool(self.schema and key in self.schema.keys)

    def _writers(self, key: str) -> list[str]:
        coded = [runner(code) for code, _ in self.peers.graph.uses(key, "write")] if self.peers.graph else []
        return coded or list(self.peers.writers.get(key, ()))

    def _usually_sent(self, key: str) -> Cause | None:
        """Blame the caller if other threads were sent the key, or if it is declared and nothing writes it.

        If a tool had the value, either may have been meant to supply it.
        """
        profile, peers, declared = self.profile, self.peers, self._is_declared(key)
        other_senders = peers.sent[key] - (key in profile.keys and profile.keys[key].sent)  # without this thread
        if other_senders or (self.schema and declared and not self._writers(key)):
            if tool := self.failure.in_results.get(key):
                return causes.only_in_result(key, tool, other_senders)
            return causes.not_supplied(key, "state", other_senders)
        if not declared and peers.configured[key] and key not in profile.config_keys:
            return causes.not_supplied(key, "config", peers.configured[key])
        return None

    def _usually_written(self, key: str) -> Cause | None:
        writers, reader = self._writers(key), self.failure.actor
        ran = [name for name in writers if name not in ("tools", reader) and self._ran_before(name)]
        return causes.not_written_yet(key, reader, writers, ran) if writers else None

    def _never_supplied(self, key: str) -> Cause:
        """Blame the caller if none of the user's code had run yet. Otherwise the cause is unknown."""
        failure, profile = self.failure, self.profile
        others = [name for name in profile.ran if name not in (*_BUILT_IN_NODES, failure.actor, failure.node)]
        if profile.has_input and not any(map(self._ran_before, others)) and failure.place.turn == 1:
            return causes.not_supplied(key, "state")
        return causes.never_seen(key, with_graph=self.peers.graph is not None)
