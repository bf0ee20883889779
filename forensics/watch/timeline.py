"""A source's findings together with its activity: all that trends and rollouts are worked out from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property

from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.model import History
from forensics.core.times import parse_time
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding, find_by_id
from forensics.diagnosis.profile import Profile
from forensics.history import load_history
from forensics.scan import Scan
from forensics.scan.findings import CheckResult
from forensics.sources.rows import Source
from forensics.watch.activity import Activity
from forensics.watch.cause import cause_of, title
from forensics.watch.exposure import Exposure, exposure_of
from forensics.watch.record import Rollout
from forensics.watch.releases import Calendar, Release
from forensics.watch.rollout import Question, judge_rollout
from forensics.watch.survivors import survivors_of
from forensics.watch.trend import Trend, onset, trend_of

_GRAPH_KEYS = ("graph_id", "lc_agent_name")
_MOST_LISTED = 15


class Timeline:
    """`findings` are those of `check`, and `releases` those that the metadata names, oldest first."""

    def __init__(
        self,
        checked: CheckResult,
        scanned: Scan[Activity],
        source: Source,
        observe: Callable[[History], Profile],
    ) -> None:
        self._population, self._source, self._observe = checked._population, source, observe
        if checked.threads < len(self._population.profiles):
            raise ConfigError("A timeline needs a check of every thread. Leave `since` and `threads` out of the check.")
        self._activities: Mapping[str, Activity] = scanned.results
        ignored = self._population.settings.ignores_thread
        self._unread = {thread for thread in (*scanned.skipped, *checked.skipped) if not ignored(thread)}
        self._checks = checked.checks
        self.findings = checked.findings

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self._activities.values())

    @cached_property
    def releases(self) -> list[Release]:
        return self._calendar.releases(self._population.settings.release_keys)

    @property
    def metadata_keys(self) -> list[str]:
        return self._calendar.keys()

    def trend(self, finding: Finding | str) -> Trend:
        found = self._find(finding)
        return trend_of(found, self.exposure(found), self._calendar.span, self.releases)

    def remark(self, exposure: Exposure) -> str | None:
        """The trend's remark alone. Finding the releases takes every thread, and is skipped if no fault names one."""
        keys = {key for seen in exposure.threads.values() for one in seen.sightings for key in one.shown.labels}
        return None if keys.isdisjoint(self._population.settings.release_keys) else onset(exposure, self.releases)[1]

    def rollout(
        self,
        finding: Finding | str,
        *,
        at: str | date | None = None,
        release: str | None = None,
        by: str | None = None,
        none_deleted: bool = False,
    ) -> Rollout:
        """Count a fault before and after a release, given as a time or as `KEY=VALUE` in the metadata.

        `by` is the metadata key that names the entry point. By default, each key that may name one is looked at.
        `none_deleted` says that no thread was ever deleted, so that the old rate can be taken as it is stored.
        """
        found, when = self._find(finding), parse_time(at or None)
        if not found.threads:
            raise ConfigError(f"Finding {found.id} was seen only in code, so there are no threads to count.")
        if (when is None) == (not release):
            known = f" The latest in the metadata is {self.releases[-1]}." if self.releases else ""
            raise ConfigError(f"Give the release in one way: --at TIME, or --release KEY=VALUE.{known}")
        boundary = self._calendar.at(when) if when else self._calendar.named(str(release))
        exposure = self.exposure(found)
        question = Question(
            finding=found,
            cause=self.cause(found),
            exposure=exposure,
            release=boundary,
            by=self._entry_keys(exposure, by.strip() if by else None, boundary),
            by_is_chosen=bool(by),
            settings=self._population.settings,
            shows_again=lambda thread: self._shows_again(found, thread, boundary),
            survivors=survivors_of(
                found, exposure, self._population, boundary.at, self._source.deleted_before, none_deleted=none_deleted
            ),
            through=self._calendar.span and self._calendar.span[1],
            unseen=list(self._unseen(exposure, boundary)),
        )
        return judge_rollout(question)

    def likely_release(self, finding: Finding) -> Release | None:
        """The first release after the fault last began. While it goes on, the one after the last that had it."""
        threads = self.exposure(self._find(finding)).threads.values()
        began = [sighting.began for seen in threads for sighting in (*seen.sightings, *seen.related)]
        later = self.releases[1:]
        if not began or not later:
            return None
        last = max(moment.at for moment in began)
        faulty = {later[0].name_in(moment) for moment in began}
        newest_faulty = max(
            (n for n, release in enumerate(self.releases) if str(release) in faulty), default=len(later)
        )
        return next((release for release in later if release.at > last), later[min(newest_faulty, len(later) - 1)])

    def _find(self, wanted: Finding | str) -> Finding:
        finding_id = wanted.strip().strip("[]").lower() if isinstance(wanted, str) else wanted.id
        if found := find_by_id(self.findings, finding_id):
            return found
        listed = [f"\n  {f.id}  {title(f)}  {f.key or f.node or ''}" for f in self.findings[:_MOST_LISTED]]
        more = f"\n  and {len(self.findings) - _MOST_LISTED:,} more" if self.findings[_MOST_LISTED:] else ""
        raise NotFoundError(
            f"There is no finding {finding_id!r}. An id from a check with a graph or a contract needs the same here. "
            "A finding also goes once all its threads are mended or deleted. "
            + (f"These exist:{''.join(listed)}{more}" if listed else "This source has no findings.")
        )

    def exposure(self, finding: Finding) -> Exposure:
        if not finding.threads:
            return Exposure((), {})
        return exposure_of(finding, self._checks[finding.check], self._population, self._activities)

    def cause(self, finding: Finding) -> str:
        """One sentence that quotes no state value."""
        return cause_of(finding, self._checks[finding.check])

    def _entry_keys(self, exposure: Exposure, by: str | None, release: Release) -> list[str]:
        """The keys of the graph, where they vary, and then the user's key or else the assistant's."""
        if by is None:
            return [key for key in (*_GRAPH_KEYS, "assistant_id") if key != release.key and exposure.varies(key)]
        self._calendar.values(by)  # refuses a key that no thread has
        if by == release.key:
            raise ConfigError(f"`{by}` names the release, so it cannot also name the entry point. Choose another.")
        return [*(key for key in _GRAPH_KEYS if key not in (by, release.key) and exposure.varies(key)), by]

    def _shows_again(self, finding: Finding, thread: str, release: Release) -> bool:
        """Run the checks on just the part of a thread that came after the release."""
        activity, history = self._activities[thread], load_history(self._source, thread)
        times = {step.at for step in activity.steps if step.at >= release.at}
        part = replace(history, checkpoints=[c for c in history.current if c.created_at in times], unsaved=[])
        part.current, part.main_line = part.checkpoints, [c for c in history.main_line if c.created_at in times]
        if not part.main_line:
            return False
        # What a thread already held looks new in the first step of a part, so the same node must be at fault.
        same = (finding.check, finding.key, finding.cause, finding.node)
        return any(
            (found.check, found.key, found.cause, found.node) == same and found.place and found.place.at in times
            for found in self._observe(part).observed
        )

    def _unseen(self, exposure: Exposure, release: Release) -> Iterator[str]:
        profiles = self._population.profiles

        def active(threads: Iterable[str]) -> list[str]:
            return [thread for thread in threads if (profiles[thread].updated_at or release.at) >= release.at]

        if self._unread:
            yield f"Left out: {count(len(self._unread), 'thread')} that could not be read."
        if unchecked := active(exposure.unchecked):
            yield f"Left out: {count(len(unchecked), 'thread')} that this check could not run on."
        if damaged := active(
            thread for thread in exposure.threads.keys() - self._unread if profiles[thread].unreadable
        ):
            yield f"Checkpoints of {count(len(damaged), 'thread')} could not be decoded, and may hide the fault."
