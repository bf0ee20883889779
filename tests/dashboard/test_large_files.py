"""The Thread page does not hold a large thread's encoded files, and says the same as if it did."""

import json
import re

import pytest

from forensics import Investigation
from forensics.history import decoder
from tests.screenshots import record, with_text_around

STEP = "thread?thread=t&checkpoint=step:10"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return record(tmp_path_factory.mktemp("screens") / "screens.db", with_text_around)


def downloaded(dashboard, label):
    dashboard.widget("button", label).click()
    state = dashboard.app.run().session_state
    _, _, make = state["download"]
    del state["download"]  # as the browser's answer would
    return json.loads(make())


@pytest.mark.slow
def test_each_tab_says_the_same(start, database, monkeypatch):
    screen = Investigation(database).history("t").checkpoint(10).values["screen"]
    tabs = ["State", "Messages", "Keys&key=raw", f"Origin&find={screen[70_001:70_021]}"]

    def pages():
        dashboard = start(database, at=STEP)
        unfolded = r"[\d,]+ of (140,000|140,022|280,\d+) characters \S+ … \S+"
        return [re.sub(unfolded, r"\1", dashboard.go(f"{STEP}&tab={tab.replace('+', '%2B')}").text()) for tab in tabs]

    whole = pages()
    monkeypatch.setattr(decoder, "KEPT_WHOLE", 0)
    assert pages() == whole
    assert "binary, 140,000 bytes" in whole[0]
    assert "First brought in by" in whole[-1]


def test_a_download_has_the_whole_file(start, database, monkeypatch):
    step = Investigation(database).history("t").checkpoint(10)
    monkeypatch.setattr(decoder, "KEPT_WHOLE", 0)
    dashboard = start(database, at=STEP)
    assert "4,000 of 140,000 characters" in dashboard.text("changes")
    (change,) = (one for one in downloaded(dashboard, "Changes") if one["path"] == ["screen"])
    assert (change["before"], change["after"]) == (step.parent.values["screen"], step.values["screen"])
    assert downloaded(dashboard.go(f"{STEP}&tab=State&key=screen"), "This value") == step.values["screen"]


def test_a_text_whose_file_changed_shows_its_ends_and_no_mark(start, database, monkeypatch):
    log = Investigation(database).history("t").checkpoint(10).values["log"]
    monkeypatch.setattr(decoder, "KEPT_WHOLE", 0)
    shown = start(database, at=STEP).text("changes")
    assert "omitted" not in shown
    assert f"4,000 of {len(log):,} characters" in shown
