"""A user's project: a real provider client, a production checkpointer opened on import, and a tool that sends mail.

It runs on langgraph 0.6, 1.0 and later. `python shop.py` records the incident. Tests fix it by editing STATE.
"""

import os
import socket
import sqlite3
from pathlib import Path
from typing import Annotated

from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, tool_node, tools_condition


class Shopper(MessagesState):
    region: str


STATE = MessagesState


@tool
def send_receipt() -> str:
    """Email the receipt."""
    with Path(os.environ["SHOP_OUTBOX"]).open("a") as outbox:
        outbox.write("sent\n")
    return "receipt sent"


@tool
def tax_rate(state: Annotated[dict, InjectedState]) -> str:
    """Look up the tax rate."""
    region = state["region"]
    if port := os.environ.get("SHOP_TAX_PORT"):
        socket.create_connection(("127.0.0.1", int(port))).close()
    return f"20% in {region}"


if os.environ.get("SHOP_PROVIDER") == "anthropic":
    from langchain_anthropic import ChatAnthropic

    client = ChatAnthropic(model="any", base_url=os.environ["SHOP_MODEL_URL"], max_retries=0)
else:
    from langchain_openai import ChatOpenAI

    client = ChatOpenAI(model="any", base_url=os.environ["SHOP_MODEL_URL"], max_retries=0)
model = client.bind_tools([send_receipt, tax_rate])


def assistant(state):
    return {"messages": [model.invoke(state["messages"])]}


ToolNode = getattr(tool_node, "ToolNode", None) or tool_node._ToolNode
builder = StateGraph(STATE).add_node(assistant)
builder.add_node("tools", ToolNode([send_receipt, tax_rate], handle_tool_errors=False))
builder.add_edge(START, "assistant").add_conditional_edges("assistant", tools_condition).add_edge("tools", "assistant")
saver = SqliteSaver(sqlite3.connect(os.environ["SHOP_DB"], check_same_thread=False))
saver.setup()
graph = builder.compile(checkpointer=saver)

if __name__ == "__main__":
    try:
        graph.invoke({"messages": [("user", "Receipt and tax?")], "region": "AT"}, {"configurable": {"thread_id": "t"}})
    except KeyError:
        saver.conn.close()
