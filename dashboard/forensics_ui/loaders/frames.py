"""Growth as frames. pandas takes most of a second to import, so only what draws a chart imports this."""

import pandas as pd

from forensics.analysis.growth import Growth
from forensics.core.model import Checkpoint


def growth_frame(growth: Growth, line: list[Checkpoint]) -> pd.DataFrame:
    """A row for each field at each checkpoint of the line."""
    places = _places(line)
    rows = [
        (point.checkpoint_id, *places[point.checkpoint_id], point.field, point.tokens, point.bytes, point.inferred)
        for point in growth.points
        if point.checkpoint_id in places
    ]
    return pd.DataFrame(rows, columns=["checkpoint", "step", "after", "field", "tokens", "bytes", "inferred"])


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
