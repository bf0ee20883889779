"""Find what is wrong in a LangGraph checkpoint database, see why, and confirm the fix.

docs/library.md lists the names, methods and attributes that stay stable.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forensics.checks.own import Fault, check
    from forensics.config.contract import Contract, KeyRule
    from forensics.config.settings import Settings
    from forensics.core.errors import ForensicsError
    from forensics.investigation import Investigation
    from forensics.output.frames import frame
    from forensics.replay.options import ReplayOptions
    from forensics.scan.long_term import browse_store
    from forensics.sizes.compare import compare
    from forensics.sizes.render.page import render_html
    from forensics.sizes.render.spreadsheet import render_csv
    from forensics.sizes.saved import load_review

__all__ = [
    "Contract",
    "Fault",
    "ForensicsError",
    "Investigation",
    "KeyRule",
    "ReplayOptions",
    "Settings",
    "browse_store",
    "check",
    "compare",
    "frame",
    "load_review",
    "render_csv",
    "render_html",
]

_HOMES = {
    "Contract": "config.contract",
    "Fault": "checks.own",
    "ForensicsError": "core.errors",
    "Investigation": "investigation",
    "KeyRule": "config.contract",
    "ReplayOptions": "replay.options",
    "Settings": "config.settings",
    "browse_store": "scan.long_term",
    "check": "checks.own",
    "compare": "sizes.compare",
    "frame": "output.frames",
    "load_review": "sizes.saved",
    "render_csv": "sizes.render.spreadsheet",
    "render_html": "sizes.render.page",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that an agent that imports only `forensics.guard` pays for nothing else.
    if name not in _HOMES:
        raise AttributeError(f"module 'forensics' has no attribute {name!r}")
    return getattr(import_module(f"forensics.{_HOMES[name]}"), name)
