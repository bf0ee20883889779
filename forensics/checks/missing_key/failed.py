"""Works out why a node or tool failed for want of a key. The rows speak first, then the code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from forensics.agent.facts import Access, Code
from forensics.checks.evidence import Peers
from forensics.checks.failures import Failure
from forensics.checks.finding import Occurrence, Place
from forensics.checks.graph_view import READS, runner
from forensics.checks.missing_key import causes, in_code
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.checks.profile import Profile
from forensics.wording import names, near_miss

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
        if cause.cause == "wrapper":
            ending = f"; it failed with {failure.brief}" if not peers.graph else ""
        elif cause.related and cause.story.startswith(f"`{reader}` reads"):
            ending = ", so it failed"
        else:
            ending = f"; `{reader}` then failed reading {'it' if not cause.related else f'`{cause.key}`'}"
        told = ", and the model was given the error" if failure.swallowed else ""
        from_turn = None if began or cause.cause in ("invocation", "wrapper") else 1
        if cause.writer in profile.ran:
            from_turn = min(profile.ran[cause.writer][1], failure.place.turn)
        yield Occurrence(
            check=NAME,
            severity="error",
            key=cause.key,
            cause=cause.cause,
            node=reader,
            summary=f"{cause.story}{ending}{told}.",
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
        failure = self.failure
        hider = next((code for code in self.code if code.hides_runtime and code.kind == "tool"), None)
        if failure.symptom == "runtime" or (hider and failure.symptom in ("other", "none", "field")):
            tool = hider or next((code for code in self.code if code.kind == "tool"), None)
            key, why = (in_code.first_read(tool), tool.hides_runtime) if tool else (None, None)
            yield causes.hidden_runtime(failure.actor, key, why), None
            return
        if failure.symptom == "none" and (cause := self._no_context()):
            yield cause, None
            return
        for key in self._wanted():
            found = self._dropped(key) or (
                (cause, None) if (cause := self._from_code(key) or self._from_rows(key)) else None
            )
            if found:
                yield found

    def reader_of(self, cause: Cause) -> str:
        """The rows blame a router's failure on the node before it. The code knows better."""
        keys = (cause.key, *cause.related)
        readers = [code for code in self.code if any(a.key in keys and a.mode == "read" for a in code.accesses)]
        only_routers = readers and all(code.kind == "router" and code.name.isidentifier() for code in readers)
        return readers[0].name if only_routers else self.failure.actor

    def _wanted(self) -> list[str]:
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
        key = failure.wanted[0]
        story = (
            f"Most likely the caller passed no `context`, since `{key}` was read from None and no state key was None"
        )
        return Cause(
            "invocation", key, story, f"Pass `context` with `{key}` on every call. `--graph` can confirm the cause."
        )

    def _dropped(self, key: str) -> tuple[Cause, Place] | None:
        failure = self.failure
        if key in failure.present or self._scope(key) != "state":
            return None
        inside = [drop for drop in self.dropped if failure.path.startswith(drop.path)]
        if same := [drop for drop in inside if drop.key == key]:
            drop = next((d for d in same if not d.path), same[-1])
            schema = self.peers.graph.schema(drop.path) if self.peers.graph else None
            declared = near_miss(key, schema.keys) if schema and key not in schema.keys and not drop.path else None
            if declared and declared not in failure.present and key not in schema.unused_schemas:  # type: ignore[union-attr]
                story = f"The caller sent `{key}`, which the graph dropped because the schema spells it `{declared}`"
                return Cause("typo", declared, story, f"Spell it `{key}` in the schema.", related=(key,)), drop.place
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
        for code in self.code if self.schema else ():
            for access in code.accesses:
                if self.schema and access.key == key and access.scope == "state" and access.mode in READS:
                    if cause := in_code.unreachable(graph, self.schema, code, access):
                        return cause._replace(story=cause.story.removesuffix(", so the read always fails"))
        return None

    def _ran_before(self, name: str) -> bool:
        return name in self.profile.ran and self.profile.ran[name][0] <= self.failure.order

    def _from_rows(self, key: str) -> Cause | None:
        failure, peers, graph = self.failure, self.peers, self.peers.graph
        if failure.payload is not None and key not in failure.payload:
            if sent := near_miss(key, failure.payload):
                story = f"The Send to `{failure.node}` carries `{sent}`, not `{key}`"
                return Cause("typo", key, story, "Use one spelling in the Send and in the node.", related=(sent,))
            story = f"The Send to `{failure.node}` left out `{key}`, and such a node gets only what the Send carries"
            return Cause("invocation", key, story, f"Add `{key}` to the Send's payload.")
        if key in failure.present:
            if self.code:
                return None
            story = f"`{key}` was in the state, so most likely the node's own input schema leaves it out"
            return Cause(
                "schema", key, story, f"Check the class that annotates the state of `{failure.node}`, or use `--graph`."
            )
        if key in failure.outer:
            story = f"The enclosing graph had `{key}`, and `{failure.path}` did not pass it to its subgraph"
            return Cause(
                "invocation", key, story, f"Include `{key}` in the input that `{failure.path}` gives the subgraph."
            )
        if sibling := failure.beside.get(key):
            who = "another tool call" if sibling == failure.node else f"`{sibling}`"
            story = f"`{key}` is written by {who} in the same step, so the value was not visible yet"
            order = "Have the model make the two calls in turn" if failure.tool else f"Add an edge from `{sibling}`"
            return Cause("unset", key, story, f"{order}, so that `{failure.actor}` runs a step later.")
        if key in self.profile.config_keys and key not in self.profile.keys:
            story = f"The caller passed `{key}` in the config, and not in the input, so it never entered the state"
            return Cause(
                "invocation", key, story, f"Send `{key}` in the input, or read it from `config['configurable']`."
            )
        declared = key in peers.held or bool(self.schema and key in self.schema.keys)
        if not declared and (meant := near_miss(key, failure.present)):
            return causes.misspelt_read(failure.actor, key, meant)
        coded = [runner(code) for code, _ in graph.uses(key, "write")] if graph else []
        writers = coded or list(peers.writers.get(key, ()))
        senders = peers.sent[key] - (key in self.profile.keys and self.profile.keys[key].sent)
        if senders or (self.schema and declared and not writers):
            return causes.not_supplied(key, "state", senders)
        if not declared and peers.configured[key] and key not in self.profile.config_keys:
            return causes.not_supplied(key, "config", peers.configured[key])
        if writers:
            ran = [
                writer
                for writer in writers
                if writer != "tools" and writer != failure.actor and self._ran_before(writer)
            ]
            who = "a tool" if writers == ["tools"] else names(writers)
            story = (
                f"{names(ran)} ran without setting `{key}`"
                if ran
                else f"Only {who} sets `{key}`, and that had not happened yet"
            )
            fix = f"Set `{key}` before `{failure.actor}` can run, or let `{failure.actor}` handle its absence."
            return Cause("unset", key, story, fix)
        earlier = [name for name in self.profile.ran if name not in (*_BUILT_IN_NODES, failure.actor, failure.node)]
        if self.profile.has_input and not any(map(self._ran_before, earlier)) and failure.place.turn == 1:
            return causes.not_supplied(key, "state")
        story = f"No thread shows `{key}` being sent or written"
        fix = "Add the graph (`--graph`): its code can show an assignment in place, or a write that the schema drops."
        return Cause("unknown", key, story, "Replay the thread to see which node loses it." if graph else fix)
