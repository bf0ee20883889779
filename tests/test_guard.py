"""The guards, on real graphs."""

import asyncio
import json
import logging
import operator
import pickle
import re
import shutil
import subprocess
import sys
import types
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NotRequired, Required

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, before_agent
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from forensics import guard
from forensics.guard import (
    MissingRuntimeState,
    StateGuardMiddleware,
    aprobe_tool,
    build_initial_state,
    log_contract,
    probe_tool,
    require_state,
)

THREAD = {"configurable": {"thread_id": "t-1"}}
HELLO = [{"role": "user", "content": "Hello"}]
FULL = {"tenant_id": "acme", "region": "eu"}


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


class State(AgentState):
    tenant_id: str
    region: str
    plan: NotRequired[str]


@dataclass
class Context:
    token: str


@tool
def invoices(runtime: ToolRuntime[Any, Any]) -> str:
    """List invoices."""
    return "/".join(require_state(runtime, "tenant_id", "region"))


@tool
def set_plan(plan: str, runtime: ToolRuntime) -> Command:
    """Change the plan."""
    return Command(update={"plan": plan, "messages": [ToolMessage("changed", tool_call_id=runtime.tool_call_id)]})


def agent(*middleware, tools=(invoices, set_plan), calls=None, **options):
    """An agent whose model calls one tool and then answers. Without `calls`, any model call raises."""
    replies = [AIMessage("", tool_calls=[{"name": calls, "args": {}, "id": "call-1"}]), "Done."] if calls else []
    return create_agent(Model(messages=iter(replies)), tools, state_schema=State, middleware=middleware, **options)


def custom_graph(schema=MessagesState, tools=(invoices,), *, before=None):
    builder = StateGraph(schema)
    builder.add_node("prepare", before or (lambda state: {}))
    builder.add_node("think", lambda state: pytest.fail("the model node ran"))
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "prepare").add_edge("prepare", "think").add_edge("tools", "think")
    return builder.add_conditional_edges("think", tools_condition).compile()


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


@pytest.fixture(params=["sync", "async"])
def probe(request):
    if request.param == "sync":
        return probe_tool
    return lambda *args, **options: asyncio.run(aprobe_tool(*args, **options))


# build_initial_state


class Typed(TypedDict):
    tenant_id: str
    region: str
    plan: NotRequired[str]
    log: Annotated[list, operator.add]


class Partial(TypedDict, total=False):
    tenant_id: Required[str]
    region: Annotated[Required[str], "where the data lives"]
    plan: str


class Postponed(TypedDict):
    tenant_id: "str"
    region: "str"
    plan: "NotRequired[str]"


class Validated(BaseModel):
    tenant_id: str
    region: str
    plan: str = "free"
    log: list = Field(default_factory=list)


@dataclass
class Plain:
    tenant_id: str
    region: str
    plan: str = "free"
    log: list = field(default_factory=list)


def compiled(schema, **options):
    return StateGraph(schema, **options).add_node("work", lambda state: {}).add_edge(START, "work").compile()


@pytest.fixture(params=[Typed, Partial, Postponed, Validated, Plain])
def schema_class(request):
    return request.param


@pytest.fixture(params=["class", "graph"])
def schema(request, schema_class):
    return schema_class if request.param == "class" else compiled(schema_class)


def test_complete_input_is_returned_without_defaults(schema):
    assert build_initial_state(schema, {"tenant_id": "acme"}, region="eu") == FULL


def test_every_missing_key_is_named(schema):
    with pytest.raises(MissingRuntimeState) as caught:
        build_initial_state(schema, plan="pro", region=None)
    assert repr(caught.value) == "MissingRuntimeState('missing_runtime_state: tenant_id, region')"
    assert (caught.value.code, caught.value.keys) == ("missing_runtime_state", ("tenant_id", "region"))


def test_a_misspelt_key_is_refused_with_the_near_miss(schema):
    with pytest.raises(MissingRuntimeState, match=r"^undeclared_state_key: tenantid \(.*did you mean tenant_id\?\)$"):
        build_initial_state(schema, tenantid="acme", region="eu")


