"""Threads affected among threads exposed, period by period, with releases marked."""

from datetime import timedelta

import plotly.graph_objects as go

from forensics.watch.releases import Release
from forensics.watch.trend import Trend
from forensics_ui.charts.colours import NEUTRAL
from forensics_ui.charts.labels import label

_FAULT = "#e0524d"
_MOST_RELEASES, _MOST_NAMED = 40, 6


def trend_figure(trend: Trend, chosen: Release | None) -> go.Figure:
    """The release that is being judged has a solid line."""
    figure = go.Figure()
    starts = [period.start for period in trend.periods]
    counts = [[period.affected, period.exposed] for period in trend.periods]
    bars = (
        ("affected", _FAULT, [a for a, _ in counts]),
        ("exposed, not affected", NEUTRAL, [e - a for a, e in counts]),
    )
    for name, colour, heights in bars:
        figure.add_bar(
            x=starts,
            y=heights,
            customdata=counts,
            name=name,
            offset=0,
            width=trend.period_seconds * 950,  # in milliseconds, less a gap
            marker={"color": colour, "opacity": 1 if colour == _FAULT else 0.45},
            hovertemplate="%{customdata[0]:,} of %{customdata[1]:,} affected, from %{x|%b %d %H:%M}<extra></extra>",
        )
    marked = list(dict.fromkeys([*trend.releases[-_MOST_RELEASES:], *filter(None, [trend.began_with, chosen])]))
    for release in marked:
        line = {
            "color": NEUTRAL,
            "width": 2 if release == chosen else 1,
            "dash": "solid" if release == chosen else "dot",
        }
        figure.add_shape(type="line", x0=release.at, x1=release.at, y0=0, y1=1, yref="paper", line=line)
        if len(marked) <= _MOST_NAMED or release in (chosen, trend.began_with):
            text = label(release.value or "release", 16)
            figure.add_annotation(x=release.at, y=1, yref="paper", yanchor="bottom", text=text, showarrow=False)
    highest = max((exposed for _, exposed in counts), default=0)
    span = [starts[0], starts[-1] + timedelta(seconds=trend.period_seconds)] if starts else None
    figure.update_layout(
        height=250,
        barmode="stack",
        margin={"l": 0, "r": 0, "t": 24, "b": 0},
        xaxis={"type": "date", "range": span},
        yaxis={"title": "threads", "rangemode": "tozero", "dtick": 1 if highest < 7 else None},
        legend={"orientation": "h", "y": -0.34, "yanchor": "top", "traceorder": "normal"},
    )
    return figure
