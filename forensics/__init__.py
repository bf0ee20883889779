"""Find what is wrong in a LangGraph checkpoint database, see why, and confirm the fix.

The names below, `forensics.guard`, and the attributes of what they return are the supported surface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forensics.contract import Contract, KeyRule
    from forensics.errors import ForensicsError
    from forensics.frames import frame
    from forensics.investigation import Investigation
    from forensics.replay.options import ReplayOptions
    from forensics.report.compare import compare
    from forensics.report.page import render_html
    from forensics.report.spreadsheet import render_csv
    from forensics.settings import Settings

__all__ = [
    "Contract",
    "ForensicsError",
    "Investigation",
    "KeyRule",
    "ReplayOptions",
    "Settings",
    "compare",
    "frame",
    "render_csv",
    "render_html",
]

_HOMES = {
    "Contract": "contract",
    "ForensicsError": "errors",
    "Investigation": "investigation",
    "KeyRule": "contract",
    "ReplayOptions": "replay.options",
    "Settings": "settings",
    "compare": "report.compare",
    "frame": "frames",
    "render_csv": "report.spreadsheet",
    "render_html": "report.page",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that an agent that imports only `forensics.guard` pays for nothing else.
    if name not in _HOMES:
        raise AttributeError(f"module 'forensics' has no attribute {name!r}")
    return getattr(import_module(f"forensics.{_HOMES[name]}"), name)