def test_postponed_annotations_and_inheritance_keep_optional_keys_optional(monkeypatch):
    module = types.ModuleType("postponed_state")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    source = """
from __future__ import annotations
from typing import NotRequired
from langchain.agents import AgentState
class Extras(AgentState, total=False):
    locale: str
class State(Extras):
    tenant_id: str
    plan: NotRequired[str]
"""
    exec(source, vars(module))
    with pytest.raises(MissingRuntimeState, match=r"^missing_runtime_state: messages, tenant_id$"):
        build_initial_state(module.State)


def test_none_and_empty_values_pass_where_the_type_allows():
    class Loose(TypedDict):
        coupon: str | None
        seats: int
        notes: list[str | None]

    assert build_initial_state(Loose, coupon=None, seats=0, notes=[]) == {"coupon": None, "seats": 0, "notes": []}
    with pytest.raises(MissingRuntimeState, match=r": coupon, notes$"):
        build_initial_state(Loose, seats=0, notes=None)


def test_required_replaces_the_schemas_own_list():
    assert build_initial_state(State, messages=HELLO, required=["messages"]) == {"messages": HELLO}
    with pytest.raises(MissingRuntimeState, match=r"^missing_runtime_state: plan$"):
        build_initial_state(State, required="plan")
    with pytest.raises(MissingRuntimeState, match=r"^undeclared_state_key: colour "):
        build_initial_state(State, required=["colour"])


def test_the_guard_refuses_exactly_the_keys_that_an_agent_drops():
    class Budget(AgentState):
        budget: NotRequired[int]
        spent: NotRequired[Annotated[int, PrivateStateAttr]]

    class BudgetMiddleware(AgentMiddleware):
        state_schema = Budget

    graph, sent = agent(BudgetMiddleware()), {**FULL, "budget": 5, "spent": 1, "colour": "red"}
    assert set(sent) - set(probe_tool(graph, state=sent).report["state_keys"]) == {"spent", "colour"}
    with pytest.raises(MissingRuntimeState, match=r"^undeclared_state_key: spent, colour \("):
        build_initial_state(graph, sent, messages=HELLO)
    with pytest.raises(MissingRuntimeState, match=r"^undeclared_state_key: spent \("):
        build_initial_state(Budget, messages=HELLO, spent=1)


def test_a_graphs_input_schema_decides_what_may_be_sent():
    class Input(TypedDict):
        tenant_id: str

    with pytest.raises(MissingRuntimeState, match=r"^undeclared_state_key: region "):
        build_initial_state(compiled(Typed, input_schema=Input), FULL)


def test_managed_values_are_not_asked_of_the_caller():
    class Counted(TypedDict):
        tenant_id: str
        remaining_steps: RemainingSteps

    assert build_initial_state(Counted, tenant_id="acme") == {"tenant_id": "acme"}


def test_something_that_is_no_schema_is_named():
    with pytest.raises(TypeError, match="Cannot read state keys from dict"):
        build_initial_state(dict, tenant_id="acme")


# require_state and the middleware


def test_require_state_reads_a_nodes_state_of_any_kind(schema_class):
    seen = []

    def work(state):
        seen.extend([require_state(state, "tenant_id"), require_state(state, "region", "tenant_id")])

    StateGraph(schema_class).add_node(work).add_edge(START, "work").compile().invoke(FULL)
    assert seen == ["acme", ("eu", "acme")]


def test_none_is_missing_unless_allowed_and_empty_values_are_not():
    state = {"coupon": None, "seats": 0, "notes": []}
    assert require_state(state, "seats", "notes") == (0, [])
    assert require_state(state, "coupon", allow_none=True) is None
    with pytest.raises(MissingRuntimeState, match=r"^missing_runtime_state: coupon$"):
        require_state(state, "coupon", "seats")


def test_a_field_called_state_is_not_mistaken_for_the_runtimes():
    @dataclass
    class Address:
        state: str

    assert require_state(Address("Ohio"), "state") == "Ohio"


def test_a_nodes_runtime_is_refused_rather_than_reported_empty():
    with pytest.raises(TypeError, match="holds no state"):
        require_state(Runtime(), "tenant_id")


