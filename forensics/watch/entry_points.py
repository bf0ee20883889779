"""Finds the metadata keys that may name an entry point, for a user who has named none."""

import re
from collections.abc import Collection

from forensics.watch.exposure import Exposure, Moment
from forensics.watch.releases import Release
from forensics.watch.sides import NOT_NAMED

_MOST_VALUES = 12
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_ENTRY_WORDS = {"channel", "entry", "entrypoint", "endpoint", "caller", "trigger", "surface"}
# The values of these keys come and go by themselves, so one that is never seen again says nothing.
_PASSING_WORDS = {"release", "version", "commit", "sha", "revision", "build", "deploy", "deployment", "model", "prompt"}
_PASSING_WORDS |= {"pod", "host", "hostname", "instance", "replica", "worker", "date", "day", "week", "time", "attempt"}
_PASSING_WORDS |= {"run", "request", "trace", "session", "user", "username", "customer", "email", "phone"}


def likely_keys(exposure: Exposure, release: Release, left_out: Collection[str]) -> list[str]:
    """The keys that were in use before the release and have a few values. Those with a telling name come first."""
    moments = [visit.moment for seen in exposure.threads.values() for visit in seen.visits]
    moments += [sighting.shown for seen in exposure.threads.values() for sighting in seen.sightings]
    earlier = {key for moment in moments if moment.at < release.at for key in moment.labels}
    most = min(_MOST_VALUES, len(exposure.threads) // 2)
    keys = [key for key in earlier.difference(left_out) if _may_name_an_entry(key, moments, most)]
    return sorted(keys, key=lambda key: (_ENTRY_WORDS.isdisjoint(_words(key)), key))


def _may_name_an_entry(key: str, moments: list[Moment], most: int) -> bool:
    words = _words(key)
    if not _PASSING_WORDS.isdisjoint(words):
        return False
    values = len({moment.labels.get(key, NOT_NAMED) for moment in moments})
    return values > 1 and (values <= most or not _ENTRY_WORDS.isdisjoint(words))


def _words(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(key)]
