import functools
import json
import subprocess
from pathlib import Path

import pytest

from forensics.runner import GraphRef, describe
from tests.stacks import RELEASES, python_for

pytestmark = pytest.mark.usefixtures("warm")

AGENTS = Path(__file__).parent / "agents"


@functools.cache
def described(name, stack="current"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(AGENTS.parents[2]))  # for forensics.guard
        return describe(GraphRef(f"{AGENTS / name}.py:graph", python=python_for(stack)))


def uses(code):
    return {f"{a.mode} {'' if a.scope == 'state' else a.scope + '.'}{a.key}" for a in code.accesses}


def node(name):
    return next(c for c in described("workflow").code if (c.path, c.node, c.kind) == ("", name, "node"))


NODES = {
    "reads": "read tenant, default plan, read tenant_id, write a",
    "guarded": "test a, default b, test b, test plan, read tenant",
    "guard_ends_with_its_branch": "test a, read a",
    "catches": "default a, default b, read plan, read tenant",
    "loops_over_constants": "read a, read b, write items",
    "guards_in_a_loop": "default a, default b, test a, test b, write items",
    "assigns_for_a_subgraph": "",
    "assigns": "assign a, read items, mutate items, write b",
    "assigns_and_returns_state": "write a, read items, write items",
    "assigns_and_returns_key": "write a, default items, write items",
    "assigns_into_copies": "read items",
    "assigns_and_returns_unknown": "",
    "builds_update": "write a, write b, write plan, write tenant",
    "spreads": "write a",
    "uses_helpers": "read a, read tenant, write plan",
    "helper_dict_is_not_an_update": "",
    "commands": "write a, write b",
    "computed": "read plan, read tenant",
    "surroundings": "read context.region, default context.locale, read config.user, default config.model, "
    "read tenant, default store.users/*/profile, write store.notes/last",
    "optional_context": "test context.region",
    "model_state": "read a, default b, assign plan, write a, write tenant",
    "model_copy": "write b",
    "dataclass_state": "read tenant, write a",
    "local_object": "read plan, read a, write b",
    "worker": "read item, write items",
    "open_worker": "read item, write items",
    "calls_subgraph": "read tenant, write plan",
    "runs_tools_by_hand": "read messages, read plan, write items",
    "passes_state_to_tool": "read plan, write items",
    "decorated": "read b, write a",
    "partial": "read a, write b",
    "object": "read a, write a",
    "first": "read b, write a",
    "second": "read a, write b",
    "chain": "read plan, write a",
}


@pytest.mark.parametrize("stack", RELEASES)
def test_each_node_lists_exactly_the_keys_it_uses(stack):
    nodes = [code for code in described("workflow", stack).code if (code.path, code.kind) == ("", "node")]
    assert {code.name: uses(code) for code in nodes} == {
        name: set(filter(None, text.split(", "))) for name, text in NODES.items()
    }
    assert {code.name for code in nodes if code.unknown} == {
        "assigns_and_returns_unknown",
        "assigns_for_a_subgraph",
        "computed",
    }


@pytest.mark.parametrize("stack", RELEASES)
def test_keys_are_described_as_declared(stack):
    root = described("workflow", stack).schemas[0]
    keys = root.keys
    assert {name for name, key in keys.items() if key.required} == {"must", "tenant", "flash", "client"}
    assert {name for name, key in keys.items() if key.in_input} == {"tenant"}
    assert {name for name, key in keys.items() if key.builtin} == {"messages"}
    assert {name: (key.channel, key.reducer) for name, key in keys.items() if key.channel != "plain"} == {
        "messages": ("reducer", "add_messages"),
        "items": ("reducer", "operator.add"),
        "flash": ("ephemeral", None),
        "client": ("untracked", None),
        "remaining": ("managed", None),
    }
    assert (keys["b"].type, keys["b"].json_types) == ("float | None", ("number", "integer", "null"))
    assert (keys["must"].json_types, keys["client"].json_types) == (("string",), ())
    assert (root.context_type, root.context_keys) == ("Context", ("region",))
    assert root.unused_schemas == {"coupon": "Forgotten"}


def test_code_points_at_the_line_that_uses_the_key():
    lines = (AGENTS / "workflow.py").read_text().splitlines()
    assert lines[node("decorated").line - 1] == "def decorated(state):"
    assert {lines[access.line - 1].strip() for access in node("uses_helpers").accesses} == {
        "return given[key]",
        'return {"plan": value}',
    }


