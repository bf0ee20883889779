"""Leaving out the insides of encoded files saves memory, and never changes an answer."""

import base64
import json
import random

import pytest
from click.testing import CliRunner

from forensics import Investigation
from forensics.cli import commands
from forensics.core.omissions import full_length, omitted_from
from forensics.core.paths import leaves
from forensics.history import decoder
from forensics.output.records import record as record_of
from forensics.scan import worker
from tests.screenshots import SECRET, record, with_text_around


def growing(state, data):
    return {"film": state.get("film", "") + base64.b64encode(data).decode()}


def as_hex(state, data):
    return {"dump": data.hex()}


@pytest.fixture
def abridge(tmp_path, monkeypatch):
    """Call it to shorten every file from then on, and to start with an empty index."""

    def begin():
        monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
        monkeypatch.setattr(decoder, "KEPT_WHOLE", 0)

    return begin


def test_no_finding_changes(tmp_path, abridge, monkeypatch):
    path = record(tmp_path / "a.db", lambda *given: with_text_around(*given) | growing(*given), turns=9)
    whole = Investigation(path).check().findings
    abridge()
    assert Investigation(path).check().findings == whole
    assert {finding.check for finding in whole} >= {"secret", "oversized-value", "unbounded-growth"}
    short = Investigation(path, reveal=True).history("t", abridge=True).latest.values
    assert len(Investigation(path).history("t").latest.values["film"]) == 1_260_000
    assert len(short["film"]) < 30_000
    assert (full_length(short["film"]), full_length(short["raw"])) == (1_260_000, 140_000)


def test_no_output_changes(tmp_path, abridge):
    path = record(tmp_path / "a.db", with_text_around)
    asked = [
        ["history"],
        ["history", "--values"],
        ["diff", "--to", "step:4"],
        ["diff", "--from", "step:1", "--to", "step:10"],
        ["keys", "--key", "raw"],
        ["transcript"],
    ]

    def outputs():
        lines = [[name, str(path), "t", *more, "--format", form] for name, *more in asked for form in ("text", "json")]
        return [CliRunner().invoke(commands, one, catch_exceptions=False).stdout for one in lines]

    whole = outputs()
    abridge()
    assert [ours == theirs != "" for ours, theirs in zip(outputs(), whole, strict=True)] == [True] * len(whole)
    assert SECRET not in "".join(whole)


def test_a_diff_holds_its_two_checkpoints_whole_and_no_other(tmp_path, abridge):
    abridge()
    found = Investigation(record(tmp_path / "a.db")).diff("t", from_id="step:7", to_id="step:10")
    assert omitted_from([found.before.contents(), found.after.contents()]) == set()
    assert [len(end.values["screen"]) for end in (found.before, found.after)] == [140_000, 140_000]
    assert len(found.before.lineage()[2].values["screen"]) < 30_000


def test_a_file_that_was_kept_whole_stays_whole(monkeypatch):
    monkeypatch.setattr(decoder, "KEPT_WHOLE", 200_000)
    first, second = (base64.b64encode(random.Random(seed).randbytes(105_000)).decode() for seed in (1, 2))
    read = decoder.Decoder(abridge=True)
    before = read.blob("json", json.dumps({"logo": first}).encode())
    after = read.blob("json", json.dumps({"logo": first, "screen": second}).encode())
    assert after["logo"] is before["logo"] == first
    assert len(after["screen"]) < 30_000


@pytest.mark.parametrize(("table", "reads_again"), [("messages", 0), ("threads", 1)])
def test_a_query_reads_a_thread_whole_only_if_a_cell_holds_a_file(tmp_path, abridge, monkeypatch, table, reads_again):
    path, again, load = record(tmp_path / "a.db"), [], worker.load_history
    whole = Investigation(path).query(f"SELECT * FROM {table}").to_csv()
    abridge()
    monkeypatch.setattr(worker, "load_history", lambda *given: again.append(given) or load(*given))
    assert Investigation(path).query(f"SELECT * FROM {table}").to_csv() == whole
    assert len(again) == reads_again


def figures(review):
    plain = json.loads(json.dumps([review.fields, review.advice], default=record_of))
    return {path: float(leaf) for path, leaf in leaves(plain) if isinstance(leaf, int | float)}


@pytest.mark.parametrize(("more", "reads_again"), [(lambda *_: {}, 0), (growing, 1), (as_hex, 0)])
def test_the_size_review_reads_a_thread_whole_only_if_it_must(tmp_path, abridge, monkeypatch, more, reads_again):
    path, again, load = record(tmp_path / "a.db", more), [], worker.load_history
    whole = Investigation(path).review()
    abridge()
    monkeypatch.setattr(worker, "load_history", lambda *given: again.append(given) or load(*given))
    short = Investigation(path).review()
    assert len(again) == reads_again
    assert figures(short) == pytest.approx(figures(whole), rel=1e-3)  # a shorter text has a shorter header
