"""What the child process learns about a graph without running it."""

from typing import Any, Literal

from msgspec import Struct

READS = ("read", "default", "test")  # the modes of an Access that look a key up


class StateKey(Struct, frozen=True):
    """One key of a graph's state."""

    name: str
    type: str  # as written, such as "list[str] | None"
    json_types: tuple[str, ...] = ()  # of string, integer, number, boolean, list, object, null; empty when unknown
    required: bool = False  # declared without NotRequired, total=False or a default, and has no reducer
    reducer: str | None = None
    channel: Literal["plain", "reducer", "delta", "ephemeral", "untracked", "managed"] = "plain"
    in_input: bool = True  # False when a caller who sends it has it dropped
    private: bool = False  # marked with PrivateStateAttr or OmitFromInput
    builtin: bool = False  # declared by LangChain or LangGraph, not by the user
    ignored_default: str | None = None  # the declared default of a reducer key, as text, when LangGraph ignores it
    bound: int | None = None  # the `maxlen` that the project gives this key's deque
    reducer_needs: str | None = None  # a class that the reducer relies on, and that a reload takes away
    # Of the user's own delta reducer. Its result `varies` for the same writes, varies for items without `ids`, or
    # depends on the `batches` that the writes come in.
    unstable: Literal["varies", "ids", "batches"] | None = None
    grows: bool | None = None  # whether it keeps all that is written; None when that is not known


class Validation(Struct, frozen=True):
    """The Pydantic class that a node's input must fit."""

    name: str
    keys: dict[str, dict[str, Any]]  # the JSON Schema of each key that has one
    coded: tuple[str, ...] = ()  # the keys that a validator function checks too


class Schema(Struct, frozen=True):
    """The graph itself, or one subgraph. Subgraphs that one node invokes share a path, and are merged."""

    path: str  # "" at the root, else node names joined by "|", as in a namespace without task ids
    name: str  # the state class
    nodes: tuple[str, ...]
    keys: dict[str, StateKey]
    breakpoints: tuple[str, ...] = ()  # the nodes that it was compiled to pause before
    fixed_edges: tuple[tuple[str, str], ...] = ()  # always followed; those to END or a deferred node are left out
    routed: tuple[str, ...] = ()  # the nodes that have a router
    destinations: dict[str, tuple[str, ...]] = {}  # where each node declares that its Command may go
    tools: tuple[str, ...] = ()  # those of its ToolNodes
    validation: dict[str, Validation] = {}  # by node
    forgets: bool = False  # compiled with `checkpointer=False`, so as a subgraph it cannot be resumed
    context_type: str | None = None
    context_keys: tuple[str, ...] = ()
    unused_schemas: dict[str, str] = {}  # a key it lacks -> a class of the user's that declares it and no graph uses
    keyless: bool = False  # its state is one value, as in StateGraph(dict), so no key is declared or dropped


class Access(Struct, frozen=True):
    """One use of a key in the user's code.

    `read` raises when the key is absent, `default` falls back in silence, and `test` only asks
    (`in`, or a read guarded by such a test). `write` is a returned update. `assign` sets the key on the
    received state and never returns it, and `mutate` changes its value in place and never returns it.
    """

    scope: Literal["state", "context", "config", "store"]
    key: str  # in the store, namespace and key joined by "/", with "*" for a computed part
    mode: Literal["read", "default", "test", "write", "assign", "mutate"]
    file: str
    line: int
    to_parent: bool = False  # written through Command(graph=Command.PARENT)


class Effect(Struct, frozen=True):
    """A call that changes something outside the graph, and does so again when it is repeated."""

    call: str  # as written, or "" for a call of a model
    before: Literal["interrupt", "subgraph", "end"]  # what the code goes on to; every effect is listed with `end`
    sure: bool  # False for a model call, and for a call under a condition, which may guard it
    file: str
    line: int


class Catch(Struct, frozen=True):
    """A handler that would catch an interrupt, and does not raise it again."""

    around: Literal["interrupt", "subgraph", "tools"]
    file: str
    line: int


class ValueUse(Struct, frozen=True):
    """Something done to the value of a state key.

    `shares` returns an object that outlives the run, named in `detail`. `changes` alters the value in place. `makes`
    returns a collection of the class in `detail`. `uses` applies the method or operator in `detail`.
    """

    action: Literal["shares", "changes", "makes", "uses"]
    key: str
    detail: str
    path: tuple[str, ...]  # inside the value, with "*" for a computed step
    file: str
    line: int


class Code(Struct, frozen=True):
    """One function of the user's that the graph calls, together with the helpers it passes state to."""

    name: str  # a tool's name as the model calls it, a node's name, a router's function, or Class.hook
    kind: Literal["node", "router", "tool", "middleware", "entrypoint"]
    path: str  # Schema.path of the graph whose state it receives
    node: str  # the node whose task runs it
    file: str
    line: int
    accesses: tuple[Access, ...] = ()
    unknown: tuple[str, ...] = ()  # what could not be read statically, a short phrase each
    receives: tuple[str, ...] | None = None  # its state keys, when its own input schema narrows them
    hides_runtime: str | None = None  # why the runtime or state it asks for will not be injected
    invoked_by: str | None = None  # the user's own code that calls this tool without them, where that is why
    sent: tuple[str, ...] | None = None  # the literal keys of the Send payloads aimed at its node; else None
    asks: bool = False  # calls `interrupt`
    effects: tuple[Effect, ...] = ()
    catches: tuple[Catch, ...] = ()
    # The `goto` of each way that it returns: () for none, "*" for a computed name, "(send)" for a Send.
    routes: tuple[tuple[str, ...], ...] = ()
    parent_routes: tuple[tuple[str, ...], ...] = ()  # the same, with `graph=Command.PARENT`
    values: tuple[ValueUse, ...] = ()

    @property
    def reads(self) -> list[Access]:
        return [access for access in self.accesses if access.mode in READS]


class GraphFacts(Struct, frozen=True):
    """A compiled graph, described. `schemas[0]` is the root."""

    file: str  # the file that was really imported
    schemas: tuple[Schema, ...]
    code: tuple[Code, ...]
    has_checkpointer: bool
    packages: dict[str, str]  # python, langgraph, langchain, langchain-core, and so on
    remarks: tuple[str, ...] = ()  # whole sentences on the graph's shape, such as a schema that replaced AgentState
    lossy_types: tuple[str, ...] = ()  # classes that the installed serializer gives back as something else
