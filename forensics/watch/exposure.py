"""For one finding: each time that a thread could have shown it, and each time that one did."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import chain

from msgspec import Struct

from forensics.core.model import MENDED, START
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import CHECK_FAILED, Finding, Occurrence, Place, finding_id
from forensics.diagnosis.grouping import is_foreign, sent_to
from forensics.diagnosis.population import Population
from forensics.diagnosis.profile import Glance, Profile
from forensics.watch.activity import Activity, Result

# Most agents have nodes of these names, so running one says nothing about which agent it was.
_COMMON_NODES = {"tools", "model", "agent"}


class Moment(Struct, frozen=True, gc=False):
    at: datetime
    labels: Mapping[str, str]
    turn: int


class Visit(Struct, frozen=True, gc=False):
    """A run of the code at fault."""

    moment: Moment
    name: str
    result: Result
    keys: tuple[str, ...]
    due_at: datetime  # long before `moment`, if the thread was paused in between


class Sighting(Struct, frozen=True):
    began: Moment  # when the damage was done
    shown: Moment  # when it made something fail; else the same as `began`
    occurrence: Occurrence


class ThreadExposure(Struct, gc=False):
    visits: list[Visit]
    sightings: Sequence[Sighting] = ()
    related: Sequence[Sighting] = ()  # of the same fault, under another finding's id
    drops: Sequence[Moment] = ()  # each time that the graph dropped the finding's key

    def first_fault(self) -> Moment:
        return min((sighting.shown for sighting in self.sightings), key=lambda moment: moment.at)


@dataclass(frozen=True)
class Exposure:
    nodes: tuple[str, ...]  # the code at fault; empty when it is the graph as a whole
    threads: dict[str, ThreadExposure]
    unchecked: tuple[str, ...] = ()  # threads left out, because the check could not run on them
    strangers: dict[str, list[Visit]] = field(default_factory=dict)  # runs by threads that look like another graph's

    def ran_all(self, visits: list[Visit]) -> bool:
        return bool(visits) and {visit.name for visit in visits}.issuperset(self.nodes)

    def count_exposed(self) -> int:
        return sum(bool(seen.sightings) or self.ran_all(seen.visits) for seen in self.threads.values())

    def varies(self, key: str) -> bool:
        """Whether the code at fault ran under more than one value of a metadata key."""
        values = {visit.moment.labels.get(key) for seen in self.threads.values() for visit in seen.visits}
        return len(values - {None}) > 1


def exposure_of(finding: Finding, check: Check, population: Population, activities: Mapping[str, Activity]) -> Exposure:
    nodes = _code_at_fault(finding, population, activities)
    chosen = threads_to_count(finding, nodes, population, activities)
    graphs = {population.profiles[thread].label for thread in finding.threads}
    resent = cache(lambda: any(finding.key in activities[thread].resent for thread in chosen))
    threads, unchecked, strangers = {}, [], {}
    is_kin, glances = like_those_of(finding, population), dict(population.everyone.glances())
    for like, group in population.everyone.alike():  # decoding every thread's own profile would cost most of the time
        may_be_kin, has_needs = is_kin(like), check.needs.isdisjoint(like.lacks)
        for thread in filter(chosen.__contains__, group):
            activity, found = activities[thread], population.found.get(thread, ())
            if finding.cause != CHECK_FAILED and (not has_needs or (found and _raised(check, found))):
                unchecked.append(thread)
                continue
            seen = ThreadExposure(_checked_visits(activity, glances[thread], nodes))
            if found or like.dropped:
                seen.drops = _drops(finding, activity, population.profiles[thread])
                _add_sightings(seen, finding, found, activity, resent)
            if seen.visits and not (may_be_kin or seen.sightings or seen.related):
                strangers[thread], seen.visits = seen.visits, []
            if seen.visits or seen.sightings or (seen.related and like.label in graphs):
                threads[thread] = seen
    return Exposure(nodes, threads, tuple(unchecked), strangers)


def like_those_of(finding: Finding, population: Population) -> Callable[[Profile], bool]:
    """Return a test of whether a thread surely ran the same graph as the finding's. No other can show a fix."""
    affected = [profile for profile, _ in population.everyone.only(finding.threads).alike()]
    claims, labels = {one.claimed_by for one in affected}, {one.label for one in affected}
    nodes, keys = {node for one in affected for node in one.nodes}, set().union(*map(sent_to, affected))

    def is_kin(profile: Profile) -> bool:
        if profile.claimed_by not in claims:
            return False
        is_named_alike = profile.claimed_by or (profile.label and profile.label in labels)
        return bool(is_named_alike) or not is_foreign(profile, nodes, keys)

    return is_kin


def threads_to_count(
    finding: Finding, nodes: tuple[str, ...], population: Population, threads: Iterable[str]
) -> set[str]:
    """The threads of the same graph, without those that the settings ignore, which would pass for healthy."""
    groups = population.groups
    if _COMMON_NODES.issuperset(nodes):
        graphs = {id(population.peers_of(thread)) for thread in finding.threads}
        groups = [peers for peers in groups if id(peers) in graphs]
    chosen = set(threads).intersection(chain.from_iterable(peers.threads.thread_ids for peers in groups))
    if population.settings.ignore:
        ignores = population.settings.ignores
        chosen = {thread for thread in chosen if not ignores(finding.check, finding.key, finding.node, thread)}
    return chosen


