"""Times as people type them, and those that could mean two things."""

import random
from contextlib import suppress
from datetime import UTC, date, datetime

import pytest

from forensics import ForensicsError, Investigation
from forensics.bundled import SAMPLE_DATABASE
from forensics.core.times import read_span

NOW = datetime(2026, 3, 12, 10, 0, tzinfo=UTC)
MOMENTS = {
    "2026-03-12 10:00": ["now"],
    "2026-03-10 10:00": ["2d", "2 days", "2 days ago", "-48h", "2D", "1 day, 24 hours"],
    "2026-03-12 08:30": ["1h30m", "90min", "1.5h", "90 minutes", "5400s", "90m", "1H30M"],
    "2025-12-12 10:00": ["3mo", "3 months ago"],
    "2025-03-12 10:00": ["1y"],
    "2026-03-11 09:30": [
        *("2026-03-11T09:30", "2026-03-11T09:30:00.000Z", "20260311T0930", "2026-03-11 09:30:00,000"),
        *("2026-03-11 09:30:00 UTC", "2026-03-11T11:30+02:00", "2026-03-11 04:30 -0500", "2026/03/11 09:30"),
        *("March 11, 2026 9:30 AM", "Wed, 11 Mar 2026 09:30:00 GMT", "Wed Mar 11 09:30:00 UTC 2026"),
        *("yesterday 09:30", "1773221400", "1773221400000", "@1773221400.0", " “2026–03–11\xa009:30” "),
        *("202603110930", "2026-03-11 09:30 (UTC)", "Wed Mar 11 10:30:00 2026 +0100"),
    ],
    "2026-03-11 09:00": ["2026-03-11T09", "yesterday 9am"],
}
SPANS = {
    ("2026-03-11 00:00", "2026-03-11 23:59"): [
        *("2026-03-11", "2026/03/11", "2026.03.11", "11 Mar 2026", "yesterday", "20260311", "2026-3-11"),
        *("2026-03-11Z", "2026-03-11 UTC", "11-Mar-2026"),
    ],
    ("2026-03-12 00:00", "2026-03-12 23:59"): ["today", "Today"],
    ("2026-03-10 22:00", "2026-03-11 21:59"): ["2026-03-11+02:00", "2026-03-11 +0200"],
    ("2026-02-01 00:00", "2026-02-28 23:59"): ["2026-02", "Feb 2026"],
}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(("text", "moment"), [(text, moment) for moment in MOMENTS for text in MOMENTS[moment]])
def test_a_moment(text, moment):
    assert read_span(text, NOW) == (utc(moment), utc(moment))


@pytest.mark.parametrize(("text", "span"), [(text, span) for span in SPANS for text in SPANS[span]])
def test_a_whole_day_or_month(text, span):
    assert read_span(text, NOW) == (utc(span[0]), utc(f"{span[1]}:59.999999"))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("3M", "minutes or months"),
        ("03/11/2026", "the day or the month first"),
        ("11.03.2026 09:30", "the day or the month first"),
        ("09:30 3/11/2026", "the day or the month first"),
        ("09:30 3.11.2026", "the day or the month first"),
        ("26-03-11", "the day or the month first"),
        ("2026-03-11 09.30", "needs a colon"),
        ("11 Mar 2026 9.30 pm", "needs a colon"),
        ("2026-03-11 11:30 UTC+2", "an offset alone"),
        ("11 March", "which day"),
        ("14:30", "which day"),
        ("monday", "which day"),
        ("2026-03-11-05:00", "a time or a zone"),
        ("2026-03-11 09:30 IST", "as its offset"),
        ("30", "no unit"),
        ("2026-02-30", "not a time"),
        ("2026-13-03", "not a time"),
        ("soon", "not a time"),
        ("99999999999d", "not a time"),
    ],
)
def test_what_could_mean_two_things_is_refused_with_the_reason(text, why):
    with pytest.raises(ForensicsError, match=why):
        read_span(text, NOW)


def test_any_text_gives_a_span_or_a_refusal():
    rng, seeds = random.Random(1), [text for texts in (*MOMENTS.values(), *SPANS.values()) for text in texts]
    for _ in range(1500):
        text = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 1)] = rng.choice(["", *"0919:-+/. TZMh"])
        with suppress(ForensicsError):
            first, last = read_span("".join(text), NOW)
            assert first <= last, "".join(text)


def test_until_a_day_includes_that_day():
    investigation = Investigation(SAMPLE_DATABASE)
    every = investigation.threads()
    day: date = every[0].updated_at.date()
    assert investigation.threads(until=day) == investigation.threads(until=str(day)) == every
    assert every[0] not in investigation.threads(until=f"{day}T00:00")