def test_the_error_survives_pickling():
    with pytest.raises(MissingRuntimeState) as caught:
        require_state({}, "tenant_id")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (repr(copy), copy.code, copy.keys) == (repr(caught.value), "missing_runtime_state", ("tenant_id",))


def test_without_the_middleware_the_error_is_stored_in_its_fixed_form(invoke):
    graph = agent(calls="invoices", checkpointer=InMemorySaver())
    with pytest.raises(MissingRuntimeState):
        invoke(graph, {"messages": HELLO}, THREAD)
    stored = [value for _, channel, value in graph.checkpointer.get_tuple(THREAD).pending_writes if "error" in channel]
    assert [value if isinstance(value, str) else repr(value) for value in stored] == [
        "MissingRuntimeState('missing_runtime_state: tenant_id, region')"
    ]


def test_the_middleware_answers_the_call_and_the_run_goes_on(invoke):
    run_id = uuid.uuid4()
    graph = agent(StateGuardMiddleware(), calls="invoices")
    *_, answer, last = invoke(graph, {"messages": HELLO}, {"run_id": run_id})["messages"]
    assert answer.content == f"missing_runtime_state: tenant_id, region (run {run_id})"
    assert (answer.status, answer.name, answer.tool_call_id) == ("error", "invoices", "call-1")
    assert last.content == "Done."


def test_an_unnamed_run_still_gets_an_id(probe):
    assert re.search(r" \(run [0-9a-f-]{36}\)$", probe(agent(StateGuardMiddleware()), "invoices").message.content)


def test_the_middleware_leaves_results_and_other_errors_alone(probe):
    @tool
    def crash() -> str:
        """Fail."""
        raise KeyError("plan")

    graph = agent(StateGuardMiddleware())
    assert probe(graph, "invoices", state=FULL).message.content == "acme/eu"
    with pytest.raises(KeyError, match="plan"):
        probe(graph, crash)


def test_a_tool_shape_that_hides_the_runtime_is_told_apart_from_missing_state(probe):
    class Query(BaseModel):
        text: str

    class Search(BaseTool):
        name: str = "search"
        description: str = "Search."
        args_schema: type[BaseModel] = Query

        def _run(self, text, runtime=None):
            return require_state(runtime, "tenant_id")

    with pytest.raises(MissingRuntimeState, match=r"^missing_runtime: tenant_id \("):
        probe(agent(), Search(), {"text": "x"}, state=FULL)


# Logging


def test_the_log_describes_the_call_and_holds_no_value(invoke, caplog):
    caplog.set_level(logging.INFO, logger=guard.logger.name)
    graph = agent(StateGuardMiddleware(entry_point="web"), calls="invoices", context_schema=Context)
    config = {"configurable": {"thread_id": "t-1", "api_key": "PRIVATE"}, "metadata": {"run_id": "r-9"}}
    invoke(graph, {"messages": [("user", "PRIVATE")], "tenant_id": "PRIVATE"}, config, context=Context("PRIVATE"))

    info, warning = (record for record in caplog.records if record.name == guard.logger.name)
    contract = dict(info.state_contract)
    assert json.loads(info.getMessage().removeprefix("tool_contract ")) == contract
    assert contract.pop("versions")["langgraph"][0].isdigit()
    assert contract == {
        "tool": "invoices",
        "tool_call_id": "call-1",
        "thread_id": "t-1",
        "run_id": "r-9",
        "entry_point": "web",
        "state_keys": ["messages", "tenant_id"],
        "context_type": "Context",
    }
    assert warning.levelname == "WARNING"
    assert warning.getMessage().startswith("missing_runtime_state: region ")
    assert "PRIVATE" not in repr([vars(info), vars(warning)])


def test_a_run_can_name_its_own_entry_point(caplog):
    caplog.set_level(logging.INFO, logger=guard.logger.name)
    probe_tool(agent(StateGuardMiddleware(entry_point="web")), config={"metadata": {"entry_point": "cron"}})
    assert [record.state_contract["entry_point"] for record in caplog.records] == ["cron"]


def test_a_call_without_a_runtime_can_be_logged(caplog):
    caplog.set_level(logging.INFO, logger=guard.logger.name)
    log_contract(None, "search")
    assert caplog.records[0].state_contract["state_keys"] == []


# Probes