def _raised(check: Check, found: Sequence[Occurrence]) -> bool:
    return any(fault.cause == CHECK_FAILED and fault.check == check.name for fault in found)


def _checked_visits(activity: Activity, checked: Glance, nodes: tuple[str, ...]) -> list[Visit]:
    """The runs of the code at fault, without any that a live thread has made since it was checked."""
    visits = []
    for name in nodes or activity.runs:
        for run in activity.runs.get(name, ()):
            moment = _moment(activity, run.saved)
            # A script from `mend` runs the new code with a thread's old config, so its runs speak for neither release.
            if MENDED not in moment.labels:
                visits.append(Visit(moment, name, run.result, activity.keys[run.keys], activity.steps[run.start].at))
    if activity.checkpoints != checked.checkpoints and checked.updated:
        return [visit for visit in visits if visit.moment.at.timestamp() <= checked.updated]
    return visits


def _drops(finding: Finding, activity: Activity, profile: Profile) -> list[Moment]:
    if finding.check != "missing-key":
        return []
    keys = {finding.key, *finding.occurrences[0].related}
    drops = (_at(activity, drop.place) for drop in profile.dropped if drop.key in keys and not drop.path)
    return list(filter(None, drops))


def _add_sightings(
    seen: ThreadExposure, finding: Finding, found: Sequence[Occurrence], activity: Activity, resent: Callable[[], bool]
) -> None:
    own: list[Sighting] = []
    related: list[Sighting] = []
    for occurrence in found:
        is_own = occurrence.check == finding.check and finding_id(occurrence) == finding.id
        if is_own or _is_related(occurrence, finding):
            is_resent = occurrence.cause == "invocation" and resent()
            if sighting := _sighting(occurrence, activity, seen.drops, is_resent):
                (own if is_own else related).append(sighting)
    seen.sightings, seen.related = own, related


def _moment(activity: Activity, position: int) -> Moment:
    step = activity.steps[position]
    return Moment(step.at, activity.labels[step.labels], step.turn)


def _is_related(occurrence: Occurrence, finding: Finding) -> bool:
    """Whether it is the same fault under another id, as after a release that only hides the error."""
    if occurrence.severity == "note" and finding.severity != "note":
        return False
    is_in_reply = occurrence.check == "broken-turn" and finding.occurrences[0].failed is not None
    if is_in_reply or occurrence.check == finding.check == "tool-error":  # the error was only moved, or reworded
        return occurrence.node == finding.node
    if occurrence.check != finding.check:
        return False
    if finding.key is None:
        return occurrence.key is None and (occurrence.node, occurrence.cause) == (finding.node, finding.cause)
    return occurrence.key == finding.key and (occurrence.node == finding.node or not (occurrence.node and finding.node))


def _code_at_fault(finding: Finding, population: Population, activities: Mapping[str, Activity]) -> tuple[str, ...]:
    if not finding.node or finding.node in (START, "caller"):
        return ()
    named = tuple(finding.node.split(", "))  # a loop or a parallel write names several
    if any(name in activity.runs for activity in activities.values() for name in named):
        return named
    # No row names a router or a middleware hook, so take the node that it failed in.
    example = finding.occurrences[0]
    hosts = [population.thread_of(example).failures[index].node for index in example.explains]
    return tuple(hosts[:1]) or named


def _position(activity: Activity, place: Place | None) -> int | None:
    return next((n for n, step in enumerate(activity.steps) if place and step.at == place.at), None)


def _at(activity: Activity, place: Place | None) -> Moment | None:
    position = _position(activity, place)
    if position is not None:
        return _moment(activity, position)
    return Moment(place.at, {}, place.turn) if place and place.at else None  # on a branch that was given up


def _sighting(occurrence: Occurrence, activity: Activity, drops: Sequence[Moment], resent: bool) -> Sighting | None:
    shown = _at(activity, occurrence.failed or occurrence.place)
    if shown is None:
        return None
    if occurrence.failed is None:
        return Sighting(shown, shown, occurrence)
    start = _position(activity, occurrence.failed)
    if failed := next((run for runs in activity.runs.values() for run in runs if run.start == start), None):
        shown = _moment(activity, failed.saved)
    # The damage may have been done again since the first bad step. The latest time is the one that counts.
    earlier = [one for one in (*drops, *_damage_done(occurrence, activity, shown, resent)) if one.at <= shown.at]
    return Sighting(max(earlier, key=lambda one: one.at, default=shown), shown, occurrence)


def _damage_done(occurrence: Occurrence, activity: Activity, shown: Moment, resent: bool) -> Iterator[Moment]:
    """Each run of the faulty writer, the input that left a key out, and the first bad step."""
    for run in activity.runs.get(occurrence.writer or "", ()):
        yield _moment(activity, run.saved)
    if occurrence.cause == "invocation" and activity.steps:
        # A key that is sent with every turn was left out of this one. Otherwise it was left out of the first.
        turn = shown.turn if resent else activity.steps[0].turn
        yield from [_moment(activity, n) for n, step in enumerate(activity.steps) if step.turn == turn][:1]
    if occurrence.place != occurrence.failed and (began := _at(activity, occurrence.place)):
        yield began
