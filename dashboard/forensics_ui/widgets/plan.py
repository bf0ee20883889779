"""What a replay will really run, said before anything does."""

from forensics.core.values import shorten
from forensics.core.wording import names
from forensics.privacy.masker import mask
from forensics.replay.plan import BatchPlan, Plan
from forensics_ui.loaders.replays import AnyPlan, Request
from forensics_ui.markup import Child, Element, bullets, el, folded, muted, notices, prose, table


def plan_view(request: Request, plan: AnyPlan, *, is_folded: bool) -> Child:
    sentences = plan.sentences()
    if request.options.input:
        sentences.insert(1, f"The candidate's first input is changed at {names(request.options.input)}.")
    if request.options.accept:
        sentences.insert(1, f"Differences at {names(request.options.accept, 20)} are accepted as meant.")
    if isinstance(plan, Plan) and (fault := _fault(request, plan)):
        sentences.insert(0, fault)
    body = [bullets(map(mask, sentences))]
    if isinstance(plan, BatchPlan) and plan.plans:
        body.append(_thread_by_thread(plan))
    shown = folded("The plan", body) if is_folded else el(".box", el("h3", "The plan"), body)
    return [shown, notices(map(mask, plan.warnings))]


def _fault(request: Request, plan: Plan) -> str | None:
    if request.finding and not request.options.key:
        return None  # the page's heading names it
    if plan.fault:
        return f"The fault to judge: {plan.fault.summary}"
    return "No fault is tested in this thread. You review what comes out otherwise."


def _thread_by_thread(batch: BatchPlan) -> Element:
    rows: list[list[Child]] = []
    for plan in batch.plans:
        called = [name for name in plan.live_tools if name not in plan.uncalled_tools]
        rows.append(
            [
                shorten(plan.thread_id, 60),
                "affected" if plan.fault else "healthy",
                str(plan.start_step),
                f"{plan.turns:,}",
                prose(mask(names(called, 20))) if called else muted("none"),
            ]
        )
    header = ["Thread", "Was", "From step", "Turns", "Recorded calls that really run"]
    return folded("Thread by thread", table(header, rows, numeric=(2, 3)))
