"""For one finding: each time that a thread could have shown it, and each time that one did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from forensics.core.model import START
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import CHECK_FAILED, Finding, Occurrence, Place, finding_id
from forensics.diagnosis.population import Population
from forensics.watch.activity import Activity, Result, Run

# Most agents have nodes of these names, so running one says nothing about which agent it was.
_COMMON_NODES = {"tools", "model", "agent"}


class Moment(NamedTuple):
    at: datetime
    labels: Mapping[str, str]
    turn: int


class Visit(NamedTuple):
    """A run of the code at fault."""

    moment: Moment
    name: str
    result: Result
    keys: tuple[str, ...]


class Sighting(NamedTuple):
    began: Moment  # when the damage was done
    shown: Moment  # when it made something fail; else the same as `began`
    occurrence: Occurrence


@dataclass
class ThreadExposure:
    visits: list[Visit] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    related: list[Sighting] = field(default_factory=list)  # of the same fault, under another finding's id
    drops: list[Moment] = field(default_factory=list)  # each time that the graph dropped the finding's key


@dataclass(frozen=True)
class Exposure:
    nodes: tuple[str, ...]  # the code at fault; empty when it is the graph as a whole
    threads: dict[str, ThreadExposure]
    unchecked: int = 0  # threads left out, because the check could not run on them

    def ran_all(self, visits: list[Visit]) -> bool:
        return bool(visits) and {visit.name for visit in visits}.issuperset(self.nodes)


def exposure_of(finding: Finding, check: Check, population: Population, activities: Mapping[str, Activity]) -> Exposure:
    nodes = _code_at_fault(finding, population, activities)
    chosen = population.profiles.keys() & activities.keys()
    if _COMMON_NODES.issuperset(nodes):
        graphs = {id(peers): peers for peers in (population.peers(population.profiles[t]) for t in finding.threads)}
        chosen &= {thread for peers in graphs.values() for thread in peers.threads.thread_ids}
    resent = any(finding.key in activities[thread].resent for thread in chosen)
    threads, unchecked = {}, 0
    for thread in sorted(chosen):
        if population.settings.ignores(finding.check, finding.key, finding.node, thread):
            continue  # its faults are hidden, so it must not count as healthy
        activity, profile = activities[thread], population.profiles[thread]
        raised = (o.cause == CHECK_FAILED and o.check == check.name for o in population.found.get(thread, ()))
        if finding.cause != CHECK_FAILED and (any(raised) or not check.needs.isdisjoint(profile.lacks)):
            unchecked += 1
            continue
        found = ThreadExposure(list(_visits(activity, nodes)))
        if activity.checkpoints != profile.checkpoints and profile.latest.at:  # it has gone on since it was checked
            found.visits = [visit for visit in found.visits if visit.moment.at <= profile.latest.at]
        if finding.check == "missing-key":
            keys = {finding.key, *finding.occurrences[0].related}
            drops = (_at(activity, drop.place) for drop in profile.dropped if drop.key in keys and not drop.path)
            found.drops = list(filter(None, drops))
        for occurrence in population.found.get(thread, ()):
            is_own = occurrence.check == finding.check and finding_id(occurrence) == finding.id
            if is_own or _is_related(occurrence, finding):
                if sighting := _sighting(occurrence, activity, found.drops, resent):
                    (found.sightings if is_own else found.related).append(sighting)
        if found.visits or found.sightings or found.related:
            threads[thread] = found
    return Exposure(nodes, threads, unchecked)


def moment(activity: Activity, position: int) -> Moment:
    step = activity.steps[position]
    return Moment(step.at, activity.labels[step.labels], step.turn)


def _is_related(occurrence: Occurrence, finding: Finding) -> bool:
    """A release that only hides an error, or words it otherwise, gives the same fault a new id."""
    if occurrence.check != finding.check or (occurrence.severity == "note" and finding.severity != "note"):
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


def _visits(activity: Activity, nodes: tuple[str, ...]) -> Iterator[Visit]:
    for name in nodes or activity.runs:
        for run in activity.runs.get(name, ()):
            yield Visit(moment(activity, run.saved), name, run.result, activity.keys[run.keys])


def _position(activity: Activity, place: Place | None) -> int | None:
    return next((n for n, step in enumerate(activity.steps) if place and step.at == place.at), None)


def _at(activity: Activity, place: Place | None) -> Moment | None:
    position = _position(activity, place)
    if position is not None:
        return moment(activity, position)
    return Moment(place.at, {}, place.turn) if place and place.at else None  # on a branch that was given up


def _sighting(occurrence: Occurrence, activity: Activity, drops: list[Moment], resent: bool) -> Sighting | None:
    shown = _at(activity, occurrence.failed or occurrence.place)
    if shown is None:
        return None
    if occurrence.failed is None:
        return Sighting(shown, shown, occurrence)
    start = _position(activity, occurrence.failed)
    if failed := next((run for runs in activity.runs.values() for run in runs if run.start == start), None):
        shown = moment(activity, failed.saved)

    # The damage may have been done again since the first bad step. The latest time is the one that counts.
    began = _at(activity, occurrence.place)
    again = [*drops]
    written: list[Run] = activity.runs.get(occurrence.writer or "", [])
    again += [moment(activity, run.saved) for run in written]
    if occurrence.cause == "invocation":
        # A key that is sent with every turn was left out in this one. Otherwise it was left out of the first.
        turn = shown.turn if resent else activity.steps[0].turn if activity.steps else 0
        again += [moment(activity, n) for n, step in enumerate(activity.steps) if step.turn == turn][:1]
    if began and occurrence.place != occurrence.failed:
        again.append(began)
    earlier = [one for one in again if one.at <= shown.at]
    return Sighting(max(earlier, key=lambda one: one.at, default=shown), shown, occurrence)
