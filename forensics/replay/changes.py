"""What differs between the old code and the new, from their fingerprints alone."""

from collections.abc import Set
from functools import cached_property

from forensics.core.model import START
from forensics.runner.child.protocol import Manifest, Statement, Unit


class Changes:
    """Without old code nothing is known to have changed, and nothing to be unchanged."""

    def __init__(self, old: Manifest | None, new: Manifest) -> None:
        self.old, self.new = old, new
        self.units = {unit.id: unit for unit in new.units}
        self.was = _counterparts(old, new) if old else {}  # the old unit that each new one took the place of
        self.old_names = {unit.name: self.was[unit.id].name for unit in new.units if unit.id in self.was}
        self.changed = {u.id for u in new.units if old and (u.id not in self.was or self.was[u.id].body != u.body)}
        pairs = [(self.was[unit.id], unit) for unit in new.units if unit.id in self.was]
        self.rewired = {unit.id for was, unit in pairs if was.routers != unit.routers}
        self.moved = {
            unit.id
            for was, unit in pairs
            if sorted(was.edges) != sorted(self.old_names.get(edge, edge) for edge in unit.edges)
            or (was.triggers != unit.triggers and was.name == unit.name)
        }
        self.described = {
            unit.name for was, unit in pairs if was.shown != unit.shown
        }  # tools that models see otherwise
        kept = {unit.id for unit in self.was.values()}
        self.removed = [unit for unit in (old.units if old else ()) if unit.id not in kept]
        self.new_keys, self.removed_keys = set[str](), set[str]()
        self.reducers, self.defaults = set[str](), set[str]()
        for path, keys in new.keys.items():
            before = old.keys.get(path, keys) if old else keys
            self.new_keys |= keys.keys() - before.keys()
            self.removed_keys |= before.keys() - keys.keys()
            self.reducers |= {key for key in keys.keys() & before.keys() if keys[key].reducer != before[key].reducer}
            self.defaults |= {key for key in keys.keys() & before.keys() if keys[key].default != before[key].default}

    @property
    def is_same_code(self) -> bool:
        return self.old is not None and not (
            self.changed or self.rewired or self.moved or self.removed or self.described
        )

    @cached_property
    def statements(self) -> dict[str, list[Statement]]:
        """The new statements of each changed unit. One whose constants or schema changed may have none."""
        anywhere = {one.mark for unit in (self.old.units if self.old else ()) for one in unit.statements}
        found = {}
        for unit in (self.units[name] for name in self.changed | self.rewired):
            known = {one.mark for one in self.was[unit.id].statements} if unit.id in self.was else anywhere
            found[unit.id] = [one for one in unit.statements if one.mark not in known]
        return found

    @cached_property
    def lines(self) -> list[tuple[str, int]]:
        every = (one for statements in self.statements.values() for one in statements)
        return sorted({(one.file, line) for one in every for line in range(one.line, one.last_line + 1)})

    def unrun(self, unit: str, ran: Set[tuple[str, int]]) -> list[Statement]:
        """Its new statements that did not run."""
        statements = self.statements.get(unit, ())
        return [s for s in statements if ran.isdisjoint((s.file, line) for line in range(s.line, s.last_line + 1))]

    def new_literals(self, names: Set[str]) -> set[str]:
        """The constants, as reprs, that are spelt out in these nodes and tools now, and were not before."""
        units = [unit for unit in self.new.units if unit.name in names]
        old = {literal for unit in units if unit.id in self.was for literal in self.was[unit.id].literals}
        return {literal for unit in units for literal in unit.literals} - old

    def is_new_fixed_entry(self, unit: str | None, key: str, value: object) -> bool:
        """Whether the unit's code now spells out this entry of a dict, and did not before."""
        entry, now, was = f"{key}={value!r}", self.units.get(unit or ""), self.was.get(unit or "")
        return now is not None and entry in now.fixed_entries and not (was and entry in was.fixed_entries)

    def is_new(self, node: str) -> bool:
        return self.old is not None and node != START and node not in self.old_names

    def handles_replies_otherwise(self, unit: str | None) -> bool:
        was = self.was.get(unit or "")
        return was is None or was.reply_handling != self.units[str(unit)].reply_handling


def _counterparts(old: Manifest, new: Manifest) -> dict[str, Unit]:
    found: dict[str, Unit] = {}
    old_paths = {"": ""}
    for path in sorted({unit.path for unit in new.units}, key=len):
        above, _, node = path.rpartition("|")
        host = next((found[u.id] for u in new.units if (u.path, u.name) == (above, node) and u.id in found), None)
        old_paths[path] = "|".join(filter(None, [old_paths.get(above, above), host.name if host else node]))
        ours = [unit for unit in new.units if unit.path == path]
        theirs = [unit for unit in old.units if unit.path == old_paths[path]]
        gone = [unit for unit in theirs if unit.kind == "node" and all(unit.name != one.name for one in ours)]
        added = [unit for unit in ours if unit.kind == "node" and all(unit.name != one.name for one in theirs)]
        for unit in ours:
            peers = [one for one in theirs if (one.kind, one.name) == (unit.kind, unit.name)]
            if unit in added:  # renamed, if its code is the same, or if it alone has come and one has gone
                peers = [one for one in gone if one.body == unit.body] or (gone if len(gone) == len(added) == 1 else [])
            # Several subgraphs can share a path, and then they pair up in order.
            same = [one for one in peers if one.id == unit.id and one.body == unit.body]
            same = same or [one for one in peers if one.id == unit.id and len(peers) > 1]
            if peers:
                found[unit.id] = (same or [one for one in peers if one.body == unit.body] or peers)[0]
    return found
