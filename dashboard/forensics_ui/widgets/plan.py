"""What a replay will really run, said before anything does."""

from dataclasses import replace

from forensics.redact import mask
from forensics.replay.plan import Plan
from forensics.values import shorten
from forensics.wording import count, names
from forensics_ui.loaders.replays import Plans, Request
from forensics_ui.markup import Child, Element, el, folded, muted, notices, prose, table


def plan_view(request: Request, plans: Plans, *, is_folded: bool) -> Child:
    if request.whole_finding:
        body = [_bullets(_for_all_threads(request, plans)), _thread_by_thread(plans)]
    else:
        body = [_bullets(_for_one_thread(request, plans.made[0]))]
    shown = folded("The plan", body) if is_folded else el(".box", el("h3", "The plan"), body)
    return [shown, notices(mask(warning) for plan in plans.made for warning in plan.warnings)]


def _bullets(sentences: list[str]) -> Element:
    return el("ul", (el("li", prose(mask(sentence))) for sentence in sentences))


def _for_one_thread(request: Request, plan: Plan) -> list[str]:
    sentences = []
    if request.finding is None or request.options.key:  # otherwise the page's heading names the fault
        if plan.fault:
            sentences.append(f"The fault to judge: {plan.fault.summary}")
        elif not request.options.expect:
            sentences.append("No fault is known in this thread. Name a key to judge, or say what you expect.")
    if request.options.input:
        sentences.append(f"The candidate's first input is changed at {names(request.options.input)}.")
    return [*sentences, *plan.sentences()]


def _for_all_threads(request: Request, plans: Plans) -> list[str]:
    replayed = count(len(plans.made), "affected thread")
    if request.healthy:
        replayed += f", and up to {count(request.healthy, 'healthy thread')} of the same graph"
    sentences = [f"Replay {replayed}."]
    if plans.impossible:
        sentences.append(f"{count(len(plans.impossible), 'affected thread')} cannot be replayed.")
    if request.options.input:
        sentences.append(
            f"In each affected thread, the candidate's input is changed at {names(request.options.input)}."
        )
    # A healthy thread may call a tool that no affected one does, so no tool is described as uncalled.
    live_tools = {name: why for plan in reversed(plans.made) for name, why in plan.live_tools.items()}
    merged = replace(plans.made[0], live_tools=live_tools, uncalled_tools=(), recorded_tools=())
    _start, *what_runs = merged.sentences()
    return [*sentences, *what_runs]


def _thread_by_thread(plans: Plans) -> Element:
    rows: list[list[Child]] = []
    for plan in plans.made:
        called = [name for name in plan.live_tools if name not in plan.uncalled_tools]
        tools = prose(mask(names(called, 20))) if called else muted("none")
        rows.append([shorten(plan.thread_id, 60), prose(plan.sentences()[0]), tools])
    for thread_id, why in plans.impossible.items():
        rows.append([shorten(thread_id, 60), prose(mask(why)), muted("none")])
    return folded("Thread by thread", table(["Thread", "Start", "Recorded calls that really run"], rows))
