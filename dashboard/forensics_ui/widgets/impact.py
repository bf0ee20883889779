"""What a change does to recorded threads: groups, then a group's threads, then one thread's differences."""

from forensics.core.errors import NotFoundError
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.rerun.impact.result import Impact, ImpactGroup, ThreadImpact
from forensics.verdict.sentences import in_full
from forensics_ui import links
from forensics_ui.markup import Child, bullets, el, folded, link, muted, notices, pill, prose, table, tone_of
from forensics_ui.widgets.differences import differences_view, not_tested_view
from forensics_ui.widgets.errors import problem

_MOST_GROUPS, _MOST_THREADS = 40, 200
_MEANINGS = {
    "broke": "It raises, or cannot resume, where the old code could.",
    "changed": "A state, route or tool call differs.",
    "unknown": "Only a live call could tell.",
    "same": "It comes out as it did.",
}


def impact_view(impact: Impact) -> Child:
    wanted, thread_id = links.param("group"), links.param("result")
    if wanted is None:
        return _overview(impact)
    back = link(links.here(group=None, result=None), "← All groups")
    group = next((one for one in impact.groups if one.threads[0] == wanted), None)
    if group is None:
        return [back, problem(NotFoundError("The last run has no such group."))]
    members = set(group.threads)
    threads = [thread for thread in impact.threads if thread.thread_id in members]
    chosen = next((thread for thread in threads if thread.thread_id == thread_id), threads[0])
    listed = el(".stack", el("h2", count(len(threads), "thread")), _threads(threads, chosen))
    return [back, el(f".banner.{_tone(group)}", _summary(group)), el(".split", listed, _thread(chosen))]


def _overview(impact: Impact) -> Child:
    failing = [thread for thread in impact.threads if impact.fails(thread)]
    tone = "green" if impact.ok else "red" if any(thread.outcome == "broke" for thread in failing) else "orange"
    if impact.ok and impact.counts["unknown"]:
        tone = "gray"
    advice: Child
    if failing:
        advice = "Open a group to see its threads and what differs."
    elif impact.ok:
        advice = [
            "Nothing that was tried differs, beyond what you accepted. After the deploy, ",
            link(links.to("rollout"), "check the rollout"),
            ".",
        ]
    else:
        advice = prose(impact.unproven or "")
    paused = impact.paused_summary()
    banner = el(
        f".banner.{tone}",
        el("span.verdict", impact.headline()),
        el("p", paused and f"{paused} ", advice),
        el("p.small.muted", prose(impact.scope)),
        role="status",
    )
    rest = impact.groups[_MOST_GROUPS:]
    same = [thread for thread in impact.threads if thread.outcome == "same"]
    each = (
        [link(links.to("thread", thread=one.thread_id), shorten(one.thread_id, 60))] for one in same[:_MOST_THREADS]
    )
    return [
        banner,
        notices(impact.notices, "gray"),
        map(_card, impact.groups[:_MOST_GROUPS]),
        muted(f"{count(len(rest), 'more group')} in the JSON download.") if rest else None,
        not_tested_view(impact.not_reached, "Changed code that no thread reached"),
        folded(f"{count(len(same), 'thread')} came out the same", el(".row.small", each)) if same else None,
    ]


def _tone(group: ImpactGroup) -> str:
    return "gray" if group.accepted else {"changed": "orange"}.get(group.outcome, tone_of(group.outcome))


def _marks(group: ImpactGroup) -> Child:
    return [
        pill(group.outcome, _tone(group), _MEANINGS[group.outcome]),
        pill("accepted", "green") if group.accepted else None,
        pill("cannot resume", "red") if group.paused else None,
    ]


def _summary(group: ImpactGroup) -> Child:
    return [
        el("p.lead", prose(group.summary)),
        _others(group),
        el(".row.small", _marks(group), muted(_MEANINGS[group.outcome])),
    ]


def _card(group: ImpactGroup) -> Child:
    lead = el("a.lead", prose(group.summary), href=links.here(group=group.threads[0], result=None))
    examples = muted("such as " if group.threads[3:] else None, shorten(", ".join(group.threads[:3]), 120))
    facts = el(".row.small", _marks(group), el("strong", count(len(group.threads), "thread")), examples)
    return el(f"article.card.{_tone(group)}", lead, _others(group), facts)


def _others(group: ImpactGroup) -> Child:
    """Every other kind of difference that its threads have."""
    said = [f"{item.where}: {in_full(item.difference)}" for item in group.others]
    return el(".small", bullets(said)) if said else None


def _threads(threads: list[ThreadImpact], chosen: ThreadImpact) -> Child:
    rows = (
        [
            el("strong", shorten(one.thread_id, 40))
            if one is chosen
            else link(links.here(result=one.thread_id), shorten(one.thread_id, 40)),
            pill("paused", "orange") if one.paused else None,
        ]
        for one in threads[:_MOST_THREADS]
    )
    more = muted(f"The JSON download has all {len(threads):,}.") if threads[_MOST_THREADS:] else None
    return [table(["Thread", ""], rows), more]


def _thread(thread: ThreadImpact) -> Child:
    opens = el("a.end", "Open the thread", href=links.to("thread", thread=thread.thread_id))
    return el(
        "section.stack",
        el(".row", el("h2", "What differs in ", shorten(thread.thread_id, 60)), opens),
        el("p", prose(thread.reason)) if thread.reason else None,
        differences_view(thread.differences),
        el("p.muted.small", "The first differences, in order. Red is the old code, and green the new.")
        if thread.differences
        else None,
    )
