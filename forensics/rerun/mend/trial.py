"""One thread's repair, from the choice to the verdict."""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import msgspec

from forensics import checks
from forensics.checks import loop, node_error, orphan_tool_call
from forensics.checks.missing_key.causes import NAME as MISSING_KEY
from forensics.config.settings import Settings
from forensics.core.errors import GraphError, NotFoundError, SourceError
from forensics.core.model import START, History
from forensics.core.values import preview
from forensics.core.wording import names
from forensics.diagnosis.callers import enclosing_task
from forensics.replay.fit import misfit
from forensics.replay.masking import masker_for
from forensics.replay.plan import Plan
from forensics.replay.replayer import Replayer
from forensics.replay.run import Run, brief
from forensics.rerun.mend import script
from forensics.rerun.mend.edits import LeftOutError, is_same
from forensics.rerun.mend.rehearsal import Rehearsal, ScratchCopy, check_edits, check_keys_are_kept, check_taken_up
from forensics.rerun.mend.repairs import Chooser, Repair, open_ends
from forensics.rerun.mend.result import MendedThread, Outcome
from forensics.rerun.sightings import observed_in
from forensics.scan.findings import Observe
from forensics.sources.rows import Source
from forensics.verdict.stops import describe_stop, why_it_stopped

_OUT_OF_REACH = ("end", "model", "tool", "blocked", "store")  # stops that are the rehearsal's own, and no fault
_RUNS_IT = """
outcome, = ({call}(graph, **given)).values()
if not outcome.startswith(("mended", "edited")):
    raise RuntimeError(outcome)
"""


