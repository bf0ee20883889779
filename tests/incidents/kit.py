"""Parts shared by the test incidents: an offline model, the description of a case, and a recorder.

The cases are model-labelled. Each carries an oracle on the agent's real outcome that uses none of the product, and
`tests/test_incident_kit.py` holds the labels to it. The oracle proves which threads go wrong; the check and cause
that a case names remain a judgement.
"""

import asyncio
import copy
import importlib
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import tools_condition

Factory = Callable[[], Any]


class BadRequestError(Exception):
    """What a provider raises for a prompt with an unanswered tool call."""


class Scripted(BaseChatModel):
    """An offline model whose reply depends only on its prompt.

    `script` maps the messages to a string, or to a list of (tool name, arguments).
    """

    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        if open_calls := unanswered(messages):
            raise BadRequestError(f"400: tool_call_ids did not have response messages: {open_calls[0]['id']}")
        plan = self.script(messages)
        text, wanted = (plan, []) if isinstance(plan, str) else ("", plan)
        prompt = "\n".join(m.text for m in messages)
        stem = f"call_{zlib.crc32(prompt.encode()):08x}"
        calls = [{"name": name, "args": args, "id": f"{stem}_{i}"} for i, (name, args) in enumerate(wanted)]
        read, wrote = len(prompt) // 4 + 4 * len(messages), len(text) // 4 + 12 * len(calls) + 1
        usage = {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls, usage_metadata=usage))])


def on_words(**calls):
    """A model that makes the tool call of each word found in the user's message, then reports the results."""

    def script(messages):
        if messages[-1].type == "tool":
            asked = max(i for i, m in enumerate(messages) if m.type == "ai")
            return "Result: " + "; ".join(m.text[:200] for m in messages[asked + 1 :])
        text = messages[-1].text
        return [call for word, call in calls.items() if word in text.lower()] or f"Noted: {text}"

    return Scripted(script=script)


def unanswered(messages):
    answered = {m.tool_call_id for m in messages if m.type == "tool"}
    return [call for m in messages if m.type == "ai" for call in m.tool_calls if call["id"] not in answered]


def result(runtime, text):
    """The ToolMessage that a tool returning a Command owes the model."""
    return ToolMessage(text, tool_call_id=runtime.tool_call_id)


def say(text, **keys):
    return {"messages": [{"role": "user", "content": text}], **keys}


def chain(state, options=None, /, **nodes):
    """Compile the nodes in a straight line. `options` go to StateGraph."""
    builder = StateGraph(state, **(options or {})).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile()


def tool_loop(state, assistant, tools):
    """Compile the usual hand-built loop between a model node and a tool node."""
    builder = StateGraph(state).add_node("assistant", assistant).add_node("tools", tools)
    builder.add_edge(START, "assistant").add_conditional_edges("assistant", tools_condition)
    return builder.add_edge("tools", "assistant").compile()


@dataclass(frozen=True)
class Call:
    """One request by the application."""

    thread: str
    input: Any  # what `invoke` takes, or a function from the thread's current values to that
    context: dict | None = None
    config: dict = field(default_factory=dict)  # extra `configurable` entries
    metadata: dict = field(default_factory=dict)
    durability: str | None = None
    release: Factory | None = None  # an older graph, which serves this call whatever the variant
    edit: bool = False  # pass `input` to `update_state`


@dataclass(frozen=True)
class Outcome:
    """What really happened on one thread."""

    thread: str
    values: dict
    errors: list[Exception]  # raised to the caller
    waiting: bool
    stored: bytes  # every checkpoint, write and metadata blob
    pickled: bool

    @property
    def reply(self):
        messages = self.values.get("messages")
        return messages[-1].text if messages else ""


def unless_value(key, expected):
    """An oracle: nothing may raise, and each thread in `expected` must end with that value for `key`."""
    return lambda run: bool(run.errors) or (run.thread in expected and run.values.get(key) != expected[run.thread])


def unless_reply(expected):
    """An oracle: nothing may raise, and the last message of each thread in `expected` must hold that text."""
    return lambda run: bool(run.errors) or expected.get(run.thread, "") not in run.reply