def test_the_probe_reports_what_passed_the_schema_and_the_middleware(probe):
    @before_agent(state_schema=State)
    def add_region(state, runtime):
        return {"region": "eu"}

    graph = agent(add_region, context_schema=Context)
    result = probe(graph, state={"tenant_id": "acme", "undeclared": 1}, context=Context("x"))
    assert result.report == {
        "state_keys": ["messages", "region", "tenant_id"],
        "context_type": "Context",
        "has_tool_call_id": True,
    }


def test_a_probe_applies_the_tools_update_and_leaves_the_graph_as_it_was(probe):
    saver = InMemorySaver()
    graph = agent(checkpointer=saver, interrupt_before=["tools"], calls="invoices")
    assert probe(graph, set_plan, {"plan": "pro"}, config=THREAD).state["plan"] == "pro"
    assert probe(graph).report["context_type"] is None
    assert list(saver.list(None)) == []
    assert set(graph.nodes["tools"].bound.tools_by_name) == {"invoices", "set_plan"}
    assert graph.invoke({"messages": HELLO}, THREAD)["messages"][-1].tool_calls[0]["id"] == "call-1"


def test_an_async_tool_can_be_probed():
    @tool
    async def tenant(runtime: ToolRuntime) -> str:
        """Name the tenant."""
        return require_state(runtime, "tenant_id")

    assert asyncio.run(aprobe_tool(agent(tools=[tenant]), "tenant", state=FULL)).message.content == "acme"


def test_an_approval_needs_an_answer(probe):
    graph = agent(HumanInTheLoopMiddleware({"invoices": True}))
    with pytest.raises(RuntimeError, match="Pass resume="):
        probe(graph, "invoices", state=FULL)
    approved, rejected = (
        probe(graph, "invoices", state=FULL, resume={"decisions": [{"type": kind}]}) for kind in ("approve", "reject")
    )
    assert approved.message.content == "acme/eu"
    assert rejected.message.status == "error"


def test_a_custom_graph_with_pydantic_state_can_be_probed(probe):
    class Chat(Validated):
        messages: Annotated[list, add_messages]

    graph = custom_graph(Chat)
    assert probe(graph, "invoices", state=FULL).message.content == "acme/eu"
    assert probe(graph, state=FULL).report["state_keys"] == ["log", "messages", "plan", "region", "tenant_id"]


def test_a_model_node_that_routes_by_command_can_be_probed(probe):
    builder = StateGraph(MessagesState)
    builder.add_node("think", lambda state: pytest.fail("the model node ran"), destinations=("act",))
    builder.add_node("act", ToolNode([invoices])).add_edge(START, "think")
    assert probe(builder.compile()).report["state_keys"] == ["messages"]


def test_a_model_call_in_another_node_is_stopped_before_it_is_made(probe):
    replies = iter(["never asked for"])
    graph = custom_graph(before=lambda state: {"messages": [Model(messages=replies).invoke("Classify this.")]})
    with pytest.raises(RuntimeError, match="A probe calls no model"):
        probe(graph)
    assert next(replies) == "never asked for"


def test_a_probe_that_cannot_start_says_why():
    with pytest.raises(ValueError, match=r"no tool named invoice \(found: invoices, set_plan\)"):
        probe_tool(agent(), "invoice")
    with pytest.raises(ValueError, match="no ToolNode"):
        probe_tool(compiled(Typed))
    with pytest.raises(ValueError, match=r"model_node=.*found: prepare, think"):
        probe_tool(custom_graph(), model_node="llm")


# The file and its manual


def test_the_manuals_examples_run_on_a_lone_copy_of_the_file(tmp_path):
    manual = (Path(__file__).parents[1] / "docs" / "guards.md").read_text("utf-8")
    assert [name for name in guard.__all__ if name not in manual] == []
    examples = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    assert "from forensics.guard import" in examples

    shutil.copy(guard.__file__, tmp_path / "state_guard.py")
    without_the_package = "import sys\nsys.modules['forensics'] = None\n"
    script = tmp_path / "examples.py"
    script.write_text(without_the_package + examples.replace("forensics.guard", "state_guard"), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "missing_runtime_state: tenant_id" in done.stdout