def test_sends_are_payloads_and_not_writes():
    router = next(code for code in described("workflow").code if code.kind == "router")
    assert (router.name, router.node, uses(router)) == ("fan_out", "reads", {"read items"})
    assert [node(name).sent for name in ("worker", "open_worker", "reads")] == [("item",), (), None]


def test_a_node_with_its_own_schema_receives_only_those_keys():
    assert (node("dataclass_state").receives, node("reads").receives) == (("a", "tenant"), None)


@pytest.mark.parametrize("stack", RELEASES)
def test_subgraphs_keep_their_own_accesses(stack):
    facts = described("workflow", stack)
    assert {schema.path: list(schema.keys) for schema in facts.schemas[1:]} == {
        "assigns_for_a_subgraph": ["draft"],
        "calls_subgraph": ["draft"],
        "nested": ["draft"],
    }
    code = next(code for code in facts.code if code.path == "nested")
    assert [(a.mode, a.key, a.to_parent) for a in code.accesses] == [("read", "draft", False), ("write", "plan", True)]


def test_a_tool_invoked_by_hand_gets_only_what_it_is_passed():
    tools = {code.node: code for code in described("workflow").code if code.kind == "tool"}
    assert {name: bool(code.hides_runtime) for name, code in tools.items()} == {
        "runs_tools_by_hand": True,
        "passes_state_to_tool": False,
        "tools": False,
    }
    assert all(uses(code) == {"read plan"} for code in tools.values())


@pytest.mark.parametrize("stack", RELEASES)
@pytest.mark.slow
def test_hidden_runtime_agrees_with_really_calling_the_tool(stack):
    script = [python_for(stack), "-B", str(AGENTS / "tool_shapes.py")]
    works = json.loads(subprocess.run(script, capture_output=True, check=True).stdout)
    tools = described("tool_shapes", stack).code
    assert described("tool_shapes", stack).schemas[0].unused_schemas == {}
    assert set(works.values()) == {True, False}
    assert {code.name: code.hides_runtime is None for code in tools} == works
    assert all(uses(code) == {"read tenant"} for code in tools)


@pytest.mark.parametrize("stack", ["current", "1.0"])
@pytest.mark.slow
def test_middleware_and_tools_of_a_prebuilt_agent(stack):
    facts = described("assistant", stack)
    assert {(code.path, code.node, code.name): uses(code) for code in facts.code} == {
        ("", "Counter.after_model", "Counter.after_model"): {"default calls", "write calls"},
        ("", "model", "Counter.wrap_model_call"): {"read context.user", "assign voucher"},
        ("", "check.before_model", "check.before_model"): {"read tenant", "write voucher"},
        ("", "model", "prompt.wrap_model_call"): {"read tenant"},
        ("", "tools", "audit.wrap_tool_call"): {"read tenant"},
        ("", "tools", "guarded"): {"read tenant", "read basket", "mutate basket"},
        ("", "tools", "hand_off"): {"default config.code", "write voucher"},
        ("", "tools", "outer"): {"read basket"},
        ("", "tools", "inner"): {"read basket"},
        ("", "tools", "research"): set(),
        ("", "tools", "shop"): set(),
        ("tools", "tools", "topic"): {"read topic"},
    }
    assert [code.name for code in facts.code if code.hides_runtime] == ["inner"]


@pytest.mark.parametrize("stack", ["current", "1.0"])
@pytest.mark.slow
def test_schemas_of_a_prebuilt_agent(stack):
    facts = described("assistant", stack)
    root, helpers = facts.schemas
    assert root.name == "Desk"
    assert {name for name, key in root.keys.items() if not key.builtin} == {"basket", "tenant", "voucher", "calls"}
    assert [name for name, key in root.keys.items() if key.required] == ["tenant"]
    assert (root.keys["calls"].private, root.keys["calls"].in_input) == (True, False)
    assert (helpers.path, helpers.name) == ("tools", "Replaced / Shop")
    assert {"topic", "basket"} <= helpers.keys.keys()
    assert [remark.split(",")[0] for remark in facts.remarks] == [
        "`Replaced` replaces AgentState instead of extending it"
    ]
    assert not facts.has_checkpointer
