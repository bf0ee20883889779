"""Every message between the parent and the child process. It is the only file of the child that the parent imports.

Each message is one line of JSON. The parent sends a `Start`, and then any number of `Request`s. The child answers each
with a line that begins with `MARK`, and holds a `result`, or an `error` for the user. At any time it may also send
`variables` that the user's code has set, or name an `env_file` that it has read, so that the parent can mask them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

MARK = b"forensics-reply:"
PAYLOAD = "__send__"  # stands for a Send's argument, among the keys of a task's input
Blob = list[str]  # a stored value: the serializer's tag, and base64


# What the parent sends


class Target(TypedDict):
    """What to import. Paths are absolute."""

    folder: str  # the working folder
    attr: str | None
    file: str | None
    module: str | None
    roots: list[str]  # more folders for sys.path
    env: dict[str, str]
    served: bool  # named by langgraph.json, whose server supplies the checkpointer


class Archive(TypedDict):
    """Code that came from git."""

    ref: str
    tree: str  # the top of the working tree
    root: str  # the same folder in the unpacked copy
    data: list[str]  # untracked files and folders of the working tree that the old code sees too


class Start(TypedDict):
    target: Target
    archive: Archive | None
    scratch: str  # an empty folder for private copies of files
    protect: str | None  # the source, which is not written even with `allow_writes`
    allow_network: bool
    allow_writes: bool
    keep_keys: bool
    terminal: list[int] | None  # the descriptors of the user's input and output, for a debugger


class SeedTask(TypedDict):
    id: str
    path: str
    writes: list[tuple[str, Blob]]


class Seed(TypedDict):
    """A stored checkpoint that the replay starts from."""

    parent_id: str | None
    header: dict[str, Any]
    metadata: dict[str, Any]
    values: dict[str, Blob]
    sends: list[Blob]
    tasks: list[SeedTask]


class Answer(TypedDict):
    """How the caller resumed one interrupted task."""

    node: str
    lists: list[Blob]
    last: list[Blob]
    writes: list[tuple[str, Blob]]


class Turn(TypedDict):
    """One word from the caller, and the steps that followed it."""

    turn: int
    kind: str  # resume, input or update
    input: Blob | None
    writes: list[tuple[str, Blob]]  # of an update
    as_node: str | None
    config: dict[str, Any]
    context: Any
    steps: int
    limit: int
    pending: list[str]  # the nodes that were due at the start
    ran: list[str]
    cut: bool  # the recording ends before the turn did
    pauses: bool
    ends_before: list[str]
    update_at: list[str]
    answers: list[Answer]
    continues: bool


class RecordedTask(TypedDict):
    """One run of a node or a `@task`. Numbers stand for entries of the job's `blobs`."""

    id: str
    outer: str | None  # the task that ran its subgraph
    turn: int
    path: str
    node: str
    position: str | None  # of a `@task`, whose rows hold neither its name nor its arguments
    state: int  # an entry of the job's `states`
    payload: tuple[int, int | None] | None  # a Send, or a list of them and its index there
    calls: list[dict[str, Any]]  # the tool calls that it was started to answer
    writes: list[tuple[str, int]]
    sends: list[int]
    goto: list[str]
    finished: bool  # and all that it wrote can be read
    error: str | None
    question: int | None  # its last interrupt
    answers: int
    must_pause: bool  # the caller's answer came with an update


class OldNode(TypedDict):
    node: str  # its name in the recording
    edges: list[str]
    channels: list[str]


