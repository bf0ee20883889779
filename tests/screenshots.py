"""An agent that stores a screenshot at each turn, in several forms."""

import base64
import random
from typing import Annotated, TypedDict

from langchain_core.messages import HumanMessage
from langgraph.graph import add_messages
from langgraph.types import interrupt

from tests.databases import line, run

SECRET = "sk-ant-api03-Zq8Lm2Xv9Rt4Bn6Kp1Wd"


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    screen: str
    log: str
    raw: bytes
    film: str
    dump: str
    ask: bool


def record(path, more=lambda state, data: {}, turns=4):
    pick = random.Random(1)

    def browse(state):
        data = pick.randbytes(105_000)
        shot = base64.b64encode(data).decode()
        if state.get("ask"):
            interrupt({"screen": shot})
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{shot}"}}
        wrote = {"messages": [HumanMessage([picture], id=shot[:8])], "screen": shot, "raw": shot.encode()}
        return wrote | more(state, data)

    return run(path, line(State, browse=browse), *[{"ask": False}] * turns, {"ask": True})


def with_text_around(state, data):
    shot = base64.b64encode(data).decode()
    return {"log": f"{shot} {SECRET} {shot}"}
