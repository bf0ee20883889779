"""The result of a rollout, and the words for it that the command, the dashboard and the ticket share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from forensics.core.markdown import code, prose
from forensics.core.times import show_time
from forensics.core.wording import count, names
from forensics.watch.releases import Release

Outcome = Literal["fixed", "still-happening", "too-early"]
EntryOutcome = Outcome | Literal["unproven", "never-affected"]  # unproven: it used to fail, and has no traffic since
_MOST_ENTRY_POINTS = 30


@dataclass(frozen=True)
class Counts:
    exposed: int  # threads that ran the code at fault
    affected: int


@dataclass(frozen=True)
class Arrivals:
    """Runs of the code at fault, and how many of them were given the key and did not fail."""

    runs: int
    arrived: int


@dataclass(frozen=True)
class Delivery:
    key: str
    before: Arrivals
    after: Arrivals


@dataclass(frozen=True)
class EntryPoint:
    name: str  # such as "channel=email"
    before: Counts
    after: Counts
    outcome: EntryOutcome
    needed: int
    delivery: Delivery | None


@dataclass(frozen=True)
class Rollout:
    """It holds no state values."""

    finding: str
    title: str
    cause: str
    nodes: tuple[str, ...]  # a thread is exposed if it ran these; if empty, any node of its graph
    release: Release
    through: datetime | None  # the latest step in the source
    outcome: Outcome
    reason: str
    before: Counts
    after: Counts
    needed: int | None  # more exposed threads, all clean, for `fixed`; None when no number of them would do
    delivery: Delivery | None  # for a missing key
    entry_points: tuple[EntryPoint, ...]
    affected: tuple[str, ...]  # the threads with a new occurrence since the release
    inherited: tuple[str, ...]  # the threads that still suffer from damage done before it
    unproven: tuple[str, ...]  # whole sentences
    suggested_by: str | None  # a key that tells the affected threads from the others, or holds `fixed` back

    def to_markdown(self) -> str:
        """The rollout record, for a ticket."""
        header, rows = count_table(self)
        # A bar ends a table's cell even inside a code span.
        cells: list[Sequence[str]] = [[code(name).replace("|", "\\|"), *rest] for name, *rest in rows]
        lines = [
            f"### Rollout of {code(self.title)} ({self.finding}): {self.outcome}",
            "",
            prose(self.reason),
            "",
        ]
        lines += [f"- **{label}:** {prose(text)}" for label, text in facts(self).items()]
        lines += ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))]
        if self.unproven:
            lines += ["", "**Still unproven**", "", *(f"- {prose(line)}" for line in self.unproven)]
        return "\n".join(lines) + "\n"


def _share(counts: Counts) -> str:
    return f"{counts.affected:,} of {counts.exposed:,}"


def _arrived(arrivals: Arrivals) -> str:
    return f"{arrivals.arrived:,} of {count(arrivals.runs, 'run')}"


def facts(rollout: Rollout) -> dict[str, str]:
    """Labelled sentences, with names in backticks."""
    release, delivery, code_at_fault = rollout.release, rollout.delivery, names(rollout.nodes)
    lines = {
        "Cause": rollout.cause,
        "Release": f"`{release}`, first seen {show_time(release.at)} UTC" if release.key else str(release),
        "Counted": f"threads that ran {code_at_fault or 'this graph'}, up to {show_time(rollout.through)} UTC",
    }
    if delivery:
        lines["Arrival"] = (
            f"`{delivery.key}` reached {code_at_fault or 'a node'} in {_arrived(delivery.after)} since the release, "
            f"and in {_arrived(delivery.before)} before it"
        )
    if rollout.affected:
        lines["New since the release"] = names(rollout.affected, 10)
    if rollout.inherited:
        lines["Inherited from before it"] = names(rollout.inherited, 10)
    return lines


def count_table(rollout: Rollout) -> tuple[list[str], list[list[str]]]:
    """The header and rows: all threads, then each entry point, the worst first."""

    def row(name: str, one: Rollout | EntryPoint) -> list[str]:
        arrival = [_arrived(one.delivery.after)] if one.delivery else []
        needs = f"{one.needed:,} more" if one.needed else ""
        return [name, _share(one.before), _share(one.after), *arrival, one.outcome, needs]

    header = ["Entry point", "Affected before", "Affected after", *["Key arrives"] * bool(rollout.delivery)]
    shown, rest = rollout.entry_points[:_MOST_ENTRY_POINTS], rollout.entry_points[_MOST_ENTRY_POINTS:]
    rows = [row("all", rollout), *(row(entry.name, entry) for entry in shown)]
    rows += [[f"and {len(rest):,} more", *[""] * (len(rows[0]) - 1)]] if rest else []
    return [*header, "Outcome", "Needs"], rows
