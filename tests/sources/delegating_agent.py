"""Graphs whose inner runs an Agent Server's history does not name. Each model reply costs a million input tokens."""

from typing import TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send

USAGE = {"input_tokens": 10**6, "output_tokens": 0, "total_tokens": 10**6}


def reply(text, *calls):
    calls = [{"name": name, "args": {}, "id": f"call_{n}"} for n, name in enumerate(calls)]
    message = AIMessage(text, tool_calls=calls, usage_metadata=USAGE, response_metadata={"model_name": "own"})
    return {"messages": [message]}


def agent(*tools):
    """It calls each of its tools once, and then answers."""

    def model(state):
        return reply("Done.") if state["messages"][-1].type == "tool" else reply("", *(one.name for one in tools))

    builder = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode(tools)).add_edge(START, "model")
    return builder.add_conditional_edges("model", tools_condition).add_edge("tools", "model").compile()


class Notes(MessagesState):
    topic: str


def read(state):
    return reply(f"Notes on {state['topic']}.")


HELPERS = {"reader": StateGraph(Notes).add_node(read).add_edge(START, "read").compile()}


@tool
def look_up() -> str:
    """Runs a sub-agent that has other nodes and keys than its caller."""
    return HELPERS["reader"].invoke({"messages": [("user", "Read.")], "topic": "fares"})["messages"][-1].content


@tool
def delegate() -> str:
    """Runs a sub-agent whose tool runs another."""
    return HELPERS["deputy"].invoke({"messages": [("user", "Find out.")]})["messages"][-1].content


HELPERS["deputy"] = agent(look_up)
in_tools = agent(delegate, look_up)
reader = HELPERS["reader"]


def compare(state):
    notes = [reader.invoke({"messages": [("user", "Read.")], "topic": topic}) for topic in ("rail", "air", "sea")]
    return {"messages": [("ai", " ".join(one["messages"][-1].content for one in notes))]}


thrice = StateGraph(MessagesState).add_node(compare).add_edge(START, "compare").compile()
fanned = (
    StateGraph(MessagesState)
    .add_node("ask", lambda state: {"messages": [("ai", look_up.invoke({}))]})
    .add_conditional_edges(START, lambda state: [Send("ask", state)] * 2)
    .compile()
)
keeper = StateGraph(MessagesState).add_node("note", lambda state: reply("Kept.")).add_edge(START, "note")
HELPERS["keeper"] = keeper.compile(checkpointer=True)
remembering = StateGraph(MessagesState).add_node("declared", keeper.compile(checkpointer=True))
remembering.add_node("hidden", lambda state: HELPERS["keeper"].invoke({"messages": []}) and {})
remembering = remembering.add_edge(START, "declared").add_edge("declared", "hidden").compile()


class Order(TypedDict):
    sku: str
    price: int


class Survey(TypedDict):
    score: int
    thanks: str


pricing = StateGraph(Order).add_node("quote", lambda state: {"price": len(state["sku"])})
pricing = pricing.add_edge(START, "quote").compile()
survey = StateGraph(Survey).add_node("thank", lambda state: {"thanks": f"{state['score']} stars"})
survey = survey.add_edge(START, "thank").compile()
