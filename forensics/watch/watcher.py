"""One poll of a source: check it if it has changed, note what is news, and deliver what is owed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, Protocol
from urllib.parse import urlencode

import xxhash
from msgspec.structs import replace

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ForensicsError
from forensics.privacy.masker import mask
from forensics.scan.index import code_mark
from forensics.watch.notify import Alert, Destination, Event
from forensics.watch.state import Pending, State, StateFile

if TYPE_CHECKING:
    from forensics.diagnosis.finding import Finding
    from forensics.scan.findings import CheckResult
    from forensics.watch.activity import Activity
    from forensics.watch.timeline import Timeline

# A run that is under way can look like a warning: a key is dropped, and its reader has yet to fail.
_SETTLES_IN = timedelta(minutes=2)
_LONGEST_BACK_OFF = 15 * 60
DASHBOARD = "http://localhost:8501"


class Watched(Protocol):
    """The part of `Investigation` that a watch uses."""

    label: str
    settings: Settings

    def revision(self) -> str: ...

    def check(self, *, contract: Contract | None, also: Sequence[Literal["timeline"]]) -> CheckResult: ...

    def timeline(self, checked: CheckResult) -> Timeline: ...

    def _activities(self, thread_ids: Sequence[str]) -> Mapping[str, Activity]: ...


@dataclass
class Poll:
    alerts: list[Alert] = field(default_factory=list)  # as they were printed
    problem: str | None = None  # why the source could not be checked
    undelivered: dict[str, int] = field(default_factory=dict)  # alerts still owed, by destination
    unread: int = 0  # threads that could not be checked
    notices: tuple[str, ...] = ()


@dataclass(kw_only=True)
class Watcher:
    """The caller locks `file`. An alert is saved before it is sent, so a kill may repeat one and cannot lose it."""

    load_settings: Callable[[], Settings]  # at each poll, so that a mute needs no restart
    open_source: Callable[[Settings], Watched]
    file: StateFile
    show: Callable[[Alert], None]
    destinations: Sequence[Destination] = ()
    dashboard: str = DASHBOARD
    contract: Contract | None = None
    notes: bool = False
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    def __post_init__(self) -> None:
        saved = self.file.load()
        self._has_run, self._state = saved is not None, saved or State()
        self._source: Watched | None = None
        self._failures = 0
        self._notices: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Of the source. It is kept in the file, for when the source cannot be opened."""
        return self._state.source

    def poll(self) -> Poll:
        state, poll = self._state, Poll()
        try:
            self._check()
            poll.notices, poll.unread = self._notices, state.unread
        except ForensicsError as error:
            if not self._has_run:
                raise  # a source that has never been read is more likely mistyped than down
            self._source, poll.problem = None, mask(str(error))
        self._has_run, self._failures = True, self._failures + 1 if poll.problem else 0
        if state.down != bool(poll.problem):
            state.down = bool(poll.problem)
            cause = poll.problem or "The source can be read again, and nothing written meanwhile is missed."
            event: Event = "source-down" if state.down else "source-back"
            self._raise(Alert(event=event, at=self.now(), source=self.label, cause=cause))
        self.file.save(state)
        self._print(poll)
        self._deliver(poll)
        return poll

    def pause(self, every: float) -> float:
        """Seconds until the next poll. They double with each failure in a row."""
        return max(every, min(every * 2 ** min(self._failures, 30), _LONGEST_BACK_OFF))

    def _check(self) -> None:
        settings, state, now = self.load_settings(), self._state, self.now()
        if self._source is None or self._source.settings != settings:
            self._source = self.open_source(settings)
        state.source = self._source.label
        muted = {mute.finding.strip().lower() for mute in settings.mute if mute.holds_at(now)}
        inputs = repr([self._source.revision(), settings, sorted(muted), self.contract, self.notes, code_mark()])
        mark = xxhash.xxh3_128_hexdigest(inputs.encode(errors="replace"))
        if mark != state.checked or (state.check_again_at and state.check_again_at <= now):
            self._check_in_full(self._source, muted, now)
            state.checked = mark

    def _check_in_full(self, source: Watched, muted: set[str], now: datetime) -> None:
        from forensics.watch.known_faults import sort_faults  # loading the checks costs more than a whole idle poll

        state, checked = self._state, source.check(contract=self.contract, also=["timeline"])
        muted = muted | {finding.id for finding in checked.findings if finding.ids & muted}
        self._follow_new_ids(checked.findings)
        unsettled = {finding.id for finding in checked.findings if self._is_unsettled(finding, checked, now)}
        faults, fresh = sort_faults(checked, state.faults, {*state.reported, *muted})
        candidates = fresh - muted - unsettled
        if due := [finding for finding in checked.findings if finding.id in candidates and self._is_due(finding)]:
            self._look_into(due, source, checked)
        present = {*faults, *(name for finding in checked.findings for name in finding.ids)}
        self._mark_gone(present, state.reported.keys() - muted - unsettled, checked)
        lasting = {finding_id for finding_id, known in state.reported.items() if not known.gone} | muted
        state.faults = {finding_id: state.faults[finding_id] for finding_id in lasting & state.faults.keys()} | faults
        state.unread = len(checked.skipped)
        state.check_again_at = now + _SETTLES_IN if unsettled or checked.skipped else None
        idle = [f"The settings mute {one!r}, and no finding has that id." for one in sorted(muted - present)]
        self._notices = (*checked.notices, *idle, *["The source has no threads yet."] * (not checked.threads))

    def _follow_new_ids(self, findings: list[Finding]) -> None:
        """What was reported under an earlier release's id is no news. A cause that began since then is."""
        reported = self._state.reported
        for finding in findings:
            for known in [reported[name] for name in finding.ids if name in reported]:
                if finding.first_seen and finding.first_seen <= known.latest:
                    reported.setdefault(finding.id, known)

    def _is_due(self, finding: Finding) -> bool:
        """Whether it is to be reported, and has occurred since it was last looked at."""
        if finding.severity == "note" and not self.notes:
            return False
        known = self._state.reported.get(finding.id)
        return known is None or (finding.last_seen or known.latest) > known.latest

    def _mark_gone(self, present: set[str], finding_ids: set[str], checked: CheckResult) -> None:
        """A finding that is absent has not gone if it may be in an unread thread, or in steps that were pruned."""
        absent, kinds = finding_ids - present, checked._population.everyone.alike()
        is_sure = bool(absent) and not checked.skipped and all(one.beginning != "pruned" for one, _ in kinds)
        for finding_id in finding_ids:
            known = self._state.reported[finding_id]
            self._state.reported[finding_id] = replace(known, gone=finding_id in absent and (known.gone or is_sure))

    def _is_unsettled(self, finding: Finding, checked: CheckResult, now: datetime) -> bool:
        threads = (checked._population.profiles[thread] for thread in finding.threads)
        return finding.severity != "error" and all(
            thread.status == "unfinished" and abs(now - (thread.updated_at or now)) < _SETTLES_IN for thread in threads
        )

    def _look_into(self, findings: list[Finding], source: Watched, checked: CheckResult) -> None:
        from forensics.watch.repeats import mere_repeats

        quiet = timedelta(hours=source.settings.watch_quiet_hours)
        repeats = mere_repeats(findings, self._state.reported, checked, source._activities, quiet)
        self._state.reported |= repeats
        if others := [finding for finding in findings if finding.id not in repeats]:
            self._report(others, source.timeline(checked), quiet)

    def _report(self, findings: list[Finding], timeline: Timeline, quiet: timedelta) -> None:
        from forensics.watch.alerts import change_in
        from forensics.watch.cause import title

        for finding in findings:
            known, latest = self._state.reported.get(finding.id), finding.last_seen or self.now()
            exposure = timeline.exposure(finding)
            change, self._state.reported[finding.id] = change_in(known, exposure, latest, quiet)
            if change is None:
                continue
            self._raise(
                Alert(
                    event=change,
                    at=self.now(),
                    source=self.label,
                    cause=timeline.cause(finding),
                    id=finding.id,
                    title=title(finding),
                    check=finding.check,
                    severity=finding.severity,
                    key=finding.key,
                    node=finding.node,
                    affected=len(finding.threads),
                    exposed=max(exposure.count_exposed(), len(finding.threads)),
                    first_seen=finding.first_seen,
                    last_seen=finding.last_seen,
                    remark=timeline.remark(exposure) if change == "new" else None,
                    link=self._link(finding),
                )
            )

    def _link(self, finding: Finding) -> str:
        address, _, query = self.dashboard.partition("?")
        return f"{address.rstrip('/')}/rollout?{query}{'&' * bool(query)}{urlencode({'finding': finding.id})}"

    def _raise(self, alert: Alert) -> None:
        # The same news that is still waiting is replaced, so a destination that stays down cannot fill the file.
        outbox = self._state.outbox
        outbox[:] = [old for old in outbox if (old.alert.id, old.alert.event) != (alert.id, alert.event)]
        outbox.append(Pending(alert, to_send=bool(self.destinations)))

    def _print(self, poll: Poll) -> None:
        for pending in self._state.outbox:
            if not pending.printed:
                self.show(pending.alert)
                pending.printed = True
                poll.alerts.append(pending.alert)
        self.file.save(self._state)

    def _deliver(self, poll: Poll) -> None:
        state = self._state
        for destination in self.destinations:
            if failed := self._send_to(destination):
                poll.undelivered[destination.label] = failed
        everywhere = {destination.id for destination in self.destinations}
        state.outbox = [p for p in state.outbox if p.to_send and not (everywhere and everywhere <= set(p.sent_to))]
        self.file.save(state)

    def _send_to(self, destination: Destination) -> int:
        """Try every alert that it is owed, so that one which it refuses holds up no other. Returns how many failed."""
        failed = 0
        for pending in self._state.outbox:
            if not pending.to_send or destination.id in pending.sent_to:
                continue
            if destination.send(pending.alert):
                pending.sent_to.append(destination.id)
                self.file.save(self._state)
            else:
                failed += 1
        return failed
