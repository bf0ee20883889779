"""One small agent for each construct in docs/will-it-replay.md, with real model clients.

Each ends by writing SIGNATURE to `signed`, which the tests edit to make a second version.
`python constructs.py NAME DATABASE` records one.
"""

import asyncio
import json
import operator
import os
import random
import sys
import time
import urllib.request
import uuid
from dataclasses import dataclass
from typing import Annotated, Literal

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    SummarizationMiddleware,
    after_agent,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send
from pydantic import BaseModel

SIGNATURE = "old"
URL = os.environ["PROVIDER_URL"]
ASKED = "Please stock weigh transfer_to_clerk task"


def client(**options):
    return ChatOpenAI(model="any", base_url=URL, max_retries=0, **options)


class State(MessagesState):
    topic: str
    found: Annotated[list, operator.add]
    signed: str


class Signed(AgentState):
    signed: str


class Topic(BaseModel):
    """What the question is about."""

    topic: Literal["sales", "billing"]


@dataclass
class Weight:
    grams: int


@tool
def stock(item: str) -> str:
    """Count an item."""
    with urllib.request.urlopen(URL) as reply:
        return f"{json.load(reply)['price']} of {item}"


@tool(response_format="content_and_artifact")
def weigh(item: str):
    """Weigh an item."""
    return "weighed", Weight(random.randrange(10**6))


def sign(state):
    return {"signed": SIGNATURE}


def chain(*nodes):
    """The last of the nodes is followed by `sign`."""
    named = [node if isinstance(node, tuple) else (node.__name__, node) for node in (*nodes, sign)]
    return StateGraph(State).add_sequence(named).add_edge(START, named[0][0])


def agent(*middleware, tools=(stock,)):
    signing = after_agent(state_schema=Signed, name="sign")(lambda state, runtime: sign(state))
    return create_agent(client(), list(tools), middleware=[*middleware, signing])


def _desks(builder):
    for desk in ("sales", "billing"):
        builder.add_node(desk, lambda state, desk=desk: {"found": [desk]}).add_edge(desk, "sign")
    return builder.add_node(sign)


def router_in_a_node():
    router = client().with_structured_output(Topic)

    def work(state):
        return Command(goto=router.invoke(state["messages"]).topic)

    return _desks(StateGraph(State).add_node(work).add_edge(START, "work"))


def router_on_an_edge():
    router = client().with_structured_output(Topic)
    builder = StateGraph(State).add_node("work", lambda state: {"found": ["asked"]}).add_edge(START, "work")
    return _desks(builder.add_conditional_edges("work", lambda state: router.invoke(state["messages"]).topic))


def summarization():
    return agent(SummarizationMiddleware(client(), trigger=("messages", 4), keep=("messages", 1)))


def tool_selector():
    return agent(LLMToolSelectorMiddleware(model=client(), max_tools=1), tools=(weigh, stock))


def edited_approval():
    return agent(HumanInTheLoopMiddleware({"stock": True}))


def send_with_models():
    model = client()

    def work(item):
        return {"found": [model.invoke(item).content]}

    builder = StateGraph(State).add_node(work).add_node(sign).add_edge("work", "sign")
    return builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in "abc"])


def uuid_random_and_clock():
    def work(state):
        return {"found": [str(uuid.uuid4()), random.random(), time.time()]}

    return chain(work)


def http_call():
    def work(state):
        with urllib.request.urlopen(URL) as reply:
            return {"found": [json.load(reply)]}

    return chain(work)


def embeddings():
    embedder = OpenAIEmbeddings(base_url=URL, max_retries=0, check_embedding_ctx_length=False)

    def work(state):
        return {"found": embedder.embed_query("question")}

    return chain(work)


def long_term_store():
    def work(state, *, store):
        return {"found": [store.get(("people",), "u1").value["name"]]}

    return chain(work)


def tool_artifact():
    model = client().bind_tools([weigh])

    def ask(state):
        return {"messages": [model.invoke(state["messages"])]}

    def work(state):
        artifact = state["messages"][-1].artifact
        return {"found": [type(artifact).__name__, artifact.grams]}

    return chain(ask, ("tools", ToolNode([weigh])), work)


def stored_metadata():
    def work(state, config):
        return {"found": [config["metadata"]["channel"]]}

    return chain(work)


def own_messages():
    model = client()

    def work(state):
        return {"messages": [AIMessage("One moment."), model.invoke(state["messages"])]}

    return chain(work)


def _answering(model):
    def work(state):
        return {"messages": [model.invoke(state["messages"])]}

    return chain(work)


def _classifying(model):
    def work(state):
        return {"topic": model.invoke(state["messages"]).topic}

    return chain(work)


def chat_completions():
    return _answering(client())


def responses_api():
    return _answering(client(use_responses_api=True))


def responses_api_structured():
    return _classifying(client(use_responses_api=True).with_structured_output(Topic))


def anthropic_structured():
    from langchain_anthropic import ChatAnthropic

    return _classifying(ChatAnthropic(model="any", base_url=URL, max_retries=0).with_structured_output(Topic))


def forced_tool_choice():
    return _classifying(client().with_structured_output(Topic, method="function_calling"))


def stream():
    model = client()

    def work(state):
        return {"topic": "".join(chunk.content for chunk in model.stream(state["messages"]))}

    return chain(work)


def astream_events():
    model = client()

    async def work(state):
        events = [event async for event in model.astream_events(state["messages"])]
        chunks = (event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream")
        return {"topic": "".join(chunk.content for chunk in chunks)}

    return chain(work)


def functional_api():
    model = client()

    @task
    def ask(question):
        return model.invoke(question).content

    @entrypoint()
    def work(given):
        return {"found": [one.result() for one in map(ask, "ab")], "signed": SIGNATURE}

    return work


def supervisor():
    from langgraph_supervisor import create_supervisor

    return chain(("team", create_supervisor([create_agent(client(), [stock], name="clerk")], model=client()).compile()))


def swarm():
    from langgraph_swarm import create_handoff_tool, create_swarm

    door = create_agent(client(), [create_handoff_tool(agent_name="clerk")], name="door")
    clerk = create_agent(client(), [stock], name="clerk")
    return chain(("team", create_swarm([door, clerk], default_active_agent="door").compile()))


def deepagents():
    from deepagents import create_deep_agent

    signing = after_agent(state_schema=Signed, name="sign")(lambda state, runtime: sign(state))
    return create_deep_agent(client(), [stock], middleware=[signing])


async def record(name, database):
    store = InMemoryStore()
    store.put(("people",), "u1", {"name": "Ada"})
    made = globals()[name]()
    config = {"configurable": {"thread_id": "t"}, "metadata": {"channel": "web"}}
    edit = {"type": "edit", "edited_action": {"name": "stock", "args": {"item": "edited"}}}
    async with AsyncSqliteSaver.from_conn_string(database) as saver:
        graph = (made.compile() if isinstance(made, StateGraph) else made).copy({"checkpointer": saver, "store": store})
        for _ in range(2):
            if "__interrupt__" in await graph.ainvoke({"messages": [("user", ASKED)]}, config):
                await graph.ainvoke(Command(resume={"decisions": [edit]}), config)


if __name__ == "__main__":
    asyncio.run(record(*sys.argv[1:]))
