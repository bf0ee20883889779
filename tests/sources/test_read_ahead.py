"""Listing or scanning a large SQLite file that is not in the system's cache."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from forensics import Investigation
from forensics.scan import executors
from forensics.sources import sqlite_read_ahead
from tests.databases import execute, sample_copy, saver_at, unpack


@pytest.fixture
def as_if_large_and_cold(monkeypatch):
    def begin():
        monkeypatch.setattr(sqlite_read_ahead, "_FEWEST_CHECKPOINTS", 4)
        monkeypatch.setattr(sqlite_read_ahead, "_RANGES", 4)
        monkeypatch.setattr(sqlite_read_ahead, "_A_WAIT_FOR_THE_DISK", -1)

    return begin


def test_the_ranges_reach_each_thread_once(tmp_path, as_if_large_and_cold):
    as_if_large_and_cold()
    path = sample_copy(tmp_path)
    ranges = sqlite_read_ahead._worth_reading(path)
    within = "SELECT DISTINCT thread_id FROM checkpoints WHERE thread_id >= ? AND thread_id < ?"
    reached = [thread for ends in ranges for thread in execute(path, within, *ends)]
    assert len(ranges) > 2
    assert reached == execute(path, "SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
    with closing(sqlite3.connect(path)) as connection:
        assert b"step" in connection.execute(sqlite_read_ahead._TOUCH_HEADS, ranges[-1]).fetchone()[0]


@pytest.mark.parametrize("release", ["py-1.0.5", "py-0.1"])
def test_the_list_is_the_same_and_no_reader_is_left(tmp_path, as_if_large_and_cold, release):
    path = unpack(release, tmp_path)
    usual, running = Investigation(path).threads(), set(threading.enumerate())
    as_if_large_and_cold()
    assert Investigation(path).threads() == usual
    assert set(threading.enumerate()) <= running
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="The system takes no such requests.")
@pytest.mark.parametrize(("threads", "seconds", "is_loaded"), [(3, 60, True), (2, 60, False), (3, -1, False)])
def test_a_scan_asks_for_the_file_only_if_it_reads_much_of_it(tmp_path, monkeypatch, threads, seconds, is_loaded):
    (path := tmp_path / "runs.db").write_bytes(bytes(2**21 + 1))
    asked = []
    monkeypatch.setattr(os, "posix_fadvise", lambda _file, start, length, _advice: asked.append((start, length)))
    monkeypatch.setattr(sqlite_read_ahead, "_MOST_SECONDS", seconds)
    sqlite_read_ahead.load_for_scan(path, threads)
    assert asked == ([(piece * 2**19, 2**19) for piece in range(5)] if is_loaded else [])


def test_the_locks_of_an_agent_in_the_same_process_are_left_alone(tmp_path, as_if_large_and_cold, monkeypatch):
    as_if_large_and_cold()
    monkeypatch.setattr(executors, "_SMALLEST_BATCH", 2)
    path = sample_copy(tmp_path)
    with saver_at(path) as saver:
        saver.delete_thread("ticket-1030")
        assert "ticket-1030" not in {thread.thread_id for thread in Investigation(path).threads()}
        assert Investigation(path, workers=2).check().threads
        # Without the agent's lock, the next process to close the database would delete the log.
        script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM writes'); c.close()"
        subprocess.run([sys.executable, "-c", script, path], check=True)
        assert Path(f"{path}-wal").exists()
