"""The impact of a change as JSON, as a comment for a pull request, and as JUnit XML."""

from typing import Any
from xml.etree import ElementTree

from forensics.core.markdown import code, prose
from forensics.core.text import safe
from forensics.core.values import to_json
from forensics.core.wording import count
from forensics.impact.result import Impact, ImpactGroup
from forensics.impact.what_if import WhatIf
from forensics.output.records import record
from forensics.output.replay import difference_json

_MOST_GROUPS, _MOST_IDS = 30, 3  # a comment on GitHub holds 65,536 characters


def impact_json(impact: Impact) -> dict[str, Any]:
    return {
        "ok": impact.ok,
        "counts": impact.counts,
        **{name: getattr(impact, name) for name in ("matched", "is_partial", "not_reached", "notices")},
        "groups": [
            {**record(group), "accept": group.accept, "example": group.example and difference_json(group.example)}
            for group in impact.groups
        ],
        "threads": [
            {**record(thread), "differences": [difference_json(one) for one in thread.differences]}
            for thread in impact.threads
        ],
    }


def what_if_json(result: WhatIf) -> dict[str, Any]:
    names = ("thread_id", "checkpoint_id", "step", "applied", "ignored", "not_tested", "update_state")
    return {
        **{name: getattr(result, name) for name in names},
        "values": to_json(result.values),
        "differences": [difference_json(one) for one in result.differences],
        "stops": result.run.stops if result.run else [],
    }


def impact_markdown(impact: Impact) -> str:
    lines = [f"### Impact on recorded threads: {'fine' if impact.ok else 'needs a look'}", "", impact.headline()]
    lines += ["", paused] if (paused := impact.paused_summary()) else []
    lines += ["", *map(_group_markdown, impact.groups[:_MOST_GROUPS])] if impact.groups else []
    if rest := impact.groups[_MOST_GROUPS:]:
        lines.append(f"- and {count(len(rest), 'more group')}")
    for title, sentences in (("Not reached", impact.not_reached), ("Notes", impact.notices)):
        lines += ["", f"**{title}**", "", *(f"- {prose(one)}" for one in sentences[:_MOST_GROUPS])] if sentences else []
    return "\n".join(lines) + "\n"


def _group_markdown(group: ImpactGroup) -> str:
    """All that came from the database stands in code spans."""
    examples = ", ".join(map(code, group.threads[:_MOST_IDS]))
    accept = f" To admit it: {code(group.accept)}" if group.accept else ""
    title = f"**{len(group.threads):,} {group.outcome}**{' (accepted)' * group.accepted}"
    return f"- {title}: {code(group.summary.replace('`', ''))} Such as {examples}.{accept}"


def impact_junit(impact: Impact) -> str:
    """One test for each thread. One more fails if the run as a whole proves nothing."""
    summaries = {thread: group for group in impact.groups for thread in group.threads}
    suite = ElementTree.Element("testsuite", name="forensics impact")
    for thread in impact.threads:
        case = ElementTree.SubElement(suite, "testcase", classname="impact", name=_xml(thread.thread_id))
        if group := summaries.get(thread.thread_id):
            kind = "failure" if impact.fails(thread) else "skipped" if thread.outcome == "unknown" else "system-out"
            message = {} if kind == "system-out" else {"message": _xml(f"{thread.outcome}: {group.summary}")}
            said = [thread.reason, *(one.sentence() for one in thread.differences), group.accept]
            ElementTree.SubElement(case, kind, message).text = _xml("\n".join(filter(None, said)))
    if not impact.ok and not any(map(impact.fails, impact.threads)):
        case = ElementTree.SubElement(suite, "testcase", classname="impact", name="the run as a whole")
        ElementTree.SubElement(case, "failure", message="Nothing is known, or the run was stopped.")
    for name, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(name, str(len(suite.findall(path))))
    ElementTree.indent(suite)
    body = ElementTree.tostring(suite, "us-ascii", xml_declaration=False).decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _xml(text: str) -> str:
    """XML has no way to write most control characters, or half of a character."""
    return safe(text).encode(errors="backslashreplace").decode().replace("\ufffe", "").replace("\uffff", "")
