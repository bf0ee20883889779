"""A finding: as a card in a list, and as the lead of a thread."""

from datetime import datetime

from forensics.checks import CHECKS
from forensics.checks.finding import Finding, Occurrence
from forensics.values import shorten
from forensics.wording import count
from forensics_ui import links
from forensics_ui.markup import Child, Element, el, folded, link, muted, pill, prose, tone_of

_ABOUT_SIZE = ("unbounded-growth",)


def finding_title(finding: Finding) -> str:
    return finding.check + (f" / {finding.cause}" if finding.cause else "")


def first_bad_link(finding: Finding, occurrence: Occurrence) -> str:
    return links.to(
        "thread",
        thread=occurrence.thread_id,
        finding=finding.id,
        checkpoint=occurrence.place.checkpoint_id if occurrence.place else None,
        tab="Growth" if finding.check in _ABOUT_SIZE else None,
    )


def _explanation(finding: Finding) -> Element:
    check = CHECKS[finding.check]
    paragraphs = (("What it detects. ", check.detects), ("Why it hurts. ", check.hurts), ("In general. ", check.fix))
    body = [el("p", el("strong", title), prose(text)) for title, text in paragraphs]
    return folded(f"About {finding.check}", el(".stack", body, el("pre", check.example)))


def finding_card(finding: Finding) -> Element:
    sentence = prose(finding.summary)
    if finding.threads:
        lead = el("a.lead", sentence, href=first_bad_link(finding, finding.occurrences[0]))
        reach: Child = [
            link(links.to("threads", finding=finding.id), count(len(finding.threads), "thread")),
            muted(_seen(finding.first_seen, finding.last_seen)),
            el("a.end", "Verify fix", href=links.to("verify", thread=finding.threads[0], finding=finding.id)),
        ]
    else:
        lead, reach = el("p.lead", sentence), muted("Seen in the code; no thread's rows show it.")
    return el(
        f"article.card.{tone_of(finding.severity)}",
        lead,
        el("p.muted", "Fix: ", prose(finding.fix)) if finding.fix else None,
        el(".row.small", pill(finding.severity), el("span.mono", finding_title(finding)), reach),
        _explanation(finding),
    )


def _seen(first: datetime | None, last: datetime | None) -> str:
    if first is None or last is None:
        return ""
    start, end = (f"{when:%Y-%m-%d %H:%M}" for when in (first, last))
    return f"{start} UTC" if start == end else f"{start} to {end} UTC"


def finding_banner(
    finding: Finding, occurrence: Occurrence, others: list[tuple[Finding, Occurrence]], *, alone: bool
) -> Element:
    """The sentence is this thread's own. `alone` says that no other thread has been checked yet."""
    ways: list[Child] = [pill(finding.severity), el("span.mono", finding_title(finding))]
    if occurrence.place:
        ways.append(link(first_bad_link(finding, occurrence), f"began at step {occurrence.place.step}"))
    if occurrence.failed and occurrence.failed != occurrence.place:
        failed = links.here(checkpoint=occurrence.failed.checkpoint_id, tab=None, against=None)
        ways += [muted("·"), link(failed, f"failed after step {occurrence.failed.step}")]
    if alone or len(finding.threads) > 1:
        elsewhere = "look in other threads" if alone else f"also in {count(len(finding.threads) - 1, 'other thread')}"
        ways += [muted("·"), link(links.to("threads", finding=finding.id), elsewhere)]
    also = [
        el("p", pill(other.severity), " ", link(first_bad_link(other, found), prose(shorten(found.summary, 300))))
        for other, found in others[:20]
    ]
    return el(
        f".banner.{tone_of(finding.severity)}",
        el("p.lead", prose(occurrence.summary)),
        el("p", el("strong", "Fix: "), prose(occurrence.fix)) if occurrence.fix else None,
        el(".row.small", ways),
        folded(f"{count(len(others), 'more finding')} in this thread", el(".stack", also)) if others else None,
    )
