"""A lending library's assistant, with the fault of loans_broken.py fixed."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AIMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel, Field

model = ChatOpenAI(model="gpt-4.1-mini")


def keep_known(old: str | None, new: str | None) -> str | None:
    # Fix: "Yes, reserve it" names no book, and the router's None must not wipe the one named before.
    return old if new is None else new


class LoanState(MessagesState):
    member_id: str
    branch: NotRequired[str]
    intent: NotRequired[str]
    title: NotRequired[Annotated[str | None, keep_known]]


class Request(BaseModel):
    """What the member wants in their latest message."""

    intent: Literal["ask", "reserve"]
    title: str | None = Field(description="The book that this message names, if any.")


def recall(state: LoanState, runtime: Runtime[None]) -> dict[str, Any]:
    assert runtime.store
    profile = runtime.store.get(("members", state["member_id"]), "profile")
    return {"branch": profile.value["branch"] if profile else "Central"}


def route(state: LoanState) -> dict[str, Any]:
    request = model.with_structured_output(Request).invoke([SystemMessage("Classify this."), state["messages"][-1]])
    assert isinstance(request, Request)
    return {"intent": request.intent, "title": request.title}


def answer(state: LoanState) -> dict[str, Any]:
    prompt = SystemMessage(f"You work at the {state['branch']} branch of a public library. Be brief.")
    return {"messages": [model.invoke([prompt, *state["messages"]])]}


def reserve(state: LoanState, runtime: Runtime[None]) -> dict[str, Any]:
    assert runtime.store
    title: Any = state["title"]
    runtime.store.put(("members", state["member_id"], "holds"), title.casefold(), {"branch": state["branch"]})
    return {"messages": [AIMessage(f"{title} will be waiting for you at {state['branch']}.")]}


def next_node(state: LoanState) -> Literal["answer", "reserve"]:
    return "reserve" if state["intent"] == "reserve" else "answer"


builder = StateGraph(LoanState)
builder.add_node(recall).add_node(route).add_node(answer).add_node(reserve)
builder.add_edge(START, "recall").add_edge("recall", "route").add_conditional_edges("route", next_node)
builder.add_edge("answer", END).add_edge("reserve", END)
graph = builder.compile()
