"""Every message between the parent and the child process. Of the child, the parent imports only this and `pool`.

Each message is one line of JSON. The parent sends a `Start`, and then any number of `Request`s. The child answers each
with a line that begins with `MARK`, and holds a `result`, or an `error` for the user. At any time it may also send
`variables` that the user's code has set, or name an `env_file` that it has read, so that the parent can mask them.
It also names each variable for which it has supplied a `placeholder` key.
The pool of a job or a report goes ahead of its message, as plain bytes, and is then put in its place.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from .pool import Place, Pool

MARK = b"forensics-reply:"
PAYLOAD = "__send__"  # stands for a Send's argument, among the keys of a task's input
Blob = list[str]  # a stored value: the serializer's tag, and base64
Pooled = tuple[str, Place]  # the same, with its bytes in the `pool` of the job or the report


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
    progress: str  # a file of zeros, in which the child keeps the name of the node or tool that is running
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

    namespace: str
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
    index: int | None  # its place among the step's Sends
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
    """What runs, and what may stand in for it. A label names one task: see `TaskRun.label`."""

    has_baseline: bool
    tries_all: bool  # every node is tried. If not, one that seems unchanged and has its recorded input is served
    changed: list[str]  # ids of units. Nothing stands in for them
    rewired: list[str]  # ids of units whose routers changed
    compared: list[str]  # ids and labels of what is changed on the other side, so that its output must be its own
    tried: list[str]  # ids of units that seem unchanged, and that the change or the fault may touch
    tools: list[str]  # the names of the tools that are tried
    named: list[str]  # the nodes and tools at fault
    asked_nodes: list[str]
    asked_tools: list[str]
    served_nodes: list[str]
    served_tools: list[str]
    changed_reducers: list[str]
    old: dict[str, OldNode]  # by the id of the unit that took its place
    live_model: list[str]  # nodes, or "*"
    prefer_recorded: bool  # call the live model only where no reply is recorded
    replies: dict[str, list[Any]]  # by node, from the user
    # What earlier runs of this thread have shown.
    outside: dict[str, str]  # the nodes and tools that need something which a replay lacks, and what that is
    invented: list[str]  # labels of failed tasks that get a made-up reply, so that they get as far as their error
    model_errors: list[str]  # labels of failed tasks whose error was the model's
    texts: dict[str, str]  # by label: a better guess at a reply than the text that was written
    signatures: dict[str, str]  # by id: the name and arguments of a recorded `@task`
    live_replies: dict[str, list[Blob]]  # by label: what the live model said, so that it is paid for once
    key: str | None  # the fault's key, whose values are reported
    inputs: dict[str, Blob]  # by label: a value of that key to hand to a task


class Program(TypedDict):
    """Python for production, which is rehearsed in place of the turns. It finds `graph` and `given` defined."""

    code: str
    awaited: str  # the same, for a graph that has only an async form
    given: dict[str, Any]
    keys: list[str]  # those of the state that it edits


class Job(TypedDict):
    thread_id: str
    seed: list[Seed]
    turns: list[Turn]
    tasks: list[RecordedTask]
    states: list[dict[str, int | None]]  # None for a value that is not stored whole, or cannot be read
    blobs: list[Pooled]
    pool: Pool
    classes: list[str]  # those that the stored values name
    whole_checkpoints: bool
    input: dict[str, Any]  # merged into the first input
    edits: list[tuple[list[str | int], Any]]  # paths in the first state, and their new values
    store: list[dict[str, Any]]
    policy: Policy
    changed_lines: list[tuple[str, int]]
    clock_ahead: int  # seconds
    debug: str | None
    program: Program | None
    fresh: bool  # call the graph's factory again


class Request(TypedDict):
    kind: Literal["facts", "manifest", "statements", "replay", "search"]
    config: dict[str, Any]  # for a factory
    context: Any
    job: Job | None
    modules: list[str]  # those whose statements are wanted
    leads: dict[str, list[str]]  # by file: the expressions whose values are searched for graphs


# What the child answers


@dataclass(frozen=True)
class Statement:
    mark: str  # the same however it is laid out, and at whichever line
    file: str
    line: int  # 0 for a data file, which counts as one statement
    last_line: int
    scope: str = ""  # the function or class that it is in
    ran_on_load: bool = False  # as the project was imported, or its graph was built
    function: str = ""  # a mark of the whole outermost function that it is in, whatever its local names


@dataclass(frozen=True)
class Unit:
    """A node, a tool or a `@task`: the smallest thing that is served or run.

    A fingerprint covers all that the code names. It misses what is looked up as it runs, so it is never evidence.
    """

    id: str
    kind: Literal["node", "tool", "call"]
    path: str
    name: str
    body: str  # a fingerprint
    routers: str = ""
    shown: str = ""  # the fingerprint of what a model is told of a tool
    offers: tuple[str, ...] = ()  # the tools that it can show to a model
    edges: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()  # the joins that it waits for
    pauses: str = ""  # "before", "after" or both, for a node with a static breakpoint
    channels: tuple[str, ...] = ()
    inside: tuple[str, ...] = ()  # ids of the tools, `@task`s and subgraph nodes that it can run
    words: tuple[str, ...] = ()  # the names and short texts in its code
    spans: tuple[tuple[str, int, int], ...] = ()  # the file, first line and last line of each part of its code
    files: tuple[str, ...] = ()  # the data files that its code names
    takes_state: bool = False  # it is a tool that is given the state or the runtime
    looks_up: bool = False  # it finds something by a computed name
    reads_context: bool = False
    uses_store: bool = False
    volatile: bool = False  # it reads the clock or a random source
    runs_tools: bool = False  # it is a ToolNode


@dataclass(frozen=True)
class StateKey:
    reducer: str  # a fingerprint, or "" for a key that keeps its last value
    default: str  # the fingerprint of its default and validators
    stored: bool = True
    returned: bool = True  # the graph's caller gets it back
    start: tuple[Any, ...] = ()  # the value that it shows before anything is written to it, if it shows one


@dataclass(frozen=True)
class Manifest:
    units: tuple[Unit, ...]
    keys: dict[str, dict[str, StateKey]]  # by graph path
    file: str
    files: dict[str, str]  # the SHA-256 of each of the project's files that was imported, or that its code names
    takes_config: bool
    modules: dict[str, str]  # the file of each of the project's modules, by name. The graph's own is ""
    release: str  # of langgraph
    folders: tuple[str, ...]  # where the project is, which a value may quote
    opened: tuple[str, ...]  # the data files that were read as it loaded


@dataclass(frozen=True)
class Found:
    """What a search found in one file, by expression."""

    file: int  # its place among the request's `leads`
    graphs: dict[str, Manifest]
    failures: dict[str, str]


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
    live: bool = True  # False when it was not even tried
    is_served: bool = False  # its recorded result stood in for it
    arguments: Any = None  # of a tool
    result: Any = None  # of a tool, where the recorded task failed
    state_keys: tuple[str, ...] | None = None  # None when no state reached it
    context_type: str | None = None
    reads: tuple[Read, ...] = ()
    returned: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()  # keys that it changed in place and did not return
    dropped: tuple[str, ...] = ()  # keys that it returned and the graph did not take
    handed_up: tuple[str, ...] = ()  # keys that it returned to the enclosing graph, through Command.PARENT
    key_value: str = ""  # a checksum of what it returned for the fault's key
    lacks_runtime: bool = False
    error: str | None = None
    traceback: str | None = None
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
    task_id: str
    # `given` is the user's or a live model's, and `error` is the recorded error.
    reply: Literal["recorded", "inferred", "stale", "given", "error", "none"] = "none"
    live_reply: Blob | None = None
    guess: str | None = None  # the written text that was taken for the reply
    request: dict[str, Any] = field(default_factory=dict)
    reply_id: str | None = None  # of a recorded reply
    keys_read: tuple[str, ...] | None = None  # of the state, before the call. None if it may have read any
    outside: str = ""  # what the task had used by then, and a replay cannot give it as production did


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
    is_sent: bool = False
    # An `assumed` task was served with no baseline to say that it is unchanged. A `stale` one had other input.
    how: Literal["served", "live", "assumed", "stale"] = "served"
    router: Literal["served", "live"] | None = None
    changed: bool = False  # it ran changed code, in its body or in a tool
    rerouted: bool = False  # it ran a changed router
    differs: tuple[str, ...] = ()  # the keys of its input that differ from the recording
    volatile: bool = False
    outside: str = ""  # what kept it from running
    stop: Divergence | None = None
    questions: tuple[Any, ...] = ()
    stored: tuple[Any, ...] = ()  # what it put in the long-term store
    signature: str | None = None
    key_input: Blob | None = None  # the value of the fault's key in its input


@dataclass
class SavedRows:
    """What the scratch saver was given. Each row has the fields of its kind in `sources/rows.py`."""

    pool: Pool
    values: list[tuple[str, str, str, Pooled]]
    checkpoints: list[tuple[str, str, str | None, Pooled, str, dict[str, Pooled]]]  # with the channels taken out of it
    writes: list[tuple[str, str, str, str, int, str, Pooled]]


@dataclass
class Report:
    """What a replay observed. The parent process judges it."""

    rows: SavedRows
    tasks: list[TaskRun]
    calls: list[Call]
    prompts: list[Prompt]  # the `messages` of each request are sent as numbers
    messages: list[Any]  # what those numbers stand for
    stops: list[Divergence]
    turns: list[TurnResult]
    unbuilt: list[str]  # stored classes that the run got as plain data
    lines: list[tuple[str, int]]  # those of the changed lines that ran
    file_writes: dict[str, Any] = field(default_factory=dict)  # what it changed, by each file's portable name
    is_async: bool = False
