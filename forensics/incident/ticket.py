"""A packet's summary in Markdown. Everything that came from the database stands in code spans."""

from forensics.core.markdown import code, prose
from forensics.core.values import compact, shorten
from forensics.sources.packet import PacketFile, PacketFinding


def _title(finding: PacketFinding) -> str:
    return prose(finding.check) + (f" on {code(finding.key)}" if finding.key else "")


def ticket(packet: PacketFile) -> str:
    finding = packet.finding
    lines = [f"### {_title(finding) if finding else 'No finding'}", ""]
    if finding and finding.summary:
        names = [finding.key, finding.node, finding.reader, finding.writer, *finding.related, *packet.state]
        lines += [prose(finding.summary, names), "", f"**Fix:** {prose(finding.fix, names)}", ""]
    unknown = "not stored in the database"
    facts = {
        "Thread": packet.thread_id and code(packet.thread_id),
        "Severity": finding and finding.severity,
        "Cause": finding and finding.cause and code(finding.cause),
        "Node or tool": finding and finding.node and code(finding.node),
        "First bad checkpoint": finding and finding.first_bad and code(finding.first_bad),
        "Error": packet.error and code(shorten(packet.error, 300)),
        "Tool calls": ", ".join(
            code(f"{call['name']}({shorten(compact(call['arguments']), 200)})") for call in packet.tool_calls
        ),
        "State keys": ", ".join(f"{code(key)} ({prose(shape)})" for key, shape in packet.state.items()),
        "Dropped on entry": ", ".join(map(code, packet.dropped)),
        "Context": unknown
        if packet.context is None
        else ", ".join(f"{code(k)} ({prose(v)})" for k, v in packet.context.items()) or "none",
        "Config keys": ", ".join(map(code, packet.config_keys)) or "none",
        "Packages": ", ".join(prose(f"{name} {version}") for name, version in packet.packages.items()) or unknown,
    }
    lines += [f"- **{name}:** {value}" for name, value in facts.items() if value]
    return "\n".join(lines) + "\n"