@dataclass(frozen=True)
class Case:
    """An incident, or with `check=None` a healthy agent that `resembles` one.

    The variants are "broken", "fixed", "wrong0", "wrong1" and so on. A healthy agent's only graph is "broken".
    """

    name: str
    story: str
    broken: Factory
    traffic: Sequence[Call]
    is_wrong: Callable[[Outcome], bool]
    check: str | None = None
    resembles: str | None = None
    cause: str | None = None
    key: str | None = None
    failing: tuple[str, ...] = ()
    visible_in_db: bool = True  # the rows alone show the fault, though perhaps not its cause or key
    fixed: Factory | None = None  # None when no replay can show a fix
    wrong: tuple[Factory, ...] = ()  # plausible fixes that do not crash and are still wrong

    # The caller's side, given to the failing threads of the fixed variant. When `caller_fix` is false, `context`
    # only repeats what the traffic passed, since context is not stored.
    input: dict | None = None
    context: dict | None = None
    config: dict | None = None  # None as a value removes that key
    caller_fix: bool = False
    fixed_traffic: Sequence[Call] = ()  # a caller's fix that no replay option can express

    # Replay options that a user would have to add.
    live_model: bool = False
    live_tools: tuple[str, ...] = ()
    expect: dict | None = None
    replay_key: str | None = None

    # How the application runs the graph.
    is_async: bool = False
    pickle_fallback: bool = False
    recursion_limit: int = 25

    @property
    def healthy(self):
        return tuple(dict.fromkeys(call.thread for call in self.traffic if call.thread not in self.failing))

    @property
    def wrong_variants(self):
        return tuple(f"wrong{i}" for i in range(len(self.wrong)))

    def factory(self, variant="broken"):
        wrong = dict(zip(self.wrong_variants, self.wrong, strict=True))
        return {"broken": self.broken, "fixed": self.fixed, **wrong}[variant]

    def target(self, variant="broken"):
        """The variant as "tests.incidents.module:attr", or None if the case has no such graph."""
        if (factory := self.factory(variant)) is None:
            return None
        return next(f"{m.__name__}:{name}" for m in _modules() for name, value in vars(m).items() if value is factory)


def all_cases():
    return [case for module in _modules() for case in module.CASES]


def record(case, path, variant="broken"):
    """Send the case's traffic through a SQLite saver at `path`, and return each thread's Outcome by id."""
    serde = JsonPlusSerializer(pickle_fallback=case.pickle_fallback)
    current = (case.factory(variant) or case.broken)()
    errors = {}
    with closing(sqlite3.connect(path, check_same_thread=False)) as db:
        db.execute("PRAGMA synchronous=OFF")
        saver = SqliteSaver(db, serde=serde)
        saver.setup()
        current.checkpointer = saver
        for call in _fixed_traffic(case) if variant == "fixed" else case.traffic:
            graph = call.release().copy({"checkpointer": saver}) if call.release else current
            config = {
                "configurable": {"thread_id": call.thread, **call.config},
                "metadata": dict(call.metadata),
                "recursion_limit": case.recursion_limit,
            }
            sent = call.input(graph.get_state(config).values) if callable(call.input) else copy.deepcopy(call.input)
            options = {"context": call.context, "durability": call.durability}
            raised = errors.setdefault(call.thread, [])
            try:
                if call.edit:
                    graph.update_state(config, sent)
                elif case.is_async:
                    asyncio.run(_ainvoke(graph, path, serde, sent, config, options))
                else:
                    graph.invoke(sent, config, **options)
            except Exception as error:
                raised.append(error)
        return {thread: _outcome(current, db, thread, raised) for thread, raised in errors.items()}


async def _ainvoke(graph, path, serde, sent, config, options):
    async with AsyncSqliteSaver.from_conn_string(str(path)) as opened:
        await opened.conn.execute("PRAGMA synchronous=OFF")
        saver = AsyncSqliteSaver(opened.conn, serde=serde)
        await graph.copy({"checkpointer": saver}).ainvoke(sent, config, **options)


def _fixed_traffic(case):
    calls, started = [], set()
    for call in case.fixed_traffic or case.traffic:
        if case.caller_fix and call.thread in case.failing:
            config = {key: value for key, value in (call.config | (case.config or {})).items() if value is not None}
            sent = call.input | case.input if case.input and call.thread not in started else call.input
            call = replace(call, input=sent, config=config, context=case.context or call.context)
        started.add(call.thread)
        calls.append(call)
    return calls


def _outcome(graph, db, thread, errors):
    config = {"configurable": {"thread_id": thread}}
    rows = db.execute(
        "SELECT type, checkpoint FROM checkpoints WHERE thread_id = :id"
        " UNION ALL SELECT 'json', metadata FROM checkpoints WHERE thread_id = :id"
        " UNION ALL SELECT type, value FROM writes WHERE thread_id = :id",
        {"id": thread},
    ).fetchall()
    # `get_state` applies pending writes, so it raises again on a thread that died of a parallel write.
    state = next(graph.get_state_history(config, limit=1))
    stored = b"".join(blob or b"" for _, blob in rows)
    return Outcome(thread, state.values, errors, bool(state.interrupts), stored, any(t == "pickle" for t, _ in rows))


def _modules():
    names = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if path.stem not in ("__init__", "kit"))
    return [importlib.import_module(f"tests.incidents.{name}") for name in names]
