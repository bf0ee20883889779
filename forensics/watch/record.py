"""A rollout in words: the lines that the command and the dashboard share, and the record for a ticket."""

from collections.abc import Sequence

from forensics.core.markdown import code, prose
from forensics.core.times import show_time
from forensics.core.wording import count, names
from forensics.watch.rollout import Arrivals, Counts, EntryPoint, Rollout

_MOST_ENTRY_POINTS = 30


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


def rollout_record(rollout: Rollout) -> str:
    header, rows = count_table(rollout)
    # A bar ends a table's cell even inside a code span.
    cells: list[Sequence[str]] = [[code(name).replace("|", "\\|"), *rest] for name, *rest in rows]
    lines = [
        f"### Rollout of {code(rollout.title)} ({rollout.finding}): {rollout.outcome}",
        "",
        prose(rollout.reason),
        "",
    ]
    lines += [f"- **{label}:** {prose(text)}" for label, text in facts(rollout).items()]
    lines += ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))]
    if rollout.unproven:
        lines += ["", "**Still unproven**", "", *(f"- {prose(line)}" for line in rollout.unproven)]
    return "\n".join(lines) + "\n"
