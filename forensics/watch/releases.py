"""The releases that metadata names, and which of them a step ran in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.times import show_time
from forensics.core.wording import names
from forensics.watch.activity import Activity
from forensics.watch.exposure import Moment

_MOST_LISTED = 12


@dataclass(frozen=True)
class Release:
    """A value in the metadata, with the time that it was first seen. A release given by time has no key."""

    at: datetime
    key: str | None = None
    value: str | None = None
    _earlier: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.key else f"{show_time(self.at)} UTC"

    def covers(self, moment: Moment) -> bool:
        """Whether a step ran in this release or a later one. One that names no release is placed by its time."""
        value = moment.labels.get(self.key or "")
        return moment.at >= self.at if value is None else value not in self._earlier

    def name_in(self, moment: Moment) -> str:
        """The release that a step ran in, such as `release=1.4.0`, or "" if its metadata does not say."""
        return f"{self.key}={moment.labels[self.key]}" if self.key and self.key in moment.labels else ""


class Calendar:
    """When each value of each metadata key was first seen."""

    def __init__(self, activities: Iterable[Activity]) -> None:
        self._first: dict[str, dict[str, datetime]] = {}
        times = []
        for activity in activities:
            labels = None
            for step in activity.steps:
                if step.labels != labels:
                    labels = step.labels
                    self._note(activity.labels[labels], step.at)
            times += [step.at for step in activity.steps]
        self.span = (min(times), max(times)) if times else None

    def _note(self, labels: Mapping[str, str], at: datetime) -> None:
        for key, value in labels.items():
            seen = self._first.setdefault(key, {})
            seen[value] = min(at, seen.get(value, at))

    def keys(self) -> list[str]:
        return sorted(self._first)

    def values(self, key: str) -> list[str]:
        """Oldest first."""
        if key not in self._first:
            known = f"They have {names(self.keys(), 20)}." if self._first else "They have no metadata at all."
            raise NotFoundError(f"No thread has `{key}` in its metadata. {known}")
        return sorted(self._first[key], key=self._first[key].__getitem__)

    def releases(self, keys: Iterable[str]) -> list[Release]:
        """The releases, oldest first, under the first of `keys` that has several values, or else any value."""
        known = [key for key in keys if key in self._first]
        key = next((key for key in known if len(self._first[key]) > 1), known[0] if known else None)
        return [Release(self._first[key][value], key, value) for value in self.values(key)] if key else []

    def named(self, pair: str) -> Release:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise ConfigError(f"A release is given as KEY=VALUE, such as release=1.5.0, not as {pair!r}.")
        values = self.values(key)
        if value not in values:
            more = f", and {len(values) - _MOST_LISTED:,} older" if values[_MOST_LISTED:] else ""
            raise NotFoundError(
                f"No thread has {key}={value}. Latest first, it has been: "
                f"{', '.join(values[::-1][:_MOST_LISTED])}{more}."
            )
        return Release(self._first[key][value], key, value, frozenset(values[: values.index(value)]))

    def at(self, when: datetime) -> Release:
        if self.span is None or not self.span[0] < when <= self.span[1]:
            start, end = self.span or (None, None)
            late = " If the release is that recent, no thread has run on it yet." if end and when > end else ""
            raise NotFoundError(
                f"{show_time(when)} UTC is outside the data, which runs from {show_time(start)} "
                f"to {show_time(end)} UTC.{late}"
            )
        return Release(when)