class Trial:
    def __init__(
        self, source: Source, settings: Settings, replayer: Replayer, plan: Plan, shared: Any, own: Any
    ) -> None:
        assert plan.fault
        self._source, self._settings, self._replayer = source, settings, replayer
        self._plan, self._fault = plan, plan.fault
        self._values, self._own = msgspec.to_builtins({**shared, **own}), set(own)
        self._history: History = plan._history
        self._options = replace(replayer.options, input=self._values)  # so that secrets in the values are masked
        self._masker = masker_for([self._history], [], self._options)

    def result(self, replace_with: str | None, may_lack: Set[str]) -> MendedThread:
        manifest, limit = self._plan._changes.new, self._settings.oversized_bytes
        try:
            check_keys_are_kept(self._history, manifest)
            signs = misfit(self._history, manifest, self._options.graph, open_ends(self._history))
            if objection := signs.objection(may_lack):
                raise LeftOutError(objection)
            chooser = Chooser(self._history, self._fault, manifest, self._values, self._own, replace_with, limit)
            return self._rehearsed(chooser.repair())
        except (LeftOutError, SourceError, NotFoundError, GraphError) as error:
            return MendedThread(self._history.thread_id, "left-out", self._masker.text(str(error)))

    def _rehearsed(self, repair: Repair) -> MendedThread:
        edits = [(edit.path, edit.value) for some in repair.edits.values() for edit in some]
        if script.holds_secret(self._masker, self._history.thread_id) or script.spells_out_secret(self._masker, edits):
            raise LeftOutError("Its id, its new value or a key above that looks like a secret. The file may hold none.")
        copy = ScratchCopy(self._source, self._replayer, self._plan)
        copy.check_room(repair.edits)
        codes, withheld = self._codes(repair, copy)
        rehearsal = copy.rehearse(
            {
                "code": script.file_text([codes[False]]) + _RUNS_IT.format(call="mend"),
                "awaited": script.file_text([codes[True]]) + _RUNS_IT.format(call="await amend"),
                "given": withheld,
                "keys": [edit.key for edit in repair.edits.get(self._history.latest, ())],
            }
        )
        self._masker = masker_for([self._history], [rehearsal.run], self._options)
        self._check_it_ran(rehearsal)
        check_edits(repair.edits, rehearsal)
        copy.check_progress(rehearsal)
        if repair.then == "resume":
            for end in copy.ends:
                check_taken_up(end, rehearsal.run)
            self._check_fault_is_gone(copy, rehearsal)
        return self._described(repair, rehearsal, codes[rehearsal.is_async], withheld)

    def _codes(self, repair: Repair, copy: ScratchCopy) -> tuple[dict[bool, str], dict[str, Any]]:
        """Return the thread's code for a sync graph and an async one, and the values that it must be passed."""
        manifest, history = self._plan._changes.new, self._history
        nodes = {unit.name for unit in manifest.units if unit.kind == "node" and not unit.path} - {START}
        last_run = next((one for one in reversed(history.main_line) if one.source != "update"), history.latest)
        shown, withheld = script.config_and_context(self._masker, self._replayer, history, last_run)
        fields: dict[str, Any] = {"at": copy.position(), "nodes": sorted(nodes)}
        fields["keys"] = {path: sorted(keys) for path, keys in manifest.keys.items()}
        if repair.then != "resume":
            shown, withheld = {"config": shown["config"]}, {}
        optional = {
            "needs": {name: sorted(some) for name, some in withheld.items()},
            "steps": self._options.max_steps,
            "stays_failed": list(repair.stays_failed),
        }
        fields |= shown | {name: value for name, value in optional.items() if value}
        variants = {False: fields, True: {**fields, "is_async": True}}
        return {k: script.thread_code(history.thread_id, repair, manifest, v) for k, v in variants.items()}, withheld

    def _check_it_ran(self, rehearsal: Rehearsal) -> None:
        run, key = rehearsal.run, self._fault.key
        if self._fault.check == MISSING_KEY and key and not run.found(key):
            if readers := [call.name for call in run.calls if key in call.missed]:
                cure = "Give it with --set or --sets"
                sent = {task.name for end in open_ends(self._history) for task in end.tasks if task.kind == "send"}
                if readers[-1] in sent or (sent and key in self._values):
                    cure = "A stored Send cannot be edited, so send that turn again"
                raise LeftOutError(f"`{readers[-1]}` still finds no `{key}`. {cure}.")
        # Where a tool's error crashed the run, it is a fix to hand that error to the model.
        may_handle = self._fault.check == node_error.NAME and not rehearsal.error
        failures = [call for call in run.calls if call.failed and not (may_handle and call.kind == "tool")]
        if failed := next(reversed(failures), None):
            raise LeftOutError(
                f"In the rehearsal, `{failed.name}` fails: {brief(self._masker.text(str(failed.error)))}"
            )
        if rehearsal.error:
            raise LeftOutError(f"The rehearsal fails: {brief(self._masker.text(rehearsal.error))}")
        if stop := next((one for one in run.stops if one.kind not in _OUT_OF_REACH), None):
            raise LeftOutError(f"In the rehearsal, {why_it_stopped(stop, run)}.")
        if run.unbuilt:
            raise LeftOutError(f"It holds a {names(run.unbuilt)}, which would be saved again as plain data.")

    def _check_fault_is_gone(self, copy: ScratchCopy, rehearsal: Rehearsal) -> None:
        """A run that stopped proves enough if it got past the step that had failed, or the state shows the cure."""
        run, fault = rehearsal.run, self._fault
        due = {task.id for end in copy.ends for task in end.tasks if end is copy.ends[-1] or task.failed}
        hosts = {host.id for end in copy.ends if (host := enclosing_task(end))}  # a task inside stands for each
        stuck = [task.stop for task in run.task_runs if task.stop and task.task_id in due - hosts]
        if fault.check == loop.NAME:  # only its end shows that a loop ends
            stuck = [stop for stop in run.stops if stop.kind != "store"]
        is_shown = fault.check == orphan_tool_call.NAME or (fault.check == MISSING_KEY and run.found(str(fault.key)))
        if stuck and not is_shown:
            raise LeftOutError(f"Nothing shows that the fault is gone: {why_it_stopped(stuck[0], run)}.")
        self._check_no_new_finding(run)

    def _check_no_new_finding(self, run: Run) -> None:
        fault, settings = self._fault, self._settings
        profile = Observe.under(settings, None)(self._history)
        had = {(one.check, one.key) for one in checks.judge([profile], settings, None).found.get(profile.thread_id, ())}
        for one in observed_in(run, None, settings, None):
            is_new = (one.check, one.key) not in had - {(fault.check, fault.key)}
            if is_new and one.severity != "note" and one.place and one.place.checkpoint_id not in run.seeded:
                raise LeftOutError(f"The rehearsal shows a `{one.check}` finding. {one.summary}")

    def _described(self, repair: Repair, rehearsal: Rehearsal, code: str, withheld: dict[str, Any]) -> MendedThread:
        before, mask = self._history.latest.values, self._masker.text
        gap = self._not_rehearsed(rehearsal)
        changed = {k: v for k, v in rehearsal.values.items() if k not in before or not is_same(before[k], v)}
        whole: Outcome = "edited" if repair.stays_failed else "mended"
        return MendedThread(
            thread_id=self._history.thread_id,
            outcome="partly-rehearsed" if gap else whole,
            reason=mask(gap or _ending(repair, rehearsal)),
            repair=mask(repair.in_words()),
            nodes=tuple(rehearsal.nodes),
            tools=tuple(dict.fromkeys(call.name for call in rehearsal.run.calls if call.kind == "tool")),
            changes={key: preview(value) for key, value in self._masker.value(changed).items()},
            notes=tuple(map(mask, self._notes(repair, rehearsal, withheld))),
            _code=code,
        )

    def _not_rehearsed(self, rehearsal: Rehearsal) -> str | None:
        if stop := next((one for one in rehearsal.run.stops if one.kind != "store"), None):
            return f"The rehearsal got past the fault, but not to the end: {describe_stop(stop)}."
        if made_up := [node for node in rehearsal.nodes if node in self._options.replies]:
            return f"The rehearsal ran on your --reply for {names(made_up)}, and the real model may answer otherwise."
        return None

    def _notes(self, repair: Repair, rehearsal: Rehearsal, withheld: dict[str, Any]) -> Iterator[str]:
        for name, some in withheld.items():
            yield f"Pass `{name}=` with its real {names(some, len(some))}. The file leaves that out."
        if repair.stays_failed:
            yield (
                f"It stays failed at {names(repair.stays_failed)}. After the script, run `forensics check`, and mend "
                "the finding of that failure."
            )
        elif repair.then == "wait":
            yield "The edit is pending until it resumes. Do not resume it with another update, which could undo it."
        if repair.then == "resume":
            yield from self._about_the_run(rehearsal.run)

    def _about_the_run(self, run: Run) -> Iterator[str]:
        if self._history.latest.status == "unfinished":
            yield "It stopped with no error. If your caller paused it on purpose, this goes past that pause."
        if unsaved := [task.name for _, task in self._history.unsaved]:
            yield f"{names(unsaved)} ran after its last saved step, and may run again."
        if failed := [call.name for call in run.calls if call.failed]:
            yield f"{names(failed)} still fails, and the new code handles the error."
        if self._options.has_side_effects:
            yield "The rehearsal was allowed real side effects, and the script will have them again."
        if run.manifest.takes_config:
            yield "Its graph is built from its config. Pass the script a function that does so, in place of a graph."
        unknown = {read.key for call in run.calls for read in call.reads if read.scope != "state" and not read.found}
        if unknown:
            yield f"The run found no {names(sorted(unknown))} in its context or config. Pass what production has."
        if stop := run.stop("store"):
            yield f"In the rehearsal {describe_stop(stop)}, so the real run may differ. Fill it with --store."


def _ending(repair: Repair, rehearsal: Rehearsal) -> str:
    if repair.then != "resume":
        return "No node runs, so values that were worked out from the old state stay as they are."
    due = rehearsal.run.history.latest.still_due
    return f"It runs on, and waits at {names(due)}." if due else "It runs to its end."
