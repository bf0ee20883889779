"""Growth as frames. pandas takes most of a second to import, so only what draws a chart imports this."""

import pandas as pd

from forensics.analysis.growth import Growth
from forensics.core.model import Checkpoint


def growth_frame(growth: Growth, line: list[Checkpoint]) -> pd.DataFrame:
    """A row for each field at each checkpoint of the line."""
    places = _places(line)
    changed = {(c.id, key) for before, c in zip([None, *line], line, strict=False) for key in _changed(before, c)}
    rows = [
        (
            p.checkpoint_id,
            *places[p.checkpoint_id],
            p.field,
            p.tokens,
            p.bytes,
            p.inferred,
            (p.checkpoint_id, p.field) in changed,
        )
        for p in growth.points
        if p.checkpoint_id in places
    ]
    columns = ["checkpoint", "step", "after", "field", "tokens", "bytes", "inferred", "changed"]
    return pd.DataFrame(rows, columns=columns)


def _changed(before: Checkpoint | None, after: Checkpoint) -> list[str]:
    old = before.values if before else {}
    return [
        key for key, value in after.values.items() if key not in old or (old[key] is not value and old[key] != value)
    ]


def billed_frame(growth: Growth, line: list[Checkpoint]) -> pd.DataFrame:
    places = _places(line)
    rows = [
        (call.checkpoint_id, places[call.checkpoint_id][0], call.node, call.input_tokens)
        for call in growth.billed
        if call.checkpoint_id in places
    ]
    return pd.DataFrame(rows, columns=["checkpoint", "step", "node", "tokens"])


def _places(line: list[Checkpoint]) -> dict[str, tuple[int, str]]:
    return {c.id: (position if c.step is None else c.step, c.label) for position, c in enumerate(line)}
