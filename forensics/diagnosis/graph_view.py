"""Questions that checks ask about the user's graph."""

from collections.abc import Iterator

from forensics.runner.facts import Access, Catch, Code, Effect, GraphFacts, Schema, ValueUse


class GraphView:
    def __init__(self, facts: GraphFacts) -> None:
        self.facts = facts
        self.root = facts.schemas[0]
        self._schemas = {schema.path: schema for schema in facts.schemas}

    def schema(self, path: str) -> Schema | None:
        """Return the schema of a graph or subgraph. None if it was not found, or declares no keys."""
        schema = self._schemas.get(path)
        return None if schema is None or schema.keyless else schema

    def parent_of(self, path: str) -> Schema | None:
        return self.schema(path.rpartition("|")[0]) if path else None

    def code_at(self, path: str, node: str, tools: tuple[str, ...] = ()) -> list[Code]:
        """What a node's task runs: its function, routers and middleware, and those of its tools that were called."""
        here = [code for code in self.facts.code if code.path == path and code.node == node]
        return [
            code
            for code in here
            if code.kind != "entrypoint" and (code.kind != "tool" or not tools or code.name in tools)
        ]

    def values(self, action: str) -> Iterator[tuple[Code, ValueUse]]:
        return ((code, use) for code in self.facts.code for use in code.values if use.action == action)

    def keys_written_by(self, name: str | None) -> list[str]:
        accesses = (access for code in self.facts.code if code.name == name for access in code.accesses)
        return list(dict.fromkeys(a.key for a in accesses if a.mode == "write" and a.key != "messages"))

    def writer_of(self, path: str, key: str) -> str | None:
        """A node or tool that writes the key."""
        return next((runner(code) for code, _ in self.uses(key, "write") if code.path == path), None)

    def uses(self, key: str, *modes: str, scope: str = "state") -> Iterator[tuple[Code, Access]]:
        for code in self.facts.code:
            for access in code.accesses:
                if access.key == key and access.scope == scope and access.mode in modes:
                    yield code, access

    def schema_written_by(self, code: Code, access: Access) -> Schema | None:
        return self.parent_of(code.path) if access.to_parent else self.schema(code.path)

    def custom_keys(self, schema: Schema) -> list[str]:
        return [name for name, key in schema.keys.items() if not key.builtin or name == "messages"]

    def runs(self, nodes: tuple[str, ...]) -> bool:
        """Whether a thread that ran these nodes looks like one of this graph's, perhaps from before a rename."""
        return 2 * sum(node in self.root.nodes for node in nodes) >= len(nodes)


def is_fully_read(code: list[Code]) -> bool:
    """Whether every use of a key in this code is known."""
    return bool(code) and not any(one.unknown for one in code)


def runner(code: Code) -> str:
    """The name that the rows show when this code runs."""
    return code.name if code.kind == "tool" else code.node


def where(access: Access | Code | Effect | Catch | ValueUse) -> str:
    return f"{access.file.replace(chr(92), '/').rpartition('/')[2]}:{access.line}"