class Policy(TypedDict):
    """What runs live. All else is served wherever its input is the recorded one."""

    has_baseline: bool  # without one, no code is known to be unchanged, and all of it is tried
    changed: list[str]  # ids of units
    rewired: list[str]  # ids of units whose routers changed
    tried: list[str]  # ids of units that are unchanged, and may still act otherwise
    tried_tasks: list[str]  # labels of tasks
    compared_tasks: list[str]  # labels of tasks that ran changed code in the other run
    routed_tasks: list[str]  # labels of tasks whose routers ran in the other run
    named: list[str]  # the nodes and tools that the finding names
    tools: list[str]  # the tools that may run although they are unchanged
    asked_nodes: list[str]
    asked_tools: list[str]
    served_nodes: list[str]
    served_tools: list[str]
    changed_reducers: list[str]
    old: dict[str, OldNode]  # by the id of the unit that took its place
    rerun_failures: bool
    invent_replies: bool  # for a task that failed, so that it gets as far as its error
    live_model: list[str]  # nodes, or "*"
    prefer_recorded: bool  # call the live model only where no reply is recorded
    replies: dict[str, list[Any]]  # by node, from the user
    texts: dict[str, str]  # by label: a better guess at a reply than the text that was written
    signatures: dict[str, str]  # by id: the name and arguments of a recorded `@task`
    keep_inputs: bool
    inputs: dict[str, dict[str, Blob | None]]  # by label: values to give a task in place of its own


class Job(TypedDict):
    thread_id: str
    seed: list[Seed]
    turns: list[Turn]
    tasks: list[RecordedTask]
    states: list[dict[str, int | None]]  # None for a value that is not stored whole, or cannot be read
    blobs: list[Blob]
    classes: list[str]  # those that the stored values name
    whole_checkpoints: bool
    input: dict[str, Any]  # merged into the first input
    edits: list[tuple[list[str | int], Any]]  # paths in the first state, and their new values
    store: list[dict[str, Any]]
    policy: Policy
    watch_error: str | None  # the class of an error to notice, even where it is caught
    watch_lines: list[tuple[str, int]]
    debug: str | None
    fresh: bool  # call the graph's factory again


class Request(TypedDict):
    kind: Literal["facts", "manifest", "replay"]
    config: dict[str, Any]  # for a factory
    context: Any
    job: Job | None


# What the child answers


@dataclass(frozen=True)
class Statement:
    mark: str  # the same wherever the statement stands
    file: str
    line: int
    last_line: int
    fallbacks: tuple[tuple[str, bool], ...] = ()  # each look-up that has a fixed default, and whether that is blank


@dataclass(frozen=True)
class Unit:
    """A node, a tool or a `@task`: the smallest thing that is served or run. Fingerprints cover all that it uses."""

    id: str
    kind: Literal["node", "tool", "call"]
    path: str
    name: str
    body: str
    reply_handling: str  # the fingerprint of the code that a model's reply flows into
    routers: str = ""
    shown: str = ""  # the fingerprint of what a model is told of a tool
    offers: tuple[str, ...] = ()  # the tools that it can show to a model
    edges: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()  # the joins that it waits for
    channels: tuple[str, ...] = ()
    reads: tuple[str, ...] | None = None  # None for all keys
    needs: tuple[str, ...] = ()  # the keys that it reads with no default
    inside: tuple[str, ...] = ()  # ids of the tools, `@task`s and subgraph nodes that it can run
    words: tuple[str, ...] = ()  # the names and short texts in its code
    stores: tuple[str, ...] = ()  # the keys that it puts in a dict, or assigns to
    parameters: tuple[str, ...] = ()  # those that its functions use
    unused: tuple[str, ...] = ()  # those that they do not
    literals: tuple[str, ...] = ()
    fixed_entries: tuple[str, ...] = ()  # of its dicts, such as `id=0`
    lookups: tuple[str, ...] = ()
    statements: tuple[Statement, ...] = ()
    files: tuple[str, ...] = ()
    computes_keys: bool = False
    reads_context: bool = False
    volatile: bool = False  # it reads the clock or a random source
    runs_tools: bool = False  # it is a ToolNode


@dataclass(frozen=True)
class StateKey:
    reducer: str  # a fingerprint, or "" for a key that keeps its last value
    default: str  # the fingerprint of its default and validators
    stored: bool = True
    start: tuple[Any, ...] = ()  # the value that it shows before anything is written to it, if it shows one


@dataclass(frozen=True)
class Manifest:
    units: tuple[Unit, ...]
    keys: dict[str, dict[str, StateKey]]  # by graph path
    file: str
    files: tuple[str, ...]  # all of the project's files that were imported, or that its code names
    takes_config: bool


@dataclass(frozen=True)
class Read:
    scope: Literal["state", "context", "config"]
    key: str
    found: bool  # it was there, and was not None


