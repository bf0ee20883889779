"""The index saves work, and never changes an answer."""

import operator
import os
import re
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from forensics import Contract, Investigation, Settings
from forensics import scan as scanning
from forensics.cli import commands
from forensics.core.errors import CancelledError
from forensics.diagnosis import profile as profile_module
from forensics.scan import batches, executors, results, scan
from forensics.scan.findings import Observe
from forensics.scan.index import cache_folder
from forensics.sources import open_source
from tests.databases import AES_KEY, execute, sample_copy, saver_at, unpack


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
    monkeypatch.setattr(batches, "run", None)
    second = scanned(path)
    assert (first.reused, second.reused) == (0, 41)
    assert first.results == second.results


def test_a_scan_for_a_graph_serves_one_without_and_not_the_other_way_round(path):
    def reused(for_graph):
        return scan(open_source(path), Observe(Settings(), for_graph=for_graph)).reused

    assert [reused(False), reused(False), reused(True), reused(False)] == [0, 41, 0, 41]
    execute(path, "DELETE FROM writes WHERE thread_id = 'ticket-1045' AND channel = '__error__'")
    assert [reused(False), reused(True), reused(True)] == [40, 40, 41]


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


def test_one_read_serves_the_answers_that_are_wanted_next(path, tmp_path, monkeypatch):
    alone = Investigation(path)
    trend, fields = alone.timeline().trend(alone.check().findings[0]), alone.review().fields
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    checked = Investigation(path).check(also=["timeline", "review"])
    monkeypatch.setattr(batches, "run", None)
    assert Investigation(path).timeline(checked).trend(checked.findings[0]) == trend
    assert Investigation(path).review().fields == fields


def test_changed_settings_are_noticed(path):
    scanned(path)
    execute(path, "DELETE FROM checkpoints WHERE thread_id = 'ticket-1026'")
    assert scanned(path, Settings(growth_turns=3)).reused == 0
    (index,) = cache_folder().iterdir()
    assert not execute(index, "SELECT 1 FROM threads WHERE thread_id = 'ticket-1026'")


def test_an_interrupted_scan_keeps_what_it_did(path, monkeypatch):
    def stop(done, total):
        raise KeyboardInterrupt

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
    monkeypatch.setattr(batches, "_SMALLEST", 2)
    alone = scanned(path, workers=1)
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    assert scanned(path, workers=2) == alone


@pytest.mark.slow
def test_a_caller_on_another_thread_gets_the_same_results_from_processes(path, tmp_path, monkeypatch):
    alone = scanned(path, workers=1)
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    with ThreadPoolExecutor(1) as background:
        assert background.submit(scanned, path, workers=2).result() == alone


@pytest.mark.slow
def test_any_job_can_be_mapped_and_cancelled():
    cancel = threading.Event()
    done = executors.map_batches(operator.add, 100, range(50), workers=2, here=lambda n: iter([-n]), cancel=cancel)
    assert next(done) == 0  # this thread took the first
    cancel.set()
    with pytest.raises(CancelledError):
        list(done)


def test_results_that_stay_encoded_give_the_same_findings(path, monkeypatch):
    decoded = Investigation(path).check()
    monkeypatch.setattr(results, "_MOST_DECODED", 3)
    encoded = Investigation(path).check()
    assert encoded.findings == decoded.findings
    assert encoded.healthy_peers("ticket-1030") == decoded.healthy_peers("ticket-1030")


def test_judging_alike_threads_together_changes_no_result(path, tmp_path, monkeypatch):
    def judged():
        result = Investigation(path).check(contract=Contract.requiring(["tenant_id"]))
        groups = [{**vars(peers), "threads": sorted(peers.threads.thread_ids)} for peers in result._population.groups]
        return result, groups, len({profile.glance.likeness for profile in result._population.profiles.values()})

    together, groups, kinds = judged()
    assert 1 < kinds < together.threads
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(profile_module, "_likeness", lambda profile: 0)
    assert judged() == (together, groups, 1)


def test_a_damaged_entry_of_the_index_is_worked_out_again(path):
    first = scanned(path)
    (index,) = cache_folder().iterdir()
    execute(index, "UPDATE threads SET data = substr(data, 2) WHERE thread_id = 'ticket-1042'")
    again = scanned(path)
    assert (again.reused, again.results) == (len(first.results) - 1, first.results)


def test_a_long_scan_shows_failed_threads_first_and_says_that_it_goes_on(path, tmp_path, monkeypatch):
    whole = CliRunner().invoke(commands, ["check", str(path)])
    monkeypatch.setenv("FORENSICS_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(scanning, "_LONG_SECONDS", 0)
    monkeypatch.setattr(scanning, "_URGENT", 20)
    early = CliRunner().invoke(commands, ["check", str(path)])
    assert early.stdout == whole.stdout
    assert early.stderr.startswith("First findings, from 10 threads. The scan goes on")
    assert "error missing-key/schema in ticket-1050" in early.stderr  # among the last by id


@pytest.mark.slow
@pytest.mark.parametrize("forked", [False, True])
def test_workers_end_with_a_parent_that_is_killed(forked):
    script = f"""if True:
        import time
        from forensics.scan.executors import processes
        with processes(2, forked={forked}) as pool:
            print(*pool.map(abs, [1, 2]), flush=True)
            pool.submit(time.sleep, 100).result()"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline() == b"1 2\n"
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # the workers share this pipe, so it ends when they have


OWN_CHECK = """
import forensics

@forensics.check()
def nothing(thread):
    '''Finds nothing.'''
    return []
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(("own_checks", "starts_afresh"), [("[]", "False"), ('["own.py"]', "True")])
def test_the_command_forks_its_workers_unless_it_ran_a_team_s_code(path, tmp_path, own_checks, starts_afresh):
    (tmp_path / "own.py").write_text(OWN_CHECK)
    (tmp_path / "s.toml").write_text(f"version = 1\nchecks = {own_checks}")
    script = """if True:
        import atexit, sys
        from forensics.cli import main
        atexit.register(lambda: print("loky" in sys.modules))
        main()"""
    command = [sys.executable, "-c", script, "check", path, "--workers=2", "--settings=s.toml", "--format=concise"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert said[-2:] == ["4 errors, 2 warnings in 41 threads.", starts_afresh]


def test_the_locks_of_an_agent_in_the_same_process_are_left_alone(path):
    with saver_at(path) as saver:
        saver.delete_thread("ticket-1030")
        assert Investigation(path).check().threads == len(Investigation(path).threads()) == 40
        # Without the agent's lock, the next process to close the database would delete the log.
        script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM writes'); c.close()"
        subprocess.run([sys.executable, "-c", script, path], check=True)
        assert path.with_name(f"{path.name}-wal").exists()


def test_a_filter_that_matches_nothing_gives_the_range_of_the_source(path):
    said = CliRunner().invoke(commands, ["threads", str(path), "--since", "2031-01-01"]).stdout
    assert re.match(r"No thread matches. desk.sqlite has \d+ threads, last updated from 2026-03-09 .* UTC", said)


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
