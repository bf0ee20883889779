"""Keeps a summary of the `attachment` in state. The file itself can be read again by its name."""

from typing import Any

import broken
from desk_data import read_file
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command


@tool
def read_attachment(name: str, runtime: ToolRuntime) -> Command[Any]:
    """Read a diagnostic log that the customer attached."""
    summary = f"The log shows error E17 {read_file(name).count('E17')} times, which means that the fan is stalling."
    message = ToolMessage(summary, tool_call_id=runtime.tool_call_id)
    return Command(update={"attachment": {"name": name, "summary": summary}, "messages": [message]})


graph = broken.build(read_attachment)
