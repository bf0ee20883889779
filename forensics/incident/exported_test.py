"""Writes a pytest file that replays a packet. Users' text enters it only through `repr`."""

import re
import textwrap
from dataclasses import fields

from forensics.core.errors import ConfigError
from forensics.privacy.masker import mask
from forensics.replay.options import ReplayOptions
from forensics.sources.packet import PacketFile

# The test judges today's code alone, on whichever machine it runs.
_LEFT_OUT = ("graph", "baseline", "baseline_ref", "python", "checkpoint")
_TEMPLATE = '''\
"""Replays a recorded incident, and fails while its fault shows. Run pytest from the project's root."""

import os
from pathlib import Path

from forensics import Investigation, ReplayOptions

{comment}PACKET = Path(__file__).with_name({packet!r})
GRAPH = os.environ.get("FORENSICS_GRAPH", {graph!r})


def test_{name}():
    options = ReplayOptions({options})
    result = Investigation(PACKET).replay({thread!r}, options)
    assert result.verdict == "passes", result.reason
'''


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60] or "incident"


def regression_test(packet: PacketFile, options: ReplayOptions, packet_name: str) -> str:
    finding = packet.finding
    if packet.shapes_only:
        raise ConfigError("A shapes-only packet cannot be replayed, so it cannot have a test. Export a full one.")
    if not (finding or options.key or options.expect):
        raise ConfigError(
            "This thread has no finding, so a test would check nothing. Name the fault with --key or --expect."
        )
    defaults = ReplayOptions(graph=options.graph)
    changed = [
        f.name
        for f in fields(options)
        if f.name not in _LEFT_OUT and getattr(options, f.name) != getattr(defaults, f.name)
    ]
    arguments = ["graph=GRAPH", *(f"{name}={mask(getattr(options, name))!r}" for name in changed)]
    summary = "".join(c if c.isprintable() else " " for c in finding.summary) if finding else ""
    return _TEMPLATE.format(
        comment="".join(f"# {line}\n" for line in textwrap.wrap(summary, 100)),
        packet=packet_name,
        graph=options.graph,
        name=identifier(
            f"{finding.check} {finding.key or finding.node or ''} is fixed" if finding else "incident is fixed"
        ),
        options="".join(f"\n        {argument}," for argument in arguments) + "\n    " if changed else arguments[0],
        thread=packet.thread_id,
    )
