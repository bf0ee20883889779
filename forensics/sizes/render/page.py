"""The review as one HTML file, with no script and nothing to fetch."""

from importlib.resources import files

from forensics.core.text import safe
from forensics.core.times import show_time
from forensics.core.wording import count, size
from forensics.sizes.compare import Comparison, Result, review_in
from forensics.sizes.render import charts, tables
from forensics.sizes.render.summary import summarise
from forensics.sizes.saved import embedded


def render_html(result: Result) -> str:
    """Render the result as one page. A comparison is followed by the whole review of its later side."""
    from jinja2 import Environment, StrictUndefined  # slow to load, and the other formats do not need it

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(size=size, count=count, percent=tables.percent, number=tables.number, time=show_time)
    template = environment.from_string(files("forensics.sizes.render").joinpath("review.html.j2").read_text("utf-8"))
    subject = result.after if isinstance(result, Comparison) else result
    review = review_in(result)
    sides = (result.before, subject) if isinstance(result, Comparison) else (subject,)
    page = template.render(
        tables=tables,
        summarise=summarise,
        result=result,
        label=subject.label,
        review=review,
        saved=embedded(review) if review else None,
        skipped=[pair for side in sides for pair in side.skipped.items()],
        growth=charts.growth_lines(review.trace) if review and review.trace else None,
    )
    return safe(page)
