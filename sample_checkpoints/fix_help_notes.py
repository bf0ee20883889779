"""Keeps only the latest three `help_notes`, since every note is sent with every model call."""

from typing import Annotated, Any, NotRequired

import broken
from langchain.agents import AgentState


def keep_latest(notes: list[str], new: list[str]) -> list[str]:
    return [*notes, *new][-3:]


class HelpNotesState(AgentState[Any]):
    help_notes: NotRequired[Annotated[list[str], keep_latest]]


class HelpNotesMiddleware(broken.HelpNotesMiddleware):
    state_schema = HelpNotesState


graph = broken.build(notes=HelpNotesMiddleware)
