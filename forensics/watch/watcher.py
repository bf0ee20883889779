"""One poll of a source: check it if it has changed, note what is news, and deliver what is owed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlencode

import xxhash
from msgspec.structs import replace

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ForensicsError
from forensics.privacy.masker import mask
from forensics.watch.notify import Alert, Destination, Event
from forensics.watch.state import Pending, State, StateFile

if TYPE_CHECKING:
    from forensics.diagnosis.finding import Finding
    from forensics.scan.findings import CheckResult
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

    def check(self, *, contract: Contract | None) -> CheckResult: ...

    def timeline(self, checked: CheckResult) -> Timeline: ...


@dataclass
class Poll:
    alerts: list[Alert] = field(default_factory=list)  # as they were printed
    problem: str | None = None  # why the source could not be checked
    undelivered: dict[str, int] = field(default_factory=dict)  # alerts still owed, by destination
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
            poll.notices = self._notices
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
        self._deliver(poll)
        return poll

    def pause(self, every: float) -> float:
        """Seconds until the next poll. They double with each failure in a row."""
        return max(every, min(every * 2 ** min(self._failures, 30), _LONGEST_BACK_OFF))

    def _check(self) -> None:
        settings, state, now = self.load_settings(), self._state, self.now()
        if self._source is None or self._source.settings != settings:
            self._source = self.open_source(settings)
        source, state.source = self._source, self._source.label
        muted = sorted(mute.finding.strip().lower() for mute in settings.mute if mute.holds_at(now))
        inputs = repr([source.revision(), settings, muted, self.contract, self.notes])
        mark = xxhash.xxh3_128_hexdigest(inputs.encode(errors="replace"))
        if mark == state.checked and not (state.check_again_at and state.check_again_at <= now):
            return

        checked = source.check(contract=self.contract)
        unsettled = {finding.id for finding in checked.findings if self._is_unsettled(finding, checked, now)}
        due = [
            finding
            for finding in checked.findings
            if finding.id not in unsettled and finding.id not in muted and (self.notes or finding.severity != "note")
            if not (known := state.reported.get(finding.id)) or (finding.last_seen or known.latest) > known.latest
        ]
        if due:
            self._report(due, source.timeline(checked), timedelta(hours=settings.watch_quiet_hours))
        found = {finding.id for finding in checked.findings}
        for finding_id in state.reported.keys() - {*muted, *unsettled}:
            known = state.reported[finding_id]
            gone = finding_id not in found and (known.gone or not checked.skipped)
            state.reported[finding_id] = replace(known, gone=gone)
        state.checked, state.check_again_at = mark, now + _SETTLES_IN if unsettled or checked.skipped else None
        idle = [f"The settings mute {one!r}, and no finding has that id." for one in muted if one not in found]
        self._notices = (*checked.notices, *idle, *["The source has no threads yet."] * (not checked.threads))

    def _is_unsettled(self, finding: Finding, checked: CheckResult, now: datetime) -> bool:
        threads = (checked._population.profiles[thread] for thread in finding.threads)
        return finding.severity != "error" and all(
            thread.status == "unfinished" and abs(now - (thread.updated_at or now)) < _SETTLES_IN for thread in threads
        )

    def _report(self, findings: list[Finding], timeline: Timeline, quiet: timedelta) -> None:
        # Imported here, because loading the checks costs more than all the rest of an idle poll.
        from forensics.watch.alerts import change_in
        from forensics.watch.cause import title

        for finding in findings:
            known, latest = self._state.reported.get(finding.id), finding.last_seen or self.now()
            change, self._state.reported[finding.id] = change_in(known, timeline.exposure(finding), latest, quiet)
            if change is None:
                continue
            trend = timeline.trend(finding)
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
                    exposed=max(trend.exposed, len(finding.threads)),
                    first_seen=finding.first_seen,
                    last_seen=finding.last_seen,
                    remark=trend.remark if change == "new" else None,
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

    def _deliver(self, poll: Poll) -> None:
        state = self._state
        for pending in (pending for pending in state.outbox if not pending.printed):
            self.show(pending.alert)
            pending.printed = True
            poll.alerts.append(pending.alert)
        self.file.save(state)
        for destination in self.destinations:
            owed = [pending for pending in state.outbox if pending.to_send and destination.id not in pending.sent_to]
            for done, pending in enumerate(owed):
                if not destination.send(pending.alert):  # the rest wait too, to keep their order
                    poll.undelivered[destination.label] = len(owed) - done
                    break
                pending.sent_to.append(destination.id)
                self.file.save(state)
        everywhere = {destination.id for destination in self.destinations}
        state.outbox = [p for p in state.outbox if p.to_send and not (everywhere and everywhere <= set(p.sent_to))]
        self.file.save(state)
