"""A packet's summary in Markdown. Everything that came from the database stands in code spans."""

import re

from forensics.core.values import compact, shorten
from forensics.sources.packet import PacketFile


def _code(text: object) -> str:
    line = " ".join(str(text).split())
    fence = "`" * (max(map(len, re.findall(r"`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _prose(text: str) -> str:
    """Our sentences quote errors and arguments, so whatever is not a name in backticks is escaped."""
    parts = re.split(r"`([^`]+)`", " ".join(text.split()))
    return "".join(
        _code(part) if n % 2 else re.sub(r"([\\`*_\[\]<>!|~&@#:])", r"\\\1", part) for n, part in enumerate(parts)
    )


def ticket(packet: PacketFile) -> str:
    finding = packet.finding
    title = f"{finding.check}{f' on {_code(finding.key)}' if finding.key else ''}" if finding else "No finding"
    lines = [f"### {title}", ""]
    if finding and finding.summary:
        lines += [_prose(finding.summary), "", f"**Fix:** {_prose(finding.fix)}", ""]
    unknown = "not stored in the database"
    facts = {
        "Thread": packet.thread_id and _code(packet.thread_id),
        "Severity": finding and finding.severity,
        "Cause": finding and finding.cause and _code(finding.cause),
        "Node or tool": finding and finding.node and _code(finding.node),
        "First bad checkpoint": finding and finding.first_bad and _code(finding.first_bad),
        "Error": packet.error and _code(shorten(packet.error, 300)),
        "Tool calls": ", ".join(
            _code(f"{call['name']}({shorten(compact(call['arguments']), 200)})") for call in packet.tool_calls
        ),
        "State keys": ", ".join(f"{_code(key)} ({_prose(shape)})" for key, shape in packet.state.items()),
        "Dropped on entry": ", ".join(map(_code, packet.dropped)),
        "Context": unknown
        if packet.context is None
        else ", ".join(f"{_code(k)} ({_prose(v)})" for k, v in packet.context.items()) or "none",
        "Config keys": ", ".join(map(_code, packet.config_keys)) or "none",
        "Packages": ", ".join(f"{name} {version}" for name, version in packet.packages.items()) or unknown,
    }
    lines += [f"- **{name}:** {value}" for name, value in facts.items() if value]
    return "\n".join(lines) + "\n"
