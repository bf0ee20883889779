"""The index saves work, and never changes an answer."""

import os
import stat

import pytest

from forensics import Investigation, Settings
from forensics import scan as scanning
from forensics.scan import scan
from forensics.scan.findings import Observe
from forensics.scan.index import cache_folder
from forensics.sources import open_source
from tests.databases import AES_KEY, execute, sample_copy, unpack


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def path(tmp_path):
    path = sample_copy(tmp_path)
    os.utime(path, (1, 1))  # a file that was written a moment ago is never trusted to be unchanged
    return path


def scanned(path, settings=None, **options):
    return scan(open_source(path), Observe(settings or Settings()), **options)


def test_a_second_scan_reads_no_thread_and_gives_the_same(path, monkeypatch):
    first = scanned(path)
    monkeypatch.setattr(scanning, "_run", None)
    second = scanned(path)
    assert (first.reused, second.reused) == (0, 41)
    assert first.results == second.results


def test_new_changed_and_deleted_rows_are_noticed(path):
    scanned(path)
    execute(path, "UPDATE checkpoints SET thread_id = 'renamed' WHERE thread_id = 'ticket-1026'")
    execute(path, "DELETE FROM writes WHERE thread_id = 'ticket-1045' AND channel = '__error__'")
    same_length = "CAST(replace(CAST(value AS TEXT), 'tenant_id', 'tenant_no') AS BLOB)"
    execute(path, f"UPDATE writes SET value = {same_length} WHERE thread_id = 'ticket-1038' AND channel = '__error__'")
    after = scanned(path)
    assert after.reused == 38
    assert {"renamed", "ticket-1026"} & after.results.keys() == {"renamed"}
    assert after.results["ticket-1045"].failures == ()
    assert after.results["ticket-1038"].failures[0].wanted == ("tenant_no",)


def test_changed_settings_are_noticed(path):
    scanned(path)
    assert scanned(path, Settings(growth_turns=3)).reused == 0


def test_an_interrupted_scan_keeps_what_it_did(path, monkeypatch):
    def stop(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(scanning, "_BATCH", 10)
    with pytest.raises(KeyboardInterrupt):
        scanned(path, progress=stop)
    resumed = scanned(path)
    assert (resumed.reused, len(resumed.results)) == (10, 41)


def test_the_index_is_private_and_can_be_damaged_or_unwritable(path, monkeypatch):
    results = scanned(path).results
    (index,) = cache_folder().iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (index.parent, index)] == [0o700, 0o600]
    index.write_bytes(b"junk" * 999)
    assert scanned(path).results == results
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(index / "not-a-folder"))
    assert scanned(path).results == results


def test_nothing_from_an_encrypted_source_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY)
    assert scanned(unpack("py-1.3.6-encrypted", tmp_path)).results
    assert not cache_folder().exists()


def test_processes_give_the_same_results(path, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_BATCH", 5)
    alone = scanned(path, workers=1)
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    assert scanned(path, workers=2) == alone


def test_chosen_threads_are_still_judged_against_the_others(path):
    (finding,) = Investigation(path).check(threads=["ticket-1038"]).findings
    assert (finding.cause, finding.threads) == ("invocation", ("ticket-1038",))
    assert "38 other threads" in finding.summary


def test_since_leaves_out_older_threads(path):
    assert [f.threads for f in Investigation(path).check(since="2026-03-12").findings] == [
        ("ticket-1050",),
        ("ticket-1057",),
    ]


def test_threads_are_found_by_key_and_by_text(path):
    def found(**filters):
        return sorted(thread.thread_id for thread in Investigation(path).threads(**filters))

    assert found(key="customer_tier") == [f"ticket-{n}" for n in (1042, 1045, 1050, 1054, 1056, 1059, 1061)]
    assert found(text="b-2230", status="failed") == ["ticket-1038"]
    assert found(text="no such words") == []
