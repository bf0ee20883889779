"""Missing keys that are certain from the code, whether or not a thread has met them yet."""

from collections.abc import Iterator

from forensics.checks.missing_key import causes
from forensics.checks.missing_key.causes import NAME, Cause
from forensics.core.wording import near_miss
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.graph_view import GraphView, runner, where
from forensics.runner.facts import READS, Access, Code, Schema

ALWAYS_FAILS = ", so the read always fails"
# LangChain adds these to some agents and not to others, so shared code reads them with a default.
_SOMETIMES_THERE = {"structured_response", "jump_to", "remaining_steps", "is_last_step", "__interrupt__"}


def faults(graph: GraphView) -> Iterator[Occurrence]:
    seen = set()
    badly_written = set()
    # Writes come first: a read of the same key is only their symptom.
    for cause, code, reader in (*_bad_writes(graph), *_hidden_runtimes(graph), *_bad_reads(graph)):
        identity = cause.key, cause.cause, cause.writer or reader
        if identity in seen or (reader and (cause.key, cause.cause) in badly_written):
            continue
        seen.add(identity)
        if cause.writer:
            badly_written.add((cause.key, cause.cause))
        yield Occurrence(
            check=NAME,
            severity="warning",
            key=cause.key,
            cause=cause.cause,
            node=runner(code),
            summary=f"{cause.story}.",
            fix=cause.fix,
            related=cause.related,
            writer=cause.writer,
            reader=reader,
        )


def _bad_writes(graph: GraphView) -> Iterator[tuple[Cause, Code, None]]:
    for code in graph.facts.code:
        for access in code.accesses:
            if access.scope != "state":
                continue
            schema = graph.schema_written_by(code, access)
            if access.mode in ("assign", "mutate"):
                yield causes.mutation(code, access), code, None
            elif access.mode == "write" and schema and access.key not in schema.keys:
                yield _undeclared_write(graph, schema, code, access), code, None


def _undeclared_write(graph: GraphView, schema: Schema, code: Code, access: Access) -> Cause:
    # If the code also reads it under this name, the name is meant, and the declaration is missing.
    meant = any(graph.uses(access.key, *READS))
    declared = near_miss(access.key, graph.custom_keys(schema))
    if declared and (not meant or not any(graph.uses(declared, "write", *READS))):
        return causes.misspelt_write(code, access, declared)
    return causes.undeclared_write(code, access, schema)


def _hidden_runtimes(graph: GraphView) -> Iterator[tuple[Cause, Code, str]]:
    for code in graph.facts.code:
        if code.hides_runtime:
            yield without_runtime(code), code, code.name


def without_runtime(tool: Code) -> Cause:
    """Why a tool does not get the runtime or state that it asks for."""
    if tool.invoked_by:
        return causes.not_injected(tool.name, first_read(tool), tool.invoked_by)
    return causes.hidden_runtime(tool.name, first_read(tool), tool.hides_runtime)


def first_read(code: Code) -> str | None:
    keys = [access.key for access in code.reads if access.scope in ("state", "context")]
    return next((key for key in keys if key != "messages"), keys[0] if keys else None)


def _bad_reads(graph: GraphView) -> Iterator[tuple[Cause, Code, str]]:
    for code in graph.facts.code:
        schema = graph.schema(code.path)
        for access in code.reads:
            if schema and access.scope == "state":
                if cause := unreachable(graph, schema, code, access):
                    yield cause, code, runner(code)


def unreachable(graph: GraphView, schema: Schema, code: Code, access: Access) -> Cause | None:
    """Return why this read can never find its key, or None if it can."""
    key = access.key
    if code.sent is not None or key in _SOMETIMES_THERE:
        return None  # a Send carries any keys that it likes
    if key not in schema.keys:
        is_assigned = any(other is code for other, _ in graph.uses(key, "assign"))
        return (
            None if is_assigned or _is_optional_here(graph, access) else _undeclared_read(graph, schema, code, access)
        )
    if code.receives is None or key in code.receives:
        return None
    story = f"`{code.name}` reads `{key}` ({where(access)}), which its own input schema leaves out"
    return Cause("schema", key, story, f"Add `{key}` to the class that annotates the state of `{code.name}`.")


def _is_optional_here(graph: GraphView, access: Access) -> bool:
    """Whether the line has a default for the key, and also runs in another graph that declares it."""
    sharers = [
        code for code, other in graph.uses(access.key, *READS) if (other.file, other.line) == (access.file, access.line)
    ]
    schemas = filter(None, (graph.schema(code.path) for code in sharers))
    return access.mode != "read" and any(access.key in schema.keys for schema in schemas)


def _undeclared_read(graph: GraphView, schema: Schema, code: Code, access: Access) -> Cause:
    key, parent = access.key, graph.parent_of(code.path)
    read = {other.key for other in code.reads}
    declared = near_miss(key, [name for name in graph.custom_keys(schema) if name not in read])
    if declared and key not in schema.unused_schemas and not (parent and key in parent.keys):
        return causes.misspelt_read(code.name, key, declared, f" ({where(access)})")
    result = ALWAYS_FAILS if access.mode == "read" else ", so it always gets its default"
    story = f"`{code.name}` reads `{key}` ({where(access)}), which the graph does not declare{result}"
    return Cause("schema", key, story, causes.declare(key, schema))
