"""The impact of a change as JSON, as a comment for a pull request, and as JUnit XML."""

from typing import Any
from xml.etree import ElementTree

from forensics.core.markdown import code, prose
from forensics.core.text import safe
from forensics.core.values import to_json
from forensics.core.wording import count
from forensics.output.records import record
from forensics.output.replay import difference_json, item_json
from forensics.rerun.impact.result import Impact, ImpactGroup, ThreadImpact
from forensics.rerun.what_if import WhatIf
from forensics.verdict.sentences import in_full

_MOST_GROUPS, _MOST_OTHERS, _MOST_IDS = 20, 5, 3  # a comment on GitHub holds 65,536 characters


def impact_json(impact: Impact) -> dict[str, Any]:
    return {
        "ok": impact.ok,
        "counts": impact.counts,
        **{
            name: getattr(impact, name)
            for name in ("scope", "matched", "is_partial", "unproven", "not_reached", "notices")
        },
        "groups": [_group_json(group) for group in impact.groups],
        "threads": [
            {**record(thread), "differences": [difference_json(one) for one in thread.differences]}
            for thread in impact.threads
        ],
    }


def _group_json(group: ImpactGroup) -> dict[str, Any]:
    example = group.example and difference_json(group.example)
    return {**record(group), "accept": group.accept, "example": example, "others": list(map(item_json, group.others))}


def what_if_json(result: WhatIf) -> dict[str, Any]:
    names = ("thread_id", "checkpoint_id", "step", "applied", "ignored", "not_tested", "update_state")
    return {
        **{name: getattr(result, name) for name in names},
        "values": to_json(result.values),
        "differences": [difference_json(one) for one in result.differences],
        "stops": result.run.stops if result.run else [],
    }


def impact_markdown(impact: Impact) -> str:
    """The title claims no more than the threads that were replayed."""
    replayed = count(len(impact.threads), "replayed thread")
    title = f"nothing unaccepted changes in {replayed}" if any(one.accepted for one in impact.threads) else None
    if not impact.ok or impact.counts["unknown"]:
        title = f"needs a look ({replayed})"
    blocks = [f"### Impact on recorded threads: {title or f'no change in {replayed}'}", impact.headline()]
    blocks += map(prose, filter(None, [impact.scope, impact.unproven, impact.paused_summary()]))
    rest = impact.groups[_MOST_GROUPS:]
    more = [f"- and {count(len(rest), 'more group')}"] if rest else []
    blocks.append("\n".join([*map(_group_markdown, impact.groups[:_MOST_GROUPS]), *more]))
    for heading, sentences in (("Not reached", impact.not_reached), ("Notes", impact.notices)):
        if sentences:
            blocks += [f"**{heading}**", "\n".join(f"- {prose(one)}" for one in sentences[:_MOST_GROUPS])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _group_markdown(group: ImpactGroup) -> str:
    """All that came from the database stands in code spans."""
    examples = ", ".join(map(code, group.threads[:_MOST_IDS]))
    accept = f" To admit it: {code(group.accept)}" if group.accept else ""
    title = f"**{len(group.threads):,} {group.outcome}**{' (accepted)' * group.accepted}"
    lines = [f"- {title}: {code(group.summary.replace('`', ''))} Such as {examples}.{accept}"]
    for item in group.others[:_MOST_OTHERS]:
        lines.append(
            f"  - In {count(len(item.threads), 'thread')}, such as: {code(in_full(item.difference).replace('`', ''))}"
        )
    if rest := group.others[_MOST_OTHERS:]:
        lines.append(f"  - Also: {code(', '.join(item.difference.path for item in rest)[:300])}")
    return "\n".join(lines)


def impact_junit(impact: Impact) -> str:
    """One test for each thread. One more fails if the run as a whole proves too little."""
    suite = ElementTree.Element("testsuite", name="forensics impact")
    for thread in impact.threads:
        case = ElementTree.SubElement(suite, "testcase", classname="impact", name=_xml(thread.thread_id))
        if thread.outcome != "same":
            _describe(case, thread, fails=impact.fails(thread))
    if impact.unproven and not any(map(impact.fails, impact.threads)):
        case = ElementTree.SubElement(suite, "testcase", classname="impact", name="the run as a whole")
        ElementTree.SubElement(case, "failure", message=_xml(impact.unproven))
    for name, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(name, str(len(suite.findall(path))))
    ElementTree.indent(suite)
    body = ElementTree.tostring(suite, "us-ascii", xml_declaration=False).decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _describe(case: ElementTree.Element, thread: ThreadImpact, *, fails: bool) -> None:
    kind = "failure" if fails else "skipped" if thread.outcome == "unknown" else "system-out"
    message = {} if kind == "system-out" else {"message": _xml(f"{thread.outcome}: {thread.summary}")}
    said = [thread.reason, *map(in_full, thread.differences)]
    ElementTree.SubElement(case, kind, message).text = _xml("\n".join(filter(None, said)))


def _xml(text: str) -> str:
    """XML has no way to write most control characters, or half of a character."""
    return safe(text).encode(errors="backslashreplace").decode().replace("\ufffe", "").replace("\uffff", "")
