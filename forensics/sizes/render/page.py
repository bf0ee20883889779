"""The review as one HTML file, with no script and nothing to fetch."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from forensics.core.times import show_time
from forensics.core.wording import count, size
from forensics.sizes.compare import Comparison
from forensics.sizes.disk import DiskUsage
from forensics.sizes.render import charts, tables
from forensics.sizes.review import Review


def render_html(result: Review | Comparison | DiskUsage) -> str:
    """A comparison is followed by the whole review of its later side."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(size=size, count=count, percent=tables.percent, number=tables.number, time=show_time)
    template = environment.from_string(files("forensics.sizes.render").joinpath("review.html.j2").read_text("utf-8"))
    comparison = result if isinstance(result, Comparison) else None
    subject = result.after if isinstance(result, Comparison) else result
    review = subject if isinstance(subject, Review) else None
    usage = DiskUsage.from_review(subject) if isinstance(subject, Review) else subject
    sides = (comparison.before, subject) if comparison else (subject,)
    return template.render(
        tables=tables,
        label=subject.label,
        headline=tables.headline(result),
        notices=tables.notices_of(result),
        skipped=[pair for side in sides for pair in side.skipped.items()],
        comparison=comparison,
        change_bars=charts.change_bars(comparison) if comparison else [],
        review=review,
        usage=usage,
        share_bars=charts.share_bars(usage),
        growth=charts.growth_lines(review.trace) if review and review.trace else None,
    )
