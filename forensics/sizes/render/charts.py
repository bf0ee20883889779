"""The geometry of the HTML page's line chart. The template draws it, so that every name is escaped there."""

import math
from dataclasses import dataclass

from forensics.sizes.thread_sizes import Trace

_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 880, 24, 280


@dataclass(frozen=True, slots=True)
class Lines:
    series: dict[str, str]  # each field's SVG points
    billed: list[tuple[float, float, int]]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, int]]
    left: int = _LEFT
    right: int = _RIGHT
    bottom: int = _BOTTOM


def growth_lines(trace: Trace) -> Lines | None:
    if len(trace.positions) < 2 or not trace.tokens:
        return None
    last = max([trace.positions[-1], *dict(trace.billed)])
    levels = _ticks(max(1, *map(max, trace.tokens.values()), *(tokens for _, tokens in trace.billed)))

    def x(position: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * position / last, 1)

    def y(tokens: int) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * tokens / levels[-1], 1)

    return Lines(
        {
            name: " ".join(f"{x(position)},{y(n)}" for position, n in zip(trace.positions, series, strict=True))
            for name, series in trace.tokens.items()
        },
        [(x(position), y(tokens), tokens) for position, tokens in trace.billed],
        [(x(position), position) for position in _ticks(last) if position <= last],
        [(y(level), level) for level in levels],
    )


def _ticks(most: int) -> list[int]:
    """Return round figures from zero to `most`, or just past it."""
    unit = 10 ** max(len(str(most)) - 2, 0)
    step = next(unit * n for n in (1, 2, 5, 10, 20) if most <= 6 * unit * n)
    return [step * n for n in range(math.ceil(most / step) + 1)]