@dataclass(eq=False)
class Call:
    """One run of a node, router or tool."""

    kind: Literal["node", "router", "tool"]
    name: str
    node: str
    path: str
    task_id: str
    turn: int
    live: bool = True  # False when its recorded result was served
    state_keys: tuple[str, ...] | None = None  # None when no state reached it
    context_type: str | None = None
    reads: tuple[Read, ...] = ()
    copied: bool = False  # it copied or walked the whole state, so later reads were not seen
    returned: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()  # keys that it changed in place and did not return
    dropped: tuple[str, ...] = ()  # keys that it returned and the graph did not take
    handed_up: tuple[str, ...] = ()  # keys that it returned to the enclosing graph, through Command.PARENT
    marks: dict[str, tuple[int, ...]] = field(default_factory=dict)  # checksums of what it returned or changed
    lacks_runtime: bool = False
    error: str | None = None
    traceback: str | None = None
    caught: tuple[str, ...] = ()  # errors like the recorded one that were raised inside it
    cut_short: bool = False  # by us: a blocked connection, the end of the recording, or an interrupt

    @property
    def failed(self) -> bool:
        """Whether it raised of its own accord, and not because we stopped it."""
        return bool(self.error) and not self.cut_short

    @property
    def found(self) -> set[str]:
        """The keys that it looked for and got."""
        return {read.key for read in self.reads if read.found}

    @property
    def missed(self) -> set[str]:
        """The keys that it looked for in vain. It may have found one of them in another scope."""
        return {read.key for read in self.reads if not read.found}

    @property
    def asked(self) -> set[str]:
        return {read.key for read in self.reads}

    def is_part_of(self, name: str | None) -> bool:
        """Whether it is the named tool or node, or ran inside that node."""
        return name in (self.name, self.node)


@dataclass(eq=False)
class Prompt:
    """One call to a chat model."""

    node: str
    turn: int
    human_messages: int
    broken_pairs: int  # tool calls without results, and results without calls
    served: bool
    task_id: str = ""
    reply: Literal["recorded", "inferred", "stale", "given", "none"] = "none"
    guess: str | None = None  # the written text that was taken for the reply
    request: dict[str, Any] = field(default_factory=dict)
    in_router: bool = False


@dataclass(frozen=True)
class Divergence:
    """A point where the run could not follow the recording."""

    kind: Literal["end", "model", "tool", "blocked", "limit", "unanswered", "node", "save", "store"]
    turn: int
    subject: str  # the node, tool, address or key
    detail: str = ""


@dataclass(frozen=True)
class TurnResult:
    turn: int
    error: str | None = None  # one that the user's code raised, not one of our stops
    traceback: str | None = None


@dataclass(eq=False)
class TaskRun:
    """How one task ran."""

    label: str  # the same in every run: the id of its recorded twin, or else its place
    task_id: str
    turn: int
    path: str
    node: str
    unit: str | None = None
    outer: str | None = None  # the label of the task that ran its subgraph
    is_recorded: bool = False
    # `assumed` and `stale` tasks were served because they reached outside. A stale one had other input.
    how: Literal["served", "live", "assumed", "stale"] = "served"
    router: Literal["served", "live"] | None = None
    changed: bool = False  # it ran changed code, in its body or in a tool
    differs: tuple[str, ...] = ()  # the keys that it can read, and that differ from the recording
    volatile: bool = False
    outside: str = ""  # what kept it from running
    stop: Divergence | None = None
    questions: tuple[Any, ...] = ()
    stored: tuple[Any, ...] = ()  # what it put in the long-term store
    signature: str | None = None
    inputs: dict[str, Blob | None] = field(default_factory=dict)


@dataclass
class Report:
    """What a replay observed. The parent process judges it."""

    rows: dict[str, list[list[Any]]]
    tasks: list[TaskRun]
    calls: list[Call]
    prompts: list[Prompt]
    stops: list[Divergence]
    turns: list[TurnResult]
    unbuilt: list[str]  # stored classes that the run got as plain data
    lines: list[tuple[str, int]]  # those of the watched lines that ran
    file_writes: dict[str, Any] = field(default_factory=dict)  # what it changed, by each file's portable name
